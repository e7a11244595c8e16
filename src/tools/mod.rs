//! What agents can do in the outside world. Calls reach a tool only through the runtime's gate.

mod list_files;
mod read_file;
mod search_files;
mod secret_files;
mod walk;
mod workspace;

use std::{sync::Arc, time::Instant};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};

pub use workspace::Workspace;

use crate::types::{Body, ToolSpec};

/// The bytes a tool aims to return at most. One that has more says how to get the rest.
pub const PAGE: usize = 30_000;

pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// Runs on a thread that may block. Long work gives up at `deadline`.
    fn run(&self, arguments: Value, deadline: Instant) -> Result<Body, ToolError>;
}

/// A failure that goes back to the model.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{0}")]
    Arguments(String),
    #[error("{0}")]
    Denied(String),
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unknown(String),
    #[error("the call took too long and was stopped")]
    TimedOut,
    #[error("the call was cancelled")]
    Cancelled,
}

pub fn file_tools(workspace: Workspace) -> Vec<Arc<dyn Tool>> {
    let workspace = Arc::new(workspace);
    vec![
        Arc::new(read_file::ReadFile(workspace.clone())),
        Arc::new(list_files::ListFiles(workspace.clone())),
        Arc::new(search_files::SearchFiles(workspace)),
    ]
}

/// A tool's description. Every word of it is paid for in every model call.
pub fn spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    ToolSpec { name: name.into(), description: description.into(), parameters }
}

pub fn parse_arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, ToolError> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| ToolError::Arguments(error.to_string()))
}

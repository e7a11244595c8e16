//! What agents can do in the outside world. Calls reach a tool only through the runtime's gate.

mod custom;
mod edit;
pub mod knowledge;
mod list_files;
pub mod mcp;
mod read_file;
mod search_files;
mod secret_files;
mod shell;
mod walk;
mod web;
mod workspace;

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

pub use custom::{CustomTool, Prepared, schema_of};
pub use edit::{Edit, EditTool, receipt};
pub use list_files::ListFiles;
pub use read_file::ReadFile;
pub use search_files::SearchFiles;
pub use secret_files::holds_private_key;
pub use shell::{ChangeSet, Ending, Ran, SYSTEM_PATH, Shell};
pub use web::Web;
pub use workspace::Workspace;

use crate::types::{Body, FileVersion, Node, ToolSpec};

/// The bytes a tool aims to return at most. One that has more says how to get the rest.
pub const PAGE: usize = 30_000;
pub const TOOL_TIMEOUT: Duration = Duration::from_secs(60);

/// A tool that changes nothing.
pub trait Tool: Send + Sync {
    fn spec(&self) -> ToolSpec;

    /// Runs on a thread that may block. Long work calls [`Context::go_on`] now and then.
    fn run(&self, arguments: Value, context: &Context<'_>) -> Result<Body, ToolError>;
}

/// What to take as being at some real paths of the workspace, whatever the disk has. Only a fork has any.
pub type StandIns = BTreeMap<PathBuf, Option<Node>>;

/// What one call may reach, and for how long.
pub struct Context<'a> {
    pub workspace: &'a Workspace,
    /// Whether the policy lets this call show the file at a real path in the workspace.
    pub permits: &'a dyn Fn(&Path) -> bool,
    /// At most [`PAGE`], and less for a model with a small context window.
    pub page: usize,
    pub stand_ins: &'a StandIns,
    pub deadline: Instant,
    pub cancel: &'a CancellationToken,
}

impl Context<'_> {
    fn go_on(&self) -> Result<(), ToolError> {
        match () {
            () if self.cancel.is_cancelled() => Err(ToolError::Cancelled),
            () if Instant::now() > self.deadline => Err(ToolError::overran(TOOL_TIMEOUT)),
            () => Ok(()),
        }
    }

    fn resolve(&self, given: &str) -> Result<PathBuf, ToolError> {
        let is_known = |name: &PathBuf| self.stand_ins.keys().any(|path| path.starts_with(name));
        self.workspace
            .resolve(given)
            .or_else(|error| self.workspace.name(given).ok().filter(is_known).ok_or(error))
    }

    fn read(&self, path: &Path) -> Result<Vec<u8>, ToolError> {
        match self.stand_ins.get(path) {
            Some(Some(node)) => Ok(node.content.clone()),
            Some(None) => Err(ToolError::Failed(format!("{} does not exist", path.display()))),
            None => Ok(self.workspace.read(path)?.0),
        }
    }

    fn check(&self, file: &Path) -> Result<(), ToolError> {
        let denied = || ToolError::Denied(format!("the policy withholds {}", file.display()));
        (self.permits)(file).ok_or_else(denied)
    }
}

/// A failure that goes back to the model.
#[derive(Debug, thiserror::Error)]
pub enum ToolError {
    #[error("{0}")]
    Arguments(String),
    #[error("{0}")]
    Denied(String),
    /// The request's budget refuses it.
    #[error("{0}")]
    Exhausted(String),
    /// A refusal that tells the agent that a file is no longer there.
    #[error("{0}")]
    Gone(String, FileVersion),
    #[error("{0}")]
    Failed(String),
    #[error("{0}")]
    Unknown(String),
    /// A command ran and wrote this, but its changes were not made.
    #[error("{0}. None of the command's changes were made")]
    Discarded(Box<ToolError>, String),
    #[error("the call took too long, and was stopped after {0}")]
    Overran(String),
    #[error("the call was cancelled")]
    Cancelled,
    #[error(
        "Spanloom was stopped during this call, and its outcome is unknown. It was not run again: check before you repeat it"
    )]
    OutcomeUnknown,
}

impl ToolError {
    pub fn overran(limit: Duration) -> Self {
        Self::Overran(humantime::format_duration(limit).to_string())
    }

    pub fn crashed(_: tokio::task::JoinError) -> Self {
        Self::Failed("the tool crashed".into())
    }

    pub fn no_record(error: anyhow::Error) -> Self {
        Self::Failed(format!("nothing was changed, because the record cannot be written: {error}"))
    }
}

/// A tool's description. Every word of it is paid for in every model call.
pub fn spec(name: &str, description: &str, properties: Value, required: &[&str]) -> ToolSpec {
    let parameters = json!({"type": "object", "properties": properties, "required": required});
    ToolSpec { name: name.into(), description: description.into(), parameters: parameters.into() }
}

pub fn parse_arguments<T: DeserializeOwned>(arguments: Value) -> Result<T, ToolError> {
    serde_path_to_error::deserialize(arguments)
        .map_err(|error| ToolError::Arguments(error.to_string()))
}

//! Changes that tools made.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::{Action, SpanId, TraceId, WriteState};

/// The tool call that makes a write.
#[derive(Clone, Debug, Serialize)]
pub struct Author {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub iteration: Option<u32>,
    pub tool: String,
    /// The `approval` span, if the call needed one.
    pub approval: Option<SpanId>,
}

/// One entry of the ledger.
#[derive(Clone, Debug, Serialize)]
pub struct Write {
    pub id: i64,
    /// RFC 3339, in UTC.
    pub at: String,
    #[serde(flatten)]
    pub author: Author,
    pub action: Action,
    /// Relative to the workspace.
    pub target: String,
    pub workspace: String,
    pub state: WriteState,
    /// The BLAKE3 hash of the file before. `None` if there was no file.
    pub old_hash: Option<String>,
    pub new_hash: Option<String>,
}

/// A file as an agent last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    /// Absolute and real.
    pub path: PathBuf,
    /// As in [`Write::old_hash`].
    pub hash: Option<String>,
}

pub fn hash_of(content: &[u8]) -> String {
    blake3::hash(content).to_string()
}

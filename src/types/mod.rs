//! Plain data that every other module shares.

mod event;
pub mod format;
mod ids;
pub mod mask;
mod message;
mod span;
mod status;
pub mod text;
pub mod text_file;
mod usage;
mod write;

pub use event::{Approval, ConversationSummary, Event, What};
pub use ids::{ConversationId, MessageId, SpanId, TraceId, by_prefix};
pub use message::{Body, Message, Opaque, ToolCall, ToolSpec};
pub use span::{
    Attributes, DELEGATE, HelperSummary, MAIN, REQUEST_SPAN, SpanEvent, SpanLink, SpanRecord,
    TOOL_SPAN, TraceSummary, holder, millis_between, parse_time, timestamp, unix_nanos,
};
pub use status::{
    Action, Decider, Decision, Kind, Mark, Origin, OtelKind, Role, RunStatus, SpanStatus,
    WriteKind, WriteState,
};
pub use usage::{Usage, round_cost};
pub use write::{
    Author, Change, FILE, FOLDER, FORM, FileVersion, LINK, NOTE, Node, Write, diff, hash_of,
    place_of,
};

/// A fault in how Spanloom was called or configured. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub String);

/// A query that names nothing in the record.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

/// Something that cannot be done while another process, or another state of affairs, lasts.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Conflict(pub String);

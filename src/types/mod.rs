//! Plain data that every other module shares.

mod ids;
mod message;
mod span;
mod status;
pub mod text;
mod usage;

pub use ids::{ConversationId, MessageId, SpanId, TraceId};
pub use message::{Body, Message, Opaque, ToolCall, ToolSpec};
pub use span::{
    Attributes, HelperSummary, SpanEvent, SpanLink, SpanRecord, TraceSummary, millis_between,
    unix_nanos,
};
pub use status::{Kind, OtelKind, Role, RunStatus, SpanStatus};
pub use usage::Usage;

/// A fault in how Spanloom was called or configured. The message names the cause and the fix.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(pub String);

/// A query that names nothing in the record.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NotFound(pub String);

//! History: a tree of immutable messages.

use std::{ops::Range, sync::Arc};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{FileVersion, MessageId, Role, SpanId, SpanLink, TraceId, text::CUT_NOTE};

/// Words of each note that says so.
const CUT_NOTES: [&str; 5] =
    [CUT_NOTE, "for more, use", "line is cut", "; narrow the", "only the start was read"];

/// One node of the history tree. The path from the root to a message is what a model was sent.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Message {
    pub id: MessageId,
    pub parent: Option<MessageId>,
    /// The branch's system message.
    pub root: MessageId,
    pub trace_id: TraceId,
    /// The span that produced it: the edge that blame follows.
    pub span_id: SpanId,
    pub body: Body,
}

impl Message {
    pub fn producer(&self) -> SpanLink {
        SpanLink { trace_id: self.trace_id, span_id: self.span_id }
    }
}

/// What a message says.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Body {
    pub role: Role,
    pub text: String,
    /// The bytes of `text` that the runtime put around the data, such as line numbers.
    pub framing: Vec<Range<usize>>,
    pub reasoning: String,
    /// On an assistant message: the tools it asks for.
    pub calls: Vec<ToolCall>,
    /// On a tool result: the call it answers.
    pub call_id: Option<String>,
    /// On a system message: the tools offered throughout its branch.
    pub tools: Vec<ToolSpec>,
    /// The message whose words this one passes on, such as the answer inside a helper's result.
    pub source: Option<MessageId>,
    /// In a received trace: the messages whose words it may pass on.
    pub quotes: Vec<MessageId>,
    /// The helper whose result this is.
    pub reports: Option<SpanId>,
    /// The files whose content the agent knows from this message.
    pub files: Vec<FileVersion>,
    pub opaque: Option<Opaque>,
}

impl Body {
    pub fn new(role: Role, text: impl Into<String>) -> Self {
        Self {
            role,
            text: text.into(),
            framing: Vec::new(),
            reasoning: String::new(),
            calls: Vec::new(),
            call_id: None,
            tools: Vec::new(),
            source: None,
            quotes: Vec::new(),
            reports: None,
            files: Vec::new(),
            opaque: None,
        }
    }

    /// A message that is all the runtime's own words.
    pub fn framed(role: Role, text: &str) -> Self {
        let mut body = Self::new(role, "");
        body.frame(text);
        body
    }

    /// Appends text that is the runtime's own, not data.
    pub fn frame(&mut self, text: &str) {
        self.framing.push(self.text.len()..self.text.len() + text.len());
        self.text.push_str(text);
    }

    /// Appends a line of the runtime's own.
    pub fn note(&mut self, line: &str) {
        let is_at_line_start = self.text.is_empty() || self.text.ends_with('\n');
        self.frame(&format!("{}{line}", if is_at_line_start { "" } else { "\n" }));
    }

    /// Whether a note of the runtime's says that there is more than this.
    pub fn is_cut(&self) -> bool {
        let mut notes = self.framing.iter().filter_map(|range| self.text.get(range.clone()));
        notes.any(|note| CUT_NOTES.iter().any(|words| note.contains(words)))
    }

    /// The reasoning that later model calls are sent: none, unless the provider wants it back.
    pub fn resent_reasoning(&self) -> &str {
        match &self.opaque {
            Some(opaque) if opaque.resend_reasoning => &self.reasoning,
            _ => "",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolCall {
    /// Unique within its message.
    pub id: String,
    pub name: String,
    /// A JSON object, as later model calls are sent it.
    pub arguments: String,
    /// What the model wrote, where that was no JSON object. Sent back, it would fail every later call.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub malformed: Option<String>,
}

impl ToolCall {
    /// Nine letters or digits is the one shape that every server accepts.
    pub fn new_id() -> String {
        std::iter::repeat_with(fastrand::alphanumeric).take(9).collect()
    }

    /// The arguments as the model wrote them.
    pub fn written(&self) -> &str {
        self.malformed.as_deref().unwrap_or(&self.arguments)
    }
}

/// A tool as a model sees it.
#[derive(Clone, Debug, PartialEq, Hash, Serialize, Deserialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ToolSpec {
    pub name: String,
    pub description: String,
    /// The JSON Schema of its arguments.
    #[cfg_attr(test, ts(type = "unknown"))]
    // Shared, since each of hundreds of helpers has the same.
    #[schema(value_type = Value)]
    pub parameters: Arc<Value>,
}

/// Provider data, such as signatures, that goes back untouched to the model that wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Opaque {
    pub model: String,
    pub resend_reasoning: bool,
    /// It is valid only behind the very messages that it came after.
    pub is_bound: bool,
    pub data: Value,
}

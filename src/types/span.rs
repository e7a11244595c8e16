//! Spans and traces as the store holds them. Times are nanoseconds since the Unix epoch.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use jiff::{Timestamp, civil::DateTime, tz::TimeZone};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use utoipa::ToSchema;

use super::{
    Conflict, ConversationId, Kind, Mark, MessageId, Origin, OtelKind, RunStatus, SpanId,
    SpanStatus, TraceId, Usage,
};

pub const REQUEST_SPAN: &str = "invoke_workflow request";
/// A tool span's name is this and the tool's.
pub const TOOL_SPAN: &str = "execute_tool ";
/// The tool whose call is a dispatch.
pub const DELEGATE: &str = "delegate_task";
/// The profile that a conversation starts with.
pub const MAIN: &str = "main";

/// What the record calls the agent with this profile, if it has the conversation by a handoff.
pub fn holder(profile: String, helper: Option<SpanId>) -> Option<String> {
    (helper.is_none() && profile != MAIN).then_some(profile)
}

pub type Attributes = serde_json::Map<String, serde_json::Value>;

#[derive(Clone, Debug)]
pub struct SpanRecord {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub parent_span_id: Option<SpanId>,
    pub kind: Kind,
    pub otel_kind: OtelKind,
    pub name: String,
    /// A few words of the prompt, task or arguments, so that a tree reads without its messages.
    pub summary: Option<String>,
    pub status: SpanStatus,
    /// How a request, turn or helper ended.
    pub outcome: Option<RunStatus>,
    pub error: Option<String>,
    pub mark: Option<Mark>,
    pub helper: Option<SpanId>,
    pub iteration: Option<u32>,
    pub started_at: i64,
    pub ended_at: Option<i64>,
    /// The newest message the step was given.
    pub input: Option<MessageId>,
    pub output: Option<MessageId>,
    pub input_tokens: Option<u64>,
    pub output_tokens: Option<u64>,
    /// What the budget was charged in place of counts that the server did not give.
    pub estimated_tokens: Option<u64>,
    pub cost_usd: Option<f64>,
    /// The attributes that have no field above, as a JSON object. Most spans are never asked for
    /// them, and as text they cost one allocation instead of dozens.
    pub attributes_json: Option<String>,
    pub events: Vec<SpanEvent>,
    pub links: Vec<SpanLink>,
}

impl SpanRecord {
    /// A running span of no particular kind, with no parent.
    pub fn new(SpanLink { trace_id, span_id }: SpanLink, name: String, started_at: i64) -> Self {
        Self {
            trace_id,
            span_id,
            parent_span_id: None,
            kind: Kind::Other,
            otel_kind: OtelKind::Internal,
            name,
            summary: None,
            status: SpanStatus::Running,
            outcome: None,
            error: None,
            mark: None,
            helper: None,
            iteration: None,
            started_at,
            ended_at: None,
            input: None,
            output: None,
            input_tokens: None,
            output_tokens: None,
            estimated_tokens: None,
            cost_usd: None,
            attributes_json: None,
            events: Vec::new(),
            links: Vec::new(),
        }
    }

    pub fn attributes(&self) -> Attributes {
        self.attributes_json
            .as_deref()
            .and_then(|json| serde_json::from_str(json).ok())
            .unwrap_or_default()
    }

    pub fn attribute<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        self.attributes_json.as_ref().filter(|json| json.contains(name))?;
        serde_json::from_value(self.attributes().remove(name)?).ok()
    }

    /// The name of a tool span's tool.
    pub fn tool(&self) -> Option<&str> {
        (self.kind == Kind::Tool).then(|| self.name.strip_prefix(TOOL_SPAN))?
    }

    /// What this span adds to a total: nothing, unless it is a model call that was made and has ended.
    pub fn usage(&self) -> Usage {
        if self.kind != Kind::Model || self.ended_at.is_none() || self.mark.is_some() {
            return Usage::default();
        }
        let usage = Usage {
            input_tokens: self.input_tokens,
            output_tokens: self.output_tokens,
            estimated_tokens: self.estimated_tokens.unwrap_or_default(),
            cost_usd: self.cost_usd,
            ..Usage::default()
        };
        // An attempt that the server took on has an output, however little of it came.
        let turned_away = self.status == SpanStatus::Error && self.output.is_none();
        if turned_away { usage } else { usage.billed() }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct SpanEvent {
    pub name: String,
    pub at: i64,
    pub attributes: Attributes,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct SpanLink {
    pub trace_id: TraceId,
    pub span_id: SpanId,
}

impl SpanLink {
    /// Reads a W3C `traceparent`.
    pub fn from_traceparent(text: &str) -> Option<Self> {
        let parts: Vec<_> = text.trim().split('-').collect();
        let is_hex = |part: &&str| part.bytes().all(|byte| byte.is_ascii_hexdigit());
        let [version, trace, span, flags, ..] = parts[..] else { return None };
        let fits = [version, trace, span, flags].map(str::len) == [2, 32, 16, 2] && version != "ff";
        let link = Self { trace_id: trace.parse().ok()?, span_id: span.parse().ok()? };
        (fits && parts.iter().all(is_hex) && link.trace_id.0 != 0 && link.span_id.0 != 0)
            .then_some(link)
    }
}

/// One row of the trace list.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct TraceSummary {
    pub trace_id: TraceId,
    pub conversation_id: Option<ConversationId>,
    pub workspace: Option<String>,
    pub origin: Option<Origin>,
    /// The name of the schedule that started it.
    pub schedule: Option<String>,
    /// The trace that it is a fork of.
    pub fork_of: Option<TraceId>,
    /// The start of the user's message.
    pub title: String,
    pub status: RunStatus,
    /// RFC 3339, in UTC.
    pub started_at: String,
    pub duration_ms: Option<f64>,
    pub span_count: u32,
    pub helper_count: u32,
    /// How many of its findings are warnings. Null until they have been counted.
    pub warnings: Option<u32>,
    pub usage: Usage,
}

impl TraceSummary {
    /// Only a trace that ran here has one.
    pub fn conversation(&self) -> Result<ConversationId, Conflict> {
        let id = self.trace_id;
        let fault =
            || format!("trace {id} did not run here, so it cannot be forked, resumed or stopped.");
        self.conversation_id.ok_or_else(|| Conflict(fault()))
    }
}

#[derive(Clone, Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct HelperSummary {
    pub id: SpanId,
    /// Its place among the request's helpers, from 1.
    pub number: u32,
    pub agent: String,
    pub task: String,
    pub status: RunStatus,
    pub iterations: u32,
    /// Its own model calls, without those of helpers it dispatched.
    pub usage: Usage,
}

pub fn unix_nanos(time: SystemTime) -> i64 {
    time.duration_since(UNIX_EPOCH).unwrap_or_default().as_nanos() as i64
}

/// RFC 3339, in UTC, to the millisecond.
pub fn timestamp(nanos: i64) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_nanos(nanos as u64)).to_string()
}

/// The time between two instants in milliseconds, to the microsecond. JSON carries this form,
/// since nanoseconds since the epoch exceed JavaScript's exact integers.
pub fn millis_between(from: i64, to: i64) -> f64 {
    ((to - from) / 1000) as f64 / 1000.0
}

/// A time as users give it: in full, as a date in UTC, or as how long ago it was.
pub fn parse_time(text: &str) -> Result<i64, &'static str> {
    let in_utc = || TimeZone::UTC.to_timestamp(text.parse::<DateTime>().ok()?).ok();
    let ago = || Timestamp::now().checked_sub(humantime::parse_duration(text).ok()?).ok();
    let time = text.parse().ok().or_else(in_utc).or_else(ago);
    let nanos = time.map(|time| time.as_nanosecond().clamp(0, i64::MAX.into()) as i64);
    nanos.ok_or(r#"expected a time such as 2027-01-31, "2027-01-31 14:00" or 7d"#)
}

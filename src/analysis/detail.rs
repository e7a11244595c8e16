//! One step with all it was given and all it produced.

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Step,
    writes::{diff_of, of_run},
};
use crate::{
    otlp,
    store::Reader,
    telemetry::{call_of, names},
    types::{
        Action, Attributes, Kind, Message, Role, SpanEvent, SpanId, SpanLink, ToolCall, ToolSpec,
        TraceId, Write, millis_between,
    },
};

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StepDetail {
    #[serde(flatten)]
    pub step: Step,
    /// For a model call, every message it was sent. For a request or agent, the one it began with.
    pub input: Vec<StepMessage>,
    /// The tools that a model call was offered.
    pub tools: Vec<ToolSpec>,
    /// The call that a tool step ran.
    pub call: Option<ToolCall>,
    pub output: Option<StepMessage>,
    /// What a tool step wrote or proposed.
    pub writes: Vec<StepWrite>,
    #[cfg_attr(test, ts(type = "Record<string, unknown>"))]
    #[schema(value_type = Object)]
    pub attributes: Attributes,
    pub events: Vec<StepEvent>,
    pub links: Vec<SpanLink>,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StepMessage {
    pub role: Role,
    pub text: String,
    pub reasoning: String,
    pub calls: Vec<ToolCall>,
    pub call_id: Option<String>,
    /// The step that produced it.
    pub span_id: SpanId,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StepEvent {
    pub name: String,
    /// Since the start of the trace.
    pub at_ms: f64,
    #[cfg_attr(test, ts(type = "Record<string, unknown>"))]
    #[schema(value_type = Object)]
    pub attributes: Attributes,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct StepWrite {
    /// Null for a proposal.
    pub id: Option<i64>,
    pub action: Action,
    pub target: String,
    pub diff: String,
}

pub fn detail(reader: &Reader, trace_id: TraceId, span_id: SpanId) -> Result<StepDetail> {
    let span = reader.span(trace_id, span_id)?;
    let trace_start = reader.trace_start(trace_id)?;
    let wanted = if span.kind == Kind::Model { usize::MAX } else { 1 };
    let mut given: Vec<Message> =
        reader.ancestry(span.input).take(wanted).collect::<Result<_>>()?;
    given.reverse();

    let asking = given.pop_if(|_| matches!(span.kind, Kind::Tool | Kind::Approval));
    let call = asking.and_then(|asking| call_of(&span, &asking.body).cloned());
    let event = |event: SpanEvent| StepEvent {
        name: event.name,
        at_ms: millis_between(trace_start, event.at),
        attributes: event.attributes,
    };
    let mut writes = if span.kind == Kind::Tool { of_run(reader, trace_id)? } else { Vec::new() };
    writes.retain(|write| write.author.span_id == Some(span_id));
    let write = |it: Write| {
        Ok(StepWrite {
            id: it.ledger_id(),
            action: it.action,
            diff: diff_of(reader, &it)?,
            target: it.target,
        })
    };
    let mut attributes = span.attributes();
    if attributes.contains_key(names::INFERRED) {
        otlp::raw_spans(reader, trace_id, Some(span_id), |raw| attributes.extend(raw.attributes))?;
    }
    Ok(StepDetail {
        writes: writes.into_iter().map(write).collect::<Result<_>>()?,

        step: Step::new(&span, trace_start),
        tools: given.first().map_or_default(|system| system.body.tools.clone()),
        input: given.into_iter().map(|message| as_written(as_sent(message))).collect(),
        call,
        output: reader.message(span.output)?.map(as_written),
        attributes,
        events: span.events.into_iter().map(event).collect(),
        links: span.links,
    })
}

fn as_written(Message { span_id, body, .. }: Message) -> StepMessage {
    StepMessage {
        role: body.role,
        text: body.text,
        reasoning: body.reasoning,
        calls: body.calls,
        call_id: body.call_id,
        span_id,
    }
}

/// The message without the parts that later model calls are not sent.
fn as_sent(mut message: Message) -> Message {
    message.body.reasoning = message.body.resent_reasoning().into();
    message.body.calls.iter_mut().for_each(|call| call.malformed = None);
    message
}

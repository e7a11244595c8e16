//! The record as analysis reads it: each message once, ready to be searched.

use std::{
    cell::{Cell, RefCell},
    collections::HashMap,
    mem,
    rc::Rc,
};

use anyhow::Result;
use serde::Serialize;
use serde_json::Value;
use utoipa::ToSchema;

use super::{Step, matching::Text, tree::is_follow_up};
use crate::{
    store::{ERASED, Reader},
    telemetry::names,
    types::{
        Kind, Message, MessageId, NotFound, Role, SpanId, SpanRecord, TOOL_SPAN, ToolCall, TraceId,
        format, holder,
    },
};

/// Bytes of the messages that are kept.
const MOST_KEPT: usize = 16 << 20;

pub struct Record<'a> {
    pub reader: &'a Reader,
    /// The trace that was asked about. A fork has its own copy of each step that it reused.
    pub home: TraceId,
    sheets: RefCell<HashMap<MessageId, Option<Rc<Sheet>>>>,
    bytes: Cell<usize>,
}

/// A message, with its texts moved out of its body.
pub struct Sheet {
    pub message: Message,
    pub text: Text,
    /// The values in each call's arguments.
    pub arguments: Vec<Text>,
    pub reasoning: Text,
    /// The descriptions of the tools on offer.
    pub tools: Text,
}

/// A step, and whose it is.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Spot {
    #[serde(flatten)]
    pub step: Step,
    pub helper_number: Option<u32>,
    /// It is a step of the main agent in a follow-up turn.
    pub follow_up: bool,
    /// The name of its agent, if that has the conversation and is not `main`.
    pub holder: Option<String>,
}

impl Spot {
    /// "helper 2", "the main agent", or "the main agent (billing)".
    pub fn agent(&self) -> String {
        let main = || format!("the main agent{}", format::aside(&self.holder));
        self.helper_number.map_or_else(main, |number| format!("helper {number}"))
    }

    /// "helper 2, iteration 3".
    pub fn place(&self) -> String {
        let iteration = self.step.iteration.map(|number| format!(", iteration {number}"));
        format::agent(self.helper_number, self.follow_up)
            + &format::aside(&self.holder)
            + &iteration.unwrap_or_default()
    }

    /// `read_file "q3.md"`, or "chat qwen3".
    pub fn action(&self) -> String {
        match (self.step.name.strip_prefix(TOOL_SPAN), &self.step.summary) {
            (Some(tool), Some(summary)) => format!("{tool} \"{summary}\""),
            (tool, _) => tool.unwrap_or(&self.step.name).into(),
        }
    }
}

impl Sheet {
    pub fn role(&self) -> Role {
        self.message.body.role
    }

    pub fn is_erased(&self) -> bool {
        self.text.raw == ERASED
    }

    /// All that its author wrote, or with `as_sent` what later model calls were sent of it.
    pub fn texts(&self, as_sent: bool) -> impl Iterator<Item = &Text> {
        let body = &self.message.body;
        let is_resent = body.opaque.as_ref().is_some_and(|opaque| opaque.resend_reasoning);
        let calls = body.calls.iter().zip(&self.arguments);
        let arguments = calls.filter(move |(call, _)| !as_sent || call.malformed.is_none());
        let reasoning = (!as_sent || is_resent).then_some(&self.reasoning);
        let texts = [&self.text].into_iter().chain(arguments.map(|(_, text)| text));
        texts.chain(reasoning).chain([&self.tools]).filter(|text| !text.raw.is_empty())
    }

    /// The call that a tool span ran, with its arguments.
    pub fn call_of(&self, tool: &SpanRecord) -> Option<(&ToolCall, &Text)> {
        let id: String = tool.attribute(names::TOOL_CALL_ID)?;
        self.message.body.calls.iter().zip(&self.arguments).find(|(call, _)| call.id == id)
    }
}

impl<'a> Record<'a> {
    pub fn new(reader: &'a Reader, home: TraceId) -> Self {
        Self { reader, home, sheets: RefCell::default(), bytes: Cell::new(0) }
    }

    /// `None` if there is no `id`, or the record lacks that message.
    pub fn sheet(&self, id: impl Into<Option<MessageId>>) -> Result<Option<Rc<Sheet>>> {
        let Some(id) = id.into() else { return Ok(None) };
        if let Some(known) = self.sheets.borrow().get(&id) {
            return Ok(known.clone());
        }
        let sheet = self.reader.message(id)?.map(|mut message| {
            let body = &mut message.body;
            let tools: Vec<_> = body.tools.drain(..).map(|tool| tool.description).collect();
            Rc::new(Sheet {
                text: Text::framed(mem::take(&mut body.text), mem::take(&mut body.framing)),
                arguments: body.calls.iter().map(|call| Text::new(values_of(call))).collect(),
                reasoning: Text::new(mem::take(&mut body.reasoning)),
                tools: Text::new(tools.join("\n")),
                message,
            })
        });
        let (mut sheets, bytes) =
            (self.sheets.borrow_mut(), sheet.as_ref().map_or(0, |it| it.text.raw.len()));
        if self.bytes.replace(self.bytes.get() + bytes) > MOST_KEPT {
            self.bytes.set(bytes);
            sheets.clear();
        }
        sheets.insert(id, sheet.clone());
        Ok(sheet)
    }

    /// The messages from `newest` back to its root, or to the first gap.
    pub fn ancestry(&self, newest: Option<MessageId>) -> impl Iterator<Item = Result<Rc<Sheet>>> {
        let mut next = newest;
        std::iter::from_fn(move || {
            let sheet = self.sheet(next.take()).transpose()?;
            next = sheet.as_ref().ok().and_then(|sheet| sheet.message.parent);
            Some(sheet)
        })
    }

    /// What a model call was sent, oldest first.
    pub fn shown(&self, call: &SpanRecord) -> Result<Vec<Rc<Sheet>>> {
        let mut shown: Vec<_> = self.ancestry(call.input).collect::<Result<_>>()?;
        shown.reverse();
        Ok(shown)
    }

    /// The values in the arguments of a tool span, which may be from a skeleton.
    pub fn arguments(&self, tool: &SpanRecord) -> Result<Option<String>> {
        let (asking, whole) = (self.sheet(tool.input)?, self.span(tool.trace_id, tool.span_id)?);
        Ok(asking
            .zip(whole)
            .and_then(|(asking, whole)| Some(asking.call_of(&whole)?.1.raw.clone())))
    }

    /// `None` if the record lacks it.
    pub fn span(&self, trace_id: TraceId, span_id: SpanId) -> Result<Option<SpanRecord>> {
        match self.reader.span(trace_id, span_id) {
            Err(error) if error.is::<NotFound>() => Ok(None),
            found => found.map(Some),
        }
    }

    pub fn spot(&self, span: &SpanRecord) -> Result<Spot> {
        let copy = (span.trace_id != self.home).then(|| self.span(self.home, span.span_id));
        let copy = copy.transpose()?.flatten();
        let span = copy.as_ref().unwrap_or(span);
        let mut agent = span.clone();
        while agent.kind != Kind::Agent
            && let Some(id) = agent.helper.or(agent.parent_span_id)
            && let Some(above) = self.span(span.trace_id, id)?
        {
            agent = above;
        }
        Ok(Spot {
            step: Step::new(span, self.reader.trace_start(span.trace_id)?),
            helper_number: agent.attribute(names::HELPER_NUMBER),
            follow_up: is_follow_up(&agent),
            holder: agent.attribute(names::AGENT_NAME).and_then(|name| holder(name, agent.helper)),
        })
    }
}

/// The values in a call's arguments, each on lines of its own.
fn values_of(call: &ToolCall) -> String {
    let Ok(arguments) = serde_json::from_str(call.written()) else { return call.written().into() };
    let (mut open, mut values) = (vec![arguments], Vec::new());
    while let Some(value) = open.pop() {
        match value {
            Value::String(text) => values.push(text),
            Value::Array(items) => open.extend(items.into_iter().rev()),
            Value::Object(fields) => open.extend(fields.into_values().rev()),
            Value::Null | Value::Bool(_) => {}
            Value::Number(number) => values.push(number.to_string()),
        }
    }
    values.join("\n")
}

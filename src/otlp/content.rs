//! A span's messages as the GenAI conventions' content attributes.

use std::ops::Deref;

use anyhow::Result;
use opentelemetry::KeyValue;
use serde_json::{Value, json};

use crate::{
    telemetry::{call_of, names},
    types::{Body, Kind, Message, MessageId, SpanRecord, ToolSpec, mask::masked},
};

/// About what a part takes besides its text.
const PART_BYTES: usize = 64;

/// No attribute is longer than `limit` bytes. Without one, export would grow with the square of the
/// iterations, since each model call is sent the whole history.
pub fn attributes<M: Deref<Target = Message>>(
    span: &SpanRecord,
    limit: usize,
    read: impl Fn(Option<MessageId>) -> Result<Option<M>>,
) -> Result<Vec<KeyValue>> {
    let mut content = Content { limit, attributes: Vec::new(), is_cut: false };
    span.summary
        .iter()
        .for_each(|summary| content.add_text(names::SUMMARY, &masked(summary.clone())));
    let output = read(span.output)?;

    if span.kind == Kind::Tool {
        let asking = read(span.input)?;
        if let Some(call) = asking.as_ref().and_then(|asking| call_of(span, &asking.body)) {
            content.add_text(names::TOOL_ARGUMENTS, call.written());
        }
        let result = output.filter(|_| span.error.is_none());
        result
            .into_iter()
            .for_each(|result| content.add_text(names::TOOL_RESULT, &result.body.text));
    } else if let Some(newest) = read(span.input.filter(|_| span.kind != Kind::Approval))? {
        // A model call shows the newest messages that fit; an agent, the one it started from.
        let (root, mut parent) = (newest.root, newest.parent.filter(|_| span.kind == Kind::Model));
        let (mut bytes, mut shown) = (newest.body.text.len(), vec![newest]);
        while let Some(earlier) = read(parent.filter(|parent| *parent != root))? {
            if bytes > limit {
                content.is_cut = true;
                break;
            }
            (parent, bytes) = (earlier.parent, bytes + earlier.body.text.len() + PART_BYTES);
            shown.push(earlier);
        }
        content.add_list(names::INPUT_MESSAGES, |room| {
            let mut messages = room.each(&shown, |it, room| message(&it.body, false, room));
            messages.reverse();
            messages
        });
        if let Some(system) = read((span.kind != Kind::Request).then_some(root))? {
            let Body { text, tools, .. } = &system.body;
            content.add_list(names::SYSTEM_INSTRUCTIONS, |room| {
                vec![json!({"type": "text", "content": room.take(text)})]
            });
            content.add_tools(tools);
        }
        if let Some(output) = output {
            content.add_list(names::OUTPUT_MESSAGES, |room| {
                let mut reply = message(&output.body, true, room);
                reply["finish_reason"] = finish_reason(span, &output.body).into();
                vec![reply]
            });
        }
    }
    content.attributes.extend(content.is_cut.then(|| KeyValue::new(names::CONTENT_CUT, true)));
    Ok(content.attributes)
}

struct Content {
    limit: usize,
    attributes: Vec<KeyValue>,
    is_cut: bool,
}

/// Shares out an attribute's bytes. Texts are shortened one by one, so the JSON stays valid.
struct Room {
    left: usize,
    is_cut: bool,
}

impl Content {
    fn add_text(&mut self, name: &'static str, text: &str) {
        self.is_cut |= text.len() > self.limit;
        self.attributes
            .push(KeyValue::new(name, text[..text.floor_char_boundary(self.limit)].to_owned()));
    }

    /// Escapes and ids take bytes too, so a list that comes out too long is written again in less room.
    fn add_list(&mut self, name: &'static str, write: impl Fn(&mut Room) -> Vec<Value>) {
        let mut bytes = self.limit;
        while bytes > 0 {
            let mut room = Room { left: bytes, is_cut: false };
            let json = Value::from(write(&mut room)).to_string();
            if json.len() <= self.limit {
                self.is_cut |= room.is_cut;
                return self.attributes.push(KeyValue::new(name, json));
            }
            bytes = (bytes * self.limit / json.len()).saturating_sub(PART_BYTES);
        }
        self.is_cut = true;
    }

    /// Where the definitions do not fit, their names go alone. That cuts nothing from a message.
    fn add_tools(&mut self, tools: &[ToolSpec]) {
        let whole = |ToolSpec { name, description, parameters }: &ToolSpec| json!({"type": "function", "name": name, "description": description, "parameters": parameters});
        let named = |tool: &ToolSpec| json!({"type": "function", "name": tool.name});
        let forms = [whole, named]
            .into_iter()
            .map(|form| tools.iter().map(form).collect::<Value>().to_string());
        let fitting = forms.into_iter().find(|json| json.len() <= self.limit);
        self.attributes.extend(fitting.map(|json| KeyValue::new(names::TOOL_DEFINITIONS, json)));
    }
}

impl Room {
    fn take<'a>(&mut self, text: &'a str) -> &'a str {
        let end = text.floor_char_boundary(self.left);
        self.left = self.left.saturating_sub(end + PART_BYTES);
        self.is_cut |= end < text.len();
        &text[..end]
    }

    /// Writes the items for which there is any room.
    fn each<T>(&mut self, items: &[T], write: impl Fn(&T, &mut Self) -> Value) -> Vec<Value> {
        let written: Vec<_> =
            items.iter().map_while(|item| (self.left > 0).then(|| write(item, self))).collect();
        self.is_cut |= written.len() < items.len();
        written
    }
}

fn message(body: &Body, is_output: bool, room: &mut Room) -> Value {
    let mut parts = Vec::new();
    if let Some(id) = &body.call_id {
        parts.push(
            json!({"type": "tool_call_response", "id": id, "response": room.take(&body.text)}),
        );
    } else if !body.text.is_empty() {
        parts.push(json!({"type": "text", "content": room.take(&body.text)}));
    }
    parts.extend(room.each(&body.calls, |call, room| {
        let arguments = room.take(if is_output { call.written() } else { &call.arguments });
        let arguments: Value = serde_json::from_str(arguments).unwrap_or_else(|_| arguments.into());
        json!({"type": "tool_call", "id": call.id, "name": call.name, "arguments": arguments})
    }));
    // It comes first, but has the last claim on the room.
    let reasoning = if is_output { &body.reasoning } else { body.resent_reasoning() };
    if !reasoning.is_empty() {
        parts.insert(0, json!({"type": "reasoning", "content": room.take(reasoning)}));
    }
    json!({"role": body.role.for_provider(), "parts": parts})
}

fn finish_reason(span: &SpanRecord, reply: &Body) -> &'static str {
    let [reason]: [String; 1] = span.attribute(names::FINISH_REASONS).unwrap_or_default();
    match reason.as_str() {
        _ if span.error.is_some() => "error",
        "length" => "length",
        "content_filter" => "content_filter",
        _ if reply.calls.is_empty() => "stop",
        _ => "tool_call",
    }
}

//! A request's body.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{
    Map, Value, json,
    value::{RawValue, to_raw_value},
};

use super::{EXTRA_CONTENT, REASONING_DETAILS};
use crate::types::{Body, Opaque, Role};

const NO_SIGNATURE: &str = "skip_thought_signature_validator";

/// A branch of the history as one model is sent it. Each message is encoded once, when it is added.
pub struct Transcript {
    model: String,
    tools: Option<Box<RawValue>>,
    messages: Vec<Box<RawValue>>,
    /// A server that wants reasoning back, as DeepSeek does, wants the field on every reply.
    with_reasoning: bool,
}

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: &'a [Box<RawValue>],
    #[serde(skip_serializing_if = "Option::is_none")]
    tools: Option<&'a RawValue>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_choice: Option<&'a str>,
    stream: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    stream_options: Option<Value>,
    #[serde(flatten)]
    parameters: &'a Map<String, Value>,
}

#[derive(Serialize)]
struct WireMessage<'a> {
    role: &'a str,
    content: Option<&'a str>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tool_calls: Vec<Function<'a, Invocation<'a>>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    tool_call_id: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_content: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_details: Option<&'a Value>,
}

/// The wrapper that both a tool and a call of it get.
#[derive(Serialize)]
struct Function<'a, T> {
    #[serde(skip_serializing_if = "Option::is_none")]
    id: Option<&'a str>,
    r#type: &'a str,
    function: T,
    #[serde(skip_serializing_if = "Option::is_none")]
    extra_content: Option<Cow<'a, Value>>,
}

#[derive(Serialize)]
struct Invocation<'a> {
    name: &'a str,
    arguments: &'a str,
}

impl Transcript {
    pub fn new(model: &str) -> Self {
        // The names of DeepSeek's own service. Copies hosted elsewhere may refuse the field.
        let with_reasoning = model.starts_with("deepseek-v");
        Self { model: model.into(), tools: None, messages: Vec::new(), with_reasoning }
    }

    pub fn push(&mut self, body: &Body) {
        if !body.tools.is_empty() {
            let wrap =
                |function| Function { id: None, r#type: "function", function, extra_content: None };
            self.tools = Some(raw(&body.tools.iter().map(wrap).collect::<Vec<_>>()));
        }
        let opaque = body.opaque.as_ref().filter(|opaque| opaque.model == self.model);
        self.with_reasoning |= opaque.is_some_and(|opaque| opaque.resend_reasoning);
        self.messages.push(raw(&self.message(body, opaque)));
    }

    /// The bytes of its messages and tools.
    pub fn bytes(&self) -> usize {
        self.messages.iter().chain(&self.tools).map(|json| json.get().len() + 1).sum()
    }

    pub(in crate::model) fn encode(
        &self,
        parameters: &Map<String, Value>,
        allow_tools: bool,
        ask_for_usage: bool,
    ) -> Vec<u8> {
        let request = Request {
            model: &self.model,
            messages: &self.messages,
            tools: self.tools.as_deref(),
            tool_choice: (!allow_tools && self.tools.is_some()).then_some("none"),
            stream: true,
            stream_options: ask_for_usage.then(|| json!({"include_usage": true})),
            parameters,
        };
        let mut bytes = Vec::with_capacity(self.bytes() + 512);
        serde_json::to_writer(&mut bytes, &request).expect("every key is a string");
        bytes
    }

    fn message<'a>(&self, body: &'a Body, opaque: Option<&'a Opaque>) -> WireMessage<'a> {
        let reasoning_details = opaque.and_then(|opaque| opaque.data.get(REASONING_DETAILS));
        let signatures = opaque.and_then(|opaque| opaque.data.get(EXTRA_CONTENT));
        // Gemini 3 refuses a turn whose first call has no signature, but accepts a stand-in.
        let needs_stand_in = reasoning_details.is_none() && self.model.contains("gemini-3");
        let stand_in = || Cow::Owned(json!({"google": {"thought_signature": NO_SIGNATURE}}));
        let signature = |index: usize| match signatures {
            Some(all) => all.get(index).filter(|value| !value.is_null()).map(Cow::Borrowed),
            None => (index == 0 && needs_stand_in).then(stand_in),
        };
        let calls = body.calls.iter().enumerate().map(|(index, call)| Function {
            id: Some(&call.id),
            r#type: "function",
            function: Invocation { name: &call.name, arguments: &call.arguments },
            extra_content: signature(index),
        });
        WireMessage {
            role: body.role.for_provider().as_str(),
            content: (!body.text.is_empty() || body.calls.is_empty()).then_some(&body.text),
            tool_calls: calls.collect(),
            tool_call_id: body.call_id.as_deref(),
            reasoning_content: (self.with_reasoning && body.role == Role::Assistant)
                .then(|| body.resent_reasoning()),
            reasoning_details,
        }
    }
}

fn raw(value: &impl Serialize) -> Box<RawValue> {
    to_raw_value(value).expect("every key is a string")
}

//! A request's body.

use std::borrow::Cow;

use serde::Serialize;
use serde_json::{Map, Value, json};

use super::{EXTRA_CONTENT, REASONING_DETAILS};
use crate::{
    config::ModelConfig,
    model::Prompt,
    types::{Body, Role, ToolSpec},
};

#[derive(Serialize)]
struct Request<'a> {
    model: &'a str,
    messages: Vec<WireMessage<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Function<'a, &'a ToolSpec>>,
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

pub fn encode(config: &ModelConfig, prompt: Prompt<'_>, ask_for_usage: bool) -> Vec<u8> {
    let bodies = || prompt.messages.iter().map(|message| &message.body);
    let tools: Vec<_> = bodies()
        .flat_map(|body| &body.tools)
        .map(|function| Function { id: None, r#type: "function", function, extra_content: None })
        .collect();
    // A server that wants reasoning back, as DeepSeek does, wants the field on every reply.
    let with_reasoning = bodies()
        .filter_map(|body| body.opaque.as_ref())
        .any(|opaque| opaque.resend_reasoning && opaque.model == config.name);
    let request = Request {
        model: &config.name,
        messages: bodies().map(|body| message(body, &config.name, with_reasoning)).collect(),
        tool_choice: (!prompt.allow_tools && !tools.is_empty()).then_some("none"),
        tools,
        stream: true,
        stream_options: ask_for_usage.then(|| json!({"include_usage": true})),
        parameters: &config.parameters,
    };
    let mut bytes = Vec::with_capacity(
        bodies().map(|body| body.text.len() * 9 / 8 + 256).sum::<usize>() + 2048,
    );
    serde_json::to_writer(&mut bytes, &request).expect("every key is a string");
    bytes
}

fn message<'a>(body: &'a Body, model: &str, with_reasoning: bool) -> WireMessage<'a> {
    let opaque = body.opaque.as_ref().filter(|opaque| opaque.model == model);
    let reasoning_details = opaque.and_then(|opaque| opaque.data.get(REASONING_DETAILS));
    let signatures = opaque.and_then(|opaque| opaque.data.get(EXTRA_CONTENT));
    let signature = |index: usize| match signatures {
        Some(signatures) => {
            signatures.get(index).filter(|value| !value.is_null()).map(Cow::Borrowed)
        }
        // Gemini 3 refuses a turn whose first call has no signature, but accepts this stand-in.
        None => {
            (index == 0 && reasoning_details.is_none() && model.contains("gemini-3")).then(|| {
                Cow::Owned(
                    json!({"google": {"thought_signature": "skip_thought_signature_validator"}}),
                )
            })
        }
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
        reasoning_content: (with_reasoning && body.role == Role::Assistant)
            .then(|| body.resent_reasoning()),
        reasoning_details,
    }
}

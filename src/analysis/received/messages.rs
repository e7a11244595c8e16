//! Messages in any of the JSON shapes that frameworks put on spans: the GenAI conventions' parts,
//! and the wire forms of OpenAI, Anthropic, Gemini, Bedrock, Vercel and LangChain.

use std::{
    collections::{BTreeMap, HashMap},
    hash::{DefaultHasher, Hash, Hasher},
};

use serde_json::{Map, Value};

use crate::types::{Attributes, Body, Role, ToolCall};

/// What OpenInference puts in the place of content that is turned off.
const HIDDEN: &str = "__REDACTED__";

/// Each distinct message of a trace, once, however many model calls repeat it.
#[derive(Default)]
pub struct Pool {
    pub bodies: Vec<Body>,
    known: HashMap<u64, usize>,
}

impl Pool {
    /// A reply is the same message when it comes back in a history without its reasoning.
    pub fn add(&mut self, body: Body) -> usize {
        let mut hasher = DefaultHasher::new();
        (body.role.as_str(), &body.text, &body.calls, &body.call_id).hash(&mut hasher);
        let index = *self.known.entry(hasher.finish()).or_insert(self.bodies.len());
        match self.bodies.get_mut(index) {
            None => self.bodies.push(body),
            Some(known) if known.reasoning.is_empty() => known.reasoning = body.reasoning,
            Some(_) => {}
        }
        index
    }
}

/// The first of these fields that is there, and not empty or hidden.
pub fn field<'a>(object: &'a Value, names: &[&str]) -> Option<&'a Value> {
    names.iter().filter_map(|name| object.get(name)).find(|value| is_there(value))
}

pub fn is_there(value: &Value) -> bool {
    !value.is_null() && value != "" && value != HIDDEN
}

/// The value, or what it says if it is a string of JSON.
pub fn parsed(value: &Value) -> Value {
    value.as_str().and_then(|text| text.parse().ok()).unwrap_or_else(|| value.clone())
}

/// A tool's result, or any other content, as a person would read it.
pub fn text_of(value: &Value) -> String {
    let is_wrapper = |fields: &Map<String, Value>| {
        let wrapping = ["type", "text", "value", "content", "isError", "annotations"];
        fields.keys().all(|key| wrapping.contains(&key.as_str()))
            && (fields.contains_key("type") || value["content"].is_array())
    };
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        Value::Array(parts) if !parts.is_empty() && parts.iter().all(is_text_part) => {
            parts.iter().map(|part| text_of(&part["text"])).collect::<Vec<_>>().join("\n")
        }
        Value::Object(fields) if is_wrapper(fields) => {
            field(value, &["text", "value", "content"]).map_or_else(|| value.to_string(), text_of)
        }
        _ => value.to_string(),
    }
}

fn is_text_part(part: &Value) -> bool {
    let is_bare = part.as_object().is_some_and(|fields| fields.len() == 1);
    part["text"].is_string() && (is_bare || part["type"].is_string())
}

/// A call whose arguments are always written the same way.
pub fn call(id: Option<&Value>, name: Option<&Value>, arguments: Option<&Value>) -> ToolCall {
    let arguments = match arguments.map(parsed) {
        None => "{}".into(),
        Some(object @ Value::Object(_)) => object.to_string(),
        Some(bare) => serde_json::json!({"input": bare}).to_string(),
    };
    let [id, name] = [id, name].map(|it| it.map_or_default(text_of));
    ToolCall { id, name, arguments, malformed: None }
}

/// The list whose items' fields are attributes named `PREFIX0.a.b`. Null stands for a missing item.
pub fn unflatten(attributes: &Attributes, prefix: &str) -> Option<Value> {
    fn nest(pairs: Vec<(&str, &Value)>, depth: usize) -> Value {
        let mut groups: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (path, value) in pairs {
            let (first, rest) = path.split_once('.').unwrap_or((path, ""));
            if first.is_empty() || depth > 12 {
                return value.clone();
            }
            groups.entry((first.parse::<usize>().ok(), first)).or_default().push((rest, value));
        }
        let last = groups.keys().next_back().and_then(|(index, _)| *index);
        // Some number the calls of a history through all its messages, so only messages can be missed.
        let gap =
            last.is_some_and(|last| depth == 0 && last >= groups.len()).then_some(Value::Null);
        let groups = groups.into_iter().map(|((_, key), pairs)| (key, nest(pairs, depth + 1)));
        match last {
            Some(_) => gap.into_iter().chain(groups.map(|(_, item)| item)).collect(),
            None => groups.collect(),
        }
    }
    let own = attributes.iter().filter_map(|(name, it)| Some((name.strip_prefix(prefix)?, it)));
    Some(nest(own.collect(), 0)).filter(Value::is_array)
}

/// The messages of a list. `None` if it is no list, or part of it is missing or hidden.
pub fn read(list: &Value, usual_role: Role) -> Option<Vec<Body>> {
    let mut bodies = Vec::new();
    for item in list.as_array()? {
        let item = field(item, &["message"]).unwrap_or(item);
        if !item.is_object() || item["content"] == HIDDEN {
            return None;
        }
        let role = match field(item, &["role", "type"]).and_then(Value::as_str) {
            Some("system" | "developer") => Role::System,
            Some("user" | "human") => Role::User,
            Some("assistant" | "ai" | "model" | "function_call" | "reasoning" | "tool-call") => {
                Role::Assistant
            }
            Some("tool" | "function" | "function_call_output" | "tool-response") => Role::Tool,
            _ => usual_role,
        };
        let mut body = Body::new(role, "");
        // An item of the Responses API is one part by itself.
        match field(item, &["parts", "contents", "content"]) {
            _ if item["role"].is_null() && item["type"].is_string() => {
                add_part(&mut body, item, &mut bodies)
            }
            Some(Value::Array(parts)) => {
                parts.iter().for_each(|it| add_part(&mut body, it, &mut bodies))
            }
            Some(text) => body.text = text_of(text),
            None => {}
        }
        for call in item["tool_calls"].as_array().into_iter().flatten() {
            body.calls.push(call_in(call));
        }
        body.call_id = field(item, &["tool_call_id"]).map(text_of);
        body.role = if body.call_id.is_some() { Role::Tool } else { body.role };
        add(body, &mut bodies);
    }
    Some(bodies)
}

/// A reply that a history has in several items is one message.
fn add(body: Body, bodies: &mut Vec<Body>) {
    let is_empty = body.text.is_empty() && body.reasoning.is_empty() && body.calls.is_empty();
    match bodies.last_mut() {
        _ if is_empty && body.call_id.is_none() => {}
        Some(last) if last.role == Role::Assistant && body.role == Role::Assistant => {
            append(&mut last.text, &body.text);
            append(&mut last.reasoning, &body.reasoning);
            last.calls.extend(body.calls);
        }
        _ => bodies.push(body),
    }
}

/// A tool's result becomes a message of its own in `bodies`.
fn add_part(body: &mut Body, part: &Value, bodies: &mut Vec<Body>) {
    let part = field(part, &["message_content"]).unwrap_or(part);
    // Gemini and Bedrock name a part by its one field.
    let kinds = ["function_call", "function_response", "toolUse", "toolResult"];
    let (kind, part) = match kinds.into_iter().find(|it| part[it].is_object()) {
        Some(kind) => (kind, &part[kind]),
        None => (part["type"].as_str().unwrap_or("text"), part),
    };
    let words = |names: &[&str]| field(part, names).map_or_default(text_of);
    match kind {
        _ if part.is_string() => append(&mut body.text, &text_of(part)),
        "tool_call" | "tool-call" | "tool_use" | "toolUse" | "function_call" => {
            body.calls.push(call_in(part))
        }
        "tool_call_response"
        | "tool-result"
        | "tool_result"
        | "toolResult"
        | "function_response"
        | "function_call_output" => {
            let mut result =
                Body::new(Role::Tool, words(&["response", "result", "output", "content"]));
            result.call_id =
                Some(words(&["call_id", "toolCallId", "tool_use_id", "toolUseId", "id"]));
            add(std::mem::replace(body, Body::new(body.role, "")), bodies);
            bodies.push(result);
        }
        "reasoning" | "thinking" => append(
            &mut body.reasoning,
            &words(&["content", "text", "thinking", "summary"]).replace("[]", ""),
        ),
        "text" | "input_text" | "output_text" | "refusal" | "message" => {
            append(&mut body.text, &words(&["content", "text", "refusal"]))
        }
        other => append(&mut body.text, &format!("[{other}]")),
    }
}

pub fn call_in(part: &Value) -> ToolCall {
    let part = field(part, &["tool_call"]).unwrap_or(part);
    let function = part.get("function").filter(|it| it.is_object()).unwrap_or(part);
    call(
        field(part, &["call_id", "toolCallId", "toolUseId", "id"]),
        field(function, &["name", "toolName"]),
        field(function, &["arguments", "args", "input"]),
    )
}

fn append(text: &mut String, more: &str) {
    if !text.is_empty() && !more.is_empty() {
        text.push('\n');
    }
    text.push_str(more);
}

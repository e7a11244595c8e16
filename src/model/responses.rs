//! OpenAI's Responses format, used without state: the server stores nothing, and is sent it all.

use serde_json::{Map, Value, json};

use super::{
    Bill, Draft, Transcript,
    draft::begin_paragraph,
    error::Fault,
    format::{BAD_JSON, Format, count, items, object, present},
    layout::{self, Part, Piece},
};
use crate::types::{Body, Opaque, Role, ToolSpec};

/// The field of [`Opaque::data`] that has the reply's [`Piece`]s.
pub const ITEMS: &str = "items";

pub struct Responses;

impl Format for Responses {
    fn path(&self, base: &str) -> String {
        format!("{}/responses", base.trim_end_matches("/responses"))
    }

    fn tool(&self, ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
        // Strict mode, the default, would make every optional argument a required one.
        json!({"type": "function", "name": name, "description": description, "parameters": parameters, "strict": false})
    }

    fn push(&self, transcript: &mut Transcript, body: &Body, opaque: Option<&Opaque>) {
        match body.role {
            Role::System => return transcript.system.clone_from(&body.text),
            Role::Tool => transcript.add(
                &json!({"type": "function_call_output", "call_id": body.call_id, "output": body.text}),
            ),
            Role::Assistant => {
                layout::parts(body, opaque, ITEMS).into_iter().for_each(|it| transcript.add(&item(it)))
            }
            _ => transcript.add(&json!({"type": "message", "role": "user", "content": body.text})),
        }
        if transcript.cache_key.is_empty() {
            let mut start = blake3::Hasher::new();
            start.update(transcript.system.as_bytes()).update(&transcript.list.concat());
            transcript.cache_key = start.finalize().to_hex()[..32].into();
        }
    }

    fn list_name(&self) -> &'static str {
        "input"
    }

    fn fields(&self, transcript: &Transcript, forbid_tools: bool) -> Map<String, Value> {
        let mut fields = object(json!({
            "instructions": transcript.system,
            "store": false,
            "include": ["reasoning.encrypted_content"],
            "prompt_cache_key": transcript.cache_key,
        }));
        fields.extend(forbid_tools.then(|| ("tool_choice".into(), "none".into())));
        fields
    }

    fn extras(&self) -> &'static [&'static str] {
        &["include", "prompt_cache_key"]
    }

    fn read_event(&self, draft: &mut Draft, json: &[u8]) -> Result<(), Fault> {
        let event: Value = serde_json::from_slice(json).map_err(|_| BAD_JSON)?;
        let (kind, response) = (event["type"].as_str().unwrap_or_default(), &event["response"]);
        if kind == "error" || event["error"].is_object() {
            return Err(Fault::in_stream(event.get("error").unwrap_or(&event).clone()));
        }
        draft.begin(&response["id"], &response["model"]);
        match kind.trim_start_matches("response.") {
            "output_item.added" => begin_item(draft, &event["item"]),
            "output_text.delta" if draft.is_commenting => {
                draft.reasoning.extend(present(&event["delta"]))
            }
            "output_text.delta" | "refusal.delta" => draft.text.extend(present(&event["delta"])),
            "reasoning_summary_part.added" => begin_paragraph(&mut draft.reasoning),
            "reasoning_summary_text.delta" | "reasoning_text.delta" => {
                draft.reasoning.extend(present(&event["delta"]))
            }
            "output_item.done" => end_item(draft, &event["item"]),
            "completed" | "incomplete" | "failed" => return end(draft, response),
            _ => {}
        }
        Ok(())
    }

    fn read_whole(&self, draft: &mut Draft, json: &[u8]) -> Result<(), Fault> {
        let response: Value = serde_json::from_slice(json).map_err(|_| Fault::NotTheApi)?;
        match (response["output"].is_array(), &response["error"]) {
            (true, _) => draft.begin(&response["id"], &response["model"]),
            (false, Value::Null) => return Err(Fault::NotTheApi),
            (false, error) => return Err(Fault::in_stream(error.clone())),
        }
        end(draft, &response)
    }
}

fn item(part: Part<'_>) -> Value {
    let (mut item, fields) = match part {
        Part::Reasoning(item) => return item,
        Part::Text(text, fields) if fields.is_empty() => {
            return json!({"type": "message", "role": "assistant", "content": text});
        }
        Part::Text(text, fields) => {
            let content = [json!({"type": "output_text", "text": text, "annotations": []})];
            (object(json!({"type": "message", "role": "assistant", "content": content})), fields)
        }
        Part::Call(call, fields) => {
            let (id, name, arguments) = (&call.id, &call.name, &call.arguments);
            let item = json!({"type": "function_call", "call_id": id, "name": name, "arguments": arguments});
            (object(item), fields)
        }
    };
    item.extend(fields);
    item.into()
}

/// What a model says on the way is no part of its answer, so it is kept with the reasoning.
fn is_commentary(item: &Value) -> bool {
    item["phase"] == "commentary"
}

fn begin_item(draft: &mut Draft, item: &Value) {
    draft.is_commenting = is_commentary(item);
    if item["type"] == "message" {
        begin_paragraph(if draft.is_commenting { &mut draft.reasoning } else { &mut draft.text });
    }
    draft.part_start = (draft.text.len(), draft.reasoning.len());
}

/// Only here is an item whole. Its words are taken from it if no deltas brought them.
fn end_item(draft: &mut Draft, item: &Value) {
    let (text_start, reasoning_start) = draft.part_start;
    let words = |list: &str| {
        let parts = items(&item[list]).iter();
        parts.filter_map(|part| present(&part["text"]).or(present(&part["refusal"])))
    };
    let own = ["id", "status", "phase"].into_iter().filter(|name| !item[name].is_null());
    let fields = own.map(|name| (name.into(), item[name].clone())).collect();
    match item["type"].as_str().unwrap_or_default() {
        "message" if !is_commentary(item) => {
            if draft.text.len() == text_start {
                draft.text.extend(words("content"));
            }
            draft.pieces.push(Piece::Text(text_start..draft.text.len(), fields));
        }
        "function_call" => {
            draft.calls.begin(&item["call_id"], &item["name"]);
            draft.calls.extend(&item["arguments"]);
            draft.pieces.push(Piece::Call(fields));
        }
        "reasoning" | "message" => {
            if draft.reasoning.len() == reasoning_start {
                draft.reasoning.extend(words("summary").chain(words("content")));
            }
            // Without its content, the server would look for an item that it never stored.
            let is_whole = present(&item["encrypted_content"]).is_some() || is_commentary(item);
            draft.pieces.extend(is_whole.then(|| Piece::Reasoning(item.clone())));
        }
        _ => {}
    }
    draft.part_start = (draft.text.len(), draft.reasoning.len());
}

fn end(draft: &mut Draft, response: &Value) -> Result<(), Fault> {
    let usage = &response["usage"];
    draft.bill = Bill {
        cache_read_tokens: count(&usage["input_tokens_details"]["cached_tokens"]),
        cache_creation_tokens: count(&usage["input_tokens_details"]["cache_write_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["reasoning_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Bill::of(count(&usage["input_tokens"]), count(&usage["output_tokens"]))
    };
    if response["status"] == "failed" || !response["error"].is_null() {
        return Err(Fault::in_stream(response["error"].clone()));
    }
    if draft.pieces.is_empty() {
        items(&response["output"]).iter().for_each(|item| end_item(draft, item));
    }
    let reason = match present(&response["incomplete_details"]["reason"]) {
        Some("content_filter") => "content_filter",
        Some(_) => "length",
        None if response["status"] == "incomplete" => "length",
        None if draft.calls.is_empty() => "stop",
        None => "tool_calls",
    };
    (draft.finish_reason, draft.done) = (Some(reason.into()), true);
    Ok(())
}

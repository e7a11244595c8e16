//! Anthropic's Messages format.

use reqwest::RequestBuilder;
use serde_json::{Map, Value, json};

use super::{
    Bill, Draft, Transcript,
    draft::begin_paragraph,
    error::Fault,
    format::{BAD_JSON, Format, count, items, object, present},
    layout::{self, Part, Piece},
    transcript::write,
};
use crate::types::{Body, Opaque, Role, ToolSpec};

/// The field of [`Opaque::data`] that has the reply's [`Piece`]s.
pub const BLOCKS: &str = "blocks";
/// The format demands a limit. Thinking counts towards it.
const MAX_TOKENS: u32 = 32_000;

pub struct Messages;

impl Format for Messages {
    /// Anthropic's own clients take an address without `/v1`, so users bring both kinds.
    fn path(&self, base: &str) -> String {
        format!("{}/v1/messages", base.trim_end_matches("/messages").trim_end_matches("/v1"))
    }

    fn authorise(&self, request: RequestBuilder, key: Option<&str>) -> RequestBuilder {
        let request = request.header("anthropic-version", "2023-06-01");
        key.into_iter().fold(request, |request, key| request.header("x-api-key", key))
    }

    fn tool(&self, ToolSpec { name, description, parameters }: &ToolSpec) -> Value {
        json!({"name": name, "description": description, "input_schema": parameters})
    }

    fn push(&self, transcript: &mut Transcript, body: &Body, opaque: Option<&Opaque>) {
        match (body.role, &body.call_id) {
            (Role::System, _) => transcript.system.clone_from(&body.text),
            (_, Some(id)) => {
                let id = call_id(transcript, id, false);
                let block = json!({"type": "tool_result", "tool_use_id": id, "content": body.text});
                add_block(transcript, "user", &block);
            }
            (role, None) => {
                for part in layout::parts(body, opaque, BLOCKS) {
                    let block = match part {
                        Part::Reasoning(block) => block,
                        Part::Text(text, _) => json!({"type": "text", "text": text}),
                        Part::Call(call, _) => json!({
                            "type": "tool_use",
                            "id": call_id(transcript, &call.id, true),
                            "name": call.name,
                            "input": call.arguments.parse::<Value>().unwrap_or_else(|_| json!({})),
                        }),
                    };
                    add_block(transcript, role.for_provider().as_str(), &block);
                }
            }
        }
    }

    fn fields(&self, transcript: &Transcript, forbid_tools: bool) -> Map<String, Value> {
        // One mark follows the growing history. The other is for what helpers of a kind share.
        let mark = transcript
            .parameters
            .get("cache_control")
            .cloned()
            .unwrap_or(json!({"type": "ephemeral"}));
        let mut fields = object(json!({"max_tokens": MAX_TOKENS, "cache_control": mark}));
        if !transcript.system.trim().is_empty() {
            let block = json!({"type": "text", "text": transcript.system, "cache_control": mark});
            fields.insert("system".into(), json!([block]));
        }
        fields.extend(forbid_tools.then(|| ("tool_choice".into(), json!({"type": "none"}))));
        fields
    }

    fn extras(&self) -> &'static [&'static str] {
        &["cache_control"]
    }

    fn read_event(&self, draft: &mut Draft, json: &[u8]) -> Result<(), Fault> {
        let event: Value = serde_json::from_slice(json).map_err(|_| BAD_JSON)?;
        if !event["error"].is_null() {
            return Err(Fault::in_stream(event["error"].clone()));
        }
        draft.begin(&Value::Null, &Value::Null);
        match event["type"].as_str().unwrap_or_default() {
            "message_start" => begin(draft, &event["message"]),
            "content_block_start" => begin_block(draft, &event["content_block"]),
            "content_block_delta" => add_delta(draft, &event["delta"]),
            "message_delta" => {
                add_usage(draft, &event["usage"]);
                stop(draft, &event["delta"]["stop_reason"]);
            }
            "message_stop" => draft.done = true,
            _ => {}
        }
        Ok(())
    }

    fn read_whole(&self, draft: &mut Draft, json: &[u8]) -> Result<(), Fault> {
        let message: Value = serde_json::from_slice(json).map_err(|_| Fault::NotTheApi)?;
        match (message["content"].is_array(), &message["error"]) {
            (true, _) => begin(draft, &message),
            (false, Value::Null) => return Err(Fault::NotTheApi),
            (false, error) => return Err(Fault::in_stream(error.clone())),
        }
        Ok(())
    }
}

/// Blocks of one role in a row make one message, as the results of a reply's calls must.
fn add_block(transcript: &mut Transcript, role: &'static str, block: &Value) {
    if std::mem::replace(&mut transcript.last_role, role) != role {
        return transcript.add(&json!({"role": role, "content": [block]}));
    }
    let list = transcript.list.last_mut().expect("a message has that role");
    list.truncate(list.len() - "]}".len());
    list.push(b',');
    write(list, block);
    list.extend_from_slice(b"]}");
}

/// An id that this format accepts, where another model wrote one that is odd or not unique.
fn call_id(transcript: &mut Transcript, id: &str, is_new: bool) -> String {
    let id = id.replace(|c: char| !c.is_ascii_alphanumeric() && c != '-', "_");
    let uses = transcript.call_ids.entry(id.clone()).or_default();
    *uses += u32::from(is_new);
    if *uses > 1 { format!("{id}-{uses}") } else { id }
}

fn begin(draft: &mut Draft, message: &Value) {
    draft.begin(&message["id"], &message["model"]);
    items(&message["content"]).iter().for_each(|block| begin_block(draft, block));
    // The output count of a stream's first event is a stand-in, not what a broken reply used.
    add_usage(draft, &message["usage"]);
    stop(draft, &message["stop_reason"]);
    draft.bill.output_tokens = draft.bill.output_tokens.filter(|_| draft.finish_reason.is_some());
}

fn begin_block(draft: &mut Draft, block: &Value) {
    let piece = match block["type"].as_str().unwrap_or_default() {
        "text" => {
            // Blocks that follow each other may be parts of one sentence.
            if !matches!(draft.pieces.last(), Some(Piece::Text(..))) {
                begin_paragraph(&mut draft.text);
            }
            Piece::Text(draft.text.len()..draft.text.len(), Map::new())
        }
        "thinking" | "redacted_thinking" => Piece::Reasoning(block.clone()),
        "tool_use" => {
            draft.calls.begin(&block["id"], &block["name"]);
            let input = block.get("input").filter(|input| **input != json!({}));
            input.into_iter().for_each(|input| draft.calls.extend(input));
            Piece::Call(Map::new())
        }
        _ => return,
    };
    draft.pieces.push(piece);
    add_text(draft, &block["text"]);
    draft.reasoning.extend(present(&block["thinking"]));
}

fn add_delta(draft: &mut Draft, delta: &Value) {
    add_text(draft, &delta["text"]);
    draft.reasoning.extend(present(&delta["thinking"]));
    match draft.pieces.last_mut() {
        Some(Piece::Call(_)) => draft.calls.extend(&delta["partial_json"]),
        Some(Piece::Reasoning(block)) => {
            for name in ["thinking", "signature"] {
                let Some(more) = present(&delta[name]) else { continue };
                match &mut block[name] {
                    Value::String(so_far) => so_far.push_str(more),
                    absent => *absent = more.into(),
                }
            }
        }
        _ => {}
    }
}

fn add_text(draft: &mut Draft, text: &Value) {
    draft.text.extend(present(text));
    if let Some(Piece::Text(range, _)) = draft.pieces.last_mut() {
        range.end = draft.text.len();
    }
}

/// Each count replaces the one before. The input count leaves out the cached tokens.
fn add_usage(draft: &mut Draft, usage: &Value) {
    draft.usage.extend(object(usage.clone()).into_iter().filter(|(_, count)| !count.is_null()));
    let usage = Value::from(draft.usage.clone());
    let [fresh, read, written] =
        ["input_tokens", "cache_read_input_tokens", "cache_creation_input_tokens"]
            .map(|name| count(&usage[name]));
    let input = [fresh, read, written].into_iter().flatten().reduce(u32::saturating_add);
    draft.bill = Bill {
        cache_read_tokens: read,
        cache_creation_tokens: written,
        hour_cache_tokens: count(&usage["cache_creation"]["ephemeral_1h_input_tokens"]),
        reasoning_tokens: count(&usage["output_tokens_details"]["thinking_tokens"]),
        cost_usd: usage["cost"].as_f64(),
        ..Bill::of(input, count(&usage["output_tokens"]))
    };
}

fn stop(draft: &mut Draft, reason: &Value) {
    let reason = present(reason).map(|reason| match reason {
        "end_turn" | "stop_sequence" => "stop",
        "tool_use" => "tool_calls",
        "max_tokens" | "model_context_window_exceeded" => "length",
        "refusal" => "content_filter",
        other => other,
    });
    draft.finish_reason = reason.map(String::from).or(draft.finish_reason.take());
}

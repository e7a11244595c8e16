//! The three wire formats, each as strict as its maker's service is documented or reported to be.
//!
//! Every reply in Responses and Messages comes with sealed reasoning, so every test sends some back.

use http::HeaderMap;
use serde_json::{Value, json};

use super::{Reply, text};

pub const APIS: [&str; 3] = ["chat", "responses", "messages"];

type Verdict<T> = Result<T, &'static str>;

fn demand(holds: bool, fault: &'static str) -> Verdict<()> {
    holds.ok_or(fault)
}

fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

fn has_only(object: &Value, names: &str) -> bool {
    object.as_object().unwrap().keys().all(|key| names.split(' ').any(|name| name == key))
}

fn seal(of: Value) -> String {
    blake3::hash(of.to_string().as_bytes()).to_hex()[..16].into()
}

/// The request as Chat Completions would have it, or why the service would refuse it.
pub fn read(api: &str, headers: &HeaderMap, request: &Value) -> Verdict<Value> {
    let (messages, tools) = match api {
        "responses" => read_responses(request)?,
        "messages" => read_messages(headers, request)?,
        _ => return Ok(request.clone()),
    };
    let mut body = json!({"model": request["model"], "messages": messages, "stream": true});
    for name in ["temperature", "tool_choice"].into_iter().filter(|it| !request[it].is_null()) {
        body[name] = request[name].get("type").unwrap_or(&request[name]).clone();
    }
    if !tools.is_empty() {
        body["tools"] =
            tools.iter().map(|it| json!({"type": "function", "function": it})).collect();
    }
    Ok(body)
}

fn add_call(messages: &mut Vec<Value>, id: &Value, name: &Value, arguments: String) {
    if messages.last().unwrap()["role"] != "assistant" {
        messages.push(json!({"role": "assistant", "content": null}));
    }
    let calls = &mut messages.last_mut().unwrap()["tool_calls"];
    let call = json!({"id": id, "function": {"name": name, "arguments": arguments}});
    *calls = items(calls).iter().cloned().chain([call]).collect();
}

fn read_responses(request: &Value) -> Verdict<(Vec<Value>, Vec<Value>)> {
    let known = "model instructions input tools tool_choice store include prompt_cache_key stream \
                 reasoning temperature max_output_tokens";
    demand(has_only(request, known), "Unknown parameter")?;
    demand(request["store"] == false, "Store must be false for this organisation")?;
    let mut messages = vec![json!({"role": "system", "content": request["instructions"]})];
    let input = items(&request["input"]);
    for (index, item) in input.iter().enumerate() {
        let (before, next) = (&input[index.saturating_sub(1)], &request["input"][index + 1]);
        let is_output = |it: &Value| it["role"] == "assistant" || it["type"] == "function_call";
        let is_tied = item["id"].is_null()
            || !is_output(item)
            || is_output(before)
            || item["phase"] == "commentary";
        demand(is_tied || before["type"] == "reasoning", "provided without its item 'rs_1'")?;
        match text(&item["type"]) {
            "reasoning" => {
                demand(is_output(next), "Item 'rs_1' was provided without its following item")?;
                let sealed = seal(json!([request["model"], item["summary"]]));
                demand(item["encrypted_content"] == sealed, "invalid_encrypted_content")?;
            }
            "message" if item["role"] == "assistant" && item["content"].is_array() => {
                demand(item["content"][0]["type"] == "output_text", "Invalid content type")?;
                messages.push(json!({"role": "assistant", "content": item["content"][0]["text"]}));
            }
            "message" => messages.push(json!({"role": item["role"], "content": item["content"]})),
            "function_call" => {
                let arguments = text(&item["arguments"]).into();
                add_call(&mut messages, &item["call_id"], &item["name"], arguments)
            }
            "function_call_output" => messages.push(
                json!({"role": "tool", "tool_call_id": item["call_id"], "content": item["output"]}),
            ),
            _ => return Err("Invalid item type"),
        }
    }
    let tools = items(&request["tools"]);
    let is_flat = |tool: &Value| tool["name"].is_string() && tool["strict"] == false;
    demand(tools.iter().all(is_flat), "Invalid schema: 'additionalProperties' is required")?;
    Ok((messages, tools.into()))
}

/// A signature holds for one model, behind one system prompt, tool list and history.
fn signature(request: &Value, before: usize, thinking: &Value) -> String {
    let history = &items(&request["messages"])[..before];
    seal(json!([request["model"], request["system"], request["tools"], history, thinking]))
}

fn read_messages(headers: &HeaderMap, request: &Value) -> Verdict<(Vec<Value>, Vec<Value>)> {
    let known = "model max_tokens system messages tools tool_choice cache_control stream thinking \
                 temperature";
    demand(has_only(request, known), "Extra inputs are not permitted")?;
    demand(headers.contains_key("anthropic-version"), "anthropic-version: header is required")?;
    demand(!headers.contains_key("authorization"), "Invalid bearer token")?;
    demand(request["max_tokens"].is_u64(), "max_tokens: Field required")?;
    demand(!request["tool_choice"].is_string(), "tool_choice: Input should be a dictionary")?;
    let mut messages = vec![json!({"role": "system", "content": request["system"][0]["text"]})];
    let (turns, mut ids) = (items(&request["messages"]), Vec::new());
    demand(turns.len() % 2 == 1, "The conversation must end with a user message")?;
    for (index, turn) in turns.iter().enumerate() {
        demand(turn["role"] == ["user", "assistant"][index % 2], "roles must alternate")?;
        demand(!items(&turn["content"]).is_empty(), "all messages must have non-empty content")?;
        demand(
            items(&turn["content"]).last().is_some_and(|block| block["type"] != "thinking"),
            "The final block in an assistant message cannot be `thinking`",
        )?;
        for block in items(&turn["content"]) {
            match text(&block["type"]) {
                "thinking" => demand(
                    block["signature"] == signature(request, index, &block["thinking"]),
                    "Invalid `signature` in `thinking` block",
                )?,
                "text" => {
                    demand(!text(&block["text"]).trim().is_empty(), "text blocks must have text")?;
                    messages.push(json!({"role": turn["role"], "content": block["text"]}));
                }
                "tool_use" => {
                    let is_plain = |c: char| c.is_ascii_alphanumeric() || "_-".contains(c);
                    demand(text(&block["id"]).chars().all(is_plain), "id should match pattern")?;
                    demand(!ids.contains(&&block["id"]), "`tool_use` ids must be unique")?;
                    ids.push(&block["id"]);
                    add_call(&mut messages, &block["id"], &block["name"], block["input"].to_string())
                }
                "tool_result" => messages.push(
                    json!({"role": "tool", "tool_call_id": block["tool_use_id"], "content": block["content"]}),
                ),
                _ => return Err("Input tag does not match any of the expected tags"),
            }
        }
    }
    let tool = |tool: &Value| {
        demand(tool["input_schema"]["type"] == "object", "input_schema: Field required")?;
        Ok(
            json!({"name": tool["name"], "description": tool["description"], "parameters": tool["input_schema"]}),
        )
    };
    Ok((messages, items(&request["tools"]).iter().map(tool).collect::<Verdict<_>>()?))
}

/// The reply for a Chat Completions delta. Of the input, `delta.cached` tokens came from the cache.
pub fn write(
    api: &str,
    request: &Value,
    delta: &Value,
    (input, output): (usize, usize),
) -> Vec<u8> {
    let cached = delta["cached"].as_u64().map(|count| count as usize);
    let (reasoning, calls) = (delta["reasoning"].as_str(), items(&delta["tool_calls"]));
    let is_cut = delta["cut"] == true;
    let events = match api {
        "responses" => {
            let summary = json!(Vec::from_iter(reasoning.map(|it| json!({"text": it}))));
            let sealed = seal(json!([request["model"], summary]));
            let mut output_items = vec![
                json!({"type": "reasoning", "id": "rs_1", "summary": summary, "encrypted_content": sealed}),
            ];
            output_items.extend(delta["content"].as_str().map(|words| {
                json!({"type": "message", "id": "msg_1", "phase": "final_answer", "content": [{"text": words}]})
            }));
            output_items.extend(calls.iter().map(|call| {
                let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
                json!({"type": "function_call", "id": "fc_1", "call_id": call["id"], "name": name, "arguments": arguments})
            }));
            let mut events = vec![
                json!({"type": "response.created", "response": {"id": "reply", "model": "mock-1"}}),
            ];
            for item in output_items {
                let head = json!({"type": item["type"], "id": item["id"]});
                events.push(json!({"type": "response.output_item.added", "item": head}));
                let words = item["content"][0]["text"].as_str();
                events.extend(
                    words.map(|it| json!({"type": "response.output_text.delta", "delta": it})),
                );
                events.push(json!({"type": "response.output_item.done", "item": item}));
            }
            let usage = json!({"input_tokens": input, "output_tokens": output, "input_tokens_details": {"cached_tokens": cached}});
            let (kind, details) = match is_cut {
                true => ("response.incomplete", json!({"reason": "max_output_tokens"})),
                false => ("response.completed", Value::Null),
            };
            events.push(
                json!({"type": kind, "response": {"usage": usage, "incomplete_details": details}}),
            );
            events
        }
        "messages" => {
            let thinking = json!(reasoning.unwrap_or_default());
            let signed = signature(request, items(&request["messages"]).len(), &thinking);
            let mut blocks = vec![(
                json!({"type": "thinking", "thinking": ""}),
                vec![json!({"thinking": thinking}), json!({"signature": signed})],
            )];
            let words = delta["content"].as_str().map(|words| vec![json!({"text": words})]);
            blocks.extend(words.map(|deltas| (json!({"type": "text", "text": ""}), deltas)));
            blocks.extend(calls.iter().map(|call| {
                let (name, arguments) = (&call["function"]["name"], &call["function"]["arguments"]);
                let block =
                    json!({"type": "tool_use", "id": call["id"], "name": name, "input": {}});
                (block, vec![json!({"partial_json": arguments})])
            }));
            let usage = json!({"input_tokens": input - cached.unwrap_or_default(), "cache_read_input_tokens": cached, "output_tokens": 1});
            let mut events = vec![
                json!({"type": "message_start", "message": {"id": "reply", "model": "mock-1", "usage": usage}}),
                json!({"type": "ping"}),
            ];
            for (block, deltas) in blocks {
                events.push(json!({"type": "content_block_start", "content_block": block}));
                events.extend(
                    deltas.iter().map(|it| json!({"type": "content_block_delta", "delta": it})),
                );
                events.push(json!({"type": "content_block_stop"}));
            }
            let reason = ["tool_use", "end_turn"][usize::from(calls.is_empty())];
            let stop = json!({"stop_reason": if is_cut { "max_tokens" } else { reason }});
            events.push(
                json!({"type": "message_delta", "delta": stop, "usage": {"output_tokens": output}}),
            );
            events.push(json!({"type": "message_stop"}));
            events
        }
        _ => {
            let reason = ["tool_calls", "stop"][usize::from(calls.is_empty())];
            let reason = if is_cut { "length" } else { reason };
            let usage = json!({"prompt_tokens": input, "completion_tokens": output, "prompt_tokens_details": {"cached_tokens": cached}});
            if request["stream"] != true {
                let mut message = json!({"role": "assistant", "content": delta["content"]});
                message["tool_calls"] = delta["tool_calls"].clone();
                let choice = json!({"index": 0, "message": message, "finish_reason": reason});
                let mut whole = json!({"id": "reply", "object": "chat.completion", "created": 1, "model": request["model"], "choices": [choice], "usage": usage});
                whole["usage"]["total_tokens"] = json!(input + output);
                return whole.to_string().into();
            }
            vec![
                json!({"id": "reply", "model": "mock-1", "choices": [{"delta": delta}]}),
                json!({"choices": [{"delta": {}, "finish_reason": reason}]}),
                json!({"choices": [], "usage": usage}),
                json!("[DONE]"),
            ]
        }
    };
    Reply::events(events).raw
}

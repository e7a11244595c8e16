//! Putting a reply together from its chunks. Every field may be absent, null or empty.

use std::time::{Duration, Instant};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::{
    EXTRA_CONTENT, REASONING_DETAILS,
    calls::{Calls, Fragment},
    present,
};
use crate::{
    model::{Bill, Reply, error::Fault},
    types::{Body, Opaque, Role},
};

#[derive(Default, Deserialize)]
#[serde(default)]
struct Chunk {
    id: Value,
    model: Value,
    error: Value,
    choices: Option<Vec<Choice>>,
    usage: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Choice {
    delta: Option<Delta>,
    message: Option<Delta>,
    finish_reason: Value,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Delta {
    content: Value,
    refusal: Value,
    reasoning: Value,
    reasoning_content: Value,
    reasoning_details: Option<Vec<Value>>,
    tool_calls: Option<Vec<Fragment>>,
}

/// A reply as far as it has arrived.
pub struct Draft {
    sent_at: Instant,
    first_chunk: Option<Duration>,
    response_id: Option<String>,
    response_model: Option<String>,
    text: String,
    reasoning: String,
    resend_reasoning: bool,
    reasoning_details: Vec<Value>,
    calls: Calls,
    bill: Bill,
    finish_reason: Option<String>,
    /// More came after a finish reason, so this server's do not mark the end.
    finished_early: bool,
    /// The latest chunk held usage and nothing else.
    ends_in_usage: bool,
    done: bool,
}

impl Draft {
    /// An empty reply to a request that is being sent now.
    pub fn start() -> Self {
        Self {
            sent_at: Instant::now(),
            first_chunk: None,
            response_id: None,
            response_model: None,
            text: String::new(),
            reasoning: String::new(),
            resend_reasoning: false,
            reasoning_details: Vec::new(),
            calls: Calls::default(),
            bill: Bill::default(),
            finish_reason: None,
            finished_early: false,
            ends_in_usage: false,
            done: false,
        }
    }

    pub(in crate::model) fn has_begun(&self) -> bool {
        self.first_chunk.is_some()
    }

    pub(in crate::model) fn is_done(&self) -> bool {
        self.done
    }

    /// The model has said all it will, though the usage may still be on its way.
    pub(in crate::model) fn has_finished(&self) -> bool {
        self.finish_reason.is_some() && !self.finished_early
    }

    /// The text that will be the answer: none of what [`Self::sort_text`] may yet move elsewhere.
    pub(in crate::model) fn answer_so_far(&self) -> &str {
        let mut text = self.text.trim_start();
        if let Some(rest) = text.strip_prefix("<think>") {
            text = rest.split_once("</think>").map_or("", |(_, answer)| answer.trim_start());
        }
        let may_open = |tag: &str| text.starts_with(tag) || tag.starts_with(text);
        if may_open("<think>") || may_open("<tool_call>") { "" } else { text }
    }

    /// Judges a stream that closed without an error.
    pub(in crate::model) fn check_complete(&self) -> Result<(), Fault> {
        let has_content = !self.text.is_empty() || !self.calls.is_empty();
        match self.done || self.finish_reason.is_some() || (self.ends_in_usage && has_content) {
            true => Ok(()),
            false => Err(Fault::Broken("stopped before it was complete")),
        }
    }

    pub(in crate::model) fn add_event(&mut self, data: &[u8]) -> Result<(), Fault> {
        let data = data.trim_ascii();
        self.done |= data == b"[DONE]";
        // Anything else that is no JSON is a keep-alive.
        if self.done || !matches!(data.first(), Some(b'{' | b'[')) {
            return Ok(());
        }
        self.add(parse(data).ok_or(Fault::Broken("held a chunk that is not valid JSON"))?)
    }

    /// Takes a reply that came as one JSON document.
    pub(in crate::model) fn add_whole(&mut self, body: &[u8]) -> Result<(), Fault> {
        let chunk = parse(body.trim_ascii())
            .filter(|chunk| chunk.choices.is_some() || !chunk.error.is_null());
        self.add(chunk.ok_or(Fault::NotTheApi)?)
    }

    fn add(&mut self, chunk: Chunk) -> Result<(), Fault> {
        let choice = chunk.choices.into_iter().flatten().next().unwrap_or_default();
        if chunk.usage.is_object() {
            self.bill = bill(&chunk.usage);
        }
        if let Some(error) = [chunk.error, choice.error].into_iter().find(|error| !error.is_null())
        {
            return Err(Fault::in_stream(error));
        }
        self.first_chunk.get_or_insert_with(|| self.sent_at.elapsed());
        self.response_id = self.response_id.take().or_else(|| present(&chunk.id).map(String::from));
        self.response_model =
            self.response_model.take().or_else(|| present(&chunk.model).map(String::from));

        let said_more = choice.delta.or(choice.message).is_some_and(|delta| self.add_delta(delta));
        self.finished_early |= said_more && self.finish_reason.is_some();
        self.ends_in_usage = chunk.usage.is_object() && !said_more;
        match present(&choice.finish_reason) {
            Some("error" | "insufficient_system_resource") => {
                return Err(Fault::Broken("was broken off by the server"));
            }
            Some(reason) => self.finish_reason = Some(reason.into()),
            None => {}
        }
        Ok(())
    }

    /// Returns whether the delta held anything.
    fn add_delta(&mut self, delta: Delta) -> bool {
        let before = self.text.len() + self.reasoning.len();
        self.text.extend([&delta.content, &delta.refusal].into_iter().filter_map(present));
        for part in delta.content.as_array().into_iter().flatten() {
            self.text.extend(present(&part["text"]));
            let thoughts = part["thinking"].as_array().into_iter().flatten();
            self.reasoning.extend(thoughts.filter_map(|thought| present(&thought["text"])));
        }
        // Servers that send both names send the same text in each.
        self.reasoning.extend(present(&delta.reasoning_content).or(present(&delta.reasoning)));
        self.resend_reasoning |= delta.reasoning_content.is_string();
        delta.reasoning_details.into_iter().flatten().for_each(|detail| self.add_detail(detail));

        let fragments = delta.tool_calls.unwrap_or_default();
        let said_more = !fragments.is_empty() || self.text.len() + self.reasoning.len() > before;
        fragments.into_iter().for_each(|fragment| self.calls.add(fragment));
        said_more
    }

    /// A block of signed reasoning streams in pieces, and must go back whole.
    fn add_detail(&mut self, detail: Value) {
        let same_block = |last: &&mut Value| {
            last["type"] == detail["type"]
                && last["index"] == detail["index"]
                && detail["data"].is_null()
        };
        let block =
            self.reasoning_details.last_mut().filter(same_block).and_then(Value::as_object_mut);
        let (Some(block), Some(fields)) = (block, detail.as_object()) else {
            return self.reasoning_details.push(detail);
        };
        for (key, value) in fields {
            match (key.as_str(), block.get_mut(key)) {
                ("text" | "summary", Some(Value::String(text))) => text.extend(present(value)),
                _ if value.is_null() || value == "" => {}
                _ => drop(block.insert(key.clone(), value.clone())),
            }
        }
    }

    /// What has arrived from `model`. A reply that is not `complete` is left as it came.
    pub fn finish(mut self, model: &str, complete: bool) -> Reply {
        let mut repairs = Vec::new();
        if complete {
            self.sort_text(&mut repairs);
        }
        let (calls, signatures) = self.calls.finish(&mut repairs);
        repairs.dedup();
        let mut data = Map::new();
        if !self.reasoning_details.is_empty() {
            data.insert(REASONING_DETAILS.into(), self.reasoning_details.into());
        }
        if signatures.iter().any(|signature| !signature.is_null()) {
            data.insert(EXTRA_CONTENT.into(), signatures.into());
        }
        let resend_reasoning = self.resend_reasoning;
        let opaque = (resend_reasoning || !data.is_empty()).then(|| Opaque {
            model: model.into(),
            resend_reasoning,
            data: data.into(),
        });
        Reply {
            body: Body {
                reasoning: self.reasoning,
                calls,
                opaque,
                ..Body::new(Role::Assistant, self.text)
            },
            finish_reason: self.finish_reason,
            response_id: self.response_id,
            response_model: self.response_model,
            bill: self.bill,
            first_chunk: self.first_chunk,
            repairs,
        }
    }

    /// Moves text that a server put in the wrong field.
    fn sort_text(&mut self, repairs: &mut Vec<&'static str>) {
        let silent = self.text.trim().is_empty() && self.calls.is_empty();
        if silent
            && !self.reasoning.is_empty()
            && self.finish_reason.as_deref().is_none_or(|reason| reason == "stop")
        {
            repairs.push("took the answer from the reasoning field");
            self.text = std::mem::take(&mut self.reasoning);
        }
        if let Some(rest) = self.text.trim_start().strip_prefix("<think>") {
            repairs.push("moved <think> text to the reasoning");
            let (thoughts, answer) = rest.split_once("</think>").unwrap_or((rest, ""));
            self.reasoning.push_str(thoughts.trim());
            self.text = answer.trim_start().into();
        }
        if self.calls.is_empty() && self.calls.add_markup(&self.text) {
            repairs.push("read tool calls from <tool_call> text");
            self.text.clear();
        }
    }
}

fn parse(json: &[u8]) -> Option<Chunk> {
    match json.first()? {
        // Gemini wraps an error in an array.
        b'[' => serde_json::from_slice::<Vec<Chunk>>(json).ok()?.pop(),
        _ => serde_json::from_slice(json).ok(),
    }
}

fn bill(usage: &Value) -> Bill {
    let count =
        |value: &Value| value.as_f64().filter(|count| *count >= 0.0).map(|count| count as u32);
    let input_details = &usage["prompt_tokens_details"];
    // No prompt is empty: a server that says so did not count.
    let input_tokens = count(&usage["prompt_tokens"]).filter(|count| *count > 0);
    Bill {
        input_tokens,
        output_tokens: count(&usage["completion_tokens"])
            .filter(|count| *count > 0 || input_tokens.is_some()),
        cache_read_tokens: count(&input_details["cached_tokens"])
            .or(count(&usage["prompt_cache_hit_tokens"])),
        cache_creation_tokens: count(&input_details["cache_write_tokens"]),
        reasoning_tokens: count(&usage["completion_tokens_details"]["reasoning_tokens"]),
        cost_usd: usage["cost"].as_f64(),
    }
}

//! A reply as far as it has arrived, in whichever format.

use std::time::{Duration, Instant};

use serde_json::{Map, Value, json};

use super::{
    Bill, Reply,
    calls::Calls,
    chat::{EXTRA_CONTENT, REASONING_DETAILS},
    error::Fault,
    format::present,
    layout::Piece,
    messages, responses,
};
use crate::{
    config::{Api, ModelConfig},
    types::{Body, Opaque, Role},
};

#[derive(Default)]
pub struct Draft {
    sent_at: Option<Instant>,
    first_chunk: Option<Duration>,
    response_id: Option<String>,
    response_model: Option<String>,
    pub(super) text: String,
    pub(super) reasoning: String,
    pub(super) resend_reasoning: bool,
    pub(super) reasoning_details: Vec<Value>,
    pub(super) calls: Calls,
    pub(super) pieces: Vec<Piece>,
    /// How long the text and the reasoning were when the part that is arriving began.
    pub(super) part_start: (usize, usize),
    /// The part that is arriving is commentary.
    pub(super) is_commenting: bool,
    /// The usage as the server has told it so far, where it comes bit by bit.
    pub(super) usage: Map<String, Value>,
    pub(super) bill: Bill,
    /// In the words of Chat Completions.
    pub(super) finish_reason: Option<String>,
    /// More came after a finish reason, so this server's do not mark the end.
    pub(super) finished_early: bool,
    /// The latest chunk held usage and nothing else.
    pub(super) ends_in_usage: bool,
    pub(super) done: bool,
}

impl Draft {
    /// An empty reply to a request that is being sent now.
    pub fn start() -> Self {
        Self { sent_at: Some(Instant::now()), ..Self::default() }
    }

    /// Notes that the server has taken the call on, and the reply's names where it gives them.
    pub(super) fn begin(&mut self, id: &Value, model: &Value) {
        self.first_chunk = self.first_chunk.or_else(|| Some(self.sent_at?.elapsed()));
        self.response_id = self.response_id.take().or_else(|| present(id).map(String::from));
        self.response_model =
            self.response_model.take().or_else(|| present(model).map(String::from));
    }

    pub(super) fn has_begun(&self) -> bool {
        self.first_chunk.is_some()
    }

    /// The model has said all it will, though the usage may still be on its way.
    pub(super) fn has_finished(&self) -> bool {
        self.finish_reason.is_some() && !self.finished_early
    }

    /// The text that will be the answer: none of what [`Self::sort_text`] may yet move elsewhere.
    pub fn answer_so_far(&self) -> &str {
        let mut text = self.text.trim_start();
        if let Some(rest) = text.strip_prefix("<think>") {
            text = rest.split_once("</think>").map_or("", |(_, answer)| answer.trim_start());
        }
        let may_open = |tag: &str| text.starts_with(tag) || tag.starts_with(text);
        if may_open("<think>") || may_open("<tool_call>") { "" } else { text }
    }

    /// Judges a stream that closed without an error.
    pub(super) fn check_complete(&self) -> Result<(), Fault> {
        let has_content = !self.text.is_empty() || !self.calls.is_empty();
        match self.done || self.finish_reason.is_some() || (self.ends_in_usage && has_content) {
            true => Ok(()),
            false => Err(Fault::Broken("stopped before it was complete")),
        }
    }

    /// What has arrived from `model`. A reply that is not `complete` is left as it came.
    pub fn finish(mut self, model: &ModelConfig, complete: bool) -> Reply {
        let (mut repairs, is_signed) = (Vec::new(), self.is_signed());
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

        let has_phase = |it: &Piece| matches!(it, Piece::Text(_, it) if it.contains_key("phase"));
        let is_bound = model.api() == Api::Messages;
        if is_signed || self.pieces.iter().any(has_phase) {
            let key = if is_bound { messages::BLOCKS } else { responses::ITEMS };
            data.insert(key.into(), json!(self.pieces));
        }
        let resend_reasoning = self.resend_reasoning || is_signed;
        let opaque = (resend_reasoning || !data.is_empty()).then(|| Opaque {
            model: model.name.clone(),
            resend_reasoning,
            is_bound,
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

    fn is_signed(&self) -> bool {
        self.pieces.iter().any(|piece| matches!(piece, Piece::Reasoning(_)))
    }

    /// Moves text that a server put in the wrong field.
    fn sort_text(&mut self, repairs: &mut Vec<&'static str>) {
        let silent = self.text.trim().is_empty() && self.calls.is_empty();
        if silent
            && !self.is_signed()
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

pub(super) fn begin_paragraph(text: &mut String) {
    if !text.is_empty() && !text.ends_with("\n\n") {
        text.push_str("\n\n");
    }
}

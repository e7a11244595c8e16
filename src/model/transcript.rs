//! A branch of the history as one model is sent it. Each message is encoded once, when it is added.

use std::collections::HashMap;

use serde::Serialize;
use serde_json::{Map, Value};

use super::format::{self, Format};
use crate::{config::ModelConfig, types::Body};

pub struct Transcript {
    format: &'static dyn Format,
    pub(super) model: String,
    /// The user's, which win over the format's own fields.
    pub(super) parameters: Map<String, Value>,
    /// The system prompt, where the format keeps it apart from the messages.
    pub(super) system: String,
    /// A JSON array, or nothing.
    tools: Vec<u8>,
    /// JSON values. As one buffer they would be copied, and leave a hole, each time that it grew.
    pub(super) list: Vec<Vec<u8>>,
    /// The bytes of all but the last of them, each with a comma.
    earlier_bytes: usize,
    /// Stands for how the branch begins, so that a provider can send its calls to one cache.
    pub(super) cache_key: String,
    /// A server that wants reasoning back, as DeepSeek does, wants the field on every reply.
    pub(super) with_reasoning: bool,
    /// The role of the last message in `list`, where the format joins those of one role.
    pub(super) last_role: &'static str,
    /// How often each call id has been used, where the format wants them unique.
    pub(super) call_ids: HashMap<String, u32>,
}

impl Transcript {
    pub fn new(model: &ModelConfig) -> Self {
        Self {
            format: format::of(model.api()),
            model: model.name.clone(),
            parameters: model.parameters.clone(),
            system: String::new(),
            tools: Vec::new(),
            list: Vec::new(),
            earlier_bytes: 0,
            cache_key: String::new(),
            // The names of DeepSeek's own service. Copies hosted elsewhere may refuse the field.
            with_reasoning: model.name.starts_with("deepseek-v"),
            last_role: "",
            call_ids: HashMap::new(),
        }
    }

    pub fn model(&self) -> &str {
        &self.model
    }

    pub fn push(&mut self, body: &Body) {
        if !body.tools.is_empty() {
            let tools: Vec<_> = body.tools.iter().map(|spec| self.format.tool(spec)).collect();
            self.tools = exactly(&tools);
        }
        let opaque = body.opaque.as_ref().filter(|opaque| opaque.model == self.model);
        self.format.push(self, body, opaque);
    }

    /// The bytes of its messages and tools.
    pub fn bytes(&self) -> usize {
        self.system.len()
            + self.tools.len()
            + self.earlier_bytes
            + self.list.last().map_or(0, Vec::len)
    }

    pub(super) fn add(&mut self, item: &impl Serialize) {
        self.earlier_bytes += self.list.last().map_or(0, |last| last.len() + 1);
        self.list.push(exactly(item));
    }

    /// A request's body.
    pub(super) fn encode(&self, allow_tools: bool, with_extras: bool) -> Vec<u8> {
        let mut fields = Map::from_iter([("model".into(), self.model.as_str().into())]);
        fields.extend(self.format.fields(self, !allow_tools && !self.tools.is_empty()));
        fields.retain(|name, _| with_extras || !self.format.extras().contains(&name.as_str()));
        let parameters = self.parameters.clone().into_iter();
        fields.extend(parameters.filter(|(name, _)| allow_tools || name != "tool_choice"));
        fields.insert("stream".into(), true.into());

        // Bodies that were each a little larger than the last would never fit the room that it left.
        let mut body = Vec::with_capacity((self.bytes() + 512).next_power_of_two());
        write(&mut body, &fields);
        body.pop();
        if !self.tools.is_empty() {
            body.extend_from_slice(br#","tools":"#);
            body.extend_from_slice(&self.tools);
        }
        body.extend_from_slice(format!(",\"{}\":[", self.format.list_name()).as_bytes());
        for (index, item) in self.list.iter().enumerate() {
            body.extend((index > 0).then_some(b','));
            body.extend_from_slice(item);
        }
        body.extend_from_slice(b"]}");
        body
    }
}

/// As JSON, with no room to spare.
fn exactly(value: &impl Serialize) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(8192);
    write(&mut bytes, value);
    bytes.as_slice().into()
}

pub(super) fn write(bytes: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(bytes, value).expect("every key is a string");
}

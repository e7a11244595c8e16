//! One agent's branch of the history tree. All it holds is recorded, and only that is sent.

use std::sync::Arc;

use super::Shared;
use crate::{
    model::Transcript,
    store::Entry,
    telemetry::Place,
    types::{Body, Message, MessageId},
};

pub struct History {
    shared: Arc<Shared>,
    root: MessageId,
    head: MessageId,
    transcript: Transcript,
    estimate: u64,
}

/// A place in the tree that is set aside for a message, so that spans and later messages can
/// point at it before it exists.
#[derive(Clone, Copy)]
pub struct Seat {
    pub id: MessageId,
    parent: Option<MessageId>,
    root: MessageId,
}

impl Seat {
    /// The seat of a new branch's system message.
    pub fn root(shared: &Shared) -> Self {
        let id = shared.recorder.new_message_id();
        Self { id, parent: None, root: id }
    }

    pub fn next(self, shared: &Shared) -> Self {
        Self { id: shared.recorder.new_message_id(), parent: Some(self.id), ..self }
    }

    /// Records the message, without the runtime's keys, as the work of the span at `producer`.
    pub fn fill(self, shared: &Shared, producer: &Place, mut body: Body) -> Arc<Message> {
        let calls = body.calls.iter_mut().flat_map(|call| {
            [&mut call.id, &mut call.name, &mut call.arguments]
                .into_iter()
                .chain(&mut call.malformed)
        });
        for text in [&mut body.text, &mut body.reasoning].into_iter().chain(calls) {
            shared.secrets.redact(text);
        }
        if let Some(opaque) = &mut body.opaque {
            shared.secrets.redact_json(&mut opaque.data);
        }
        let Self { id, parent, root } = self;
        let message = Arc::new(Message {
            id,
            parent,
            root,
            trace_id: producer.trace_id(),
            span_id: producer.span_id(),
            body,
        });
        shared.recorder.record(Entry::Message(message.clone()));
        message
    }
}

impl History {
    pub fn new(shared: Arc<Shared>, system: &Message, first: &Message) -> Self {
        let transcript = Transcript::new(&shared.model.config().name);
        let mut history =
            Self { shared, root: system.id, head: system.id, transcript, estimate: 0 };
        history.adopt(system);
        history.adopt(first);
        history
    }

    pub fn transcript(&self) -> &Transcript {
        &self.transcript
    }

    pub fn head(&self) -> MessageId {
        self.head
    }

    /// The seat after the newest message.
    pub fn seat(&self) -> Seat {
        Seat { id: self.shared.recorder.new_message_id(), parent: Some(self.head), root: self.root }
    }

    /// Continues the branch with a message whose parent is the head.
    pub fn adopt(&mut self, message: &Message) {
        self.head = message.id;
        self.estimate += estimate_tokens(&message.body);
        self.transcript.push(&message.body);
    }

    pub fn push(&mut self, producer: &Place, body: Body) {
        self.adopt(&self.seat().fill(&self.shared, producer, body));
    }

    /// A low estimate of the tokens in the branch.
    pub fn estimate(&self) -> u64 {
        self.estimate
    }
}

/// Leaves out spaces and punctuation, which tokenisers can pack by the dozen.
pub fn estimate_tokens(body: &Body) -> u64 {
    let texts = body.calls.iter().map(|call| &call.arguments).chain([&body.text]);
    let weight = |text: &String| {
        text.bytes().filter(|byte| byte.is_ascii_alphanumeric() || *byte >= 0xc0).count()
    };
    texts.map(weight).sum::<usize>() as u64 / 4
}

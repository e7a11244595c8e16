//! One agent's branch of the history tree. All it holds is recorded, and only that is sent.

use std::{
    collections::HashMap,
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use anyhow::Result;

use super::{Shared, brief::Brief, prompts, report::Report, team::Team};
use crate::{
    model::Transcript,
    store::{Entry, Line, Recorder},
    telemetry::Place,
    tools::PAGE,
    types::{Body, FileVersion, Message, MessageId, Role, SpanLink, TraceId},
};

/// Bytes of a result that a model gets however little room it has.
const SMALLEST_PAGE: usize = 600;

pub struct History {
    shared: Arc<Shared>,
    /// `None` for a side branch, which nobody goes on from.
    line: Option<Line>,
    branch: Branch,
    /// The model's context window in tokens, as far as it is known.
    pub window: Option<u64>,
    /// The messages that results were cut from, which the agent may page through.
    sources: Vec<MessageId>,
    files: Mutex<HashMap<PathBuf, FileVersion>>,
}

/// A history that no agent has, kept so that it need not be read from the store again.
pub struct Parked {
    branch: Branch,
    window: Option<u64>,
    sources: Vec<MessageId>,
    files: Mutex<HashMap<PathBuf, FileVersion>>,
}

struct Branch {
    root: MessageId,
    head: MessageId,
    last_trace: TraceId,
    /// Of the model's name and the system message.
    fingerprint: u64,
    transcript: Transcript,
    at_least: u64,
    /// The input tokens that the server last counted, and the bytes that it had been sent.
    counted: (u64, usize),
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
    /// The seat of a new branch's system message, or of a message that stands alone.
    pub fn root(shared: &Shared) -> Self {
        let id = shared.recorder.new_message_id();
        Self { id, parent: None, root: id }
    }

    pub fn next(self, shared: &Shared) -> Self {
        Self { id: shared.recorder.new_message_id(), parent: Some(self.id), ..self }
    }

    /// Records the message, without the runtime's keys, as the work of the span `producer`.
    pub fn fill(self, shared: &Shared, producer: SpanLink, mut body: Body) -> Arc<Message> {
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
        let (Self { id, parent, root }, SpanLink { trace_id, span_id }) = (self, producer);
        let message = Arc::new(Message { id, parent, root, trace_id, span_id, body });
        shared.recorder.record(Entry::Message(message.clone()));
        message
    }
}

impl Branch {
    fn new(brief: &Brief, system: &Message) -> Self {
        Self {
            root: system.id,
            head: system.id,
            last_trace: system.trace_id,
            fingerprint: fingerprint(brief, &system.body),
            transcript: Transcript::new(brief.model.client.config()),
            at_least: 0,
            counted: (0, 0),
        }
    }
}

impl Parked {
    pub fn head(&self) -> MessageId {
        self.branch.head
    }

    pub fn bytes(&self) -> usize {
        self.branch.transcript.bytes()
    }

    pub fn wake(self, shared: &Arc<Shared>, line: Line) -> History {
        let Self { branch, window, sources, files } = self;
        History { shared: shared.clone(), line: Some(line), branch, window, sources, files }
    }
}

impl History {
    /// A history of `messages` that are recorded already, from a system message on.
    pub fn of(
        shared: &Arc<Shared>,
        line: Option<Line>,
        brief: &Brief,
        messages: &[Message],
    ) -> Self {
        let mut history = Self {
            shared: shared.clone(),
            line,
            branch: Branch::new(brief, &messages[0]),
            window: brief.model.window,
            sources: Vec::new(),
            files: Mutex::default(),
        };
        messages.iter().for_each(|message| history.absorb(message));
        history
    }

    pub fn start(
        shared: &Arc<Shared>,
        line: Line,
        brief: &Brief,
        producer: &Place,
        system: Body,
    ) -> Self {
        let system = Seat::root(shared).fill(shared, producer.ids(), system);
        Self::of(shared, Some(line), brief, std::slice::from_ref(&system))
    }

    pub fn park(self) -> Parked {
        let Self { branch, window, sources, files, .. } = self;
        Parked { branch, window, sources, files }
    }

    /// Starts a new branch. What the agent knows of files and results stays.
    pub fn restart(&mut self, brief: &Brief, producer: &Place, system: Body) {
        let system = Seat::root(&self.shared).fill(&self.shared, producer.ids(), system);
        self.branch = Branch::new(brief, &system);
        self.adopt(&system);
    }

    /// Starts a new branch under another brief, whose model may have another window.
    pub fn rebrief(&mut self, brief: &Brief, producer: &Place, system: Body) {
        self.window = brief.model.window;
        self.restart(brief, producer, system);
    }

    pub fn starts_with(&self, brief: &Brief, system: &Body) -> bool {
        self.branch.fingerprint == fingerprint(brief, system)
    }

    /// The branch, read back from the store. Only its encoding is kept in memory.
    pub async fn messages(&self) -> Result<Vec<Message>> {
        let (recorder, head) = (&self.shared.recorder, self.head());
        recorder.flush().await?;
        recorder.store().read(move |reader| reader.branch(head)).await
    }

    pub fn recorder(&self) -> Recorder {
        self.shared.recorder.clone()
    }

    pub fn transcript(&self) -> &Transcript {
        &self.branch.transcript
    }

    pub fn head(&self) -> MessageId {
        self.branch.head
    }

    /// The request that the newest message is from.
    pub fn last_trace(&self) -> TraceId {
        self.branch.last_trace
    }

    /// The seat after the newest message.
    pub fn seat(&self) -> Seat {
        let Branch { head, root, .. } = self.branch;
        Seat { id: self.shared.recorder.new_message_id(), parent: Some(head), root }
    }

    /// Continues the branch with a message whose parent is the head.
    pub fn adopt(&mut self, message: &Message) {
        self.absorb(message);
        if let Some(line) = self.line {
            self.shared.recorder.record(Entry::Head(line, message.id));
        }
    }

    /// Continues it with the results of a reply's calls, which no crash may part.
    pub fn adopt_all(&mut self, results: &[Arc<Message>]) {
        self.recorder().together(|| results.iter().for_each(|result| self.adopt(result)));
    }

    pub fn push(&mut self, producer: &Place, body: Body) {
        self.push_as(producer.ids(), body);
    }

    pub fn push_as(&mut self, producer: SpanLink, body: Body) {
        self.adopt(&self.seat().fill(&self.shared, producer, body));
    }

    /// Adds a message from elsewhere in the tree. It stays the work of the span that produced it.
    pub fn copy(&mut self, message: &Message) {
        let (mut body, model) = (message.body.clone(), self.transcript().model());
        body.opaque.take_if(|opaque| opaque.is_bound || opaque.model != model);
        self.push_as(message.producer(), body);
    }

    /// Goes on in a new branch with the same messages, less their provider data.
    pub async fn shed_reasoning(&mut self, brief: &Brief, producer: &Place) -> Result<()> {
        let messages = self.messages().await?;
        self.recorder().together(|| {
            self.restart(brief, producer, messages[0].body.clone());
            for message in &messages[1..] {
                self.push_as(message.producer(), Body { opaque: None, ..message.body.clone() });
            }
        });
        Ok(())
    }

    /// Adds the results that are waiting in `team`, and returns their helpers' places.
    /// `sum_up` asks, with the very last result, for an answer that covers them all.
    pub fn read_results(&mut self, team: &Team, sum_up: bool) -> Vec<Place> {
        let reports = team.take_results();
        let (page, last) = (self.page(reports.len()), reports.len().wrapping_sub(1));
        let most = self.shared.config.helpers.max_output_chars.get();
        let deliver = |(index, report): (usize, Report)| {
            let is_last = sum_up && index == last && team.is_empty();
            let label = if is_last { prompts::LAST_RESULT } else { prompts::HELPER_RESULT };
            self.push(&report.place, report.body(Role::Helper, &format!("{label}\n"), most, page));
            report.place
        };
        reports.into_iter().enumerate().map(deliver).collect()
    }

    /// The bytes that each of `count` results that come together may have, if the window limits
    /// them: together they fill no more than about two fifths of it.
    pub fn page(&self, count: usize) -> Option<usize> {
        self.window.map(|window| (window as usize * 6 / 5 / count.max(2)).max(SMALLEST_PAGE))
    }

    pub fn tool_page(&self, count: usize) -> usize {
        self.page(count).map_or(PAGE, |page| page.min(PAGE))
    }

    pub fn was_given(&self, source: MessageId) -> bool {
        self.sources.contains(&source)
    }

    /// The file as this agent last saw it.
    pub fn version_of(&self, path: &Path) -> Option<FileVersion> {
        self.files().get(path).cloned()
    }

    pub fn known_files(&self) -> Vec<FileVersion> {
        self.files().values().cloned().collect()
    }

    pub fn note_files(&self, files: &[FileVersion]) {
        self.files().extend(
            files
                .iter()
                .filter(|file| !file.is_excerpt)
                .map(|file| (file.path.clone(), file.clone())),
        );
    }

    /// Notes the input tokens that the server counted in the branch as it stands.
    pub fn counted(&mut self, tokens: u64) {
        self.branch.counted = (tokens, self.branch.transcript.bytes());
    }

    /// The best guess at the tokens in the branch.
    pub fn size(&self) -> u64 {
        let (tokens, bytes) = self.branch.counted;
        self.at_least().max(tokens + tokens_in(self.branch.transcript.bytes() - bytes))
    }

    /// A low estimate of the tokens in the branch.
    pub fn at_least(&self) -> u64 {
        self.branch.at_least
    }

    fn absorb(&mut self, message: &Message) {
        let (branch, body) = (&mut self.branch, &message.body);
        (branch.head, branch.last_trace) = (message.id, message.trace_id);
        // Spaces and punctuation are left out, since tokenisers can pack them by the dozen.
        let is_weighty = |byte: &u8| byte.is_ascii_alphanumeric() | (*byte >= 0xc0);
        let weight = texts(body).map(|text| text.bytes().filter(is_weighty).count());
        branch.at_least += weight.sum::<usize>() as u64 / 4;
        branch.transcript.push(body);
        self.sources.extend(body.source);
        self.note_files(&body.files);
    }

    fn files(&self) -> MutexGuard<'_, HashMap<PathBuf, FileVersion>> {
        self.files.lock().expect("no holder of the files panics")
    }
}

/// A guess at the tokens in a message that no server has counted.
pub fn estimate(body: &Body) -> u64 {
    let tools =
        body.tools.iter().map(|tool| tool.description.len() + tool.parameters.to_string().len());
    tokens_in(texts(body).map(String::len).chain(tools).sum::<usize>() + body.reasoning.len()) + 8
}

/// Between English prose, at over 4 bytes a token, and code or Chinese, at about 3.
fn tokens_in(bytes: usize) -> u64 {
    bytes as u64 * 2 / 7
}

fn texts(body: &Body) -> impl Iterator<Item = &String> {
    body.calls.iter().map(|call| &call.arguments).chain([&body.text])
}

fn fingerprint(brief: &Brief, system: &Body) -> u64 {
    let mut hasher = DefaultHasher::new();
    let model = brief.model.client.config();
    (&model.name, model.api(), &model.parameters, &system.text, &system.tools).hash(&mut hasher);
    hasher.finish()
}

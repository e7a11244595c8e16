//! A conversation while this process has requests in it. Its main agent takes one turn at a time.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard, Weak},
    time::Duration,
};

use anyhow::Result;
use tokio::{
    sync::watch,
    time::{Instant, sleep},
};

use super::{
    Shared,
    history::History,
    request::Request,
    slots::{Rank, Slot, Slots},
};
use crate::{
    store::{Entry, Lock, Recorder},
    types::{Conflict, ConversationId, RunStatus, TraceSummary},
};

/// How long a process that has just finished with a conversation may take to let go of it.
const HANDOVER: Duration = Duration::from_millis(500);

pub struct Conversation {
    pub id: ConversationId,
    floor: Slots,
    /// How many of the user's messages wait for the floor.
    waiting: watch::Sender<usize>,
    state: Mutex<State>,
    _lock: Lock,
}

#[derive(Default)]
pub struct State {
    /// `None` until a turn has read it from the store, and while a turn has it.
    pub history: Option<History>,
    /// Requests that a crash cut short, of which the model has not been told.
    pub interrupted: Vec<TraceSummary>,
    allowed: Vec<String>,
    requests: Vec<Weak<Request>>,
}

/// A user's message that has not had its turn. Until it is dropped, the main agent waits for nothing.
pub struct Waiting(watch::Sender<usize>);

/// The conversations that this process holds. Each is let go with its last request.
#[derive(Default)]
pub struct Conversations(Mutex<HashMap<ConversationId, Weak<Conversation>>>);

impl Conversation {
    /// Joins the queue for a turn. The user's messages go before follow-ups.
    pub fn floor(&self, for_user: bool) -> impl Future<Output = Slot> + use<> {
        self.floor.queue(self.id, Rank::urgent_if(for_user))
    }

    pub fn announce_message(&self) -> Waiting {
        self.waiting.send_modify(|count| *count += 1);
        Waiting(self.waiting.clone())
    }

    pub fn has_message(&self) -> bool {
        *self.waiting.borrow() > 0
    }

    pub async fn next_message(&self) {
        let _ = self.waiting.subscribe().wait_for(|count| *count > 0).await;
    }

    pub fn allows(&self, tool: &str) -> bool {
        self.state().allowed.iter().any(|name| name == tool)
    }

    pub fn allow(&self, tool: &str, recorder: &Recorder) {
        self.state().allowed.push(tool.into());
        recorder.record(Entry::Allowed(self.id, tool.into()));
    }

    pub fn add(&self, request: &Arc<Request>) {
        let mut state = self.state();
        state.interrupted.retain(|trace| trace.trace_id != request.trace_id);
        state.requests.push(Arc::downgrade(request));
    }

    pub fn remove(&self, request: &Arc<Request>) {
        self.state().requests.retain(|other| other.as_ptr() != Arc::as_ptr(request));
    }

    /// Those that have not ended, oldest first.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        self.state().requests.iter().filter_map(Weak::upgrade).collect()
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no holder of a conversation panics")
    }
}

impl Drop for Waiting {
    fn drop(&mut self) {
        self.0.send_modify(|count| *count -= 1);
    }
}

impl Conversations {
    pub fn get(&self, id: ConversationId) -> Option<Arc<Conversation>> {
        self.held().get(&id)?.upgrade()
    }

    /// The requests that have not ended, in all of them.
    pub fn requests(&self) -> Vec<Arc<Request>> {
        let all: Vec<_> = self.held().values().filter_map(Weak::upgrade).collect();
        all.iter().flat_map(|conversation| conversation.requests()).collect()
    }

    /// Takes hold of a conversation, unless another process has it.
    pub async fn open(&self, shared: &Shared, id: ConversationId) -> Result<Arc<Conversation>> {
        let (store, deadline) = (shared.recorder.store().clone(), Instant::now() + HANDOVER);
        let lock = loop {
            if let Some(held) = self.get(id) {
                return Ok(held);
            }
            match store.try_lock(&format!("conversation-{id}"))? {
                Some(lock) => break lock,
                None if Instant::now() < deadline => sleep(Duration::from_millis(1)).await,
                None => {
                    let advice = "Wait for its requests to end, or stop that process";
                    return Err(Conflict(format!(
                        "another process is running conversation {id}. {advice}."
                    ))
                    .into());
                }
            }
        };

        let read = move || {
            let mut reader = store.reader()?;
            reader.find_conversation(&id.to_string())?;
            let mut interrupted = reader.loose_ends(id)?;
            // With the lock free, these can only be a dead process's.
            if interrupted.iter().any(|trace| trace.status == RunStatus::Running) {
                store.recover()?;
                reader = store.reader()?;
                interrupted = reader.loose_ends(id)?;
            }
            let state =
                State { interrupted, allowed: reader.allowed_tools(id)?, ..State::default() };
            anyhow::Ok((state, reader.last_event(id)?))
        };
        let (state, last_event) = tokio::task::spawn_blocking(read).await??;
        shared.feed.follow(last_event);
        let conversation = Arc::new(Conversation {
            id,
            floor: Slots::new(1),
            waiting: watch::Sender::new(0),
            state: Mutex::new(state),
            _lock: lock,
        });
        let mut held = self.held();
        held.retain(|_, other| other.strong_count() > 0);
        held.insert(id, Arc::downgrade(&conversation));
        Ok(conversation)
    }

    fn held(&self) -> MutexGuard<'_, HashMap<ConversationId, Weak<Conversation>>> {
        self.0.lock().expect("no holder of the conversations panics")
    }
}

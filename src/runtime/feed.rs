//! Events on their way to a conversation's listeners and, for those that are kept, to the store.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, MutexGuard},
    time::SystemTime,
};

use crate::{
    store::{Entry, Recorder},
    types::{ConversationId, Event, unix_nanos},
};

/// Hears events in order, from any thread. It must return quickly, and not call the runtime.
pub type Listener = Box<dyn FnMut(&Event) + Send>;

#[derive(Clone)]
pub struct Feed {
    recorder: Recorder,
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    last_id: i64,
    subscriptions: u64,
    listeners: HashMap<ConversationId, HashMap<u64, Listener>>,
}

/// Its listener hears events until it is dropped.
pub struct Subscription {
    feed: Feed,
    conversation: ConversationId,
    key: u64,
}

impl Feed {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, state: Arc::default() }
    }

    pub fn listen(&self, conversation: ConversationId, listener: Listener) -> Subscription {
        let mut state = self.state();
        state.subscriptions += 1;
        let key = state.subscriptions;
        state.listeners.entry(conversation).or_default().insert(key, listener);
        Subscription { feed: self.clone(), conversation, key }
    }

    /// Makes later ids follow `id`, even if the clock was put back since it was given.
    pub fn follow(&self, id: i64) {
        let mut state = self.state();
        state.last_id = state.last_id.max(id);
    }

    pub fn publish(&self, conversation: ConversationId, mut event: Event) {
        let mut state = self.state();
        if event.what.is_kept() {
            state.last_id = (state.last_id + 1).max(unix_nanos(SystemTime::now()) / 1000);
            event.id = Some(state.last_id);
            self.recorder.record(Entry::Event(conversation, Box::new(event.clone())));
        }
        let listeners = state.listeners.get_mut(&conversation).into_iter();
        listeners.flat_map(HashMap::values_mut).for_each(|listener| listener(&event));
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().expect("no listener panics")
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut state = self.feed.state();
        let listeners = state.listeners.entry(self.conversation).or_default();
        listeners.remove(&self.key);
        if listeners.is_empty() {
            state.listeners.remove(&self.conversation);
        }
    }
}

//! A fixed number of places, shared fairly: helpers' slots, a model's calls, a conversation's turn.

use std::{
    collections::{HashMap, VecDeque},
    sync::{Arc, Mutex, MutexGuard},
};

use tokio::sync::oneshot;

use crate::types::ConversationId;

#[derive(Clone)]
pub struct Slots(Arc<Mutex<State>>);

/// Given back when it is dropped.
pub struct Slot {
    slots: Slots,
    holder: ConversationId,
}

#[derive(Clone, Copy)]
pub enum Rank {
    Urgent,
    /// It had a slot before, and goes ahead of its own conversation's other waiters.
    Begun,
    Usual,
}

#[derive(Default)]
struct State {
    free: u32,
    tickets: u64,
    urgent: VecDeque<(ConversationId, oneshot::Sender<Slot>)>,
    shares: HashMap<ConversationId, Share>,
}

#[derive(Default)]
struct Share {
    held: u32,
    /// The ticket of its latest slot.
    served: u64,
    waiting: VecDeque<oneshot::Sender<Slot>>,
}

impl Slots {
    pub fn new(count: u32) -> Self {
        Self(Arc::new(Mutex::new(State { free: count, ..State::default() })))
    }

    /// Joins the queue now, not when the future is first polled. The urgent go first,
    /// in order. Then the conversation that holds the fewest slots does, and equals take turns.
    pub fn queue(&self, holder: ConversationId, rank: Rank) -> impl Future<Output = Slot> + use<> {
        let (sender, slot) = oneshot::channel();
        let mut state = self.state();
        match rank {
            Rank::Urgent => state.urgent.push_back((holder, sender)),
            Rank::Begun => state.shares.entry(holder).or_default().waiting.push_front(sender),
            Rank::Usual => state.shares.entry(holder).or_default().waiting.push_back(sender),
        }
        self.hand_out(state);
        async { slot.await.expect("every waiter is served") }
    }

    fn hand_out(&self, mut state: MutexGuard<'_, State>) {
        let next = if state.free > 0 { state.next() } else { None };
        drop(state);
        if let Some((holder, waiter)) = next {
            // If the waiter has just gone, the slot is dropped here and goes to the next.
            let _ = waiter.send(Slot { slots: self.clone(), holder });
        }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.0.lock().expect("no holder of the slots panics")
    }
}

impl Rank {
    pub fn urgent_if(is_urgent: bool) -> Self {
        if is_urgent { Self::Urgent } else { Self::Usual }
    }
}

impl Slot {
    /// Whether another conversation is waiting that has none, or at least two fewer than this one.
    pub fn is_owed(&self) -> bool {
        let shares = &self.slots.state().shares;
        let own = shares.get(&self.holder).map_or(0, |share| share.held);
        let is_short = |share: &Share| share.held == 0 || share.held + 2 <= own;
        shares.values().any(|share| is_short(share) && !share.waiting.is_empty())
    }
}

impl State {
    /// Takes a free slot for the waiter whose turn it is.
    fn next(&mut self) -> Option<(ConversationId, oneshot::Sender<Slot>)> {
        let mut next = || {
            self.urgent.pop_front().or_else(|| {
                let waiting = self.shares.iter_mut().filter(|(_, share)| !share.waiting.is_empty());
                let (holder, share) =
                    waiting.min_by_key(|(_, share)| (share.held, share.served))?;
                Some((*holder, share.waiting.pop_front()?))
            })
        };
        let found = std::iter::from_fn(&mut next).find(|(_, waiter)| !waiter.is_closed());
        if let Some((holder, _)) = &found {
            (self.free, self.tickets) = (self.free - 1, self.tickets + 1);
            let share = self.shares.entry(*holder).or_default();
            (share.held, share.served) = (share.held + 1, self.tickets);
        }
        self.shares.retain(|_, share| share.held > 0 || !share.waiting.is_empty());
        found
    }
}

impl Drop for Slot {
    fn drop(&mut self) {
        let mut state = self.slots.state();
        state.free += 1;
        state.shares.entry(self.holder).and_modify(|share| share.held -= 1);
        self.slots.hand_out(state);
    }
}

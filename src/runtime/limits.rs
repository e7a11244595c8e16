//! What stops an agent early: cancellation, its clock, and its request's budget.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU32, AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::{Instant, sleep_until},
};
use tokio_util::sync::CancellationToken;

use crate::{config, types::RunStatus};

/// Why an agent ended without completing.
#[derive(Clone, Debug)]
pub struct Stop {
    pub status: RunStatus,
    pub reason: String,
}

impl Stop {
    pub fn new(status: RunStatus, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }
}

/// What one request has spent, at all depths.
pub struct Budget {
    limits: config::Budget,
    helpers: AtomicU32,
    tokens: AtomicU64,
}

impl Budget {
    pub fn new(limits: config::Budget) -> Self {
        Self { limits, helpers: 0.into(), tokens: 0.into() }
    }

    /// The next helper's number, if the request may have another.
    pub fn take_helper(&self) -> Result<u32, String> {
        let most = self.limits.max_helpers;
        match self.helpers.fetch_update(Relaxed, Relaxed, |count| (count < most).then(|| count + 1))
        {
            Ok(before) => Ok(before + 1),
            Err(_) => {
                Err(format!("this request has used all its {most} helpers (budget.max_helpers)"))
            }
        }
    }

    pub fn spend(&self, tokens: u64) {
        self.tokens.fetch_add(tokens, Relaxed);
    }

    pub fn check(&self) -> Result<(), Stop> {
        let most = self.limits.max_tokens;
        match self.tokens.load(Relaxed) < most.get() {
            true => Ok(()),
            false => Err(Stop::new(
                RunStatus::BudgetExhausted,
                format!("the request used up its {most} tokens (budget.max_tokens)"),
            )),
        }
    }
}

/// An agent's permission to go on.
pub struct Leash {
    pub cancel: CancellationToken,
    /// `None` for the main agent, which needs no slot and has no clock.
    shift: Option<Shift>,
}

/// A helper works, and its clock runs, only while it holds a slot.
struct Shift {
    slots: Arc<Semaphore>,
    timeout: Duration,
    left: Duration,
    /// The slot, and when the helper's time is up.
    working: Option<(OwnedSemaphorePermit, Instant)>,
}

impl Leash {
    pub fn for_main(cancel: CancellationToken) -> Self {
        Self { cancel, shift: None }
    }

    pub fn for_helper(cancel: CancellationToken, slots: Arc<Semaphore>, timeout: Duration) -> Self {
        Self { cancel, shift: Some(Shift { slots, timeout, left: timeout, working: None }) }
    }

    /// Queues for a slot, unless the agent has one or needs none.
    pub async fn work(&mut self) -> Result<(), Stop> {
        if let Some(shift) = self.shift.as_mut().filter(|shift| shift.working.is_none()) {
            let slot = self.cancel.run_until_cancelled(shift.slots.clone().acquire_owned()).await;
            let slot = slot.ok_or_else(cancelled)?.expect("the slots are never closed");
            shift.working = Some((slot, Instant::now() + shift.left));
        }
        self.guard(async {}).await
    }

    /// Gives up the slot, as an agent must before it waits for helpers that need one.
    pub fn rest(&mut self) {
        if let Some(shift) = &mut self.shift
            && let Some((_, deadline)) = shift.working.take()
        {
            shift.left = deadline.saturating_duration_since(Instant::now());
        }
    }

    /// Runs `work` until it is done, the agent is cancelled or its time is up.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        let time_up = async {
            let Some(Shift { working: Some((_, deadline)), timeout, .. }) = &self.shift else {
                return std::future::pending().await;
            };
            sleep_until(*deadline).await;
            let timeout = humantime::format_duration(*timeout);
            Stop::new(RunStatus::TimedOut, format!("its {timeout} ran out (helpers.timeout)"))
        };
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(cancelled()),
            stop = time_up => Err(stop),
            done = work => Ok(done),
        }
    }
}

fn cancelled() -> Stop {
    Stop::new(RunStatus::Cancelled, "it was cancelled")
}

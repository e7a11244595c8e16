//! What stops an agent early: cancellation, its request's deadline and its own clock.

use std::time::Duration;

use humantime::format_duration;
use tokio::time::{Instant, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::slots::{Rank, Slot, Slots};
use crate::{
    tools::{TOOL_TIMEOUT, ToolError},
    types::{ConversationId, RunStatus},
};

/// Why an agent ended without completing.
#[derive(Clone, Debug)]
pub struct Stop {
    pub status: RunStatus,
    pub reason: String,
}

/// A limit, and the setting it comes from.
#[derive(Clone)]
pub struct Limit<T> {
    pub most: T,
    pub setting: String,
}

/// An agent's permission to go on.
pub struct Leash {
    pub cancel: CancellationToken,
    deadline: Instant,
    budget: Duration,
    /// `None` for the main agent, which needs no slot and has no clock.
    shift: Option<Shift>,
}

/// A helper works, and its clock runs, only while it holds a slot.
pub struct Shift {
    slots: Slots,
    conversation: ConversationId,
    timeout: Limit<Duration>,
    left: Duration,
    rank: Rank,
    /// The slot, and when the helper's time is up.
    working: Option<(Slot, Instant)>,
}

impl Stop {
    pub fn new(status: RunStatus, reason: impl ToString) -> Self {
        Self { status, reason: reason.to_string() }
    }

    pub fn failed(error: impl ToString) -> Self {
        Self::new(RunStatus::Failed, error)
    }
}

pub fn status(ending: &Result<(), Stop>) -> RunStatus {
    ending.as_ref().map_or_else(|stop| stop.status, |()| RunStatus::Completed)
}

impl Shift {
    pub fn new(
        slots: Slots,
        conversation: ConversationId,
        timeout: Limit<Duration>,
        used: Duration,
    ) -> Self {
        Self {
            slots,
            conversation,
            left: timeout.most.saturating_sub(used),
            timeout,
            rank: Rank::Usual,
            working: None,
        }
    }
}

impl Leash {
    /// `deadline` is where the request's time `budget` ends for this agent.
    pub fn new(
        cancel: CancellationToken,
        deadline: Instant,
        budget: Duration,
        shift: Option<Shift>,
    ) -> Self {
        Self { cancel, deadline, budget, shift }
    }

    /// Queues for a slot, unless the agent needs none, or has one that no other conversation is owed.
    pub async fn work(&mut self) -> Result<(), Stop> {
        if let Some(Shift { working: Some((slot, _)), .. }) = &self.shift
            && slot.is_owed()
        {
            self.rest();
        }
        let Some(shift) = self.shift.as_ref().filter(|shift| shift.working.is_none()) else {
            return self.guard(async {}).await;
        };
        let slot = self.guard(shift.slots.queue(shift.conversation, shift.rank)).await?;
        let shift = self.shift.as_mut().expect("it was there above");
        (shift.working, shift.rank) = (Some((slot, Instant::now() + shift.left)), Rank::Begun);
        Ok(())
    }

    /// Gives up the slot, as an agent must before it waits for helpers or for the operator.
    pub fn rest(&mut self) {
        if let Some(shift) = &mut self.shift
            && let Some((_, deadline)) = shift.working.take()
        {
            shift.left = deadline.saturating_duration_since(Instant::now());
        }
    }

    /// Waits with the clock stopped, and keeps the slot.
    pub async fn queue<T>(&mut self, wait: impl Future<Output = T>) -> Result<T, Stop> {
        let (working, since) =
            (self.shift.as_mut().and_then(|shift| shift.working.take()), Instant::now());
        let done = self.guard(wait).await;
        if let Some(shift) = &mut self.shift {
            shift.working = working.map(|(slot, deadline)| (slot, deadline + since.elapsed()));
        }
        done
    }

    /// Runs `work` until it is done, the agent is cancelled or its time is up.
    pub async fn guard<T>(&self, work: impl Future<Output = T>) -> Result<T, Stop> {
        tokio::select! {
            biased;
            () = self.cancel.cancelled() => Err(Stop::new(RunStatus::Cancelled, "it was cancelled")),
            () = sleep_until(self.end().0) => Err(self.time_up()),
            done = work => Ok(done),
        }
    }

    /// As [`Self::guard`], inside a tool call, which any stop ends as cancelled.
    pub async fn in_call<T>(&self, work: impl Future<Output = T>) -> Result<T, ToolError> {
        self.guard(work).await.map_err(|_| ToolError::Cancelled)
    }

    /// As [`Self::in_call`], for no longer than a tool may take.
    pub async fn tool<T>(&self, work: impl Future<Output = T>) -> Result<T, ToolError> {
        let in_time = self.in_call(timeout(TOOL_TIMEOUT, work)).await?;
        in_time.map_err(|_| ToolError::overran(TOOL_TIMEOUT))
    }

    /// The stop that is coming, if no more than a tenth of the time is left.
    pub fn nearly_up(&self) -> Option<Stop> {
        let (end, clock) = self.end();
        let whole = clock.map_or(self.budget / 2, |timeout| timeout.most);
        (Instant::now() + whole / 10 > end).then(|| self.time_up())
    }

    /// When the time is up, and the helper's own timeout if that is why.
    fn end(&self) -> (Instant, Option<&Limit<Duration>>) {
        match &self.shift {
            Some(Shift { working: Some((_, end)), timeout, .. }) if *end < self.deadline => {
                (*end, Some(timeout))
            }
            _ => (self.deadline, None),
        }
    }

    fn time_up(&self) -> Stop {
        let reason = match self.end().1 {
            Some(Limit { most, setting }) => {
                format!("its {} ran out ({setting})", format_duration(*most))
            }
            None => {
                format!("the request's {} ran out (budget.timeout)", format_duration(self.budget))
            }
        };
        Stop::new(RunStatus::TimedOut, reason)
    }
}

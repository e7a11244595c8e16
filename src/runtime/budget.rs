//! What one request may spend, at all depths and over all its turns, and what a day may.
//!
//! A model call claims its input before it is made, so that twenty helpers cannot all pass a limit
//! at once. Its output is known only afterwards.

use std::{
    sync::{Arc, Mutex, MutexGuard},
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;

use super::leash::Stop;
use crate::{
    config,
    store::{Recorder, day_of},
    types::{RunStatus, Usage, unix_nanos},
};

/// Helpers stop at this much of the tokens, cost and time, so that the main agent can still answer.
pub const HELPERS_SHARE: f64 = 0.9;
/// How soon the spending of other processes is noticed.
const REFRESH: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Default)]
pub struct Amount {
    pub tokens: f64,
    /// `None` where the price is unknown.
    pub usd: Option<f64>,
}

pub struct Budget {
    limits: config::Budget,
    day: Arc<Day>,
    used: Mutex<Used>,
}

/// What is spent, and what calls in flight have claimed.
#[derive(Default)]
struct Used {
    helpers: u32,
    tokens: f64,
    usd: f64,
}

/// Part of the budget, set aside until it is dropped.
pub struct Claim<'a> {
    budget: &'a Budget,
    amount: Amount,
}

/// What all requests have spent today, in UTC.
pub struct Day {
    recorder: Recorder,
    state: Mutex<Today>,
}

#[derive(Default)]
struct Today {
    day: i64,
    spent: f64,
    claimed: f64,
    by_others: f64,
    checked: Option<Instant>,
}

impl Budget {
    /// A resumed request has had `helpers` and `spent` already.
    pub fn new(limits: config::Budget, day: Arc<Day>, helpers: u32, spent: Usage) -> Self {
        let used = Used {
            helpers,
            tokens: spent.charged() as f64,
            usd: spent.cost_usd.unwrap_or_default(),
        };
        Self { limits, day, used: Mutex::new(used) }
    }

    /// The next helper's number, if the request may have another.
    pub fn take_helper(&self) -> Result<u32, String> {
        let (mut used, most) = (self.used(), self.limits.max_helpers);
        if used.helpers >= most {
            return Err(format!(
                "this request has used all its {most} helpers (budget.max_helpers)"
            ));
        }
        self.judge(&used, Amount::default(), true).map_err(|stop| stop.reason)?;
        used.helpers += 1;
        Ok(used.helpers)
    }

    /// Whether `amount` could be claimed now.
    pub fn check(&self, amount: Amount, is_helper: bool) -> Result<(), Stop> {
        self.judge(&self.used(), amount, is_helper)
    }

    pub fn claim(&self, amount: Amount, is_helper: bool) -> Result<Claim<'_>, Stop> {
        let mut used = self.used();
        self.judge(&used, amount, is_helper)?;
        self.shift(&mut used, amount, 1.0);
        Ok(Claim { budget: self, amount })
    }

    pub fn spend(&self, usage: Usage) {
        let mut used = self.used();
        used.tokens += usage.charged() as f64;
        if let Some(usd) = usage.cost_usd {
            used.usd += usd;
            self.day.today().spent += usd;
        }
    }

    fn shift(&self, used: &mut Used, amount: Amount, sign: f64) {
        used.tokens += sign * amount.tokens;
        if let Some(usd) = amount.usd {
            used.usd += sign * usd;
            self.day.today().claimed += sign * usd;
        }
    }

    fn judge(&self, used: &Used, amount: Amount, is_helper: bool) -> Result<(), Stop> {
        let share = if is_helper { HELPERS_SHARE } else { 1.0 };
        let (tokens, usd, daily) =
            (self.limits.max_tokens, self.limits.cost_limit(), self.limits.daily_cost_limit());
        // An estimate alone does not turn a request away before it has spent anything.
        let is_over = |used: f64, more: f64, most: f64| used > 0.0 && used + more > most * share;
        let reason = if is_over(used.tokens, amount.tokens, tokens.get() as f64) {
            format!("the request reached its limit of {tokens} tokens (budget.max_tokens)")
        } else if is_over(used.usd, amount.usd.unwrap_or_default(), usd) {
            format!("the request reached its limit of ${usd} (budget.max_cost_usd)")
        } else if let Some(more) = amount.usd.filter(|_| daily.is_finite())
            && is_over(self.day.total().map_err(Stop::failed)?, more, daily)
        {
            format!("today's requests reached their limit of ${daily} (budget.max_daily_cost_usd)")
        } else {
            return Ok(());
        };
        Err(Stop::new(RunStatus::BudgetExhausted, reason))
    }

    fn used(&self) -> MutexGuard<'_, Used> {
        self.used.lock().expect("no holder of the budget panics")
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.budget.shift(&mut self.budget.used(), self.amount, -1.0);
    }
}

impl Day {
    pub fn new(recorder: Recorder) -> Self {
        Self { recorder, state: Mutex::default() }
    }

    fn total(&self) -> Result<f64> {
        let mut today = self.today();
        if today.checked.is_none_or(|checked| checked.elapsed() > REFRESH) {
            let reader = self.recorder.store().reader()?;
            today.by_others = reader.spent_by_others(&self.recorder, today.day)?;
            today.checked = Some(Instant::now());
        }
        Ok(today.spent + today.claimed + today.by_others)
    }

    fn today(&self) -> MutexGuard<'_, Today> {
        let mut today = self.state.lock().expect("no holder of the day panics");
        let day = day_of(unix_nanos(SystemTime::now()));
        if today.day != day {
            *today = Today { day, claimed: today.claimed, ..Today::default() };
        }
        today
    }
}

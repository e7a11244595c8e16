//! What a server does by itself: it resumes its interrupted requests, runs the schedules, prunes,
//! and readies new traces for lists and searches.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant, SystemTime},
};

use anyhow::Result;
use futures_util::future::join_all;
use jiff::Timestamp;
use tokio::{task::spawn_blocking, time::sleep};

use super::{Outcome, Resumer, Runtime, Terms, catalog};
use crate::{
    analysis,
    config::{Config, Schedule},
    ledger::{self, Ledger},
    store::{Deletion, Reader, TraceFilter},
    types::{Conflict, ConversationId, Kind, Origin, RunStatus, SetupError, TraceId, unix_nanos},
};

/// How often the server looks for processes that died, and for schedules that nobody runs.
const ROUND: Duration = Duration::from_secs(2);
/// How long indexing goes on when new spans have been received, whose readers must wait for it.
const STINT: Duration = Duration::from_millis(250);
const PRUNING: Duration = Duration::from_secs(60 * 60);
/// A timer stands still while the machine sleeps, so long waits look at the clock this often.
const LONGEST_NAP: Duration = Duration::from_secs(20);

/// Hears a line for the server's log.
pub type Log = Arc<dyn Fn(&str) + Send + Sync>;

impl Runtime {
    /// Runs until it is dropped.
    pub async fn keep_house(&self, log: Log) {
        let mut tried = HashSet::new();
        self.0.connect().await.iter().for_each(|warning| log(warning));
        // First, so that no schedule starts beside a run of its own that is about to be resumed.
        self.recover(&mut tried, &log).await;
        let recovering = async {
            loop {
                sleep(ROUND).await;
                self.recover(&mut tried, &log).await;
            }
        };
        tokio::join!(recovering, self.run_schedules(&log), self.study(), self.prune(&log));
    }

    /// Keeps the store within `[retention]`, when no request runs here or after a day without such a moment.
    async fn prune(&self, log: &Log) {
        let limits = &self.0.config.retention;
        while limits.is_set() {
            let deadline = Instant::now() + 24 * PRUNING;
            while !self.0.conversations.requests().is_empty() && Instant::now() < deadline {
                sleep(ROUND).await;
            }
            let (store, deletion) =
                (self.store().clone(), Deletion::beyond(limits.max_age, limits.max_size));
            let prune = move || {
                store.is_due(&deletion)?.then(|| ledger::delete(&store, &deletion)).transpose()
            };
            match spawn_blocking(prune).await.unwrap_or_else(|panic| Err(panic.into())) {
                Ok(Some(report)) => log(&format!(
                    "retention: deleted {} of the oldest conversations and received traces",
                    report.deleted.len()
                )),
                Ok(None) => {}
                Err(error) => log(&format!("retention: {error:#}")),
            }
            sleep(PRUNING).await;
        }
    }

    /// While no request runs here, counts new traces' warnings and indexes their words, so that no
    /// list or search has to wait for that.
    async fn study(&self) {
        loop {
            sleep(ROUND).await;
            let runtime = self.clone();
            let study = move || {
                let (store, is_idle) =
                    (runtime.store(), || runtime.0.conversations.requests().is_empty());
                if is_idle() {
                    analysis::settle_quiet(store)?;
                }
                let filter = TraceFilter { is_uncounted: true, ..TraceFilter::default() };
                let mut traces = store.reader()?.traces(1000, &filter)?;
                for trace in traces.iter_mut().take_while(|_| is_idle()) {
                    // One that is damaged must not hold up the others.
                    let _ = analysis::count_warnings(store, trace);
                }
                let end = Instant::now() + STINT;
                let is_in_nobodys_way =
                    || Instant::now() < end || analysis::is_settled(store).unwrap_or_default();
                analysis::index(store, || is_idle() && is_in_nobodys_way())
            };
            // What fails now is tried again, and a list or search that needs it says why.
            let _ = spawn_blocking(study).await;
        }
    }

    async fn recover(&self, tried: &mut HashSet<TraceId>, log: &Log) {
        let (store, timeout) = (self.store().clone(), self.0.config.budget.timeout);
        let known = tried.clone();
        let find = move || {
            store.recover()?;
            if store.reader()?.has_open_write()? {
                // If somebody has the pen, it is theirs. If not, its process is dead.
                let _ = Ledger::open(&store)?.pen(|| false);
            }
            resumable(&store.reader()?, timeout, &known)
        };
        // A store that is busy or full now is tried again in a moment.
        let Ok(Ok(traces)) = spawn_blocking(find).await else { return };
        // No turn begins before all are resumed, or it would be told that the others are not.
        let mut floors = Vec::new();
        for (conversation, trace_id) in traces {
            let resumed = async {
                let conversation = self.0.conversations.open(&self.0, conversation).await?;
                floors.push(conversation.floor(true));
                self.resume(trace_id, Resumer::Server).await
            };
            match resumed.await {
                Ok(started) => {
                    log(&format!("trace {trace_id}: resumed"));
                    let log = log.clone();
                    tokio::spawn(async move {
                        started.outcome().await.map(|outcome| log(&ending(outcome)))
                    });
                }
                Err(error) if error.is::<Conflict>() => {}
                Err(error) => {
                    tried.insert(trace_id);
                    log(&format!("trace {trace_id}: not resumed: {error:#}"));
                }
            }
        }
    }

    async fn run_schedules(&self, log: &Log) {
        let schedules = &self.0.config.schedules;
        if schedules.is_empty() {
            return;
        }
        // Of several servers on one store, one runs them. Another takes over when that one ends.
        let _lock = loop {
            match self.store().try_lock("schedules") {
                Ok(Some(lock)) => break lock,
                Ok(None) | Err(_) => sleep(ROUND).await,
            }
        };
        join_all(schedules.iter().map(|schedule| self.run_schedule(schedule, log))).await;
    }

    /// Times that pass while it runs, or while no server does, are left out.
    async fn run_schedule(&self, schedule: &Schedule, log: &Log) {
        let (name, mut last) = (&schedule.name, Timestamp::MIN);
        while let Some(due) = schedule.next_after(Timestamp::now().max(last)) {
            while let Ok(left) = Duration::try_from(due.duration_since(Timestamp::now())) {
                sleep(left.min(LONGEST_NAP)).await;
            }
            last = due;
            match self.fire(schedule).await {
                Ok(None) => log(&format!("schedule {name}: left out, since its last run goes on")),
                Ok(Some(outcome)) => log(&format!("schedule {name}: {}", ending(outcome))),
                Err(error) => log(&format!("schedule {name}: {error:#}")),
            }
        }
    }

    async fn fire(&self, schedule: &Schedule) -> Result<Option<Outcome>> {
        self.0.recorder.flush().await?;
        let name = Some(schedule.name.clone());
        let unfinished = self.store().read(|reader| reader.unfinished_traces(0)).await?;
        if unfinished
            .iter()
            .any(|trace| trace.status == RunStatus::Running && trace.schedule == name)
        {
            return Ok(None);
        }
        let terms =
            Terms { schedule: name, ..Terms::new(Origin::Schedule, false, schedule.allow.clone()) };
        let started = self.submit(self.new_conversation().await?, &schedule.prompt, terms).await?;
        started.outcome().await.map(Some)
    }
}

fn ending(Outcome { trace_id, status, error, denials, .. }: Outcome) -> String {
    let remarks = error.into_iter().chain(denials.into_iter().take(1).map(|it| it.reason));
    remarks.fold(format!("trace {trace_id}: {status}"), |line, remark| format!("{line}: {remark}"))
}

/// The server's own interrupted requests that are within their deadline. One that was in the
/// middle of a turn comes first, since its conversation's history ends with that turn.
fn resumable(
    reader: &Reader,
    timeout: Duration,
    tried: &HashSet<TraceId>,
) -> Result<Vec<(ConversationId, TraceId)>> {
    let mut found = Vec::new();
    for trace in reader.unfinished_traces(unix_nanos(SystemTime::now() - timeout))? {
        let is_own = matches!(trace.origin, Some(Origin::Api | Origin::Client | Origin::Schedule));
        if is_own && trace.status == RunStatus::Interrupted && !tried.contains(&trace.trace_id) {
            let spans = reader.skeleton(trace.trace_id)?;
            let turn = spans.iter().rfind(|span| span.kind == Kind::Agent && span.helper.is_none());
            found.push((
                turn.is_none_or(|turn| turn.outcome != Some(RunStatus::Interrupted)),
                trace,
            ));
        }
    }
    found.sort_by_key(|(is_between_turns, _)| *is_between_turns);
    Ok(found
        .into_iter()
        .filter_map(|(_, trace)| Some((trace.conversation_id?, trace.trace_id)))
        .collect())
}

/// Refuses schedules that could not run, or be told apart.
pub fn check_schedules(config: &Config) -> Result<(), SetupError> {
    let mut names = HashSet::new();
    for schedule in &config.schedules {
        let fault =
            |cause: &str| config.fault(format!("the schedule {:?}: {cause}", schedule.name));
        catalog::check_names(config, &schedule.allow).map_err(|cause| fault(&cause))?;
        match () {
            () if !names.insert(&schedule.name) => return Err(fault("another has the same name.")),
            () if schedule.prompt.trim().is_empty() => return Err(fault("its prompt is empty.")),
            () if schedule.next_after(Timestamp::now()).is_none() => {
                return Err(fault("its cron names no time to come."));
            }
            () => {}
        }
    }
    Ok(())
}

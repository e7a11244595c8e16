//! The task that works through the export queue.
//!
//! A rejection does not say whether the batch or the collector is at fault. So a rejected batch
//! goes again in halves, and the spans that are still rejected are parked. Parked spans are offered
//! again when nothing else is waiting, and are given up only if a collector that takes other spans
//! refuses them a second time.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use opentelemetry_sdk::trace::SpanData;
use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::{
    Collector, ExportNotice,
    convert::{self, Batch, Limits},
    transport::Rejection,
};
use crate::{
    net,
    store::{Cursor, Entry, QueueId, Recorder},
};

/// How often an idle exporter looks for newly ended spans.
const POLL: Duration = Duration::from_millis(250);
/// How often it takes over the spans of processes that have ended.
const ADOPTION: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
const LONGEST_PARKING: Duration = Duration::from_secs(60);
/// After this many rejections in one batch, a collector that has taken nothing is not asked further.
const PATIENCE: u32 = 24;

pub struct Sender {
    collector: Collector,
    recorder: Recorder,
    on_notice: ExportNotice,
    refused: Arc<AtomicU64>,
    limits: Limits,
    fresh: Cursor,
    adopt_at: Instant,
    /// How far the current pass over the parked spans has come.
    round: Option<Cursor>,
    round_at: Instant,
    /// Passes made since there were last no parked spans.
    rounds: u32,
    /// The collector has accepted spans since the latest fresh batch was first offered.
    working: bool,
    /// Calls in a row that did not reach the collector.
    failures: u32,
    /// The last trouble that was told, so that it is told once.
    trouble: Option<String>,
}

enum Step {
    Sent,
    Idle,
    /// The collector is unavailable, perhaps for a time it named.
    Unavailable(Option<Duration>),
}

impl Sender {
    pub fn new(
        collector: Collector,
        recorder: Recorder,
        on_notice: ExportNotice,
        refused: Arc<AtomicU64>,
    ) -> Self {
        Self {
            limits: Limits::new(&collector),
            collector,
            recorder,
            on_notice,
            refused,
            fresh: Cursor::FRESH,
            adopt_at: Instant::now(),
            round: None,
            round_at: Instant::now(),
            rounds: 0,
            working: false,
            failures: 0,
            trouble: None,
        }
    }

    /// Once `drain` is cancelled, it hurries, and ends when there is no more to gain.
    pub async fn run(mut self, drain: CancellationToken) {
        let mut draining = false;
        loop {
            if !draining && drain.is_cancelled() {
                (draining, self.round, self.round_at) = (true, None, Instant::now());
            }
            let pause = match self.step().await {
                Ok(Step::Sent) => continue,
                Ok(Step::Idle) if draining && (self.working || self.rounds == 0) => return,
                Ok(Step::Idle) => POLL,
                Ok(Step::Unavailable(Some(wait))) => {
                    sleep(wait.clamp(POLL, Duration::from_secs(600))).await;
                    continue;
                }
                Ok(Step::Unavailable(None)) => net::backoff(self.failures, LONGEST_BACKOFF),
                Err(error) => {
                    self.tell(format!("cannot use the store: {error}"));
                    LONGEST_BACKOFF
                }
            };
            match draining {
                true => sleep(pause.min(2 * POLL)).await,
                false => drop(drain.run_until_cancelled(sleep(pause)).await),
            }
        }
    }

    async fn step(&mut self) -> Result<Step> {
        if Instant::now() >= self.adopt_at {
            self.recorder.record(Entry::AdoptBacklog);
            self.recorder.flush().await?;
            (self.fresh, self.adopt_at) = (Cursor::FRESH, Instant::now() + ADOPTION);
        }
        if let Some(spans) = self.load(self.fresh)? {
            self.working = false;
            let (step, cursor) = self.send(&spans, self.fresh).await;
            self.fresh = cursor;
            return Ok(step);
        }

        if self.round.is_none() && Instant::now() >= self.round_at {
            self.recorder.flush().await?;
            self.round = Some(Cursor::PARKED);
        }
        let Some(cursor) = self.round else { return Ok(Step::Idle) };
        let Some(spans) = self.load(cursor)? else {
            self.rounds = if cursor == Cursor::PARKED { 0 } else { self.rounds + 1 };
            (self.round, self.round_at) =
                (None, Instant::now() + net::backoff(self.rounds.max(1), LONGEST_PARKING));
            return Ok(Step::Idle);
        };
        let (step, cursor) = self.send(&spans, cursor).await;
        self.round = Some(cursor);
        Ok(step)
    }

    fn load(&mut self, cursor: Cursor) -> Result<Option<Vec<(QueueId, SpanData)>>> {
        let batch = convert::next_batch(&self.recorder, cursor, self.limits.clone())?;
        Ok(batch.map(|Batch { resource, spans }| {
            self.collector.set_resource(&resource);
            spans
        }))
    }

    /// Sends a batch, and returns the cursor moved past the spans that are dealt with.
    async fn send(&mut self, batch: &[(QueueId, SpanData)], mut cursor: Cursor) -> (Step, Cursor) {
        let mut parts = vec![batch];
        let mut rejections = 0;
        while let Some(part) = parts.pop() {
            let ids: Vec<QueueId> = part.iter().map(|(id, _)| *id).collect();
            let entry = match self
                .collector
                .send(part.iter().map(|(_, span)| span.clone()).collect())
                .await
            {
                Ok(dropped) => {
                    part.iter().for_each(|(_, span)| self.limits.count(span));
                    self.working = true;
                    if std::mem::take(&mut self.failures) > 0 {
                        self.tell("the collector is back".into());
                    }
                    dropped.into_iter().for_each(|(count, reason)| self.give_up(count, &reason));
                    Entry::Dequeue(ids)
                }
                Err(Rejection::Unavailable(reason, wait)) => {
                    self.failures += 1;
                    self.tell_queued(&reason);
                    return (Step::Unavailable(wait), cursor);
                }
                Err(_) if part.len() > 1 && (self.working || rejections < PATIENCE) => {
                    rejections += 1;
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                    continue;
                }
                Err(Rejection::Refused(reason)) if cursor.parked && self.working => {
                    self.give_up(1, &reason);
                    Entry::Dequeue(ids)
                }
                Err(Rejection::Refused(reason) | Rejection::Unclear(reason)) => {
                    rejections += 1;
                    self.tell_queued(&reason);
                    Entry::Park(ids)
                }
            };
            self.recorder.record(entry);
            cursor.after = part[part.len() - 1].0;
        }
        (Step::Sent, cursor)
    }

    fn give_up(&mut self, count: u64, reason: &str) {
        self.refused.fetch_add(count, Relaxed);
        self.tell(format!("{} refused spans: {reason}", self.collector.name()));
    }

    fn tell_queued(&mut self, reason: &str) {
        self.tell(format!(
            "cannot export to {}: {reason}. Spans stay queued.",
            self.collector.name()
        ));
    }

    fn tell(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            (self.on_notice)(self.trouble.insert(trouble));
        }
    }
}

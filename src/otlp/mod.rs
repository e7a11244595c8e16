//! OTLP export. The store is the queue, so a collector that is down delays spans and loses none.

mod collector;
mod content;
mod convert;

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use anyhow::Result;
use opentelemetry_sdk::trace::SpanData;
use tokio::{
    task::{JoinHandle, spawn_blocking},
    time::{Instant, sleep, timeout},
};
use tokio_util::sync::CancellationToken;

pub use collector::Collector;
use collector::Rejection;
use convert::Batch;

use crate::{
    net,
    store::{Entry, QueueId, Recorder},
};

/// How often an idle exporter looks for newly ended spans.
const POLL: Duration = Duration::from_millis(250);
/// How often it takes over ended processes' spans and returns to batches it passed over.
const REWIND: Duration = Duration::from_secs(5);
const LONGEST_BACKOFF: Duration = Duration::from_secs(15);
/// How long a process that is about to exit waits for the collector.
const DRAIN: Duration = Duration::from_secs(3);

/// Hears, in a sentence, of trouble with the collector and of its end.
pub type ExportNotice = Box<dyn Fn(&str) + Send + Sync>;

/// What this process did not get to the collector.
#[derive(Debug, Default)]
pub struct ExportReport {
    /// Left for a later process to send.
    pub queued: u64,
    /// Refused for good by this collector.
    pub refused: u64,
}

pub struct Exporter {
    task: JoinHandle<()>,
    recorder: Recorder,
    draining: CancellationToken,
    refused: Arc<AtomicU64>,
}

impl Exporter {
    pub fn start(collector: Collector, recorder: Recorder, on_notice: ExportNotice) -> Self {
        let (draining, refused) = (CancellationToken::new(), Arc::default());
        let sender = Sender {
            collector,
            recorder: recorder.clone(),
            on_notice,
            draining: draining.clone(),
            refused: Arc::clone(&refused),
            cursor: QueueId::default(),
            rewind_at: Instant::now(),
            passed_over: false,
            failures: 0,
            trouble: None,
        };
        Self { task: tokio::spawn(sender.run()), recorder, draining, refused }
    }

    /// Sends what it can within a few seconds, and stops.
    pub async fn drain(mut self) -> Result<ExportReport> {
        self.recorder.flush().await?;
        self.draining.cancel();
        if timeout(DRAIN, &mut self.task).await.is_err() {
            self.task.abort();
        }
        self.recorder.flush().await?;
        let queued = self.recorder.store().reader()?.backlog_size(&self.recorder)?;
        Ok(ExportReport { queued, refused: self.refused.load(Relaxed) })
    }
}

struct Sender {
    collector: Collector,
    recorder: Recorder,
    on_notice: ExportNotice,
    draining: CancellationToken,
    refused: Arc<AtomicU64>,
    /// Everything up to here is sent, refused or passed over.
    cursor: QueueId,
    rewind_at: Instant,
    passed_over: bool,
    failures: u32,
    /// The last trouble that was told, so that it is told once.
    trouble: Option<String>,
}

impl Sender {
    async fn run(mut self) {
        loop {
            let draining = self.draining.is_cancelled();
            let pause = match self.step().await {
                Ok(Step::Sent) => continue,
                Ok(Step::Idle) if draining && !self.passed_over => return,
                Ok(Step::Idle) => {
                    if draining {
                        self.rewind_at = Instant::now();
                    }
                    POLL
                }
                Ok(Step::Throttled(wait)) => {
                    sleep(wait).await;
                    continue;
                }
                Ok(Step::Failed) => net::backoff(self.failures, LONGEST_BACKOFF),
                Err(error) => {
                    self.tell(format!("export cannot use the store: {error}"));
                    LONGEST_BACKOFF
                }
            };
            match draining {
                true => sleep(pause.min(2 * POLL)).await,
                false => drop(self.draining.run_until_cancelled(sleep(pause)).await),
            }
        }
    }

    async fn step(&mut self) -> Result<Step> {
        if Instant::now() >= self.rewind_at {
            self.recorder.record(Entry::AdoptBacklog(self.collector.name()));
            self.recorder.flush().await?;
            (self.cursor, self.passed_over) = (QueueId::default(), false);
            self.rewind_at = Instant::now() + REWIND;
        }
        let (recorder, cursor, content) =
            (self.recorder.clone(), self.cursor, self.collector.takes_content());
        let Some(Batch { resource, spans }) =
            spawn_blocking(move || convert::next_batch(&recorder, cursor, content)).await??
        else {
            return Ok(Step::Idle);
        };
        self.collector.set_resource(&resource);
        Ok(self.send(&spans).await)
    }

    /// Sends a batch. One that is refused goes again in halves, until only the refused spans are left.
    async fn send(&mut self, batch: &[(QueueId, SpanData)]) -> Step {
        let mut parts = vec![batch];
        while let Some(part) = parts.pop() {
            let last = part[part.len() - 1].0;
            match self.collector.send(part.iter().map(|(_, span)| span.clone()).collect()).await {
                Ok(rejected) => {
                    self.recorder.record(Entry::Exported(part.iter().map(|(id, _)| *id).collect()));
                    if std::mem::take(&mut self.failures) > 0 && !self.passed_over {
                        self.tell("the collector is back".into());
                    }
                    if let Some((count, reason)) = rejected {
                        self.count_refused(count, &reason);
                    }
                }
                Err(Rejection::Refused(_)) if part.len() > 1 => {
                    let (first, second) = part.split_at(part.len() / 2);
                    parts.extend([second, first]);
                    continue;
                }
                Err(Rejection::Refused(reason)) => {
                    self.recorder.record(Entry::Refused(last, self.collector.name()));
                    self.count_refused(1, &reason);
                }
                Err(Rejection::Unclear(reason)) => {
                    (self.cursor, self.passed_over) = (last, true);
                    return self.fail(&reason, None);
                }
                Err(Rejection::Unavailable(reason, wait)) => return self.fail(&reason, wait),
            }
            self.cursor = last;
        }
        Step::Sent
    }

    fn fail(&mut self, reason: &str, wait: Option<Duration>) -> Step {
        self.failures += 1;
        self.tell(format!(
            "cannot export to {}: {reason}. Spans stay queued.",
            self.collector.name()
        ));
        wait.map_or(Step::Failed, |wait| {
            Step::Throttled(wait.clamp(POLL, Duration::from_secs(600)))
        })
    }

    fn count_refused(&mut self, count: u64, reason: &str) {
        self.refused.fetch_add(count, Relaxed);
        self.tell(format!("{} refused spans: {reason}", self.collector.name()));
    }

    fn tell(&mut self, trouble: String) {
        if self.trouble.as_ref() != Some(&trouble) {
            (self.on_notice)(self.trouble.insert(trouble));
        }
    }
}

enum Step {
    Sent,
    Idle,
    Failed,
    /// The collector named a time to wait.
    Throttled(Duration),
}

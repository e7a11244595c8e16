//! OTLP out and in. The store is the export queue, so a collector that is down delays spans and loses none.

mod collector;
mod content;
mod convert;
pub mod decode;
mod file;
mod inbound;
mod metrics;
mod sender;
mod transport;

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    thread,
    time::Duration,
};

use anyhow::Result;
use tokio::{runtime::Builder, sync::oneshot, time::timeout};
use tokio_util::sync::{CancellationToken, DropGuard};

pub use collector::Collector;
pub use file::export;
pub use inbound::{RawSpan, Receipt, raw_spans, receive};
pub use metrics::Metrics;

use crate::store::Recorder;

/// How long a process that is about to exit waits for the collector.
const DRAIN: Duration = Duration::from_secs(3);

/// Hears, in a sentence, of trouble with the collector and of its end.
pub type ExportNotice = Box<dyn Fn(&str) + Send + Sync>;

/// What this process did not get to the collector.
#[derive(Debug, Default)]
pub struct ExportReport {
    /// Left for a later process to send.
    pub queued: u64,
    /// Refused for good.
    pub refused: u64,
}

/// It has a thread of its own, on which it reads the store and encodes without holding anyone up.
pub struct Exporter {
    ended: oneshot::Receiver<()>,
    recorder: Recorder,
    draining: CancellationToken,
    stop: DropGuard,
    refused: Arc<AtomicU64>,
}

impl Exporter {
    pub fn start(
        collector: Collector,
        recorder: Recorder,
        on_notice: ExportNotice,
    ) -> io::Result<Self> {
        let (draining, stop, refused) =
            (CancellationToken::new(), CancellationToken::new(), Arc::default());
        let sender =
            sender::Sender::new(collector, recorder.clone(), on_notice, Arc::clone(&refused));
        let sending = stop.clone().run_until_cancelled_owned(sender.run(draining.clone()));
        let (runtime, (end, ended)) =
            (Builder::new_current_thread().enable_all().build()?, oneshot::channel());
        thread::Builder::new().name("spanloom-export".into()).spawn(move || {
            runtime.block_on(sending);
            end.send(())
        })?;
        Ok(Self { ended, recorder, draining, stop: stop.drop_guard(), refused })
    }

    /// Sends what it can within a few seconds, and stops.
    pub async fn drain(self) -> Result<ExportReport> {
        self.recorder.flush().await?;
        self.draining.cancel();
        let _ = timeout(DRAIN, self.ended).await;
        drop(self.stop);
        self.recorder.flush().await?;
        let queued = self.recorder.store().reader()?.backlog_size(&self.recorder)?;
        Ok(ExportReport { queued, refused: self.refused.load(Relaxed) })
    }
}

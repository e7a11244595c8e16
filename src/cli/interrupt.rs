//! Ctrl-C and SIGTERM.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use anyhow::Result;
use tokio::signal::unix::{SignalKind, signal};
use tokio_util::sync::CancellationToken;

pub struct Interrupt {
    /// Cancelled by the first signal. A second one ends the process at once.
    pub token: CancellationToken,
    by_sigterm: Arc<AtomicBool>,
}

impl Interrupt {
    /// It was not a person but a service manager, which is likely to start the process again.
    pub fn was_sigterm(&self) -> bool {
        self.by_sigterm.load(Relaxed)
    }
}

pub fn on_interrupt() -> Result<Interrupt> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let mut is_next_sigterm = async move || {
        tokio::select! { _ = interrupt.recv() => false, _ = terminate.recv() => true }
    };

    let interrupt = Interrupt { token: CancellationToken::new(), by_sigterm: Arc::default() };
    let (token, by_sigterm) = (interrupt.token.clone(), interrupt.by_sigterm.clone());
    tokio::spawn(async move {
        by_sigterm.store(is_next_sigterm().await, Relaxed);
        token.cancel();
        is_next_sigterm().await;
        std::process::exit(1);
    });
    Ok(interrupt)
}

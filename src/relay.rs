//! Two parts of one job, on two cores.

use std::{panic::resume_unwind, sync::mpsc, thread};

use anyhow::{Result, anyhow};

/// `consume` works on each batch that `produce` hands on, while that makes the next.
/// An error in either ends both.
pub fn relay<T: Send>(
    produce: impl FnOnce(&dyn Fn(T) -> Result<()>) -> Result<()>,
    consume: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let (batches, inbox) = mpsc::sync_channel(0);
    let hand_on = move |batch| batches.send(batch).map_err(|_| anyhow!("it has ended"));
    let (consumed, produced) =
        beside(|| inbox.into_iter().try_for_each(consume), move || produce(&hand_on));
    consumed.and(produced)
}

/// Runs `there` on another thread while `here` runs on this one.
pub fn beside<A: Send, B>(there: impl FnOnce() -> A + Send, here: impl FnOnce() -> B) -> (A, B) {
    thread::scope(|scope| {
        let (other, own) = (scope.spawn(there), here());
        (other.join().unwrap_or_else(|panic| resume_unwind(panic)), own)
    })
}

//! Making changes so that none comes before its record, and no file is ever half written.
//!
//! A write is recorded with the old and new content, then made by one rename or removal, then
//! marked as applied. After a crash the file itself tells whether the middle step happened.

pub mod disk;
mod merge;
mod undo;

use std::{
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};

pub use undo::{Remark, Reversal, Undo, UndoPlan};

use crate::{
    store::{Deleted, Deletion, Lock, Reader, STEPS, Store, WriteLog},
    types::{Author, Change, Node, Write, WriteKind, WriteState},
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Ledger(WriteLog);

/// The right to check and make writes, which one thread of one process has at a time.
pub struct Pen<'a> {
    log: &'a mut WriteLog,
    _lock: Lock,
}

/// What became of some changes.
#[derive(Default)]
pub struct Made {
    /// Of those that were made, which are the first ones.
    pub ids: Vec<i64>,
    /// Why the others were not.
    pub fault: Option<String>,
    /// The chain's head after them.
    pub head: Option<String>,
}

impl Ledger {
    pub fn open(store: &Store) -> Result<Self> {
        WriteLog::open(store).map(Self)
    }

    /// Waits for the lock while `is_patient`, and settles any write that a dead process left open.
    pub fn pen(&mut self, is_patient: impl Fn() -> bool) -> Result<Pen<'_>> {
        let deadline = Instant::now() + LONGEST_WAIT;
        let lock = loop {
            match self.0.try_lock()? {
                Some(lock) => break lock,
                None if is_patient() && Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(1))
                }
                None => bail!("another process is holding the ledger"),
            }
        };
        let open: Vec<_> = self.0.unsettled()?.iter().map(|it| (it.id, judge(it))).collect();
        if !open.is_empty() {
            self.0.settle(&open)?;
        }
        Ok(Pen { log: &mut self.0, _lock: lock })
    }
}

/// Brings the ledger in line with the disk.
pub fn reconcile(store: &Store) -> Result<()> {
    Ledger::open(store)?.pen(|| true).map(drop)
}

/// Deletes conversations and received traces, while nobody works out steps or makes a write.
pub fn delete(store: &Store, deletion: &Deletion) -> Result<Deleted> {
    let (_steps, mut ledger) = (store.lock(STEPS)?, Ledger::open(store)?);
    let _pen = ledger.pen(|| true)?;
    store.delete(deletion)
}

impl Pen<'_> {
    /// The record as it is now.
    pub fn reader(&self) -> &Reader {
        &self.log.reader
    }

    /// Records `changes`, as [`disk::arrange`] gave them, and makes them in turn until one fails.
    /// After an error, none was made.
    pub fn apply(&mut self, author: &Author, changes: &[Change]) -> Result<Made> {
        let (mut made, mut outcomes) = (Made::default(), Vec::new());
        for (id, change) in self.log.intend(author, changes)?.into_iter().zip(changes) {
            let state = match made.fault.is_none().then(|| disk::make(change, id)) {
                Some(Ok(())) => WriteState::Applied,
                Some(Err(error)) => {
                    made.fault = Some(format!("cannot change {}: {error}", change.target));
                    if change.carried.is_empty() {
                        WriteState::Abandoned
                    } else {
                        WriteState::Failed
                    }
                }
                None => WriteState::Abandoned,
            };
            made.ids.extend((state == WriteState::Applied).then_some(id));
            outcomes.push((id, state));
        }
        disk::sync_folders(&changes[..made.ids.len()]);
        // An outcome that cannot be stored now is read off the disk by the next holder of the pen.
        made.head = self.log.settle(&outcomes).ok();
        Ok(made)
    }

    /// Records a call whose effects lie outside, before it is made. Returns its id.
    pub fn begin_call(&mut self, author: &Author, target: &str, arguments: String) -> Result<i64> {
        let change = Change::new(None, target, None, Some(Node::text(arguments)));
        Ok(self.log.intend(author, &[Change { kind: WriteKind::Outside, ..change }])?[0])
    }

    /// Returns the chain's head.
    pub fn end_call(&mut self, id: i64, state: WriteState) -> Result<String> {
        self.log.settle(&[(id, state)])
    }

    /// Removes a write's new or else its old content from the store. Returns its tombstone's id.
    pub fn erase(&mut self, id: i64, new: bool) -> Result<i64> {
        self.log.erase(&Author::operator("audit erase"), id, new)
    }
}

/// What became of a write whose process died.
fn judge(write: &Write) -> WriteState {
    match write.kind {
        WriteKind::File => disk::judge(write),
        // Its record is all there is to it.
        WriteKind::Note | WriteKind::Erasure => WriteState::Applied,
        WriteKind::Output | WriteKind::Outside => WriteState::Unknown,
    }
}

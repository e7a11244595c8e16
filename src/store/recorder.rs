//! A process's one writer: a thread that commits entries in the order they were given.

use std::{
    fs::File,
    mem,
    sync::{
        Arc, Condvar, Mutex, MutexGuard,
        atomic::{AtomicI64, Ordering},
    },
    thread,
    time::Duration,
};

use anyhow::{Result, anyhow};
use rusqlite::{Connection, TransactionBehavior::Immediate};
use tokio::sync::oneshot;

use super::{
    COMPACTION, Entry, Owner, Store, advice, batch, contents::ContentWriter, lock_idle,
    private_file, unusable,
};
use crate::types::{MessageId, SetupError};

/// How long entries gather before a commit. Spans must be committed within 100 ms.
const LINGER: Duration = Duration::from_millis(30);
/// With this many bytes waiting, agents wait for the writer.
const HIGH_WATER: usize = 1 << 20;

/// A handle on the writer. Recording never blocks and never drops an entry.
#[derive(Clone)]
pub struct Recorder(Arc<Shared>);

struct Shared {
    store: Store,
    owner: i64,
    last_message: AtomicI64,
    inbox: Mutex<Inbox>,
    wake: Condvar,
}

#[derive(Default)]
struct Inbox {
    entries: Vec<Entry>,
    bytes: usize,
    waiters: Vec<oneshot::Sender<Result<(), String>>>,
    /// The last commit failed. Its entries are kept and tried again.
    failing: bool,
    closing: bool,
    /// How many calls of [`Recorder::together`] are under way.
    open_groups: usize,
    /// The writer is waiting for them to end.
    held_up: bool,
}

struct Group<'a>(&'a Shared);

impl Drop for Group<'_> {
    fn drop(&mut self) {
        let mut inbox = self.0.inbox();
        inbox.open_groups -= 1;
        if inbox.held_up && inbox.open_groups == 0 {
            self.0.wake.notify_one();
        }
    }
}

impl Recorder {
    /// Registers this process with the store and starts its writer, which runs until [`Self::close`].
    pub fn start(store: &Store, owner: &Owner) -> Result<Self, SetupError> {
        let start = || {
            let mut connection = store.connect()?;
            // KiB. The writer mostly appends, and seldom needs a page again.
            connection.pragma_update(None, "cache_size", -768)?;
            let (id, lock) = store.register(&mut connection, owner)?;
            let shared = Arc::new(Shared {
                store: store.clone(),
                owner: id,
                last_message: AtomicI64::new(id << 32),
                inbox: Mutex::default(),
                wake: Condvar::new(),
            });
            let contents = ContentWriter::new()?;
            let writer = Writer {
                shared: shared.clone(),
                connection,
                contents,
                exports: owner.exports,
                compaction: private_file(&store.lock_path(COMPACTION))?,
                _lock: lock,
            };
            thread::Builder::new().name("spanloom-store".into()).spawn(|| writer.run())?;
            anyhow::Ok(Self(shared))
        };
        start().map_err(|error| unusable(store.folder(), &error))
    }

    pub fn store(&self) -> &Store {
        &self.0.store
    }

    pub(super) fn owner(&self) -> i64 {
        self.0.owner
    }

    pub fn new_message_id(&self) -> MessageId {
        MessageId(self.0.last_message.fetch_add(1, Ordering::Relaxed) + 1)
    }

    pub fn record(&self, entry: Entry) {
        let mut inbox = self.0.inbox();
        if inbox.entries.is_empty() {
            self.0.wake.notify_one();
        }
        inbox.bytes += entry.weight();
        inbox.entries.push(entry);
    }

    /// Commits all that `record` records in one transaction, so that no crash can part it.
    /// The writer waits meanwhile, so it must be quick.
    pub fn together<T>(&self, record: impl FnOnce() -> T) -> T {
        self.0.inbox().open_groups += 1;
        let _group = Group(&self.0);
        record()
    }

    /// Waits while the writer is behind. Fails if the record cannot be written.
    /// One that `is_urgent` waits only when it is far behind, so that helpers seldom hold up a user.
    pub async fn keep_pace(&self, is_urgent: bool) -> Result<()> {
        let behind = {
            let inbox = self.0.inbox();
            inbox.bytes > HIGH_WATER * if is_urgent { 16 } else { 1 } || inbox.failing
        };
        if behind { self.flush().await } else { Ok(()) }
    }

    /// Fails if the record cannot be written, and does not wait otherwise.
    pub async fn check(&self) -> Result<()> {
        let is_failing = self.0.inbox().failing;
        if is_failing { self.flush().await } else { Ok(()) }
    }

    /// Waits until everything recorded so far is committed.
    pub async fn flush(&self) -> Result<()> {
        self.await_commit(false).await
    }

    /// Commits what is left, gives up ownership and ends the writer.
    pub async fn close(&self) -> Result<()> {
        self.await_commit(true).await
    }

    async fn await_commit(&self, close: bool) -> Result<()> {
        let (waiter, committed) = oneshot::channel();
        {
            let mut inbox = self.0.inbox();
            let waiter = (!inbox.closing).then_some(waiter);
            inbox.waiters.extend(waiter);
            inbox.closing |= close;
        }
        self.0.wake.notify_one();
        committed.await.unwrap_or_else(|_| Err("its writer has stopped".into())).map_err(|cause| {
            let folder = self.0.store.folder().display();
            anyhow!("cannot write the record in {folder}: {cause}.")
        })
    }
}

impl Shared {
    fn inbox(&self) -> MutexGuard<'_, Inbox> {
        self.inbox.lock().expect("no holder of the inbox panics")
    }
}

struct Writer {
    shared: Arc<Shared>,
    connection: Connection,
    contents: ContentWriter,
    exports: bool,
    compaction: File,
    _lock: File,
}

impl Writer {
    fn run(mut self) {
        let shared = self.shared.clone();
        let mut entries = Vec::new();
        loop {
            let idle = |inbox: &mut Inbox| {
                inbox.entries.is_empty() && inbox.waiters.is_empty() && entries.is_empty()
            };
            let inbox = shared
                .wake
                .wait_while(shared.inbox(), idle)
                .expect("no holder of the inbox panics");
            let unhurried = |inbox: &mut Inbox| inbox.waiters.is_empty();
            let (inbox, _) = shared
                .wake
                .wait_timeout_while(inbox, LINGER, unhurried)
                .expect("no holder of the inbox panics");
            let in_a_group = |inbox: &mut Inbox| {
                inbox.held_up = inbox.open_groups > 0;
                inbox.held_up
            };
            let mut inbox =
                shared.wake.wait_while(inbox, in_a_group).expect("no holder of the inbox panics");
            entries.append(&mut inbox.entries);
            inbox.bytes = 0;
            let (waiters, closing) = (mem::take(&mut inbox.waiters), inbox.closing);
            drop(inbox);

            // A deletion may take longer than SQLite would wait. Without the lock, SQLite still waits.
            let _ = self.compaction.lock_shared();
            let mut outcome = self.commit(&entries);
            let _ = self.compaction.unlock();
            if outcome.is_ok() {
                entries.clear();
            }
            if closing {
                outcome =
                    outcome.and_then(|()| shared.store.retire(&mut self.connection, shared.owner));
                // Closing the last connection folds the log into the file before the process exits.
                lock_idle(&shared.store.idle).clear();
                drop(self);
                return answer(waiters, &outcome);
            }
            shared.inbox().failing = outcome.is_err();
            answer(waiters, &outcome);
        }
    }

    fn commit(&mut self, entries: &[Entry]) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let transaction = self.connection.transaction_with_behavior(Immediate)?;
        batch::apply(&transaction, &mut self.contents, self.shared.owner, self.exports, entries)?;
        Ok(transaction.commit()?)
    }
}

fn answer(waiters: Vec<oneshot::Sender<Result<(), String>>>, outcome: &Result<()>) {
    let explain = |error: &anyhow::Error| {
        advice(error).map_or(error.to_string(), |fix| format!("{error}. {fix}"))
    };
    for waiter in waiters {
        // A waiter that was cancelled needs no answer.
        let _ = waiter.send(outcome.as_ref().map_err(explain).copied());
    }
}

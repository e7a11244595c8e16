//! The record: one SQLite file. All SQL is in this module.

mod backup;
mod batch;
mod chain;
mod columns;
mod contents;
mod conversations;
mod deletion;
mod exchanges;
mod faults;
mod locks;
mod messages;
mod notes;
mod owners;
mod proposals;
mod queue;
mod received;
mod recorder;
mod search;
mod selection;
mod spans;
mod spending;
mod token;
mod traces;
mod usage;
pub mod words;
mod write_log;
mod writes;

use std::{
    cell::Cell,
    fs::{self, File},
    io,
    ops::Deref,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use rusqlite::{Connection, config::DbConfig};
use rustix::fs::{Access, access};

pub use batch::Entry;
pub use chain::Verification;
pub use contents::ERASED;
pub use conversations::Line;
pub use deletion::{Deleted, Deletion, Gone};
pub use exchanges::{Exchange, ExchangeChange};
pub use faults::advice;
pub use locks::Lock;
pub use notes::Note;
pub use owners::Owner;
pub use queue::{Backlog, Cursor, QueueId, Queued};
pub use received::{Derived, Received, Receiver, Unsettled};
pub use recorder::Recorder;
pub use search::{Filter, Progress, Unindexed};
pub use selection::Unit;
pub use spending::day_of;
pub use traces::TraceFilter;
pub use usage::{Period, Tally, UsageReport};
pub use write_log::WriteLog;
pub use writes::WriteFilter;

use self::faults::{Damaged, unusable};
use crate::types::SetupError;

/// Each step takes the store from the format of its index to the next. Released steps never change.
const MIGRATIONS: [&str; 1] = [include_str!("schema.sql")];
/// "SPLM", in the file's header.
const APPLICATION_ID: i32 = 0x5350_4c4d;
const DATABASE: &str = "spanloom.db";
/// This file is in the data folder while the database is new and empty.
const UNBORN: &str = "unborn";
/// The lock that a deletion holds alone, and that recorders share while they commit.
const COMPACTION: &str = "compaction";
/// Whoever changes received traces' steps, or indexes steps, holds this lock.
pub const STEPS: &str = "steps";
const MOST_IDLE: usize = 4;

/// An opened data folder. Several processes may share one.
#[derive(Clone, Debug)]
pub struct Store {
    folder: PathBuf,
    idle: Idle,
}

/// Connections that readers have finished with. Opening one costs more than most queries do.
type Idle = Arc<Mutex<Vec<Connection>>>;

/// A consistent view of the record, as it was at the first query.
pub struct Reader {
    connection: Lent,
    masks_keys: Cell<bool>,
}

impl Reader {
    /// One that is in no transaction, and whose connection is closed with it.
    fn unshared(connection: Connection) -> Self {
        Self { connection: Lent(Some(connection), None), masks_keys: false.into() }
    }

    /// From now on its messages have well-known keys masked, before anything cuts or quotes them.
    pub fn mask_keys(&self) {
        self.masks_keys.set(true);
    }
}

/// A connection, and the store that it goes back to.
struct Lent(Option<Connection>, Option<Store>);

impl Deref for Lent {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl Drop for Lent {
    fn drop(&mut self) {
        let Some(store) = &self.1 else { return };
        let connection = self.0.take().filter(|it| it.execute_batch("ROLLBACK").is_ok());
        let mut idle = lock_idle(&store.idle);
        if idle.len() < MOST_IDLE {
            idle.extend(connection);
        }
    }
}

fn lock_idle(idle: &Idle) -> MutexGuard<'_, Vec<Connection>> {
    idle.lock().expect("no holder of the connections panics")
}

impl Store {
    /// Creates or upgrades the store, and closes the spans that dead processes left open.
    pub fn open(folder: &Path) -> Result<Self, SetupError> {
        let open = || {
            let mut builder = fs::DirBuilder::new();
            std::os::unix::fs::DirBuilderExt::mode(&mut builder, 0o700);
            builder.recursive(true).create(folder.join("locks"))?;
            let store = Self { folder: folder.canonicalize()?, idle: Idle::default() };
            let setup = store.lock("setup")?;
            store.migrate()?;
            let _ = fs::remove_file(store.folder.join(UNBORN));
            drop(setup);
            store.recover()?;
            anyhow::Ok(store)
        };
        open().map_err(|error| unusable(folder, &error))
    }

    /// The data folder's real path.
    pub fn folder(&self) -> &Path {
        &self.folder
    }

    pub fn reader(&self) -> Result<Reader> {
        let idle = lock_idle(&self.idle).pop();
        let connection = idle.map_or_else(|| self.connect(), Ok)?;
        connection.execute_batch("BEGIN")?;
        Ok(Reader {
            connection: Lent(Some(connection), Some(self.clone())),
            masks_keys: false.into(),
        })
    }

    /// Runs a query on a thread that may block.
    pub async fn read<T: Send + 'static>(
        &self,
        query: impl FnOnce(&Reader) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || query(&store.reader()?)).await?
    }

    fn connect(&self) -> Result<Connection> {
        let connection = Connection::open(self.folder.join(DATABASE))?;
        connection.busy_timeout(Duration::from_secs(10))?;
        connection.execute_batch("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = OFF")?;
        Ok(connection)
    }

    fn migrate(&self) -> Result<()> {
        let (path, unborn) = (self.folder.join(DATABASE), self.folder.join(UNBORN));
        // Closing a file drops this process's SQLite locks on it, so an existing one is left alone.
        if !path.exists() {
            private_file(&unborn)?;
            private_file(&path)?;
        }
        // SQLite would take it for a new one, and remove its log.
        let is_emptied = fs::metadata(&path)?.len() < 512 && !unborn.exists();
        ensure!(!is_emptied, Damaged(format!("{DATABASE} has been emptied")));
        // SQLite would open it all the same, and leave files beside it that are read-only too.
        access(&path, Access::WRITE_OK)
            .map_err(io::Error::from)
            .with_context(|| format!("{DATABASE} is read-only"))?;
        let mut connection = self.connect()?;
        // A store that is refused stays as it is.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true)?;
        let (application, format, tables): (i32, usize, u32) = connection.query_row(
            "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
             FROM pragma_application_id, pragma_user_version",
            [],
            |row| row.try_into(),
        )?;
        ensure!(
            application == APPLICATION_ID || tables == 0,
            "{DATABASE} is another program's database"
        );

        let Some(steps) = MIGRATIONS.get(format..) else {
            bail!("its store has format {format}, and needs a newer Spanloom than this one");
        };
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, false)?;
        if steps.is_empty() {
            return Ok(());
        }

        connection.pragma_update(None, "page_size", 8192)?;
        let mode: String =
            connection.query_row("PRAGMA journal_mode = WAL", [], |row| row.get(0))?;
        ensure!(mode == "wal", "its file system does not support SQLite's write-ahead log");
        let transaction = connection.transaction()?;
        steps.iter().try_for_each(|step| transaction.execute_batch(step))?;
        transaction.pragma_update(None, "application_id", APPLICATION_ID)?;
        transaction.pragma_update(None, "user_version", MIGRATIONS.len())?;
        Ok(transaction.commit()?)
    }

    /// Waits for a lock, which is held until the file is dropped.
    pub fn lock(&self, name: &str) -> io::Result<File> {
        let file = private_file(&self.lock_path(name))?;
        file.lock()?;
        Ok(file)
    }

    fn lock_path(&self, name: &str) -> PathBuf {
        self.folder.join("locks").join(name)
    }
}

/// Folds the write-ahead log into the file, so that it keeps no copy of what has been removed.
fn empty_log(connection: &Connection) -> Result<()> {
    let is_busy: bool =
        connection.query_row("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| row.get(0))?;
    ensure!(!is_busy, "another process is still reading the store as it was");
    Ok(())
}

/// Opens a file for writing. A new one can be read by its owner alone.
fn private_file(path: &Path) -> io::Result<File> {
    let mut options = File::options();
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, 0o600);
    options.write(true).create(true).truncate(false).open(path)
}

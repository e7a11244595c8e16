//! Which process owns what. A file lock tells whether an owner lives, since process ids get reused.

use std::{
    fs::{self, File, TryLockError},
    path::PathBuf,
};

use anyhow::Result;
use rusqlite::{Connection, TransactionBehavior::Immediate};

use super::{Entry, Store, batch, contents::ContentWriter, private_file, spans};
use crate::types::{Attributes, Kind, RunStatus, SpanStatus};

/// What a recording process says of itself. Whichever process exports its spans goes by this.
pub struct Owner {
    /// The OpenTelemetry resource.
    pub resource: Attributes,
    pub exports: bool,
    pub exports_content: bool,
}

impl Store {
    /// Ends, as `interrupted`, the spans that dead processes left open.
    pub fn recover(&self) -> Result<()> {
        let mut connection = self.connect()?;
        let live: Vec<i64> = connection
            .prepare("SELECT id FROM owners WHERE live")?
            .query_map([], |row| row.get(0))?
            .collect::<Result<_, _>>()?;
        for owner in live {
            let lock = private_file(&self.owner_lock(owner))?;
            match lock.try_lock() {
                Ok(()) => self.retire(&mut connection, owner)?,
                Err(TryLockError::WouldBlock) => {}
                Err(TryLockError::Error(error)) => return Err(error.into()),
            }
        }
        Ok(())
    }

    /// Adds an owner, and returns its id with the lock that it must hold for life.
    pub(super) fn register(
        &self,
        connection: &mut Connection,
        owner: &Owner,
    ) -> Result<(i64, File)> {
        let transaction = connection.transaction_with_behavior(Immediate)?;
        let resource =
            ContentWriter::new()?.put(&transaction, &serde_json::to_string(&owner.resource)?)?;
        let id = transaction
            .prepare(
                "INSERT INTO owners (live, resource, exports, exports_content) VALUES (1, ?, ?, ?)",
            )?
            .insert((resource, owner.exports, owner.exports_content))?;
        // Locked before the row shows, or another process could take the owner for dead.
        let lock = private_file(&self.owner_lock(id))?;
        lock.lock()?;
        transaction.commit()?;
        Ok((id, lock))
    }

    /// Closes an owner's open spans and releases its export backlog. The caller holds its lock.
    pub(super) fn retire(&self, connection: &mut Connection, owner: i64) -> Result<()> {
        let transaction = connection.transaction_with_behavior(Immediate)?;
        let exports = transaction.query_row(
            "UPDATE owners SET live = 0 WHERE id = ? RETURNING exports",
            [owner],
            |row| row.get(0),
        )?;
        let entries = interrupted(&transaction, owner)?;
        batch::apply(&transaction, &mut ContentWriter::new()?, owner, exports, &entries)?;
        transaction.commit()?;
        // A lock file that stays behind does no harm.
        let _ = fs::remove_file(self.owner_lock(owner));
        Ok(())
    }

    fn owner_lock(&self, owner: i64) -> PathBuf {
        self.lock_path(&format!("owner-{owner}"))
    }
}

/// An ending for each open span, children first, at the last moment its trace was seen alive.
fn interrupted(connection: &Connection, owner: i64) -> Result<Vec<Entry>> {
    let mut open = connection.prepare(
        "SELECT id, trace FROM spans WHERE owner = ? AND ended_at IS NULL ORDER BY id DESC",
    )?;
    let mut latest = connection.prepare(
        "SELECT max(coalesce(ended_at, started_at)) FROM spans WHERE id BETWEEN ? AND ?",
    )?;
    let open: Vec<(i64, i64)> =
        open.query_map([owner], |row| row.try_into())?.collect::<Result<_, _>>()?;

    let mut entries = Vec::new();
    for trace in open.chunk_by(|left, right| left.1 == right.1) {
        let rows = spans::rows_of(trace[0].1);
        let last_seen = latest.query_row([rows.start(), rows.end()], |row| row.get(0))?;
        for &(row, _) in trace {
            let mut span = spans::get(connection, row)?;
            span.status = SpanStatus::Interrupted;
            span.outcome =
                matches!(span.kind, Kind::Request | Kind::Agent).then_some(RunStatus::Interrupted);
            span.ended_at = Some(last_seen);
            entries.push(Entry::SpanEnded(Box::new(span)));
        }
    }
    Ok(entries)
}

//! Adding to the ledger.

use std::time::SystemTime;

use anyhow::{Context, Result};
use rusqlite::{Connection, OptionalExtension, params};

use super::{
    Lock, Reader, Store, chain, columns::to_json, contents::ContentWriter, empty_log, notes,
    search, writes::select,
};
use crate::types::{Author, Change, NotFound, Write, WriteState, unix_nanos};

/// A connection of the ledger's own: a write cannot wait its turn among spans, and must reach the disk.
pub struct WriteLog {
    /// It sees each commit as it is made.
    pub reader: Reader,
    contents: ContentWriter,
    store: Store,
}

impl WriteLog {
    pub fn open(store: &Store) -> Result<Self> {
        let reader = Reader::unshared(store.connect()?);
        Ok(Self { reader, contents: ContentWriter::new()?, store: store.clone() })
    }

    /// `None` while another process is checking or making a write.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        Ok(self.store.try_lock("ledger")?)
    }

    /// Adds writes, all or none, and returns their ids once they would survive a power cut.
    pub fn intend(&mut self, author: &Author, changes: &[Change]) -> Result<Vec<i64>> {
        let contents = &mut self.contents;
        commit(&self.reader.connection, "FULL", |connection| {
            changes.iter().map(|change| insert(connection, contents, author, change)).collect()
        })
    }

    /// Records what became of writes, and returns the chain's head. If this is lost, the disk still tells.
    pub fn settle(&self, outcomes: &[(i64, WriteState)]) -> Result<String> {
        commit(&self.reader.connection, "NORMAL", |connection| {
            for &(id, state) in outcomes {
                chain::append(connection, id, state)?;
                if state == WriteState::Applied {
                    notes::index(connection, id)?;
                }
            }
            chain::head(connection)
        })
    }

    /// The writes that a dead process left open. They are settled before the next begins, so they
    /// are the newest. An outside call is not, since it lasts beyond the lock.
    pub fn unsettled(&self) -> Result<Vec<Write>> {
        let newest =
            "kind != 'outside' AND writes.id IN (SELECT write FROM chain WHERE id > coalesce(
            (SELECT id FROM chain WHERE state != 'intended' ORDER BY id DESC LIMIT 1), 0))";
        select(&self.reader.connection, newest, [])
    }

    /// Removes a write's new or else its old content from the store. Returns its tombstone's id.
    pub fn erase(&self, author: &Author, id: i64, new: bool) -> Result<i64> {
        let (connection, column) = (&*self.reader.connection, if new { "new" } else { "old" });
        connection.pragma_update(None, "secure_delete", true)?;
        let tombstone = commit(connection, "FULL", |connection| {
            let find = format!(
                "SELECT contents.id FROM writes JOIN contents ON contents.id = {column} WHERE writes.id = ? AND size > 0"
            );
            let content: Option<i64> =
                connection.query_row(&find, [id], |row| row.get(0)).optional()?;
            let content =
                content.ok_or_else(|| NotFound(format!("write {id} has no {column} content.")))?;
            notes::release(connection, content)?;
            search::clear(connection)?;
            entomb(connection, &author.tool, id, content)
        })?;
        empty_log(connection)
            .context("it is erased, but may still be in the store's log. Erase it again")?;
        Ok(tombstone)
    }
}

/// Erases a content of the write `id`, and returns the id of the tombstone that `command` leaves.
pub fn entomb(connection: &Connection, command: &str, id: i64, content: i64) -> Result<i64> {
    let insert = "INSERT INTO writes (at, tool, kind, action, workspace, target, old)
        SELECT ?, ?, 'erasure', 'erase', workspace, target, ? FROM writes WHERE id = ?";
    let now = unix_nanos(SystemTime::now());
    let tombstone = connection.prepare_cached(insert)?.insert((now, command, content, id))?;
    connection
        .prepare_cached("UPDATE contents SET data = NULL WHERE id = ?")?
        .execute([content])?;
    chain::append(connection, tombstone, WriteState::Intended)?;
    chain::append(connection, tombstone, WriteState::Applied)?;
    Ok(tombstone)
}

fn commit<T>(
    connection: &Connection,
    synchronous: &str,
    work: impl FnOnce(&Connection) -> Result<T>,
) -> Result<T> {
    connection.pragma_update(None, "synchronous", synchronous)?;
    let transaction =
        rusqlite::Transaction::new_unchecked(connection, rusqlite::TransactionBehavior::Immediate)?;
    let done = work(&transaction)?;
    transaction.commit()?;
    Ok(done)
}

fn insert(
    connection: &Connection,
    contents: &mut ContentWriter,
    author: &Author,
    change: &Change,
) -> Result<i64> {
    let (old, old_mode) = contents.put_node(connection, change.old.as_ref())?;
    let (new, new_mode) = contents.put_node(connection, change.new.as_ref())?;
    let mut insert = connection.prepare_cached(
        "INSERT INTO writes (at, trace_id, span_id, helper, helper_number, iteration, tool, approval,
                             approved_by, kind, action, workspace, target, old, new, old_mode,
                             new_mode, folder, undoes, holder)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    let id = insert.insert(params![
        unix_nanos(SystemTime::now()),
        author.trace_id,
        author.span_id,
        author.helper,
        author.helper_number,
        author.iteration,
        author.tool,
        author.approval,
        author.approved_by,
        change.kind,
        change.action(),
        change.workspace,
        change.target,
        old,
        new,
        old_mode,
        new_mode,
        change.folder,
        to_json(&change.undoes, change.undoes.is_empty())?,
        author.holder,
    ])?;
    chain::append(connection, id, WriteState::Intended).map(|()| id)
}

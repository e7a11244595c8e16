//! Deleting conversations and received traces, so that no byte of their content is left.
//!
//! A deleted trace keeps a bare row while the ledger or another conversation's history refers to it.

use std::{
    collections::BTreeSet,
    fs, io,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, ensure};
use rusqlite::{Connection, Transaction, TransactionBehavior::Immediate};
use serde::Serialize;

use super::{
    COMPACTION, Store, empty_log, private_file,
    selection::{Holdings, Unit, weights},
    spans, write_log,
};
use crate::types::{Conflict, ConversationId, timestamp, unix_nanos};

/// This file is in the data folder from a deletion until the store has been written anew.
const UNSWEPT: &str = "unswept";

/// What to delete.
#[derive(Clone, Default)]
pub struct Deletion {
    pub named: Vec<Unit>,
    /// Also all in which nothing has happened since this time.
    pub before: Option<i64>,
    /// And then the oldest, until the store has at most this many bytes.
    pub max_size: Option<u64>,
    /// Age and size take the traces behind current notes too.
    pub force: bool,
    /// The contents of their writes stay in the ledger, so that those can still be undone.
    pub keep_writes: bool,
    pub dry_run: bool,
}

/// What `spanloom delete --json` and `prune --json` print.
#[derive(Default, Serialize)]
pub struct Deleted {
    pub deleted: Vec<Gone>,
    /// Versions of files and notes, each with a tombstone in the ledger.
    pub erased: u64,
    /// Conversations that branch off deleted ones, and keep the messages before that place.
    pub branches: BTreeSet<ConversationId>,
    /// Those that were due, but are running or lie behind a current note.
    pub kept_running: u64,
    pub kept_for_notes: u64,
    /// The bytes of the store afterwards. In a dry run, a little more than that.
    pub size: u64,
}

#[derive(Serialize)]
pub struct Gone {
    #[serde(flatten)]
    pub unit: Unit,
    pub title: String,
    pub last_active_at: Option<String>,
    pub traces: u64,
    pub spans: u64,
}

struct Sweeper<'a> {
    store: &'a Store,
    connection: &'a Connection,
    deletion: &'a Deletion,
    holdings: Holdings,
    gone: BTreeSet<Unit>,
    report: Deleted,
}

impl Deletion {
    pub fn beyond(max_age: Option<Duration>, max_size: Option<u64>) -> Self {
        let nanos = |age: Duration| i64::try_from(age.as_nanos()).unwrap_or(i64::MAX);
        let before = max_age.map(|age| unix_nanos(SystemTime::now()) - nanos(age));
        Self { before, max_size, ..Self::default() }
    }
}

impl Store {
    /// All or nothing. The caller holds the steps' lock and the ledger's. Every recorder waits meanwhile.
    pub fn delete(&self, deletion: &Deletion) -> Result<Deleted> {
        let (_compaction, connection) = (self.lock(COMPACTION)?, self.connect()?);
        let transaction = Transaction::new_unchecked(&connection, Immediate)?;
        let mut sweeper = Sweeper {
            store: self,
            connection: &transaction,
            deletion,
            holdings: Holdings::read(&transaction)?,
            gone: BTreeSet::new(),
            report: Deleted::default(),
        };
        sweeper.run()?;
        let (mut report, marker) = (sweeper.report, self.folder.join(UNSWEPT));
        if deletion.dry_run {
            return Ok(Deleted { size: size(&transaction)?, ..report });
        }
        if !report.deleted.is_empty() {
            private_file(&marker)?;
        }
        transaction.commit()?;
        if marker.exists() {
            compact(&connection).context("it is deleted, but may still be in the store's free pages until the next delete or prune")?;
            fs::remove_file(marker)?;
        }
        report.size = size(&connection)?;
        Ok(report)
    }

    /// Whether [`Self::delete`] may have anything to do, without holding anyone up.
    pub fn is_due(&self, deletion: &Deletion) -> Result<bool> {
        let reader = self.reader()?;
        let (holdings, size) = (Holdings::read(&reader.connection)?, size(&reader.connection)?);
        let is_full = deletion.max_size.is_some_and(|most| size > most);
        let is_due = |(last, unit): &(i64, Unit)| {
            (is_full || deletion.before.is_some_and(|before| *last < before))
                && (deletion.force || !holdings.0[unit].has_note)
        };
        Ok(self.folder.join(UNSWEPT).exists() || holdings.by_age().iter().any(is_due))
    }

    /// Returns once no deletion is under way.
    pub fn await_deletion(&self) -> io::Result<()> {
        private_file(&self.lock_path(COMPACTION))?.lock_shared()
    }
}

impl Sweeper<'_> {
    fn run(&mut self) -> Result<()> {
        let Deletion { named, before, max_size, .. } = self.deletion;
        for &unit in named {
            let advice = "Wait for its requests to end, or stop them";
            let running =
                Conflict(format!("that conversation or a fork of it is running. {advice}."));
            ensure!(self.take(unit)?, running);
        }
        if before.is_none() && max_size.is_none() {
            return self.sweep();
        }
        let mut queue = self.holdings.by_age().into_iter().peekable();
        while let Some((_, unit)) = queue.next_if(|it| before.is_some_and(|before| it.0 < before)) {
            self.take_if_free(unit)?;
        }
        self.sweep()?;

        let Some(most) = *max_size else { return Ok(()) };
        let weights = weights(self.connection)?;
        // Each round takes no more than it must, and then measures what that has freed.
        while let Some(mut excess) = size(self.connection)?.checked_sub(most).filter(|it| *it > 0)
            && queue.peek().is_some()
        {
            while excess > 0
                && let Some((_, unit)) = queue.next()
            {
                let family = self.holdings.family(unit);
                let traces = family.iter().flat_map(|it| &self.holdings.0[it].traces);
                let weight: u64 = traces.filter_map(|row| weights.get(row)).sum();
                if self.take_if_free(unit)? {
                    excess = excess.saturating_sub(weight);
                }
            }
            self.sweep()?;
        }
        Ok(())
    }

    fn take_if_free(&mut self, unit: Unit) -> Result<bool> {
        if self.holdings.0[&unit].has_note && !self.deletion.force {
            self.report.kept_for_notes += 1;
            return Ok(false);
        }
        let is_taken = self.take(unit)?;
        self.report.kept_running += u64::from(!is_taken);
        Ok(is_taken)
    }

    /// Removes a unit and its forks, but for their messages and contents. False if one is running.
    fn take(&mut self, unit: Unit) -> Result<bool> {
        let family = &self.holdings.family(unit) - &self.gone;
        // Whoever takes such a lock from now on waits for the deletion before reading.
        for unit in &family {
            let is_held =
                matches!(unit, Unit::Conversation(id) if self.store.try_hold(*id)?.is_none());
            if is_held || self.holdings.0.get(unit).is_some_and(|it| it.is_running) {
                return Ok(false);
            }
        }
        for unit in family {
            let empty = Default::default();
            let holding = self.holdings.0.get(&unit).unwrap_or(&empty);
            for &row in &holding.traces {
                remove_trace(self.connection, row, self.deletion.keep_writes)?;
            }
            if let Unit::Conversation(id) = unit {
                self.report.branches.extend(remove_conversation(self.connection, id)?);
                self.report.branches.retain(|it| *it != id);
            }
            self.gone.insert(unit);
            self.report.deleted.push(Gone {
                unit,
                title: holding.title.clone(),
                last_active_at: (holding.last > 0).then(|| timestamp(holding.last)),
                traces: holding.traces.len() as u64,
                spans: holding.spans,
            });
        }
        Ok(true)
    }

    /// Removes the messages and contents that only deleted traces had.
    fn sweep(&mut self) -> Result<()> {
        if self.gone.is_empty() {
            return Ok(());
        }
        self.connection.execute_batch(include_str!("sweep.sql"))?;
        let mut select = self.connection.prepare("SELECT write, content FROM temp.spent")?;
        for spent in select.query_map([], |row| row.try_into())? {
            let (write, content) = spent?;
            write_log::entomb(self.connection, "delete", write, content)?;
            self.report.erased += 1;
        }
        Ok(())
    }
}

fn remove_trace(connection: &Connection, row: i64, keep_writes: bool) -> Result<()> {
    let rows = spans::rows_of(row);
    let heads = "DELETE FROM helper_heads WHERE helper IN (SELECT span_id FROM spans WHERE id BETWEEN ? AND ?)";
    connection.prepare_cached(heads)?.execute([rows.start(), rows.end()])?;
    spans::remove(connection, row)?;
    for delete in [
        "DELETE FROM received WHERE trace = ?",
        "DELETE FROM proposals WHERE trace_id = (SELECT trace_id FROM traces WHERE id = ?)",
    ] {
        connection.prepare_cached(delete)?.execute([row])?;
    }
    let bare = "REPLACE INTO traces (id, trace_id, status, deleted)
                SELECT id, trace_id, 'completed', iif(?, 'record', 'writes') FROM traces WHERE id = ?";
    connection.prepare_cached(bare)?.execute((keep_writes, row))?;
    Ok(())
}

/// Returns the conversations that branch off it.
fn remove_conversation(connection: &Connection, id: ConversationId) -> Result<Vec<ConversationId>> {
    let mut select = connection.prepare_cached(
        "SELECT branch.conversation_id FROM exchanges AS own
         JOIN exchanges AS branch ON branch.chat = own.chat AND branch.parent = own.trace_id
         WHERE own.conversation_id = ?",
    )?;
    let branches = select.query_map([id], |row| row.get(0))?.collect::<Result<_, _>>()?;
    for delete in [
        "DELETE FROM events WHERE conversation = ?",
        "DELETE FROM exchanges WHERE conversation_id = ?",
        "DELETE FROM conversations WHERE id = ?",
    ] {
        connection.prepare_cached(delete)?.execute([id])?;
    }
    Ok(branches)
}

fn size(connection: &Connection) -> Result<u64> {
    let select = "SELECT (page_count - freelist_count) * page_size
                  FROM pragma_page_count, pragma_freelist_count, pragma_page_size";
    Ok(connection.query_row(select, [], |row| row.get(0))?)
}

/// Writes the store anew. Zeroing freed pages would miss the copies that earlier changes left.
fn compact(connection: &Connection) -> Result<()> {
    connection.execute_batch("VACUUM")?;
    empty_log(connection)
}

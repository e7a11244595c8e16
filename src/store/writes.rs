//! The ledger's tables: `writes`, and what became of each.

use std::time::SystemTime;

use anyhow::Result;
use rusqlite::{Connection, Params, Row, TransactionBehavior::Immediate, params};

use super::{Lock, Reader, Store, contents::ContentWriter};
use crate::types::{Action, Author, SpanId, TraceId, Write, WriteState, timestamp, unix_nanos};

/// A change that is about to be made to a file.
pub struct Intent<'a> {
    pub author: &'a Author,
    pub workspace: &'a str,
    pub target: &'a str,
    /// `None` where there is no file.
    pub old: Option<&'a [u8]>,
    pub new: Option<&'a [u8]>,
    pub old_mode: Option<u32>,
}

/// Which writes to list. Each field that is set narrows the list.
#[derive(Default)]
pub struct WriteFilter {
    pub trace: Option<TraceId>,
    pub helper: Option<SpanId>,
    /// A workspace, and a file or folder in it.
    pub path: Option<(String, String)>,
}

/// A connection of the ledger's own: a write cannot wait its turn among spans, and must reach the disk.
pub struct WriteLog {
    connection: Connection,
    contents: ContentWriter,
    store: Store,
}

impl WriteLog {
    pub fn open(store: &Store) -> Result<Self> {
        Ok(Self {
            connection: store.connect()?,
            contents: ContentWriter::new()?,
            store: store.clone(),
        })
    }

    /// `None` while another process is checking or making a write.
    pub fn try_lock(&self) -> Result<Option<Lock>> {
        Ok(self.store.try_lock("ledger")?)
    }

    /// Adds a write, and returns its id once it would survive a power cut.
    pub fn intend(&mut self, intent: &Intent<'_>) -> Result<i64> {
        self.connection.pragma_update(None, "synchronous", "FULL")?;
        let transaction = self.connection.transaction_with_behavior(Immediate)?;
        let mut put = |content: Option<&[u8]>| {
            content.map(|content| self.contents.put_bytes(&transaction, content)).transpose()
        };
        let (old, new, author) = (put(intent.old)?, put(intent.new)?, intent.author);
        let action = Action::between(old.is_some(), new.is_some());
        let insert = "
            INSERT INTO writes (at, trace_id, span_id, helper, helper_number, iteration, tool,
                                approval, action, workspace, target, old, new, old_mode)
            VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)";
        let id = transaction.prepare_cached(insert)?.insert(params![
            unix_nanos(SystemTime::now()),
            author.trace_id,
            author.span_id,
            author.helper,
            author.helper_number,
            author.iteration,
            author.tool,
            author.approval,
            action,
            intent.workspace,
            intent.target,
            old,
            new,
            intent.old_mode,
        ])?;
        transaction.commit()?;
        Ok(id)
    }

    /// Records what became of a write. If this is lost, the file still tells.
    pub fn settle(&self, id: i64, state: WriteState) -> Result<()> {
        self.connection.pragma_update(None, "synchronous", "NORMAL")?;
        let insert = "INSERT INTO write_outcomes (write, state) VALUES (?, ?)";
        self.connection.prepare_cached(insert)?.execute((id, state))?;
        Ok(())
    }

    /// The writes that have no outcome. Each is settled before the next begins, so they are the newest.
    pub fn unsettled(&self) -> Result<Vec<Write>> {
        let newest = "writes.id > (SELECT coalesce(max(write), 0) FROM write_outcomes)";
        select(&self.connection, newest, [])
    }

    /// The latest write that changed a file.
    pub fn last_write(&self, workspace: &str, target: &str) -> Result<Option<Write>> {
        let latest =
            "workspace = ? AND target = ? AND state = 'applied' ORDER BY writes.id DESC LIMIT 1";
        Ok(select(&self.connection, latest, [workspace, target])?.pop())
    }
}

impl Reader {
    /// Oldest first, without those that never reached the file.
    pub fn writes(&self, filter: &WriteFilter) -> Result<Vec<Write>> {
        let (workspace, path) = filter.path.clone().unzip();
        // SQLite uses no index for a term that a parameter can switch off.
        let trace = if filter.trace.is_some() { "trace_id = ?1" } else { "?1 IS NULL" };
        let place = match filter.path {
            Some(_) => "workspace = ?3 AND (?4 IN ('', target) OR instr(target, ?4 || '/') = 1)",
            None => "coalesce(?3, ?4) IS NULL",
        };
        let condition = format!(
            "{trace} AND (?2 IS NULL OR helper = ?2) AND {place}
             AND state IS NOT 'abandoned' ORDER BY writes.id"
        );
        select(&self.connection, &condition, (filter.trace, filter.helper, workspace, path))
    }
}

fn select(connection: &Connection, condition: &str, values: impl Params) -> Result<Vec<Write>> {
    let mut select = connection.prepare_cached(&format!(
        "SELECT writes.id, at, trace_id, span_id, helper, helper_number, iteration, tool, approval,
                action, target, workspace, coalesce(state, 'intended'),
                (SELECT lower(hex(hash)) FROM contents WHERE id = old),
                (SELECT lower(hex(hash)) FROM contents WHERE id = new)
         FROM writes LEFT JOIN write_outcomes ON write = writes.id WHERE {condition}"
    ))?;
    Ok(select.query_map(values, from_row)?.collect::<Result<_, _>>()?)
}

fn from_row(row: &Row<'_>) -> rusqlite::Result<Write> {
    Ok(Write {
        id: row.get(0)?,
        at: timestamp(row.get(1)?),
        author: Author {
            trace_id: row.get(2)?,
            span_id: row.get(3)?,
            helper: row.get(4)?,
            helper_number: row.get(5)?,
            iteration: row.get(6)?,
            tool: row.get(7)?,
            approval: row.get(8)?,
        },
        action: row.get(9)?,
        target: row.get(10)?,
        workspace: row.get(11)?,
        state: row.get(12)?,
        old_hash: row.get(13)?,
        new_hash: row.get(14)?,
    })
}

//! The export queue. Each process sends its own spans, and those that ended processes left.

use anyhow::Result;
use rusqlite::Connection;

use super::{Reader, Recorder, contents, spans};
use crate::types::{Attributes, SpanRecord};

/// A place in the queue.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct QueueId(i64);

/// How far a sender has come through either the fresh spans or the parked ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cursor {
    pub parked: bool,
    pub after: QueueId,
}

impl Cursor {
    pub const FRESH: Self = Self { parked: false, after: QueueId(0) };
    pub const PARKED: Self = Self { parked: true, after: QueueId(0) };
}

pub struct Queued {
    pub id: QueueId,
    pub span: SpanRecord,
    /// Whether content export was on when the span was recorded.
    pub with_content: bool,
}

/// Consecutive queued spans that were recorded under one resource.
pub struct Backlog {
    pub resource: Attributes,
    pub spans: Vec<Queued>,
}

pub fn push(connection: &Connection, span: i64, sender: i64) -> Result<()> {
    connection
        .prepare_cached("INSERT INTO export_queue (span, sender) VALUES (?, ?)")?
        .execute([span, sender])?;
    Ok(())
}

pub fn remove(connection: &Connection, ids: &[QueueId]) -> Result<()> {
    for_runs(connection, "DELETE FROM export_queue WHERE id BETWEEN ? AND ?", ids)
}

pub fn park(connection: &Connection, ids: &[QueueId]) -> Result<()> {
    for_runs(connection, "UPDATE export_queue SET parked = 1 WHERE id BETWEEN ? AND ?", ids)
}

/// Executes `sql` with the first and last of each run of consecutive ids.
fn for_runs(connection: &Connection, sql: &str, ids: &[QueueId]) -> Result<()> {
    let mut statement = connection.prepare_cached(sql)?;
    for run in ids.chunk_by(|left, right| left.0 + 1 == right.0) {
        statement.execute([run[0].0, run[run.len() - 1].0])?;
    }
    Ok(())
}

pub fn adopt(connection: &Connection, sender: i64) -> Result<()> {
    let adopt =
        "UPDATE export_queue SET sender = ? WHERE sender NOT IN (SELECT id FROM owners WHERE live)";
    connection.prepare_cached(adopt)?.execute([sender])?;
    Ok(())
}

impl Reader {
    /// Up to `limit` of the spans that `sender` has to send, from behind `cursor`.
    pub fn backlog(
        &self,
        sender: &Recorder,
        cursor: Cursor,
        limit: usize,
    ) -> Result<Option<Backlog>> {
        let mut select = self.connection.prepare_cached(
            "SELECT export_queue.id, span, exports_content, resource
             FROM export_queue JOIN spans ON spans.id = span JOIN owners ON owners.id = owner
             WHERE sender = ? AND parked = ? AND export_queue.id > ?
             ORDER BY export_queue.id LIMIT ?",
        )?;
        let rows = select
            .query_map((sender.owner(), cursor.parked, cursor.after.0, limit), |row| {
                row.try_into()
            })?;
        let rows: Vec<(i64, i64, bool, i64)> = rows.collect::<Result<_, _>>()?;
        let Some(alike) = rows.chunk_by(|left, right| left.3 == right.3).next() else {
            return Ok(None);
        };
        let queued = |&(id, span, with_content, _): &(i64, i64, bool, i64)| {
            Ok(Queued { id: QueueId(id), span: spans::get(&self.connection, span)?, with_content })
        };
        Ok(Some(Backlog {
            resource: serde_json::from_str(&contents::get(&self.connection, alike[0].3)?)?,
            spans: alike.iter().map(queued).collect::<Result<_>>()?,
        }))
    }

    /// How many spans `sender` has to send.
    pub fn backlog_size(&self, sender: &Recorder) -> Result<u64> {
        let count = "SELECT count(*) FROM export_queue WHERE sender = ?";
        Ok(self.connection.query_row(count, [sender.owner()], |row| row.get(0))?)
    }
}

//! The export queue. Each process sends its own spans, and those that ended processes left.

use anyhow::Result;
use rusqlite::Connection;

use super::{Reader, Recorder, contents, spans};
use crate::types::{Attributes, SpanRecord};

/// A place in the queue. The default lies before every other.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QueueId(i64);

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
    let mut delete =
        connection.prepare_cached("DELETE FROM export_queue WHERE id BETWEEN ? AND ?")?;
    for run in ids.chunk_by(|left, right| left.0 + 1 == right.0) {
        delete.execute([run[0].0, run[run.len() - 1].0])?;
    }
    Ok(())
}

pub fn set_aside(connection: &Connection, id: QueueId, endpoint: &str) -> Result<()> {
    connection
        .prepare_cached("UPDATE export_queue SET refused_by = ? WHERE id = ?")?
        .execute((endpoint, id.0))?;
    Ok(())
}

pub fn adopt(connection: &Connection, sender: i64, endpoint: &str) -> Result<()> {
    let mut adopt = connection.prepare_cached(
        "UPDATE export_queue SET sender = ?, refused_by = NULL
         WHERE sender NOT IN (SELECT id FROM owners WHERE live) AND refused_by IS NOT ?",
    )?;
    adopt.execute((sender, endpoint))?;
    Ok(())
}

impl Reader {
    /// Up to `limit` of the spans that `sender` has to send, from behind the place `after`.
    pub fn backlog(
        &self,
        sender: &Recorder,
        after: QueueId,
        limit: usize,
    ) -> Result<Option<Backlog>> {
        let mut select = self.connection.prepare_cached(
            "SELECT export_queue.id, span, exports_content, resource
             FROM export_queue JOIN spans ON spans.id = span JOIN owners ON owners.id = owner
             WHERE sender = ? AND export_queue.id > ? AND refused_by IS NULL
             ORDER BY export_queue.id LIMIT ?",
        )?;
        let rows = select.query_map((sender.owner(), after.0, limit), |row| row.try_into())?;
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
        let count = "SELECT count(*) FROM export_queue WHERE sender = ? AND refused_by IS NULL";
        Ok(self.connection.query_row(count, [sender.owner()], |row| row.get(0))?)
    }
}

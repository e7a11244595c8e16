//! What can be written, and how a run of such entries becomes one transaction.

use std::{
    collections::{HashMap, hash_map},
    path::PathBuf,
    sync::Arc,
};

use anyhow::Result;
use rusqlite::Connection;

use super::{
    contents::ContentWriter,
    messages,
    queue::{self, QueueId},
    spans,
    traces::Totals,
};
use crate::types::{ConversationId, Message, MessageId, SpanId, SpanRecord, TraceId};

pub enum Entry {
    SpanStarted(Box<SpanRecord>),
    SpanEnded(Box<SpanRecord>),
    Message(Arc<Message>),
    /// Ties a trace to its conversation and workspace.
    Request {
        trace_id: TraceId,
        conversation_id: ConversationId,
        workspace: PathBuf,
    },
    /// A conversation's history now ends at this message.
    Head(ConversationId, MessageId),
    /// These spans need no more sending.
    Dequeue(Vec<QueueId>),
    /// A collector rejected these spans.
    Park(Vec<QueueId>),
    /// Takes over what ended processes left queued.
    AdoptBacklog,
}

impl Entry {
    /// Roughly the bytes it holds in memory.
    pub(super) fn weight(&self) -> usize {
        match self {
            Self::Message(message) => 256 + message.body.text.len() + message.body.reasoning.len(),
            _ => 1024,
        }
    }
}

/// Applies entries on behalf of one owner, inside the caller's transaction.
pub fn apply(
    connection: &Connection,
    contents: &mut ContentWriter,
    owner: i64,
    exports: bool,
    entries: &[Entry],
) -> Result<()> {
    // A span that starts and ends within the batch is written once, complete.
    let ended: HashMap<SpanId, &SpanRecord> = entries
        .iter()
        .filter_map(|entry| match entry {
            Entry::SpanEnded(span) => Some((span.span_id, &**span)),
            _ => None,
        })
        .collect();
    let mut written: HashMap<SpanId, i64> = HashMap::new();
    let mut traces: HashMap<TraceId, Totals> = HashMap::new();

    for entry in entries {
        match entry {
            Entry::SpanStarted(span) => {
                let row =
                    totals(connection, &mut traces, span.trace_id)?.start(connection, span)?;
                spans::upsert(
                    connection,
                    row,
                    owner,
                    ended.get(&span.span_id).unwrap_or(&&**span),
                )?;
                written.insert(span.span_id, row);
            }
            Entry::SpanEnded(span) => {
                let trace = totals(connection, &mut traces, span.trace_id)?;
                trace.end(connection, span)?;
                let row = match written.get(&span.span_id) {
                    Some(&row) => row,
                    None => {
                        let row = spans::row_of(connection, trace.row, span.span_id)?;
                        spans::upsert(connection, row, owner, span)?;
                        row
                    }
                };
                if exports {
                    queue::push(connection, row, owner)?;
                }
            }
            Entry::Message(message) => {
                let trace = totals(connection, &mut traces, message.trace_id)?.row;
                messages::insert(connection, contents, trace, message)?;
            }
            Entry::Request { trace_id, conversation_id, workspace } => {
                let trace = totals(connection, &mut traces, *trace_id)?.row;
                connection
                    .prepare_cached(
                        "UPDATE traces SET conversation_id = ?, workspace = ? WHERE id = ?",
                    )?
                    .execute((conversation_id, workspace.to_string_lossy(), trace))?;
                connection
                    .prepare_cached(
                        "INSERT OR IGNORE INTO conversations (id, workspace) VALUES (?, ?)",
                    )?
                    .execute((conversation_id, workspace.to_string_lossy()))?;
            }
            Entry::Head(conversation_id, head) => {
                connection
                    .prepare_cached("UPDATE conversations SET head = ?2 WHERE id = ?1")?
                    .execute((conversation_id, head))?;
            }
            Entry::Dequeue(ids) => queue::remove(connection, ids)?,
            Entry::Park(ids) => queue::park(connection, ids)?,
            Entry::AdoptBacklog => queue::adopt(connection, owner)?,
        }
    }
    traces.values().try_for_each(|trace| trace.save(connection))
}

fn totals<'a>(
    connection: &Connection,
    traces: &'a mut HashMap<TraceId, Totals>,
    trace_id: TraceId,
) -> Result<&'a mut Totals> {
    Ok(match traces.entry(trace_id) {
        hash_map::Entry::Occupied(known) => known.into_mut(),
        hash_map::Entry::Vacant(new) => new.insert(Totals::load(connection, trace_id)?),
    })
}

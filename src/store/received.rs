//! Spans from elsewhere, kept as they came, and the steps and messages that are worked out from them.

use anyhow::{Context, Result};
use fastcdc::v2020::FastCDC;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior::Immediate};

use super::{
    Reader, Store,
    contents::{self, ContentWriter},
    messages, spans,
    traces::Totals,
};
use crate::types::{Message, MessageId, Origin, RunStatus, SpanId, SpanRecord, TraceId};

/// The least, usual and most bytes of a chunk. Each model call repeats the history before it, so
/// a span is cut at places that its content picks, and a chunk that comes again is not stored again.
const CHUNK: (usize, usize, usize) = (512, 2048, 8192);
/// Spans that fit a chunk have little history to share. Up to this many of one trace are packed
/// together instead, which is quicker and smaller.
const BUNDLE: usize = 64;

/// A span as its sender encoded it.
pub struct Received {
    pub trace_id: TraceId,
    pub span_id: SpanId,
    /// Its resource and scope.
    pub sender: std::sync::Arc<[u8]>,
    pub span: Vec<u8>,
}

/// A received trace whose steps are out of date.
pub struct Unsettled {
    pub trace_id: TraceId,
    /// When its latest span arrived. `None` if that was from a file, so that no more are expected.
    pub arrived_at: Option<i64>,
    row: i64,
    arrivals: i64,
}

/// What a trace's received spans come to.
pub struct Derived {
    /// Each after its parent.
    pub spans: Vec<SpanRecord>,
    pub messages: Vec<Message>,
    /// The span that has the trace's message, answer and outcome.
    pub root: usize,
    pub title: String,
    pub status: RunStatus,
    /// When to work it out again, even if nothing more arrives.
    pub due_at: Option<i64>,
}

pub struct Receiver {
    connection: Connection,
    contents: ContentWriter,
}

impl Unsettled {
    /// The id of the trace's message with this number. No owner's ids are below zero.
    pub fn message_id(&self, number: usize) -> MessageId {
        MessageId(-(self.row << 32) - number as i64)
    }
}

impl Store {
    pub fn receiver(&self) -> Result<Receiver> {
        let connection = self.connect()?;
        // KiB. A transaction that outgrows the cache writes its pages more than once.
        connection.pragma_update(None, "cache_size", -32_768)?;
        Ok(Receiver { connection, contents: ContentWriter::new()? })
    }
}

impl Receiver {
    /// Commits the spans of each trace that is not one of this store's own, and returns those that
    /// are. They come now from a sender, at `arrived_at`, or from a file, in `workspace`.
    pub fn add(
        &mut self,
        spans: &[Received],
        arrived_at: Option<i64>,
        workspace: Option<&str>,
    ) -> Result<Vec<TraceId>> {
        let transaction = self.connection.transaction_with_behavior(Immediate)?;
        let (mut own, mut last_sender) = (Vec::new(), (&[][..], 0));
        for spans in spans.chunk_by(|left, right| left.trace_id == right.trace_id) {
            let mut enter = transaction.prepare_cached(
                "INSERT INTO traces (trace_id, origin, workspace, due_at, arrived_at) VALUES (?1, ?2, ?3, 0, ?4)
                 ON CONFLICT DO UPDATE SET arrivals = arrivals + 1, due_at = 0, arrived_at = ?4,
                                           workspace = coalesce(?3, workspace)
                 WHERE origin = ?2 RETURNING id",
            )?;
            let values = (spans[0].trace_id, Origin::Received, workspace, arrived_at);
            let Some(trace) = enter.query_row(values, |row| row.get::<_, i64>(0)).optional()?
            else {
                own.push(spans[0].trace_id);
                continue;
            };
            let mut put = |bytes: &[u8]| self.contents.put_bytes(&transaction, bytes);
            let mut add = transaction
                .prepare_cached("INSERT OR REPLACE INTO received VALUES (?, ?, ?, ?, ?, ?)")?;
            let is_small = |it: &Received| it.span.len() <= CHUNK.2;
            let runs = spans.chunk_by(|left, right| is_small(left) && is_small(right));
            for bundle in runs.flat_map(|run| run.chunks(BUNDLE)) {
                let bytes = bundle.iter().map(|it| &it.span[..]).collect::<Vec<_>>().concat();
                let chunks = match is_small(&bundle[0]) {
                    true => vec![put(&bytes)?],
                    false => FastCDC::new(&bytes, CHUNK.0, CHUNK.1, CHUNK.2)
                        .map(|chunk| put(&bytes[chunk.offset..][..chunk.length]))
                        .collect::<Result<_>>()?,
                };
                let (chunks, mut start) = (serde_json::to_string(&chunks)?, 0);
                for Received { span_id, sender, span, .. } in bundle {
                    if last_sender.1 == 0 || last_sender.0 != &sender[..] {
                        last_sender = (sender, put(sender)?);
                    }
                    add.execute((
                        trace,
                        span_id,
                        last_sender.1,
                        &chunks,
                        start,
                        start + span.len(),
                    ))?;
                    start += span.len();
                }
            }
        }
        transaction.commit()?;
        Ok(own)
    }

    /// Puts each trace's new steps and messages in the place of its old ones.
    pub fn settle(&mut self, traces: &[(Unsettled, Derived)]) -> Result<()> {
        let transaction = self.connection.transaction_with_behavior(Immediate)?;
        for (Unsettled { row, arrivals, .. }, derived) in traces {
            let rows = spans::rows_of(*row);
            spans::remove(&transaction, *row)?;
            transaction
                .prepare_cached("DELETE FROM messages WHERE id BETWEEN ? AND ?")?
                .execute([-rows.end(), -rows.start()])?;
            for (span, id) in derived.spans.iter().zip(rows.clone()) {
                spans::upsert(&transaction, id, None, span)?;
            }
            for message in &derived.messages {
                messages::insert(&transaction, &mut self.contents, *row, message)?;
            }
            Totals::of(*row, &derived.spans).save(&transaction)?;

            let started_at = derived.spans.iter().map(|span| span.started_at).min();
            let ended_at = derived.spans.iter().filter_map(|span| span.ended_at).max();
            let mut update = transaction.prepare_cached(
                "UPDATE traces SET root = ?, title = ?, status = ?, started_at = ?, ended_at = ?,
                                   indexed = 0, warnings = NULL, due_at = iif(arrivals = ?, ?, 0)
                 WHERE id = ?",
            )?;
            update.execute((
                rows.start() + derived.root as i64,
                &derived.title,
                derived.status,
                started_at.unwrap_or_default(),
                ended_at.filter(|_| derived.status != RunStatus::Running),
                arrivals,
                derived.due_at,
                row,
            ))?;
        }
        Ok(transaction.commit()?)
    }
}

impl Reader {
    /// Those that are due by `now`, oldest first.
    pub fn unsettled(&self, now: i64) -> Result<Vec<Unsettled>> {
        let mut select = self.connection.prepare_cached(
            "SELECT trace_id, arrived_at, id, arrivals FROM traces INDEXED BY unsettled_traces
             WHERE due_at <= ? ORDER BY id",
        )?;
        let traces = select.query_map([now], |row| {
            let (trace_id, arrived_at, row, arrivals) = row.try_into()?;
            Ok(Unsettled { trace_id, arrived_at, row, arrivals })
        })?;
        Ok(traces.collect::<Result<_, _>>()?)
    }

    /// Calls `take` with the sender and the bytes of each span of a trace that was received, or of `only` one.
    pub fn received(
        &self,
        trace_id: TraceId,
        only: Option<SpanId>,
        mut take: impl FnMut(&[u8], &[u8]) -> Result<()>,
    ) -> Result<()> {
        let mut select = self.connection.prepare_cached(
            "SELECT sender, chunks, start, end FROM received WHERE trace = ? AND span_id BETWEEN ? AND ?
             ORDER BY chunks, start",
        )?;
        let (first, last) = (only.unwrap_or(SpanId(0)), only.unwrap_or(SpanId(u64::MAX)));
        let mut rows = select.query((self.trace_row(trace_id)?, first, last))?;
        let (mut sender, mut chunks, mut bytes) = ((0, Vec::new()), String::new(), Vec::new());
        while let Some(row) = rows.next()? {
            if sender.0 != row.get::<_, i64>(0)? {
                sender = (row.get(0)?, contents::bytes(&self.connection, row.get(0)?)?);
            }
            if chunks != row.get_ref(1)?.as_str()? {
                chunks = row.get(1)?;
                bytes.clear();
                for chunk in serde_json::from_str::<Vec<i64>>(&chunks)? {
                    bytes.extend(contents::bytes(&self.connection, chunk)?);
                }
            }
            take(
                &sender.1,
                bytes.get(row.get(2)?..row.get(3)?).context("a received span is damaged")?,
            )?;
        }
        Ok(())
    }
}

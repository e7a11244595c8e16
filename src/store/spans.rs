//! The `spans` table.

use std::ops::{Range, RangeInclusive};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{
    Reader,
    columns::{from_json, to_json},
    traces::hex_prefix,
};
use crate::{
    relay::beside,
    types::{Message, NotFound, RunStatus, SpanId, SpanRecord, TraceId, by_prefix},
};

/// With this many spans, a trace is worth a second connection.
const LARGE: usize = 4096;

/// The columns that [`from_row`] reads, in its order.
macro_rules! select_spans {
    ($details:literal, $rest:literal) => {
        concat!(
            "SELECT span_id, parent_span_id, kind, otel_kind, name, summary, spans.status, outcome,
                    error, helper, iteration, spans.started_at, spans.ended_at, input, output,
                    spans.input_tokens, spans.output_tokens, spans.estimated_tokens, spans.cost_usd, ",
                        "mark, ",
            $details,
            " FROM spans ",
            $rest
        )
    };
}

/// The row of the agent whose step a row of `spans` is: its helper, or else the latest turn.
/// A request's is the turn that follows it.
pub const AGENT: &str = "coalesce(
    (SELECT id FROM spans AS helper WHERE helper.span_id = spans.helper AND helper.trace = spans.trace),
    (SELECT id FROM spans AS turn WHERE turn.id BETWEEN spans.trace << 32 AND spans.id + (spans.kind = 'request')
                                    AND turn.kind = 'agent' AND turn.helper IS NULL ORDER BY turn.id DESC LIMIT 1))";

/// The row ids that a trace's spans can have.
pub fn rows_of(trace: i64) -> RangeInclusive<i64> {
    trace << 32..=trace << 32 | 0xffff_ffff
}

/// Adds the span as row `id`, or completes that row if it is open.
pub fn upsert(
    connection: &Connection,
    id: i64,
    owner: Option<i64>,
    span: &SpanRecord,
) -> Result<()> {
    let mut upsert = connection.prepare_cached(
        "INSERT INTO spans (id, owner, span_id, parent_span_id, kind, otel_kind, name, summary,
                            status, outcome, error, helper, iteration, started_at, ended_at, input,
                            output, input_tokens, output_tokens, estimated_tokens, cost_usd,
                            attributes, events, links, mark)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
         ON CONFLICT (id) DO UPDATE
         SET status = excluded.status, outcome = excluded.outcome, error = excluded.error,
             ended_at = excluded.ended_at, output = excluded.output,
             input_tokens = excluded.input_tokens, output_tokens = excluded.output_tokens,
             estimated_tokens = excluded.estimated_tokens, cost_usd = excluded.cost_usd,
             attributes = excluded.attributes, events = excluded.events, links = excluded.links,
             mark = excluded.mark
         WHERE ended_at IS NULL",
    )?;
    upsert.execute(params![
        id,
        owner,
        span.span_id,
        span.parent_span_id,
        span.kind,
        span.otel_kind,
        span.name,
        span.summary,
        span.status,
        span.outcome,
        span.error,
        span.helper,
        span.iteration,
        span.started_at,
        span.ended_at,
        span.input,
        span.output,
        span.input_tokens,
        span.output_tokens,
        span.estimated_tokens,
        span.cost_usd,
        span.attributes_json,
        to_json(&span.events, span.events.is_empty())?,
        to_json(&span.links, span.links.is_empty())?,
        span.mark,
    ])?;
    Ok(())
}

/// Removes a trace's spans, and their words from the index.
pub fn remove(connection: &Connection, trace: i64) -> Result<()> {
    let rows = rows_of(trace);
    for delete in [
        "DELETE FROM step_words WHERE rowid BETWEEN ? AND ?",
        "DELETE FROM spans WHERE id BETWEEN ? AND ?",
    ] {
        connection.prepare_cached(delete)?.execute([rows.start(), rows.end()])?;
    }
    Ok(())
}

pub fn row_of(connection: &Connection, trace: i64, span_id: SpanId) -> Result<i64> {
    let mut select =
        connection.prepare_cached("SELECT id FROM spans WHERE span_id = ? AND trace = ?")?;
    let row = select.query_row((span_id, trace), |row| row.get(0)).optional()?;
    Ok(row.ok_or_else(|| NotFound(format!("the trace has no span {span_id}.")))?)
}

pub fn get(connection: &Connection, id: i64) -> Result<SpanRecord> {
    let mut select = connection.prepare_cached(select_spans!(
        "attributes, events, links, trace_id",
        "JOIN traces ON traces.id = trace WHERE spans.id = ?"
    ))?;
    let mut rows = select.query([id])?;
    let row = rows.next()?.ok_or(rusqlite::Error::QueryReturnedNoRows)?;
    from_row(row, row.get(23)?)
}

fn from_row(row: &Row<'_>, trace_id: TraceId) -> Result<SpanRecord> {
    let json = |column: usize| anyhow::Ok(row.get_ref(column)?.as_str_or_null()?);
    Ok(SpanRecord {
        trace_id,
        span_id: row.get(0)?,
        parent_span_id: row.get(1)?,
        kind: row.get(2)?,
        otel_kind: row.get(3)?,
        name: row.get(4)?,
        summary: row.get(5)?,
        status: row.get(6)?,
        outcome: row.get(7)?,
        error: row.get(8)?,
        helper: row.get(9)?,
        iteration: row.get(10)?,
        started_at: row.get(11)?,
        ended_at: row.get(12)?,
        input: row.get(13)?,
        output: row.get(14)?,
        input_tokens: row.get(15)?,
        output_tokens: row.get(16)?,
        estimated_tokens: row.get(17)?,
        cost_usd: row.get(18)?,
        mark: row.get(19)?,
        attributes_json: row.get(20)?,
        events: from_json(json(21)?)?,
        links: from_json(json(22)?)?,
    })
}

impl Reader {
    /// A trace's spans in the order they started. For speed, none has its links, and only
    /// agents, approvals, commands and failures have their attributes.
    pub fn skeleton(&self, trace_id: TraceId) -> Result<Vec<SpanRecord>> {
        let select = select_spans!(
            "iif(kind IN ('agent', 'approval') OR name = 'execute_tool shell' OR error NOT NULL, attributes, NULL), events, NULL",
            "WHERE id BETWEEN ? AND ? ORDER BY id"
        );
        self.spans_by(select, trace_id)
    }

    /// The same, whole.
    pub fn spans(&self, trace_id: TraceId) -> Result<Vec<SpanRecord>> {
        self.spans_by(
            select_spans!("attributes, events, links", "WHERE id BETWEEN ? AND ? ORDER BY id"),
            trace_id,
        )
    }

    /// Half of a large trace that has ended is read on another core, if that sees it as this does.
    fn spans_by(&self, select: &str, trace_id: TraceId) -> Result<Vec<SpanRecord>> {
        let (first, trace) = (*rows_of(self.trace_row(trace_id)?).start(), self.trace(trace_id)?);
        let (count, middle) = (trace.span_count as usize, trace.span_count as usize / 2);
        let read = |reader: &Self, part: Range<usize>, spans: &mut Vec<SpanRecord>| {
            let mut select = reader.connection.prepare(select)?;
            let mut rows =
                select.query([first + part.start as i64, first + part.end as i64 - 1])?;
            while let Some(row) = rows.next()? {
                spans.push(from_row(row, trace_id)?);
            }
            anyhow::Ok(())
        };
        let (mut spans, mut later) = (Vec::with_capacity(count), Vec::new());
        let store = self
            .connection
            .1
            .as_ref()
            .filter(|_| count >= LARGE && trace.status != RunStatus::Running);
        let is_same = |other: &Self| {
            other.edition(trace_id).ok().is_some_and(|it| self.edition(trace_id).ok() == Some(it))
        };
        match store.and_then(|store| store.reader().ok()).filter(is_same) {
            None => read(self, 0..count, &mut spans)?,
            Some(other) => {
                later.reserve(count - middle);
                let (read, later) = (&read, &mut later);
                let (there, here) = beside(
                    move || read(&other, middle..count, later),
                    || read(self, 0..middle, &mut spans),
                );
                there.and(here)?
            }
        }
        spans.append(&mut later);
        Ok(spans)
    }

    pub fn span(&self, trace_id: TraceId, span_id: SpanId) -> Result<SpanRecord> {
        get(&self.connection, row_of(&self.connection, self.trace_row(trace_id)?, span_id)?)
    }

    /// The tool and approval spans of the calls in a reply, in the order they started.
    pub fn spans_of_calls(&self, reply: &Message) -> Result<Vec<SpanRecord>> {
        let rows = rows_of(self.trace_row(reply.trace_id)?);
        let mut select = self.connection.prepare(select_spans!(
            "attributes, events, links",
            "WHERE id BETWEEN ? AND ? AND input = ? AND kind IN ('tool', 'approval') ORDER BY id"
        ))?;
        let values = (rows.start(), rows.end(), reply.id);
        select.query_and_then(values, |row| from_row(row, reply.trace_id))?.collect()
    }

    /// The trace's newest request span. Each resume adds one.
    pub fn root_span(&self, trace_id: TraceId) -> Result<SpanRecord> {
        let root = "SELECT root FROM traces WHERE id = ?";
        get(
            &self.connection,
            self.connection.query_row(root, [self.trace_row(trace_id)?], |row| row.get(0))?,
        )
    }

    /// The helper whose id starts with `prefix`, and the trace in which it ran.
    pub fn find_helper(&self, prefix: &str) -> Result<(TraceId, SpanId)> {
        self.find_anywhere(prefix, true)
    }

    /// The same for any step. As TRACE/SPAN, it can be a fork's copy.
    pub fn find_step(&self, name: &str) -> Result<(TraceId, SpanId)> {
        let Some((trace, span)) = name.split_once('/') else {
            return self.find_anywhere(name, false);
        };
        self.find_trace(trace).and_then(|trace_id| Ok((trace_id, self.find_span(trace_id, span)?)))
    }

    fn find_anywhere(&self, prefix: &str, is_helper: bool) -> Result<(TraceId, SpanId)> {
        let missing = || {
            NotFound(format!(
                "there is no {} {prefix:?}.",
                if is_helper { "helper" } else { "step" }
            ))
        };
        let mut select = self.connection.prepare(
            "SELECT trace_id, span_id, min(trace) FROM spans JOIN traces ON traces.id = trace
             WHERE span_id BETWEEN ? AND ? AND (helper = span_id OR NOT ?) GROUP BY span_id LIMIT 2",
        )?;
        let (from, to) = hex_prefix(prefix).ok_or_else(missing)?;
        let found =
            select.query_map((from, to, is_helper), |row| Ok((row.get(0)?, row.get(1)?)))?;
        let found: Vec<(TraceId, SpanId)> = found.collect::<Result<_, _>>()?;
        by_prefix(prefix, found.iter().map(|(_, id)| id))?.ok_or_else(missing)?;
        Ok(found[0])
    }

    /// The span of a trace whose id starts with `prefix`.
    pub fn find_span(&self, trace_id: TraceId, prefix: &str) -> Result<SpanId> {
        let missing = || {
            NotFound(format!(
                "trace {trace_id} has no span {prefix:?}. `spanloom show` lists its spans."
            ))
        };
        let (from, to) = hex_prefix(prefix).ok_or_else(missing)?;
        let mut select = self.connection.prepare(
            "SELECT span_id FROM spans WHERE span_id BETWEEN ? AND ? AND trace = ? LIMIT 2",
        )?;
        let found = select.query_map((from, to, self.trace_row(trace_id)?), |row| row.get(0))?;
        Ok(by_prefix(prefix, found.collect::<Result<Vec<_>, _>>()?)?.ok_or_else(missing)?)
    }
}

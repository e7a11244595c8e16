//! The `traces` table.

use std::{fmt::Display, path::Path};

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row, params};

use super::{Reader, Store, spans};
use crate::types::{
    ConversationId, Kind, NotFound, Origin, RunStatus, SpanRecord, TraceId, TraceSummary, Usage,
    by_prefix, millis_between, timestamp,
};

const SUMMARIES: &str = "
    SELECT trace_id, conversation_id, workspace, title, status, started_at, ended_at, span_count,
           helper_count, origin, schedule, input_tokens, output_tokens, cost_usd, unreported_calls,
           estimated_tokens, unpriced_calls, fork_of, warnings FROM traces";

/// A trace's row while a transaction adds spans to it.
pub struct Totals {
    pub row: i64,
    span_count: i64,
    helper_count: u32,
    usage: Usage,
}

impl Totals {
    /// Reads the trace's row, adding it if the trace is new.
    pub fn load(connection: &Connection, trace_id: TraceId) -> Result<Self> {
        let mut select = connection.prepare_cached(
            "SELECT id, span_count, helper_count, input_tokens, output_tokens, cost_usd,
                    unreported_calls, estimated_tokens, unpriced_calls
             FROM traces WHERE trace_id = ?",
        )?;
        let known = select.query_row([trace_id], |row| {
            Ok(Self {
                row: row.get(0)?,
                span_count: row.get(1)?,
                helper_count: row.get(2)?,
                usage: usage(row, 3)?,
            })
        });
        if let Some(totals) = known.optional()? {
            return Ok(totals);
        }
        let row = connection
            .prepare_cached("INSERT INTO traces (trace_id) VALUES (?)")?
            .insert([trace_id])?;
        Ok(Self { row, span_count: 0, helper_count: 0, usage: Usage::default() })
    }

    /// Those of a trace that has just these spans.
    pub fn of(row: i64, spans: &[SpanRecord]) -> Self {
        let helpers = spans.iter().filter(|span| span.helper == Some(span.span_id));
        let mut usage = Usage::default();
        spans.iter().for_each(|span| usage += span.usage());
        Self { row, span_count: spans.len() as i64, helper_count: helpers.count() as u32, usage }
    }

    /// Counts a span that has started, and returns the row for it.
    pub fn start(&mut self, connection: &Connection, span: &SpanRecord) -> Result<i64> {
        let row = spans::rows_of(self.row).start() + self.span_count;
        self.span_count += 1;
        self.helper_count += u32::from(span.helper == Some(span.span_id));
        if span.kind == Kind::Request {
            connection
                .prepare_cached(
                    "UPDATE traces SET root = ?, title = ?, started_at = iif(root, started_at, ?),
                                       status = 'running', ended_at = NULL, warnings = NULL WHERE id = ?",
                )?
                .execute((
                    row,
                    span.summary.as_deref().unwrap_or_default(),
                    span.started_at,
                    self.row,
                ))?;
        }
        Ok(row)
    }

    /// Counts a span that has ended.
    pub fn end(&mut self, connection: &Connection, span: &SpanRecord) -> Result<()> {
        if span.kind == Kind::Request {
            connection
                .prepare_cached("UPDATE traces SET status = ?, ended_at = ? WHERE id = ?")?
                .execute((span.outcome.unwrap_or(RunStatus::Interrupted), span.ended_at, self.row))?;
        }
        self.usage += span.usage();
        Ok(())
    }

    pub fn save(&self, connection: &Connection) -> Result<()> {
        let usage = self.usage;
        let mut update = connection.prepare_cached(
            "UPDATE traces SET span_count = ?, helper_count = ?, input_tokens = ?, output_tokens = ?,
                               cost_usd = ?, unreported_calls = ?, estimated_tokens = ?,
                               unpriced_calls = ? WHERE id = ?",
        )?;
        update.execute(params![
            self.span_count,
            self.helper_count,
            usage.input_tokens,
            usage.output_tokens,
            usage.cost_usd,
            usage.unreported_calls,
            usage.estimated_tokens,
            usage.unpriced_calls,
            self.row
        ])?;
        Ok(())
    }
}

/// Which traces to list. Each field that is set narrows the list.
#[derive(Default)]
pub struct TraceFilter {
    /// The list starts behind this one.
    pub before: Option<TraceId>,
    pub since: Option<i64>,
    pub status: Option<RunStatus>,
    pub origin: Option<Origin>,
    pub has_warnings: bool,
    /// It has ended, and its warnings have not been counted.
    pub is_uncounted: bool,
}

impl Store {
    /// Takes a trace's id for a request. Returns false if the store has that trace already.
    pub fn claim_trace(&self, trace_id: TraceId) -> Result<bool> {
        Ok(self
            .connect()?
            .execute("INSERT OR IGNORE INTO traces (trace_id) VALUES (?)", [trace_id])?
            > 0)
    }

    /// Keeps a trace's count of warnings, unless the trace has gone on since.
    pub fn keep_warnings(&self, trace: &TraceSummary) -> Result<()> {
        let update = "UPDATE traces SET warnings = ? WHERE trace_id = ? AND span_count = ?";
        self.connect()?.execute(update, (trace.warnings, trace.trace_id, trace.span_count))?;
        Ok(())
    }
}

impl Reader {
    /// Up to `limit` traces, newest first. Clients' chores are listed only when they are asked for.
    pub fn traces(&self, limit: u32, filter: &TraceFilter) -> Result<Vec<TraceSummary>> {
        let TraceFilter { before, since, status, origin, has_warnings, is_uncounted } = *filter;
        let mut select = self.connection.prepare(&format!(
            "{SUMMARIES} WHERE span_count > 0 AND (started_at, id) < (?, ?)
                 AND started_at >= ? AND status = coalesce(?, status) 
                 AND coalesce(origin = ?, origin IS NOT 'chore')
                 AND (NOT ? OR warnings > 0) AND (NOT ? OR warnings IS NULL AND status != 'running')
             ORDER BY started_at DESC, id DESC LIMIT ?"
        ))?;
        let (started_at, id): (i64, i64) = match before {
            Some(trace_id) => self.connection.query_row(
                "SELECT started_at, id FROM traces WHERE id = ?",
                [self.trace_row(trace_id)?],
                |row| row.try_into(),
            )?,
            None => (i64::MAX, 0),
        };
        Ok(select
            .query_map(
                (
                    started_at,
                    id,
                    since.unwrap_or_default(),
                    status,
                    origin,
                    has_warnings,
                    is_uncounted,
                    limit,
                ),
                summary,
            )?
            .collect::<Result<_, _>>()?)
    }

    pub fn trace(&self, trace_id: TraceId) -> Result<TraceSummary> {
        let mut select = self.connection.prepare_cached(&format!("{SUMMARIES} WHERE id = ?"))?;
        Ok(select.query_row([self.trace_row(trace_id)?], summary)?)
    }

    /// When a trace's first span started.
    pub fn trace_start(&self, trace_id: TraceId) -> Result<i64> {
        let select = "SELECT started_at FROM traces WHERE id = ?";
        Ok(self
            .connection
            .prepare_cached(select)?
            .query_row([self.trace_row(trace_id)?], |row| row.get(0))?)
    }

    /// The traces that are running or interrupted and started after `since`, oldest first.
    pub fn unfinished_traces(&self, since: i64) -> Result<Vec<TraceSummary>> {
        let mut select = self.connection.prepare(&format!(
            "{SUMMARIES} WHERE status IN ('running', 'interrupted') AND started_at > ?
             ORDER BY started_at"
        ))?;
        Ok(select.query_map([since], summary)?.collect::<Result<_, _>>()?)
    }

    /// A conversation's traces that are running, or were interrupted without its model being told.
    pub fn loose_ends(&self, id: ConversationId) -> Result<Vec<TraceSummary>> {
        let mut select = self.connection.prepare(&format!(
            "{SUMMARIES} WHERE conversation_id = ?
                 AND (status = 'running' OR status = 'interrupted' AND told IS NOT root)
             ORDER BY started_at"
        ))?;
        Ok(select.query_map([id], summary)?.collect::<Result<_, _>>()?)
    }

    /// Whether another request of a trace's conversation went on after the time `at`.
    pub fn went_on(&self, trace: &TraceSummary, at: i64) -> Result<bool> {
        let select = "SELECT 1 FROM traces WHERE conversation_id = ? AND trace_id != ? AND coalesce(ended_at > ?, 1)";
        Ok(self.connection.prepare_cached(select)?.exists((
            trace.conversation_id,
            trace.trace_id,
            at,
        ))?)
    }

    pub fn is_fork(&self, id: ConversationId) -> Result<bool> {
        let first =
            "SELECT fork_of IS NOT NULL FROM traces WHERE conversation_id = ? ORDER BY started_at";
        Ok(self
            .connection
            .prepare_cached(first)?
            .query_row([id], |row| row.get(0))
            .optional()?
            .unwrap_or_default())
    }

    /// The trace that was last run or imported in a workspace. Unless `any` will do, only one of a conversation.
    pub fn last_trace(&self, workspace: &Path, any: bool) -> Result<TraceId> {
        let newest = self.connection.query_row(
            "SELECT trace_id FROM traces WHERE workspace = ? AND origin != 'chore' AND (? OR origin NOT IN ('fork', 'received'))
             ORDER BY id DESC LIMIT 1",
            (workspace.to_string_lossy(), any),
            |row| row.get(0),
        );
        let advice = "`spanloom traces` lists the traces of every workspace";
        let missing =
            || NotFound(format!("nothing has run in {} yet. {advice}.", workspace.display()));
        Ok(newest.optional()?.ok_or_else(missing)?)
    }

    /// The trace whose id starts with `prefix`.
    pub fn find_trace(&self, prefix: &str) -> Result<TraceId> {
        let range = hex_prefix(prefix).ok_or_else(|| no_trace(prefix))?;
        let mut select = self
            .connection
            .prepare("SELECT trace_id FROM traces WHERE trace_id BETWEEN ? AND ? LIMIT 2")?;
        let found: Vec<_> = select.query_map(range, |row| row.get(0))?.collect::<Result<_, _>>()?;
        Ok(by_prefix(prefix, found)?.ok_or_else(|| no_trace(prefix))?)
    }

    pub(super) fn trace_row(&self, trace_id: TraceId) -> Result<i64> {
        let mut select = self
            .connection
            .prepare_cached("SELECT id, deleted IS NULL FROM traces WHERE trace_id = ?")?;
        match select.query_row([trace_id], |row| row.try_into()).optional()? {
            Some((row, true)) => Ok(row),
            Some(_) => Err(NotFound(format!("trace {trace_id} has been deleted.")).into()),
            None => Err(no_trace(trace_id).into()),
        }
    }

    /// It differs whenever the rows of a trace that has ended do.
    pub(super) fn edition(&self, trace_id: TraceId) -> Result<(i64, i64, i64, Option<i64>)> {
        let select = "SELECT id, span_count, arrivals, due_at FROM traces WHERE id = ?";
        Ok(self.connection.query_row(select, [self.trace_row(trace_id)?], |row| row.try_into())?)
    }

    /// Whether it is there and not deleted.
    pub fn has_trace(&self, trace_id: TraceId) -> Result<bool> {
        let select = "SELECT 1 FROM traces WHERE trace_id = ? AND deleted IS NULL";
        Ok(self.connection.prepare_cached(select)?.exists([trace_id])?)
    }
}

fn summary(row: &Row<'_>) -> rusqlite::Result<TraceSummary> {
    let (started_at, ended_at): (i64, Option<i64>) = (row.get(5)?, row.get(6)?);

    Ok(TraceSummary {
        trace_id: row.get(0)?,
        conversation_id: row.get(1)?,
        workspace: row.get(2)?,
        title: row.get(3)?,
        status: row.get(4)?,
        started_at: timestamp(started_at),
        duration_ms: ended_at.map(|ended_at| millis_between(started_at, ended_at)),
        span_count: row.get(7)?,
        helper_count: row.get(8)?,
        origin: row.get(9)?,
        schedule: row.get(10)?,
        fork_of: row.get(17)?,
        warnings: row.get(18)?,
        usage: usage(row, 11)?,
    })
}

fn usage(row: &Row<'_>, first: usize) -> rusqlite::Result<Usage> {
    Ok(Usage {
        input_tokens: row.get(first)?,
        output_tokens: row.get(first + 1)?,
        cost_usd: row.get(first + 2)?,
        unreported_calls: row.get(first + 3)?,
        estimated_tokens: row.get(first + 4)?,
        unpriced_calls: row.get(first + 5)?,
    })
}

fn no_trace(name: impl Display) -> NotFound {
    NotFound(format!("there is no trace \"{name}\". `spanloom traces` lists them."))
}

/// The bounds of the ids that start with `prefix`, if it is hex.
pub(super) fn hex_prefix(prefix: &str) -> Option<(String, String)> {
    let is_hex = !prefix.is_empty() && prefix.bytes().all(|byte| byte.is_ascii_hexdigit());
    let prefix = prefix.to_lowercase();
    is_hex.then(|| (prefix.clone(), prefix + "g"))
}

//! The index of steps' words. Runs do not pay for it: a search first adds what is new.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, TransactionBehavior::Immediate, named_params};

use super::{Reader, Store, spans};
use crate::types::{Kind, SpanId, SpanRecord, TraceId};

/// Which steps to find. Each field that is set narrows them.
#[derive(Default)]
pub struct Filter {
    pub trace: Option<TraceId>,
    /// Of the step, or how its request, turn or helper ended.
    pub status: Option<String>,
    pub helpers: Option<Vec<SpanId>>,
    /// The name of a profile.
    pub agent: Option<String>,
    pub tool: Option<String>,
    /// Of the step's agent.
    pub model: Option<String>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// The page starts behind this step.
    pub before: Option<(TraceId, SpanId)>,
}

/// Some spans of one trace that the index lacks.
pub struct Unindexed {
    pub spans: Vec<SpanRecord>,
    rows: Vec<i64>,
    pub progress: Progress,
    /// Tombstones in the ledger. After another, the words may be of an erased text.
    erasures: i64,
}

#[derive(Clone, Copy, Default)]
pub struct Progress {
    /// The last row that was looked at.
    last: i64,
    /// The first row that could not be added, since its span has not ended.
    open: Option<i64>,
}

const ERASURES: &str = "SELECT count(*) FROM writes INDEXED BY erasures WHERE kind = 'erasure'";

/// Forgets all that was worked out from the texts, since one of them is erased.
pub fn clear(connection: &Connection) -> Result<()> {
    let clear = "INSERT INTO step_words (step_words) VALUES ('delete-all'); UPDATE traces SET indexed = 0, warnings = NULL";
    Ok(connection.execute_batch(clear)?)
}

impl Reader {
    /// The next `limit` spans to add, behind `after`. `None` when there are no more.
    pub fn unindexed(&self, after: Progress, limit: i64) -> Result<Option<Unindexed>> {
        let connection = &*self.connection;
        let from = after.last + 1;
        let mut next = connection.prepare_cached(
            "SELECT max(?1, (id << 32) + indexed), (id << 32) + span_count FROM traces
             WHERE indexed < span_count AND id >= ?1 >> 32 AND (id << 32) + span_count > ?1 ORDER BY id",
        )?;
        let Some((first, end)) =
            next.query_row([from], |row| <(i64, i64)>::try_from(row)).optional()?
        else {
            return Ok(None);
        };
        let mut batch = Unindexed {
            spans: Vec::new(),
            rows: Vec::new(),
            progress: Progress {
                last: end.min(first + limit) - 1,
                open: after.open.filter(|open| open >> 32 == first >> 32),
            },
            erasures: connection.query_row(ERASURES, [], |row| row.get(0))?,
        };
        let mut lacking = connection.prepare_cached(
            "SELECT id FROM spans WHERE id BETWEEN ? AND ? AND kind != 'iteration'
                AND NOT EXISTS (SELECT 1 FROM step_words WHERE rowid = spans.id)",
        )?;
        for row in lacking.query_map([first, batch.progress.last], |row| row.get(0))? {
            let (row, span) = row
                .map_err(Into::into)
                .and_then(|row| anyhow::Ok((row, spans::get(connection, row)?)))?;
            // A request or helper is found by what it was asked, which it has from its start.
            if span.ended_at.is_some() || matches!(span.kind, Kind::Request | Kind::Agent) {
                batch.rows.push(row);
                batch.spans.push(span);
            } else {
                batch.progress.open.get_or_insert(row);
            }
        }
        Ok(Some(batch))
    }

    /// Calls `take` with each step that has all `words` and fits `filter`, newest first, while it returns true.
    pub fn search(
        &self,
        words: &[String],
        filter: &Filter,
        mut take: impl FnMut(SpanRecord) -> Result<bool>,
    ) -> Result<()> {
        let rows = filter
            .trace
            .map(|id| self.trace_row(id))
            .transpose()?
            .map_or(0..=i64::MAX, spans::rows_of);
        let before = filter
            .before
            .map(|(trace, span)| spans::row_of(&self.connection, self.trace_row(trace)?, span));
        let last = before.transpose()?.map_or(*rows.end(), |row| (row - 1).min(*rows.end()));
        let (from, row, matches) = match words {
            [] => ("spans", "spans.id", ":words = ''"),
            _ => (
                "step_words CROSS JOIN spans ON spans.id = step_words.rowid",
                "step_words.rowid",
                "step_words MATCH :words",
            ),
        };
        let agent = format!("(SELECT attributes FROM spans AS it WHERE it.id = {})", spans::AGENT);
        let mut select = self.connection.prepare(&format!(
            r#"SELECT spans.id FROM {from} WHERE {matches} AND {row} BETWEEN :first AND :last
               AND (:first > 0 OR mark IS NOT 'reused')
               AND kind != 'iteration' AND started_at >= :since AND started_at < :until
               AND (:status IS NULL OR :status IN (status, outcome))
               AND (:helpers IS NULL OR helper IN (SELECT value FROM json_each(:helpers)))
               AND (:tool IS NULL OR name = 'execute_tool ' || :tool)
               AND (:agent IS NULL OR :agent = {agent} ->> '$."gen_ai.agent.name"')
               AND (:model IS NULL OR :model = iif(kind = 'model', attributes, {agent}) ->> '$."gen_ai.request.model"')
               ORDER BY {row} DESC"#
        ))?;
        let words: Vec<_> = words.iter().map(|word| format!("\"{word}\"")).collect();
        let mut found = select.query(named_params! {
            ":words": words.join(" "),
            ":first": rows.start(),
            ":last": last,
            ":since": filter.since.unwrap_or_default(),
            ":until": filter.until.unwrap_or(i64::MAX),
            ":status": filter.status,
            ":helpers": filter.helpers.as_ref().map(serde_json::to_string).transpose()?,
            ":tool": filter.tool,
            ":agent": filter.agent,
            ":model": filter.model,
        })?;
        while let Some(row) = found.next()?
            && take(spans::get(&self.connection, row.get(0)?)?)?
        {}
        Ok(())
    }
}

impl Store {
    /// Returns what adds a batch to the index, given the words of each of its spans.
    pub fn indexer(&self) -> Result<impl FnMut(&Unindexed, &[String]) -> Result<()>> {
        let mut connection = self.connect()?;
        Ok(move |batch: &Unindexed, words: &[String]| {
            let transaction = connection.transaction_with_behavior(Immediate)?;
            let erasures: i64 = transaction.query_row(ERASURES, [], |row| row.get(0))?;
            anyhow::ensure!(
                erasures == batch.erasures,
                "some text was erased during the search. Search again."
            );
            for entry in batch.rows.iter().zip(words) {
                transaction
                    .prepare_cached(
                        "INSERT OR REPLACE INTO step_words (rowid, words) VALUES (?, ?)",
                    )?
                    .execute(entry)?;
            }
            let advance = "UPDATE traces SET indexed = ?1 & 0xffffffff WHERE id = ?1 >> 32";
            transaction
                .execute(advance, [batch.progress.open.unwrap_or(batch.progress.last + 1)])?;
            Ok(transaction.commit()?)
        })
    }
}

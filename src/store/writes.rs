//! Finding writes in the ledger.

use std::collections::HashMap;

use anyhow::{Context, Result};
use rusqlite::{Connection, Params, Row, ToSql, params_from_iter};

use super::{Reader, columns::from_json, contents};
use crate::types::{
    Author, FileVersion, Node, NotFound, SpanId, SpanRecord, TraceId, Write, timestamp,
};

/// Which writes to list. Each field that is set narrows the list.
#[derive(Default)]
pub struct WriteFilter {
    /// The first and the last.
    pub ids: Option<(i64, i64)>,
    pub trace: Option<TraceId>,
    pub helpers: Option<Vec<SpanId>>,
    /// A workspace, and a file or folder in it.
    pub path: Option<(String, String)>,
    pub note: Option<String>,
    /// Part of a target, in any case.
    pub target: Option<String>,
    pub since: Option<i64>,
    pub until: Option<i64>,
    /// Lists those that never reached their target too.
    pub with_abandoned: bool,
    /// Lists only this many, and the newest first.
    pub newest: Option<u32>,
}

impl Reader {
    /// Oldest first.
    pub fn writes(&self, filter: &WriteFilter) -> Result<Vec<Write>> {
        let (mut terms, mut values) =
            (vec!["(? OR standing != 'abandoned')"], vec![&filter.with_abandoned as &dyn ToSql]);
        let helpers = filter.helpers.as_ref().map(serde_json::to_string).transpose()?;
        let mut narrow = |term: &'static str, more| {
            terms.push(term);
            values.extend::<Vec<&dyn ToSql>>(more);
        };
        if let Some((first, last)) = &filter.ids {
            narrow("writes.id BETWEEN ? AND ?", vec![first, last]);
        }
        if let Some(trace) = &filter.trace {
            narrow("writes.trace_id = ?", vec![trace]);
        }
        if let Some(helpers) = &helpers {
            narrow("helper IN (SELECT value FROM json_each(?))", vec![helpers]);
        }
        match &filter.path {
            Some((workspace, path)) if path.is_empty() => narrow("workspace = ?", vec![workspace]),
            Some((workspace, path)) => narrow(
                "workspace = ? AND target >= ? AND target < ? || '0' AND (target = ? OR instr(target, ? || '/') = 1)",
                vec![workspace, path, path, path, path],
            ),
            None => {}
        }
        if let Some(title) = &filter.note {
            let own = "workspace IS NULL AND kind != 'outside' AND target =
                (SELECT target FROM writes WHERE id = (SELECT write FROM notes WHERE title = ?))";
            narrow(own, vec![title]);
        }
        if let Some(part) = &filter.target {
            narrow("instr(lower(target), lower(?))", vec![part]);
        }
        if let Some(since) = &filter.since {
            narrow("at >= ?", vec![since]);
        }
        if let Some(until) = &filter.until {
            narrow("at < ?", vec![until]);
        }
        let newest = filter.newest.map_or_default(|count| format!("DESC LIMIT {count}"));
        let condition = format!("{} ORDER BY writes.id {newest}", terms.join(" AND "));
        select(&self.connection, &condition, params_from_iter(values))
    }

    /// Whether the newest entry of the chain is a write that has no outcome yet.
    pub fn has_open_write(&self) -> Result<bool> {
        let select =
            "SELECT 1 FROM chain WHERE id = (SELECT max(id) FROM chain) AND state = 'intended'";
        Ok(self.connection.prepare_cached(select)?.exists([])?)
    }

    pub fn write(&self, id: i64) -> Result<Write> {
        let missing = || NotFound(format!("there is no write {id}. `spanloom audit` lists them."));
        Ok(select(&self.connection, "writes.id = ?", [id])?.pop().ok_or_else(missing)?)
    }

    /// The writes that changed a file, or with no `workspace` a note, oldest first.
    pub fn versions(&self, workspace: Option<&str>, target: &str) -> Result<Vec<Write>> {
        select(&self.connection, &format!("{VERSIONS} ORDER BY writes.id"), (workspace, target))
    }

    /// Who left a file or note as it is `now`.
    pub fn last_author(
        &self,
        workspace: Option<&str>,
        target: &str,
        now: &FileVersion,
    ) -> Result<String> {
        let latest = format!("{VERSIONS} ORDER BY writes.id DESC LIMIT 1");
        let last = select(&self.connection, &latest, (workspace, target))?.pop();
        let last = last.filter(|write| write.new_hash == now.hash);
        Ok(last.map_or("someone outside Spanloom".into(), |write| {
            format!("{}, in write {},", write.author.name(), write.id)
        }))
    }

    /// A write's target before and after it. `None` if either has been erased.
    pub fn nodes(&self, write: &Write) -> Result<Option<[Option<Node>; 2]>> {
        Ok(self.node(write, false)?.zip(self.node(write, true)?).map(Into::into))
    }

    /// One of those.
    pub fn node(&self, write: &Write, after: bool) -> Result<Option<Option<Node>>> {
        let (hash, mode) = if after {
            (&write.new_hash, write.new_mode)
        } else {
            (&write.old_hash, write.old_mode)
        };
        let Some(hash) = hash else { return Ok(Some(None)) };
        let content = contents::by_hash(&self.connection, hash)
            .with_context(|| format!("the content of write {} is damaged", write.id))?;
        Ok(content.map(|content| Some(Node { mode, content })))
    }

    /// If one command deleted a file and gave another its content, and `write` is either, the other.
    pub fn other_half_of_move(&self, write: &Write) -> Result<Option<Write>> {
        if write.author.tool != "shell" || write.old_hash == write.new_hash {
            return Ok(None);
        }
        let (hash, half) = match &write.new_hash {
            Some(hash) => (Some(hash), "new IS NULL AND old"),
            None => (write.old_hash.as_ref(), "old IS NOT new AND new"),
        };
        let condition = format!(
            "trace_id = ? AND span_id = ? AND kind = 'file' AND standing = 'applied'
             AND {half} = (SELECT id FROM contents WHERE hash = unhex(?) AND size > 0) LIMIT 1"
        );
        Ok(select(
            &self.connection,
            &condition,
            (write.author.trace_id, write.author.span_id, hash),
        )?
        .pop())
    }

    /// The writes that stand undone, each with the write that undid it.
    pub fn undone(&self) -> Result<HashMap<i64, i64>> {
        let undos = "undoes IS NOT NULL AND standing = 'applied' ORDER BY writes.id DESC";
        let mut undone = HashMap::new();
        for undo in select(&self.connection, undos, [])? {
            if !undone.contains_key(&undo.id) {
                for &id in &undo.undoes {
                    undone.entry(id).or_insert(undo.id);
                }
            }
        }
        Ok(undone)
    }

    /// From when to when each command's build output was put under this name.
    pub fn output_times(&self, workspace: &str, target: &str) -> Result<Vec<(i64, i64)>> {
        let mut select = self.connection.prepare_cached(
            "SELECT at, coalesce((SELECT ended_at FROM spans WHERE spans.span_id = writes.span_id), ?3)
             FROM writes WHERE workspace = ?1 AND target = ?2 AND kind = 'output'",
        )?;
        Ok(select
            .query_map((workspace, target, i64::MAX), |row| row.try_into())?
            .collect::<Result<_, _>>()?)
    }

    /// The tool calls that showed a model some version of a write's target since, with its hash.
    pub fn readings(&self, write: &Write) -> Result<Vec<(SpanRecord, String)>> {
        let mut select = self.connection.prepare(
            "SELECT DISTINCT spans.id, file.value ->> 'hash'
             FROM messages, json_each(files) AS file, spans USING (span_id, trace)
             WHERE instr(files, json_quote(?1)) AND file.value ->> 'path' = ?1 AND status = 'ok'
               AND name IN ('execute_tool read_file', 'execute_tool search_files',
                            'execute_tool knowledge_read', 'execute_tool knowledge_search')
               AND ended_at >= (SELECT at FROM writes WHERE id = ?2)
             ORDER BY started_at",
        )?;
        let rows = select.query_and_then((write.place().to_string_lossy(), write.id), |row| {
            Ok((super::spans::get(&self.connection, row.get(0)?)?, row.get(1)?))
        })?;
        rows.collect()
    }
}

const VERSIONS: &str =
    "workspace IS ? AND target = ? AND kind IN ('file', 'note') AND standing = 'applied'";

pub fn select(connection: &Connection, condition: &str, values: impl Params) -> Result<Vec<Write>> {
    // An outside call that has no outcome by the time its span has ended will never get one.
    let mut select = connection.prepare_cached(&format!(
        "SELECT writes.id, at, trace_id, span_id, helper, helper_number, iteration, tool, approval,
                approved_by, kind, action, target, workspace,
                coalesce(
                    (SELECT state FROM chain WHERE write = writes.id AND state != 'intended'),
                    (SELECT 'unknown' FROM spans WHERE spans.span_id = writes.span_id
                                                   AND writes.kind = 'outside' AND ended_at),
                    'intended') AS standing,
                (SELECT lower(hex(hash)) FROM contents WHERE id = old),
                (SELECT lower(hex(hash)) FROM contents WHERE id = new),
                old_mode, new_mode, undoes, folder, holder
         FROM writes WHERE {condition}"
    ))?;
    select.query_and_then(values, from_row)?.collect()
}

pub fn from_row(row: &Row<'_>) -> Result<Write> {
    Ok(Write {
        id: row.get(0)?,
        at: timestamp(row.get(1)?),
        author: Author {
            trace_id: row.get(2)?,
            span_id: row.get(3)?,
            helper: row.get(4)?,
            helper_number: row.get(5)?,
            holder: row.get(21)?,
            iteration: row.get(6)?,
            tool: row.get(7)?,
            approval: row.get(8)?,
            approved_by: row.get(9)?,
        },
        kind: row.get(10)?,
        action: row.get(11)?,
        target: row.get(12)?,
        workspace: row.get(13)?,
        state: row.get(14)?,
        old_hash: row.get(15)?,
        new_hash: row.get(16)?,
        old_mode: row.get(17)?,
        new_mode: row.get(18)?,
        folder: row.get(20)?,
        undoes: from_json(row.get_ref(19)?.as_str_or_null()?)?,
    })
}

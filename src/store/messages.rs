//! The `messages` table.

use anyhow::Result;
use rusqlite::{Connection, params};

use super::{
    Reader,
    columns::{from_json, to_json},
    contents::{self, ContentWriter},
};
use crate::types::{Body, FileVersion, Message, MessageId, SpanId, mask::masked};

pub fn insert(
    connection: &Connection,
    contents: &mut ContentWriter,
    trace: i64,
    message: &Message,
) -> Result<()> {
    let body = &message.body;
    let mut put = |text: &str| contents.put(connection, text);
    let mut insert = connection.prepare_cached(
        "INSERT INTO messages (id, parent, root, trace, span_id, source, role, call_id,
                               text, reasoning, calls, tools, opaque, framing, reports, files, quotes)
         VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
    )?;
    insert.execute(params![
        message.id,
        message.parent,
        message.root,
        trace,
        message.span_id,
        body.source,
        body.role,
        body.call_id,
        put(&body.text)?,
        put(&body.reasoning)?,
        put(&to_json(&body.calls, body.calls.is_empty())?.unwrap_or_default())?,
        put(&to_json(&body.tools, body.tools.is_empty())?.unwrap_or_default())?,
        put(&to_json(&body.opaque, body.opaque.is_none())?.unwrap_or_default())?,
        to_json(&body.framing, body.framing.is_empty())?,
        body.reports,
        to_json(&body.files, body.files.is_empty())?,
        to_json(&body.quotes, body.quotes.is_empty())?,
    ])?;
    Ok(())
}

impl Reader {
    /// `None` if there is no `id`, or if the message's process died before storing it.
    pub fn message(&self, id: impl Into<Option<MessageId>>) -> Result<Option<Message>> {
        let Some(id) = id.into() else { return Ok(None) };
        let mut select = self.connection.prepare_cached(
            "SELECT parent, messages.root, trace_id, span_id, source, role, call_id,
                    text, reasoning, calls, tools, opaque, framing, reports, files, quotes
             FROM messages JOIN traces ON traces.id = trace WHERE messages.id = ?",
        )?;
        let mut rows = select.query([id])?;
        let Some(row) = rows.next()? else { return Ok(None) };
        let content = |column: usize| {
            row.get::<_, Option<i64>>(column)?
                .map(|id| {
                    contents::get(&self.connection, id)
                        .map(|text| if self.masks_keys.get() { masked(text) } else { text })
                })
                .transpose()
        };
        Ok(Some(Message {
            id,
            parent: row.get(0)?,
            root: row.get(1)?,
            trace_id: row.get(2)?,
            span_id: row.get(3)?,
            body: Body {
                source: row.get(4)?,
                role: row.get(5)?,
                call_id: row.get(6)?,
                text: content(7)?.unwrap_or_default(),
                reasoning: content(8)?.unwrap_or_default(),
                calls: from_json(content(9)?.as_deref())?,
                tools: from_json(content(10)?.as_deref())?,
                opaque: from_json(content(11)?.as_deref())?,
                framing: from_json(row.get_ref(12)?.as_str_or_null()?)?,
                reports: row.get(13)?,
                files: from_json(row.get_ref(14)?.as_str_or_null()?)?,
                quotes: from_json(row.get_ref(15)?.as_str_or_null()?)?,
            },
        }))
    }

    /// The files and notes that a message shows.
    pub fn files_of(&self, id: MessageId) -> Result<Vec<FileVersion>> {
        let mut select =
            self.connection.prepare_cached("SELECT max(files) FROM messages WHERE id = ?")?;
        Ok(from_json(select.query_row([id], |row| row.get::<_, Option<String>>(0))?.as_deref())?)
    }

    /// The messages from the root to `newest`.
    pub fn branch(&self, newest: MessageId) -> Result<Vec<Message>> {
        let mut messages: Vec<Message> = self.ancestry(Some(newest)).collect::<Result<_>>()?;
        messages.reverse();
        let is_whole = messages.first().is_some_and(|first| first.id == first.root);
        anyhow::ensure!(
            is_whole,
            "the store lacks part of the history before message {}",
            newest.0
        );
        Ok(messages)
    }

    /// The first message that put a helper's result into a history.
    pub fn delivery(&self, helper: SpanId) -> Result<Option<MessageId>> {
        let select = "SELECT min(id) FROM messages WHERE reports = ?";
        Ok(self.connection.prepare_cached(select)?.query_row([helper], |row| row.get(0))?)
    }

    /// The messages from `newest` back to its root, or to the first gap.
    pub fn ancestry(&self, newest: Option<MessageId>) -> impl Iterator<Item = Result<Message>> {
        let mut next = newest;
        std::iter::from_fn(move || {
            let message = self.message(next.take()).transpose()?;
            next = message.as_ref().ok().and_then(|message| message.parent);
            Some(message)
        })
    }
}

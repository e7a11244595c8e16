//! The knowledge base. A note's versions are its writes in the ledger; these tables find the latest.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row};
use serde::Serialize;

use super::{Reader, contents, words};
use crate::types::{Conflict, timestamp};

const NOTES: &str = "SELECT target, writes.id, at, new FROM notes JOIN writes ON writes.id = write";
/// How much more a word counts in the title than in the text.
const TITLE_WEIGHT: f64 = 5.0;

#[derive(Serialize)]
pub struct Note {
    pub title: String,
    /// The write that made this version.
    pub write: i64,
    pub updated_at: String,
    #[serde(skip)]
    content: Option<i64>,
}

/// Makes the write `id`, if it is a note's, that note's latest version.
pub fn index(connection: &Connection, id: i64) -> Result<()> {
    let mut select = connection
        .prepare_cached("SELECT target, new FROM writes WHERE id = ? AND kind = 'note'")?;
    let found = select.query_row([id], |row| <(String, Option<i64>)>::try_from(row)).optional()?;
    let Some((title, content)) = found else { return Ok(()) };
    let forget = "DELETE FROM note_words WHERE rowid = (SELECT write FROM notes WHERE title = ?)";
    connection.prepare_cached(forget)?.execute([&title])?;
    let point = "INSERT OR REPLACE INTO notes (title, write) VALUES (?, ?)";
    connection.prepare_cached(point)?.execute((&title, id))?;
    if let Some(content) = content {
        let text = words::spaced(&contents::get(connection, content)?);
        let add = "INSERT INTO note_words (rowid, title, text) VALUES (?, ?, ?)";
        connection.prepare_cached(add)?.execute((id, words::spaced(&title), text))?;
    }
    Ok(())
}

/// Readies a content to be erased. It must be no note's present text, since a note has no other copy.
pub fn release(connection: &Connection, content: i64) -> Result<()> {
    let holder =
        connection.query_row(&format!("{NOTES} WHERE new = ?"), [content], from_row).optional()?;
    if let Some(Note { title, .. }) = holder {
        return Err(Conflict(format!(
            "that is the present text of the note {title:?}. Undo, replace or remove it first."
        ))
        .into());
    }
    // The words of earlier versions stay in the index's pages until this.
    Ok(connection.execute_batch("INSERT INTO note_words (note_words) VALUES ('optimize')")?)
}

impl Reader {
    /// The note of this title, whatever its case. One that was deleted keeps its title, and has no text.
    pub fn note(&self, title: &str) -> Result<Option<Note>> {
        let mut select = self.connection.prepare_cached(&format!("{NOTES} WHERE title = ?"))?;
        Ok(select.query_row([title], from_row).optional()?)
    }

    pub fn text_of(&self, note: &Note) -> Result<Option<String>> {
        note.content.map(|id| contents::get(&self.connection, id)).transpose()
    }

    /// By title.
    pub fn notes(&self) -> Result<Vec<Note>> {
        let mut select = self.connection.prepare(&format!("{NOTES} WHERE new ORDER BY title"))?;
        Ok(select.query_map([], from_row)?.collect::<Result<_, _>>()?)
    }

    /// The best `limit` notes that hold one of `terms` and whose title `is_wanted`.
    pub fn search_notes(
        &self,
        terms: &[String],
        limit: usize,
        is_wanted: impl Fn(&str) -> bool,
    ) -> Result<Vec<Note>> {
        // A longer word may be the start of one, as in iPhone15.
        let phrase = |term: &String| {
            format!(
                "\"{term}\"{}",
                if term.len() > 4 && term.bytes().all(|it| it.is_ascii_alphabetic()) {
                    "*"
                } else {
                    ""
                }
            )
        };
        let phrases: Vec<_> = terms.iter().map(phrase).collect();
        if phrases.is_empty() {
            return Ok(Vec::new());
        }
        let mut select = self.connection.prepare_cached(&format!(
            "SELECT target, writes.id, at, new FROM note_words JOIN writes ON writes.id = note_words.rowid
             WHERE note_words MATCH ? AND rank MATCH 'bm25({TITLE_WEIGHT}, 1)' ORDER BY rank"
        ))?;
        let found = select.query_map([phrases.join(" OR ")], from_row)?;
        let wanted = found.filter(|note| note.as_ref().map_or(true, |note| is_wanted(&note.title)));
        Ok(wanted.take(limit).collect::<Result<_, _>>()?)
    }
}

fn from_row(row: &Row<'_>) -> rusqlite::Result<Note> {
    let updated_at = timestamp(row.get(2)?);
    Ok(Note { title: row.get(0)?, write: row.get(1)?, updated_at, content: row.get(3)? })
}

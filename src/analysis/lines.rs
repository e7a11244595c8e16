//! Which write each line of a file or note comes from.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use similar::{ChangeTag, TextDiff};

use crate::{
    store::Reader,
    types::{
        Node, Write,
        text_file::{DIFF_TIME, TextFile},
    },
};

#[derive(Serialize)]
pub struct Line {
    pub line: usize,
    pub text: String,
    /// Null for an outside edit: a line that is not from the ledger.
    pub write: Option<i64>,
    pub outside: bool,
    #[serde(flatten)]
    pub author: Option<crate::types::Author>,
}

/// A text, as writes and outside edits change it.
#[derive(Default)]
pub struct Lines {
    texts: Vec<String>,
    writes: Vec<Option<i64>>,
    /// Where the lines came from that writes took out, for when an undo brings them back.
    removed: HashMap<String, Option<i64>>,
}

impl Lines {
    /// Goes on to the text that `write` left.
    pub fn follow(&mut self, reader: &Reader, write: &Write) -> Result<()> {
        if let Some([old, new]) = reader.nodes(write)? {
            self.change_to(&text_of(old.as_ref()), None);
            self.change_to(&text_of(new.as_ref()), Some(write));
        }
        Ok(())
    }

    pub fn has_line_of(&self, write: &Write) -> bool {
        self.writes.contains(&Some(write.id))
    }

    fn change_to(&mut self, text: &str, write: Option<&Write>) {
        let (before, after): (Vec<&str>, Vec<&str>) =
            (self.texts.iter().map(String::as_str).collect(), text.lines().collect());
        if before == after {
            return;
        }
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&before, &after);
        let (mut writes, mut removed) = (Vec::with_capacity(after.len()), Vec::new());
        for change in diff.iter_all_changes() {
            let earlier = change.old_index().and_then(|index| self.writes[index]);
            let restored = write
                .filter(|it| !it.undoes.is_empty())
                .and_then(|_| self.removed.get(change.value()));
            match change.tag() {
                ChangeTag::Equal => writes.push(earlier),
                ChangeTag::Insert => {
                    writes.push(restored.copied().unwrap_or(write.map(|it| it.id)))
                }
                ChangeTag::Delete => removed.push((change.value().to_owned(), earlier)),
            }
        }
        self.removed.extend(removed);
        (self.texts, self.writes) = (after.into_iter().map(String::from).collect(), writes);
    }
}

/// The lines of `now`, which is what the target of `versions` holds today.
pub fn lines(reader: &Reader, versions: &[Write], now: &str) -> Result<Vec<Line>> {
    let mut lines = Lines::default();
    versions.iter().try_for_each(|write| lines.follow(reader, write))?;
    lines.change_to(now, None);
    let authors: HashMap<_, _> = versions.iter().map(|write| (write.id, &write.author)).collect();
    let describe = |(index, (text, write)): (usize, (String, Option<i64>))| {
        let author = write.map(|id| authors[&id].clone());
        Line { line: index + 1, text, write, outside: write.is_none(), author }
    };
    Ok(lines.texts.into_iter().zip(lines.writes).enumerate().map(describe).collect())
}

/// Empty for what is not text.
pub(super) fn text_of(node: Option<&Node>) -> String {
    node.and_then(|node| TextFile::decode(&node.content))
        .map(|file| file.text().into())
        .unwrap_or_default()
}

//! Which write each line of a file or note comes from.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;
use similar::{DiffTag, TextDiff};

use super::matching::{Needle, Text};
use crate::{
    store::Reader,
    types::{
        Author, Node, NotFound, Write, hash_of,
        text_file::{DIFF_TIME, TextFile},
    },
};

#[derive(Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Line {
    pub line: usize,
    pub text: String,
    /// Null for an outside edit: a line that is not from the ledger.
    pub write: Option<i64>,
    pub outside: bool,
    /// That write's content is erased, so the line may be from a later change.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub in_doubt: bool,
    #[serde(flatten)]
    #[cfg_attr(test, ts(skip))]
    pub author: Option<Author>,
}

/// A line's write. `None` for an outside edit.
type Source = Option<i64>;

/// A text, as writes and outside edits change it.
#[derive(Default)]
pub(super) struct Lines<'a> {
    texts: Vec<String>,
    sources: Vec<Source>,
    /// With this, a line that is reworded keeps its source for as long as it holds the needle.
    needle: Option<&'a Needle>,
    /// For when an undo brings them back: single lines, and whole versions by their hash.
    removed: HashMap<String, Source>,
    restorable: HashMap<String, Option<Vec<Source>>>,
    erased: HashSet<i64>,
    /// The erased write that has changed the text in some way that is not known yet.
    unseen: Source,
}

impl<'a> Lines<'a> {
    pub fn new(versions: &[Write], needle: Option<&'a Needle>) -> Self {
        let restored =
            versions.iter().filter(|it| !it.undoes.is_empty()).flat_map(|it| it.new_hash.clone());
        Self { needle, restorable: restored.map(|hash| (hash, None)).collect(), ..Self::default() }
    }

    /// Goes on to the text that `write` left.
    pub fn follow(&mut self, reader: &Reader, write: &Write) -> Result<()> {
        if let Some(old) = reader.node(write, false)? {
            self.change_to(&text_of(old.as_ref()), None);
            let hash = old.map_or_default(|old| hash_of(&old.content));
            self.restorable.entry(hash).and_modify(|sources| *sources = Some(self.sources.clone()));
        }
        let Some(new) = reader.node(write, true)? else {
            self.erased.insert(write.id);
            self.unseen.get_or_insert(write.id);
            return Ok(());
        };
        self.change_to(&text_of(new.as_ref()), Some(write));
        let restored = write.new_hash.as_ref().and_then(|hash| self.restorable.get(hash)?.clone());
        self.sources = restored
            .filter(|_| !write.undoes.is_empty())
            .unwrap_or(std::mem::take(&mut self.sources));
        Ok(())
    }

    pub fn has_line_of(&self, write: &Write) -> bool {
        self.sources.contains(&Some(write.id))
    }

    fn change_to(&mut self, text: &str, write: Option<&Write>) {
        let new = self.unseen.take().or(write.map(|write| write.id));
        let (before, after): (Vec<&str>, Vec<&str>) =
            (self.texts.iter().map(String::as_str).collect(), text.lines().collect());
        if before == after {
            return;
        }
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(&before, &after);
        let changed = diff.ops().iter().filter(|operation| operation.tag() != DiffTag::Equal);
        let gone = changed.flat_map(|operation| operation.old_range());
        let mut moved: HashMap<_, _> =
            gone.map(|index| (before[index].to_owned(), self.sources[index])).collect();
        let holds = |line: &str| self.needle.is_some_and(|needle| needle.is_in(line));
        let mut sources = Vec::with_capacity(after.len());
        for operation in diff.ops() {
            if operation.tag() == DiffTag::Equal {
                sources.extend(&self.sources[operation.old_range()]);
                continue;
            }
            let mut reworded = operation.old_range().filter(|&index| holds(before[index]));
            for line in &after[operation.new_range()] {
                let kept = moved
                    .remove(*line)
                    .or_else(|| Some(self.sources[holds(line).then(|| reworded.next())??]));
                let restored = write
                    .filter(|it| !it.undoes.is_empty())
                    .and_then(|_| self.removed.get(*line).copied());
                sources.push(kept.or(restored).unwrap_or(new));
            }
        }
        self.removed.extend(moved);
        (self.texts, self.sources) = (after.into_iter().map(String::from).collect(), sources);
    }
}

/// The writes behind what a file, or with no `workspace` a note, holds: oldest first, and under its
/// earlier names if a command moved it. With `until`, behind what it held at that time.
pub fn history(
    reader: &Reader,
    workspace: Option<&str>,
    target: &str,
    until: Option<&str>,
) -> Result<Vec<Write>> {
    let (mut history, mut pending) = (Vec::new(), reader.versions(workspace, target)?);
    pending.retain(|write| until.is_none_or(|until| *write.at <= *until));
    while let Some(write) = pending.pop() {
        match reader.other_half_of_move(&write)?.filter(|_| write.new_hash.is_some()) {
            Some(removal) => {
                pending = reader.versions(workspace, &removal.target)?;
                pending.retain(|earlier| earlier.id < removal.id);
            }
            None => history.push(write),
        }
    }
    history.reverse();
    Ok(history)
}

/// A file or note as the ledger last had it.
#[derive(Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Version {
    /// The write that left it so.
    pub write: i64,
    /// False if it has been deleted or changed since.
    pub is_current: bool,
    pub lines: Vec<Line>,
}

/// The newest version of a write's target that had any content.
pub fn newest_version(reader: &Reader, write: &Write) -> Result<Version> {
    let mut history = history(reader, write.workspace.as_deref(), &write.target, None)?;
    let is_gone = history.last().is_some_and(|last| last.new_hash.is_none());
    history
        .truncate(history.iter().rposition(|it| it.new_hash.is_some()).map_or(0, |last| last + 1));
    let last = history
        .last()
        .ok_or_else(|| NotFound(format!("the ledger has no version of {}.", write.target)))?;
    let on_disk = || {
        std::fs::metadata(write.place())
            .is_ok_and(|it| it.is_file())
            .then(|| std::fs::read(write.place()).ok())?
    };
    let is_current = !is_gone
        && (write.workspace.is_none() || on_disk().map(|it| hash_of(&it)) == last.new_hash);
    let text = text_of(reader.node(last, true)?.flatten().as_ref());
    Ok(Version { write: last.id, is_current, lines: lines(reader, &history, &text)? })
}

/// The lines of `now`, which is what `history` has led to.
pub fn lines(reader: &Reader, history: &[Write], now: &str) -> Result<Vec<Line>> {
    trace(reader, history, now, None)
}

/// Those of them that hold `needle`, each with the write that brought the needle to it.
pub(super) fn holding(
    reader: &Reader,
    history: &[Write],
    now: &str,
    needle: &Needle,
) -> Result<Vec<Line>> {
    let hits = needle.find_all(&Text::new(now));
    let line_of = |at: usize| 1 + now[..at].matches('\n').count();
    let held: HashSet<_> = hits
        .iter()
        .filter(|hit| hit.is_sure())
        .flat_map(|hit| line_of(hit.range.start)..=line_of(hit.range.end))
        .collect();
    let mut lines =
        if held.is_empty() { Vec::new() } else { trace(reader, history, now, Some(needle))? };
    lines.retain(|line| held.contains(&line.line) && !line.text.trim().is_empty());
    Ok(lines)
}

fn trace(
    reader: &Reader,
    history: &[Write],
    now: &str,
    needle: Option<&Needle>,
) -> Result<Vec<Line>> {
    let mut lines = Lines::new(history, needle);
    history.iter().try_for_each(|write| lines.follow(reader, write))?;
    lines.change_to(now, None);
    let authors: HashMap<_, _> = history.iter().map(|write| (write.id, &write.author)).collect();
    let describe = |(index, (text, write)): (usize, (String, Source))| {
        let (author, in_doubt) = (
            write.map(|id| authors[&id].clone()),
            write.is_some_and(|id| lines.erased.contains(&id)),
        );
        Line { line: index + 1, text, write, outside: write.is_none(), in_doubt, author }
    };
    Ok(lines.texts.into_iter().zip(lines.sources).enumerate().map(describe).collect())
}

/// Empty for what is not text.
pub(super) fn text_of(node: Option<&Node>) -> String {
    let file = node.and_then(|node| TextFile::decode(&node.content));
    file.map_or_default(|file| file.text().into())
}

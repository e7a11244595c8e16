//! Taking writes back, and keeping what others have changed since.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    path::Path,
};

use anyhow::{Context, Result};
use serde::Serialize;

use super::{Pen, disk, merge::merge};
use crate::{
    store::Reader,
    types::{
        Action, Author, Change, FILE, FOLDER, Node, Write, WriteKind, WriteState,
        text_file::TextFile,
    },
};

/// What `spanloom undo --json` prints.
#[derive(Default, PartialEq, Serialize)]
pub struct Undo {
    pub changes: Vec<Reversal>,
    /// If there is one, nothing is changed.
    pub conflicts: Vec<Remark>,
    pub skipped: Vec<Remark>,
    pub not_undoable: Vec<Remark>,
}

#[derive(PartialEq, Serialize)]
pub struct Reversal {
    /// Its own id in the ledger, once it is made.
    pub id: Option<i64>,
    pub undoes: Vec<i64>,
    pub kind: WriteKind,
    pub action: Action,
    pub workspace: Option<String>,
    pub target: String,
    pub diff: String,
}

#[derive(PartialEq, Serialize)]
pub struct Remark {
    pub write: Option<i64>,
    pub target: String,
    pub reason: String,
}

pub struct UndoPlan {
    pub report: Undo,
    changes: Vec<Change>,
}

impl Remark {
    fn on(write: &Write, reason: impl Into<String>) -> Self {
        Self { write: Some(write.id), target: write.target.clone(), reason: reason.into() }
    }
}

impl UndoPlan {
    /// What it would take, as things stand, to undo `writes`, which are oldest first.
    pub fn new(pen: &Pen<'_>, writes: &[Write]) -> Result<Self> {
        let (reader, mut report) = (pen.reader(), Undo::default());
        let (undone, mut targets) = (reader.undone()?, BTreeMap::<_, Vec<&Write>>::new());
        for write in writes {
            let obstacle = match write.kind {
                WriteKind::Outside => Some("it was made outside Spanloom"),
                WriteKind::Output => Some("it is build output, of which only a summary was kept"),
                WriteKind::Erasure => Some("erased content is gone"),
                _ => (write.state != WriteState::Applied).then_some("a crash left it in doubt"),
            };
            match (obstacle, undone.get(&write.id)) {
                (Some(reason), _) => report.not_undoable.push(Remark::on(write, reason)),
                (_, Some(by)) => {
                    report.skipped.push(Remark::on(write, format!("write {by} undid it")))
                }
                _ => targets.entry((&write.workspace, &write.target)).or_default().push(write),
            }
        }
        let mut changes = Vec::new();
        for writes in targets.values() {
            match reverse(reader, writes, &undone)? {
                Ok(change) if change.old != change.new => changes.push(change),
                Ok(change) => {
                    let reason = if change.old.is_some() {
                        "it is as it was before"
                    } else {
                        "it no longer exists"
                    };
                    report.skipped.extend(writes.iter().map(|write| Remark::on(write, reason)))
                }
                Err(conflict) => report.conflicts.push(conflict),
            }
        }
        changes.extend(made_folders(reader, &changes)?);
        let changes = disk::arrange(changes).unwrap_or_else(|reason| {
            report.conflicts.push(Remark { write: None, target: String::new(), reason });
            Vec::new()
        });
        report.changes.extend(changes.iter().map(|change| Reversal {
            id: None,
            undoes: change.undoes.clone(),
            kind: change.kind,
            action: change.action(),
            workspace: change.workspace.clone(),
            target: change.target.clone(),
            diff: change.diff(),
        }));
        Ok(Self { report, changes })
    }

    /// Makes the changes, unless there is a conflict. If one of them fails, this says why.
    pub fn carry_out(&mut self, pen: &mut Pen<'_>) -> Result<Option<String>> {
        if !self.report.conflicts.is_empty() || self.changes.is_empty() {
            return Ok(None);
        }
        let made = pen.apply(&Author::operator("undo"), &self.changes)?;
        self.report.changes.iter_mut().zip(made.ids).for_each(|(change, id)| change.id = Some(id));
        Ok(made.fault)
    }
}

/// The one change that takes back these writes to one target.
fn reverse(
    reader: &Reader,
    writes: &[&Write],
    undone: &HashMap<i64, i64>,
) -> Result<Result<Change, Remark>> {
    let (workspace, target) = (writes[0].workspace.as_deref(), &writes[0].target);
    let now = match workspace {
        Some(workspace) => {
            match disk::open(workspace).and_then(|dir| disk::read(&dir, target.as_ref())) {
                Ok(node) => node,
                Err(error) => {
                    return Ok(Err(Remark::on(
                        writes[0],
                        format!("cannot read it in {workspace}: {error}"),
                    )));
                }
            }
        }
        None => reader
            .text_of(&reader.note(target)?.context("the store lacks a note")?)?
            .map(Node::text),
    };
    let versions = reader.versions(workspace, target)?;
    if let Some(last) =
        versions.last().filter(|last| now.is_none() && writes.iter().all(|it| it.id != last.id))
        && let Some(Write { id, target, .. }) =
            reader.other_half_of_move(last)?.filter(|it| !undone.contains_key(&it.id))
    {
        let reason = format!("it has been moved to {target} since, in writes {} and {id}", last.id);
        return Ok(Err(Remark::on(writes[0], reason)));
    }

    let mut change = Change::new(workspace, target, now.clone(), now);
    for write in writes.iter().rev() {
        let Some(mut nodes) = reader.nodes(write)? else {
            return Ok(Err(Remark::on(write, "its content has been erased")));
        };
        // Earlier writes that were undone since are taken out of both versions. Otherwise the undoing
        // of one could pass for this one's, where both added the same line.
        let was_undone_since =
            |it: &&Write| it.id < write.id && undone.get(&it.id).is_some_and(|by| *by > write.id);
        for earlier in versions.iter().rev().filter(was_undone_since) {
            let Some([old, new]) = reader.nodes(earlier)? else { continue };
            if let [Ok(before), Ok(after)] =
                nodes.clone().map(|node| revert(node, old.clone(), new.clone()))
                && before != after
            {
                nodes = [before, after];
            }
        }
        let [old, new] = nodes;
        change.undoes.insert(0, write.id);
        change.new = match revert(change.new.take(), old, new) {
            Ok(node) => node,
            Err(what) => {
                let who =
                    reader.last_author(workspace, target, &change.version(change.old.as_ref()))?;
                let reason =
                    format!("{what} since. The latest change is by {}", who.trim_end_matches(','));
                return Ok(Err(Remark::on(write, reason)));
            }
        };
    }
    Ok(Ok(change))
}

/// `now`, without the change from `old` to `new`. The error says what has happened to it.
fn revert(now: Option<Node>, old: Option<Node>, new: Option<Node>) -> Result<Option<Node>, String> {
    let is_like = |node: &Option<Node>| {
        let essence = |node: &Option<Node>| {
            node.as_ref().map(|node| (node.form(), blake3::hash(&node.content)))
        };
        essence(node) == essence(&now)
    };
    let (is_as_written, is_as_before) = (is_like(&new), is_like(&old));
    match (now, old, new) {
        (Some(now), Some(old), Some(new))
            if now.form() == old.form() && old.form() == new.form() =>
        {
            let mode = if now.mode == new.mode { old.mode } else { now.mode };
            let content = match () {
                () if is_as_written => old.content,
                () if is_as_before || old.content == new.content => now.content,
                () => merge_texts(&now, &old, &new)?,
            };
            Ok(Some(Node { mode, content }))
        }
        (_, old, _) if is_as_written => Ok(old),
        (now, ..) if is_as_before => Ok(now),
        (None, ..) => Err("it has been deleted".into()),
        (_, _, None) => Err("it has been created again".into()),
        _ => Err("it has been changed".into()),
    }
}

fn merge_texts(now: &Node, old: &Node, new: &Node) -> Result<Vec<u8>, String> {
    let texts =
        [now, old, new].map(|node| TextFile::decode(&node.content).filter(|_| node.form() == FILE));
    let [Some(now), Some(old), Some(new)] = texts else {
        return Err("it is not text, and has been changed".into());
    };
    let merged = merge(&new.text(), &now.text(), &old.text());
    // A write that changed the encoding or the line ends loses those too.
    let style = if old.text() == new.text() { &old } else { &now };
    merged.map(|text| style.encode(&text)).map_err(|line| format!("line {line} has been changed"))
}

/// The removal of each folder that was made for some write, and holds a file that is to go.
fn made_folders(reader: &Reader, changes: &[Change]) -> Result<Vec<Change>> {
    let mut folders = BTreeSet::new();
    for change in changes.iter().filter(|change| change.new.is_none()) {
        let above = Path::new(&change.target).ancestors().skip(1).filter_map(Path::to_str);
        folders.extend(above.filter_map(|folder| Some((change.workspace.as_deref()?, folder))));
    }
    for change in changes {
        folders.remove(&(change.workspace.as_deref().unwrap_or_default(), &change.target));
    }
    let mut removals = Vec::new();
    for (workspace, folder) in folders {
        if reader.was_made(workspace, folder)?
            && let Some(node) = disk::read(&disk::open(workspace)?, folder.as_ref())?
            && node.form() == FOLDER
        {
            removals.push(Change::new(Some(workspace), folder, Some(node), None));
        }
    }
    Ok(removals)
}

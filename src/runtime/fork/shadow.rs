//! The files and notes as a fork sees them: without the original's writes that it has not reused,
//! and with its own proposals.

use std::{
    collections::{BTreeMap, HashMap},
    path::{Path, PathBuf},
    sync::{Mutex, MutexGuard},
};

use crate::{
    runtime::{approvals::Caller, writes},
    store::{Entry, Reader},
    telemetry::names,
    tools::ToolError,
    types::{Change, FILE, FileVersion, Mark, Node, Write, hash_of},
};

/// Only places that either run wrote are in it. The others are as they are on the disk.
pub struct Shadow(Mutex<BTreeMap<PathBuf, Version>>);

pub struct StandIn {
    /// A path in the workspace, or a title.
    pub target: String,
    pub node: Option<Node>,
}

#[derive(Clone)]
struct Version {
    target: String,
    /// `None` if nothing is there.
    hash: Option<String>,
    mode: Option<u32>,
    /// It is overruled only by a write that comes later.
    order: Option<usize>,
}

impl Shadow {
    /// As things were before `writes`.
    pub(super) fn before(writes: &[Write]) -> Self {
        let found = writes.iter().rev().filter(|write| write.kind.has_versions());
        let version = |it: &Write| {
            (
                it.place(),
                Version {
                    target: it.target.clone(),
                    hash: it.old_hash.clone(),
                    mode: it.old_mode,
                    order: None,
                },
            )
        };
        Self(Mutex::new(found.map(version).collect()))
    }

    pub(super) fn redo(&self, order: usize, write: &Write) {
        let version = Version {
            target: write.target.clone(),
            hash: write.new_hash.clone(),
            mode: write.new_mode,
            order: Some(order),
        };
        let mut versions = self.versions();
        let known = versions
            .get_mut(&write.place())
            .filter(|known| known.order < version.order || known.hash == write.old_hash);
        known.into_iter().for_each(|known| *known = version.clone());
    }

    /// Records changes as proposals of a call, and sees them as made.
    pub fn propose(&self, caller: &Caller<'_>, changes: Vec<Change>) {
        let done: Vec<_> =
            changes.iter().map(|it| (it.kind, it.action(), it.target.clone())).collect();
        writes::note(caller, None, None, done);
        for change in changes {
            caller.span.set(names::MARK, Mark::Proposed.as_str());
            let (hash, mode) = (
                change.new.as_ref().map(|it| hash_of(&it.content)),
                change.new.as_ref().and_then(|it| it.mode),
            );
            let version = (
                change.version(None).path,
                Version { target: change.target.clone(), hash, mode, order: Some(usize::MAX) },
            );
            self.versions().extend(change.kind.has_versions().then_some(version));
            caller
                .agent
                .shared()
                .recorder
                .record(Entry::Proposal(caller.author(), Box::new(change)));
        }
    }

    /// Takes a file or note to have held what a corrected read of all of it says.
    pub(super) fn assume(&self, file: &FileVersion, target: &str) {
        let mode = file.path.is_absolute().then_some(FILE | 0o644);
        let version = Version {
            target: target.into(),
            hash: file.hash.clone(),
            mode,
            order: Some(usize::MAX),
        };
        self.versions().insert(file.path.clone(), version);
    }

    /// In their order.
    pub fn places(&self, is_wanted: impl Fn(&Path) -> bool) -> Vec<PathBuf> {
        self.versions().keys().filter(|place| is_wanted(place)).cloned().collect()
    }

    /// False if the fork knows that something else is there.
    pub(super) fn may_be(&self, place: &Path, hash: &Option<String>) -> bool {
        self.versions().get(place).is_none_or(|version| version.hash == *hash)
    }

    /// Whether each place holds what `expected` says, and none is unknown to it.
    pub(super) fn is_as(
        &self,
        expected: &HashMap<PathBuf, &Option<String>>,
        is_wanted: impl Fn(&Path) -> bool,
    ) -> bool {
        self.versions().iter().all(|(place, version)| {
            !is_wanted(place) || expected.get(place) == Some(&&version.hash)
        })
    }

    /// `None` if the place is as it is on the disk. `reader` must see the proposals so far.
    pub fn read(&self, reader: &Reader, place: &Path) -> Result<Option<StandIn>, ToolError> {
        let Some(Version { target, hash, mode, .. }) = self.versions().get(place).cloned() else {
            return Ok(None);
        };
        let node = |hash: String| match reader.content(&hash).map_err(ToolError::no_record)? {
            Some(content) => Ok(Node { mode, content }),
            None => Err(ToolError::Failed(format!("what {target} held has been erased"))),
        };
        Ok(Some(StandIn { node: hash.map(node).transpose()?, target }))
    }

    fn versions(&self) -> MutexGuard<'_, BTreeMap<PathBuf, Version>> {
        self.0.lock().expect("no holder of a shadow panics")
    }
}

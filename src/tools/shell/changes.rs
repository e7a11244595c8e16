//! What a command changed, whichever stager ran it, in the form that the ledger takes.

use std::{
    collections::{BTreeMap, HashMap},
    io,
    path::{Path, PathBuf},
};

use ignore::gitignore::Gitignore;

use super::{
    stage::Borrowed,
    survey::{Stat, Survey, Tree, under},
};
use crate::{
    ledger::disk::{self, UMASK},
    store::Reader,
    tools::{ToolError, Workspace, walk::ignore_rules, workspace::LARGEST_FILE},
    types::{Change, FILE, FOLDER, FORM, FileVersion, LINK, Node, WriteKind},
};

/// What git ignores is kept like any other file, up to this many files and bytes under one name.
const KEPT_IF_NEW: (usize, u64) = (100, 4 << 20);
/// More is kept of files that were there before and that no command built, since they may be data.
const KEPT_IF_THE_USERS: (usize, u64) = (2000, 128 << 20);
/// Of one command's old and new contents, which are in memory until they are stored.
const MOST_BYTES: u64 = 4 * LARGEST_FILE;

/// What a stager found.
pub struct Staged {
    pub root: PathBuf,
    /// What may have changed, as it now lies under `root`.
    pub written: Tree,
    pub removed: Vec<PathBuf>,
}

#[derive(Default)]
pub struct ChangeSet {
    pub changes: Vec<Change>,
    /// A file holds the path of the private copy, which is of no use outside the sandbox.
    pub names_the_stage: bool,
    /// How each path that changes stood when the command began.
    before: Vec<(PathBuf, Option<Stat>)>,
    stage: Option<Borrowed>,
}

/// A path, before and after.
type Touched = (PathBuf, Option<Stat>, Option<Stat>);

impl ChangeSet {
    /// `built` says at what times commands have put output under a name.
    pub(super) fn collect(
        workspace: &Workspace,
        survey: &Survey,
        staged: Staged,
        stage: Borrowed,
        built: impl Fn(&Path) -> Vec<(i64, i64)>,
    ) -> Result<Self, ToolError> {
        let written = staged.written.iter().map(|(path, stat)| (path, Some(*stat)));
        let mut groups = BTreeMap::<Option<PathBuf>, Vec<Touched>>::new();
        let mut rules = Rules { roots: [workspace.root(), &staged.root], known: HashMap::new() };
        let removed: std::collections::BTreeSet<_> = staged.removed.iter().collect();
        for (path, new) in removed.into_iter().map(|path| (path, None)).chain(written) {
            let old = survey.visible.get(path).copied();
            if old.is_none() && new.is_none() {
                return Err(ToolError::Denied(format!(
                    "{} was made by another while the command ran. Run it again",
                    path.display()
                )));
            } else if new.is_some_and(|new| new.form() != FOLDER)
                && old.is_some_and(|old| old.form() == FOLDER)
                && survey.hidden.iter().any(|it| it.starts_with(path))
            {
                return Err(ToolError::Denied(format!(
                    "the folder {} holds files that are withheld from you",
                    path.display()
                )));
            }
            let is_same_folder =
                |(old, new): (Stat, Stat)| old.form() == FOLDER && old.mode | 0o700 == new.mode;
            // A new folder comes with what it holds.
            let is_implied = |new: Stat| {
                let is_usual = new.mode & !0o2000 == FOLDER | (0o777 & !*UMASK);
                old.is_none() && is_usual && under(&staged.written, path).nth(1).is_some()
            };
            if !old.zip(new).is_some_and(is_same_folder) && !new.is_some_and(is_implied) {
                let is_folder = new.or(old).is_some_and(|stat| stat.form() == FOLDER);
                let top = rules.ignored_top(path, is_folder, &survey.visible);
                groups.entry(top).or_default().push((path.clone(), old, new));
            }
        }

        let (mut set, mut plain) = (Self { stage: Some(stage), ..Self::default() }, Vec::new());
        let root = workspace.root().to_string_lossy();
        for (top, mut touched) in groups {
            let is_within = |touched: &[Touched], (files, size): (usize, u64)| {
                touched.len() <= files && bytes(touched) <= size
            };
            if let Some(top) = top {
                touched.retain(|(path, old, new)| {
                    !is_unchanged(
                        &workspace.root().join(path),
                        &staged.root.join(path),
                        old.zip(*new),
                    )
                });
                let is_tracked = |path: &Path| survey.index.tracks(path) == Some(true);
                if is_tracked(&top) {
                    plain.extend(touched.extract_if(.., |(path, old, _)| {
                        old.is_some_and(|it| it.form() != FOLDER) && is_tracked(path)
                    }));
                }
                let times = built(&top);
                let is_built =
                    |old: &Stat| times.iter().any(|&(from, to)| old.was_changed_between(from, to));
                let has_built = touched.iter().filter_map(|(_, old, _)| old.as_ref()).any(is_built);
                let is_the_users =
                    |old: Stat| if old.form() == FOLDER { !has_built } else { !is_built(&old) };
                let users: Vec<_> =
                    touched.extract_if(.., |(_, old, _)| old.is_some_and(is_the_users)).collect();
                if is_within(&users, KEPT_IF_THE_USERS) { &mut plain } else { &mut touched }
                    .extend(users);
                if !is_within(&touched, KEPT_IF_NEW) {
                    touched.sort_by(|left, right| left.0.cmp(&right.0));
                    set.add_output(workspace, survey, &staged, &top, touched)?;
                    continue;
                }
            }
            plain.extend(touched);
        }
        if bytes(&plain) > MOST_BYTES {
            let advice =
                "Change less at a time, or if it is build output, name it in .gitignore first";
            return Err(ToolError::Failed(format!(
                "it changed more than the {} MiB that the ledger takes at once. {advice}",
                MOST_BYTES >> 20
            )));
        }
        let unreadable =
            |error: io::Error| ToolError::Failed(format!("cannot read its changes: {error}"));
        let (real, own) = (workspace.dir(), disk::open(&staged.root).map_err(unreadable)?);
        for (path, before, after) in plain {
            let read = |dir, stat: Option<Stat>| {
                stat.map_or(Ok(None), |_| disk::read(dir, &path)).map_err(unreadable)
            };
            let (old, mut new) = (read(real, before)?, read(&own, after)?);
            if let Some(new) = &mut new {
                new.mode = new.mode.map(|mode| tame(mode, old.as_ref()));
                let own_path = staged.root.as_os_str().as_encoded_bytes();
                match new.content.strip_prefix(own_path).filter(|_| new.form() == LINK) {
                    Some(rest) => new.content = [root.as_bytes(), rest].concat(),
                    None => {
                        set.names_the_stage |=
                            memchr::memmem::find(&new.content, own_path).is_some()
                    }
                }
            }
            if old != new {
                let target = check(workspace, survey, &path)?;
                let modified = after.and_then(|stat| stat.modified());
                set.changes
                    .push(Change { modified, ..Change::new(Some(&root), &target, old, new) });
                set.before.push((path, before));
            }
        }
        // Now as well as when it is applied, so that the operator is shown no folder that is to stay.
        set.changes = disk::arrange(set.changes).map_err(ToolError::Failed)?;
        Ok(set)
    }

    /// Adds one entry for all that changed under an ignored name.
    fn add_output(
        &mut self,
        workspace: &Workspace,
        survey: &Survey,
        staged: &Staged,
        top: &Path,
        mut touched: Vec<Touched>,
    ) -> Result<(), ToolError> {
        let target = check(workspace, survey, top)?;
        // Packages bring files whose names look secret. They are added, but none is replaced.
        touched.retain(|(path, ..)| !is_hidden(survey, path) && !workspace.is_reserved(path));
        let (removed, written): (Vec<_>, Vec<_>) =
            touched.into_iter().partition(|(.., new)| new.is_none());
        let size: u64 = written.iter().filter_map(|(.., new)| Some((*new)?.size)).sum();
        let summary =
            format!("{} written ({size} bytes), {} removed", written.len(), removed.len());
        let form = staged.written.get(top).or(survey.visible.get(top)).map_or(FOLDER, Stat::form);
        let node = |text: String| Node { mode: Some(form | 0o755), content: text.into() };
        let is_gone = removed.iter().any(|(path, ..)| path == top);
        let old = survey
            .visible
            .contains_key(top)
            .then(|| node(if is_gone { summary.clone() } else { String::new() }));
        let mut change = Change::new(
            Some(&workspace.root().to_string_lossy()),
            &target,
            old,
            (!is_gone).then(|| node(summary)),
        );
        change.kind = WriteKind::Output;
        for (path, before, after) in removed.into_iter().rev().chain(written) {
            change.carried.push((path.clone(), after.map(|_| staged.root.join(&path))));
            self.before.push((path, before));
        }
        self.changes.extend((!change.carried.is_empty()).then_some(change));
        Ok(())
    }

    /// What holds the new build output. It must be kept until the changes are made.
    pub fn take_stage(&mut self) -> impl Send + use<> {
        self.stage.take()
    }

    /// The changes in order, unless one of their paths has changed since the command began.
    /// The caller holds the ledger's pen.
    pub fn confirm(
        &mut self,
        workspace: &Workspace,
        reader: &Reader,
    ) -> Result<Vec<Change>, ToolError> {
        for (path, before) in &self.before {
            let is_there = disk::metadata(workspace.dir(), path).is_ok_and(|found| found.is_some());
            let now = Stat::at(&workspace.root().join(path)).filter(|_| is_there);
            // Two commands may well make the same folder.
            let is_new_folder = before.is_none() && now.is_some_and(|now| now.form() == FOLDER);
            let find = || self.changes.iter().position(|it| Path::new(&it.target) == path);
            let made = is_new_folder.then(find).flatten();
            match made.map(|index| (index, self.changes[index].new.as_ref().map(Node::form))) {
                Some((index, Some(FOLDER))) if self.changes[index].carried.is_empty() => {
                    drop(self.changes.remove(index))
                }
                None | Some((_, Some(FOLDER))) if is_new_folder => {}
                _ if now == *before => {}
                _ => return Err(stale(workspace, reader, path)),
            }
        }
        disk::arrange(std::mem::take(&mut self.changes)).map_err(ToolError::Failed)
    }
}

fn stale(workspace: &Workspace, reader: &Reader, path: &Path) -> ToolError {
    let now = disk::read(workspace.dir(), path).ok().flatten();
    let now = FileVersion::of(path.into(), now.as_ref().map(|node| &*node.content));
    let (root, target) = (workspace.root().to_string_lossy(), path.to_string_lossy());
    match reader.last_author(Some(&root), &target, &now) {
        Ok(who) => ToolError::Denied(format!(
            "{target} was changed by {who} since the command began. Run it again"
        )),
        Err(error) => ToolError::no_record(error),
    }
}

/// The path as the ledger names it, if an agent may change it.
fn check(workspace: &Workspace, survey: &Survey, path: &Path) -> Result<String, ToolError> {
    let target = workspace.check_writable(path)?;
    match is_hidden(survey, path) {
        true => Err(ToolError::Denied(format!(
            "{target} is withheld from you, so it cannot be changed"
        ))),
        false => Ok(target),
    }
}

fn is_hidden(survey: &Survey, path: &Path) -> bool {
    survey.hidden.iter().any(|hidden| path.starts_with(hidden))
}

/// Build tools often write a file again as it was.
fn is_unchanged(real: &Path, staged: &Path, stats: Option<(Stat, Stat)>) -> bool {
    let hash = |path: &Path| {
        Some(blake3::Hasher::new().update_reader(std::fs::File::open(path).ok()?).ok()?.finalize())
    };
    stats.is_some_and(|(old, new)| {
        old.form() == FILE && (old.mode, old.size) == (new.mode, new.size)
    }) && hash(real).is_some_and(|real| Some(real) == hash(staged))
}

fn bytes(touched: &[Touched]) -> u64 {
    touched.iter().flat_map(|(_, old, new)| [old, new]).flatten().map(|stat| stat.size).sum()
}

/// No command makes a file run with its owner's rights, nor changes a mode by being given a copy.
fn tame(mode: u32, old: Option<&Node>) -> u32 {
    let tamed = |mode: u32| if mode & FORM == FILE { mode & (FORM | 0o777) | 0o400 } else { mode };
    old.and_then(|old| old.mode).filter(|old| tamed(*old) == tamed(mode)).unwrap_or(tamed(mode))
}

/// The `.gitignore` files of the workspace, and those that the command left.
struct Rules<'a> {
    roots: [&'a Path; 2],
    known: HashMap<(usize, PathBuf), Option<Gitignore>>,
}

impl Rules<'_> {
    /// The topmost name on the way to `path` that git ignores. The command's own rules count only
    /// for what it made, or it could have the ledger forget a file by ignoring it.
    fn ignored_top(&mut self, path: &Path, is_folder: bool, before: &Tree) -> Option<PathBuf> {
        let steps: Vec<_> = path.ancestors().collect();
        let mut is_ignored = |step: &Path| {
            let sources = if before.contains_key(step) { 0..1 } else { 0..2 };
            sources.into_iter().any(|source| {
                let verdict = step.ancestors().skip(1).find_map(|folder| {
                    let load = || {
                        let file = disk::read(
                            &disk::open(self.roots[source]).ok()?,
                            &folder.join(".gitignore"),
                        )
                        .ok()??;
                        ignore_rules(folder, &encoding_rs::UTF_8.decode(&file.content).0)
                    };
                    let rules =
                        self.known.entry((source, folder.into())).or_insert_with(load).as_ref()?;
                    let rule = rules.matched(step, is_folder || step != path);
                    (!rule.is_none()).then(|| rule.is_ignore())
                });
                verdict.unwrap_or_default()
            })
        };
        steps.into_iter().rev().skip(1).find(|step| is_ignored(step)).map(PathBuf::from)
    }
}

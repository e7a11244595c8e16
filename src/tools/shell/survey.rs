//! The workspace as a command finds it: what it may see, and how each thing stood.

use std::{
    collections::{BTreeMap, HashMap},
    fs::{self, File, Metadata},
    io::{self, Read},
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    sync::Mutex,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use tokio_util::sync::CancellationToken;

use super::git::Index;
use crate::{
    ledger::disk,
    tools::Workspace,
    types::{FILE, FOLDER, FORM, LINK},
};

/// By path from the root, so a folder comes just before what it holds.
pub type Tree = BTreeMap<PathBuf, Stat>;

/// Whether each file that has been looked into holds a key.
pub type KeyCache = Mutex<HashMap<(u64, u64), (Stat, bool)>>;

/// Equal for as long as a file is not changed. Of a folder, only its mode counts.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Stat {
    pub mode: u32,
    pub size: u64,
    identity: (u64, u64),
    changed: [i64; 4],
}

pub struct Survey {
    /// Without the top `.git`, which no command can change.
    pub visible: Tree,
    pub hidden: Vec<PathBuf>,
    /// The top `.git`.
    pub git: Git,
    pub index: Index,
}

#[derive(PartialEq)]
pub enum Git {
    Absent,
    Readable,
    /// For this reason.
    Withheld(String),
}

impl Stat {
    pub fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self { mode: metadata.mode(), ..Self::default() };
        }
        Self {
            mode: metadata.mode(),
            size: metadata.len(),
            identity: (metadata.dev(), metadata.ino()),
            changed: [
                metadata.ctime(),
                metadata.ctime_nsec(),
                metadata.mtime(),
                metadata.mtime_nsec(),
            ],
        }
    }

    pub fn at(path: &Path) -> Option<Self> {
        fs::symlink_metadata(path).ok().map(|metadata| Self::of(&metadata))
    }

    pub fn modified(&self) -> Option<SystemTime> {
        let [.., seconds, nanos] = self.changed;
        UNIX_EPOCH.checked_add(Duration::new(seconds.try_into().ok()?, nanos as u32))
    }

    /// In nanoseconds since the Unix epoch.
    pub fn was_changed_between(&self, from: i64, to: i64) -> bool {
        // Files' times lag the clock by up to a tick.
        (from - 10_000_000..=to).contains(&(self.changed[0] * 1_000_000_000 + self.changed[1]))
    }

    pub fn form(&self) -> u32 {
        self.mode & FORM
    }

    /// A file, a folder or a link, and no pipe, socket or device.
    pub fn is_ordinary(&self) -> bool {
        [FILE, FOLDER, LINK].contains(&self.form())
    }
}

impl Survey {
    pub fn take(
        workspace: &Workspace,
        permits: &dyn Fn(&Path) -> bool,
        keys: &KeyCache,
        cancel: &CancellationToken,
    ) -> io::Result<Self> {
        let (root, git) = (workspace.root(), Path::new(".git"));
        let index = Index::read(&root.join(git));
        let mut survey = Self { visible: Tree::new(), hidden: Vec::new(), git: Git::Absent, index };
        // Folders that the policy withholds, which are shown only on the way to a file that it does not.
        let mut doubtful = Vec::new();
        walk(root, &mut |path, stat| {
            if cancel.is_cancelled() {
                return Err(io::ErrorKind::Interrupted.into());
            }
            let is_folder = stat.form() == FOLDER;
            let is_hidden = !stat.is_ordinary()
                || workspace.check(path).is_err()
                || path.file_name().is_some_and(disk::is_draft)
                || (!is_folder && !permits(path))
                || (stat.form() == FILE && holds_key(workspace, path, stat, keys));
            match () {
                () if is_hidden => survey.hidden.push(path.into()),
                () if path == git && is_folder => survey.git = Git::Readable,
                () if path.starts_with(git) && path != git => {}
                () => drop(survey.visible.insert(path.into(), stat)),
            }
            doubtful.extend(
                (is_folder && !is_hidden && !path.starts_with(git) && !permits(path))
                    .then(|| path.to_owned()),
            );
            Ok(!is_hidden && path != ".git/objects")
        })?;
        for folder in doubtful.into_iter().rev() {
            if under(&survey.visible, &folder).nth(1).is_none() {
                survey.visible.remove(&folder);
                survey.hidden.retain(|path| !path.starts_with(&folder));
                survey.hidden.push(folder);
            }
        }
        survey.withhold_repositories(permits);
        Ok(survey)
    }

    /// Hides each repository that would show a hidden file.
    fn withhold_repositories(&mut self, permits: &dyn Fn(&Path) -> bool) {
        let is_in_git = |path: &&PathBuf| path.iter().any(|part| part == ".git");
        let hidden: Vec<_> = self.hidden.iter().filter(|path| !is_in_git(path)).cloned().collect();
        let nested = self.visible.keys().filter(|path| path.ends_with(".git"));
        let holds_hidden = |git: &&PathBuf| {
            git.parent().is_some_and(|top| hidden.iter().any(|it| it.starts_with(top)))
        };
        // What the operator withholds by policy may be in the history even if it is not tracked now.
        let shown =
            hidden.iter().find(|path| !permits(path) || self.index.tracks(path).unwrap_or(true));
        let mut withheld: Vec<_> = nested.filter(holds_hidden).cloned().collect();
        if let Some(path) = shown.filter(|_| self.git == Git::Readable) {
            let what = if permits(path) { path.display().to_string() } else { "a file".into() };
            self.git = Git::Withheld(format!("it could show {what}, which you may not read"));
            withheld.push(".git".into());
        }
        for git in withheld {
            self.visible.retain(|path, _| !path.starts_with(&git));
            self.hidden.retain(|path| !path.starts_with(&git));
            self.hidden.push(git);
        }
    }
}

/// `top` and all that lies under it.
pub fn under<'a>(tree: &'a Tree, top: &'a Path) -> impl Iterator<Item = (&'a PathBuf, &'a Stat)> {
    tree.range(top.to_owned()..).take_while(move |(path, _)| path.starts_with(top))
}

/// Visits what `root` holds, each folder before its contents, if `visit` says to go in.
/// What cannot be read, or goes meanwhile, is passed over.
pub fn walk(root: &Path, visit: &mut dyn FnMut(&Path, Stat) -> io::Result<bool>) -> io::Result<()> {
    let mut folders = vec![PathBuf::new()];
    while let Some(folder) = folders.pop() {
        for entry in fs::read_dir(root.join(&folder)).into_iter().flatten().flatten() {
            let Ok(metadata) = entry.metadata() else { continue };
            let path = folder.join(entry.file_name());
            if visit(&path, Stat::of(&metadata))? && metadata.is_dir() {
                folders.push(path);
            }
        }
    }
    Ok(())
}

fn holds_key(workspace: &Workspace, path: &Path, stat: Stat, keys: &KeyCache) -> bool {
    let cache = || keys.lock().expect("no holder of the cache panics");
    if let Some(&(_, verdict)) = cache().get(&stat.identity).filter(|(then, _)| *then == stat) {
        return verdict;
    }
    let look = || {
        let (mut file, mut content) = (File::open(workspace.root().join(path))?, Vec::new());
        // Programs and other binary files are large, and their start tells them apart.
        (&mut file).take(4096).read_to_end(&mut content)?;
        if content.len() == 4096
            && (!content.contains(&0) || encoding_rs::Encoding::for_bom(&content).is_some())
        {
            file.take(crate::tools::workspace::LARGEST_FILE).read_to_end(&mut content)?;
        }
        io::Result::Ok(workspace.holds_key(&content))
    };
    // What cannot be checked is not shown.
    let Ok(verdict) = look() else { return true };
    cache().insert(stat.identity, (stat, verdict));
    verdict
}

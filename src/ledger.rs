//! Changing files so that no change comes before its record, and none is ever half made.
//!
//! A write is recorded with the old and new content, then made by one rename or removal, then
//! marked as applied. After a crash the file itself tells whether the middle step happened.

use std::{
    io::{self, Write as _},
    path::{Path, PathBuf},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use cap_std::{
    ambient_authority,
    fs::{Dir, Metadata, OpenOptions},
};

use crate::{
    store::{Intent, Lock, Store, WriteLog},
    types::{Author, Write, WriteState, hash_of},
};

const LONGEST_WAIT: Duration = Duration::from_secs(60);

pub struct Ledger(WriteLog);

/// The right to check and make writes, which one thread of one process has at a time.
pub struct Pen<'a> {
    log: &'a mut WriteLog,
    _lock: Lock,
}

pub struct Change<'a> {
    pub dir: &'a Dir,
    /// The real path of `dir`.
    pub workspace: &'a str,
    pub target: &'a str,
    pub old: Option<(&'a [u8], &'a Metadata)>,
    /// `None` removes the file.
    pub new: Option<&'a [u8]>,
}

impl Ledger {
    pub fn open(store: &Store) -> Result<Self> {
        WriteLog::open(store).map(Self)
    }

    /// Waits for the lock while `is_patient`, and settles any write that a dead process left open.
    pub fn pen(&mut self, is_patient: impl Fn() -> bool) -> Result<Pen<'_>> {
        let deadline = Instant::now() + LONGEST_WAIT;
        let lock = loop {
            match self.0.try_lock()? {
                Some(lock) => break lock,
                None if is_patient() && Instant::now() < deadline => {
                    thread::sleep(Duration::from_millis(1))
                }
                None => bail!("another process is holding the ledger"),
            }
        };
        for write in self.0.unsettled()? {
            self.0.settle(write.id, judge(&write))?;
        }
        Ok(Pen { log: &mut self.0, _lock: lock })
    }
}

/// Brings the ledger in line with the disk.
pub fn reconcile(store: &Store) -> Result<()> {
    Ledger::open(store)?.pen(|| true).map(drop)
}

impl Pen<'_> {
    pub fn last_write(&self, workspace: &str, target: &str) -> Result<Option<Write>> {
        self.log.last_write(workspace, target)
    }

    /// The outer error is the record's and the inner one the file's. After either, the file is as it was.
    pub fn apply(&mut self, author: &Author, change: &Change<'_>) -> Result<io::Result<()>> {
        let Change { dir, workspace, target, old, new } = *change;
        let (old, metadata) = old.unzip();
        let old_mode = metadata.and_then(mode);
        let id = self.log.intend(&Intent { author, workspace, target, old, new, old_mode })?;

        let (target, draft) = (Path::new(target), draft_path(target, id));
        let made = match new {
            Some(content) => write_draft(dir, &draft, content, metadata)
                .and_then(|()| dir.rename(&draft, dir, target)),
            None => dir.remove_file(target),
        };
        if made.is_ok() {
            // Not every file system can sync a folder.
            let _ =
                dir.open(Path::new(".").join(folder(target))).and_then(|folder| folder.sync_all());
        } else {
            let _ = dir.remove_file(&draft);
        }
        // An outcome that cannot be stored now is read off the file by the next holder of the pen.
        let state = if made.is_ok() { WriteState::Applied } else { WriteState::Abandoned };
        let _ = self.log.settle(id, state);
        Ok(made)
    }
}

fn write_draft(dir: &Dir, path: &Path, content: &[u8], like: Option<&Metadata>) -> io::Result<()> {
    dir.create_dir_all(Path::new(".").join(folder(path)))?;
    let mut file = dir.open_with(path, OpenOptions::new().write(true).create_new(true))?;
    if let Some(like) = like {
        #[cfg(unix)]
        {
            use cap_std::fs::MetadataExt;
            // Only root may give a file away, and only root is likely to need to.
            let _ = std::os::unix::fs::fchown(&file, Some(like.uid()), Some(like.gid()));
        }
        file.set_permissions(like.permissions())?;
    }
    file.write_all(content)?;
    file.sync_all()
}

/// What became of a write whose process died, going by the disk.
fn judge(write: &Write) -> WriteState {
    let Ok(dir) = Dir::open_ambient_dir(&write.workspace, ambient_authority()) else {
        return WriteState::Unknown;
    };
    if dir.remove_file(draft_path(&write.target, write.id)).is_ok() {
        return WriteState::Abandoned;
    }
    let now = match dir.read(&write.target) {
        Ok(content) => Some(hash_of(&content)),
        Err(error) if error.kind() == io::ErrorKind::NotFound => None,
        Err(_) => return WriteState::Unknown,
    };
    match () {
        () if now == write.new_hash => WriteState::Applied,
        () if now == write.old_hash => WriteState::Abandoned,
        () => WriteState::Unknown,
    }
}

/// Beside the target, since a rename cannot cross file systems.
fn draft_path(target: &str, id: i64) -> PathBuf {
    folder(target.as_ref()).join(format!(".spanloom-{id}.tmp"))
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

fn mode(_metadata: &Metadata) -> Option<u32> {
    #[cfg(unix)]
    return Some(cap_std::fs::MetadataExt::mode(_metadata) & 0o7777);
    #[cfg(not(unix))]
    None
}

//! A command's scratch folder in the data folder. It holds the private view and a home.

use std::{
    collections::BTreeMap,
    fs, io,
    ops::{Deref, DerefMut},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard},
};

use super::survey::{Stat, walk};
use crate::{
    store::{Lock, Store},
    types::{FILE, FOLDER},
};

/// Each may hold a copy of the workspace.
const MOST_IDLE: usize = 4;

pub struct Stage {
    root: PathBuf,
    /// For each path in the copy: how its original stood, and how the copy then did.
    pub copied: BTreeMap<PathBuf, (Stat, Stat)>,
    _lock: Lock,
}

/// Goes back to its pool when it is dropped.
pub struct Borrowed(Option<Stage>, Arc<Mutex<Vec<Stage>>>);

impl Stage {
    /// Also removes those that dead processes left.
    pub fn new(store: &Store) -> io::Result<Self> {
        let all = store.folder().join("stages");
        for entry in fs::read_dir(&all).into_iter().flatten().flatten() {
            if let Some(_lock) = store.try_lock(&entry.file_name().to_string_lossy())? {
                remove(&entry.path());
            }
        }
        // The lowest number that is free, since build output may hold the copy's path.
        for name in (1..).map(|number: u32| format!("stage-{number}")) {
            if let Some(lock) = store.try_lock(&name)? {
                return Ok(Self { root: all.join(name), copied: BTreeMap::new(), _lock: lock });
            }
        }
        unreachable!("there are not that many stages")
    }

    pub fn borrow(pool: &Arc<Mutex<Vec<Self>>>, store: &Store) -> io::Result<Borrowed> {
        let idle = lock(pool).pop();
        Ok(Borrowed(Some(idle.map_or_else(|| Self::new(store), Ok)?), pool.clone()))
    }

    /// A folder of its own, as it was left.
    pub fn kept_folder(&self, name: &str) -> io::Result<PathBuf> {
        let path = self.root.join(name);
        fs::create_dir_all(&path)?;
        fs::set_permissions(&path, fs::Permissions::from_mode(0o700)).map(|()| path)
    }

    /// An empty folder of its own.
    pub fn folder(&self, name: &str) -> io::Result<PathBuf> {
        remove(&self.root.join(name));
        let path = self.kept_folder(name)?;
        // Or the next command would find what the last one left.
        fs::read_dir(&path)?
            .next()
            .map_or(Ok(path), |_| Err(io::ErrorKind::DirectoryNotEmpty.into()))
    }
}

impl Drop for Stage {
    fn drop(&mut self) {
        remove(&self.root);
    }
}

impl Deref for Borrowed {
    type Target = Stage;

    fn deref(&self) -> &Stage {
        self.0.as_ref().expect("it is there until it is dropped")
    }
}

impl DerefMut for Borrowed {
    fn deref_mut(&mut self) -> &mut Stage {
        self.0.as_mut().expect("it is there until it is dropped")
    }
}

impl Drop for Borrowed {
    fn drop(&mut self) {
        let mut pool = lock(&self.1);
        if pool.len() < MOST_IDLE {
            pool.extend(self.0.take());
        }
    }
}

pub fn lock(pool: &Mutex<Vec<Stage>>) -> MutexGuard<'_, Vec<Stage>> {
    pool.lock().expect("no holder of the stages panics")
}

/// Gives the owner the rights that a command may have taken away. Returns how the path stands then.
pub fn unlock(path: &Path, stat: Stat) -> io::Result<Stat> {
    let needed = match stat.form() {
        FOLDER => 0o700,
        FILE => 0o400,
        _ => 0,
    };
    if stat.mode & needed == needed {
        return Ok(stat);
    }
    fs::set_permissions(path, fs::Permissions::from_mode(stat.mode | needed))?;
    Ok(Stat::of(&fs::symlink_metadata(path)?))
}

/// Removes whatever is at `path`, as far as it can.
pub fn remove(path: &Path) {
    let Some(stat) = Stat::at(path) else { return };
    if stat.form() != FOLDER {
        let _ = fs::remove_file(path);
    } else if fs::remove_dir_all(path).is_err() {
        let _ = unlock(path, stat);
        let _ = walk(path, &mut |inner, stat| Ok(unlock(&path.join(inner), stat).is_ok()));
        let _ = fs::remove_dir_all(path);
    }
}

//! The ledger's hand on the disk. It follows no link, and leaves no workspace.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    ffi::OsStr,
    fs,
    io::{self, ErrorKind, Read},
    os::unix::{ffi::OsStrExt, fs::PermissionsExt},
    path::{Path, PathBuf},
    sync::LazyLock,
};

use cap_std::{
    ambient_authority,
    fs::{Dir, Metadata, MetadataExt, OpenOptions, OpenOptionsExt, Permissions},
};
use rustix::{
    fs::{Access, Mode, access},
    process::umask,
};

use crate::types::{Change, FILE, FOLDER, FORM, LINK, Node, Write, WriteState, hash_of};

/// The mode bits that new files do not get. The only way to read them is to set them.
pub static UMASK: LazyLock<u32> = LazyLock::new(|| {
    let mask = umask(Mode::RWXG | Mode::RWXO);
    umask(mask);
    mask.bits() as _
});

pub fn open(folder: impl AsRef<Path>) -> io::Result<Dir> {
    Dir::open_ambient_dir(folder, ambient_authority())
}

/// What is at `path`, unless the way to it leads through a link or a file.
pub fn metadata(dir: &Dir, path: &Path) -> io::Result<Option<Metadata>> {
    let mut found: Option<Metadata> = None;
    for step in path.ancestors().collect::<Vec<_>>().into_iter().rev().skip(1) {
        found = match dir.symlink_metadata(step) {
            _ if found.is_some_and(|above| !above.is_dir()) => return Ok(None),
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            metadata => Some(metadata?),
        };
    }
    Ok(found)
}

pub fn read(dir: &Dir, path: &Path) -> io::Result<Option<Node>> {
    let Some(metadata) = metadata(dir, path)? else { return Ok(None) };
    let (mode, content) = match metadata.mode() & FORM {
        FILE => (metadata.mode(), dir.read(path)?),
        FOLDER => (metadata.mode(), Vec::new()),
        LINK => (LINK, dir.read_link_contents(path)?.as_os_str().as_bytes().into()),
        _ => return Err(io::Error::other("it is not a regular file")),
    };
    Ok(Some(Node { mode: Some(mode), content }))
}

/// Puts changes in an order in which they can be made, and notes the folders that they need.
/// A folder that would still hold something is not removed. The error says what is in the way.
pub fn arrange(mut changes: Vec<Change>) -> Result<Vec<Change>, String> {
    let kept = changes.iter().filter(|change| change.new.is_some()).filter_map(place);
    let needed: HashSet<PathBuf> = kept
        .flat_map(|path| path.ancestors().skip(1).map(PathBuf::from).collect::<Vec<_>>())
        .collect();
    sort(&mut changes, &needed);
    // The form of each path after the changes so far.
    let mut forms: BTreeMap<PathBuf, Option<u32>> = BTreeMap::new();
    let mut arranged = Vec::with_capacity(changes.len());
    for mut change in changes {
        let Some(path) = place(&change) else {
            arranged.push(change);
            continue;
        };
        let form = change.new.as_ref().map(Node::form);
        let was_folder = change.old.as_ref().is_some_and(|old| old.form() == FOLDER);
        if was_folder && form != Some(FOLDER) && change.carried.is_empty() {
            let mut entries = fs::read_dir(&path).into_iter().flatten().flatten();
            let is_used =
                needed.contains(&path) || entries.any(|it| forms.get(&it.path()) != Some(&None));
            match form {
                None if is_used => continue,
                Some(_) if is_used => {
                    return Err(format!("the folder {} is not empty", change.target));
                }
                _ => {}
            }
        }
        let mut above: Vec<_> =
            Path::new(&change.target).ancestors().zip(path.ancestors()).skip(1).collect();
        above.pop();
        let mut is_new = false;
        change.folder = None;
        for (name, folder) in above.into_iter().rev().filter(|_| form.is_some()) {
            let on_disk = || {
                fs::symlink_metadata(folder)
                    .ok()
                    .filter(|_| !is_new)
                    .map(|it| it.permissions().mode() & FORM)
            };
            match forms.get(folder).copied().unwrap_or_else(on_disk) {
                Some(FOLDER) => is_new |= fs::symlink_metadata(folder).is_ok_and(|it| !it.is_dir()),
                Some(_) => {
                    return Err(format!(
                        "cannot change {}: {} is not a folder",
                        change.target,
                        name.display()
                    ));
                }
                None => drop(change.folder.get_or_insert_with(|| name.to_string_lossy().into())),
            }
        }
        // Found out now, so that a set of changes is not left half made.
        let home =
            path.ancestors().skip(1).find(|folder| forms.contains_key(*folder) || folder.is_dir());
        if let Some(Err(error)) = home
            .filter(|it| !forms.contains_key(*it))
            .map(|folder| access(folder, Access::WRITE_OK))
        {
            return Err(format!("cannot change {}: {}", change.target, io::Error::from(error)));
        }
        forms.insert(path, form);
        arranged.push(change);
    }
    Ok(arranged)
}

/// Removals go from the inside out, and last, so that a crash in the middle of a move leaves the
/// file in one place or both. Only those go first that are in the way of something.
fn sort(changes: &mut [Change], needed: &HashSet<PathBuf>) {
    // Without case, as some file systems have it.
    let key = |path: &Path| path.to_string_lossy().to_lowercase();
    let files =
        changes.iter().filter(|change| change.new.as_ref().is_some_and(|new| new.form() != FOLDER));
    let files: HashSet<_> = files.filter_map(|change| Some(key(&place(change)?))).collect();
    changes.sort_by_cached_key(|change| {
        let is_in_the_way = |path: PathBuf| {
            needed.contains(&path) || path.ancestors().any(|it| files.contains(&key(it)))
        };
        let name = change.target.clone();
        match &change.new {
            Some(_) => (1, Ok(name)),
            None if place(change).is_some_and(is_in_the_way) => (0, Err(Reverse(name))),
            None => (2, Err(Reverse(name))),
        }
    });
}

fn place(change: &Change) -> Option<PathBuf> {
    Some(Path::new(change.workspace.as_ref()?).join(&change.target))
}

/// Makes the change that has the id `id` in the ledger, if it is one to a workspace.
pub(super) fn make(change: &Change, id: i64) -> io::Result<()> {
    let Some(workspace) = &change.workspace else { return Ok(()) };
    let (dir, target) = (open(workspace)?, Path::new(&change.target));
    if !change.carried.is_empty() {
        return change
            .carried
            .iter()
            .try_for_each(|(path, from)| carry(&dir, path, from.as_deref(), id));
    }
    match &change.new {
        Some(node) => {
            put(&dir, target, (node.mode.unwrap_or(FILE), &mut &*node.content), id, true)?
        }
        None => remove(&dir, target)?,
    }
    if let Some(time) =
        change.modified.filter(|_| change.new.as_ref().is_some_and(|new| new.form() == FILE))
    {
        let _ = dir.open(target).and_then(|file| file.into_std().set_modified(time));
    }
    Ok(())
}

/// Makes the renames and removals of `made` changes survive a power cut.
pub(super) fn sync_folders(made: &[Change]) {
    let folders: HashSet<_> = made
        .iter()
        .filter(|it| it.carried.is_empty())
        .filter_map(|it| Some((it.workspace.as_ref()?, folder(it.target.as_ref()))))
        .collect();
    for (workspace, folder) in folders {
        // It may have been removed since, and not every file system can sync a folder.
        let _ = open(workspace).and_then(|dir| dir.open(Path::new(".").join(folder))?.sync_all());
    }
}

/// Moves build output into place. It can be made again, so it is not synced.
fn carry(dir: &Dir, target: &Path, from: Option<&Path>, id: i64) -> io::Result<()> {
    let Some(from) = from else {
        let is_harmless = |error: &io::Error| {
            matches!(error.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty)
        };
        return remove(dir, target)
            .or_else(|error| if is_harmless(&error) { Ok(()) } else { Err(error) });
    };
    let metadata = fs::symlink_metadata(from)?;
    let mode = metadata.permissions().mode() & (FORM | 0o777);
    match mode & FORM {
        FILE => {
            put(dir, target, (mode, &mut fs::File::open(from)?), id, false)?;
            // Build tools go by these.
            dir.open(target)?.into_std().set_modified(metadata.modified()?)
        }
        LINK => {
            put(dir, target, (mode, &mut fs::read_link(from)?.as_os_str().as_bytes()), id, false)
        }
        _ => put(dir, target, (mode, &mut io::empty()), id, false),
    }
}

fn put(
    dir: &Dir,
    target: &Path,
    (mode, content): (u32, &mut dyn Read),
    id: i64,
    sync: bool,
) -> io::Result<()> {
    dir.create_dir_all(Path::new(".").join(folder(target)))?;
    let (old, draft) = (dir.symlink_metadata(target).ok(), draft_path(target, id));
    let permissions = Permissions::from_std(fs::Permissions::from_mode(mode & !FORM));
    let mut write = || {
        match mode & FORM {
            FOLDER if old.as_ref().is_some_and(Metadata::is_dir) => {
                return dir.set_permissions(target, permissions.clone());
            }
            FOLDER => dir
                .create_dir(&draft)
                .and_then(|()| dir.set_permissions(&draft, permissions.clone()))?,
            LINK => {
                let mut path = Vec::new();
                content.read_to_end(&mut path)?;
                dir.symlink_contents(OsStr::from_bytes(&path), &draft)?
            }
            _ => {
                let mut file = dir.open_with(
                    &draft,
                    OpenOptions::new().write(true).create_new(true).mode(0o600),
                )?;
                // Only root may give a file away, and only root is likely to need to.
                let _ = old
                    .as_ref()
                    .map(|old| std::os::unix::fs::fchown(&file, Some(old.uid()), Some(old.gid())));
                io::copy(content, &mut file)?;
                file.set_permissions(permissions.clone())?;
                if sync {
                    file.sync_all()?;
                }
            }
        }
        // No rename puts a folder in a file's place, or the reverse.
        if old.as_ref().is_some_and(|old| old.is_dir() != (mode & FORM == FOLDER)) {
            remove(dir, target)?;
        }
        dir.rename(&draft, dir, target)
    };
    write().inspect_err(|_| drop(remove(dir, &draft)))
}

fn remove(dir: &Dir, path: &Path) -> io::Result<()> {
    if dir.symlink_metadata(path)?.is_dir() { dir.remove_dir(path) } else { dir.remove_file(path) }
}

/// What became of a write whose process died, going by the disk.
pub(super) fn judge(write: &Write) -> WriteState {
    let target = Path::new(&write.target);
    let Ok(dir) = open(write.workspace.as_deref().unwrap_or_default()) else {
        return WriteState::Unknown;
    };
    let had_draft = remove(&dir, &draft_path(target, write.id)).is_ok();
    let Ok(node) = read(&dir, target) else { return WriteState::Unknown };
    let now = node.map_or((None, None), |node| (Some(hash_of(&node.content)), node.mode));
    let is_mode_change = write.old_hash == write.new_hash;
    let is = |hash: &Option<String>, mode: Option<u32>| {
        now.0 == *hash && (!is_mode_change || now.1 == mode)
    };
    match () {
        () if is(&write.new_hash, write.new_mode) && !had_draft => WriteState::Applied,
        () if is(&write.old_hash, write.old_mode) || (had_draft && now.0.is_some()) => {
            WriteState::Abandoned
        }
        () => WriteState::Unknown,
    }
}

/// Whether a file is one that a write is being prepared in.
pub fn is_draft(name: &OsStr) -> bool {
    name.as_bytes().starts_with(b".spanloom-") && name.as_bytes().ends_with(b".tmp")
}

/// Beside the target, since a rename cannot cross file systems.
fn draft_path(target: &Path, id: i64) -> PathBuf {
    folder(target).join(format!(".spanloom-{id}.tmp"))
}

fn folder(file: &Path) -> &Path {
    file.parent().unwrap_or(Path::new(""))
}

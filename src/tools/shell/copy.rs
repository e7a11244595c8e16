//! The stager that gives a command a copy of the workspace, and compares it afterwards.

use std::{
    fs::{self, File},
    io,
    os::unix::{
        ffi::OsStrExt,
        fs::{PermissionsExt, symlink},
    },
    path::{Path, PathBuf},
    process::Command,
    thread,
    time::Duration,
};

use super::{
    Job,
    changes::Staged,
    process::{self, Output},
    stage::{self, Stage, unlock},
    survey::{Git, Stat, Tree, walk},
};
use crate::types::{FOLDER, FORM, LINK};

/// Runs the command `$0`, and ends its processes when standard input closes, as it does if Spanloom dies.
const WITH_WATCHDOG: &str = r#"exec 3<&0 </dev/null; ( (read _ <&3; kill -9 0) >/dev/null 2>&1 & ); exec /bin/sh -c "$0" 3<&-"#;

pub fn run(job: &Job<'_>, stage: &mut Stage, is_confined: bool) -> io::Result<(Output, Staged)> {
    let (root, home) = (stage.kept_folder("copy")?, stage.folder("home")?);
    refresh(job, stage, &root)?;
    let mut readable = job.readable.clone();
    if job.survey.git == Git::Readable {
        let real = job.workspace.root().join(".git");
        readable.extend(lend_git(&real, stage.folder("git")?, &root, &job.survey.hidden)?);
    }
    await_tick(&home)?;

    let mut command = Command::new("/bin/sh");
    command.args(["-c", WITH_WATCHDOG, job.command]).current_dir(&root).env_clear();
    command.env("HOME", &home).env("TMPDIR", &home).envs(&job.variables);
    let (lifeline, _held) = io::pipe()?;
    command.stdin(lifeline);
    let output = match is_confined {
        #[cfg(target_os = "linux")]
        true => {
            let confine = super::confine::prepare(&readable, [&root, &home])?;
            super::warden::watch([&root, &home], || process::run(command, job, confine))?
        }
        #[cfg(not(target_os = "linux"))]
        true => return Err(io::Error::other("only Linux has Landlock")),
        false => process::run(command, job, || Ok(()))?,
    };
    if job.survey.git == Git::Readable {
        stage::remove(&root.join(".git"));
    }

    let mut now = scan(&stage.kept_folder("copy")?)?;
    now.retain(|_, stat| stat.is_ordinary());
    let removed = stage.copied.keys().filter(|path| !now.contains_key(*path)).cloned().collect();
    now.retain(|path, stat| stage.copied.get(path).is_none_or(|(_, copy)| copy != stat));
    Ok((output, Staged { root, written: now, removed }))
}

/// Makes the copy at `root` hold what is visible now, and nothing else.
fn refresh(job: &Job<'_>, stage: &mut Stage, root: &Path) -> io::Result<()> {
    let (visible, now) = (&job.survey.visible, scan(root)?);
    stage.copied.retain(|path, (original, copy)| {
        visible.get(path) == Some(original) && now.get(path) == Some(copy)
    });
    let mut gone: Option<&Path> = None;
    for path in now.keys() {
        if gone.is_some_and(|top| path.starts_with(top)) {
            stage.copied.remove(path);
        } else if !stage.copied.contains_key(path) {
            stage::remove(&root.join(path));
            gone = Some(path);
        }
    }
    for (path, original) in visible {
        if job.cancel.is_cancelled() {
            return Err(io::ErrorKind::Interrupted.into());
        }
        if !stage.copied.contains_key(path) {
            match duplicate(&job.workspace.root().join(path), &root.join(path), original) {
                Ok(copy) => drop(stage.copied.insert(path.clone(), (*original, copy))),
                // It has changed since the survey, so a change to it will be refused anyway.
                Err(_) if Stat::at(&job.workspace.root().join(path)) != Some(*original) => {
                    stage::remove(&root.join(path))
                }
                Err(error) => {
                    return Err(io::Error::other(format!(
                        "cannot copy {}: {error}",
                        path.display()
                    )));
                }
            }
        }
    }
    Ok(())
}

fn duplicate(from: &Path, to: &Path, stat: &Stat) -> io::Result<Stat> {
    match stat.form() {
        FOLDER => {
            fs::create_dir(to)?;
            fs::set_permissions(to, fs::Permissions::from_mode(stat.mode & !FORM | 0o700))?;
        }
        LINK => symlink(fs::read_link(from)?, to)?,
        _ => {
            // It may have become a link to a hidden file since the survey.
            let flags = rustix::fs::OFlags::NOFOLLOW
                | rustix::fs::OFlags::NONBLOCK
                | rustix::fs::OFlags::CLOEXEC;
            let mut original =
                File::from(rustix::fs::open(from, flags, rustix::fs::Mode::empty())?);
            let mut copy = File::create_new(to)?;
            io::copy(&mut original, &mut copy)?;
            copy.set_permissions(fs::Permissions::from_mode(stat.mode & 0o777 | 0o400))?;
            // Build tools go by these.
            copy.set_modified(original.metadata()?.modified()?)?;
        }
    }
    Ok(Stat::of(&fs::symlink_metadata(to)?))
}

fn scan(root: &Path) -> io::Result<Tree> {
    let mut tree = Tree::new();
    walk(root, &mut |path, stat| {
        Ok(tree.insert(path.into(), unlock(&root.join(path), stat)?).is_none())
    })?;
    Ok(tree)
}

/// Gives the copy at `root` a repository in `lent`, which borrows the objects of the `real` one.
/// Rights under Landlock only widen downwards, so nothing inside the copy could be read-only.
/// Returns what git will read.
fn lend_git(
    real: &Path,
    lent: PathBuf,
    root: &Path,
    hidden: &[PathBuf],
) -> io::Result<Vec<PathBuf>> {
    let mut readable = Vec::new();
    walk(real, &mut |path, stat| {
        let (from, to) = (real.join(path), lent.join(path));
        // The top one's, or a submodule's.
        let is_own = |name: &&str| {
            path.ends_with(name)
                && from.with_file_name("HEAD").is_file()
                && !path.starts_with("refs")
        };
        if is_own(&"objects") {
            fs::create_dir_all(to.join("info"))?;
            fs::write(to.join("info/alternates"), from.as_os_str().as_bytes())?;
            readable.push(from);
            return Ok(false);
        }
        let is_needless = ["hooks", "lfs", "worktrees"].iter().any(is_own);
        Ok(!is_needless
            && !hidden.contains(&Path::new(".git").join(path))
            && duplicate(&from, &to, &stat).is_ok())
    })?;
    symlink(&lent, root.join(".git"))?;
    readable.push(lent);
    Ok(readable)
}

/// Waits until files get a later time than the copies have, or a quick change could go unseen.
fn await_tick(folder: &Path) -> io::Result<()> {
    let stamp = || tempfile::tempfile_in(folder)?.metadata()?.modified();
    let start = stamp()?;
    while stamp()? == start {
        thread::sleep(Duration::from_micros(500));
    }
    Ok(())
}

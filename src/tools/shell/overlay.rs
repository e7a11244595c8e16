//! The stager that uses bubblewrap. An overlay takes the command's writes, in a folder of their own.

use std::{
    env, fs, io,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use super::{
    Job,
    changes::Staged,
    process::{self, Output},
    stage::{Stage, unlock},
    survey::{Git, Stat, Survey, Tree, under, walk},
};
use crate::types::{FOLDER, FORM};

/// A character device in the upper folder says that the name is gone.
const WHITEOUT: u32 = 0o020_000;

/// `path` is where to look for bubblewrap.
pub fn run(job: &Job<'_>, stage: &Stage, path: &str) -> io::Result<(Output, Staged)> {
    let root = job.workspace.root();
    // Not in the workspace, where an agent could have put a program of that name.
    let places = env::split_paths(path).filter(|it| it.is_absolute()).map(|it| it.join("bwrap"));
    let mut programs =
        places.filter_map(|it| it.canonicalize().ok()).filter(|it| !it.starts_with(root));
    let program = programs.next().ok_or_else(|| io::Error::other("bwrap is not installed"))?;
    let (upper, work, home) =
        (stage.folder("upper")?, stage.folder("work")?, stage.folder("home")?);
    let masks = hide(root, &upper, &job.survey.hidden)?;

    let mut command = Command::new(program);
    command.env_clear().args(
        "--unshare-all --unshare-user --disable-userns --cap-drop ALL --die-with-parent".split(' '),
    );
    command.args("--proc /proc --dev /dev --bind".split(' ')).arg(home).arg("/tmp");
    for path in &job.readable {
        command.arg("--ro-bind").args([path, path]);
    }
    command.arg("--overlay-src").arg(root).arg("--overlay").args([&upper, &work, root]);
    if job.survey.git == Git::Readable {
        // The lower layer alone would show what is hidden in it.
        let git = root.join(".git");
        command.arg("--overlay-src").arg(&git).arg("--overlay").args([
            git_masks(stage, job)?,
            stage.folder("git-work")?,
            git.clone(),
        ]);
        command.arg("--remount-ro").arg(git);
    }
    command.args(["--remount-ro", "/", "--chdir"]).arg(root);
    for (name, value) in
        [("HOME", "/tmp"), ("TMPDIR", "/tmp")].into_iter().chain(job.variables.clone())
    {
        command.args(["--setenv", name, value]);
    }
    command.args(["--", "/bin/sh", "-c", job.command]);
    command.stdin(Stdio::null());
    let output = process::run(command, job, || Ok(()))?;
    Ok((output, read(&upper, job.survey, &masks)?))
}

fn git_masks(stage: &Stage, job: &Job<'_>) -> io::Result<PathBuf> {
    let inside = job
        .survey
        .hidden
        .iter()
        .filter_map(|path| Some(path.strip_prefix(".git").ok()?.to_owned()));
    let upper = stage.folder("git-upper")?;
    hide(&job.workspace.root().join(".git"), &upper, &inside.collect::<Vec<_>>()).map(|_| upper)
}

/// Marks paths as gone before the command begins. Returns the folders that this took.
fn hide(lower: &Path, upper: &Path, hidden: &[PathBuf]) -> io::Result<Tree> {
    let mut folders = Tree::new();
    for path in hidden {
        for folder in path.ancestors().skip(1).collect::<Vec<_>>().into_iter().rev() {
            if !folders.contains_key(folder) {
                let (copy, mode) =
                    (upper.join(folder), Stat::at(&lower.join(folder)).map_or(0o755, |it| it.mode));
                fs::create_dir_all(&copy)?;
                fs::set_permissions(&copy, fs::Permissions::from_mode(mode & !FORM | 0o700))?;
                folders.insert(folder.into(), Stat::of(&fs::metadata(copy)?));
            }
        }
        whiteout(&upper.join(path))?;
    }
    Ok(folders)
}

/// What the upper folder says of the workspace that was surveyed.
fn read(upper: &Path, survey: &Survey, masks: &Tree) -> io::Result<Staged> {
    let mut staged = Staged { root: upper.into(), written: Tree::new(), removed: Vec::new() };
    let (mut present, mut covered) = (Tree::new(), Vec::new());
    unlock(upper, Stat::of(&fs::metadata(upper)?))?;
    walk(upper, &mut |path, stat| {
        let stat = unlock(&upper.join(path), stat)?;
        if stat.form() != FOLDER || is_opaque(&upper.join(path)) {
            covered.push(path.to_owned());
        }
        if stat.is_ordinary() {
            present.insert(path.into(), stat);
        } else if stat.form() == WHITEOUT
            && !survey.visible.contains_key(path)
            && !survey.hidden.iter().any(|it| it == path)
        {
            // It came after the survey.
            staged.removed.push(path.into());
        }
        Ok(true)
    })?;
    let below = covered.iter().flat_map(|top| under(&survey.visible, top)).map(|(path, _)| path);
    staged.removed.extend(below.filter(|path| !present.contains_key(*path)).cloned());
    present.retain(|path, stat| masks.get(path) != Some(stat));
    staged.written = present;
    Ok(staged)
}

#[cfg(target_os = "linux")]
fn whiteout(path: &Path) -> io::Result<()> {
    use rustix::fs::{CWD, FileType, Mode, mknodat};
    Ok(mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), 0)?)
}

#[cfg(not(target_os = "linux"))]
fn whiteout(_: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}

/// The folder was removed and made anew, so nothing of the old one is in it.
fn is_opaque(folder: &Path) -> bool {
    let mut value = [0];
    rustix::fs::lgetxattr(folder, "user.overlay.opaque", &mut value).is_ok() && value == *b"y"
}

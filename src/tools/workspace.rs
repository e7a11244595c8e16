//! The one way tools reach files: inside the workspace, and never secrets or Spanloom's own.

use std::{
    io::{self, Read},
    path::{Component, Path, PathBuf},
};

use cap_std::{
    ambient_authority,
    fs::{Dir, DirEntry, FileType, Metadata, MetadataExt},
};

use super::{
    ToolError,
    secret_files::{SecretFiles, holds_private_key},
};
use crate::{
    config::Secrets,
    types::{
        FileVersion, Node, SetupError,
        text_file::{self, NOT_TEXT},
    },
};

pub const LARGEST_FILE: u64 = 128 << 20;

pub struct Workspace {
    /// Opens nothing outside `root`, whether by `..` or by a link.
    dir: Dir,
    root: PathBuf,
    /// The data folder and the config.
    own: Vec<PathBuf>,
    /// Those of them that lie inside `root`, from there.
    reserved: Vec<PathBuf>,
    secret_files: SecretFiles,
    secrets: Secrets,
}

impl Workspace {
    /// `root` is a real path. Nothing at or under `reserved` can be reached.
    pub fn open(
        root: &Path,
        reserved: &[&Path],
        secret_patterns: &[String],
        secrets: Secrets,
    ) -> Result<Self, SetupError> {
        let dir = Dir::open_ambient_dir(root, ambient_authority()).map_err(|error| {
            SetupError(format!(
                "cannot open the workspace {}: {error}. Name a folder with --workspace.",
                root.display()
            ))
        })?;
        let own: Vec<PathBuf> = reserved.iter().flat_map(|path| places_of(path)).collect();
        if let Some(folder) = own.iter().find(|path| root.starts_with(path)) {
            return Err(SetupError(format!(
                "the workspace lies in the data folder {}, which tools may not read. Name another \
                 with --workspace or --data.",
                folder.display()
            )));
        }
        let reserved =
            own.iter().filter_map(|path| Some(path.strip_prefix(root).ok()?.to_owned())).collect();
        Ok(Self {
            dir,
            root: root.into(),
            own,
            reserved,
            secret_files: SecretFiles::new(secret_patterns)?,
            secrets,
        })
    }

    pub fn root(&self) -> &Path {
        &self.root
    }

    pub(super) fn reserved(&self) -> impl Iterator<Item = &Path> {
        self.own.iter().map(PathBuf::as_path)
    }

    pub(super) fn dir(&self) -> &Dir {
        &self.dir
    }

    /// The real place of a path that a model gave, relative to the root.
    pub(super) fn resolve(&self, given: &str) -> Result<PathBuf, ToolError> {
        self.locate(given).map_err(|mut error| {
            // Small models put made-up folders in front of a path that was right.
            let mut endings =
                given.match_indices(['/', '\\']).map(|(at, _)| &given[at + 1..]).take(16);
            if let ToolError::Denied(message) | ToolError::Failed(message) = &mut error
                && let Some(ending) =
                    endings.find(|ending| !ending.is_empty() && self.locate(ending).is_ok())
            {
                message.push_str(&format!(". Try the path {ending}"));
            }
            error
        })
    }

    pub fn locate(&self, given: &str) -> Result<PathBuf, ToolError> {
        // Both the name given and the file it leads to count, since either may be a link.
        let real = self.real(&self.name(given)?).map_err(|error| explain(given, &error))?;
        self.check(&real)?;
        Ok(real)
    }

    /// A path that a model gave, relative to the root, with its links not followed.
    pub fn name(&self, given: &str) -> Result<PathBuf, ToolError> {
        let path = Path::new(given);
        let path = without_dots(path.strip_prefix(&self.root).unwrap_or(path));
        if path.has_root() {
            return Err(outside(given));
        }
        self.check(&path)?;
        Ok(path)
    }

    /// The real place of a file that may be changed. It need not exist yet, nor need its folders.
    pub fn locate_writable(&self, given: &str, through_link: bool) -> Result<String, ToolError> {
        let name = self.name(given)?;
        let failed = |why: &str| Err(ToolError::Failed(format!("{given:?} {why}")));
        let exists = |path: &&Path| self.dir.symlink_metadata(or_root(path)).is_ok();
        let known = name.ancestors().find(exists).unwrap_or(Path::new(""));
        let new = name.strip_prefix(known).expect("it is an ancestor");
        if new.components().any(|part| part == Component::ParentDir) {
            return failed(
                "may lead outside the workspace, since it has .. behind a folder that does not exist",
            );
        } else if new == name && name.starts_with("~") {
            return Err(outside(given));
        } else if given.ends_with('/') || name.is_empty() {
            return failed("names no file");
        } else if !through_link && self.dir.symlink_metadata(&name).is_ok_and(|it| it.is_symlink())
        {
            return failed("is a link, which cannot be deleted");
        }
        let mut real = self.real(known).map_err(|error| explain(given, &error))?;
        real.extend(new);
        self.check_writable(&name)?;
        self.check_writable(&real)
    }

    /// A real path as the ledger names it, unless no agent may change what is there.
    pub(super) fn check_writable(&self, path: &Path) -> Result<String, ToolError> {
        self.check(path)?;
        if path.iter().any(|part| part.eq_ignore_ascii_case(".git")) {
            return Err(ToolError::Denied(format!(
                "{} is git's own, and cannot be changed",
                path.display()
            )));
        }
        let odd = || {
            ToolError::Failed(format!("{path:?} holds a character that a file's name should not"))
        };
        path.to_str()
            .filter(|text| !text.contains(char::is_control))
            .map(String::from)
            .ok_or_else(odd)
    }

    fn real(&self, path: &Path) -> io::Result<PathBuf> {
        Ok(without_dots(&self.dir.canonicalize(or_root(path))?))
    }

    pub(super) fn is_reserved(&self, path: &Path) -> bool {
        // Compared without case, as some file systems do.
        self.reserved.iter().any(|reserved| {
            let mut parts = path.iter();
            reserved
                .iter()
                .all(|part| parts.next().is_some_and(|other| other.eq_ignore_ascii_case(part)))
        })
    }

    /// Refuses secret files and Spanloom's own.
    pub(super) fn check(&self, path: &Path) -> Result<(), ToolError> {
        if self.is_reserved(path) {
            return Err(ToolError::Denied(format!(
                "{} is Spanloom's own data or config",
                path.display()
            )));
        }
        if self.secret_files.include(path) {
            return Err(ToolError::Denied(format!(
                "{} may hold secrets, so it cannot be read or changed",
                path.display()
            )));
        }
        Ok(())
    }

    /// A resolved file's text, with `\n` line ends and without the runtime's keys.
    pub(super) fn read_text(&self, path: &Path) -> Result<String, ToolError> {
        self.text_of(path, &self.read(path)?.0)
    }

    pub(super) fn read(&self, path: &Path) -> Result<(Vec<u8>, Metadata), ToolError> {
        let name = path.to_string_lossy();
        let refuse = |why: &str| Err(ToolError::Failed(format!("{name} {why}")));
        let failed = |error: io::Error| explain(&name, &error);
        // Looked at before it is opened, because opening a pipe waits for a writer.
        let metadata = self.dir.metadata(or_root(path)).map_err(failed)?;
        if metadata.is_dir() {
            return Err(ToolError::Failed(format!("{name:?} is a folder. Use list_files")));
        } else if !metadata.is_file() {
            return refuse("is not a regular file");
        } else if metadata.len() > LARGEST_FILE {
            return refuse(&format!("is larger than {} MiB", LARGEST_FILE >> 20));
        }
        let mut bytes = Vec::with_capacity(metadata.len() as usize + 1);
        self.dir
            .open(path)
            .and_then(|file| file.take(LARGEST_FILE).read_to_end(&mut bytes))
            .map_err(failed)?;
        Ok((bytes, metadata))
    }

    pub(super) fn text_of(&self, path: &Path, content: &[u8]) -> Result<String, ToolError> {
        let name = path.display();
        let mut text = text_file::read(content)
            .ok_or_else(|| ToolError::Failed(format!("{name} {NOT_TEXT}")))?;
        if holds_private_key(&text) {
            return Err(ToolError::Denied(format!(
                "{name} holds a private key, so it cannot be read"
            )));
        }
        // Here as well as at the gate, so that no excerpt holds half a key and no search can probe for one.
        self.secrets.redact(&mut text);
        Ok(text)
    }

    /// A resolved file that is about to be changed, if it exists.
    pub(super) fn read_for_change(&self, path: &Path) -> Result<Option<Node>, ToolError> {
        if !self.dir.exists(path) {
            return Ok(None);
        }
        let (content, metadata) = self.read(path)?;
        let refuse = |why: &str| Err(ToolError::Denied(format!("{} {why}", path.display())));

        // The model saw the file without the key, and the ledger would keep it.
        if self.holds_key(&content) {
            return refuse("holds a key, so it cannot be changed");
        } else if metadata.permissions().readonly() {
            return refuse("is read-only");
        }
        Ok(Some(Node { mode: Some(metadata.mode()), content }))
    }

    /// A private key, or one of the runtime's own.
    pub(super) fn holds_key(&self, content: &[u8]) -> bool {
        let text = encoding_rs::UTF_8.decode(content).0;
        holds_private_key(&text) || self.secrets.are_in(&text)
    }

    pub(super) fn version(&self, path: &Path, content: &[u8]) -> FileVersion {
        FileVersion::of(self.root.join(path), Some(content))
    }

    pub(super) fn is_folder(&self, path: &Path) -> bool {
        self.dir.is_dir(or_root(path))
    }

    /// What a resolved folder holds, unchecked, with links not followed.
    pub(super) fn entries(&self, folder: &Path) -> Result<Vec<(PathBuf, FileType)>, ToolError> {
        let describe = |entry: io::Result<DirEntry>| {
            entry.and_then(|entry| Ok((folder.join(entry.file_name()), entry.file_type()?)))
        };
        let entries = self
            .dir
            .read_dir(Path::new(".").join(folder))
            .and_then(|entries| entries.map(describe).collect());
        entries.map_err(|error| explain(&folder.to_string_lossy(), &error))
    }
}

/// The root's own name is empty, which no system call takes.
fn or_root(path: &Path) -> &Path {
    if path.is_empty() { Path::new(".") } else { path }
}

fn without_dots(path: &Path) -> PathBuf {
    path.components().filter(|part| *part != Component::CurDir).collect()
}

/// Where a path is and where it leads. A config file that does not exist yet counts too.
fn places_of(path: &Path) -> Vec<PathBuf> {
    let path = std::path::absolute(path).unwrap_or_default();
    let through = |part: &Path| {
        let mut real = part.canonicalize().ok()?;
        real.extend(path.strip_prefix(part).ok()?);
        Some(real)
    };
    path.ancestors().filter_map(through).collect()
}

fn explain(name: &str, error: &io::Error) -> ToolError {
    match error.kind() {
        io::ErrorKind::NotFound => ToolError::Failed(format!("{name} does not exist")),
        // cap-std's own refusal is the one with no system error behind it.
        io::ErrorKind::PermissionDenied if error.raw_os_error().is_none() => outside(name),
        _ => ToolError::Failed(format!("cannot read {name}: {error}")),
    }
}

fn outside(name: &str) -> ToolError {
    ToolError::Denied(format!("{name} leads outside the workspace"))
}

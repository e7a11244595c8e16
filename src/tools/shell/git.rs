//! Which files git tracks. A repository holds copies of them, so it can show hidden ones.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

/// The names in a repository's index.
pub struct Index {
    bytes: Vec<u8>,
    /// Each name stands in it whole. Other forms shorten them, or keep them in another file.
    is_plain: bool,
}

impl Index {
    pub fn read(git: &Path) -> Self {
        let bytes = fs::read(git.join("index")).unwrap_or_default();
        let names = fs::read_dir(git).into_iter().flatten().flatten();
        let is_split = names
            .into_iter()
            .any(|entry| entry.file_name().as_bytes().starts_with(b"sharedindex."));
        Self { is_plain: !is_split && bytes.get(7).is_none_or(|version| *version < 4), bytes }
    }

    /// Whether git tracks this file, or one in this folder. `None` if that cannot be told.
    pub fn tracks(&self, path: &Path) -> Option<bool> {
        let (bytes, name) = (&self.bytes, path.as_os_str().as_bytes());
        // Two bytes of flags come before a name, and no text looks like them.
        let is_whole = |at: usize| {
            at >= 2
                && (bytes[at - 2] & 0x0f == 0 || bytes[at - 2] < 0x20)
                && matches!(bytes.get(at + name.len()), Some(0 | b'/'))
        };
        self.is_plain.then(|| memchr::memmem::find_iter(bytes, name).any(is_whole))
    }
}

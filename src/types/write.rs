//! Changes to files, to notes and to the world outside.

use std::{
    path::{Path, PathBuf},
    time::SystemTime,
};

use serde::{Deserialize, Serialize};

use super::{Action, Decider, SpanId, TraceId, WriteKind, WriteState, text_file};

/// The tool call that makes a write, or the operator's command, which has no trace.
#[derive(Clone, Debug, Default, Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Author {
    pub trace_id: Option<TraceId>,
    pub span_id: Option<SpanId>,
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    /// The profile that the conversation had been handed to, if the call was that one's own.
    pub holder: Option<String>,
    pub iteration: Option<u32>,
    pub tool: String,
    /// The `approval` span, if the call needed one.
    pub approval: Option<SpanId>,
    pub approved_by: Option<Decider>,
}

/// One entry of the ledger.
#[derive(Clone, Debug, Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Write {
    pub id: i64,
    /// RFC 3339, in UTC.
    pub at: String,
    #[serde(flatten)]
    pub author: Author,
    pub kind: WriteKind,
    pub action: Action,
    /// A path relative to the workspace, a note's title, or an outside tool.
    pub target: String,
    pub workspace: Option<String>,
    pub state: WriteState,
    /// The BLAKE3 hash of the content before. `None` if there was none.
    pub old_hash: Option<String>,
    pub new_hash: Option<String>,
    /// As in [`Node`].
    pub old_mode: Option<u32>,
    pub new_mode: Option<u32>,
    /// As in [`Change`].
    #[serde(skip)]
    pub folder: Option<String>,
    /// The writes that this one takes back.
    pub undoes: Vec<i64>,
}

/// A write that is yet to be made.
#[derive(Clone)]
pub struct Change {
    pub kind: WriteKind,
    pub workspace: Option<String>,
    pub target: String,
    pub old: Option<Node>,
    pub new: Option<Node>,
    /// The topmost folder that has to be made for it.
    pub folder: Option<String>,
    pub undoes: Vec<i64>,
    /// The time to give the file, since build tools go by it.
    pub modified: Option<SystemTime>,
    /// Of build output: each path, and where its new version lies, if it has one.
    pub carried: Vec<(PathBuf, Option<PathBuf>)>,
}

/// A file, a link, a folder or a text.
#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    /// As `st_mode`, with its type. A text has none.
    pub mode: Option<u32>,
    /// A link's is where it points, and a folder's is empty.
    pub content: Vec<u8>,
}

/// How the place of a note begins.
pub const NOTE: &str = "note:";

pub const FORM: u32 = 0o170_000;
pub const FILE: u32 = 0o100_000;
pub const FOLDER: u32 = 0o040_000;
pub const LINK: u32 = 0o120_000;

/// A file or note as an agent last saw it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FileVersion {
    /// As [`place_of`] gives it.
    pub path: PathBuf,
    /// As in [`Write::old_hash`].
    pub hash: Option<String>,
    /// It saw only what a search showed.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_excerpt: bool,
}

impl Author {
    pub fn operator(command: &str) -> Self {
        Self { tool: command.into(), ..Self::default() }
    }

    /// For a sentence.
    pub fn name(&self) -> String {
        match (self.trace_id, self.helper.zip(self.helper_number)) {
            (Some(trace), Some((id, number))) => format!("helper {number} ({id}) of trace {trace}"),
            (Some(trace), None) => {
                format!("the main agent{} of trace {trace}", super::format::aside(&self.holder))
            }
            (None, _) => format!("the user's `spanloom {}`", self.tool),
        }
    }
}

impl Write {
    /// A fork's proposal has none.
    pub fn ledger_id(&self) -> Option<i64> {
        (self.id > 0).then_some(self.id)
    }

    pub fn is_folder(&self) -> bool {
        self.new_mode.or(self.old_mode).is_some_and(|mode| mode & FORM == FOLDER)
    }

    pub fn place(&self) -> PathBuf {
        place_of(self.workspace.as_deref(), &self.target)
    }
}

impl Change {
    /// Of a file if there is a `workspace`, and else of a note.
    pub fn new(
        workspace: Option<&str>,
        target: &str,
        old: Option<Node>,
        new: Option<Node>,
    ) -> Self {
        Self {
            kind: if workspace.is_some() { WriteKind::File } else { WriteKind::Note },
            workspace: workspace.map(String::from),
            target: target.into(),
            old,
            new,
            folder: None,
            undoes: Vec::new(),
            modified: None,
            carried: Vec::new(),
        }
    }

    pub fn action(&self) -> Action {
        match (self.kind, &self.old, &self.new) {
            (WriteKind::Outside, ..) => Action::Call,
            (WriteKind::Erasure, ..) => Action::Erase,
            (_, None, _) => Action::Create,
            (_, _, Some(_)) => Action::Modify,
            (_, _, None) => Action::Delete,
        }
    }

    /// Its target, as holding `node`.
    pub fn version(&self, node: Option<&Node>) -> FileVersion {
        let place = place_of(self.workspace.as_deref(), &self.target);
        FileVersion::of(place, node.map(|node| &*node.content))
    }

    /// The hunks of a unified diff, after a line for any change of type or mode.
    pub fn diff(&self) -> String {
        diff(self.old.as_ref(), self.new.as_ref())
    }
}

pub fn diff(old: Option<&Node>, new: Option<&Node>) -> String {
    let describe = |node: &Node| match node.form() {
        LINK => "a link".to_owned(),
        FOLDER => format!("a folder of mode {:o}", node.mode.unwrap_or_default() & !FORM),
        _ => format!("a file of mode {:o}", node.mode.unwrap_or_default() & !FORM),
    };
    let is_plain = |node: &Node| node.form() == FILE && node.mode.unwrap_or_default() & 0o111 == 0;
    let remark = match (old, new) {
        (Some(old), Some(new)) if old.mode != new.mode => {
            format!("[{} becomes {}]\n", describe(old), describe(new))
        }
        (None, Some(node)) | (Some(node), None) if !is_plain(node) => {
            format!("[{}]\n", describe(node))
        }
        _ => String::new(),
    };
    let [old, new] = [old, new].map(|node| node.map_or(&[][..], |node| &node.content));
    remark + &text_file::diff(old, new)
}

impl Node {
    pub fn text(text: impl Into<String>) -> Self {
        Self { mode: None, content: text.into().into_bytes() }
    }

    /// [`FILE`], which a text counts as, [`FOLDER`] or [`LINK`].
    pub fn form(&self) -> u32 {
        self.mode.map_or(FILE, |mode| mode & FORM)
    }
}

impl FileVersion {
    pub fn of(path: PathBuf, content: Option<&[u8]>) -> Self {
        Self { path, hash: content.map(hash_of), is_excerpt: false }
    }
}

/// A file's absolute path, or for a note a name that no such path has.
pub fn place_of(workspace: Option<&str>, target: &str) -> PathBuf {
    match workspace {
        Some(workspace) => Path::new(workspace).join(target),
        None => format!("{NOTE}{}", target.to_ascii_lowercase()).into(),
    }
}

pub fn hash_of(content: &[u8]) -> String {
    blake3::hash(content).to_string()
}

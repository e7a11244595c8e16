//! `write_file`, `edit_file` and `delete_file`. Each change goes through the ledger.

use std::path::{Path, PathBuf};

use cap_std::fs::Metadata;
use serde::Deserialize;
use serde_json::{Value, json};
use similar::TextDiff;

use super::{
    ToolError, Workspace, parse_arguments, spec,
    text_file::{self, TextFile},
};
use crate::{
    ledger::{Change, Pen},
    types::{Action, Author, Body, FileVersion, Role, ToolSpec, Write, text},
};

/// Characters of a diff that an approval shows. The arguments are always shown whole.
const LONGEST_PREVIEW: usize = 20_000;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EditTool {
    Write,
    Replace,
    Delete,
}

/// A change that a model asked for.
pub struct Edit {
    /// The file's real place in the workspace.
    pub target: PathBuf,
    given: String,
    wish: Wish,
}

enum Wish {
    Content(String),
    Replace { old: String, new: String },
    Removal,
}

/// A change worked out against the file as it is now.
struct Plan {
    old: Option<(Vec<u8>, Metadata)>,
    new: Option<Vec<u8>>,
}

impl EditTool {
    pub fn spec(self) -> ToolSpec {
        let text = json!({"type": "string"});
        match self {
            Self::Write => {
                let properties = json!({"path": text, "content": text});
                spec("write_file", "Create or replace a file.", properties, &["path", "content"])
            }
            Self::Replace => {
                let old = json!({"type": "string", "description": "Exact text that occurs once"});
                let properties = json!({"path": text, "old": old, "new": text});
                spec("edit_file", "Replace text in a file.", properties, &["path", "old", "new"])
            }
            Self::Delete => spec("delete_file", "Delete a file.", json!({"path": text}), &["path"]),
        }
    }

    pub fn prepare(self, arguments: &Value, workspace: &Workspace) -> Result<Edit, ToolError> {
        #[derive(Deserialize)]
        struct Arguments {
            path: String,
            content: Option<String>,
            old: Option<String>,
            new: Option<String>,
        }
        let Arguments { path, content, old, new } = parse_arguments(arguments.clone())?;
        let need = |name: &str, value: Option<String>| {
            value.ok_or_else(|| ToolError::Arguments(format!("missing field `{name}`")))
        };
        let wish = match self {
            Self::Write => Wish::Content(need("content", content)?),
            Self::Replace => Wish::Replace { old: need("old", old)?, new: need("new", new)? },
            Self::Delete => Wish::Removal,
        };
        let target = workspace.locate_writable(&path, self != Self::Delete)?;
        Ok(Edit { target, given: path, wish })
    }
}

impl Edit {
    /// What the change would do now, as a diff, and the version of the file that this holds for.
    /// `known` is the version that the agent read.
    pub fn preview(
        &self,
        workspace: &Workspace,
        pen: &Pen<'_>,
        known: Option<&FileVersion>,
    ) -> Result<(String, FileVersion), ToolError> {
        let Plan { old, new } = self.plan(workspace, pen, known)?;
        let old = old.map(|(content, _)| content);
        let shown = |content: &Option<Vec<u8>>| match content.as_deref().map(TextFile::decode) {
            Some(file) => file.map_or("[not text]\n".into(), |file| file.text().into_owned()),
            None => String::new(),
        };
        let (before, after) = (shown(&old), shown(&new));
        let diff = TextDiff::configure().timeout(text_file::DIFF_TIME).diff_lines(&before, &after);
        let diff = diff.unified_diff().missing_newline_hint(false).to_string();
        Ok((text::cap(diff, LONGEST_PREVIEW), workspace.version(&self.target, old.as_deref())))
    }

    /// Makes the change. Returns the tool's result, and what was done unless it changed nothing.
    pub fn make(
        &self,
        workspace: &Workspace,
        pen: &mut Pen<'_>,
        known: Option<&FileVersion>,
        author: &Author,
    ) -> Result<(Body, Option<Action>), ToolError> {
        let Plan { old, new } = self.plan(workspace, pen, known)?;
        let old = old.as_ref().map(|(content, metadata)| (content.as_slice(), metadata));
        let (root, target, new) = (workspace.root(), self.target.to_string_lossy(), new.as_deref());
        let action =
            (old.map(|old| old.0) != new).then(|| Action::between(old.is_some(), new.is_some()));
        if action.is_some() {
            let workspace_name = root.to_string_lossy();
            let change = Change {
                dir: workspace.dir(),
                workspace: &workspace_name,
                target: &target,
                old,
                new,
            };
            pen.apply(author, &change)
                .map_err(ToolError::no_record)?
                .map_err(|error| ToolError::Failed(format!("cannot change {target}: {error}")))?;
        }
        Ok((receipt(action, &target, workspace.version(&self.target, new)), action))
    }

    fn plan(
        &self,
        workspace: &Workspace,
        pen: &Pen<'_>,
        known: Option<&FileVersion>,
    ) -> Result<Plan, ToolError> {
        let name = self.target.display();
        // Rights and approval were for the file that the path led to then.
        if workspace.locate_writable(&self.given, !matches!(self.wish, Wish::Removal))?
            != self.target
        {
            return Err(ToolError::Failed(format!("{} no longer leads to {name}", self.given)));
        }
        let old = workspace.read_for_change(&self.target)?;
        let content = old.as_ref().map(|(content, _)| content.as_slice());
        let now = workspace.version(&self.target, content);
        if known.is_some_and(|known| known.hash != now.hash) {
            return Err(stale(workspace.root(), &self.target, now, pen));
        }

        let file = content.and_then(TextFile::decode);
        let new = match (&self.wish, file) {
            (Wish::Content(text), Some(file)) => Some(file.encode(text)),
            (Wish::Content(text), None) => Some(text.clone().into_bytes()),
            _ if content.is_none() => {
                return Err(ToolError::Failed(format!("{name} does not exist")));
            }
            (Wish::Removal, _) => None,
            (Wish::Replace { old, new }, Some(file)) => {
                Some(file.encode(&replace(&file.text(), old, new)?))
            }
            (Wish::Replace { .. }, None) => {
                return Err(ToolError::Failed(format!("{name} {}", text_file::NOT_TEXT)));
            }
        };
        Ok(Plan { old, new })
    }
}

/// The result of a write that the ledger holds, for a call whose own result was lost.
pub fn receipt_of(write: &Write) -> Body {
    let path = Path::new(&write.workspace).join(&write.target);
    receipt(Some(write.action), &write.target, FileVersion { path, hash: write.new_hash.clone() })
}

fn receipt(action: Option<Action>, target: &str, version: FileVersion) -> Body {
    let done = match action {
        Some(Action::Create) => "Created",
        Some(Action::Modify) => "Changed",
        Some(Action::Delete) => "Deleted",
        None => "There was nothing to change in",
    };
    Body { files: vec![version], ..Body::framed(Role::Tool, &format!("{done} {target}.")) }
}

fn replace(text: &str, old: &str, new: &str) -> Result<String, ToolError> {
    let old = &*text_file::with_line_feeds(old);
    let refuse = |why: &str| Err(ToolError::Failed(why.into()));
    match (text.find(old), text.rfind(old)) {
        _ if old.is_empty() => Err(ToolError::Arguments("old is empty".into())),
        (None, _) => {
            refuse("the file does not hold the text in old. Read it, and copy the text exactly")
        }
        (first, last) if first != last => {
            refuse("the text in old occurs more than once. Add some of the text around it")
        }
        _ => Ok(text.replacen(old, new, 1)),
    }
}

/// The refusal of a write over a file that is not as the agent last saw it, but as it is `now`.
fn stale(workspace: &Path, target: &Path, now: FileVersion, pen: &Pen<'_>) -> ToolError {
    let (workspace, target) = (workspace.to_string_lossy(), target.to_string_lossy());
    let last = match pen.last_write(&workspace, &target) {
        Ok(last) => last.filter(|write| write.new_hash == now.hash),
        Err(error) => return ToolError::no_record(error),
    };
    let who = last.map_or("someone outside Spanloom".into(), |Write { author, .. }| {
        let agent = match author.helper.zip(author.helper_number) {
            Some((id, number)) => format!("helper {number} ({id})"),
            None => "the main agent".into(),
        };
        format!("{agent} of trace {}", author.trace_id)
    });
    match now.hash {
        Some(_) => ToolError::Denied(format!(
            "{target} was changed by {who} since you last saw it. Read it again first"
        )),
        None => ToolError::Gone(
            format!(
                "{target} was deleted by {who} since you last saw it. Write it again only if it should still exist"
            ),
            now,
        ),
    }
}

//! Writes as the commands name them, and as people read them.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::{
    Options,
    arguments::Writes,
    format::{agent, aside, short, time},
    report::indent,
};
use crate::{
    analysis::{self, Entry, Reading},
    ledger,
    store::{Reader, WriteFilter},
    types::{Author, Decider, SetupError, Write, WriteKind, WriteState, text::summarise},
};

impl Options {
    /// A reader of the ledger, once that is in line with the disk.
    pub(super) fn ledger(&self) -> Result<Reader> {
        let store = self.store()?;
        ledger::reconcile(&store)?;
        store.reader()
    }

    pub(super) fn filter(
        &self,
        reader: &Reader,
        Writes { write, helper, trace }: Writes,
    ) -> Result<WriteFilter> {
        let trace = trace.map(|name| self.trace(reader, &name)).transpose()?;
        for id in write.into_iter().flat_map(<[i64; 2]>::from) {
            reader.write(id)?;
        }
        Ok(WriteFilter { ids: write, ..analysis::among(reader, trace, helper)? })
    }

    /// The workspace and a path in it, as the ledger names them. The file may be gone.
    pub(super) fn target(
        &self,
        given: &Path,
        through_link: bool,
    ) -> Result<(String, String), SetupError> {
        let workspace = self.workspace()?;
        let whole = workspace.join(given);
        let is_link = !through_link && whole.is_symlink() && !whole.is_dir();
        let real = whole.ancestors().skip(usize::from(is_link)).find_map(|known| {
            Some(known.canonicalize().ok()?.join(whole.strip_prefix(known).ok()?))
        });
        let inside = real.as_deref().and_then(|real| real.strip_prefix(&workspace).ok());
        let inside =
            inside.filter(|path| path.components().all(|part| part != Component::ParentDir));
        let outside = || {
            SetupError(format!(
                "{} is outside the workspace {}. Name its own with --workspace.",
                given.display(),
                workspace.display()
            ))
        };
        let inside: PathBuf = inside.ok_or_else(outside)?.components().collect();
        Ok((workspace.to_string_lossy().into(), inside.to_string_lossy().into()))
    }
}

/// "helper 2 (38d7bde5), iteration 3".
pub fn who(author: &Author) -> String {
    let helper = aside(&author.helper.map(short).or(author.holder.clone()));
    match author.iteration {
        Some(iteration) => {
            format!("{}{helper}, iteration {iteration}", agent(author.helper_number, false))
        }
        None => "the user".into(),
    }
}

/// A file of another workspace than the one that is `here` gets its whole path.
pub fn target(kind: WriteKind, workspace: Option<&str>, target: &str, here: &Path) -> String {
    match workspace {
        Some(own) if Path::new(own) != here => Path::new(own).join(target).display().to_string(),
        None if kind != WriteKind::Outside => format!("note {target:?}"),
        _ => target.into(),
    }
}

/// Its action and target, and what else a list should say of it.
pub fn what(Entry { write, undone_by, .. }: &Entry, here: &Path) -> String {
    let Write { kind, action, workspace, state, undoes, .. } = write;
    let remarks = [
        (*state != WriteState::Applied).then(|| state.to_string()),
        (*kind == WriteKind::Output).then(|| "build output".into()),
        (!undoes.is_empty()).then(|| format!("undoes {}", summarise(&numbers(undoes), 60))),
        undone_by.map(|id| format!("undone by {id}")),
    ];
    let remarks: String = remarks.iter().flatten().map(|remark| format!("  [{remark}]")).collect();
    format!("{action:6}  {}{remarks}", target(*kind, workspace.as_deref(), &write.target, here))
}

pub fn numbers(ids: &[i64]) -> String {
    ids.iter().map(i64::to_string).collect::<Vec<_>>().join(", ")
}

/// All that is known of one write.
pub fn story(entry: &Entry, here: &Path) -> String {
    let (Write { id, at, author, kind, .. }, story) = (&entry.write, entry.story.as_ref());
    let mut facts =
        vec![("at", time(at) + " UTC"), ("by", format!("{}, with {}", who(author), author.tool))];
    let step = author.trace_id.zip(author.span_id);
    facts.extend(
        step.map(|(trace, span)| ("step", format!("{} of trace {}", short(span), short(trace)))),
    );
    facts.extend(story.iter().flat_map(|it| &it.instructions).map(
        |told| match told.helper_number {
            Some(number) => {
                ("task", format!("for helper {number}: {:?}", summarise(&told.text, 300)))
            }
            None => ("request", format!("{:?}", summarise(&told.text, 300))),
        },
    ));
    let when =
        story.and_then(|it| it.approved_at.as_deref()).map(|at| format!(", {} UTC", time(at)));
    facts.extend(
        author
            .approved_by
            .map(|by| ("approval", approver(by).to_owned() + &when.unwrap_or_default())),
    );

    let mut lines = vec![format!("write {id}: {}", what(entry, here))];
    lines.extend(facts.iter().map(|(name, fact)| format!("  {name:8}  {fact}")));
    lines.extend(entry.diff.iter().map(|diff| format!("\n{}", indent(diff))));
    if let Some(story) = story.filter(|_| kind.has_versions()) {
        let heading = if story.readers.is_empty() {
            "No agent's read or search has shown it since."
        } else {
            "Read since by:"
        };
        lines.push(format!("\n{heading}"));
        lines.extend(story.readers.iter().map(|read| reading(read, *id)));
        if !story.other_readers.is_empty() {
            lines.push("Later versions, which may say the same, were read by:".into());
            lines.extend(story.other_readers.iter().map(|read| reading(read, *id)));
        }
    }
    lines.join("\n")
}

fn reading(read: &Reading, write: i64) -> String {
    let (helper, helper_number, iteration) = (read.helper, read.helper_number, read.iteration);
    let holder = read.holder.clone();
    let who = who(&Author { helper, helper_number, holder, iteration, ..Author::default() });
    let version = match read.version {
        Some(version) if version == write => String::new(),
        Some(version) => format!(", as write {version} left it"),
        None => ", after an outside edit".into(),
    };
    let (at, trace, step) = (time(&read.at), short(read.trace_id), short(read.span_id));
    format!("  {at}  trace {trace}  step {step}  {who}, with {}{version}", read.tool)
}

fn approver(by: Decider) -> &'static str {
    match by {
        Decider::Terminal => "by the user, at the terminal",
        Decider::Api => "by the user, through the API",
        Decider::Conversation => "by the user, for the whole conversation",
        Decider::Flag => "beforehand, by --allow or the schedule's allow",
        _ => "none was needed under the policy",
    }
}

//! `spanloom audit`.

use std::path::{Component, Path, PathBuf};

use anyhow::Result;

use super::{
    Options,
    format::{agent, short},
};
use crate::{
    ledger,
    store::WriteFilter,
    types::{SetupError, Write, WriteState},
};

pub fn audit(
    options: &Options,
    trace: Option<String>,
    helper: Option<String>,
    path: Option<PathBuf>,
) -> Result<()> {
    let (store, workspace) = (options.store()?, options.workspace()?);
    ledger::reconcile(&store)?;
    let reader = store.reader()?;
    let filter = WriteFilter {
        trace: trace.map(|name| options.trace(&reader, &name)).transpose()?,
        helper: helper.map(|id| reader.find_helper(&id)).transpose()?.map(|(_, id)| id),
        path: path
            .map(|path| target(&workspace, &path))
            .transpose()?
            .map(|it| (workspace.to_string_lossy().into(), it)),
    };
    options.print(&reader.writes(&filter)?, |writes| table(writes, &workspace))
}

/// A path as the ledger names it. The file may be gone.
fn target(workspace: &Path, given: &Path) -> Result<String, SetupError> {
    let whole = workspace.join(given);
    let real = whole
        .ancestors()
        .find_map(|known| Some(known.canonicalize().ok()?.join(whole.strip_prefix(known).ok()?)));
    let inside = real.as_deref().and_then(|real| real.strip_prefix(workspace).ok());
    let inside = inside.filter(|path| path.components().all(|part| part != Component::ParentDir));
    inside.map(|path| path.components().collect::<PathBuf>().to_string_lossy().into()).ok_or_else(
        || {
            SetupError(format!(
                "{} is outside the workspace {}. Name its own with --workspace.",
                given.display(),
                workspace.display()
            ))
        },
    )
}

fn table(writes: &[Write], workspace: &Path) -> String {
    if writes.is_empty() {
        return "No writes.".into();
    }
    let row = |[id, at, trace, step, who, action, target]: [&str; 7]| {
        format!("{id:>5}  {at:19}  {trace:8}  {step:8}  {who:34}  {action:6}  {target}")
    };
    let mut lines = vec![row(["WRITE", "AT (UTC)", "TRACE", "STEP", "BY", "ACTION", "TARGET"])];
    lines.extend(writes.iter().map(
        |Write { id, at, author, action, target, workspace: own, state, .. }| {
            let helper = author.helper.map(|id| format!(" ({})", short(id))).unwrap_or_default();
            let who = format!(
                "{}{helper}, iteration {}",
                agent(author.helper_number, false),
                author.iteration.unwrap_or_default()
            );
            let folder = Path::new(if Path::new(own) == workspace { "" } else { own });
            let doubt =
                if *state == WriteState::Applied { String::new() } else { format!("  [{state}]") };
            row([
                &id.to_string(),
                &at[..19].replace('T', " "),
                &short(author.trace_id),
                &short(author.span_id),
                &who,
                action.as_str(),
                &format!("{}{doubt}", folder.join(target).display()),
            ])
        },
    ));
    lines.join("\n")
}

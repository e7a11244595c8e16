//! `spanloom undo`.

use std::path::Path;

use anyhow::{Result, bail, ensure};

use super::{
    Options, arguments, ask,
    format::count,
    note,
    report::indent,
    writes::{numbers, target},
};
use crate::{
    ledger::{Ledger, Undo, UndoPlan},
    types::NotFound,
};

pub fn undo(
    options: &Options,
    arguments::Undo { writes, dry_run, yes }: arguments::Undo,
) -> Result<()> {
    let (reader, here) = (options.ledger()?, options.workspace()?);
    let writes = reader.writes(&options.filter(&reader, writes)?)?;
    ensure!(!writes.is_empty(), NotFound("no write matches. `spanloom audit` lists them.".into()));

    // The pen is not held while the user thinks, or every agent's writes would wait.
    let (mut ledger, mut approved) = (Ledger::open(&options.store()?)?, None);
    if ask::is_attended() && !yes && !dry_run {
        let report = UndoPlan::new(&ledger.pen(|| true)?, &writes)?.report;
        if report.conflicts.is_empty() && !report.changes.is_empty() {
            note(&describe(&report, &here));
            ask::confirm(&format!("Make {}?", count(report.changes.len() as u64, "change")))?;
        }
        approved = Some(report);
    }
    let mut pen = ledger.pen(|| true)?;
    let mut plan = UndoPlan::new(&pen, &writes)?;
    ensure!(
        approved.is_none_or(|shown| shown == plan.report),
        "things have changed meanwhile, so nothing was undone. Try again."
    );
    let fault = if dry_run { None } else { plan.carry_out(&mut pen)? };
    drop(pen);

    let report = plan.report;
    options.print(&report, |report| describe(report, &here))?;
    match (fault, report.conflicts.first()) {
        (Some(fault), _) => {
            bail!("{fault}. The rest was not undone: put that right, and undo again.")
        }
        (_, Some(first)) => bail!(
            "nothing was changed, because of {}, such as in {}: {}.",
            count(report.conflicts.len() as u64, "conflict"),
            first.target,
            first.reason
        ),
        _ if report.not_undoable.len() == writes.len() => {
            bail!("none of these writes can be undone.")
        }
        _ => Ok(()),
    }
}

/// A change that is not made yet is shown with its diff.
fn describe(report: &Undo, here: &Path) -> String {
    let mut lines = Vec::new();
    for change in report.changes.iter().filter(|_| report.conflicts.is_empty()) {
        let what = format!(
            "{} {}",
            change.action,
            target(change.kind, change.workspace.as_deref(), &change.target, here)
        );
        let why = if change.undoes.is_empty() {
            "an empty folder".into()
        } else {
            format!("undoing write {}", numbers(&change.undoes))
        };
        lines.push(match change.id {
            Some(id) => format!("write {id}: {what} ({why})"),
            None => format!("would {what} ({why})\n{}", indent(&change.diff)),
        });
    }
    for (label, remarks) in [
        ("skipped", &report.skipped),
        ("not undoable", &report.not_undoable),
        ("conflict", &report.conflicts),
    ] {
        lines.extend(remarks.iter().map(|remark| {
            let write = remark.write.map(|id| format!("write {id}, {}: ", remark.target));
            format!("{label}: {}{}", write.unwrap_or_default(), remark.reason)
        }));
    }
    let made = || report.changes.iter().filter_map(|change| change.id);
    lines.extend(made().min().zip(made().max()).map(|(first, last)| {
        let ids = if first == last { first.to_string() } else { format!("{first}-{last}") };
        format!("To take this back: spanloom undo --write {ids}")
    }));
    if lines.is_empty() { "There is nothing to change.".into() } else { lines.join("\n") }
}

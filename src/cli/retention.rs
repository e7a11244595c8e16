//! `spanloom delete`, `prune` and `backup`.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde_json::json;

use super::{
    Options,
    arguments::Deleting,
    ask,
    format::{count, shell_word, short, time},
    note,
};
use crate::{
    config::{Config, Environment, Retention},
    ledger,
    store::{Deleted, Deletion, Gone, Store, Unit},
    types::{SetupError, text::summarise},
};

const MOST_LISTED: usize = 20;

pub fn delete(options: &Options, ids: &[String], how: &Deleting) -> Result<()> {
    let store = options.store()?;
    let reader = store.reader()?;
    let find = |id: &String| match id.as_str() {
        "last" => reader.find_unit(&options.trace(&reader, id)?.to_string()),
        id => reader.find_unit(id),
    };
    let named = ids.iter().map(find).collect::<Result<_>>()?;
    drop(reader);
    carry_out(options, &store, Deletion { named, ..Deletion::default() }, how)
}

pub fn prune(
    options: &Options,
    environment: &Environment,
    limits: Retention,
    force: bool,
    how: &Deleting,
) -> Result<()> {
    let limits = match limits.is_set() {
        true => limits,
        false => Config::load(options.config.as_deref(), environment)?.retention,
    };
    let unset = "give --max-age or --max-size, or set them under [retention] in the config.";
    ensure!(limits.is_set(), SetupError(unset.into()));
    let deletion = Deletion { force, ..Deletion::beyond(limits.max_age, limits.max_size) };
    carry_out(options, &options.store()?, deletion, how)
}

fn carry_out(options: &Options, store: &Store, deletion: Deletion, how: &Deleting) -> Result<()> {
    let Deleting { keep_writes, dry_run, yes } = *how;
    let deletion = Deletion { keep_writes, dry_run, ..deletion };
    if !ask::is_attended() || yes || dry_run {
        return options.print(&ledger::delete(store, &deletion)?, |it| describe(it, dry_run));
    }
    let planned = ledger::delete(store, &Deletion { dry_run: true, ..deletion })?;
    if !planned.deleted.is_empty() {
        note(&describe(&planned, true));
        ask::confirm("This cannot be undone. Delete?")?;
    }
    // No more than was shown.
    let named = planned.deleted.iter().map(|gone| gone.unit).collect();
    let done = ledger::delete(store, &Deletion { named, keep_writes, ..Deletion::default() })?;
    let Deleted { kept_running, kept_for_notes, .. } = planned;
    options.print(&Deleted { kept_running, kept_for_notes, ..done }, |it| describe(it, false))
}

fn describe(report: &Deleted, is_plan: bool) -> String {
    let (delete, erase, has) = if is_plan {
        ("would delete", "would erase", "would have at most")
    } else {
        ("deleted", "erased", "has")
    };
    let line = |gone: &Gone| {
        let what = match gone.unit {
            Unit::Conversation(id) => format!("conversation {}", short(id)),
            Unit::Received(id) => format!("received trace {}", short(id)),
        };
        let when = gone.last_active_at.as_deref().map(|at| format!(", until {} UTC", time(at)));
        let (spans, title) = (count(gone.spans, "span"), summarise(&gone.title, 60));
        format!("{delete} {what} ({spans}{}): {title}", when.unwrap_or_default())
    };
    let mut lines: Vec<_> = report.deleted.iter().take(MOST_LISTED).map(line).collect();
    let more = report.deleted.len().saturating_sub(MOST_LISTED) as u64;
    let remarks = [
        (more, format!("{delete} {more} more")),
        (report.deleted.is_empty().into(), "There is nothing to delete.".into()),
        (
            report.erased,
            format!(
                "{erase} {} from the ledger, without which those writes cannot be undone",
                count(report.erased, "version")
            ),
        ),
        (report.kept_running, format!("kept {} running", report.kept_running)),
        (
            report.kept_for_notes,
            format!(
                "kept {} behind current notes (--force takes those too)",
                report.kept_for_notes
            ),
        ),
    ];
    lines.extend(remarks.into_iter().filter(|(number, _)| *number > 0).map(|(_, remark)| remark));
    let branch = |id| {
        format!("conversation {id} branches off there, and keeps the messages before that place")
    };
    lines.extend(report.branches.iter().map(branch));
    lines.push(format!("The store {has} {}.", ByteSize(report.size).display().si()));
    lines.join("\n")
}

pub fn backup(options: &Options, folder: &Path) -> Result<()> {
    let size = options.open_store()?.back_up(folder);
    let size = size.with_context(|| format!("cannot back up to {}", folder.display()))?;
    options.print(&json!({"folder": folder, "size": size}), |_| {
        let (size, folder) = (ByteSize(size).display().si(), shell_word(&folder.to_string_lossy()));
        format!("Copied {size}. To read the copy: spanloom --data {folder} traces")
    })
}

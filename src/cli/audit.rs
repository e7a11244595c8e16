//! `spanloom audit`.

use std::{
    io::{self, Write as _},
    path::Path,
};

use anyhow::{Result, bail};
use serde_json::{Value, json};

use super::{
    Options,
    arguments::{Audit, AuditJob},
    ask,
    format::{count, short, time},
    report::indent,
    writes::{self, what, who},
};
use crate::{
    analysis::{self, Depth, Entry},
    ledger::Ledger,
    store::{Verification, WriteFilter},
    tools::knowledge,
    types::SetupError,
};

const COLUMNS: &str = "id at trace_id span_id helper helper_number iteration tool approval approved_by \
                       kind action target workspace state old_hash new_hash undoes undone_by holder";

pub fn audit(options: &Options, audit: Audit) -> Result<()> {
    let Audit { job, writes, path, note, since, until, diff, csv } = audit;
    match job {
        Some(AuditJob::Verify { head }) => return verify(options, head.map(|it| it.to_string())),
        Some(AuditJob::Erase { write, old, yes }) => return erase(options, write, old, yes),
        None => {}
    }
    let (reader, here) = (options.ledger()?, options.workspace()?);
    let depth = match writes.write {
        Some((first, last)) if first == last => Depth::Story,
        _ if diff => Depth::Diff,
        _ => Depth::Listed,
    };
    let filter = WriteFilter {
        path: path.map(|path| options.target(&path, false)).transpose()?,
        note: note.map(|title| knowledge::title(&title)).transpose()?,
        since,
        until,
        ..options.filter(&reader, writes)?
    };
    if let Some(title) = &filter.note {
        reader.note(title)?.ok_or_else(|| super::knowledge::no_note(title))?;
    }
    let entries = analysis::entries(&reader, reader.writes(&filter)?, depth)?;
    if csv {
        return Ok(io::stdout().write_all(&spreadsheet(&entries, depth >= Depth::Diff)?)?);
    }
    options.print(&entries, |entries| match &entries[..] {
        [] => "No writes.".into(),
        [entry] if depth == Depth::Story => writes::story(entry, &here),
        _ => table(entries, &here),
    })
}

fn table(entries: &[Entry], here: &Path) -> String {
    let row = |[id, at, trace, step, who, tool, what]: [&str; 7]| {
        format!("{id:>5}  {at:19}  {trace:8}  {step:8}  {who:34}  {tool:15}  {what}")
    };
    let mut lines =
        vec![row(["WRITE", "AT (UTC)", "TRACE", "STEP", "BY", "TOOL", "ACTION  TARGET"])];
    for entry @ Entry { write, diff, .. } in entries {
        let author = &write.author;
        let (trace, step) =
            (author.trace_id.map_or("-".into(), short), author.span_id.map_or("-".into(), short));
        lines.push(row([
            &write.id.to_string(),
            &time(&write.at),
            &trace,
            &step,
            &who(author),
            &author.tool,
            &what(entry, here),
        ]));
        lines.extend(diff.iter().map(|diff| indent(diff) + "\n"));
    }
    lines.join("\n")
}

fn spreadsheet(entries: &[Entry], with_diff: bool) -> Result<Vec<u8>> {
    let columns: Vec<_> = COLUMNS.split(' ').chain(with_diff.then_some("diff")).collect();
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(&columns)?;
    for entry in entries {
        let fields = serde_json::to_value(entry)?;
        writer.write_record(columns.iter().map(|&name| match &fields[name] {
            Value::Null => String::new(),
            Value::String(text) if name == "at" => text.clone(),
            Value::String(text) => as_text(text),
            Value::Array(_) => as_text(&writes::numbers(&entry.write.undoes)),
            number => number.to_string(),
        }))?;
    }
    let sheet = writer.into_inner()?;
    // Without the mark, Excel reads it in the system's old encoding.
    Ok(if sheet.is_ascii() { sheet } else { ["\u{feff}".as_bytes(), &sheet].concat() })
}

/// A cell that a spreadsheet takes for neither a formula, a number nor a date.
fn as_text(text: &str) -> String {
    let start = text.trim_start();
    let is_formula = start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠'])
        || text.starts_with(['\t', '\r']);
    let is_figure = start.starts_with(|c: char| c.is_ascii_digit())
        && (start.parse::<f64>().is_ok() || !start.contains(char::is_alphabetic));
    if is_formula || is_figure { format!("'{text}") } else { text.into() }
}

fn verify(options: &Options, known: Option<String>) -> Result<()> {
    let found = options.ledger()?.verify(known.as_deref(), true)?;
    options.print(&found, |Verification { writes, head, erased, known_through, faults }| {
        let mut lines = faults.clone();
        if faults.is_empty() {
            lines.push(format!("The chain holds: {}.", count(*writes, "write")));
        }
        lines.extend(
            (*erased > 0)
                .then(|| format!("Erased behind a tombstone: {}.", count(*erased, "content"))),
        );
        lines.extend(
            known_through
                .filter(|_| faults.is_empty())
                .map(|id| format!("The hash that you gave covers the writes up to {id}.")),
        );
        lines.push(format!("head {head}"));
        lines.join("\n")
    })?;
    match found.faults.first() {
        Some(first) => bail!("the ledger is not as it was written: {first}."),
        None => Ok(()),
    }
}

fn erase(options: &Options, id: i64, old: bool, yes: bool) -> Result<()> {
    let write = options.ledger()?.write(id)?;
    match (yes, ask::is_attended()) {
        (true, _) => {}
        (_, true) => ask::confirm(&format!(
            "Erase this content of {:?} for good? No write that has it can be undone then.",
            write.target
        ))?,
        _ => return Err(SetupError("erasing cannot be undone. Add --yes.".into()).into()),
    }
    let tombstone = Ledger::open(&options.store()?)?
        .pen(|| true)?
        .erase(id, !old && write.new_hash.is_some())?;
    options.print(&json!({"write": id, "tombstone": tombstone}), |_| {
        format!("Erased; write {tombstone} is its tombstone. The file, other versions and the messages of traces may still hold the text.")
    })
}

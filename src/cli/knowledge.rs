//! `spanloom knowledge`.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};
use serde_json::json;

use super::{
    Options,
    arguments::Knowledge,
    format::{count, time},
    note,
};
use crate::{
    config::{Config, Environment, Secrets},
    ledger::Ledger,
    tools::{
        Edit, holds_private_key,
        knowledge::{self, NoteEdit},
    },
    types::{
        Action, Author, NotFound, SetupError,
        text_file::{self, NOT_TEXT},
    },
};

const EXTENSIONS: [&str; 5] = ["md", "markdown", "mdx", "txt", "text"];
const LARGEST_NOTE: u64 = 32 << 20;

pub fn knowledge(options: &Options, environment: &Environment, job: Knowledge) -> Result<()> {
    let reader = options.ledger()?;
    match job {
        Knowledge::Add { paths, under } => {
            let config = Config::load(options.config.as_deref(), environment)?;
            let secrets = Secrets::gather(&config, environment, options.open_store()?.token());
            save(options, "knowledge add", gather(&paths, under.as_deref(), &secrets)?)
        }
        Knowledge::Remove { title } => {
            let (title, text) = knowledge::current(&reader, &knowledge::title(&title)?)?;
            ensure!(text.is_some(), no_note(&title));
            save(options, "knowledge remove", vec![NoteEdit { title, text: None }])
        }
        Knowledge::List => options.print(&reader.notes()?, |notes| {
            let rows = notes.iter().map(|note| {
                format!("\n{:>5}  {}  {}", note.write, time(&note.updated_at), note.title)
            });
            match notes.is_empty() {
                true => "No notes yet. `spanloom knowledge add FOLDER` adds some.".into(),
                false => {
                    format!("WRITE  {:19}  TITLE{}", "UPDATED (UTC)", rows.collect::<String>())
                }
            }
        }),
        Knowledge::Search { words } => {
            let found = knowledge::find(&reader, &words.join(" "), |_| true)?;
            ensure!(!found.is_empty(), NotFound("no note matches.".into()));
            options.print(&found, |found| {
                let entries = found
                    .iter()
                    .map(|hit| format!("{}\n  {}", hit.title, hit.excerpts.join("\n  ")));
                entries.collect::<Vec<_>>().join("\n\n")
            })
        }
        Knowledge::Show { title, write } => {
            let note = reader.note(&knowledge::title(&title)?)?.ok_or_else(|| no_note(&title))?;
            let version = reader.write(write.unwrap_or(note.write))?;
            ensure!(
                version.workspace.is_none() && version.target == note.title,
                NotFound(format!("write {} is not to that note.", version.id))
            );
            let new = reader.node(&version, true)?.context("its content has been erased.")?;
            let content = String::from_utf8(new.ok_or_else(|| no_note(&title))?.content)?;
            options.print(
                &json!({"title": note.title, "write": version.id, "content": content}),
                |_| content.clone(),
            )
        }
    }
}

pub fn no_note(title: &str) -> NotFound {
    NotFound(format!("there is no note {title:?}. `spanloom knowledge list` lists them."))
}

/// The notes that `paths` hold. If one cannot be read, none is taken.
fn gather(paths: &[PathBuf], under: Option<&str>, secrets: &Secrets) -> Result<Vec<NoteEdit>> {
    let (mut notes, mut others) = (BTreeMap::<String, (PathBuf, NoteEdit)>::new(), 0_u64);
    let fault = |cause: String| SetupError(format!("{cause}. Nothing was added."));
    for root in paths {
        let mut walk = ignore::WalkBuilder::new(root);
        for entry in walk.standard_filters(false).hidden(true).follow_links(true).build() {
            let entry = entry.map_err(|error| fault(error.to_string()))?;
            let (path, is_named) = (entry.path(), entry.depth() == 0);
            let is_note = path
                .extension()
                .is_some_and(|own| EXTENSIONS.iter().any(|it| own.eq_ignore_ascii_case(it)));
            if !path.is_file() || !(is_note || is_named) {
                others += u64::from(path.is_file());
                continue;
            }
            let name =
                path.strip_prefix(if is_named { root.parent().unwrap_or(root) } else { root })?;
            let name = if is_note { name.with_extension("") } else { name.into() };
            let note = read(path, &Path::new(under.unwrap_or_default()).join(name), secrets);
            let note = note.map_err(|cause| fault(format!("{}: {cause}", path.display())))?;
            if let Some((other, note)) =
                notes.insert(note.title.to_ascii_lowercase(), (path.into(), note))
            {
                bail!(fault(format!(
                    "{} and {} would both be the note {:?}",
                    other.display(),
                    path.display(),
                    note.title
                )));
            }
        }
    }
    if others > 0 {
        note(&format!("passed over {}, being neither Markdown nor text", count(others, "file")));
    }
    ensure!(!notes.is_empty(), NotFound("there is no Markdown or text file there.".into()));
    Ok(notes.into_values().map(|(_, note)| note).collect())
}

fn read(path: &Path, title: &Path, secrets: &Secrets) -> Result<NoteEdit> {
    ensure!(
        fs::metadata(path)?.len() <= LARGEST_NOTE,
        "it is larger than {} MiB",
        LARGEST_NOTE >> 20
    );
    let text = text_file::read(&fs::read(path)?).with_context(|| format!("it {NOT_TEXT}"))?;
    ensure!(!secrets.are_in(&text), "it holds one of Spanloom's own keys");
    ensure!(!holds_private_key(&text), "it holds a private key");
    Ok(NoteEdit { title: knowledge::title(&title.to_string_lossy())?, text: Some(text) })
}

fn save(options: &Options, command: &str, notes: Vec<NoteEdit>) -> Result<()> {
    let mut ledger = Ledger::open(&options.store()?)?;
    let mut pen = ledger.pen(|| true)?;
    let mut changes =
        notes.iter().map(|note| note.plan(pen.reader(), None)).collect::<Result<Vec<_>, _>>()?;
    changes.retain(|change| change.old != change.new);
    let made = pen.apply(&Author::operator(command), &changes)?;
    drop(pen);

    let writes = changes
        .iter()
        .zip(made.ids)
        .map(|(it, id)| json!({"write": id, "action": it.action(), "title": it.target}));
    let unchanged = notes.len() - changes.len();
    options.print(&json!({"writes": writes.collect::<Vec<_>>(), "unchanged": unchanged}), |_| {
        let of = |action: Action| changes.iter().filter(move |change| change.action() == action);
        let replaced = of(Action::Modify).map(|change| format!("replaced {:?}\n", change.target));
        let totals =
            [(Action::Create, "added"), (Action::Modify, "replaced"), (Action::Delete, "removed")];
        let totals = totals
            .map(|(action, word)| (of(action).count(), word))
            .into_iter()
            .chain([(unchanged, "unchanged")]);
        let totals = totals
            .filter(|(number, _)| *number > 0)
            .map(|(number, word)| format!("{} {word}", count(number as u64, "note")));
        replaced.collect::<String>() + &totals.collect::<Vec<_>>().join(", ") + "."
    })
}

//! `spanloom blame` and `spanloom report`.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

use super::{Options, arguments::Blame, format::short, report, writes};
use crate::{
    analysis::{self, Form, Line, TextBlame},
    tools::knowledge,
    types::{
        NotFound, SetupError, Write,
        text_file::{self, NOT_TEXT},
    },
};

const SEVERAL_SOURCES: &str = "The text has more than one source. The earliest write follows; give more of a line for another.";

pub fn blame(options: &Options, Blame { first, text, at, file, note, write }: Blame) -> Result<()> {
    if let Some((trace, text)) = first.as_ref().zip(text) {
        let reader = options.store()?.reader()?;
        let trace_id = options.trace(&reader, trace)?;
        let at = at.map(|span| reader.find_span(trace_id, &span)).transpose()?;
        return options.print(&analysis::blame(&reader, trace_id, at, &text)?, |blame| {
            report::blame(blame, if at.is_some() { "step" } else { "answer" })
        });
    }
    let (reader, here) = (options.ledger()?, options.workspace()?);
    // Text can be blamed in a file or note that is gone.
    let or_gone =
        |now: Result<String>, versions: &[Write]| match first.is_some() && !versions.is_empty() {
            true => Ok(now.unwrap_or_default()),
            false => now,
        };
    let (versions, name, now) = match file {
        Some(path) => {
            let (workspace, target) = options.target(&path, true)?;
            let advice = "`spanloom audit --path` shows what became of a file";
            let content = fs::read(Path::new(&workspace).join(&target)).map_err(|error| {
                NotFound(format!("cannot read {}: {error}. {advice}.", path.display()))
            });
            let decode = |content: Vec<u8>| {
                text_file::read(&content).with_context(|| format!("{target} {NOT_TEXT}."))
            };
            (
                analysis::history(&reader, Some(&workspace), &target, None)?,
                target.clone(),
                content.map_err(Into::into).and_then(decode),
            )
        }
        None => {
            let (title, now) =
                knowledge::current(&reader, &knowledge::title(&note.unwrap_or_default())?)?;
            (
                reader.versions(None, &title)?,
                title.clone(),
                now.ok_or_else(|| super::knowledge::no_note(&title).into()),
            )
        }
    };
    let now = or_gone(now, &versions)?;
    let Some(text) = first else {
        return options.print(&analysis::lines(&reader, &versions, &now)?, |lines| table(lines));
    };
    let found = analysis::blame_text(&reader, &versions, &now, &text, write).context(name)?;
    options.print(&found, |TextBlame { lines, is_present, replaced_by, write, blame }| {
        let outside =
            || format!("\"{text}\" is an outside edit: no write in the ledger brought it in.");
        let mut parts = vec![
            table(lines),
            write.as_ref().map_or_else(outside, |entry| writes::story(entry, &here)),
        ];
        if lines.iter().any(|line| line.write != lines[0].write) {
            parts.insert(1, SEVERAL_SOURCES.into());
        }
        if !is_present {
            let by = replaced_by.map_or("an outside edit".into(), |id| format!("write {id}"));
            parts.insert(0, format!("This is from a version that {by} replaced."));
        }
        parts.extend(blame.iter().map(|blame| report::blame(blame, "write")));
        parts.join("\n\n").trim_start_matches('\n').into()
    })
}

pub fn postmortem(
    options: &Options,
    trace: &str,
    output: Option<PathBuf>,
    form: Option<Form>,
    wrong: &[String],
) -> Result<()> {
    if options.json {
        return Err(SetupError("a report has no JSON form. Use `show --json`.".into()).into());
    }
    let extension = output.as_deref().and_then(Path::extension).unwrap_or_default();
    let is_page = ["html", "htm"].iter().any(|it| extension.eq_ignore_ascii_case(it));
    let form = form.unwrap_or(if is_page { Form::Html } else { Form::Markdown });
    let reader = options.ledger()?;
    let report = analysis::postmortem(&reader, options.trace(&reader, trace)?, wrong, form)?;
    match output {
        Some(path) => {
            fs::write(&path, report).with_context(|| format!("cannot write {}", path.display()))
        }
        None => options.print(&(), |()| report),
    }
}

fn table(lines: &[Line]) -> String {
    let source = |line: &Line| match line.write.zip(line.author.as_ref()) {
        Some((id, author)) => {
            let step =
                author.span_id.map_or(author.tool.clone(), |span| format!("step {}", short(span)));
            let doubt = if line.in_doubt { "  [erased, so it may be a later one]" } else { "" };
            format!("write {id}  {}  {step}{doubt}", writes::who(author))
        }
        None => "outside edit".into(),
    };
    let sources: Vec<_> = lines.iter().map(source).collect();
    let width = sources.iter().map(String::len).max().unwrap_or_default();
    let rows = sources
        .iter()
        .zip(lines)
        .map(|(source, line)| format!("{source:width$}  {:>4} │ {}", line.line, line.text));
    rows.collect::<Vec<_>>().join("\n")
}

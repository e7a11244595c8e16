//! `spanloom blame`.

use std::{fs, path::Path};

use anyhow::{Context, Result};

use super::{Options, arguments::Blame, format::short, report, writes};
use crate::{
    analysis::{self, Line, TextBlame},
    tools::knowledge,
    types::{
        NotFound,
        text_file::{NOT_TEXT, TextFile},
    },
};

const SEVERAL_SOURCES: &str = "The text has more than one source. The earliest write follows; give more of a line for another.";

pub fn blame(options: &Options, Blame { first, text, at, file, note }: Blame) -> Result<()> {
    if let Some((trace, text)) = first.as_ref().zip(text) {
        let reader = options.store()?.reader()?;
        let trace_id = options.trace(&reader, trace)?;
        let at = at.map(|span| reader.find_span(trace_id, &span)).transpose()?;
        return options.print(&analysis::blame(&reader, trace_id, at, &text)?, |blame| {
            report::blame(blame, &text, "answer")
        });
    }
    let (reader, here) = (options.ledger()?, options.workspace()?);
    let (versions, name, now) = match file {
        Some(path) => {
            let (workspace, target) = options.target(&path, true)?;
            let advice = "`spanloom audit --path` shows what became of a file";
            let content = fs::read(Path::new(&workspace).join(&target)).map_err(|error| {
                NotFound(format!("cannot read {}: {error}. {advice}.", path.display()))
            })?;
            let now = TextFile::decode(&content)
                .with_context(|| format!("{target} {NOT_TEXT}."))?
                .text()
                .into_owned();
            (analysis::history(&reader, Some(&workspace), &target)?, target, now)
        }
        None => {
            let (title, now) =
                knowledge::current(&reader, &knowledge::title(&note.unwrap_or_default())?)?;
            (
                reader.versions(None, &title)?,
                title.clone(),
                now.ok_or_else(|| super::knowledge::no_note(&title))?,
            )
        }
    };
    let Some(text) = first else {
        return options.print(&analysis::lines(&reader, &versions, &now)?, |lines| table(lines));
    };
    let found = analysis::blame_text(&reader, &versions, &now, &text).context(name)?;
    options.print(&found, |TextBlame { lines, write, blame }| {
        let outside =
            || format!("\"{text}\" is an outside edit: no write in the ledger brought it in.");
        let mut parts = vec![
            table(lines),
            write.as_ref().map_or_else(outside, |entry| writes::story(entry, &here)),
        ];
        if lines.iter().any(|line| line.write != lines[0].write) {
            parts.insert(1, SEVERAL_SOURCES.into());
        }
        parts.extend(blame.iter().map(|blame| report::blame(blame, &text, "write")));
        parts.join("\n\n").trim_start_matches('\n').into()
    })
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

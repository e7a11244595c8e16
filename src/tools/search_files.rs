//! `search_files`: the lines that match a regular expression.

use std::{fmt::Write, path::Path, sync::Arc, time::Instant};

use regex::{Regex, RegexBuilder};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE, Tool, ToolError, Workspace, parse_arguments, spec};
use crate::types::{ToolSpec, text};

const MOST_MATCHES: usize = 200;
/// Bytes of a long line shown on each side of a match, and of the match itself.
const MARGIN: usize = 200;
const MOST_SKIPPED_NAMES: usize = 10;

pub struct SearchFiles(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    pattern: String,
    #[serde(default)]
    path: String,
    glob: Option<String>,
}

impl Tool for SearchFiles {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "pattern": {"type": "string", "description": "Regular expression"},
            "path": {"type": "string", "description": "Optional"},
            "glob": {"type": "string", "description": "Optional"},
        });
        spec("search_files", "Find lines in files.", properties, &["pattern"])
    }

    fn run(&self, arguments: Value, deadline: Instant) -> Result<String, ToolError> {
        let Arguments { pattern, path, glob } = parse_arguments(arguments)?;
        let regex = RegexBuilder::new(&pattern).case_insensitive(true).multi_line(true).build();
        let regex = regex.map_err(|error| ToolError::Arguments(format!("pattern: {error}")))?;

        let mut found = String::new();
        let mut count = 0;
        let mut skipped: Vec<&Path> = Vec::new();
        let files = self.0.files(&path, glob.as_deref(), deadline)?;
        'files: for (listed, real) in &files {
            if Instant::now() > deadline {
                return Err(ToolError::TimedOut);
            }
            let text = match self.0.read_text(real) {
                Ok(text) => text,
                Err(error) if files.len() == 1 => return Err(error),
                Err(_) => {
                    skipped.push(listed);
                    continue;
                }
            };
            for (number, excerpt) in matches(&regex, &text) {
                if count == MOST_MATCHES || found.len() > PAGE {
                    found.push_str("[more matches; narrow the pattern, path or glob]\n");
                    break 'files;
                }
                count += 1;
                writeln!(found, "{}:{number}: {excerpt}", listed.display())
                    .expect("a string takes any text");
            }
        }
        if count == 0 {
            found.push_str("[no matches]\n");
        }
        found.push_str(&skipped_note(&skipped));
        Ok(found.trim_end().into())
    }
}

/// Each matching line's number, and its text around the match.
fn matches<'a>(regex: &'a Regex, text: &'a str) -> impl Iterator<Item = (usize, String)> + 'a {
    // Most files match nowhere, and one pass over the whole text shows that fastest.
    let text = if regex.is_match(text) { text } else { "" };
    (1..).zip(text.lines()).flat_map(move |(number, line)| {
        // A long line, as in minified JSON, gets an excerpt for each match not yet in view.
        let mut in_view = None;
        regex.find_iter(line).filter_map(move |hit| {
            if in_view.is_some_and(|end| hit.start() < end && hit.end() <= end) {
                return None;
            }
            let margin = if line.len() <= 2 * MARGIN { 2 * MARGIN } else { MARGIN };
            let end = hit.end().min(hit.start() + MARGIN);
            in_view = Some(hit.end().max(end + margin));
            Some((number, text::around(line, hit.start(), end, margin)))
        })
    })
}

/// Names the files that could not be searched, so that "no matches" is never a wrong answer.
fn skipped_note(skipped: &[&Path]) -> String {
    if skipped.is_empty() {
        return String::new();
    }
    let mut names: Vec<String> =
        skipped.iter().take(MOST_SKIPPED_NAMES).map(|path| path.display().to_string()).collect();
    if skipped.len() > names.len() {
        names.push(format!("and {} more", skipped.len() - names.len()));
    }
    format!("[not searched, as not UTF-8 text, too large or secret: {}]", names.join(", "))
}

//! `read_file`: a file's text, or a range of its lines.

use std::{sync::Arc, time::Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE, Tool, ToolError, Workspace, parse_arguments, spec};
use crate::types::{Body, Role, ToolSpec};

pub struct ReadFile(pub Arc<Workspace>);

#[derive(Deserialize)]
struct Arguments {
    path: String,
    start_line: Option<isize>,
    end_line: Option<isize>,
}

impl Tool for ReadFile {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "path": {"type": "string", "description": "File name, as given"},
            "start_line": {"type": "integer", "description": "Optional"},
            "end_line": {"type": "integer", "description": "Optional"},
        });
        spec("read_file", "Read a text file.", properties, &["path"])
    }

    fn run(&self, arguments: Value, _: Instant) -> Result<Body, ToolError> {
        let Arguments { path, start_line, end_line } = parse_arguments(arguments)?;
        let text = self.0.read_text(&self.0.resolve(&path)?)?;
        if text.is_empty() {
            return Ok(Body::new(Role::Tool, "[empty file]"));
        }
        // Models send 0 or -1 to mean "no bound".
        let bound = |line: Option<isize>| line.filter(|line| *line > 0).map(isize::unsigned_abs);
        let (first, last) = (bound(start_line).unwrap_or(1), bound(end_line).unwrap_or(usize::MAX));
        if last < first {
            return Err(ToolError::Arguments("end_line is before start_line".into()));
        }
        if first == 1 && text.len() <= PAGE && text.lines().nth(last).is_none() {
            return Ok(Body::new(Role::Tool, text));
        }
        page(&text, first, last)
    }
}

/// The lines `first..=last`, or as many as fit, and a note of where they lie in the file.
fn page(text: &str, first: usize, last: usize) -> Result<Body, ToolError> {
    let total = text.lines().count();
    if first > total {
        return Err(ToolError::Arguments(format!(
            "start_line is past the end: the file has {total} lines"
        )));
    }
    let mut page = Body::new(Role::Tool, "");
    let mut shown = first;
    for (number, line) in (1..=last).zip(text.lines()).skip(first - 1) {
        if number > first && page.text.len() + line.len() > PAGE {
            break;
        }
        let end = line.floor_char_boundary(PAGE);
        page.text.push_str(&line[..end]);
        if end < line.len() {
            page.note("[this line is cut; search_files finds text in the rest]");
        }
        page.text.push('\n');
        shown = number;
    }
    let more = match shown < last.min(total) {
        true => format!("; for more, use start_line {}", shown + 1),
        false => String::new(),
    };
    page.note(&format!("[lines {first}-{shown} of {total}{more}]"));
    Ok(page)
}

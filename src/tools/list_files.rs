//! `list_files`: the files in a folder and below it.

use std::{collections::BTreeMap, path::Path};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{Context, PAGE, Tool, ToolError, parse_arguments, spec, walk};
use crate::types::{Body, Role, ToolSpec};

/// With more files than this, the listing shows one level.
const MOST_FILES: usize = 300;

pub struct ListFiles;

#[derive(Deserialize)]
struct Arguments {
    #[serde(default)]
    path: String,
    glob: Option<String>,
}

impl Tool for ListFiles {
    fn spec(&self) -> ToolSpec {
        let properties = json!({
            "path": {"type": "string", "description": "Optional folder"},
            "glob": {"type": "string", "description": "Optional"},
        });
        spec("list_files", "List files.", properties, &[])
    }

    fn run(&self, arguments: Value, context: &Context<'_>) -> Result<Body, ToolError> {
        let Arguments { path, glob } = parse_arguments(arguments)?;
        let found = walk::find(context, &path, glob.as_deref())?;
        let depth = found.start.iter().count() + 1;
        let mut entries: BTreeMap<&Path, Option<usize>> = BTreeMap::new();
        for (file, _) in &found.files {
            let folder = file.ancestors().skip(1).find(|folder| folder.iter().count() == depth);
            match folder.filter(|_| found.files.len() > MOST_FILES) {
                Some(folder) => *entries.entry(folder).or_default().get_or_insert(0) += 1,
                None => drop(entries.insert(file, None)),
            }
        }

        let mut listing = Body::new(Role::Tool, if entries.is_empty() { "[no files]" } else { "" });
        for (index, (path, count)) in entries.iter().enumerate() {
            if listing.text.len() > PAGE {
                listing.note(&format!(
                    "[{} more; narrow the list with path or glob]",
                    entries.len() - index
                ));
                break;
            }
            listing.text.extend([if index > 0 { "\n" } else { "" }, &path.to_string_lossy()]);
            count.iter().for_each(|count| listing.frame(&format!("/ ({count} files)")));
        }
        found.omissions(entries.is_empty()).iter().for_each(|line| listing.note(line));
        Ok(listing)
    }
}

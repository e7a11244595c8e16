//! `list_files`: the files in a folder and below it.

use std::{collections::BTreeMap, path::Path, sync::Arc, time::Instant};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{PAGE, Tool, ToolError, Workspace, parse_arguments, spec};
use crate::types::ToolSpec;

/// With more files than this, the listing shows one level.
const MOST_FILES: usize = 300;

pub struct ListFiles(pub Arc<Workspace>);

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

    fn run(&self, arguments: Value, deadline: Instant) -> Result<String, ToolError> {
        let Arguments { path, glob } = parse_arguments(arguments)?;
        let files = self.0.files(&path, glob.as_deref(), deadline)?;
        if files.is_empty() {
            return Ok("[no files]".into());
        }
        let depth = self.0.resolve(&path)?.iter().count() + 1;
        let mut folders: BTreeMap<&Path, usize> = BTreeMap::new();
        let mut names = Vec::new();
        for (file, _) in &files {
            let folder = file.ancestors().skip(1).find(|folder| folder.iter().count() == depth);
            match folder.filter(|_| files.len() > MOST_FILES) {
                Some(folder) => *folders.entry(folder).or_default() += 1,
                None => names.push(file.display().to_string()),
            }
        }

        let mut lines = folders
            .iter()
            .map(|(folder, count)| format!("{}/ ({count} files)", folder.display()))
            .chain(names);
        let mut listing = String::new();
        while listing.len() < PAGE
            && let Some(line) = lines.next()
        {
            listing.extend([&line, "\n"]);
        }
        match lines.count() {
            0 => drop(listing.pop()),
            more => listing.push_str(&format!("[{more} more; narrow the list with path or glob]")),
        }
        Ok(listing)
    }
}

//! The tools that exist, and the operator's policy for each.

use std::sync::LazyLock;

use serde_json::json;

use super::prompts;
use crate::{
    config::{Config, Permission, Policy},
    tools::{EditTool, ListFiles, ReadFile, SearchFiles, Tool, Web, spec},
    types::{SetupError, ToolSpec},
};

pub const DELEGATE: &str = "delegate_task";
pub const READ_FILE: &str = "read_file";
pub const LIST_FILES: &str = "list_files";
/// Stands for the tools that change files, wherever tools are named.
pub const EDITS: &str = "edits";

#[derive(Clone, Copy)]
pub enum Job {
    Read(&'static dyn Tool),
    Edit(EditTool),
    WebFetch,
    WebSearch,
    Delegate,
    ListHelpers,
    WaitHelpers,
    CancelHelper,
    ReadResult,
}

pub struct Entry {
    pub spec: ToolSpec,
    pub job: Job,
}

/// In the order that models are offered them.
pub static TOOLS: LazyLock<Vec<Entry>> = LazyLock::new(|| {
    let reads: [&'static dyn Tool; 3] = [&ReadFile, &ListFiles, &SearchFiles];
    let edits = [EditTool::Write, EditTool::Replace, EditTool::Delete];
    let (id, names) =
        (json!({"type": "string"}), json!({"type": "array", "items": {"type": "string"}}));
    let dispatch = json!({
        "task": {"type": "string", "description": "Full instructions"},
        "context": {"type": "string", "description": "Optional"},
        "agent": {"type": "string"},
        "tools": names,
        "background": {"type": "boolean", "description": "Default true; false waits for the result"},
    });
    let wait = json!({
        "ids": {"type": "array", "items": id, "description": "Default all"},
        "seconds": {"type": "number", "description": "Optional limit"},
    });
    let page = json!({"id": id, "offset": {"type": "integer"}});
    let own = [
        (Web::fetch_spec(), Job::WebFetch),
        (Web::search_spec(), Job::WebSearch),
        (spec(DELEGATE, prompts::DELEGATE, dispatch, &["task"]), Job::Delegate),
        (spec("list_helpers", "See what helpers are doing.", json!({}), &[]), Job::ListHelpers),
        (spec("wait_helpers", "Wait for helpers' results.", wait, &[]), Job::WaitHelpers),
        (spec("cancel_helper", "Stop a helper.", json!({"id": id}), &["id"]), Job::CancelHelper),
        (
            spec("read_result", "Only for a result that says it was cut.", page, &["id", "offset"]),
            Job::ReadResult,
        ),
    ];
    let reads = reads.map(|tool| (tool.spec(), Job::Read(tool)));
    let edits = edits.map(|tool| (tool.spec(), Job::Edit(tool)));
    reads.into_iter().chain(edits).chain(own).map(|(spec, job)| Entry { spec, job }).collect()
});

impl Entry {
    pub fn name(&self) -> &str {
        &self.spec.name
    }

    /// Whether rights name it. The others come with the tools they serve.
    pub fn is_a_right(&self) -> bool {
        !matches!(
            self.job,
            Job::ListHelpers | Job::WaitHelpers | Job::CancelHelper | Job::ReadResult
        )
    }

    /// Whether what it needs is there.
    pub fn can_run(&self, config: &Config, has_workspace: bool) -> bool {
        match self.job {
            Job::WebSearch => config.web.search_url.is_some(),
            _ => has_workspace || !self.needs_workspace(),
        }
    }

    pub fn needs_workspace(&self) -> bool {
        matches!(self.job, Job::Read(_) | Job::Edit(_))
    }

    pub fn changes_things(&self) -> bool {
        matches!(self.job, Job::Edit(_))
    }

    /// Whether a name from the config, the command line or a dispatch means this tool.
    pub fn goes_by(&self, name: &str) -> bool {
        name == self.name() || (name == EDITS && self.changes_things())
    }

    pub fn policy(&self, config: &Config) -> Policy {
        let names = [EDITS, self.name()].into_iter().filter(|name| self.goes_by(name));
        let tables: Vec<_> = names.filter_map(|name| config.tools.get(name)).collect();
        let asks = self.changes_things() || matches!(self.job, Job::WebFetch | Job::WebSearch);
        Policy::new(if asks { Permission::Ask } else { Permission::Allow }, &tables)
    }
}

pub fn find(name: &str) -> Option<&'static Entry> {
    TOOLS.iter().find(|entry| entry.name() == name)
}

pub fn read_file() -> &'static Entry {
    find(READ_FILE).expect("it is in the catalog")
}

/// The tools that rights and policies can name.
pub fn rights() -> impl Iterator<Item = &'static Entry> {
    TOOLS.iter().filter(|entry| entry.is_a_right())
}

/// Refuses a name that means no tool.
pub fn check_names<'a>(names: impl IntoIterator<Item = &'a String>) -> Result<(), String> {
    match names.into_iter().find(|name| !rights().any(|entry| entry.goes_by(name))) {
        Some(name) => {
            let known: Vec<_> = rights().map(Entry::name).collect();
            Err(format!(
                "there is no tool {name:?}. The tools are {} and {EDITS}.",
                known.join(", ")
            ))
        }
        None => Ok(()),
    }
}

/// Refuses policies that name no tool or could never apply.
pub fn check_policies(config: &Config) -> Result<(), SetupError> {
    check_names(config.tools.keys()).map_err(|cause| config.fault(format!("[tools]: {cause}")))?;
    for (name, table) in &config.tools {
        let tool = rights().find(|tool| tool.goes_by(name)).expect("the names were checked");
        let unfit = match () {
            () if table.has_host_rules() && !matches!(tool.job, Job::WebFetch) => "host",
            () if table.has_path_rules() && !tool.needs_workspace() => "path",
            () => continue,
        };
        return Err(config
            .fault(format!("[tools.{name}] has a {unfit} rule, but {name} takes no {unfit}.")));
    }
    Ok(())
}

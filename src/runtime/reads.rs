//! Running the tools that read files and notes, on threads that may block.

use std::{path::Path, sync::Arc, time::Instant};

use serde::Deserialize;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{
    agent::Agent,
    catalog::{Entry, LIST_FILES, READ_FILE, READ_NOTE},
};
use crate::{
    config::{Permission, Subject},
    store::Reader,
    tools::{Context, TOOL_TIMEOUT, Tool, ToolError, knowledge, parse_arguments},
    types::Body,
};

/// Whether a call of `tool` may show what is at a path. One that `is_approved` has met an "ask".
pub fn permits(
    agent: &Agent,
    tool: &Arc<Entry>,
    is_approved: bool,
) -> impl Fn(&Path) -> bool + Send + use<> {
    let is_met = is_approved || agent.request.allows(tool);
    let (tool, is_helper) = (tool.clone(), agent.helper.is_some());
    let most = if is_met { Permission::Ask } else { Permission::Allow };
    move |path| tool.policy.decide(is_helper, Some(Subject::Path(path))) <= most
}

pub async fn files(
    agent: &Agent,
    entry: &Arc<Entry>,
    tool: &'static dyn Tool,
    arguments: Value,
    is_approved: bool,
    page: usize,
) -> Result<Body, ToolError> {
    let (workspace, cancel) = (agent.request.workspace().clone(), agent.leash.cancel.child_token());
    let _stop_with_this_call = cancel.clone().drop_guard();
    // What read_file may not show, no search may; and what it denies is not even listed.
    let as_reader = entry.name() == LIST_FILES || (entry.name() == READ_FILE && is_approved);
    let own = permits(agent, entry, is_approved);
    let reading = permits(agent, agent.shared().catalog.get(READ_FILE), as_reader);
    let run = move || {
        let (permits, deadline) =
            (|path: &Path| own(path) && reading(path), Instant::now() + TOOL_TIMEOUT);
        tool.run(
            arguments,
            &Context { workspace: &workspace, permits: &permits, page, deadline, cancel: &cancel },
        )
    };
    on_thread(agent, run).await
}

pub async fn search_notes(
    agent: &Agent,
    entry: &Arc<Entry>,
    arguments: Value,
    is_approved: bool,
) -> Result<Body, ToolError> {
    #[derive(Deserialize)]
    struct Arguments {
        query: String,
    }
    let Arguments { query } = parse_arguments(arguments)?;
    let own = permits(agent, entry, is_approved);
    let reading = permits(agent, agent.shared().catalog.get(READ_NOTE), false);
    let permits = move |title: &str| own(title.as_ref()) && reading(title.as_ref());
    in_store(agent, move |reader| knowledge::search(reader, &query, permits)).await
}

pub async fn note(agent: &Agent, title: String) -> Result<Body, ToolError> {
    in_store(agent, move |reader| knowledge::read(reader, &title)).await
}

async fn in_store(
    agent: &Agent,
    read: impl FnOnce(&Reader) -> Result<Body, ToolError> + Send + 'static,
) -> Result<Body, ToolError> {
    let store = agent.shared().recorder.store().clone();
    on_thread(agent, move || {
        read(&store.reader().map_err(|error| ToolError::Failed(error.to_string()))?)
    })
    .await
}

async fn on_thread(
    agent: &Agent,
    work: impl FnOnce() -> Result<Body, ToolError> + Send + 'static,
) -> Result<Body, ToolError> {
    let _thread = agent.queue_at(&agent.shared().tool_threads).await?;
    agent.leash.tool(spawn_blocking(work)).await?.map_err(ToolError::crashed)?
}

//! Running the file tools for an agent, on threads that may block.

use std::{path::Path, sync::Arc, time::Instant};

use futures_util::future::OptionFuture;
use serde_json::Value;
use tokio::task::spawn_blocking;

use super::{
    agent::Agent,
    catalog::{self, Entry, LIST_FILES, READ_FILE},
    request::Deed,
};
use crate::{
    config::{Permission, Subject},
    ledger::{Ledger, Pen},
    telemetry::Place,
    tools::{Context, Edit, TOOL_TIMEOUT, Tool, ToolError, Workspace},
    types::{Author, Body, FileVersion, SpanId},
};

/// Runs a tool that changes nothing. `granted` is the permission that the call has met.
pub async fn read(
    agent: &Agent,
    entry: &'static Entry,
    tool: &'static dyn Tool,
    arguments: Value,
    granted: Permission,
    page: usize,
) -> Result<Body, ToolError> {
    let (request, cancel) = (agent.request.clone(), agent.leash.cancel.child_token());
    let (workspace, is_helper) = (workspace(agent), agent.helper.is_some());
    let _stop_with_this_call = cancel.clone().drop_guard();
    let run = move || {
        // What read_file may not show, no search may; and what it denies is not even listed.
        let reading = catalog::read_file();

        let ceiling = |is_met: bool| if is_met { Permission::Ask } else { Permission::Allow };
        let own = granted.max(ceiling(request.allows(entry)));
        let as_reader = match entry.name() {
            READ_FILE => own,
            name => ceiling(name == LIST_FILES || request.allows(reading)),
        };
        let ceilings = [(entry, own), (reading, as_reader)]
            .map(|(tool, most)| (request.shared.policy(tool.name()), most));
        let permits = |path: &Path| {
            ceilings
                .iter()
                .all(|(policy, most)| policy.decide(is_helper, Some(Subject::Path(path))) <= *most)
        };
        let deadline = Instant::now() + TOOL_TIMEOUT;
        tool.run(
            arguments,
            &Context { workspace: &workspace, permits: &permits, page, deadline, cancel: &cancel },
        )
    };
    // The user waits for the main agent, so its reads do not queue behind the helpers'.
    let thread = OptionFuture::from(is_helper.then(|| agent.shared().tool_threads.acquire()));
    let _thread = agent.leash.guard(thread).await.map_err(|_| ToolError::Cancelled)?;
    agent.leash.tool(TOOL_TIMEOUT, spawn_blocking(run)).await?.map_err(ToolError::crashed)?
}

pub async fn preview(agent: &Agent, edit: Arc<Edit>) -> Result<(String, FileVersion), ToolError> {
    let known = known(agent, &edit);
    with_pen(agent, move |workspace, pen| edit.preview(workspace, pen, known.as_ref())).await
}

/// Makes a change, if the file is as the operator was shown it, or else as the agent last saw it.
pub async fn edit(
    agent: &Agent,
    place: &Place,
    tool: &Entry,
    edit: Arc<Edit>,
    approval: Option<SpanId>,
    previewed: Option<FileVersion>,
) -> Result<Body, ToolError> {
    let (helper, helper_number) =
        agent.helper.as_ref().map(|helper| (helper.id, helper.number)).unzip();
    let (trace_id, span_id, iteration) = (place.trace_id(), place.span_id(), place.iteration());
    let author = Author {
        trace_id,
        span_id,
        helper,
        helper_number,
        iteration,
        tool: tool.name().into(),
        approval,
    };
    let (known, target) =
        (previewed.or_else(|| known(agent, &edit)), edit.target.to_string_lossy().into_owned());

    // The call's span, and the reply that asked for it, are in the store before the write is.
    agent.shared().recorder.flush().await.map_err(ToolError::no_record)?;
    let (body, action) =
        with_pen(agent, move |workspace, pen| edit.make(workspace, pen, known.as_ref(), &author))
            .await?;
    agent.history.note_files(&body.files);
    if let Some(action) = action {
        agent.request.log().deeds.push((agent.helper.clone(), Deed::Wrote { action, target }));
    }
    Ok(body)
}

/// Once `work` has begun it is not cancelled, so that the model is always told what was done.
async fn with_pen<T: Send + 'static>(
    agent: &Agent,
    work: impl FnOnce(&Workspace, &mut Pen<'_>) -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    let shared = agent.shared();
    let (workspace, store) = (workspace(agent), shared.recorder.store().clone());
    let waiting = agent.leash.guard(shared.ledger.clone().lock_owned());
    let mut ledger = waiting.await.map_err(|_| ToolError::Cancelled)?;
    let cancel = agent.leash.cancel.clone();
    let run = move || {
        let ledger = match &mut *ledger {
            Some(ledger) => ledger,
            none => none.insert(Ledger::open(&store).map_err(ToolError::no_record)?),
        };
        let pen = ledger.pen(|| !cancel.is_cancelled());
        work(&workspace, &mut pen.map_err(ToolError::no_record)?)
    };
    spawn_blocking(run).await.map_err(ToolError::crashed)?
}

pub fn known(agent: &Agent, edit: &Edit) -> Option<FileVersion> {
    agent.history.version_of(&workspace(agent).root().join(&edit.target))
}

fn workspace(agent: &Agent) -> Arc<Workspace> {
    agent.request.workspace.clone().expect("file tools come with a workspace")
}

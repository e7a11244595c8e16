//! The gate that every tool call passes. Here its arguments, the agent's rights and the operator's
//! policy are checked; [`super::call`] then asks for approval, runs it and records it.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::future::join_all;
use serde_json::{Map, Value};
use tokio_util::sync::CancellationToken;

use super::{
    agent::Agent,
    call::{Action, Call, Cleared},
    catalog::{self, Entry, Job, READ_FILE},
    dispatch::Dispatch,
    files,
    unfinished::Earlier,
};
use crate::{
    config::{Permission, Policy, Subject},
    telemetry::Place,
    tools::{EditTool, ToolError, Web, Workspace},
    types::{Message, ToolCall, ToolSpec, text},
};

/// Runs a reply's calls side by side, and returns their results in the order of the calls.
/// `held_back` is a reason to run none. `earlier` is what became of them before a crash.
pub async fn pass(
    agent: &mut Agent,
    iteration: &Place,
    reply: &Message,
    held_back: Option<&str>,
    mut earlier: HashMap<String, Earlier>,
) -> Vec<Arc<Message>> {
    let asked = &reply.body.calls;
    let any_changes =
        asked.iter().filter_map(|call| catalog::find(&call.name)).any(Entry::changes_things);
    let mut latest: HashMap<PathBuf, CancellationToken> = HashMap::new();
    let mut calls = Vec::with_capacity(asked.len());
    for call in asked {
        let (mut call, target) = admit(agent, reply, call, held_back, any_changes);
        call.earlier = earlier.remove(&call.asked.id).map(Box::new);
        // Calls on one file run in the order they were asked for.
        if let Some(target) = target.filter(|_| any_changes) {
            let ended = CancellationToken::new();
            (call.after, call.ended) =
                (latest.insert(target, ended.clone()), Some(ended.drop_guard()));
        }
        calls.push(call);
    }
    if calls.iter().any(|call| call.may_wait(agent)) {
        agent.leash.rest();
    }
    let agent = &*agent;
    let seats =
        std::iter::successors(Some(agent.history.seat()), |seat| Some(seat.next(agent.shared())));
    join_all(calls.into_iter().zip(seats).map(|(call, seat)| call.run(agent, iteration, seat)))
        .await
}

/// Judges a call. It comes with the file that it acts on, if that matters to the policy or `for_order`.
fn admit<'a>(
    agent: &Agent,
    reply: &'a Message,
    asked: &'a ToolCall,
    held_back: Option<&str>,
    for_order: bool,
) -> (Call<'a>, Option<PathBuf>) {
    let tool = catalog::find(&asked.name);
    let mut repairs = Vec::new();
    let arguments = serde_json::from_str(&asked.arguments).unwrap_or_default();
    let arguments =
        tool.map(|tool| conform(arguments, &tool.spec, &mut repairs)).unwrap_or_default();
    let summary =
        arguments.values().find_map(Value::as_str).map(|first| text::summarise(first, 80));

    let (name, offered) = (&asked.name, || agent.brief.tool_list());
    let verdict = match (held_back, tool, &asked.malformed) {
        (Some(reason), ..) => Err(ToolError::Denied(format!("not run, because {reason}"))),
        (_, None, _) => {
            Err(ToolError::Unknown(format!("there is no tool {name}. You have: {}", offered())))
        }
        (_, Some(tool), _) if !agent.brief.may_use(tool) => {
            Err(ToolError::Denied(format!("you may not use {name}. You have: {}", offered())))
        }
        (_, _, Some(written)) => {
            let error = serde_json::from_str::<Map<String, Value>>(written).err();
            let cause = error.map(|error| format!(" ({error})")).unwrap_or_default();
            Err(ToolError::Arguments(format!("they are not a JSON object{cause}")))
        }
        (None, Some(tool), None) => clear(agent, tool, arguments.into(), for_order),
    };
    let (verdict, target) = match verdict {
        Ok((cleared, target)) => (Ok(cleared), target),
        Err(error) => (Err(error), None),
    };
    let summary = summary.unwrap_or_default();
    (
        Call { asked, reply, summary, repairs, verdict, earlier: None, after: None, ended: None },
        target,
    )
}

/// Applies the policy to a call of a tool that the agent may use.
fn clear(
    agent: &Agent,
    tool: &'static Entry,
    arguments: Value,
    for_order: bool,
) -> Result<(Cleared, Option<PathBuf>), ToolError> {
    let workspace =
        || agent.request.workspace.as_deref().expect("file tools come with a workspace");
    let policy = agent.shared().policy(tool.name());
    let given = arguments["path"].as_str().unwrap_or_default();
    let action = match tool.job {
        Job::Read(tool) => Action::Read(tool),
        Job::Edit(tool) => Action::Edit(Arc::new(tool.prepare(&arguments, workspace())?)),
        Job::Delegate => Action::Dispatch(Dispatch::admit(agent, arguments.clone())?),
        Job::WebFetch => Action::WebFetch(Box::new(Web::address(&arguments)?)),
        Job::WebSearch => Action::WebSearch,
        Job::ListHelpers => Action::ListHelpers,
        Job::WaitHelpers => Action::WaitHelpers,
        Job::CancelHelper => Action::CancelHelper,
        Job::ReadResult => Action::ReadResult,
    };
    let target = match &action {
        Action::Edit(edit) => Some(edit.target.clone()),
        Action::Read(_) if for_order || policy.has_patterns() => {
            Some(place_of(workspace(), given)?)
        }
        _ => None,
    };

    let host = if let Action::WebFetch(url) = &action { url.host_str() } else { None };
    let decide = |policy: &Policy| -> Result<Permission, ToolError> {
        let on = |subject: Option<Subject<'_>>| policy.decide(agent.helper.is_some(), subject);
        let Some(target) = &target else { return Ok(on(host.map(Subject::Host))) };
        // Both the name given and the file it leads to count, since either may be a link.
        let name = workspace().name(given)?;
        let name = if name.iter().any(|part| part == "..") { target } else { &name };
        Ok(on(Some(Subject::Path(name))).max(on(Some(Subject::Path(target)))))
    };
    let permission = decide(policy)?;
    if permission == Permission::Deny {
        let what = target.as_ref().map(|target| target.to_string_lossy()).or(host.map(Into::into));
        let what = what.map(|what| format!(" on {what:?}")).unwrap_or_default();
        return Err(ToolError::Denied(format!("the policy denies {}{what}", tool.name())));
    }
    // Whether the text to replace is found tells what a file holds.
    if let (Job::Edit(EditTool::Replace), Action::Edit(edit)) = (tool.job, &action) {
        let may_read = match decide(agent.shared().policy(READ_FILE))? {
            Permission::Allow => true,
            Permission::Ask => {
                agent.request.allows(catalog::read_file()) || files::known(agent, edit).is_some()
            }
            Permission::Deny => false,
        };
        if !may_read {
            return Err(ToolError::Denied(format!(
                "you may edit {given:?} only once you have been allowed to read it"
            )));
        }
    }
    Ok((Cleared { tool, action, arguments, permission }, target))
}

/// Where a path leads, or its name if it leads nowhere yet.
fn place_of(workspace: &Workspace, given: &str) -> Result<PathBuf, ToolError> {
    workspace.locate(given).or_else(|_| workspace.name(given))
}

/// Forgives what small models often do: null for an absent argument, a number, flag or list in
/// quotes, and arguments that the tool lacks. Returns the rest in the schema's order.
fn conform(
    mut given: Map<String, Value>,
    spec: &ToolSpec,
    repairs: &mut Vec<&'static str>,
) -> Map<String, Value> {
    let mut arguments = Map::new();
    for (name, schema) in spec.parameters["properties"].as_object().into_iter().flatten() {
        let Some(value) = given.remove(name).filter(|value| !value.is_null()) else { continue };
        let quoted = value.as_str().filter(|_| schema["type"] != "string");
        let unquoted = quoted.and_then(|text| serde_json::from_str(&text.to_lowercase()).ok());
        if unquoted.is_some() {
            repairs.push("took an argument out of quotes");
        }
        arguments.insert(name.clone(), unquoted.unwrap_or(value));
    }
    if !given.is_empty() {
        repairs.push("ignored arguments that the tool does not have");
    }
    arguments
}

//! The gate that every tool call passes. Here its arguments, the agent's rights and the operator's
//! policy are checked; [`super::call`] then asks for approval, runs it and records it.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use futures_util::future::join_all;
use serde_json::{Map, Value, json};
use tokio_util::sync::CancellationToken;

use super::{
    agent::Agent,
    call::{Action, Call, Cleared},
    catalog::{Entry, Job, READ_FILE},
    dispatch::Dispatch,
    handoff::{HANDOFF, Handoff},
    unfinished::Earlier,
};
use crate::{
    config::{Permission, Policy, Subject},
    telemetry::Place,
    tools::{EditTool, Shell, ToolError, Web, knowledge},
    types::{Message, ToolCall, ToolSpec, place_of, text},
};

/// What a call acts on. If a reply changes anything, its calls in one lane run in order.
#[derive(PartialEq, Eq, Hash)]
enum Lane {
    File(PathBuf),
    /// A command, which may act on any file.
    Workspace,
    Note(PathBuf),
    /// An MCP server, or with no name the host program.
    Server(String),
}

impl Lane {
    fn meets(&self, other: &Self) -> bool {
        self == other
            || matches!(
                (self, other),
                (Self::Workspace, Self::File(_)) | (Self::File(_), Self::Workspace)
            )
    }
}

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
    let any_changes = asked
        .iter()
        .filter_map(|call| agent.brief.tool(&call.name))
        .any(|it| it.job.changes_things());
    let mut latest: HashMap<Lane, CancellationToken> = HashMap::new();
    let mut calls = Vec::with_capacity(asked.len());
    let handoff = asked.iter().find(|call| call.name == HANDOFF);
    for call in asked {
        let is_second = call.name == HANDOFF && handoff.is_some_and(|first| first.id != call.id);
        let held_back = held_back.or(is_second.then_some("a reply can hand off only once"));
        let (mut call, lane) = admit(agent, reply, call, held_back, any_changes);
        call.earlier = earlier.remove(&call.asked.id).map(Box::new);
        if let Some(lane) = lane.filter(|_| any_changes) {
            call.after.extend(
                latest.iter().filter(|(other, _)| lane.meets(other)).map(|(_, it)| it.clone()),
            );
            call.ended = Some(
                latest
                    .entry(lane)
                    .insert_entry(CancellationToken::new())
                    .get()
                    .clone()
                    .drop_guard(),
            );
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

/// Judges a call. It comes with its lane if that is wanted `for_order`.
fn admit<'a>(
    agent: &Agent,
    reply: &'a Message,
    asked: &'a ToolCall,
    held_back: Option<&str>,
    for_order: bool,
) -> (Call<'a>, Option<Lane>) {
    let (name, offered) = (&asked.name, || agent.brief.tool_list());
    let usable = agent.brief.tool(name);
    let tool = usable
        .cloned()
        .or_else(|| agent.shared().catalog.tools().into_iter().find(|it| it.name() == name));
    let (mut given, mut repairs): (Map<String, Value>, _) =
        (serde_json::from_str(&asked.arguments).unwrap_or_default(), Vec::new());
    let arguments = match tool.as_deref() {
        // Its schema can say more than is understood here, so the server is the judge.
        Some(Entry { job: Job::Mcp(_), .. }) => std::mem::take(&mut given),
        Some(tool @ Entry { job: Job::Custom(_), .. })
            if tool.spec.parameters["properties"] == json!({}) =>
        {
            std::mem::take(&mut given)
        }
        Some(tool) => conform(&mut given, &tool.spec, &mut repairs),
        None => Map::new(),
    };
    let summary =
        arguments.values().find_map(Value::as_str).map(|first| text::summarise(first, 80));
    let stray = given.iter().find(|(_, value)| !value.is_null()).map(|(name, _)| name);

    let verdict = match (held_back, usable, &asked.malformed) {
        (Some(reason), ..) => Err(ToolError::Denied(format!("not run, because {reason}"))),
        _ if tool.is_none() => {
            Err(ToolError::Unknown(format!("there is no tool {name}. You have: {}", offered())))
        }
        (_, None, _) => {
            Err(ToolError::Denied(format!("you may not use {name}. You have: {}", offered())))
        }
        (_, _, Some(written)) => {
            let error = serde_json::from_str::<Map<String, Value>>(written).err();
            let cause = error.map_or_default(|error| format!(" ({error})"));
            Err(ToolError::Arguments(format!("they are not a JSON object{cause}")))
        }
        // `append: true` must not be ignored.
        (_, Some(tool), _) if let Some(stray) = stray.filter(|_| tool.job.changes_things()) => {
            Err(ToolError::Arguments(format!(
                "{name} has no argument {stray:?}, so nothing was changed"
            )))
        }
        (None, Some(tool), None) => {
            repairs.extend(stray.map(|_| "ignored arguments that the tool does not have"));
            clear(agent, tool, arguments.into(), for_order)
        }
    };
    let (verdict, lane) = match verdict {
        Ok((cleared, lane)) => (Ok(cleared), lane),
        Err(error) => (Err(error), None),
    };
    let summary = summary.unwrap_or_default();
    (
        Call {
            asked,
            reply,
            summary,
            repairs,
            verdict,
            earlier: None,
            after: Vec::new(),
            ended: None,
        },
        lane,
    )
}

/// Applies the policy to a call of a tool that the agent may use.
fn clear(
    agent: &Agent,
    tool: &Arc<Entry>,
    arguments: Value,
    for_order: bool,
) -> Result<(Cleared, Option<Lane>), ToolError> {
    let (workspace, given) =
        (|| agent.request.workspace(), arguments["path"].as_str().unwrap_or_default());
    let action = match &tool.job {
        Job::Read(tool) => Action::Read(*tool),
        Job::Edit(tool) => Action::Edit(tool.prepare(&arguments, workspace())?),
        Job::Shell => Action::Shell(Shell::command(&arguments)?),
        Job::SearchNotes => Action::SearchNotes,
        Job::ReadNote => Action::ReadNote(knowledge::title_in(&arguments)?),
        Job::WriteNote => Action::Edit(knowledge::prepare(&arguments)?),
        Job::WebFetch => Action::WebFetch(Box::new(Web::address(&arguments)?)),
        Job::WebSearch => Action::WebSearch,
        Job::Mcp(remote) => Action::Mcp(remote.clone()),
        Job::Custom(custom) => Action::Custom(custom.prepare(arguments.clone())?, custom.timeout),
        Job::Handoff => Action::Handoff(Handoff::admit(agent, arguments.clone())?),
        Job::Delegate => Action::Dispatch(Dispatch::admit(agent, arguments.clone())?),
        Job::ListHelpers => Action::ListHelpers,
        Job::WaitHelpers => Action::WaitHelpers,
        Job::CancelHelper => Action::CancelHelper,
        Job::ReadResult => Action::ReadResult,
    };
    let lane = match (&action, &tool.job) {
        (Action::Edit(edit), Job::Edit(_)) => Some(Lane::File(edit.target().into())),
        (Action::Edit(edit), _) => Some(Lane::Note(edit.place())),
        (Action::ReadNote(title), _) => Some(Lane::Note(place_of(None, title))),
        // Where the path leads, or its name if it leads nowhere yet.
        (Action::Read(_), _) if for_order || tool.policy.has_patterns() => {
            Some(Lane::File(workspace().locate(given).or_else(|_| workspace().name(given))?))
        }
        (Action::Shell(_), _) => Some(Lane::Workspace),
        (Action::Custom(..), _) => Some(Lane::Server(String::new())),
        (Action::Mcp(remote), _) => Some(Lane::Server(remote.server.name.clone())),
        _ => None,
    };

    // Both the name given and the file it leads to count, since either may be a link.
    let name = matches!(lane, Some(Lane::File(_))).then(|| workspace().name(given)).transpose()?;
    let name =
        name.as_deref().filter(|name| name.iter().all(|part| part != "..")).map(Subject::Path);
    let subject = match (&action, &lane) {
        (_, Some(Lane::File(path))) => Some(Subject::Path(path)),
        (Action::Edit(edit), _) => Some(Subject::Path(edit.target().as_ref())),
        (Action::ReadNote(title), _) => Some(Subject::Path(title.as_ref())),
        (Action::WebFetch(url), _) => url.host_str().map(Subject::Host),
        _ => None,
    };
    let decide = |policy: &Policy| {
        let on = |subject: Option<Subject<'_>>| policy.decide(agent.helper.is_some(), subject);
        on(subject).max(on(name.or(subject)))
    };
    let permission = decide(&tool.policy);
    // These two are judged by each path that they turn out to touch.
    if permission == Permission::Deny && !matches!(action, Action::Shell(_) | Action::SearchNotes) {
        let what = subject.map_or_default(|subject| format!(" on {:?}", subject.to_string()));
        return Err(ToolError::Denied(format!("the policy denies {}{what}", tool.name())));
    }
    // Whether the text to replace is found tells what a file holds.
    if let (Job::Edit(EditTool::Replace), Action::Edit(edit)) = (&tool.job, &action) {
        let reading = agent.shared().catalog.get(READ_FILE);
        let may_read = match decide(&reading.policy) {
            Permission::Allow => true,
            Permission::Ask => {
                agent.request.allows(reading) || agent.history.version_of(&edit.place()).is_some()
            }
            Permission::Deny => false,
        };
        if !may_read {
            return Err(ToolError::Denied(format!(
                "you may edit {given:?} only once you have been allowed to read it"
            )));
        }
    }
    Ok((Cleared { tool: tool.clone(), action, arguments, permission }, lane))
}

/// A call's arguments as its tool is given them.
pub fn arguments_of(tool: &Entry, call: &ToolCall) -> Value {
    let mut given = serde_json::from_str(&call.arguments).unwrap_or_default();
    conform(&mut given, &tool.spec, &mut Vec::new()).into()
}

/// Forgives what small models often do: null for an absent argument, and a number, flag or list in
/// quotes. Takes the tool's arguments out of `given`, in the schema's order.
fn conform(
    given: &mut Map<String, Value>,
    spec: &ToolSpec,
    repairs: &mut Vec<&'static str>,
) -> Map<String, Value> {
    let mut arguments = Map::new();
    for (name, schema) in spec.parameters["properties"].as_object().into_iter().flatten() {
        let Some(value) = given.remove(name).filter(|value| !value.is_null()) else { continue };
        // A type can also be a list of types, or be left open.
        let takes_text =
            schema.get("type").is_none_or(|types| types.to_string().contains("string"));
        let quoted = value.as_str().filter(|_| !takes_text);
        let unquoted =
            quoted.and_then(|text| text.parse().or_else(|_| text.to_lowercase().parse()).ok());
        if unquoted.is_some() {
            repairs.push("took an argument out of quotes");
        }
        arguments.insert(name.clone(), unquoted.unwrap_or(value));
    }

    arguments
}

//! `list_helpers`, `wait_helpers` and `cancel_helper`.
//!
//! The main agent reaches the helpers of all its conversation's requests; a helper, those below it.

use std::{future::pending, sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};
use tokio::time::sleep;

use super::{agent::Agent, helper::Helper, prompts, team::Team};
use crate::{
    tools::{ToolError, parse_arguments},
    types::{Body, Role, text},
};

pub fn list(agent: &Agent) -> Body {
    let describe = |helper: Arc<Helper>| {
        let (task, standing) = (text::summarise(&helper.task, 200), helper.standing().clone());
        json!({"id": helper.id, "task": task, "status": standing.status, "iterations": standing.iterations, "step": standing.step})
    };
    Body::framed(Role::Tool, &below(agent).into_iter().map(describe).collect::<Value>().to_string())
}

pub async fn wait(agent: &Agent, arguments: Value) -> Result<Body, ToolError> {
    #[derive(Deserialize)]
    struct Arguments {
        #[serde(default)]
        ids: Vec<String>,
        seconds: Option<f64>,
    }
    let Arguments { ids, seconds } = parse_arguments(arguments)?;
    let helpers = match ids.is_empty() {
        true => teams(agent).iter().flat_map(|team| team.helpers()).collect(),
        false => ids.iter().map(|id| find(agent, id)).collect::<Result<Vec<_>, _>>()?,
    };
    let all_done = async {
        for helper in &helpers {
            helper.done.cancelled().await;
        }
    };
    let patience = async {
        match seconds.filter(|it| *it > 0.0).and_then(|it| Duration::try_from_secs_f64(it).ok()) {
            Some(time) => sleep(time).await,
            None => pending().await,
        }
    };
    let waiting = async {
        tokio::select! {
            () = all_done => {}
            () = patience => {}
            () = agent.new_message() => {}
        }
    };
    agent.leash.in_call(waiting).await?;
    Ok(collect(agent, &helpers))
}

pub async fn cancel(agent: &Agent, arguments: Value) -> Result<Body, ToolError> {
    #[derive(Deserialize)]
    struct Arguments {
        id: String,
    }
    let helper = find(agent, &parse_arguments::<Arguments>(arguments)?.id)?;
    helper
        .stop(if agent.helper.is_some() { "the helper above it" } else { "the main agent" })
        .await;
    Ok(collect(agent, &[helper]))
}

/// Says where `helpers` stand, and has the agent read the results of those that are done next.
fn collect(agent: &Agent, helpers: &[Arc<Helper>]) -> Body {
    agent.team.ask_for(helpers);
    let teams = teams(agent);
    let is_unread = |helper: &Arc<Helper>| teams.iter().any(|team| team.has(helper));
    let describe =
        |helper: &Arc<Helper>| json!({"id": helper.id, "status": helper.standing().status});
    let note = match () {
        () if helpers.is_empty() => prompts::NO_HELPERS,
        () if helpers.iter().any(is_unread) => prompts::RESULTS_FOLLOW,
        () => prompts::NO_RESULTS,
    };
    let result = json!({"helpers": helpers.iter().map(describe).collect::<Value>(), "note": note});
    Body::framed(Role::Tool, &result.to_string())
}

/// Brings in the results that the agent asked for from other requests. The caller records them in
/// the same commit, since such a request may now end, and then no resume would deliver them.
pub fn fetch_results(agent: &Agent) {
    for helper in agent.team.take_asked() {
        let report = teams(agent).iter().find_map(|team| team.take(&helper));
        report.into_iter().for_each(|report| agent.team.put(&helper, Some(report)));
    }
}

fn find(agent: &Agent, id: &str) -> Result<Arc<Helper>, ToolError> {
    let id = id.trim().to_lowercase();
    let mut found = below(agent);
    found.retain(|helper| id.len() >= 4 && helper.id.to_string().starts_with(&id));
    found.pop().filter(|_| found.is_empty()).ok_or_else(|| {
        ToolError::Arguments(format!(
            "no helper at work has the id {id}. list_helpers gives the ids"
        ))
    })
}

fn below(agent: &Agent) -> Vec<Arc<Helper>> {
    match &agent.helper {
        None => agent.request.conversation.requests().iter().flat_map(|it| it.helpers()).collect(),
        Some(me) => {
            let is_below =
                |helper: &Arc<Helper>| helper.lineage().skip(1).any(|above| above.id == me.id);
            agent.request.helpers().into_iter().filter(is_below).collect()
        }
    }
}

/// The teams whose results are this agent's to read.
fn teams(agent: &Agent) -> Vec<Arc<Team>> {
    match agent.helper {
        None => agent.request.conversation.requests().iter().map(|it| it.team.clone()).collect(),
        Some(_) => vec![agent.team.clone()],
    }
}

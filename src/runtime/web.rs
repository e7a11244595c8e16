//! Running the web tools for an agent, within its policy and its time.

use serde_json::Value;
use url::Url;

use super::{agent::Agent, catalog::Entry};
use crate::{
    config::{Permission, Subject},
    tools::{TOOL_TIMEOUT, ToolError},
    types::Body,
};

pub async fn fetch(agent: &Agent, tool: &Entry, url: Url) -> Result<Body, ToolError> {
    // An approval is for the host that was shown.
    let policy = agent.shared().policy(tool.name());
    let may_follow =
        |host: &str| match policy.decide(agent.helper.is_some(), Some(Subject::Host(host))) {
            Permission::Allow => true,
            Permission::Ask => agent.request.allows(tool),
            Permission::Deny => false,
        };
    agent.leash.tool(TOOL_TIMEOUT, agent.shared().web.fetch(url, may_follow)).await?
}

pub async fn search(agent: &Agent, arguments: Value) -> Result<Body, ToolError> {
    agent.leash.tool(TOOL_TIMEOUT, agent.shared().web.search(arguments)).await?
}

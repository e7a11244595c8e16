//! MCP servers: `[mcp.NAME]`.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::Deserialize;
use url::Url;

#[derive(Clone, Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct McpServer {
    /// A program to start, which speaks over stdio.
    pub command: Option<String>,
    #[serde(default)]
    pub args: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    /// Variables that it gets from Spanloom's own environment.
    #[serde(default)]
    pub env_from: Vec<String>,
    /// Where it starts, in place of an empty folder.
    pub cwd: Option<PathBuf>,
    /// In place of `command`: a server that speaks streamable HTTP.
    #[serde(default, deserialize_with = "super::some_url")]
    pub url: Option<Url>,
    /// The variable that holds its bearer token.
    pub api_key_env: Option<String>,
    #[serde(default)]
    pub read_only: ReadOnly,
    /// Whether a tool that calls itself read-only counts as such.
    #[serde(default)]
    pub trust_hints: bool,
    #[serde(default = "default_timeout", deserialize_with = "super::duration")]
    pub timeout: Duration,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(untagged, expecting = "expected true, false or a list of the server's tools")]
pub enum ReadOnly {
    All(bool),
    Tools(Vec<String>),
}

impl Default for ReadOnly {
    fn default() -> Self {
        Self::All(false)
    }
}

impl McpServer {
    /// `hint` is what the tool says of itself.
    pub fn is_read_only(&self, tool: &str, hint: bool) -> bool {
        (self.trust_hints && hint)
            || match &self.read_only {
                ReadOnly::All(all) => *all,
                ReadOnly::Tools(tools) => tools.iter().any(|name| name == tool),
            }
    }

    /// What is wrong with these settings taken together, if anything is.
    pub fn fault(&self) -> Option<&'static str> {
        let has_program_settings = !(self.args.is_empty()
            && self.env.is_empty()
            && self.env_from.is_empty()
            && self.cwd.is_none());
        match (&self.command, &self.url) {
            (Some(_), Some(_)) | (None, None) => Some("it needs either command or url."),
            (Some(_), _) if self.api_key_env.is_some() => {
                Some("api_key_env goes with url. For a command, use env_from.")
            }
            _ if self.cwd.as_ref().is_some_and(|cwd| cwd.is_relative()) => {
                Some("cwd must be an absolute path.")
            }
            (Some(command), _)
                if command.contains('/') && !command.starts_with('/') && self.cwd.is_none() =>
            {
                Some("a command with a relative path needs cwd.")
            }
            (_, Some(_)) if has_program_settings => {
                Some("args, cwd, env and env_from go with command.")
            }
            _ => None,
        }
    }
}

fn default_timeout() -> Duration {
    Duration::from_secs(60)
}

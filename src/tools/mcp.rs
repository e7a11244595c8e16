//! The client of an MCP server. All of rmcp stays behind this module.

use std::{
    process::Stdio,
    sync::{Arc, Mutex},
    time::Duration,
};

use rmcp::{
    Peer, RoleClient, ServiceError, ServiceExt,
    model::{
        CallToolRequestParams, CallToolResult, ClientCapabilities, ClientConfig, ClientRequest,
        ContentBlock, Implementation, RequestMetaObject, ResourceContents,
    },
    service::RunningService,
    transport::{
        StreamableHttpClientTransport, streamable_http_client::StreamableHttpClientTransportConfig,
    },
};
use rustix::process::{Pid, Signal, kill_process_group};
use serde_json::{Value, json};
use tokio::{
    io::AsyncReadExt,
    process::{Child, Command},
    time::timeout,
};

use super::ToolError;
use crate::{
    config::{Environment, McpServer},
    net,
    types::{Body, Role, SetupError, SpanLink, ToolSpec, text},
};

/// Between a server's name and its tool's.
pub const SEPARATOR: &str = "__";
/// Of a tool's name, as providers have it.
const LONGEST_NAME: usize = 64;
/// What a program gets of Spanloom's environment without being named in `env_from`.
const INHERITED: [&str; 6] = ["HOME", "LANG", "LOGNAME", "PATH", "TMPDIR", "USER"];
/// How long a program has to end by itself once its input is closed.
const GRACE: Duration = Duration::from_millis(500);
const PING: Duration = Duration::from_secs(2);
const STDERR_BYTES: usize = 500;

pub struct Server {
    pub name: String,
    pub config: McpServer,
    variables: Vec<(String, String)>,
    key: Option<String>,
    session: tokio::sync::Mutex<Option<Session>>,
    /// The end of what its program has written to stderr.
    last_words: Arc<Mutex<Vec<u8>>>,
}

/// A tool of a server's.
#[derive(Clone)]
pub struct Remote {
    pub server: Arc<Server>,
    /// Its name there.
    pub name: String,
    pub is_read_only: bool,
}

struct Session {
    client: RunningService<RoleClient, ClientConfig>,
    program: Option<Program>,
}

/// Ends with all that it started, when it is dropped.
struct Program {
    child: Child,
    group: Option<Pid>,
    _folder: tempfile::TempDir,
}

/// The way to a server that is up.
pub struct Line<'a>(&'a Remote, Peer<RoleClient>);

/// How a call ended.
pub enum Answer {
    Result(Box<Body>),
    /// The server says that it failed, with a JSON-RPC code or without.
    Error(Option<i32>, String),
    /// It may or may not have had its effect.
    Lost(String),
}

impl Server {
    pub fn new(
        name: &str,
        config: &McpServer,
        environment: &Environment,
    ) -> Result<Self, SetupError> {
        let value = |variable: &String| {
            let shown = if Environment::is_usual_name(variable) { variable } else { "a variable" };
            let missing = || SetupError(format!("[mcp.{name}] needs {shown}, which is not set."));
            environment.get(variable).map(String::from).ok_or_else(missing)
        };
        let inherited =
            INHERITED.iter().filter_map(|&name| Some((name.into(), environment.get(name)?.into())));
        let mut variables: Vec<_> = inherited.chain(config.env.clone()).collect();
        for variable in &config.env_from {
            variables.push((variable.clone(), value(variable)?));
        }
        Ok(Self {
            name: name.into(),
            config: config.clone(),
            variables,
            key: config.api_key_env.as_ref().map(value).transpose()?,
            session: tokio::sync::Mutex::default(),
            last_words: Arc::default(),
        })
    }

    /// Its tools, each under a name that models can call.
    pub async fn tools(self: &Arc<Self>) -> Result<Vec<(ToolSpec, Remote)>, String> {
        let peer = self.peer().await?;
        let listed = timeout(self.config.timeout, peer.list_all_tools()).await;
        let listed = listed.map_err(|_| self.silent())?.map_err(|error| self.broken(&error))?;
        let describe = |tool: rmcp::model::Tool| {
            let mut parameters = Value::Object((*tool.input_schema).clone());
            // Some providers refuse a schema without them.
            if parameters["properties"].is_null() {
                parameters["properties"] = json!({});
            }
            let hint = tool.annotations.and_then(|it| it.read_only_hint).unwrap_or_default();
            let description = tool.description.unwrap_or_default().into();
            let spec = ToolSpec {
                name: self.tool_name(&tool.name),
                description,
                parameters: parameters.into(),
            };
            let is_read_only = self.config.is_read_only(&tool.name, hint);
            (spec, Remote { server: self.clone(), name: tool.name.into(), is_read_only })
        };
        Ok(listed.into_iter().map(describe).collect())
    }

    /// A name that had to be changed ends in a hash of the original, so that no two become one.
    fn tool_name(&self, own: &str) -> String {
        let whole = format!("{}{SEPARATOR}{own}", self.name);
        let plain = whole.replace(|c: char| !c.is_ascii_alphanumeric() && !"_-".contains(c), "_");
        match plain == whole && whole.len() <= LONGEST_NAME {
            true => whole,
            false => format!(
                "{}_{:.6}",
                text::head(&plain, LONGEST_NAME - 7),
                blake3::hash(own.as_bytes()).to_hex()
            ),
        }
    }

    /// Connects, if that has not been done or the connection has ended.
    async fn peer(&self) -> Result<Peer<RoleClient>, String> {
        let connected = async {
            let mut session = self.session.lock().await;
            let live = match session.take().filter(|it| !it.client.is_transport_closed()) {
                Some(live) => live,
                None => self.connect().await?,
            };
            Ok(session.insert(live).client.peer().clone())
        };
        timeout(self.config.timeout, connected).await.map_err(|_| self.silent())?
    }

    async fn connect(&self) -> Result<Session, String> {
        let me = Implementation::new("spanloom", env!("CARGO_PKG_VERSION"));
        let me = ClientConfig::new(ClientCapabilities::default(), me);
        let (client, program) = match &self.config.url {
            Some(url) => {
                let mut config = StreamableHttpClientTransportConfig::with_uri(url.as_str());
                config.auth_header.clone_from(&self.key);
                let http = net::client_for(url).build().map_err(|error| self.broken(&error))?;
                (me.serve(StreamableHttpClientTransport::with_client(http, config)).await, None)
            }
            None => {
                let mut program = self.start()?;
                let pipes = program.child.stdout.take().zip(program.child.stdin.take());
                (me.serve(pipes.expect("both were asked for")).await, Some(program))
            }
        };
        // Its last words may be a moment behind the end of its output.
        if client.is_err() {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
        Ok(Session { client: client.map_err(|error| self.broken(&error))?, program })
    }

    fn start(&self) -> Result<Program, String> {
        let program = self.config.command.as_deref().unwrap_or_default();
        let mut command = Command::new(program);
        command.args(&self.config.args).env_clear().envs(self.variables.clone());
        // Not the current folder, whose files an agent or a stranger may have written.
        let empty = tempfile::tempdir().map_err(|error| self.broken(&error))?;
        command.current_dir(self.config.cwd.as_deref().unwrap_or(empty.path())).process_group(0);
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut child = command.spawn().map_err(|error| {
            format!("cannot start {program:?} for the MCP server {}: {error}", self.name)
        })?;
        let (mut stderr, last_words) =
            (child.stderr.take().expect("it was asked for"), self.last_words.clone());
        tokio::spawn(async move {
            let mut piece = [0; STDERR_BYTES];
            while let Ok(length @ 1..) = stderr.read(&mut piece).await {
                let mut words = last_words.lock().expect("no holder of the words panics");
                words.extend(&piece[..length]);
                let excess = words.len().saturating_sub(STDERR_BYTES);
                words.drain(..excess);
            }
        });
        let group = child.id().and_then(|id| Pid::from_raw(id as i32));
        Ok(Program { child, group, _folder: empty })
    }

    pub async fn close(&self) {
        let session = self.session.try_lock().ok().and_then(|mut session| session.take());
        let Some(Session { client, mut program }) = session else { return };
        let ending = async {
            let _ = client.cancel().await;
            if let Some(Program { child, .. }) = &mut program {
                let _ = child.wait().await;
            }
        };
        let _ = timeout(GRACE, ending).await;
    }

    fn silent(&self) -> String {
        let (name, time) = (&self.name, humantime::format_duration(self.config.timeout));
        format!("the MCP server {name} did not answer within {time} (mcp.{name}.timeout)")
    }

    fn broken(&self, error: &dyn std::error::Error) -> String {
        let words =
            std::mem::take(&mut *self.last_words.lock().expect("no holder of the words panics"));
        let words = text::summarise(&String::from_utf8_lossy(&words), STDERR_BYTES);
        let words = if words.is_empty() { words } else { format!(". It wrote: {words}") };
        format!(
            "the MCP server {} failed: {}{words}",
            self.name,
            text::summarise(&net::root_cause(error), 300)
        )
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        let _ = self.group.map(|group| kill_process_group(group, Signal::KILL));
    }
}

impl Remote {
    /// After an error here, nothing was sent.
    pub async fn line(&self) -> Result<Line<'_>, ToolError> {
        Ok(Line(self, self.server.peer().await.map_err(ToolError::Failed)?))
    }
}

impl Line<'_> {
    pub fn protocol_version(&self) -> Option<String> {
        self.1.peer_info().map(|info| info.protocol_version.to_string())
    }

    /// Makes the call as a child of `span`. If this is dropped, the server is told to stop.
    pub async fn call(&self, arguments: Value, span: SpanLink) -> Answer {
        let Self(Remote { server, name, .. }, peer) = self;
        let mut meta = RequestMetaObject::new();
        meta.set_traceparent(format!("00-{}-{}-01", span.trace_id, span.span_id));
        let mut call = CallToolRequestParams::new(name.clone());
        (call.meta, call.arguments) = (Some(meta), serde_json::from_value(arguments).ok());
        match timeout(server.config.timeout, peer.call_tool(call)).await {
            Ok(Ok(result)) if result.is_error == Some(true) => {
                Answer::Error(None, body(result).text)
            }
            Ok(Ok(result)) => Answer::Result(body(result).into()),
            Ok(Err(ServiceError::McpError(error))) => {
                // Of a result that is too large, rmcp goes on with advice for programmers.
                let message = error.message.split("; raise it with AsyncRwTransport").next();
                Answer::Error(Some(error.code.0), message.unwrap_or_default().into())
            }
            Ok(Err(error)) => Answer::Lost(server.broken(&error)),
            Err(_) => {
                // One that is stuck would fail every later call too.
                let ping = peer.send_request(ClientRequest::PingRequest(Default::default()));
                if timeout(PING, ping).await.is_err() {
                    server.close().await;
                }
                Answer::Lost(server.silent())
            }
        }
    }
}

fn body(result: CallToolResult) -> Body {
    let mut body = Body::new(Role::Tool, "");
    let add = |body: &mut Body, text: &str| {
        body.text.extend([if body.text.is_empty() { "" } else { "\n" }, text])
    };
    for block in &result.content {
        match block {
            ContentBlock::Text(content) => add(&mut body, &content.text),
            ContentBlock::ResourceLink(link) => {
                add(&mut body, &format!("{}: {}", link.name, link.uri))
            }
            ContentBlock::Resource(embedded) => match &embedded.resource {
                ResourceContents::TextResourceContents { text, .. } => add(&mut body, text),
                _ => body.note("[a binary file, which cannot be shown]"),
            },
            _ => body.note("[an image or a sound, which cannot be shown]"),
        }
    }
    match result.structured_content {
        Some(data) if body.text.is_empty() => body.text = data.to_string(),
        None if body.text.is_empty() => body.note("[no output]"),
        _ => {}
    }
    body
}

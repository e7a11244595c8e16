//! `spanloom serve`.

use std::sync::Arc;

use anyhow::Result;
use serde_json::json;
use tokio::net::TcpListener;

use super::{
    Options, note, on_interrupt,
    run::{describe_export, describe_model, report_export},
};
use crate::{
    config::{Environment, Scope},
    runtime::Runtime,
    server::Server,
    store::Store,
    types::{SetupError, format::count},
};

pub async fn serve(options: &Options, environment: &Environment, address: &str) -> Result<()> {
    // The current folder may be anything, and whoever has the token would have its files.
    let workspace = options.workspace.as_ref().map(|_| options.workspace()).transpose()?;
    let files = workspace
        .as_ref()
        .map_or("none, so agents have no file tools (--workspace names one)".into(), |path| {
            path.display().to_string()
        });
    let (setup, listener) =
        (options.setup(environment.clone(), workspace)?, listen(address).await?);
    let (export, token) =
        (describe_export(setup.export.as_ref()), Token::of(&setup.store, environment)?);
    let runtime = Runtime::start(setup, Box::new(|notice| note(&format!("export: {notice}"))))?;
    let model = match describe_model(&runtime) {
        Err(error) if runtime.config().schedules.is_empty() => {
            format!("model: none, so messages are refused: {error}")
        }
        model => model?,
    };
    let (server, link) = token.server(listener, &runtime, "/")?;
    let interrupt = on_interrupt()?;
    note(&format!("{model}\nworkspace: {files}\n{export}"));
    options.print(&json!({"url": link}), |_| format!("Viewer: {link}"))?;

    let upkeep = interrupt.token.run_until_cancelled(runtime.keep_house(Arc::new(note)));
    let halt = async {
        upkeep.await;
        let running = if interrupt.was_sigterm() { runtime.halt() } else { 0 };
        if running > 0 {
            note(&format!(
                "stopping, with {} unfinished. The next start goes on from here.",
                count(running as u64, "request")
            ));
        }
    };
    let (served, ()) = tokio::join!(server.run(interrupt.token.clone()), halt);
    let closed =
        if interrupt.was_sigterm() { runtime.suspend().await } else { runtime.shutdown().await };
    served.and(closed.map(report_export))
}

pub async fn listen(address: &str) -> Result<TcpListener, SetupError> {
    TcpListener::bind(address).await.map_err(|error| {
        SetupError(format!(
            "cannot listen on {address}: {error}. Pass another host and port with --listen."
        ))
    })
}

/// Prints one of the server's tokens.
pub fn token(options: &Options, environment: &Environment, scope: Scope) -> Result<()> {
    let token = scope.token(&Token::of(&options.open_store()?, environment)?.value, environment);
    options.print(&json!({"token": token}), |_| token.clone())
}

/// The operator's.
pub struct Token {
    value: String,
    environment: Environment,
}

impl Token {
    /// Before the runtime starts, which keeps the token out of what tools return.
    pub fn of(store: &Store, environment: &Environment) -> Result<Self> {
        let given = environment.get("SPANLOOM_TOKEN").map(|token| Ok(token.into()));
        let value = given.unwrap_or_else(|| store.ensure_token())?;
        Ok(Self { value, environment: environment.clone() })
    }

    /// The server, and a link to the page at `path`.
    pub fn server(
        self,
        listener: TcpListener,
        runtime: &Runtime,
        path: &str,
    ) -> Result<(Server, String)> {
        let server = Server::new(listener, runtime.clone(), &self.value, &self.environment)?;
        // A token from the environment is its owner's to keep, and stays out of links, which may end up in a log.
        let is_given = self.environment.get("SPANLOOM_TOKEN").is_some();
        let query = if is_given { String::new() } else { format!("?token={}", self.value) };
        let link = runtime.link(path) + &query;
        Ok((server, link))
    }
}

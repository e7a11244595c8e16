//! `spanloom serve`.

use anyhow::Result;
use serde_json::json;
use tokio::net::TcpListener;

use super::{
    Options, note, on_interrupt,
    run::{describe_export, report_export},
};
use crate::{
    config::{Config, Environment, ExportConfig, Secrets},
    runtime::Recording,
    server::Server,
    store::Store,
    types::SetupError,
};

pub const USUAL_ADDRESS: &str = "127.0.0.1:7717";

pub async fn serve(options: &Options, environment: &Environment, address: &str) -> Result<()> {
    let secrets =
        Secrets::gather(&Config::load(options.config.as_deref(), environment)?, environment);
    let export = ExportConfig::from_environment(environment)?;
    let store = options.store()?;
    let (server, link) = prepare(listen(address).await?, &store, environment, "/")?;
    let opening = describe_export(export.as_ref());
    let recording = Recording::start(
        &store,
        export,
        secrets,
        Box::new(|notice| note(&format!("export: {notice}"))),
    )?;
    let shutdown = on_interrupt()?;
    note(&opening);
    options.print(&json!({"url": link}), |_| format!("Viewer: {link}"))?;

    let served = server.run(shutdown).await;
    report_export(recording.stop().await?);
    served
}

pub async fn listen(address: &str) -> Result<TcpListener, SetupError> {
    TcpListener::bind(address).await.map_err(|error| {
        SetupError(format!(
            "cannot listen on {address}: {error}. Pass another host and port with --listen."
        ))
    })
}

/// The server, and a link to the page at `path`. A token from the environment is its owner's to
/// keep, and stays out of the link, which may end up in a log.
pub fn prepare(
    listener: TcpListener,
    store: &Store,
    environment: &Environment,
    path: &str,
) -> Result<(Server, String)> {
    let (token, query) = match environment.get("SPANLOOM_TOKEN") {
        Some(token) => (token.into(), String::new()),
        None => store.ensure_token().map(|token| (token.clone(), format!("?token={token}")))?,
    };
    let server = Server::new(listener, store.clone(), token)?;
    let link = server.url(path) + &query;
    Ok((server, link))
}

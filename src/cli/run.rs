//! `spanloom run`.

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use super::{
    Options,
    format::{count, short, tokens},
    note, on_interrupt,
    progress::Display,
};
use crate::{
    config::{Config, Environment, ExportConfig},
    net,
    otlp::ExportReport,
    runtime::{Outcome, Runtime, Setup},
    types::{RunStatus, SetupError},
};

pub async fn run(options: &Options, environment: Environment, prompt: &str) -> Result<()> {
    if prompt.trim().is_empty() {
        return Err(SetupError("the prompt is empty.".into()).into());
    }
    let config = Config::load(options.config.as_deref(), &environment)?;
    let setup = Setup {
        model: config.model(options.model.as_deref(), &environment)?,
        export: ExportConfig::from_environment(&environment)?,
        workspace: options.workspace()?,
        store: options.store()?,
        config,
        environment,
    };
    request(setup, prompt, on_interrupt()?, |outcome| {
        options.print(outcome, |outcome| outcome.answer.clone())
    })
    .await
}

/// Runs one request with live progress. `on_outcome` is called before the wait for the collector.
pub async fn request<T>(
    setup: Setup,
    prompt: &str,
    cancel: CancellationToken,
    on_outcome: impl FnOnce(&Outcome) -> Result<T>,
) -> Result<T> {
    let opening = format!(
        "model: {} at {}\n{}",
        setup.model.name,
        net::public_url(&setup.model.base_url),
        describe_export(setup.export.as_ref())
    );
    let display = Display::start();
    let runtime = Runtime::start(setup, display.export_notice())?;
    note(&opening);
    let outcome = runtime.run(prompt, display.observer(), cancel).await;
    display.finish();

    let unfinished =
        outcome.helpers.iter().filter(|helper| helper.status != RunStatus::Completed).count();
    let unfinished =
        if unfinished > 0 { format!(" ({unfinished} did not complete)") } else { String::new() };
    let helpers = count(outcome.helpers.len() as u64, "helper") + &unfinished;
    note(&format!(
        "trace {}: {}, {helpers}, {}",
        short(outcome.trace_id),
        outcome.status,
        tokens(&outcome.usage)
    ));
    let shown = on_outcome(&outcome);
    let stopped = runtime.shutdown().await.map(report_export);
    match outcome.error {
        None => stopped.and(shown),
        Some(error) if error.ends_with('.') => bail!(error),
        Some(error) => bail!("the request did not complete: {error}."),
    }
}

pub fn describe_export(export: Option<&ExportConfig>) -> String {
    let Some(export) = export else {
        return "export: off, spans stay in the store".into();
    };
    let content = if export.content {
        "with content (prompts, answers and tool results)"
    } else {
        "without content"
    };
    format!(
        "export: spans go to {} by {}, {content}",
        net::public_url(&export.endpoint),
        export.protocol.as_str()
    )
}

pub fn report_export(ExportReport { queued, refused }: ExportReport) {
    if queued > 0 {
        note(&format!(
            "export: {} still queued; a later `run` tries again, and `serve` keeps trying",
            count(queued, "span")
        ));
    }
    if refused > 0 {
        note(&format!(
            "export: the collector refused {}; the store keeps them",
            count(refused, "span")
        ));
    }
}

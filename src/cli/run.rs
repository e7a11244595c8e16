//! `spanloom run` and `spanloom resume`: one request, to its end.

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use super::{
    Options, ask, check_allowed,
    format::{agent, count, short, spending},
    note, on_interrupt,
    progress::Display,
};
use crate::{
    config::{Environment, ExportConfig},
    net,
    otlp::ExportReport,
    runtime::{Fork, Outcome, Resumer, Runtime, Setup, Terms},
    types::{Origin, RunStatus, SetupError, SpanLink, TraceId},
};

/// How many refused calls the last lines name.
const MOST_DENIALS: usize = 10;

pub enum Job {
    /// `conversation` is an id or the start of one. Without it, the prompt starts a new one.
    Prompt {
        prompt: String,
        conversation: Option<String>,
    },
    Resume(TraceId),
    Fork(Fork),
}

pub async fn run(
    options: &Options,
    environment: Environment,
    job: Job,
    allow: Vec<String>,
) -> Result<()> {
    let workspace = match &job {
        Job::Prompt { prompt, .. } if prompt.trim().is_empty() => {
            return Err(SetupError("the prompt is empty.".into()).into());
        }
        Job::Prompt { .. } => Some(options.workspace()?),
        Job::Resume(_) | Job::Fork(_) => None,
    };
    let attended = ask::is_attended();
    let mut terms = Terms::new(Origin::Run, attended, allow);
    terms.opening.parent = environment.get("TRACEPARENT").and_then(SpanLink::from_traceparent);
    let setup = options.setup(environment, workspace)?;
    check_allowed(&setup, &terms.allow)?;
    let print = |outcome: &Outcome| options.print(outcome, |outcome| outcome.answer.clone());
    request(setup, job, terms, on_interrupt()?.token, print).await
}

/// Runs one request with live progress. `on_outcome` is called before the wait for the collector.
pub async fn request<T>(
    setup: Setup,
    job: Job,
    terms: Terms,
    cancel: CancellationToken,
    on_outcome: impl FnOnce(&Outcome) -> Result<T>,
) -> Result<T> {
    let (display, export) = (Display::start(), describe_export(setup.export.as_ref()));
    let runtime = Runtime::start(setup, display.export_notice())?;
    let outcome = follow(&runtime, job, terms, &display, &export, cancel).await;
    display.finish();
    let shown = outcome.map(|outcome| {
        note(&closing(&outcome));
        (on_outcome(&outcome), outcome.error)
    });
    let stopped = runtime.shutdown().await.map(report_export);
    match shown? {
        (shown, None) => stopped.and(shown),
        (_, Some(error)) if error.ends_with('.') => bail!(error),
        (_, Some(error)) => bail!("the request did not complete: {error}."),
    }
}

async fn follow(
    runtime: &Runtime,
    job: Job,
    terms: Terms,
    display: &Display,
    export: &str,
    cancel: CancellationToken,
) -> Result<Outcome> {
    let id = match &job {
        Job::Prompt { conversation, .. } => {
            let opening = format!("{}\n{export}", describe_model(runtime)?);
            let id = match conversation {
                Some(id) => runtime.find_conversation(id).await?,
                None => runtime.new_conversation().await?,
            };
            note(&opening);
            id
        }
        Job::Resume(trace_id) => {
            note(export);
            runtime.find_request(&trace_id.to_string()).await?.0
        }
        Job::Fork(_) => {
            note(export);
            runtime.new_conversation().await?
        }
    };
    let (listener, questions) = display.listener();
    let _subscription = runtime.listen(id, listener);
    let started = match job {
        Job::Prompt { prompt, .. } => {
            let started = runtime.submit(id, &prompt, terms).await?;
            // At once, so that after a crash `resume last` finds this request. If it fails, so does the request.
            let _ = runtime.commit().await;
            started
        }
        Job::Fork(fork) => runtime.fork(id, fork).await?,
        Job::Resume(trace_id) => {
            runtime
                .resume(
                    trace_id,
                    Resumer::Operator { attended: terms.attended, allow: terms.allow },
                )
                .await?
        }
    };
    let attend = async {
        cancel.run_until_cancelled(ask::on_terminal(runtime, display, questions)).await;
        let _ = runtime.stop(id, None).await;
        std::future::pending().await
    };
    tokio::select! {
        outcome = started.outcome() => outcome,
        never = attend => never,
    }
}

/// What was refused, and the totals.
fn closing(outcome: &Outcome) -> String {
    let number =
        |id| outcome.helpers.iter().find(|helper| Some(helper.id) == id).map(|it| it.number);
    let denials = outcome.denials.iter().take(MOST_DENIALS).map(|denial| {
        let who = agent(number(denial.helper), false);
        format!("denied: {who}: {} {}: {}", denial.tool, denial.target, denial.reason)
    });
    let mut lines: Vec<String> = denials.collect();
    if outcome.denials.len() > MOST_DENIALS {
        lines.push(format!(
            "denied: {} more; `spanloom show` lists them",
            outcome.denials.len() - MOST_DENIALS
        ));
    }
    let unfinished =
        outcome.helpers.iter().filter(|helper| helper.status != RunStatus::Completed).count();
    let unfinished =
        if unfinished > 0 { format!(" ({unfinished} did not complete)") } else { String::new() };
    let helpers = count(outcome.helpers.len() as u64, "helper") + &unfinished;
    lines.push(format!(
        "trace {}: {}, {helpers}, {}",
        short(outcome.trace_id),
        outcome.status,
        spending(&outcome.usage)
    ));
    lines.join("\n")
}

pub fn describe_model(runtime: &Runtime) -> Result<String, SetupError> {
    runtime
        .model()
        .map(|model| format!("model: {} at {}", model.name, net::public_url(&model.base_url)))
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

//! Getting one reply from the model. Each attempt is a span of its own.

use std::{
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

use super::{agent::Agent, billing, leash::Stop, slots::Rank};
use crate::{
    model::{CONTEXT_OVERFLOW, Draft, ModelError, Prompt, Retry, STALE_REASONING},
    net,
    telemetry::{Place, Span, names, values},
    types::{Kind, Message, Origin, OtelKind, Role, RunStatus, SpanStatus, What},
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A server that asks for a longer wait is out of service for a chat's purposes.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// Ends a call whose server keeps the stream alive for ever.
const LONGEST_CALL: Duration = Duration::from_secs(60 * 60);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Step,
    /// The agent's last step, which may call no tools.
    Last,
    /// A summary of the history, which is not for the user.
    Summary,
}

/// A reply that is in the agent's history, unless it is empty.
pub struct Answer {
    pub reply: Arc<Message>,
    pub cut_short: Option<&'static str>,
}

pub struct Failure {
    pub stop: Stop,
    /// The server found the prompt too long.
    pub is_overflow: bool,
}

impl From<Stop> for Failure {
    fn from(stop: Stop) -> Self {
        Self { stop, is_overflow: false }
    }
}

pub async fn ask(agent: &mut Agent, parent: &Place, purpose: Purpose) -> Result<Answer, Failure> {
    let max_retries = agent.brief.model.client.config().max_retries;
    let (mut number, mut failures, mut has_shed) = (0, 0, false);
    loop {
        number += 1;
        let (span, mut error) = match attempt(agent, parent, purpose, number).await? {
            Ok(answer) => return Ok(answer),
            Err(failed) => failed,
        };
        if error.kind == STALE_REASONING && !std::mem::replace(&mut has_shed, true) {
            let shed = agent.history.shed_reasoning(&agent.brief, parent);
            Box::pin(shed).await.map_err(Stop::failed)?;
            error.retry = Retry::Adapted;
        }
        failures += u32::from(error.retry != Retry::Adapted);
        let delay = next_delay(&error, failures, max_retries);
        if let Ok(delay) = delay {
            span.set(names::RETRY_DELAY, delay.as_secs_f64());
        }
        let is_overflow = error.kind == CONTEXT_OVERFLOW;
        span.fail(SpanStatus::Error, error.kind, error.message.clone());
        let delay = delay.map_err(|stop| Failure { stop, is_overflow })?;
        agent.emit(error.message, What::Retry { after_ms: delay.as_millis() as f64 });
        agent.report("waiting to try again");
        agent.leash.guard(sleep(delay)).await?;
    }
}

/// The span of an attempt that the model failed is left open for the caller.
async fn attempt(
    agent: &mut Agent,
    parent: &Place,
    purpose: Purpose,
    number: i64,
) -> Result<Result<Answer, (Span, ModelError)>, Stop> {
    let (request, model) = (agent.request.clone(), agent.brief.model.clone());
    let is_main = agent.helper.is_none();
    let mut lane = None;
    if let Some(lanes) = &model.lanes {
        let user_waits =
            is_main && !matches!(request.terms.origin, Origin::Schedule | Origin::Chore);
        agent.report("waiting for the model");
        lane = Some(
            agent
                .leash
                .queue(lanes.queue(request.conversation.id, Rank::urgent_if(user_waits)))
                .await?,
        );
    }
    request.shared.go_ahead().await;
    let amount = model.amount(agent.history.size());
    let claim = request.budget.claim(amount, &mut agent.reserve, purpose == Purpose::Last)?;

    agent.report("calling the model");
    let span = start_span(agent, parent, number, purpose == Purpose::Step);
    let (is_for_user, streamed) = (is_main && purpose != Purpose::Summary, AtomicUsize::new(0));
    let on_text = |so_far: &str| {
        if is_for_user {
            stream(agent, request.shared.secrets.settled(so_far), &streamed);
        }
    };
    let transcript = agent.history.transcript();
    let prompt = Prompt {
        transcript,
        allow_tools: purpose == Purpose::Step,
        in_background: !is_main,
        on_text: &on_text,
    };
    let (mut draft, start) = (Draft::start(), Instant::now());
    let called = agent
        .leash
        .guard(timeout(LONGEST_CALL, Box::pin(model.client.call(prompt, &mut draft))))
        .await;
    let called = called.and_then(|in_time| {
        in_time.map_err(|_| {
            Stop::new(RunStatus::TimedOut, "the model's reply did not end within an hour")
        })
    });
    drop(lane);
    if is_for_user && matches!(called, Ok(Ok(()))) {
        // Its end may have been held back as the start of a key.
        stream(agent, draft.answer_so_far(), &streamed);
    }

    let reply = draft.finish(model.client.config(), matches!(called, Ok(Ok(()))));
    let is_billable = reply.first_chunk.is_some() || !matches!(called, Ok(Err(_)));
    let usage = billing::settle(agent, &span, &reply, is_billable);
    drop(claim);
    if let Some(metrics) = &request.shared.metrics {
        let error = match &called {
            Ok(Ok(())) => None,
            Ok(Err(error)) => Some(error.kind.as_str()),
            Err(stop) => Some(stop.status.as_str()),
        };
        metrics.model_call(
            (model.client.provider(), &model.client.config().name),
            start.elapsed(),
            usage,
            error,
        );
    }

    let (shared, cut_short) = (&request.shared, reply.cut_short());
    shared.recorder.together(|| {
        // A broken reply is kept too, off the agent's branch.
        let message =
            is_billable.then(|| agent.history.seat().fill(shared, span.place().ids(), reply.body));
        message.iter().for_each(|message| span.output(message.id));
        let words = message.as_ref().filter(|message| !message.body.text.trim().is_empty());
        match called {
            Ok(Ok(())) => {
                if let Some(words) = words.filter(|_| is_for_user) {
                    agent.emit(&words.body.text, What::Message { role: Role::Assistant });
                }
                let has_words = words.is_some();
                let reply = message.expect("a complete reply is billable");
                // Some servers refuse a history that holds an empty reply.
                if has_words || !reply.body.calls.is_empty() {
                    agent.history.adopt(&reply);
                }
                span.end(SpanStatus::Ok);
                Ok(Ok(Answer { reply, cut_short }))
            }
            Ok(Err(error)) => Ok(Err((span, error))),
            Err(stop) => {
                // What a helper had said by then is its partial finding.
                if let Some(words) = words.filter(|_| !is_main && purpose != Purpose::Summary) {
                    agent.tally.last_words = Some(words.clone());
                }
                span.fail(stop.status.into(), stop.status.as_str(), stop.reason.clone());
                Err(stop)
            }
        }
    })
}

/// Passes on the part of an answer that has come since the first `streamed` bytes.
fn stream(agent: &Agent, settled: &str, streamed: &AtomicUsize) {
    if let Some(new) = settled.get(streamed.load(Relaxed)..).filter(|new| !new.is_empty()) {
        streamed.store(settled.len(), Relaxed);
        let mut new = new.to_owned();
        agent.shared().secrets.redact(&mut new);
        agent.emit(new, What::Delta);
    }
}

fn next_delay(error: &ModelError, failures: u32, max_retries: u32) -> Result<Duration, Stop> {
    let give_up = |why: String| Err(Stop::failed(format!("{error}{why}")));
    match error.retry {
        Retry::Adapted => Ok(Duration::ZERO),
        Retry::Never => give_up(String::new()),
        Retry::After(wait) if wait > LONGEST_WAIT => {
            give_up(format!(" It asks for a wait of {} s: try again after that.", wait.as_secs()))
        }
        Retry::After(_) | Retry::WithBackoff if failures > max_retries => {
            give_up(format!(" Gave up after attempt {failures}."))
        }
        Retry::After(wait) => Ok(wait),
        Retry::WithBackoff => Ok(net::backoff(failures, LONGEST_BACKOFF)),
    }
}

fn start_span(agent: &Agent, parent: &Place, attempt: i64, allow_tools: bool) -> Span {
    let model = &agent.brief.model.client;
    let config = model.config();
    // Only plain values: others, such as `stop` lists or schemas, may be content.
    let parameters =
        config.parameters.iter().filter(|(_, value)| value.is_number() || value.is_boolean());
    let parameters =
        parameters.map(|(name, value)| (format!("{}{name}", names::REQUEST_PREFIX), value.clone()));
    let telemetry = &agent.shared().telemetry;
    telemetry
        .span(Kind::Model, format!("chat {}", config.name), Some(parent))
        .otel_kind(OtelKind::Client)
        .input(agent.history.head())
        .with(names::OPERATION, "chat")
        .with(names::PROVIDER, model.provider())
        .with(names::REQUEST_MODEL, config.name.clone())
        .with(names::REQUEST_STREAM, true)
        .with(names::SERVER_ADDRESS, config.base_url.host_str().unwrap_or_default().to_owned())
        .with(
            names::SERVER_PORT,
            i64::from(config.base_url.port_or_known_default().unwrap_or_default()),
        )
        .with(names::ATTEMPT, attempt)
        .with_some(names::TOOL_CHOICE, (!allow_tools).then_some("none"))
        .with_all(values::from_json(parameters.collect()))
        .start()
}

//! Getting one reply from the model. Each attempt is a span of its own.

use std::{sync::Arc, time::Duration};

use opentelemetry::{Array, KeyValue, Value};
use tokio::time::{sleep, timeout};

use super::{Event, agent::Agent, history::estimate_tokens, limits::Stop};
use crate::{
    model::{Draft, ModelError, Prompt, Reply, Retry},
    net,
    telemetry::{Place, Span, names, values},
    types::{Kind, Message, OtelKind, RunStatus, SpanStatus, Usage},
};

const LONGEST_BACKOFF: Duration = Duration::from_secs(8);
/// A server that asks for a longer wait is out of service for a chat's purposes.
const LONGEST_WAIT: Duration = Duration::from_secs(120);
/// Ends a call whose server keeps the stream alive for ever.
const LONGEST_CALL: Duration = Duration::from_secs(60 * 60);

const PROMPT_CUT: &str = "the server counted far fewer input tokens than were sent, so it probably \
    cut the prompt (for Ollama, raise OLLAMA_CONTEXT_LENGTH)";

/// The recorded reply, and why it was cut short if it was.
pub async fn ask(
    agent: &mut Agent,
    iteration: &Place,
    allow_tools: bool,
) -> Result<(Arc<Message>, Option<&'static str>), Stop> {
    let request = agent.request.clone();
    let model = &request.shared.model;
    let mut failures = 0;
    let mut attempt = 0;
    loop {
        attempt += 1;
        agent.report(Event::CallingModel);
        let span = start_span(agent, iteration, attempt, allow_tools);
        let mut draft = Draft::start();
        let prompt = Prompt { transcript: agent.history.transcript(), allow_tools };
        let called = agent
            .leash
            .guard(timeout(LONGEST_CALL, Box::pin(model.call(prompt, &mut draft))))
            .await;
        let called = called.and_then(|in_time| {
            in_time.map_err(|_| {
                Stop::new(RunStatus::TimedOut, "the model's reply did not end within an hour")
            })
        });
        let reply = draft.finish(&model.config().name, matches!(called, Ok(Ok(()))));
        let cut_short = reply.cut_short();
        let message = record(agent, &span, reply, &called);

        let error = match called {
            Ok(Ok(())) => {
                span.end(SpanStatus::Ok);
                return Ok((message.expect("a complete reply is recorded"), cut_short));
            }
            Ok(Err(error)) => error,
            Err(stop) => {
                span.fail(stop.status.into(), stop.status.as_str(), stop.reason.clone());
                return Err(stop);
            }
        };
        failures += u32::from(error.retry != Retry::Adapted);
        let delay = next_delay(&error, failures, model.config().max_retries);
        if let Ok(delay) = delay {
            span.set(names::RETRY_DELAY, delay.as_secs_f64());
        }
        span.fail(SpanStatus::Error, error.kind, error.message.clone());
        let delay = delay?;
        agent.report(Event::Retrying { error: &error.message, delay });
        agent.leash.guard(sleep(delay)).await?;
        request.budget.check()?;
    }
}

fn next_delay(error: &ModelError, failures: u32, max_retries: u32) -> Result<Duration, Stop> {
    let give_up = |why: String| Err(Stop::new(RunStatus::Failed, format!("{error}{why}")));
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

fn start_span(agent: &Agent, iteration: &Place, attempt: i64, allow_tools: bool) -> Span {
    let model = &agent.shared().model;
    let config = model.config();
    // Only plain values: others, such as `stop` lists or schemas, may be content.
    let parameters =
        config.parameters.iter().filter(|(_, value)| value.is_number() || value.is_boolean());
    let parameters =
        parameters.map(|(name, value)| (format!("{}{name}", names::REQUEST_PREFIX), value.clone()));
    let telemetry = &agent.shared().telemetry;
    telemetry
        .span(Kind::Model, format!("chat {}", config.name), Some(iteration))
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
        .with_all((!allow_tools).then(|| KeyValue::new(names::TOOL_CHOICE, "none")))
        .with_all(values::from_json(parameters.collect()))
        .start()
}

/// Records what an attempt brought and what it cost. A broken reply is kept, off the agent's branch.
fn record(
    agent: &mut Agent,
    span: &Span,
    reply: Reply,
    called: &Result<Result<(), ModelError>, Stop>,
) -> Option<Arc<Message>> {
    let bill = reply.bill;
    let count = |tokens: Option<u32>| tokens.map(|tokens| Value::I64(tokens.into()));
    let reasons = |reason: &String| Value::Array(Array::String(vec![reason.clone().into()]));
    let attributes = [
        (names::RESPONSE_ID, reply.response_id.clone().map(Value::from)),
        (names::RESPONSE_MODEL, reply.response_model.clone().map(Value::from)),
        (names::FINISH_REASONS, reply.finish_reason.as_ref().map(reasons)),
        (
            names::TIME_TO_FIRST_CHUNK,
            reply.first_chunk.map(|wait| (wait.as_micros() as f64 / 1e6).into()),
        ),
        (names::INPUT_TOKENS, count(bill.input_tokens)),
        (names::OUTPUT_TOKENS, count(bill.output_tokens)),
        (names::CACHE_READ_TOKENS, count(bill.cache_read_tokens)),
        (names::CACHE_CREATION_TOKENS, count(bill.cache_creation_tokens)),
        (names::REASONING_TOKENS, count(bill.reasoning_tokens)),
        (names::COST_USD, bill.cost_usd.map(Value::from)),
    ];
    for (name, value) in attributes {
        value.into_iter().for_each(|value| span.set(name, value));
    }
    reply.repairs.iter().for_each(|repair| span.event(names::REPAIR, *repair));

    // The estimate is low, and too rough to judge a short prompt by.
    let sent = agent.history.estimate();
    let prompt_cut =
        sent > 1000 && bill.input_tokens.is_some_and(|counted| u64::from(counted) < sent * 3 / 5);
    if prompt_cut {
        span.set(names::INPUT_CUT, true);
    }
    for warning in [prompt_cut.then_some(PROMPT_CUT), reply.cut_short()].into_iter().flatten() {
        span.event(names::WARNING, warning);
        if !agent.warnings.contains(&warning) {
            agent.warnings.push(warning);
            agent.report(Event::Warning(warning));
        }
    }

    let billable = reply.first_chunk.is_some() || !matches!(called, Ok(Err(_)));
    let usage = Usage::of_call(
        bill.input_tokens.map(u64::from),
        bill.output_tokens.map(u64::from),
        billable,
    );
    agent.usage += usage;
    let estimate = if billable { sent + estimate_tokens(&reply.body) } else { 0 };
    agent.request.budget.spend(usage.total().unwrap_or(estimate));

    let message =
        billable.then(|| agent.history.seat().fill(agent.shared(), span.place(), reply.body))?;
    span.output(message.id);
    Some(message)
}

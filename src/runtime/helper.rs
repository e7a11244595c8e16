//! `delegate_task`: dispatching a helper, and its result.

use std::sync::LazyLock;

use futures_util::{FutureExt, future::BoxFuture};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::task::JoinHandle;

use super::{
    Event,
    agent::{self, Agent},
    gate::Rights,
    history::{History, Seat},
    limits::Leash,
    prompts,
};
use crate::{
    telemetry::{Place, Span, names},
    tools::{self, ToolError},
    types::{
        Body, HelperSummary, MessageId, OtelKind, Role, RunStatus, SpanId, ToolSpec, Usage, text,
    },
};

pub const TOOL: &str = "delegate_task";

pub static SPEC: LazyLock<ToolSpec> = LazyLock::new(|| {
    let properties = json!({
        "task": {"type": "string", "description": "Full instructions"},
        "context": {"type": "string", "description": "Optional"},
        "background": {"type": "boolean", "description": "Default true; false waits for the result"},
        "tools": {"type": "array", "items": {"type": "string"}},
    });
    tools::spec(TOOL, prompts::DELEGATE, properties, &["task"])
});

/// [`SPEC`] without `tools`. That argument is obeyed, but while every tool is read-only it has
/// nothing to add, and small models fill it with made-up names.
pub fn offered_spec() -> ToolSpec {
    let mut spec = SPEC.clone();
    spec.parameters["properties"].as_object_mut().expect("an object above").remove("tools");
    spec
}

#[derive(Deserialize)]
struct Arguments {
    task: String,
    #[serde(default)]
    context: String,
    #[serde(default)]
    tools: Vec<String>,
    background: Option<bool>,
}

/// A dispatch that the limits allow.
pub struct Dispatch {
    pub background: bool,
    number: u32,
    task: String,
    rights: Rights,
}

/// A helper that is queued or at work.
pub struct Background {
    place: Place,
    task: JoinHandle<HelperResult>,
}

/// What the dispatcher's model reads. All but `answer` comes from the runtime, not from the helper.
#[derive(Serialize)]
struct HelperResult {
    id: SpanId,
    status: RunStatus,
    answer: String,
    iterations: u32,
    usage: Usage,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    warnings: Vec<&'static str>,
    /// The message that `answer` is from.
    #[serde(skip)]
    source: Option<MessageId>,
}

impl Dispatch {
    pub fn admit(dispatcher: &Agent, arguments: Value) -> Result<Self, ToolError> {
        let Arguments { task, context, tools, background } = tools::parse_arguments(arguments)?;
        if task.trim().is_empty() {
            return Err(ToolError::Arguments("task is empty".into()));
        }
        let rights = dispatcher.rights.grant(&tools, dispatcher.depth + 1, dispatcher.shared())?;
        let number = dispatcher.request.budget.take_helper().map_err(ToolError::Denied)?;
        let task =
            if context.trim().is_empty() { task } else { format!("{task}\n\nContext:\n{context}") };
        Ok(Self { background: background.unwrap_or(true), number, task, rights })
    }

    /// Starts the helper under the tool call at `place`. Returns its result or, in the background, its id.
    pub async fn run(self, dispatcher: &Agent, place: &Place) -> Body {
        let in_background = self.background;
        let helper = self.start(dispatcher, place);
        if !in_background {
            return helper.finish(Role::Tool, "").await.1;
        }
        let receipt = json!({"id": helper.place.span_id(), "status": RunStatus::Running, "note": prompts::DISPATCHED});
        dispatcher.background.lock().expect("no holder of the list panics").push(helper);
        let mut body = Body::new(Role::Tool, "");
        body.frame(&receipt.to_string());
        body
    }

    fn start(self, dispatcher: &Agent, place: &Place) -> Background {
        let request = &dispatcher.request;
        let shared = &request.shared;
        let (depth, timeout) = (dispatcher.depth + 1, shared.config.helpers.timeout);
        let system = Seat::root(shared);
        let task = system.next(shared);
        let span = agent::span(request, depth, place)
            .otel_kind(if self.background { OtelKind::Consumer } else { OtelKind::Internal })
            .helper(self.number)
            .input(task.id)
            .with(names::HELPER_DEPTH, i64::from(depth))
            .with(names::HELPER_TIMEOUT, timeout.as_secs_f64())
            .with(names::SUMMARY, text::summarise(&self.task, 200))
            .start();
        let instructions =
            Body { tools: self.rights.specs(shared), ..Body::new(Role::System, prompts::HELPER) };
        let history = History::new(
            shared.clone(),
            &system.fill(shared, span.place(), instructions),
            &task.fill(shared, place, Body::new(Role::User, &self.task)),
        );
        let leash =
            Leash::for_helper(dispatcher.leash.cancel.child_token(), shared.slots.clone(), timeout);
        let helper =
            Agent::new(request.clone(), Some(self.number), depth, self.rights, history, leash);
        helper.report(Event::Dispatched { task: &self.task });
        Background {
            place: span.place().clone(),
            task: tokio::spawn(work(helper, self.number, self.task, span)),
        }
    }
}

impl Background {
    /// The helper's place, and its result as a message of its own.
    pub async fn result(self) -> (Place, Body) {
        self.finish(Role::Helper, &format!("{}\n", prompts::HELPER_RESULT)).await
    }

    async fn finish(self, role: Role, label: &str) -> (Place, Body) {
        let (json, source) = match self.task.await {
            Ok(result) => (json!(result), result.source),
            Err(_) => (json!({"id": self.place.span_id(), "status": RunStatus::Interrupted}), None),
        };
        let (whole, answer) = (format!("{label}{json}"), format!("\"answer\":{}", json["answer"]));
        let mut body = Body { source, ..Body::new(role, "") };
        match whole.split_once(&answer) {
            Some((before, after)) => {
                body.frame(before);
                body.text.push_str(&answer);
                body.frame(after);
            }
            None => body.frame(&whole),
        }
        (self.place, body)
    }
}

/// A helper's whole life. Boxed, because helpers dispatch helpers.
fn work(
    mut helper: Agent,
    number: u32,
    task: String,
    span: Span,
) -> BoxFuture<'static, HelperResult> {
    async move {
        let ending = loop {
            match helper.run(&span).await {
                Ok(()) if helper.has_background() => helper.read_background(&span).await,
                ending => break ending,
            }
        };
        helper.dismiss_background().await;
        let (id, status) = (span.id(), agent::status(&ending));
        helper.close(span, &ending);

        let error = ending.err().map(|stop| stop.reason);
        helper.report(Event::Ended { status, error: error.as_deref() });
        let (iterations, usage) = (helper.iterations, helper.usage);

        helper.request.add_helper(HelperSummary {
            id,
            number,
            agent: helper.name().into(),
            task,
            status,
            iterations,
            usage,
        });
        let answer = text::cap(
            helper.answer().into(),
            helper.shared().config.helpers.max_output_chars.get(),
        );
        let source = helper.last_words.map(|reply| reply.id);
        HelperResult {
            id,
            status,
            answer,
            iterations,
            usage,
            error,
            warnings: helper.warnings,
            source,
        }
    }
    .boxed()
}

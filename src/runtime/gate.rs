//! The gate that every tool call passes: arguments, rights, timeout, output cap and record.
//! A call that is refused gets a span and a result like any other.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use serde_json::{Map, Value};
use tokio::{task::spawn_blocking, time::timeout};

use super::{
    Event, Shared,
    agent::Agent,
    helper::{self, Dispatch},
    history::Seat,
};
use crate::{
    telemetry::{Place, names},
    tools::{self, Tool, ToolError},
    types::{Body, Kind, Message, MessageId, OtelKind, Role, SpanStatus, ToolCall, ToolSpec, text},
};

const TOOL_TIMEOUT: Duration = Duration::from_secs(60);
/// Characters. Tools keep to a page by themselves; this holds whatever they do.
const OUTPUT_CAP: usize = tools::PAGE + 5_000;

/// The names of the tools that an agent may call.
#[derive(Clone)]
pub struct Rights(Vec<String>);

impl Rights {
    pub fn for_main(shared: &Shared) -> Self {
        let helpers = &shared.config.helpers;
        let delegate = (helpers.enabled && helpers.max_depth > 0).then(|| helper::TOOL.to_owned());
        Self(shared.tools.iter().map(|(spec, _)| spec.name.clone()).chain(delegate).collect())
    }

    /// The rights of a helper at `depth`: those `asked` for, else all of these. They only narrow.
    pub fn grant(&self, asked: &[String], depth: u32, shared: &Shared) -> Result<Self, ToolError> {
        let grantable = self
            .0
            .iter()
            .filter(|name| *name != helper::TOOL || depth < shared.config.helpers.max_depth);
        let grantable = Self(grantable.cloned().collect());
        if let Some(name) = asked.iter().find(|name| !grantable.allow(name)) {
            return Err(ToolError::Denied(format!(
                "a helper cannot have the tool {name}. It can have: {}",
                grantable.0.join(", ")
            )));
        }
        Ok(Self(
            grantable
                .0
                .into_iter()
                .filter(|name| asked.is_empty() || asked.contains(name))
                .collect(),
        ))
    }

    pub fn allow(&self, tool: &str) -> bool {
        self.0.iter().any(|name| name == tool)
    }

    /// The tools to offer the model.
    pub fn specs(&self, shared: &Shared) -> Vec<ToolSpec> {
        let all = shared.tools.iter().map(|(spec, _)| spec.clone()).chain([helper::offered_spec()]);
        all.filter(|spec| self.allow(&spec.name)).collect()
    }
}

/// A tool call that the gate has judged.
pub struct Call<'a> {
    call: &'a ToolCall,
    asked_in: MessageId,
    summary: String,
    repairs: Vec<&'static str>,
    action: Result<Action, ToolError>,
}

enum Action {
    Run(Arc<dyn Tool>, Value),
    Dispatch(Dispatch),
}

/// Judges a call's arguments and the agent's rights. `held_back` is a reason to run no call at all.
pub fn admit<'a>(
    agent: &Agent,
    asked_in: MessageId,
    call: &'a ToolCall,
    held_back: Option<&str>,
) -> Call<'a> {
    let shared = agent.shared();
    let tool = shared.tools.iter().find(|(spec, _)| spec.name == call.name);
    let spec = tool.map(|(spec, _)| spec).or((call.name == helper::TOOL).then(|| &*helper::SPEC));
    let mut repairs = Vec::new();
    let arguments = serde_json::from_str(&call.arguments).unwrap_or_default();
    let arguments = spec.map(|spec| conform(arguments, spec, &mut repairs)).unwrap_or_default();
    let summary = arguments
        .values()
        .find_map(Value::as_str)
        .map(|first| text::summarise(first, 80))
        .unwrap_or_default();

    let offered = || agent.rights.0.join(", ");
    let action = if let Some(reason) = held_back {
        Err(ToolError::Denied(format!("not run, because {reason}")))
    } else if spec.is_none() {
        Err(ToolError::Unknown(format!("there is no tool {}. You have: {}", call.name, offered())))
    } else if !agent.rights.allow(&call.name) {
        Err(ToolError::Denied(format!("you may not use {}. You have: {}", call.name, offered())))
    } else if let Some(written) = &call.malformed {
        let cause = serde_json::from_str::<Map<String, Value>>(written)
            .err()
            .map(|error| format!(" ({error})"));
        Err(ToolError::Arguments(format!(
            "they are not a JSON object{}",
            cause.unwrap_or_default()
        )))
    } else if let Some((_, tool)) = tool {
        Ok(Action::Run(tool.clone(), arguments.into()))
    } else {
        Dispatch::admit(agent, arguments.into()).map(Action::Dispatch)
    };
    Call { call, asked_in, summary, repairs, action }
}

/// Forgives what small models often do: null for an absent argument, a number, flag or list in
/// quotes, and arguments that the tool lacks. Returns the rest in the schema's order.
fn conform(
    mut given: Map<String, Value>,
    spec: &ToolSpec,
    repairs: &mut Vec<&'static str>,
) -> Map<String, Value> {
    let mut arguments = Map::new();
    for (name, schema) in spec.parameters["properties"].as_object().into_iter().flatten() {
        let Some(value) = given.remove(name).filter(|value| !value.is_null()) else { continue };
        let quoted = value.as_str().filter(|_| schema["type"] != "string");
        let unquoted = quoted.and_then(|text| serde_json::from_str(&text.to_lowercase()).ok());
        if unquoted.is_some() {
            repairs.push("took an argument out of quotes");
        }
        arguments.insert(name.clone(), unquoted.unwrap_or(value));
    }
    if !given.is_empty() {
        repairs.push("ignored arguments that the tool does not have");
    }
    arguments
}

impl Call<'_> {
    pub fn awaits_helper(&self) -> bool {
        matches!(&self.action, Ok(Action::Dispatch(dispatch)) if !dispatch.background)
    }

    /// Runs the call, or records its refusal, and returns its result in `seat`.
    pub async fn run(self, agent: &Agent, iteration: &Place, seat: Seat) -> Arc<Message> {
        let shared = agent.shared();
        // A span's name is exported even when content is not, and a model can write anything here.
        let is_name = |name: &&str| {
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        let name = Some(self.call.name.as_str()).filter(is_name).unwrap_or("unnamed");
        agent.report(Event::CallingTool { name, summary: &self.summary });
        let in_background =
            matches!(&self.action, Ok(Action::Dispatch(dispatch)) if dispatch.background);
        let span = shared
            .telemetry
            .span(Kind::Tool, format!("execute_tool {name}"), Some(iteration))
            .otel_kind(if in_background { OtelKind::Producer } else { OtelKind::Internal })
            .input(self.asked_in)
            .with(names::OPERATION, "execute_tool")
            .with(names::TOOL_NAME, name.to_owned())
            .with(names::TOOL_TYPE, "function")
            .with(names::TOOL_CALL_ID, self.call.id.clone())
            .with(names::SUMMARY, self.summary)
            .start();
        self.repairs.into_iter().for_each(|repair| span.event(names::REPAIR, repair));

        let result = match self.action {
            Ok(Action::Run(tool, arguments)) => run_tool(agent, tool, arguments).await,
            Ok(Action::Dispatch(dispatch)) => Ok(dispatch.run(agent, span.place()).await),
            Err(error) => Err(error),
        };
        let (body, failure) = match result {
            Ok(body) => (body, None),
            Err(error) => {
                let (status, error_type, label) = classify(&error);
                (
                    Body::new(Role::Tool, text::cap(format!("{label}: {error}."), OUTPUT_CAP)),
                    Some((status, error_type)),
                )
            }
        };
        let message =
            seat.fill(shared, span.place(), Body { call_id: Some(self.call.id.clone()), ..body });
        span.output(message.id);
        match failure {
            None => span.end(SpanStatus::Ok),
            Some((status, error_type)) => {
                span.fail(status, error_type, text::summarise(&message.body.text, 300))
            }
        }
        message
    }
}

async fn run_tool(agent: &Agent, tool: Arc<dyn Tool>, arguments: Value) -> Result<Body, ToolError> {
    let running = async {
        let _thread = agent.shared().tool_threads.acquire().await;
        let deadline = Instant::now() + TOOL_TIMEOUT;
        timeout(TOOL_TIMEOUT, spawn_blocking(move || tool.run(arguments, deadline))).await
    };
    let in_time = agent.leash.guard(running).await.map_err(|_| ToolError::Cancelled)?;
    let finished = in_time.map_err(|_| ToolError::TimedOut)?;
    let mut output = finished.map_err(|_| ToolError::Failed("the tool crashed".into()))??;
    // Before the cap, which could leave half a key.
    agent.shared().secrets.redact(&mut output.text);
    Ok(Body { text: text::cap(output.text, OUTPUT_CAP), ..output })
}

/// The span's status and `error.type`, and how the result begins.
fn classify(error: &ToolError) -> (SpanStatus, &'static str, &'static str) {
    match error {
        ToolError::Arguments(_) => {
            (SpanStatus::Error, "invalid_arguments", "Error in the arguments")
        }
        ToolError::Denied(_) => (SpanStatus::Denied, "denied", "Error, denied"),
        ToolError::Failed(_) => (SpanStatus::Error, "tool_error", "Error"),
        ToolError::Unknown(_) => (SpanStatus::Error, "unknown_tool", "Error"),
        ToolError::TimedOut => (SpanStatus::Error, "timeout", "Error"),
        ToolError::Cancelled => (SpanStatus::Cancelled, "cancelled", "Error"),
    }
}

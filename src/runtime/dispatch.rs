//! `delegate_task`: starting a helper, and waiting for it if the call asks for that.

use std::{sync::Arc, time::Duration};

use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    agent::{Agent, Tally},
    brief::Brief,
    helper::{self, Helper, Launch},
    history::{History, Seat},
    prompts,
};
use crate::{
    store::Line,
    telemetry::Place,
    tools::{self, ToolError},
    types::{Body, HelperSummary, MessageId, OtelKind, Role, RunStatus, Usage},
};

#[derive(Deserialize)]
struct Arguments {
    task: String,
    #[serde(default)]
    context: String,
    #[serde(default)]
    agent: String,
    tools: Option<Vec<String>>,
    background: Option<bool>,
    result_schema: Option<Value>,
}

/// A dispatch that the dispatcher's rights allow.
pub struct Dispatch {
    pub background: bool,
    task: String,
    brief: Arc<Brief>,
}

impl Dispatch {
    pub fn admit(dispatcher: &Agent, arguments: Value) -> Result<Self, ToolError> {
        let Arguments { task, context, agent, tools, background, result_schema } =
            tools::parse_arguments(arguments)?;
        if task.trim().is_empty() {
            return Err(ToolError::Arguments("task is empty".into()));
        }
        // Models fill in empty values for what they mean to leave out. A program means what it says.
        let is_order =
            dispatcher.helper.is_none() && !dispatcher.request.terms.opening.orders.is_empty();
        let tools = tools.as_ref().filter(|it| is_order || !it.is_empty());
        let agent = Some(agent.trim()).filter(|it| !it.is_empty());
        let brief = Arc::new(dispatcher.brief.for_helper(
            dispatcher.shared(),
            agent,
            tools,
            result_schema.as_ref(),
        )?);
        let task =
            if context.trim().is_empty() { task } else { format!("{task}\n\nContext:\n{context}") };
        Ok(Self { background: background.unwrap_or(true), task, brief })
    }

    /// Starts the helper under the tool span at `place`.
    pub fn start(
        self,
        dispatcher: &Agent,
        place: &Place,
        call: (MessageId, String),
    ) -> Result<Arc<Helper>, ToolError> {
        let (Self { background, task, brief }, request) = (self, &dispatcher.request);
        if let Some(helper) = request
            .original
            .get()
            .and_then(|it| it.recall_helper(dispatcher, place, call.clone(), &task, &brief))
        {
            return Ok(helper);
        }
        let (shared, number) =
            (&request.shared, request.budget.take_helper().map_err(ToolError::Exhausted)?);
        let system = Seat::root(shared);
        let first = system.next(shared);
        Ok(shared.recorder.together(|| {
            let span = helper::span(request, &brief, place, &task)
                .otel_kind(if background { OtelKind::Consumer } else { OtelKind::Internal })
                .helper(number, None)
                .input(first.id)
                .start();
            let system =
                system.fill(shared, span.place().ids(), brief.system_message(&shared.config));
            let mut history = History::of(
                shared,
                Some(Line::Helper(span.id())),
                &brief,
                std::slice::from_ref(&system),
            );
            history.adopt(&first.fill(shared, place.ids(), Body::new(Role::User, &task)));

            let (agent, status, usage) = (brief.name.clone(), RunStatus::Queued, Usage::default());
            let summary =
                HelperSummary { id: span.id(), number, agent, task, status, iterations: 0, usage };
            let helper = Helper::enlist(request, summary, dispatcher.helper.clone(), call);
            request.emit(Some(&helper), &helper.task, brief.dispatched());
            dispatcher.team.put(&helper, None);
            let launch = Launch {
                request: request.clone(),
                helper: helper.clone(),
                brief,
                span,
                history,
                unfinished: None,
                tally: Tally::default(),
                used: Duration::ZERO,
                own_team: Arc::default(),
                reports_to: dispatcher.team.clone(),
            };
            launch.start();
            helper
        }))
    }
}

/// The result of a call that waits for its helper: the helper's report, unless the user speaks first.
pub async fn await_result(dispatcher: &Agent, helper: &Helper, bytes: Option<usize>) -> Body {
    tokio::select! {
        biased;
        () = helper.done.cancelled() => {}
        () = dispatcher.new_message() => {}
    }
    let chars = dispatcher.shared().config.helpers.max_output_chars.get();
    dispatcher
        .team
        .take(helper)
        .map_or_else(|| receipt(helper), |report| report.body(Role::Tool, "", chars, bytes))
}

/// The result of a call whose helper goes on in the background.
pub fn receipt(helper: &Helper) -> Body {
    let receipt =
        json!({"id": helper.id, "status": RunStatus::Running, "note": prompts::DISPATCHED});
    Body::framed(Role::Tool, &receipt.to_string())
}

//! Helpers that a program dispatches itself.

use anyhow::{Context, Result, ensure};
use schemars::JsonSchema;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::Conversation;
use crate::{
    runtime::{Opening, Outcome, unfenced},
    store::Reader,
    tools::schema_of,
    types::{Message, RunStatus, SpanId, TraceId},
};

/// What a helper is to do. It passes the same gate as a model's `delegate_task`.
#[derive(Clone, Debug, Serialize)]
#[must_use]
pub struct Task {
    task: String,
    agent: Option<String>,
    tools: Option<Vec<String>>,
    result_schema: Option<Value>,
    background: bool,
}

/// How a task ended.
#[derive(Clone, Debug)]
pub struct TaskResult {
    pub trace_id: TraceId,
    /// `None` if the dispatch was refused.
    pub helper: Option<SpanId>,
    pub status: RunStatus,
    /// Whole, however long. If it did not complete, what it had said by then.
    pub answer: String,
    pub error: Option<String>,
}

impl Task {
    pub fn new(task: impl Into<String>) -> Self {
        Self { task: task.into(), agent: None, tools: None, result_schema: None, background: false }
    }

    /// The profile to run it with.
    pub fn agent(self, name: &str) -> Self {
        Self { agent: Some(name.into()), ..self }
    }

    /// The only tools that its helper gets. If its profile lists tools, these must be among them.
    pub fn tools(self, names: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { tools: Some(names.into_iter().map(Into::into).collect()), ..self }
    }

    /// Its answer must be JSON for this type. [`TaskResult::parse`] then reads it.
    pub fn returning<T: JsonSchema>(self) -> Self {
        self.result_schema(schema_of::<T>())
    }

    /// Its answer must fit this JSON Schema. The helper is told of any fault, and tries twice more.
    pub fn result_schema(self, schema: Value) -> Self {
        Self { result_schema: Some(schema), ..self }
    }
}

impl TaskResult {
    /// The answer of a helper that completed, from JSON.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T> {
        let reason = self.error.as_deref().unwrap_or_default();
        ensure!(self.status == RunStatus::Completed, "the task ended as {}: {reason}", self.status);
        serde_json::from_str(unfenced(&self.answer)).context("the answer is not JSON of this type")
    }
}

pub async fn dispatch(conversation: &Conversation, tasks: Vec<Task>) -> Result<Vec<TaskResult>> {
    if tasks.is_empty() {
        return Ok(Vec::new());
    }
    let orders = tasks.iter().map(serde_json::to_string).collect::<Result<_, _>>()?;
    let text =
        format!("Have helpers do {} tasks, the first of which is: {}", tasks.len(), tasks[0].task);
    let text = if tasks.len() == 1 { &tasks[0].task } else { &text };
    let outcome = conversation.start(text, Opening { orders, ..Opening::default() }).await?;
    let outcome = outcome.completed().await?;
    let read = move |reader: &Reader| {
        outcome.results.iter().map(|it| result(reader, &outcome, it)).collect()
    };
    conversation.spanloom.runtime.store().read(read).await
}

/// `reported` is what the history has of it, which may be cut.
fn result(reader: &Reader, outcome: &Outcome, reported: &Message) -> Result<TaskResult> {
    // A message that was sent meanwhile has moved the helper to the background, and left a receipt.
    let in_receipt = || reported.body.text.parse::<Value>().ok()?["id"].as_str()?.parse().ok();
    let (trace_id, Some(helper)) = (outcome.trace_id, reported.body.reports.or_else(in_receipt))
    else {
        let (status, error) = (RunStatus::Failed, Some(reported.body.text.clone()));
        return Ok(TaskResult {
            trace_id: outcome.trace_id,
            helper: None,
            status,
            answer: String::new(),
            error,
        });
    };
    let span = reader.span(trace_id, helper)?;
    Ok(TaskResult {
        trace_id,
        helper: Some(helper),
        status: span.outcome.unwrap_or(RunStatus::Running),
        answer: reader.message(span.output)?.map_or_default(|answer| answer.body.text),
        error: span.error,
    })
}

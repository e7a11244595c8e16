//! What a request reports while it runs, and when it ends.

use std::time::Duration;

use serde::Serialize;

use crate::types::{ConversationId, HelperSummary, RunStatus, TraceId, Usage};

/// Receives progress, from any thread. It must return quickly.
pub type Observer = Box<dyn Fn(Progress<'_>) + Send + Sync>;

pub struct Progress<'a> {
    /// The helper's number in its request, from 1. `None` for the main agent.
    pub helper: Option<u32>,
    /// The main agent is in a follow-up turn, whose iterations count from 1 again.
    pub follow_up: bool,
    pub iteration: u32,
    /// What this agent has used so far.
    pub usage: Usage,
    pub event: Event<'a>,
}

pub enum Event<'a> {
    Dispatched {
        task: &'a str,
    },
    CallingModel,
    CallingTool {
        name: &'a str,
        summary: &'a str,
    },
    Retrying {
        error: &'a str,
        delay: Duration,
    },
    AwaitingHelpers,
    Warning(&'a str),
    /// The main agent ended a turn with these words, and a follow-up will come.
    Interim(&'a str),
    /// A helper is done.
    Ended {
        status: RunStatus,
        error: Option<&'a str>,
    },
}

/// How a request ended: what `spanloom run --json` prints.
#[derive(Debug, Serialize)]
pub struct Outcome {
    pub trace_id: TraceId,
    pub conversation_id: ConversationId,
    pub status: RunStatus,
    pub answer: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<&'static str>,
    pub usage: Usage,
    /// Of all depths, in the order they were dispatched.
    pub helpers: Vec<HelperSummary>,
}

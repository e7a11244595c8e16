//! A conversation as its user sees it: from the store, with what is happening now laid over it.

use std::collections::HashMap;

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::Runtime;
use crate::{
    store::Reader,
    types::{ConversationId, Event, HelperSummary, Role, RunStatus, SpanId, TraceId, Usage, What},
};

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ConversationView {
    pub id: ConversationId,
    pub messages: Vec<ChatMessage>,
    /// Of all requests and depths, in the order they were dispatched.
    pub helpers: Vec<HelperView>,
    pub requests: Vec<RequestView>,
    /// Events from this id on are news: send it as `Last-Event-ID`.
    pub last_event_id: i64,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct ChatMessage {
    /// `user`, `assistant` or `helper`.
    pub role: Role,
    pub text: String,
    pub trace_id: TraceId,
    /// The helper whose result it is.
    pub helper: Option<SpanId>,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct HelperView {
    #[serde(flatten)]
    pub summary: HelperSummary,
    pub trace_id: TraceId,
    /// What it is doing now.
    pub step: Option<String>,
    pub max_iterations: u32,
    /// Null if only its request has a limit.
    pub max_tokens: Option<u64>,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct RequestView {
    pub trace_id: TraceId,
    pub status: RunStatus,
    pub error: Option<String>,
}

impl Runtime {
    pub async fn conversation(&self, id: ConversationId) -> Result<ConversationView> {
        let live = self.helpers(id);
        // A record that cannot be written can still be read.
        let _ = self.commit().await;
        let mut view = self.store().read(move |reader| stored(reader, id)).await?;
        let mut live: HashMap<SpanId, _> = live.into_iter().map(|it| (it.0.id, it)).collect();
        for helper in view.helpers.iter_mut().filter(|it| it.summary.status == RunStatus::Running) {
            live.remove(&helper.summary.id)
                .into_iter()
                .for_each(|live| (helper.summary, helper.step) = live);
        }
        Ok(view)
    }

    /// The helpers of a conversation's requests that this process is running, each with what it is doing.
    pub fn helpers(&self, id: ConversationId) -> Vec<(HelperSummary, Option<String>)> {
        let requests = self.0.conversations.get(id).map_or_default(|it| it.requests());
        let of_request = requests.iter().flat_map(|request| {
            request.helpers().into_iter().map(|helper| {
                let step = helper.standing().step.clone();
                (helper.summary(), step)
            })
        });
        of_request.collect()
    }
}

fn stored(reader: &Reader, id: ConversationId) -> Result<ConversationView> {
    let mut view = ConversationView {
        id,
        messages: Vec::new(),
        helpers: Vec::new(),
        requests: Vec::new(),
        last_event_id: 0,
    };
    for Event { id, trace_id, helper, helper_number, text, what } in reader.events(id, 0)? {
        view.last_event_id = id.unwrap_or_default();
        let request = view.requests.iter_mut().rfind(|request| request.trace_id == trace_id);
        match (what, helper.zip(helper_number), request) {
            (What::Message { role }, _, request) => {
                if request.is_none() {
                    view.requests.push(RequestView {
                        trace_id,
                        status: reader.trace(trace_id)?.status,
                        error: None,
                    });
                }
                view.messages.push(ChatMessage { role, text, trace_id, helper });
            }
            // Until it ends, a helper stands as its request does: running, or interrupted.
            (
                What::Dispatched { agent, max_iterations, max_tokens },
                Some((id, number)),
                Some(&mut RequestView { status, .. }),
            ) => {
                let summary = HelperSummary {
                    id,
                    number,
                    agent,
                    task: text,
                    status,
                    iterations: 0,
                    usage: Usage::default(),
                };
                view.helpers.push(HelperView {
                    summary,
                    trace_id,
                    step: None,
                    max_iterations,
                    max_tokens,
                });
            }
            (What::Ended { status, iterations, usage }, Some((id, _)), _) => {
                if let Some(HelperView { summary, .. }) =
                    view.helpers.iter_mut().rfind(|it| it.summary.id == id)
                {
                    (summary.status, summary.iterations, summary.usage) =
                        (status, iterations, usage);
                }
            }
            (What::Finished { .. }, _, Some(request)) => {
                request.error = Some(text).filter(|it| !it.is_empty())
            }
            _ => {}
        }
    }
    Ok(view)
}

//! One tool call that the gate has judged: its approval, its run and its record.
//! A call that is refused gets a span and a result like any other.

use std::{sync::Arc, time::Duration};

use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::{
    agent::Agent,
    approvals::{self, Caller},
    catalog::Entry,
    command, control,
    dispatch::{self, Dispatch},
    handoff::Handoff,
    history::Seat,
    outside, paging, reads,
    request::{Deed, Denial},
    unfinished::Earlier,
    writes,
};
use crate::{
    config::Permission,
    telemetry::{Place, Span, names},
    tools::{Edit, Prepared, Tool, ToolError, mcp::Remote},
    types::{
        Body, Kind, Message, OtelKind, Role, SpanId, SpanStatus, TOOL_SPAN, ToolCall, What, text,
    },
};

/// Characters of an error, which may quote the arguments.
const LONGEST_ERROR: usize = 2000;

pub struct Call<'a> {
    pub asked: &'a ToolCall,
    pub reply: &'a Message,
    pub summary: String,
    pub repairs: Vec<&'static str>,
    pub verdict: Result<Cleared, ToolError>,
    pub earlier: Option<Box<Earlier>>,
    /// Each is cancelled when a call that must come before it has ended.
    pub after: Vec<CancellationToken>,
    pub ended: Option<DropGuard>,
}

/// A call that the policy does not deny.
pub struct Cleared {
    pub tool: Arc<Entry>,
    pub action: Action,
    pub arguments: Value,
    pub permission: Permission,
}

pub enum Action {
    Read(&'static dyn Tool),
    Edit(Arc<dyn Edit>),
    Shell(String),
    SearchNotes,
    ReadNote(String),
    Mcp(Remote),
    Custom(Prepared, Duration),
    Handoff(Handoff),
    WebFetch(Box<Url>),
    WebSearch,
    Dispatch(Dispatch),
    ListHelpers,
    WaitHelpers,
    CancelHelper,
    ReadResult,
}

impl Call<'_> {
    /// Whether it may wait for helpers or for the operator, which no agent does on its clock.
    pub fn may_wait(&self, agent: &Agent) -> bool {
        self.verdict.as_ref().is_ok_and(|cleared| match &cleared.action {
            Action::Dispatch(dispatch) if !dispatch.background => true,
            Action::WaitHelpers => true,
            // What it needs is known only once it has run.
            Action::Shell(_)
                if cleared.tool.policy.has_patterns() || !agent.shared().shell.is_confined() =>
            {
                approvals::will_ask(agent, &cleared.tool, Permission::Ask)
            }
            _ => approvals::will_ask(agent, &cleared.tool, cleared.permission),
        })
    }

    /// Runs the call, or records its refusal, and returns its result in `seat`.
    pub async fn run(mut self, agent: &Agent, iteration: &Place, seat: Seat) -> Arc<Message> {
        let shared = agent.shared();
        if let Some(result) = self.earlier.as_mut().and_then(|earlier| earlier.result.take()) {
            self.await_turn().await;
            agent.history.note_files(&result.body.files);
            return seat.fill(shared, result.producer(), result.body);
        }
        // A span's name is exported even when content is not, and a model can write anything here.
        let is_name = |name: &&str| {
            name.len() <= 64 && name.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c))
        };
        let name = Some(self.asked.name.as_str()).filter(is_name).unwrap_or("unnamed");
        agent.report_step(format!("{name} {}", self.summary).trim_end(), true);
        let span = self.start_span(agent, iteration, name);

        self.await_turn().await;
        agent.shared().go_ahead().await;
        let shortfall = self.earlier.as_deref().and_then(Earlier::shortfall);
        shortfall.into_iter().for_each(|shortfall| agent.emit(shortfall, What::Warning));
        let result = match self.earlier.as_deref().and_then(Earlier::effect) {
            Some(effect) => effect.inspect(|body| agent.history.note_files(&body.files)),
            None => self.perform(agent, &span).await,
        };
        let (body, failure) = match result {
            Ok(body) => (body, None),
            Err(error) => {
                let (status, error_type, label) = classify(&error);
                let words = text::cap(
                    format!("{label}: {}.", error.to_string().trim_end_matches(['.', '\n'])),
                    LONGEST_ERROR,
                );
                let mut body = Body::new(Role::Tool, &words);
                match error {
                    ToolError::Gone(_, file) => body.files.push(file),
                    ToolError::Discarded(_, output) if !output.is_empty() => {
                        body.text += &format!(" Its output:\n{output}");
                        body = self.fit(agent, span.place(), body);
                    }
                    _ => {}
                }
                (body, Some((status, error_type, words)))
            }
        };
        shared.recorder.together(|| {
            if body.is_cut() && body.reports.is_none() {
                span.event(names::OUTPUT_CUT, "the model was given only part of the result");
            }
            let body = Body { call_id: Some(self.asked.id.clone()), ..body };
            let message = seat.fill(shared, span.place().ids(), body);
            span.output(message.id);
            let Some((status, error_type, mut words)) = failure else {
                span.end(SpanStatus::Ok);
                return message;
            };
            shared.secrets.redact(&mut words);
            let reason = text::summarise(&words, 300);
            if status == SpanStatus::Denied {
                let helper = agent.helper.as_ref().map(|helper| helper.id);
                let denial = Denial::new(helper, name, self.summary, &reason);
                agent.emit(format!("{name} {}: {}", denial.target, denial.reason), What::Denied);
                agent.request.log().deeds.push((agent.helper.clone(), Deed::Denied(denial)));
            }
            span.fail(status, error_type, reason);
            message
        })
    }

    async fn await_turn(&self) {
        for after in &self.after {
            after.cancelled().await;
        }
    }

    fn start_span(&self, agent: &Agent, iteration: &Place, name: &str) -> Span {
        let in_background = matches!(&self.verdict, Ok(Cleared { action: Action::Dispatch(it), .. }) if it.background);
        let span = agent
            .shared()
            .telemetry
            .span(Kind::Tool, format!("{TOOL_SPAN}{name}"), Some(iteration))
            .otel_kind(if in_background { OtelKind::Producer } else { OtelKind::Internal })
            .input(self.reply.id)
            .with(names::OPERATION, "execute_tool")
            .with(names::TOOL_NAME, name.to_owned())
            .with(names::TOOL_TYPE, "function")
            .with(names::TOOL_CALL_ID, self.asked.id.clone())
            .with(names::SUMMARY, self.summary.clone())
            .with_some(names::RESUMED, self.earlier.as_ref().map(|_| true))
            .start();
        self.earlier.iter().for_each(|earlier| span.link(&earlier.place));
        self.repairs.iter().for_each(|repair| span.event(names::REPAIR, *repair));
        span
    }

    async fn perform(&mut self, agent: &Agent, span: &Span) -> Result<Body, ToolError> {
        let Cleared { tool, action, arguments, permission } =
            std::mem::replace(&mut self.verdict, Err(ToolError::Cancelled))?;
        let call = (self.reply.id, self.asked.id.as_str());
        let caller = Caller { agent, span, tool: &tool, call, arguments: &arguments };
        if let Some(original) = agent
            .request
            .original
            .get()
            .filter(|_| tool.job.is_a_right() && !matches!(action, Action::Dispatch(_)))
            && let Some(result) =
                Box::pin(original.recall(&caller, &self.asked.arguments, &self.summary)).await?
        {
            return Ok(result);
        }
        // A change asks by itself, when it can show what it would do. An approval that it had before
        // a crash was for things as they were then.
        let was_approved = self.earlier.as_ref().is_some_and(|earlier| earlier.is_approved);
        if permission == Permission::Ask && !tool.job.changes_things() && !was_approved {
            caller.consent(permission, None).await?;
        }

        let (is_approved, page) =
            (permission == Permission::Ask, agent.history.tool_page(self.reply.body.calls.len()));
        let result = match action {
            Action::Read(reader) => {
                Box::pin(reads::files(agent, &tool, reader, arguments, is_approved, page)).await
            }
            Action::SearchNotes => {
                Box::pin(reads::search_notes(agent, &tool, arguments, is_approved)).await
            }
            Action::ReadNote(title) => Box::pin(reads::note(agent, title)).await,
            Action::Edit(edit) => Box::pin(writes::edit(&caller, edit, permission)).await,
            Action::Shell(line) => Box::pin(command::run(&caller, line, permission)).await,
            Action::WebFetch(url) => Box::pin(outside::fetch(agent, &tool, *url)).await,
            Action::WebSearch => Box::pin(outside::search(&caller)).await,
            Action::Mcp(remote) => Box::pin(outside::mcp(&caller, &remote, permission)).await,
            Action::Custom(call, timeout) => {
                Box::pin(outside::custom(&caller, call, timeout, permission)).await
            }
            Action::Handoff(handoff) => Ok(handoff.receipt(span)),
            Action::ListHelpers => Ok(control::list(agent)),
            Action::WaitHelpers => Box::pin(control::wait(agent, arguments)).await,
            Action::CancelHelper => Box::pin(control::cancel(agent, arguments)).await,
            Action::ReadResult => {
                return Box::pin(paging::read_result(agent, arguments, page)).await;
            }
            Action::Dispatch(dispatch) => {
                drop(arguments);
                return self.dispatch(agent, span.place(), dispatch).await;
            }
        };
        Ok(self.fit(agent, span.place(), result?))
    }

    async fn dispatch(
        &self,
        agent: &Agent,
        place: &Place,
        dispatch: Dispatch,
    ) -> Result<Body, ToolError> {
        let (in_background, call_id) = (dispatch.background, &self.asked.id);
        // A dispatch that a crash interrupted has its helper already.
        let earlier =
            self.earlier.as_ref().and_then(|_| agent.team.dispatched_by(self.reply.id, call_id));
        let helper = earlier
            .map_or_else(|| dispatch.start(agent, place, (self.reply.id, call_id.clone())), Ok)?;
        Ok(match in_background {
            true => dispatch::receipt(&helper),
            false => {
                dispatch::await_result(
                    agent,
                    &helper,
                    agent.history.page(self.reply.body.calls.len()),
                )
                .await
            }
        })
    }

    fn fit(&self, agent: &Agent, place: &Place, mut result: Body) -> Body {
        // Before the cut, which could leave half a key.
        agent.shared().secrets.redact(&mut result.text);
        paging::fit(
            agent.shared(),
            place,
            result,
            agent.history.tool_page(self.reply.body.calls.len()),
        )
    }
}

impl Denial {
    /// `result` is the start of the call's result, as its span keeps it.
    pub fn new(helper: Option<SpanId>, tool: &str, target: String, result: &str) -> Self {
        let reason = result.trim_start_matches(DENIED).trim_start_matches(": ").into();
        Self { helper, tool: tool.into(), target, reason }
    }
}

const DENIED: &str = "Error, denied";

/// The span's status and `error.type`, and how the result begins.
fn classify(error: &ToolError) -> (SpanStatus, &'static str, &'static str) {
    match error {
        ToolError::Discarded(cause, _) => classify(cause),
        ToolError::Arguments(_) => {
            (SpanStatus::Error, names::INVALID_ARGUMENTS, "Error in the arguments")
        }
        ToolError::Denied(_) | ToolError::Gone(..) => (SpanStatus::Denied, "denied", DENIED),
        ToolError::Exhausted(_) => (SpanStatus::Denied, names::BUDGET_EXHAUSTED, DENIED),
        ToolError::Failed(_) => (SpanStatus::Error, "tool_error", "Error"),
        ToolError::Unknown(_) => (SpanStatus::Error, names::UNKNOWN_TOOL, "Error"),
        ToolError::Overran(_) => (SpanStatus::Error, names::TIMEOUT, "Error"),
        ToolError::Cancelled => (SpanStatus::Cancelled, "cancelled", "Error"),
        ToolError::OutcomeUnknown => (SpanStatus::Error, "outcome_unknown", "Error"),
    }
}

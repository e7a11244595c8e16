//! One tool call that the gate has judged: its approval, its run and its record.
//! A call that is refused gets a span and a result like any other.

use std::sync::Arc;

use serde_json::Value;
use tokio_util::sync::{CancellationToken, DropGuard};
use url::Url;

use super::{
    agent::Agent,
    approvals::{self, Question},
    catalog::Entry,
    control,
    dispatch::{self, Dispatch},
    files,
    history::Seat,
    paging,
    request::{Deed, Denial},
    unfinished::Earlier,
    web,
};
use crate::{
    config::Permission,
    telemetry::{Place, Span, names},
    tools::{Edit, Tool, ToolError},
    types::{Body, FileVersion, Kind, Message, OtelKind, Role, SpanId, SpanStatus, ToolCall, text},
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
    /// Cancelled when the call before it on the same file has ended.
    pub after: Option<CancellationToken>,
    pub ended: Option<DropGuard>,
}

/// A call that the policy does not deny.
pub struct Cleared {
    pub tool: &'static Entry,
    pub action: Action,
    pub arguments: Value,
    pub permission: Permission,
}

pub enum Action {
    Read(&'static dyn Tool),
    Edit(Arc<Edit>),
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
            _ => {
                cleared.needs_approval(agent)
                    && approvals::standing(agent, cleared.tool.name()).is_none()
            }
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
        let result = match self.earlier.as_deref().and_then(Earlier::effect) {
            Some(effect) => effect.inspect(|body| agent.history.note_files(&body.files)),
            None => self.perform(agent, &span).await,
        };
        let (body, failure) = match result {
            Ok(body) => (body, None),
            Err(error) => {
                let (status, error_type, label) = classify(&error);
                let words = text::cap(format!("{label}: {error}."), LONGEST_ERROR);
                let files =
                    if let ToolError::Gone(_, file) = error { vec![file] } else { Vec::new() };
                (Body { files, ..Body::new(Role::Tool, words) }, Some((status, error_type)))
            }
        };
        shared.recorder.together(|| {
            let body = Body { call_id: Some(self.asked.id.clone()), ..body };
            let message = seat.fill(shared, span.place().ids(), body);
            span.output(message.id);
            let Some((status, error_type)) = failure else {
                span.end(SpanStatus::Ok);
                return message;
            };
            let reason = text::summarise(&message.body.text, 300);
            if status == SpanStatus::Denied {
                let helper = agent.helper.as_ref().map(|helper| helper.id);
                let denial = Denial::new(helper, name, self.summary, &reason);
                agent.request.log().deeds.push((agent.helper.clone(), Deed::Denied(denial)));
            }
            span.fail(status, error_type, reason);
            message
        })
    }

    async fn await_turn(&self) {
        if let Some(after) = &self.after {
            after.cancelled().await;
        }
    }

    fn start_span(&self, agent: &Agent, iteration: &Place, name: &str) -> Span {
        let in_background = matches!(&self.verdict, Ok(Cleared { action: Action::Dispatch(it), .. }) if it.background);
        let span = agent
            .shared()
            .telemetry
            .span(Kind::Tool, format!("execute_tool {name}"), Some(iteration))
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
        let cleared = std::mem::replace(&mut self.verdict, Err(ToolError::Cancelled))?;
        // An edit was approved for the file as it was before the crash, so it is asked for again.
        let earlier = self.earlier.as_ref().filter(|_| !matches!(cleared.action, Action::Edit(_)));
        let (mut approval, mut previewed) = (earlier.and_then(|it| it.approval), None);
        if cleared.needs_approval(agent) && approval.is_none() {
            let (id, version) = Box::pin(self.get_approval(agent, span.place(), &cleared)).await?;
            (approval, previewed) = (Some(id), version);
        } else if cleared.permission == Permission::Ask && approval.is_none() {
            span.set(names::DECIDER, "--allow");
        }

        let (Cleared { tool, action, arguments, permission }, count) =
            (cleared, self.reply.body.calls.len());
        let (shared, page) = (agent.shared(), agent.history.tool_page(count));
        let mut result = match action {
            Action::Read(reader) => {
                Box::pin(files::read(agent, tool, reader, arguments, permission, page)).await?
            }
            Action::Edit(edit) => {
                Box::pin(files::edit(agent, span.place(), tool, edit, approval, previewed)).await?
            }
            Action::WebFetch(url) => Box::pin(web::fetch(agent, tool, *url)).await?,
            Action::WebSearch => Box::pin(web::search(agent, arguments)).await?,
            Action::ListHelpers => control::list(agent),
            Action::WaitHelpers => Box::pin(control::wait(agent, arguments)).await?,
            Action::CancelHelper => Box::pin(control::cancel(agent, arguments)).await?,
            Action::ReadResult => {
                return Box::pin(paging::read_result(agent, arguments, page)).await;
            }
            Action::Dispatch(dispatch) => {
                drop(arguments);
                let (in_background, call_id) = (dispatch.background, &self.asked.id);
                // A dispatch that a crash interrupted has its helper already.
                let helper = match self
                    .earlier
                    .as_ref()
                    .and_then(|_| agent.team.dispatched_by(self.reply.id, call_id))
                {
                    Some(helper) => helper,
                    None => {
                        dispatch.start(agent, span.place(), (self.reply.id, call_id.clone()))?
                    }
                };
                return Ok(match in_background {
                    true => dispatch::receipt(&helper),
                    false => {
                        dispatch::await_result(agent, &helper, agent.history.page(count)).await
                    }
                });
            }
        };
        // Before the cut, which could leave half a key.
        shared.secrets.redact(&mut result.text);
        Ok(paging::fit(shared, span.place(), result, page))
    }

    /// The approval's span, and the version of the file that the operator was shown a change to.
    async fn get_approval(
        &self,
        agent: &Agent,
        place: &Place,
        cleared: &Cleared,
    ) -> Result<(SpanId, Option<FileVersion>), ToolError> {
        let tool = cleared.tool.name();
        let (preview, version) = match &cleared.action {
            Action::Edit(edit) if approvals::standing(agent, tool).is_none() => {
                Some(files::preview(agent, edit.clone()).await?).unzip()
            }
            _ => (None, None),
        };
        let call = (self.reply.id, self.asked.id.as_str());
        let question = Question { tool, call, arguments: &cleared.arguments, preview };
        Ok((approvals::ask(agent, place, question).await?, version))
    }
}

impl Cleared {
    fn needs_approval(&self, agent: &Agent) -> bool {
        self.permission == Permission::Ask && !agent.request.terms.allows(self.tool)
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
        ToolError::Arguments(_) => {
            (SpanStatus::Error, "invalid_arguments", "Error in the arguments")
        }
        ToolError::Denied(_) | ToolError::Gone(..) => (SpanStatus::Denied, "denied", DENIED),
        ToolError::Failed(_) => (SpanStatus::Error, "tool_error", "Error"),
        ToolError::Unknown(_) => (SpanStatus::Error, "unknown_tool", "Error"),
        ToolError::TimedOut => (SpanStatus::Error, "timeout", "Error"),
        ToolError::Cancelled => (SpanStatus::Cancelled, "cancelled", "Error"),
        ToolError::OutcomeUnknown => (SpanStatus::Error, "outcome_unknown", "Error"),
    }
}

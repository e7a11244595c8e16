//! A request from the user's message to its end: a first turn, then a follow-up whenever helpers
//! have reported.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::{FutureExt, future::BoxFuture};
use serde::Serialize;
use tokio::{sync::oneshot, task::spawn_blocking};

use super::{
    Shared,
    agent::{Pause, Tally},
    brief::Brief,
    conversation::Waiting,
    fork::Stages,
    history::Seat,
    leash::{self, Stop},
    request::{Deed, Denial, Request, Spent, Terms},
    slots::Slot,
    team::Team,
    turn,
};
use crate::{
    store::Entry,
    telemetry::{Place, Span, SpanBuilder, names, values},
    types::{
        Body, ConversationId, HelperSummary, Kind, Message, Origin, REQUEST_SPAN, Role, RunStatus,
        SetupError, TraceId, Usage, What, text,
    },
};

/// A request that is under way.
pub struct Started {
    pub trace_id: TraceId,
    pub(super) outcome: oneshot::Receiver<Outcome>,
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
    pub warnings: Vec<String>,
    pub usage: Usage,
    /// Of all depths, in the order they were dispatched.
    pub helpers: Vec<HelperSummary>,
    /// The tool calls that were refused, at any depth.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub denials: Vec<Denial>,
    /// Those of the dispatches that the request was opened with, in their order.
    #[serde(skip)]
    pub(crate) results: Vec<Arc<Message>>,
}

pub struct Course {
    pub request: Arc<Request>,
    pub span: Span,
    pub brief: Arc<Brief>,
    /// The user's message, which its turn copies into the history.
    pub opening: Arc<Message>,
    pub tally: Tally,
    pub next: Next,
}

/// What the main agent's next turn is for.
pub enum Next {
    Begin(Waiting),
    /// To go on with the turn that a crash interrupted at this place.
    Continue(Place),
    /// To go on from a fork's step, once the helpers on the way to it have run again.
    Fork(Box<Stages>),
    /// To go on, with the next results if any are to come, after a turn that did not get to its answer.
    GoOn,
    Results,
    /// There is none: the last one failed.
    End(Stop),
}

impl Next {
    /// A failure of the main agent's model does not take the helpers' work with it.
    pub fn after(stop: Stop, team: &Team) -> Self {
        if stop.status == RunStatus::Failed && !team.is_empty() {
            Self::GoOn
        } else {
            Self::End(stop)
        }
    }
}

impl Started {
    /// Waits until the request is over and its record committed.
    pub async fn outcome(self) -> Result<Outcome> {
        Ok(self.outcome.await?)
    }
}

/// Records a user's message and starts its request.
pub async fn submit(
    shared: &Arc<Shared>,
    id: ConversationId,
    prompt: &str,
    terms: Terms,
) -> Result<Started> {
    if prompt.trim().is_empty() {
        return Err(SetupError("the prompt is empty.".into()).into());
    }

    let (workspace, warnings) = (shared.workspace.clone(), shared.connect().await);
    let brief = Brief::for_main(shared, shared.model.as_deref(), workspace.is_some())?;
    let (is_chore, holder) = (terms.origin == Origin::Chore, terms.opening.agent.as_deref());
    let brief = Arc::new(brief.for_request(shared, is_chore, holder)?);
    shared.recorder.check().await?;
    let conversation = shared.conversations.open(shared, id).await?;

    if conversation.state().is_fork {
        return Err(SetupError(format!(
            "conversation {id} is a fork's, whose writes were not made, so it cannot go on."
        ))
        .into());
    }
    // One request is one trace, so a caller's trace that has had its request gets a link instead.
    let (caller, store) = (terms.opening.parent.map(Place::at), shared.recorder.store().clone());
    let is_child = match caller.as_ref().map(Place::trace_id) {
        Some(trace_id) => spawn_blocking(move || store.claim_trace(trace_id)).await??,
        None => false,
    };
    let mut prompt = prompt.to_owned();
    shared.secrets.redact(&mut prompt);
    let (title, seat) = (text::summarise(&prompt, 200), Seat::root(shared));
    Ok(shared.recorder.together(|| {
        let parent = caller.as_ref().filter(|_| is_child);
        let span =
            span(shared, parent, &title, &terms, shared.model.as_deref()).input(seat.id).start();
        caller.iter().filter(|_| !is_child).for_each(|caller| span.link(caller));
        terms.opening.agent.iter().for_each(|name| conversation.pass_to(name, &shared.recorder));
        let trace_id = span.place().trace_id();
        shared.recorder.record(Entry::Request {
            trace_id,
            conversation_id: id,
            workspace: workspace.as_ref().map(|workspace| workspace.root().into()),
            origin: terms.origin,
            schedule: terms.schedule.clone(),
            fork_of: None,
        });
        let opening = seat.fill(shared, span.place().ids(), Body::new(Role::User, &prompt));
        let request = Request::new(
            shared,
            &conversation,
            (trace_id, title),
            terms,
            workspace,
            Spent::default(),
        );
        request.emit(None, prompt, What::Message { role: Role::User });
        let (next, tally) = (Next::Begin(conversation.announce_message()), Tally::default());
        Course { request, span, brief, opening, tally, next }.start(warnings)
    }))
}

/// A request's span, with all that a resume needs to run it on the same terms.
pub fn span<'a>(
    shared: &'a Shared,
    parent: Option<&'a Place>,
    title: &str,
    terms: &Terms,
    model: Option<&str>,
) -> SpanBuilder<'a> {
    shared
        .telemetry
        .span(Kind::Request, REQUEST_SPAN.into(), parent)
        .with(names::OPERATION, "invoke_workflow")
        .with(names::WORKFLOW_NAME, "request")
        .with(names::SUMMARY, title.to_owned())
        .with_some(
            names::ALLOW,
            (!terms.allow.is_empty()).then(|| values::strings(terms.allow.clone())),
        )
        .with_some(names::CHOSEN_MODEL, model.map(String::from))
        .with_some(names::USER_ID, terms.opening.user.id.clone())
        .with_some(names::USER_NAME, terms.opening.user.name.clone())
        .with_some(names::USER_EMAIL, terms.opening.user.email.clone())
}

impl Course {
    /// `warnings` are those of connecting to the MCP servers.
    pub fn start(mut self, warnings: Vec<String>) -> Started {
        let request = self.request.clone();
        warnings.iter().for_each(|warning| request.emit(None, warning, What::Warning));
        self.tally.warnings.extend(warnings);
        request.conversation.add(&request);
        // Queued here and not in the task, so that messages get their turns in the order they came.
        let is_urgent = matches!(self.next, Next::Begin(_) | Next::Continue(_) | Next::Fork(_));
        let floor = is_urgent.then(|| request.conversation.floor(true).boxed());
        let (done, outcome) = oneshot::channel();
        let trace_id = request.trace_id;
        request.shared.tasks.spawn(async move {
            let ending = self.take_turns(floor).await;
            self.finish(ending, done).await;
        });
        Started { trace_id, outcome }
    }

    async fn take_turns(
        &mut self,
        mut floor: Option<BoxFuture<'static, Slot>>,
    ) -> Result<(), Stop> {
        let request = self.request.clone();
        let (team, leash) = (&request.team, request.leash(request.cancel.clone(), None));
        loop {
            let awaits_results = match &self.next {
                Next::End(stop) => return Err(stop.clone()),
                Next::Begin(_) | Next::Continue(_) | Next::Fork(_) => false,
                Next::GoOn | Next::Results => leash.guard(team.due(self.wake_after())).await?,
            };
            if matches!(self.next, Next::Results) && !awaits_results {
                return Ok(());
            }
            let floor = floor.take().unwrap_or_else(|| request.conversation.floor(false).boxed());
            let _floor = leash.guard(floor).await?;
            // Another turn may have asked for these results meanwhile.
            if awaits_results && !team.has_results() {
                continue;
            }
            let iterations = self.tally.iterations;
            self.next = match Box::pin(turn::take(self)).await {
                Ok(Pause::Answered) if team.is_empty() => return Ok(()),
                Ok(Pause::Answered) => Next::Results,
                Ok(Pause::Yielded | Pause::HandedOff) => Next::GoOn,
                // A turn that cannot even begin would only fail again.
                Err(stop) if self.tally.iterations == iterations => return Err(stop),
                Err(stop) => match Next::after(stop.clone(), team) {
                    Next::End(stop) => return Err(stop),
                    next => {
                        let plan = "The main agent goes on when its helpers report.";
                        request.emit(None, format!("{} {plan}", stop.reason), What::Warning);
                        next
                    }
                },
            };
            request.emit(None, self.tally.answer(), What::Paused);
        }
    }

    /// `None` once half the iterations are gone, so that early follow-ups cannot use up the rest.
    fn wake_after(&self) -> Option<Duration> {
        let can_spare = self.tally.iterations < self.brief.max_iterations.most / 2;
        can_spare.then_some(self.request.shared.config.helpers.wake_after)
    }

    async fn finish(self, ending: Result<(), Stop>, done: oneshot::Sender<Outcome>) {
        let Self { request, span, brief, tally, next, .. } = self;
        drop(next);
        request.cancel.cancel();
        request.team.all_done().await;

        let (recorder, status) = (&request.shared.recorder, leash::status(&ending));
        let mut usage = request.helpers_usage();
        usage += tally.usage;
        let error = ending.as_ref().err().map(|stop| stop.reason.clone());
        request.conversation.remove(&request);
        // Queued before anyone hears of the end, so that the next message finds these results.
        let floor = (!request.team.is_empty()).then(|| request.conversation.floor(true));
        let place = span.place().clone();
        recorder.together(|| {
            tally.close(span, &ending);
            request.emit(None, error.clone().unwrap_or_default(), What::Finished { status, usage });
        });
        request.done.cancel();
        let mut outcome = Outcome {
            trace_id: request.trace_id,
            conversation_id: request.conversation.id,
            status,
            answer: tally.answer().into(),
            error,
            warnings: tally.warnings,
            usage,
            helpers: request.helpers().iter().map(|helper| helper.summary()).collect(),
            denials: denials(request.deeds(None)),
            results: tally.results,
        };
        if let Err(error) = recorder.flush().await {
            // The answer was paid for, so it is handed over even without its record.
            (outcome.status, outcome.error) = (RunStatus::Failed, Some(error.to_string()));
        }
        let _ = done.send(outcome);

        if let Some(floor) = floor {
            let _floor = floor.await;
            // Where the record fails, the next request says so.
            let _ = Box::pin(turn::leave_results(&request, &brief, &place)).await;
            let _ = recorder.flush().await;
        }
    }
}

pub fn denials(deeds: impl IntoIterator<Item = Deed>) -> Vec<Denial> {
    let denial = |deed: Deed| match deed {
        Deed::Denied(denial) => Some(denial),
        Deed::Wrote { .. } => None,
    };
    deeds.into_iter().filter_map(denial).collect()
}

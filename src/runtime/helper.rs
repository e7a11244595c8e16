//! A helper: how others see it, and its life from its first iteration to its report.

use std::{
    sync::{Arc, Mutex, MutexGuard, OnceLock},
    time::Duration,
};

use futures_util::{FutureExt, future::BoxFuture};
use tokio_util::sync::CancellationToken;

use super::{
    agent::{Agent, Tally},
    brief::Brief,
    history::History,
    leash::{self, Shift, Stop},
    prompts,
    report::Report,
    request::Request,
    team::Team,
    unfinished::Unfinished,
};
use crate::{
    telemetry::{Place, Span, SpanBuilder, names},
    types::{Body, HelperSummary, MessageId, Role, RunStatus, SpanId, Usage, What, text},
};

/// How often a helper is asked again for an answer that fits its schema.
const MOST_CORRECTIONS: u32 = 2;

pub struct Helper {
    pub id: SpanId,
    pub number: u32,
    pub agent: String,
    pub task: String,
    /// `None` for the main agent.
    pub dispatcher: Option<Arc<Helper>>,
    /// The reply, and the call in it, that dispatched this helper.
    pub reply: MessageId,
    pub call_id: String,
    pub cancel: CancellationToken,
    /// Cancelled once its report is in its dispatcher's team.
    pub done: CancellationToken,
    cancelled_by: OnceLock<&'static str>,
    standing: Mutex<Standing>,
}

#[derive(Clone)]
pub struct Standing {
    pub status: RunStatus,
    pub iterations: u32,
    pub usage: Usage,
    /// What it is doing now.
    pub step: Option<String>,
}

/// All that a helper needs to start, or to go on.
pub struct Launch {
    pub request: Arc<Request>,
    pub helper: Arc<Helper>,
    pub brief: Arc<Brief>,
    pub span: Span,
    pub history: History,
    pub unfinished: Option<Unfinished>,
    pub tally: Tally,
    /// Of its own clock.
    pub used: Duration,
    pub own_team: Arc<Team>,
    pub reports_to: Arc<Team>,
}

impl Helper {
    /// Enters a helper in its request's log.
    pub fn enlist(
        request: &Request,
        summary: HelperSummary,
        dispatcher: Option<Arc<Helper>>,
        (reply, call_id): (MessageId, String),
    ) -> Arc<Self> {
        let HelperSummary { id, number, agent, task, status, iterations, usage } = summary;
        let helper = Arc::new(Self {
            id,
            number,
            agent,
            task,
            reply,
            call_id,
            cancel: dispatcher.as_ref().map_or(&request.cancel, |it| &it.cancel).child_token(),
            dispatcher,
            done: CancellationToken::new(),
            cancelled_by: OnceLock::new(),
            standing: Mutex::new(Standing { status, iterations, usage, step: None }),
        });
        request.log().helpers.push(helper.clone());
        helper
    }

    /// This helper, its dispatcher, and so on up.
    pub fn lineage(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |helper| helper.dispatcher.as_deref())
    }

    /// Cancels it and all below it, and waits until they have ended.
    pub async fn stop(&self, by: &'static str) {
        let _ = self.cancelled_by.set(by);
        self.cancel.cancel();
        self.done.cancelled().await;
    }

    pub fn standing(&self) -> MutexGuard<'_, Standing> {
        self.standing.lock().expect("no holder of a standing panics")
    }

    pub fn summary(&self) -> HelperSummary {
        let Standing { status, iterations, usage, .. } = *self.standing();
        let (agent, task) = (self.agent.clone(), self.task.clone());
        HelperSummary { id: self.id, number: self.number, agent, task, status, iterations, usage }
    }
}

/// A helper's `invoke_agent` span under its dispatch, ready to start.
pub fn span<'a>(
    request: &'a Request,
    brief: &Brief,
    dispatch: &'a Place,
    task: &str,
) -> SpanBuilder<'a> {
    brief.span(&request.shared, dispatch).with(names::SUMMARY, text::summarise(task, 200))
}

impl Launch {
    /// The helper must be in the team that it reports to already.
    pub fn start(self) {
        let Self {
            request,
            helper,
            brief,
            span,
            history,
            unfinished,
            tally,
            used,
            own_team,
            reports_to,
        } = self;
        let shared = request.shared.clone();
        let shift =
            Shift::new(shared.slots.clone(), request.conversation.id, brief.timeout.clone(), used);
        let leash = request.leash(helper.cancel.clone(), Some(shift));
        let agent = Agent {
            reserve: request.budget.reserve(true),
            request,
            helper: Some(helper.clone()),
            brief,
            history,
            leash,
            team: own_team,
            tally,
            handed_by: None,
        };
        shared.workers.spawn(live(
            Box::new(agent),
            helper,
            span,
            unfinished.map(Box::new),
            reports_to,
        ));
    }
}

/// Boxed, because helpers dispatch helpers.
fn live(
    mut agent: Box<Agent>,
    helper: Arc<Helper>,
    span: Span,
    unfinished: Option<Box<Unfinished>>,
    reports_to: Arc<Team>,
) -> BoxFuture<'static, ()> {
    async move {
        let mut ending = work(&mut agent, &span, unfinished).await;
        // Its own helpers have nobody left to report to.
        agent.leash.rest();
        helper.cancel.cancel();
        agent.team.all_done().await;
        if let (Err(Stop { status: RunStatus::Cancelled, reason }), Some(by)) =
            (&mut ending, helper.cancelled_by.get())
        {
            *reason = format!("it was cancelled by {by}");
        }

        let Agent { request, tally, reserve, .. } = *agent;
        drop(reserve);
        let (status, iterations, usage) = (leash::status(&ending), tally.iterations, tally.usage);
        let report = Report::new(
            helper.id,
            span.place().clone(),
            &ending,
            &tally,
            request.deeds(Some(&helper)),
        );
        *helper.standing() = Standing { status, iterations, usage, step: None };
        span.set(names::HELPER_TOKENS, usage.charged() as i64);
        usage.cost_usd.into_iter().for_each(|cost| span.set(names::HELPER_COST, cost));
        request.shared.recorder.together(|| {
            tally.close(span, &ending);
            let why = ending.err().map_or_default(|stop| stop.reason);
            request.emit(Some(&helper), &why, What::Ended { status, iterations, usage });
            if helper.dispatcher.is_none() {
                let words = if tally.answer().is_empty() { &why } else { tally.answer() };
                request.emit(Some(&helper), words, What::Message { role: Role::Helper });
            }
        });
        drop(request);
        reports_to.put(&helper, Some(report));
        helper.done.cancel();
    }
    .boxed()
}

async fn work(
    agent: &mut Agent,
    span: &Span,
    mut unfinished: Option<Box<Unfinished>>,
) -> Result<(), Stop> {
    let mut corrections = 0;
    loop {
        agent.run(span, unfinished.take().map(|boxed| *boxed)).await?;
        if !agent.team.is_empty() {
            agent.await_team().await;
            continue;
        }
        let checked = agent.brief.result_schema.as_ref().map(|it| it.check(agent.tally.answer()));
        let Some(Err(fault)) = checked else { return Ok(()) };
        span.event(names::SCHEMA_MISS, "the answer did not fit the result's schema");
        if corrections == MOST_CORRECTIONS {
            return Err(Stop::failed(format!(
                "its answer does not fit the result's schema: {fault}"
            )));
        }
        corrections += 1;
        agent.history.push(span.place(), Body::framed(Role::Notice, &prompts::misfit(&fault)));
    }
}

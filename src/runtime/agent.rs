//! The one agent loop, shared by the main agent and its helpers.

use std::{collections::HashMap, future::pending, panic::AssertUnwindSafe, sync::Arc};

use futures_util::FutureExt;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::{
    Shared,
    attempts::{self, Answer, Purpose},
    brief::Brief,
    budget::Reserve,
    control, gate,
    handoff::Handoff,
    helper::{Helper, Standing},
    history::History,
    leash::{self, Leash, Limit, Stop},
    prompts,
    request::Request,
    summary,
    team::Team,
    unfinished::{Earlier, Unfinished},
};
use crate::{
    telemetry::{Place, Span, SpanBuilder, names},
    tools::ToolError,
    types::{Body, Kind, Message, Role, RunStatus, SpanLink, SpanStatus, Usage, What},
};

/// How often a prompt that the server finds too long is shortened and sent again.
const MOST_OVERFLOWS: u32 = 3;
/// A guess at a helper's result.
const RESULT_TOKENS: u64 = 200;

/// The main agent for the length of a turn, or a helper.
pub struct Agent {
    pub request: Arc<Request>,
    /// `None` for the main agent.
    pub helper: Option<Arc<Helper>>,
    pub brief: Arc<Brief>,
    pub history: History,
    pub leash: Leash,
    pub team: Arc<Team>,
    pub tally: Tally,
    pub reserve: Reserve,
    /// The call by which it has just passed the conversation on.
    pub handed_by: Option<SpanLink>,
}

/// What an agent has done in one request.
#[derive(Default)]
pub struct Tally {
    pub iterations: u32,
    /// How many of `iterations` belong to earlier turns.
    pub turn_offset: u32,
    pub usage: Usage,
    /// The latest reply with any text: the answer, or what there is of one.
    pub last_words: Option<Arc<Message>>,
    pub warnings: Vec<String>,
    /// Those of the dispatches that a program made.
    pub results: Vec<Arc<Message>>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Pause {
    /// The model called no tool.
    Answered,
    /// The main agent makes way for a new message.
    Yielded,
    /// It has passed the conversation on, and has its successor's brief and history.
    HandedOff,
}

impl Tally {
    pub fn answer(&self) -> &str {
        self.last_words.as_ref().map_or("", |reply| &reply.body.text)
    }

    /// Ends a request's, turn's or helper's span with the answer.
    pub fn close(&self, span: Span, ending: &Result<(), Stop>) {
        if let Some(answer) = &self.last_words {
            span.output(answer.id);
        }
        span.set(names::OUTCOME, leash::status(ending).as_str());
        end(span, ending);
    }
}

impl Agent {
    /// Iterates under `span`, beginning with the calls of a reply that a crash left `unfinished`.
    pub async fn run(
        &mut self,
        span: &Span,
        unfinished: Option<Unfinished>,
    ) -> Result<Pause, Stop> {
        let steps = async {
            if let Some(unfinished) = unfinished
                && let Some(pause) = Box::pin(self.take_up(span, unfinished)).await?
            {
                return Ok(pause);
            }
            loop {
                self.leash.work().await?;
                // Boxed, so that a helper in the queue holds none of an iteration's memory.
                if let Some(pause) = Box::pin(self.step(span)).await? {
                    return Ok(pause);
                }
            }
        };
        // A fault of the runtime's own must not leave a dispatcher waiting for ever.
        let caught = AssertUnwindSafe(steps).catch_unwind().await;
        caught.unwrap_or_else(|_| Err(Stop::failed("Spanloom ran into an internal error")))
    }

    async fn step(&mut self, span: &Span) -> Result<Option<Pause>, Stop> {
        self.shared().recorder.keep_pace(self.helper.is_none()).await.map_err(Stop::failed)?;
        self.read_results(span);
        let last = self.nearest_limit();
        if last.is_some() && !self.team.is_empty() {
            if !self.await_team().await {
                return Ok(Some(Pause::Yielded));
            }
            self.leash.work().await?;
            self.read_results(span);
        }
        // A first call needs room for a second only if it can be had.
        match (self.tally.iterations, &last) {
            (0, _) => self.set_aside(2, false).or_else(|_| self.set_aside(1, false))?,
            (_, Some(_)) => self.set_aside(1, true)?,
            (_, None) => {}
        }

        self.tally.iterations += 1;
        let limit = last.as_ref().map(|stop| stop.status.as_str());
        let iteration = self.iteration(span.place()).with_some(names::LAST, limit).start();
        let answered = async {
            let answer = self.ask(iteration.place(), last.is_some()).await?;
            self.act(iteration.place(), answer, last.is_some(), HashMap::new()).await
        };
        let answered = answered.await;
        end(iteration, &answered);
        self.conclude(answered?, last)
    }

    fn read_results(&mut self, span: &Span) {
        let helpers = self.history.recorder().together(|| {
            control::fetch_results(self);
            self.history.read_results(&self.team, false)
        });
        helpers.iter().for_each(|helper| span.link(helper));
    }

    async fn take_up(
        &mut self,
        span: &Span,
        unfinished: Unfinished,
    ) -> Result<Option<Pause>, Stop> {
        let Unfinished { reply, iteration: interrupted, last, cut_short, calls } = unfinished;
        let last = last.map(|status| match status {
            RunStatus::IterationLimit => self.iteration_limit(),
            _ => Stop::new(status, "it had reached a limit when it was interrupted"),
        });
        let has_calls = !reply.body.calls.is_empty();
        let iteration =
            has_calls.then(|| self.iteration(span.place()).with(names::RESUMED, true).start());
        let place = iteration.as_ref().map_or(&interrupted, Span::place);
        let answered = self.act(place, Answer { reply, cut_short }, last.is_some(), calls).await;
        if let Some(iteration) = iteration {
            iteration.link(&interrupted);
            end(iteration, &answered);
        }
        self.conclude(answered?, last)
    }

    /// Gets the model's next reply into the history, summarising older messages to make room.
    async fn ask(&mut self, iteration: &Place, is_last: bool) -> Result<Answer, Stop> {
        if summary::is_needed(&self.history) {
            Box::pin(summary::make_room(self, iteration)).await?;
        }
        if is_last {
            self.history.push(iteration, Body::new(Role::Notice, prompts::LAST_ITERATION));
        }
        let (purpose, mut overflows) = (if is_last { Purpose::Last } else { Purpose::Step }, 0);
        loop {
            let failure = match attempts::ask(self, iteration, purpose).await {
                Ok(answer) => return Ok(answer),
                Err(failure) => failure,
            };
            overflows += 1;
            if !failure.is_overflow || overflows > MOST_OVERFLOWS {
                return Err(failure.stop);
            }
            self.history.window = Some(self.history.size());
            if !Box::pin(summary::make_room(self, iteration)).await? {
                return Err(failure.stop);
            }
        }
    }

    /// Runs the tool calls that a reply asks for. Returns whether it asks for none.
    async fn act(
        &mut self,
        iteration: &Place,
        Answer { reply, cut_short }: Answer,
        is_last: bool,
        earlier: HashMap<String, Earlier>,
    ) -> Result<bool, Stop> {
        let has_calls = !reply.body.calls.is_empty();
        if !reply.body.text.trim().is_empty() {
            self.tally.last_words = Some(reply.clone());
        } else if !has_calls && !is_last && self.team.is_empty() {
            return Err(Stop::failed(cut_short.unwrap_or("the model's reply was empty")));
        }
        if has_calls {
            let held_back = cut_short.or(is_last.then_some("this was the last iteration"));
            let results = gate::pass(self, iteration, &reply, held_back, earlier).await;
            let passed = match Handoff::among(self, &reply, &results) {
                Some((handoff, receipt)) => {
                    Box::pin(handoff.pass(self, iteration, &results, receipt)).await
                }
                None => Ok(()),
            };
            if self.handed_by.is_none() {
                self.history.adopt_all(&results);
            }
            passed?;
        }
        Ok(!has_calls)
    }

    fn conclude(&self, answered: bool, last: Option<Stop>) -> Result<Option<Pause>, Stop> {
        let must_yield = self.helper.is_none() && self.request.conversation.has_message();
        match last {
            Some(stop) => Err(stop),
            None if answered => Ok(Some(Pause::Answered)),
            None if self.handed_by.is_some() => Ok(Some(Pause::HandedOff)),
            None => Ok(must_yield.then_some(Pause::Yielded)),
        }
    }

    /// The limit that leaves room for just one more iteration, which then asks for a summary.
    fn nearest_limit(&mut self) -> Option<Stop> {
        if self.tally.iterations + 1 >= self.brief.max_iterations.most {
            return Some(self.iteration_limit());
        }
        let has_begun = self.tally.iterations > 0;
        has_begun.then(|| self.set_aside(2, false).err().or_else(|| self.leash.nearly_up()))?
    }

    fn iteration_limit(&self) -> Stop {
        let Limit { most, setting } = &self.brief.max_iterations;
        Stop::new(
            RunStatus::IterationLimit,
            format!("it reached its limit of {most} iterations ({setting})"),
        )
    }

    /// Makes sure that the budget has room for this many more prompts like the present one.
    fn set_aside(&mut self, calls: u64, to_sum_up: bool) -> Result<(), Stop> {
        let size = self.history.window.into_iter().fold(self.history.size(), u64::min);
        // Each is longer than the one before, and gets the results that are still to come.
        let growth = size / 2 + self.team.helpers().len() as u64 * RESULT_TOKENS;
        let (spent, tokens) = (self.tally.usage.charged(), calls * size + (calls - 1) * growth);
        if let Some(Limit { most, setting }) = &self.brief.max_tokens
            && spent > 0
            && spent + tokens > *most
        {
            let reason = format!("it reached its limit of {most} tokens ({setting})");
            return Err(Stop::new(RunStatus::BudgetExhausted, reason));
        }
        self.reserve.set(self.brief.model.amount(tokens), to_sum_up)
    }

    /// Waits, without a slot, for all its helpers. Returns false if the user spoke first.
    pub async fn await_team(&mut self) -> bool {
        self.leash.rest();
        self.report("waiting for helpers");
        tokio::select! {
            biased;
            () = self.team.all_done() => true,
            () = self.new_message() => false,
        }
    }

    /// Ends when a message of the user's is waiting for this agent, which for a helper is never.
    pub async fn new_message(&self) {
        match self.helper {
            None => self.request.conversation.next_message().await,
            Some(_) => pending().await,
        }
    }

    pub fn iteration<'a>(&'a self, parent: &'a Place) -> SpanBuilder<'a> {
        let number = self.tally.iterations - self.tally.turn_offset;
        self.shared()
            .telemetry
            .span(Kind::Iteration, format!("iteration {number}"), Some(parent))
            .iteration(number)
    }

    pub fn shared(&self) -> &Arc<Shared> {
        &self.request.shared
    }

    /// Waits for a share of something scarce. The user waits for the main agent, so only helpers queue.
    pub async fn queue_at<'a>(
        &self,
        shares: &'a Semaphore,
    ) -> Result<Option<SemaphorePermit<'a>>, ToolError> {
        let share = async {
            match self.helper {
                Some(_) => shares.acquire().await.ok(),
                None => None,
            }
        };
        self.leash.in_call(share).await
    }

    pub fn emit(&self, text: impl Into<String>, what: What) {
        self.request.emit(self.helper.as_deref(), text, what);
    }

    /// Says what the agent is doing now.
    pub fn report(&self, step: &str) {
        self.report_step(step, false);
    }

    pub fn report_step(&self, step: &str, calls_tool: bool) {
        let Tally { iterations, turn_offset, usage, .. } = self.tally;
        if let Some(helper) = &self.helper {
            *helper.standing() =
                Standing { status: RunStatus::Running, iterations, usage, step: Some(step.into()) };
        }
        self.emit(
            step,
            What::Step {
                iteration: iterations - turn_offset,
                follow_up: turn_offset > 0,
                calls_tool,
                usage,
            },
        );
    }
}

pub fn end<T>(span: Span, ending: &Result<T, Stop>) {
    match ending {
        Ok(_) => span.end(SpanStatus::Ok),
        Err(stop) => span.fail(stop.status.into(), stop.status.as_str(), stop.reason.clone()),
    }
}

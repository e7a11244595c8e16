//! The one agent loop, shared by the main agent and its helpers.

use std::sync::{Arc, Mutex};

use futures_util::future::join_all;

use super::{
    Event, Progress, Shared, attempts,
    gate::{self, Call, Rights},
    helper::Background,
    history::History,
    limits::{Leash, Stop},
    prompts,
    request::Request,
};
use crate::{
    telemetry::{Place, Span, SpanBuilder, names},
    types::{Body, Kind, Message, Role, RunStatus, SpanStatus, Usage},
};

/// The main agent over all its turns in one request, or a helper.
pub struct Agent {
    pub request: Arc<Request>,
    /// The helper's number. `None` for the main agent.
    pub number: Option<u32>,
    /// 0 for the main agent.
    pub depth: u32,
    pub rights: Rights,
    pub history: History,
    pub leash: Leash,
    /// The helpers whose results it has yet to read.
    pub background: Mutex<Vec<Background>>,
    pub iterations: u32,
    /// How many of `iterations` belong to earlier turns.
    pub turn_offset: u32,
    pub usage: Usage,
    /// The latest reply with any text: the answer, or what there is of one.
    pub last_words: Option<Arc<Message>>,
    pub warnings: Vec<&'static str>,
}

impl Agent {
    pub fn new(
        request: Arc<Request>,
        number: Option<u32>,
        depth: u32,
        rights: Rights,
        history: History,
        leash: Leash,
    ) -> Self {
        Self {
            request,
            number,
            depth,
            rights,
            history,
            leash,
            background: Mutex::default(),
            iterations: 0,
            turn_offset: 0,
            usage: Usage::default(),
            last_words: None,
            warnings: Vec::new(),
        }
    }

    /// Iterates under `span` until the model answers without calling a tool.
    pub async fn run(&mut self, span: &Span) -> Result<(), Stop> {
        let (limit, setting) = iteration_limit(self.shared(), self.depth);
        loop {
            let last = self.iterations + 1 >= limit;
            if last {
                self.read_background(span).await;
                self.history.push(span.place(), Body::new(Role::Notice, prompts::LAST_ITERATION));
            }
            self.leash.work().await?;
            self.shared()
                .recorder
                .keep_pace()
                .await
                .map_err(|error| Stop::new(RunStatus::Failed, error))?;
            self.request.budget.check()?;

            self.iterations += 1;
            let number = self.iterations - self.turn_offset;
            let telemetry = &self.shared().telemetry;
            let iteration = telemetry
                .span(Kind::Iteration, format!("iteration {number}"), Some(span.place()))
                .iteration(number)
                .start();
            let answered = self.iterate(iteration.place(), last).await;
            match &answered {
                Ok(_) => iteration.end(SpanStatus::Ok),
                Err(stop) => {
                    iteration.fail(stop.status.into(), stop.status.as_str(), stop.reason.clone())
                }
            }
            match (answered?, last) {
                (_, true) => {
                    return Err(Stop::new(
                        RunStatus::IterationLimit,
                        format!("it reached its limit of {limit} iterations ({setting})"),
                    ));
                }
                (true, false) => return Ok(()),
                (false, false) => {}
            }
        }
    }

    /// One model call and the tool calls it asks for. Returns whether it asked for none.
    async fn iterate(&mut self, place: &Place, last: bool) -> Result<bool, Stop> {
        let (reply, cut_short) = attempts::ask(self, place, !last).await?;
        self.history.adopt(&reply);
        if !reply.body.text.trim().is_empty() {
            self.last_words = Some(reply.clone());
        } else if reply.body.calls.is_empty() && !last && !self.has_background() {
            return Err(Stop::new(
                RunStatus::Failed,
                cut_short.unwrap_or("the model's reply was empty"),
            ));
        }

        let held_back = cut_short.or(last.then_some("the iteration limit is reached"));
        let calls: Vec<Call<'_>> = reply
            .body
            .calls
            .iter()
            .map(|call| gate::admit(self, reply.id, call, held_back))
            .collect();
        if calls.iter().any(Call::awaits_helper) {
            self.leash.rest();
        }
        // Results take their seats in the order of the calls, whichever finishes first.
        let seats =
            std::iter::successors(Some(self.history.seat()), |seat| Some(seat.next(self.shared())));
        let results =
            join_all(calls.into_iter().zip(seats).map(|(call, seat)| call.run(self, place, seat)))
                .await;
        results.iter().for_each(|result| self.history.adopt(result));
        Ok(reply.body.calls.is_empty())
    }

    pub fn has_background(&mut self) -> bool {
        !self.background.get_mut().expect("no holder of the list panics").is_empty()
    }

    /// Waits for the background helpers and adds their results to the history. Returns their places.
    pub async fn await_background(&mut self) -> Vec<Place> {
        let helpers =
            std::mem::take(self.background.get_mut().expect("no holder of the list panics"));
        if !helpers.is_empty() {
            self.leash.rest();
            self.report(Event::AwaitingHelpers);
        }
        let mut places = Vec::new();
        for helper in helpers {
            let (place, result) = helper.result().await;
            self.history.push(&place, result);
            places.push(place);
        }
        places
    }

    /// As [`Self::await_background`], for an agent that goes on under the same span.
    pub async fn read_background(&mut self, span: &Span) {
        self.await_background().await.iter().for_each(|helper| span.link(helper));
    }

    /// Cancels the helpers that nobody is left to hear from, and waits for their spans to end.
    pub async fn dismiss_background(&mut self) {
        self.leash.cancel.cancel();
        self.await_background().await;
    }

    /// Ends a request's, turn's or helper's span with this agent's answer.
    pub fn close(&self, span: Span, ending: &Result<(), Stop>) {
        if let Some(answer) = &self.last_words {
            span.output(answer.id);
        }
        span.set(names::OUTCOME, status(ending).as_str());
        match ending {
            Ok(()) => span.end(SpanStatus::Ok),
            Err(stop) => span.fail(stop.status.into(), stop.status.as_str(), stop.reason.clone()),
        }
    }

    pub fn answer(&self) -> &str {
        self.last_words.as_ref().map_or("", |reply| &reply.body.text)
    }

    pub fn name(&self) -> &'static str {
        name(self.depth)
    }

    pub fn shared(&self) -> &Shared {
        &self.request.shared
    }

    pub fn report(&self, event: Event<'_>) {
        let iteration = self.iterations - self.turn_offset;
        (self.request.observer)(Progress {
            helper: self.number,
            follow_up: self.turn_offset > 0,
            iteration,
            usage: self.usage,
            event,
        });
    }
}

pub fn status(ending: &Result<(), Stop>) -> RunStatus {
    ending.as_ref().map_or_else(|stop| stop.status, |()| RunStatus::Completed)
}

/// The `invoke_agent` span of a turn or a helper, ready to start.
pub fn span<'a>(request: &'a Request, depth: u32, parent: &'a Place) -> SpanBuilder<'a> {
    let shared = &request.shared;
    shared
        .telemetry
        .span(Kind::Agent, format!("invoke_agent {}", name(depth)), Some(parent))
        .with(names::OPERATION, "invoke_agent")
        .with(names::AGENT_NAME, name(depth))
        .with(names::PROVIDER, shared.model.provider())
        .with(names::REQUEST_MODEL, shared.model.config().name.clone())
        .with(names::MAX_ITERATIONS, i64::from(iteration_limit(shared, depth).0))
}

fn name(depth: u32) -> &'static str {
    if depth == 0 { "main" } else { "helper" }
}

/// The limit, and the setting it comes from.
fn iteration_limit(shared: &Shared, depth: u32) -> (u32, &'static str) {
    match depth {
        0 => (shared.config.budget.max_main_iterations.get(), "budget.max_main_iterations"),
        _ => (shared.config.helpers.max_iterations.get(), "helpers.max_iterations"),
    }
}

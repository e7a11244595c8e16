//! One turn of the main agent, on the history that all of a conversation's requests share.
//! The caller holds the conversation's floor.

use std::{collections::HashMap, mem, sync::Arc};

use anyhow::Result;

use super::{
    agent::{Agent, Pause},
    brief::Brief,
    course::{Course, Next},
    gate,
    history::History,
    leash::Stop,
    prompts,
    request::Request,
    unfinished::{self, Unfinished},
};
use crate::{
    store::{Entry, Line},
    telemetry::{Place, Span, SpanBuilder, names},
    types::{Body, DELEGATE, Origin, Role, SpanRecord, SpanStatus, ToolCall},
};

enum Work {
    /// The agent's own iterations, from those calls of a reply that a crash left.
    Steps(Option<Box<Unfinished>>),
    /// The dispatches that the request was opened with.
    Orders,
}

pub async fn take(course: &mut Course) -> Result<Pause, Stop> {
    let request = course.request.clone();
    // Another request's turn may have handed the conversation on.
    let holder = request.conversation.state().agent.clone();
    if let Some(name) = holder.filter(|name| *name != course.brief.name) {
        course.brief =
            Arc::new(course.brief.as_agent(&request.shared, &name).map_err(Stop::failed)?);
    }
    let brief = course.brief.clone();
    let (is_first, interrupted) = match mem::replace(&mut course.next, Next::Results) {
        Next::Begin(waiting) => {
            drop(waiting);
            (true, None)
        }
        Next::Continue(place) => (false, Some(place)),
        Next::Fork(stages) => {
            let (span, history, unfinished) = stages.run(&request).await;
            return perform(course, span, history, Work::Steps(unfinished.map(Box::new))).await;
        }
        _ => (false, None),
    };
    let borrowed = borrow_history(&request, &brief, course.span.place(), interrupted.is_some());
    let (mut history, unfinished) = borrowed.await.map_err(Stop::failed)?;

    let (team, tally) = (&request.team, &mut course.tally);
    let has_moved_on = !is_first && history.last_trace() != request.trace_id;
    if has_moved_on && !team.is_empty() && !team.has_results() {
        request.conversation.state().history = Some(history.park());
        return Ok(Pause::Yielded);
    }
    let was_woken_before = tally.turn_offset > 0;
    if interrupted.is_none() {
        // "I have asked three helpers" must not pass for the answer of a follow-up that fails.
        (tally.last_words, tally.turn_offset) = (None, tally.iterations);
    }

    let span = request.shared.recorder.together(|| {
        let mut links = Vec::from_iter(interrupted.clone());
        if is_first {
            for trace in mem::take(&mut request.conversation.state().interrupted) {
                let notice = format!("{}\n{}", prompts::INTERRUPTED, trace.title);
                history.push(course.span.place(), Body::framed(Role::Notice, &notice));
                request.shared.recorder.record(Entry::Told(trace.trace_id));
            }
            let preface = request.terms.opening.preface.iter();
            preface.for_each(|body| history.push(course.span.place(), body.clone()));
            history.copy(&course.opening);
        } else if unfinished.is_none() && team.has_results() {
            // Where only the last answer is shown, it must not be about the last helper alone.
            let shows_one_answer = matches!(
                request.terms.origin,
                Origin::Run | Origin::Schedule | Origin::Fork | Origin::Library
            );
            links.extend(history.read_results(team, was_woken_before && shows_one_answer));
        } else if has_moved_on {
            let notice =
                Body::framed(Role::Notice, &format!("{}\n{}", prompts::GO_ON, request.title));
            history.push(course.span.place(), Body { source: Some(course.opening.id), ..notice });
        }
        let span = span(&request, &brief, course.span.place(), tally.turn_offset > 0)
            .input(history.head())
            .with_some(names::RESUMED, interrupted.map(|_| true))
            .start();
        links.iter().for_each(|place| span.link(place));
        span
    });

    let has_orders = is_first && !request.terms.opening.orders.is_empty();
    perform(
        course,
        span,
        history,
        if has_orders { Work::Orders } else { Work::Steps(unfinished.map(Box::new)) },
    )
    .await
}

/// Whether an agent's span counts its iterations from 1, and does not go on with another's turn.
pub fn starts_anew(span: &SpanRecord) -> bool {
    let attributes = span.attributes();
    !attributes.contains_key(names::RESUMED) && !attributes.contains_key(names::HANDOFF_FROM)
}

/// A turn's span, ready to start.
pub fn span<'a>(
    request: &'a Request,
    brief: &Brief,
    parent: &'a Place,
    is_follow_up: bool,
) -> SpanBuilder<'a> {
    brief.span(&request.shared, parent).with(names::FOLLOW_UP, is_follow_up)
}

async fn perform(
    course: &mut Course,
    mut span: Span,
    history: History,
    work: Work,
) -> Result<Pause, Stop> {
    let request = course.request.clone();
    let mut agent = Agent {
        helper: None,
        leash: request.leash(request.cancel.clone(), None),
        team: request.team.clone(),
        tally: mem::take(&mut course.tally),
        reserve: request.budget.reserve(false),
        request: request.clone(),
        brief: course.brief.clone(),
        history,
        handed_by: None,
    };
    let mut pause = match work {
        Work::Steps(unfinished) => agent.run(&span, unfinished.map(|boxed| *boxed)).await,
        Work::Orders => Box::pin(carry_out_orders(&mut agent, &span, course.span.place())).await,
    };
    while let Some(call) = agent.handed_by.take() {
        let giver = mem::replace(&mut course.brief, agent.brief.clone());
        span = request.shared.recorder.together(|| {
            agent.tally.close(span, &Ok(()));
            let next = self::span(
                &request,
                &agent.brief,
                course.span.place(),
                agent.tally.turn_offset > 0,
            );
            next.input(agent.history.head()).with(names::HANDOFF_FROM, giver.name.clone()).start()
        });
        span.link(&Place::at(call));
        agent.tally.last_words = None;
        pause = agent.run(&span, None).await;
    }
    if matches!(pause, Ok(Pause::Yielded)) {
        span.set(names::YIELDED, true);
    }
    agent.tally.close(span, &pause.clone().map(drop));
    course.tally = agent.tally;
    request.conversation.state().history = Some(agent.history.park());
    pause
}

/// Makes the program's dispatches as if a reply had asked for them, and waits for their results.
async fn carry_out_orders(agent: &mut Agent, turn: &Span, root: &Place) -> Result<Pause, Stop> {
    let call = |arguments: &String| ToolCall {
        id: ToolCall::new_id(),
        name: DELEGATE.into(),
        arguments: arguments.clone(),
        malformed: None,
    };
    let calls = agent.request.terms.opening.orders.iter().map(call).collect();
    let orders = Body { calls, ..Body::new(Role::Assistant, "") };
    let orders = agent.history.seat().fill(agent.shared(), root.ids(), orders);
    agent.history.adopt(&orders);
    agent.tally.iterations += 1;
    let iteration = agent.iteration(turn.place()).start();
    let results = gate::pass(agent, iteration.place(), &orders, None, HashMap::new()).await;
    agent.history.adopt_all(&results);
    agent.tally.results = results;
    iteration.end(SpanStatus::Ok);
    agent.leash.guard(async { Pause::Answered }).await
}

/// Adds the results that a stopped request never read, so that later turns do not wait for them.
pub async fn leave_results(request: &Request, brief: &Brief, place: &Place) -> Result<()> {
    let (mut history, _) = borrow_history(request, brief, place, false).await?;
    request.shared.recorder.together(|| history.read_results(&request.team, false));
    request.conversation.state().history = Some(history.park());
    Ok(())
}

/// The conversation's history, ready for this request's next message. If the request `is_resuming`
/// a turn and the history still ends in that turn's reply, the reply comes with it.
async fn borrow_history(
    request: &Request,
    brief: &Brief,
    place: &Place,
    is_resuming: bool,
) -> Result<(History, Option<Unfinished>)> {
    let (shared, line) = (&request.shared, Line::Conversation(request.conversation.id));
    let system = brief.system_message(&shared.config);
    let held = request.conversation.state().history.take();
    let mut history = match held {
        Some(history) => history.wake(shared, line),
        None => match unfinished::load(shared, line, brief).await? {
            None => History::start(shared, line, brief, place, system.clone()),
            Some((history, Some(own))) if is_resuming && own.reply.trace_id == request.trace_id => {
                return Ok((history, Some(own)));
            }
            Some((mut history, unfinished)) => {
                unfinished.into_iter().for_each(|unfinished| unfinished.abandon(&mut history));
                history
            }
        },
    };
    // Providers' caches and signatures need one system prompt and tool list throughout a branch.
    if !history.starts_with(brief, &system) {
        let messages = history.messages().await?;
        shared.recorder.together(|| {
            history.rebrief(brief, place, system);
            messages[1..].iter().for_each(|message| history.copy(message));
        });
    }
    Ok((history, None))
}

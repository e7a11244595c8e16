//! Making room in a full context: the model summarises the older messages, in a step of its own.
//!
//! The new branch holds the system message, the task, the summary and the newest messages. The
//! summary points at the reply that it quotes, which is how blame gets from one branch to the other.

use std::{mem, ops::Range, sync::Arc};

use super::{
    agent::{self, Agent},
    attempts::{self, Failure, Purpose},
    history::{History, estimate},
    leash::Stop,
    paging, prompts,
};
use crate::{
    telemetry::Place,
    types::{Body, Kind, Message, Role, text},
};

/// A prompt may fill this much of the window. The rest is for the reply, and for estimates that are low.
const FULL: f64 = 0.75;
/// The newest messages are kept as they are up to this much of it.
const KEPT: f64 = 0.25;
const LONGEST_SUMMARY_WORDS: u64 = 1500;

enum Plan {
    /// Summarise the messages before this one.
    Summarise(usize),
    /// The oldest message, with its results if it has calls, is too long to be summarised.
    BreakUp(Range<usize>),
    /// There is nothing to go but the task, a summary and the newest messages.
    Leave,
}

pub fn is_needed(history: &History) -> bool {
    history.window.is_some_and(|window| history.size() as f64 > window as f64 * FULL)
}

/// Summarises until the history fits, or nothing more can go. Returns whether it is any shorter.
pub async fn make_room(agent: &mut Agent, iteration: &Place) -> Result<bool, Stop> {
    let mut is_shorter = false;
    while is_needed(&agent.history) {
        let (window, size) = (agent.history.window.unwrap_or_default(), agent.history.size());
        let messages = agent.history.messages().await.map_err(Stop::failed)?;
        let task = messages.iter().rposition(|message| message.body.role == Role::User);
        let cut = match plan(&messages, task, size, window) {
            Plan::Summarise(cut) => cut,
            Plan::BreakUp(unit) if break_up(agent, iteration, &messages, unit.clone()) => {
                is_shorter = true;
                continue;
            }
            Plan::BreakUp(_) | Plan::Leave => break,
        };

        agent.report("summarising older messages");
        let span =
            agent.shared().telemetry.span(Kind::Other, "summarise history".into(), Some(iteration));
        let span = span.input(messages[cut - 1].id).start();
        let summary = summarise(agent, span.place(), &messages[..cut], window).await;
        if let Ok(summary) = &summary {
            let mut body = Body::framed(Role::Notice, &format!("{}\n", prompts::SUMMARY));
            body.text.push_str(summary.body.text.trim());
            (body.source, body.files) = (Some(summary.id), agent.history.known_files());
            let Agent { request, history, brief, .. } = agent;
            request.shared.recorder.together(|| {
                history.restart(brief, span.place(), messages[0].body.clone());
                task.filter(|task| *task < cut)
                    .into_iter()
                    .for_each(|task| history.copy(&messages[task]));
                history.push(span.place(), body);
                span.output(history.head());
                messages[cut..].iter().for_each(|message| history.copy(message));
            });
            is_shorter = true;
        }
        let is_overflow = summary.as_ref().is_err_and(|failure| failure.is_overflow);
        let ending = summary.map_err(|failure| failure.stop);
        agent::end(span, &ending);
        match ending {
            Err(_) if is_overflow => agent.history.window = Some(window * 2 / 3),
            ending => drop(ending?),
        }
    }
    Ok(is_shorter)
}

fn plan(messages: &[Message], task: Option<usize>, size: u64, window: u64) -> Plan {
    let mut before = vec![0];
    messages
        .iter()
        .for_each(|message| before.push(before[before.len() - 1] + estimate(&message.body)));
    // The share of the window that the messages before this one take.
    let share = |index: usize| {
        before[index] as f64 / before[messages.len()] as f64 * size as f64 / window as f64
    };

    let is_summary = |message: &Message| message.body.text.starts_with(prompts::SUMMARY);
    let can_go = |&index: &usize| Some(index) != task && !is_summary(&messages[index]);
    let Some(first) = (1..messages.len()).find(can_go) else { return Plan::Leave };
    // A call and its results stay together, and the summariser's own prompt has to fit.
    let places =
        (first + 1..messages.len()).filter(|&index| messages[index].body.role != Role::Tool);
    let fits = |&index: &usize| share(index) <= (1.0 + FULL) / 2.0;
    let end = places.clone().next().unwrap_or(messages.len());
    if !fits(&end) {
        return Plan::BreakUp(first..end);
    }
    let places = places.take_while(fits);
    let leaves_room = |&index: &usize| share(messages.len()) - share(index) <= KEPT;
    places.clone().find(leaves_room).or_else(|| places.last()).map_or(Plan::Leave, Plan::Summarise)
}

/// Puts the first page of each message of `unit` in its place, and makes results messages of their
/// own, so that they can be summarised a few at a time. Returns whether that changes anything.
fn break_up(agent: &mut Agent, place: &Place, messages: &[Message], unit: Range<usize>) -> bool {
    let Agent { request, history, brief, .. } = agent;
    let (first, bytes) = (&messages[unit.start].body, history.tool_page(1));
    if first.calls.is_empty() && paging::fits(first, bytes) {
        return false;
    }
    let piece = |whole: &Message| {
        let call = first.calls.iter().find(|call| Some(&call.id) == whole.body.call_id.as_ref());
        let label = call.map_or(Body::new(whole.body.role, ""), |call| {
            let call = text::summarise(&format!("{} {}", call.name, call.arguments), 200);
            Body::framed(Role::Notice, &prompts::result_of(&call))
        });
        Body { files: whole.body.files.clone(), ..paging::with_page(label, whole, 0, bytes) }
    };
    request.shared.recorder.together(|| {
        history.restart(brief, place, messages[0].body.clone());
        for (index, message) in messages.iter().enumerate().skip(1) {
            match unit.contains(&index).then(|| piece(message)) {
                None => history.copy(message),
                Some(piece) if piece.text.trim().is_empty() => {}
                Some(piece) => history.push_as(message.producer(), piece),
            }
        }
    });
    true
}

async fn summarise(
    agent: &mut Agent,
    place: &Place,
    older: &[Message],
    window: u64,
) -> Result<Arc<Message>, Failure> {
    let mut side = History::of(agent.shared(), None, &agent.brief, older);
    let words = (window / 16).min(LONGEST_SUMMARY_WORDS);
    side.push(place, Body::framed(Role::Notice, &prompts::summarise(words)));
    let own = mem::replace(&mut agent.history, side);
    let answer = attempts::ask(agent, place, Purpose::Summary).await;
    agent.history = own;
    let reply = answer?.reply;
    match reply.body.text.trim() {
        "" => Err(Stop::failed("the context is full, and the model gave no summary of it").into()),
        _ => Ok(reply),
    }
}

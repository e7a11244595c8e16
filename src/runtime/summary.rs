//! Making room in a full context: the model summarises the older messages, in a step of its own.
//!
//! The new branch holds the system message, the task, the summary and the newest messages. The
//! summary points at the reply that it quotes, which is how blame gets from one branch to the other.

use std::{mem, sync::Arc};

use super::{
    agent::{self, Agent},
    attempts::{self, Failure, Purpose},
    history::{History, estimate},
    leash::Stop,
    prompts,
};
use crate::{
    telemetry::Place,
    types::{Body, Kind, Message, Role},
};

/// A prompt may fill this much of the window. The rest is for the reply, and for estimates that are low.
const FULL: f64 = 0.75;
/// The newest messages are kept as they are up to this much of it.
const KEPT: f64 = 0.25;
const LONGEST_SUMMARY_WORDS: u64 = 1500;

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
        let Some(cut) = cut(&messages, task, size, window) else { break };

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

/// The first message to keep. `None` if there is nothing before it but the task and a summary.
fn cut(messages: &[Message], task: Option<usize>, size: u64, window: u64) -> Option<usize> {
    let mut before = vec![0];
    messages
        .iter()
        .for_each(|message| before.push(before[before.len() - 1] + estimate(&message.body)));
    // The share of the window that the messages before this one take.
    let share = |index: usize| {
        before[index] as f64 / before[messages.len()] as f64 * size as f64 / window as f64
    };

    let is_summary = |message: &Message| message.body.text.starts_with(prompts::SUMMARY);
    let first =
        (1..messages.len()).find(|&index| Some(index) != task && !is_summary(&messages[index]))?;
    // A call and its results stay together, and the summariser's own prompt has to fit.
    let places =
        (first + 1..messages.len()).filter(|&index| messages[index].body.role != Role::Tool);
    let places = places.take_while(|&index| share(index) <= (1.0 + FULL) / 2.0);
    let leaves_room = |&index: &usize| share(messages.len()) - share(index) <= KEPT;
    places.clone().find(leaves_room).or_else(|| places.last())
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

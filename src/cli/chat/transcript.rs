//! A chat's events as text. Lines about helpers wait while an answer is streaming.

use std::{collections::HashMap, mem};

use anyhow::Result;

use super::screen::Screen;
use crate::{
    cli::{
        format::{agent, count, short, spending},
        progress::lasting_line,
    },
    runtime::ConversationView,
    types::{Event, Role, RunStatus, SpanId, What, text},
};

/// How many earlier messages a chat that goes on shows.
const RECALLED: usize = 10;
/// Characters of a helper's result that are shown.
const LONGEST_RESULT: usize = 600;
/// With more helpers at work than this, their tool calls would bury the chat.
const MOST_FOLLOWED: usize = 3;

pub struct Transcript {
    pub screen: Screen,
    /// The part of the main agent's reply that is on screen.
    streamed: String,
    held: Vec<String>,
    /// The task of each helper at work.
    tasks: HashMap<Option<SpanId>, String>,
    /// Why the latest helper ended. One with no answer has that as its result too.
    last_cause: String,
}

impl Transcript {
    pub fn new(screen: Screen) -> Self {
        Self {
            screen,
            streamed: String::new(),
            held: Vec::new(),
            tasks: HashMap::new(),
            last_cause: String::new(),
        }
    }

    pub fn recall(&mut self, earlier: &ConversationView) -> Result<()> {
        for message in &earlier.messages[earlier.messages.len().saturating_sub(RECALLED)..] {
            self.note(format!(
                "{}: {}",
                message.role,
                text::summarise(&message.text, LONGEST_RESULT)
            ))?;
        }
        for request in earlier.requests.iter().filter(|it| it.status == RunStatus::Interrupted) {
            self.interject(&format!(
                "A request was interrupted. `spanloom resume {}` goes on with it.",
                short(request.trace_id)
            ))?;
        }
        Ok(())
    }

    pub fn show(&mut self, event: &Event) -> Result<()> {
        let (who, words) = (agent(event.helper_number, false), &event.text);
        let is_followed = event.helper.is_none() || self.tasks.len() <= MOST_FOLLOWED;
        let mut task = String::new();
        match event.what {
            What::Delta => {
                self.streamed.push_str(words);
                self.screen.say(words)?;
            }
            What::Message { role: Role::Assistant } => {
                let rest = words
                    .trim_start()
                    .strip_prefix(&self.streamed)
                    .map_or(format!("\n{words}"), String::from);
                self.streamed.push_str(&rest);
                self.screen.say(&rest)?;
                self.end_answer()?;
            }
            What::Message { role: Role::Helper } if *words != self.last_cause => {
                let result = text::cap(words.trim().into(), LONGEST_RESULT);
                self.note(result.lines().map(|line| format!("  │ {line}\n")).collect())?;
            }
            What::Dispatched { .. } => {
                self.tasks.insert(event.helper, text::summarise(words, 80));
                self.note(format!("{who}: dispatched: {}", self.tasks[&event.helper]))?;
            }
            What::Step { calls_tool: true, .. }
                if is_followed && !words.starts_with("delegate_task") =>
            {
                self.note(format!("{who}: {}", text::summarise(words, 100)))?;
            }
            What::Denied => self.note(format!("{who}: denied: {words}"))?,
            What::Ended { .. } => {
                task = self.tasks.remove(&event.helper).unwrap_or_default();
                self.last_cause.clone_from(words);
            }
            What::Retry { .. } | What::Paused if event.helper.is_none() => self.end_answer()?,
            What::Finished { status, usage } => {
                let line =
                    format!("trace {}: {status}, {}", short(event.trace_id), spending(&usage));
                match status {
                    RunStatus::Completed => self.note(line)?,
                    RunStatus::Cancelled => self.interject(&line)?,
                    _ => self.interject(&format!("{line}\n{words}"))?,
                }
            }
            _ => {}
        }
        match lasting_line(event, &task) {
            Some(line) => self.note(line),
            None => Ok(()),
        }
    }

    /// Shows something that cannot wait. A reply that it breaks into is shown again when it is whole.
    pub fn interject(&mut self, text: &str) -> Result<()> {
        self.end_answer()?;
        self.screen.note(text, true)
    }

    pub fn set_prompt(&mut self, is_asking: bool) -> Result<()> {
        self.screen.set_prompt(match self.tasks.len() {
            _ if is_asking => "y/n/a> ".into(),
            0 => "> ".into(),
            helpers => format!("({}) > ", count(helpers as u64, "helper")),
        })
    }

    fn note(&mut self, line: String) -> Result<()> {
        self.held.push(line.trim_end().into());
        if self.streamed.is_empty() { self.end_answer() } else { Ok(()) }
    }

    pub fn end_answer(&mut self) -> Result<()> {
        let streamed = mem::take(&mut self.streamed);
        if !streamed.is_empty() && !streamed.ends_with('\n') {
            self.screen.say("\n")?;
        }
        let held = mem::take(&mut self.held).join("\n");
        if held.is_empty() { Ok(()) } else { self.screen.note(&held, false) }
    }
}

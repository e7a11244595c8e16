//! Live progress on stderr: on a terminal a line for each agent at work, otherwise a line a step.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use console::Term;
use tokio::sync::mpsc;

use super::{format, note};
use crate::{
    otlp::ExportNotice,
    runtime::Listener,
    types::{Decider, Event, RunStatus, What, text::summarise},
};

const FRAME: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Display(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    is_live: bool,
    /// A question is on screen, and nothing may be written under it.
    is_asking: bool,
    /// Each agent's task and, once it works, its current step. The main agent sorts first.
    agents: BTreeMap<Option<u32>, (String, Option<String>)>,
    /// Lines that stay, to go above the board at the next frame.
    settled: Vec<String>,
    /// How many lines the board has on screen.
    height: usize,
}

impl Display {
    pub fn start() -> Self {
        let is_live = Term::stderr().is_term() && !console::is_dumb();
        let display = Self(Arc::new(Mutex::new(Board { is_live, ..Board::default() })));
        let frames = display.clone();
        tokio::spawn(async move {
            while frames.board().draw() {
                tokio::time::sleep(FRAME).await;
            }
        });
        display
    }

    /// The listener, and a bell that rings when an approval comes or goes.
    pub fn listener(&self) -> (Listener, mpsc::UnboundedReceiver<()>) {
        let (display, (bell, rings)) = (self.clone(), mpsc::unbounded_channel());
        let listener = move |event: &Event| {
            display.board().update(event);
            if matches!(event.what, What::Approval { .. } | What::Decided { .. }) {
                let _ = bell.send(());
            }
        };
        (Box::new(listener), rings)
    }

    pub fn export_notice(&self) -> ExportNotice {
        let display = self.clone();
        Box::new(move |notice| display.board().settle(format!("export: {notice}")))
    }

    /// Shows a question in the board's place, or with `None` brings the board back.
    pub fn ask(&self, question: Option<&str>) {
        let mut board = self.board();
        board.is_asking = question.is_some();
        if let Some(question) = question {
            board.paint(Vec::new());
            note(question);
        }
    }

    /// Takes the board off the screen. Later lines are printed as they come.
    pub fn finish(&self) {
        let mut board = self.board();
        board.paint(Vec::new());
        (board.is_live, board.is_asking) = (false, false);
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().expect("no holder of the board panics")
    }
}

/// The line that an event leaves in the scrollback, if it is one that `run` and `chat` both show.
pub fn lasting_line(event: &Event, task: &str) -> Option<String> {
    let (who, text) = (format::agent(event.helper_number, false), &event.text);
    Some(match event.what {
        What::Retry { after_ms } => {
            format!("{who}: {text} Trying again in {}.", format::duration(Some(after_ms)))
        }
        What::Warning => format!("{who}: warning: {text}"),
        What::Decided { by: Decider::Deadline, .. } => {
            format!("{who}: its approval expired, so the call is denied")
        }
        What::Ended { status, iterations, usage } => {
            let (iterations, tokens) =
                (format::count(iterations, "iteration"), format::tokens(&usage));
            let has_cause = !matches!(status, RunStatus::Completed | RunStatus::Cancelled);
            let cause = if has_cause { format!("\n  {text}") } else { String::new() };
            let task = if task.is_empty() { String::new() } else { format!(": {task}") };
            format!("{who}: {status} after {iterations}, {tokens}{task}{cause}")
        }
        _ => return None,
    })
}

impl Board {
    fn update(&mut self, event: &Event) {
        let (helper, text) = (event.helper_number, &event.text);
        let mut task = String::new();
        match event.what {
            What::Dispatched { .. } => {
                let task = summarise(text, 80);
                if !self.is_live {
                    self.settle(format!("{}: dispatched: {task}", format::agent(helper, false)));
                }
                self.agents.insert(helper, (task, None));
            }
            What::Step { iteration, follow_up, usage, .. } => {
                let (who, tokens) = (format::agent(helper, follow_up), format::tokens(&usage));
                let line =
                    format!("{who}: iteration {iteration}, {}, {tokens}", summarise(text, 60));
                match self.is_live {
                    true => self.agents.entry(helper).or_default().1 = Some(line),
                    false => self.settle(line),
                }
            }
            What::Paused => {
                self.agents.remove(&None);
                if !text.trim().is_empty() {
                    self.settle(format!("main: {}", text.trim().replace('\n', "\n      ")));
                }
            }
            What::Ended { .. } => task = self.agents.remove(&helper).unwrap_or_default().0,
            What::Delta | What::Message { .. } => return,
            _ => {}
        }
        lasting_line(event, &task).into_iter().for_each(|line| self.settle(line));
    }

    fn settle(&mut self, line: String) {
        self.settled.push(line);
        if !self.is_live && !self.is_asking {
            self.settled.drain(..).for_each(|line| note(&line));
        }
    }

    /// Redraws the board, and returns whether it is live.
    fn draw(&mut self) -> bool {
        if !self.is_live || self.is_asking {
            return self.is_live;
        }
        let rows = usize::from(Term::stderr().size().0);
        let working = self
            .agents
            .values()
            .filter_map(|(task, step)| Some(format!("{}  {task}", step.as_ref()?)));
        let mut lines: Vec<String> = working.take(rows.saturating_sub(3)).collect();
        let queued = self.agents.values().filter(|(_, step)| step.is_none()).count();
        let unseen = self.agents.len() - queued - lines.len();
        let others = [(unseen, "more at work"), (queued, "queued")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        lines.extend(others.map(|(count, state)| format!("{count} {state}")));
        self.paint(lines);
        true
    }

    /// Writes the settled lines, and these in place of the board that is on screen.
    fn paint(&mut self, lines: Vec<String>) {
        let term = Term::buffered_stderr();
        let width = usize::from(term.size().1).saturating_sub(1);
        let paint = || {
            term.clear_last_lines(self.height)?;
            self.settled.iter().try_for_each(|line| term.write_line(&format::printable(line)))?;
            lines.iter().try_for_each(|line| {
                term.write_line(&console::truncate_str(&format::printable(line), width, "…"))
            })?;
            term.flush()
        };
        // A terminal that has gone away must not stop the work.
        let _ = paint();
        self.settled.clear();
        self.height = lines.len();
    }
}

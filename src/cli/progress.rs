//! Live progress on stderr: on a terminal a line for each agent at work, otherwise a line a step.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard},
    time::Duration,
};

use console::Term;

use super::{format, note};
use crate::{
    otlp::ExportNotice,
    runtime::{Event, Observer, Progress},
    types::{RunStatus, text::summarise},
};

const FRAME: Duration = Duration::from_millis(100);

#[derive(Clone)]
pub struct Display(Arc<Mutex<Board>>);

#[derive(Default)]
struct Board {
    is_live: bool,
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

    pub fn observer(&self) -> Observer {
        let display = self.clone();
        Box::new(move |progress| display.board().update(progress))
    }

    pub fn export_notice(&self) -> ExportNotice {
        let display = self.clone();
        Box::new(move |notice| display.board().settle(format!("export: {notice}")))
    }

    /// Takes the board off the screen. Later lines are printed as they come.
    pub fn finish(&self) {
        let mut board = self.board();
        board.agents.clear();
        board.draw();
        board.is_live = false;
    }

    fn board(&self) -> MutexGuard<'_, Board> {
        self.0.lock().expect("no holder of the board panics")
    }
}

impl Board {
    fn update(&mut self, Progress { helper, follow_up, iteration, usage, event }: Progress<'_>) {
        let (who, tokens) = (format::agent(helper, follow_up), format::tokens(&usage));
        let step = match event {
            Event::Dispatched { task } => {
                let task = summarise(task, 80);
                if !self.is_live {
                    note(&format!("{who}: dispatched: {task}"));
                }
                self.agents.insert(helper, (task, None));
                return;
            }
            Event::CallingModel => "calling the model".into(),
            Event::CallingTool { name, summary } => summarise(&format!("{name} {summary}"), 60),
            Event::AwaitingHelpers => "waiting for helpers".into(),
            Event::Retrying { error, delay } => {
                let delay = format::duration(Some(delay.as_secs_f64() * 1000.0));
                self.settle(format!("{who}: {error} Trying again in {delay}."));
                "waiting to try again".into()
            }
            Event::Warning(warning) => return self.settle(format!("{who}: warning: {warning}")),
            Event::Interim("") => return,
            Event::Interim(words) => {
                return self.settle(format!("{who}: {}", words.trim().replace('\n', "\n      ")));
            }
            Event::Ended { status, error } => {
                let task = self.agents.remove(&helper).unwrap_or_default().0;
                let iterations = format::count(iteration, "iteration");
                let error = error.filter(|_| status != RunStatus::Cancelled);
                let cause = error.map(|error| format!("\n  {error}")).unwrap_or_default();
                return self.settle(format!(
                    "{who}: {status} after {iterations}, {tokens}: {task}{cause}"
                ));
            }
        };
        let line = format!("{who}: iteration {iteration}, {step}, {tokens}");
        match self.is_live {
            true => self.agents.entry(helper).or_default().1 = Some(line),
            false => note(&line),
        }
    }

    fn settle(&mut self, line: String) {
        if self.is_live { self.settled.push(line) } else { note(&line) }
    }

    /// Redraws the board, and returns whether it is live.
    fn draw(&mut self) -> bool {
        if !self.is_live {
            return false;
        }
        let term = Term::buffered_stderr();
        let (rows, columns) = term.size();
        let working = self
            .agents
            .values()
            .filter_map(|(task, step)| Some(format!("{}  {task}", step.as_ref()?)));
        let mut lines: Vec<String> = working.take(usize::from(rows).saturating_sub(3)).collect();
        let queued = self.agents.values().filter(|(_, step)| step.is_none()).count();
        let unseen = self.agents.len() - queued - lines.len();
        let others = [(unseen, "more at work"), (queued, "queued")]
            .into_iter()
            .filter(|(count, _)| *count > 0);
        lines.extend(others.map(|(count, state)| format!("{count} {state}")));

        let width = usize::from(columns).saturating_sub(1);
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
        true
    }
}

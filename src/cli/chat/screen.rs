//! Where a chat reads and writes: a line editor on a terminal, and plain lines anywhere else.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use console::style;
use tokio::{sync::mpsc, time::Instant};

use super::editor::Editor;
use crate::cli::{ask, format::printable, note};

pub enum Input {
    /// With the time that it was begun.
    Line(String, Instant),
    Interrupt,
    End,
}

pub enum Screen {
    Editor(Box<Editor>),
    Plain(mpsc::Receiver<String>),
}

impl Screen {
    pub fn open() -> Result<Self> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() || console::is_dumb() {
            return Ok(Self::Plain(ask::lines()));
        }
        Ok(Self::Editor(Box::new(Editor::open()?)))
    }

    /// Plain input is read only when it is `wanted`, since a script's lines are all there at once.
    /// Dropping the future loses nothing.
    pub async fn read(&mut self, wanted: bool) -> Result<Input> {
        match self {
            Self::Editor(editor) => editor.read().await,
            Self::Plain(lines) if wanted => {
                Ok(lines.recv().await.map_or(Input::End, |line| Input::Line(line, Instant::now())))
            }
            Self::Plain(_) => std::future::pending().await,
        }
    }

    /// The editor keeps a message that is being typed.
    pub fn forget_typed(&mut self) {
        match self {
            Self::Editor(editor) => editor.forget_answer(),
            Self::Plain(lines) => ask::forget_typed(Some(lines)),
        }
    }

    pub fn is_interactive(&self) -> bool {
        matches!(self, Self::Editor(_))
    }

    /// Writes the main agent's words, which need not end a line.
    pub fn say(&mut self, text: &str) -> Result<()> {
        match self {
            Self::Editor(editor) => editor.stream(&printable(text)),
            Self::Plain(_) => {
                let mut out = io::stdout();
                let text = if out.is_terminal() { printable(text) } else { text.into() };
                Ok(out.write_all(text.as_bytes()).and_then(|()| out.flush())?)
            }
        }
    }

    /// Writes lines that are not the main agent's. They are faint unless they are `important`.
    pub fn note(&mut self, text: &str, important: bool) -> Result<()> {
        let Self::Editor(editor) = self else {
            note(text);
            return Ok(());
        };
        let paint = |line: &str| {
            format!("{}\n", if important { style(line).yellow() } else { style(line).dim() })
        };
        editor.write(&printable(text).lines().map(paint).collect::<String>())
    }

    pub fn set_prompt(&mut self, prompt: String) -> Result<()> {
        match self {
            Self::Editor(editor) => editor.set_prompt(prompt),
            Self::Plain(_) => Ok(()),
        }
    }
}

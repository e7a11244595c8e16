//! Where a chat reads and writes: a line editor on a terminal, and plain lines anywhere else.

use std::{
    io::{self, IsTerminal, Write},
    time::Duration,
};

use anyhow::Result;
use console::{Alignment, Term, measure_text_width, pad_str, style};
use rustyline_async::{Readline, ReadlineEvent, SharedWriter};
use tokio::{sync::mpsc, time::Instant, time::timeout_at};

use crate::cli::{ask, format::printable, note};

/// Lines that follow each other this fast were pasted, and make one message.
const PASTE: Duration = Duration::from_millis(20);

pub enum Input {
    Line(String),
    Interrupt,
    End,
}

pub enum Screen {
    Editor(Box<Editor>),
    Plain(mpsc::Receiver<String>),
}

pub struct Editor {
    readline: Readline,
    writer: SharedWriter,
    prompt: String,
    /// The row of the answer that is still growing. The editor misplaces output that ends no line,
    /// so this is shown as the first row of the prompt.
    row: String,
    /// The lines entered so far, and when the last came.
    entered: Option<(String, Instant)>,
}

impl Screen {
    pub fn open() -> Result<Self> {
        if !io::stdin().is_terminal() || !io::stdout().is_terminal() || console::is_dumb() {
            return Ok(Self::Plain(ask::lines()));
        }
        let prompt = "> ".to_owned();
        let (mut readline, writer) = Readline::new(prompt.clone())?;
        readline.should_print_line_on(true, false);
        Ok(Self::Editor(Box::new(Editor {
            readline,
            writer,
            prompt,
            row: String::new(),
            entered: None,
        })))
    }

    /// Plain input is read only when it is `wanted`, since a script's lines are all there at once.
    /// Dropping the future loses nothing.
    pub async fn read(&mut self, wanted: bool) -> Result<Input> {
        match self {
            Self::Editor(editor) => editor.read().await,
            Self::Plain(lines) if wanted => Ok(lines.recv().await.map_or(Input::End, Input::Line)),
            Self::Plain(_) => std::future::pending().await,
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
        if let Self::Editor(editor) = self
            && editor.prompt != prompt
        {
            editor.prompt = prompt;
            editor.show_prompt()?;
        }
        Ok(())
    }
}

impl Editor {
    async fn read(&mut self) -> Result<Input> {
        loop {
            let event = match &self.entered {
                Some((_, at)) => timeout_at(*at + PASTE, self.readline.readline()).await.ok(),
                None => Some(self.readline.readline().await),
            };
            match event.transpose()? {
                Some(ReadlineEvent::Line(line)) => {
                    let before =
                        self.entered.take().map(|(text, _)| text + "\n").unwrap_or_default();
                    self.readline.add_history_entry(line.clone());
                    self.entered = Some((before + &line, Instant::now()));
                }
                Some(ReadlineEvent::Interrupted) => return Ok(Input::Interrupt),
                Some(ReadlineEvent::Eof) => return Ok(Input::End),
                None => {
                    return Ok(Input::Line(
                        self.entered.take().map(|(text, _)| text).unwrap_or_default(),
                    ));
                }
            }
        }
    }

    /// Adds to the answer, wrapping it between words.
    fn stream(&mut self, text: &str) -> Result<()> {
        let (width, mut full_rows) = (columns(), String::new());
        for character in text.replace('\t', "    ").chars() {
            self.row.push(character);
            let end = match character {
                '\n' => self.row.len(),
                _ if measure_text_width(&self.row) < width => continue,
                _ => self.row.rfind(' ').map_or(self.row.len() - character.len_utf8(), |at| at + 1),
            };
            full_rows.extend([self.row[..end].trim_end(), "\n"]);
            self.row.drain(..end);
        }
        self.show_prompt()?;
        self.write(&full_rows)
    }

    fn show_prompt(&mut self) -> Result<()> {
        let width = if self.row.is_empty() { 0 } else { columns() };
        let row = pad_str(&self.row, width, Alignment::Left, None);
        Ok(self.readline.update_prompt(&format!("{row}{}", self.prompt))?)
    }

    /// The lines show at the next read.
    fn write(&mut self, lines: &str) -> Result<()> {
        Ok(self.writer.write_all(lines.as_bytes())?)
    }
}

impl Drop for Editor {
    /// Shows what is left to show, and takes the prompt away.
    fn drop(&mut self) {
        let _ = self.readline.flush();
    }
}

fn columns() -> usize {
    Term::stdout().size().1.into()
}

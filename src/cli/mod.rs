//! The command line. Results go to stdout, progress and errors to stderr.

mod ask;
mod audit;
mod chat;
mod demo;
mod doctor;
mod format;
mod interrupt;
mod progress;
mod report;
mod run;
mod serve;

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{Args, Parser, Subcommand};
use serde::Serialize;

use self::{interrupt::on_interrupt, run::Job};
use crate::{
    analysis,
    config::{self, Config, Environment, ExportConfig},
    runtime::{self, Setup},
    store::{Reader, Store},
    types::{SetupError, TraceId},
};

/// Runs a chat agent with background helpers, and records every step.
#[derive(Parser)]
#[command(version, after_help = "Start with `spanloom demo`: it needs no key and no network.")]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
struct Options {
    /// The config file [default: SPANLOOM_CONFIG, else spanloom/config.toml in your config folder]
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Where the record is kept [default: SPANLOOM_DATA, else spanloom in your data folder]
    #[arg(long, global = true, value_name = "DIR")]
    data: Option<PathBuf>,
    /// The folder that agents work in [default: the current folder; for serve, none]
    #[arg(long, global = true, value_name = "DIR")]
    workspace: Option<PathBuf>,
    /// An entry of [models] in the config, or a model at OPENAI_BASE_URL or a local Ollama
    #[arg(long, global = true, value_name = "NAME")]
    model: Option<String>,
    /// Print one JSON value
    #[arg(long, global = true)]
    json: bool,
}

#[derive(Subcommand)]
enum Command {
    /// Watch three helpers work and trace a wrong figure, with no key and no network
    Demo {
        /// Exit at the end instead of serving the viewer
        #[arg(long)]
        no_serve: bool,
        /// The viewer's address [default: 127.0.0.1:7717, or a free port]
        #[arg(long, value_name = "ADDR")]
        listen: Option<String>,
    },
    /// Run one request to its end, helpers and follow-ups included
    Run {
        prompt: String,
        #[command(flatten)]
        continued: Continued,
        #[command(flatten)]
        allowed: Allowed,
    },
    /// Talk to the agent while its helpers work
    Chat {
        #[command(flatten)]
        continued: Continued,
        #[command(flatten)]
        allowed: Allowed,
    },
    /// Go on with a request that was interrupted
    Resume {
        /// A trace's id, the start of one, or `last`
        trace: String,
        #[command(flatten)]
        allowed: Allowed,
    },
    /// List traces, newest first
    Traces {
        #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
        limit: u32,
        /// Start after this trace, to get the next page
        #[arg(long, value_name = "TRACE")]
        before: Option<String>,
    },
    /// Print a trace's call tree
    Show {
        /// A trace's id, the start of one, or `last`
        trace: String,
        /// Print this step's inputs and outputs instead
        #[arg(long, value_name = "SPAN")]
        at: Option<String>,
    },
    /// Find the helper and step that some text in an answer came from
    Blame {
        /// A trace's id, the start of one, or `last`
        trace: String,
        /// The text, exactly as it stands in the answer
        #[arg(allow_hyphen_values = true)]
        text: String,
        /// Start from this step's output instead of the final answer
        #[arg(long, value_name = "SPAN")]
        at: Option<String>,
    },
    /// List the changes that tools made, oldest first
    Audit {
        /// Only those of this trace, or of `last`
        #[arg(long, value_name = "TRACE")]
        trace: Option<String>,
        /// Only those of this helper
        #[arg(long, value_name = "ID")]
        helper: Option<String>,
        /// Only those to this file or folder of the workspace
        #[arg(long, value_name = "PATH")]
        path: Option<PathBuf>,
    },
    /// Check the config, and suggest settings
    Doctor,
    /// Serve the viewer and the API, and run the schedules
    Serve {
        #[arg(long, default_value = serve::USUAL_ADDRESS, value_name = "ADDR")]
        listen: String,
    },
}

#[derive(Args)]
struct Continued {
    /// Go on with this conversation: its id, the start of it, or `last`
    #[arg(long, value_name = "ID")]
    conversation: Option<String>,
}

#[derive(Args)]
struct Allowed {
    /// Let this tool run where it would ask; `edits` is the three that change files
    #[arg(long, value_name = "TOOL", value_delimiter = ',', value_parser = tool_name)]
    allow: Vec<String>,
}

fn tool_name(name: &str) -> Result<String, String> {
    let name = name.to_owned();
    runtime::check_names([&name]).map(|()| name)
}

/// Exits with 0 when done, 1 when the work failed or nothing matched, and 2 on wrong use or config.
pub fn main() -> ExitCode {
    let Cli { command, mut options } = Cli::parse();
    let path_in = |variable: &str| {
        std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
    };
    options.config = options.config.or_else(|| path_in("SPANLOOM_CONFIG"));
    options.data = options.data.or_else(|| path_in("SPANLOOM_DATA"));
    match execute(command, &options, Environment::of_process()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            note(&format!("error: {error:#}"));
            ExitCode::from(if error.is::<SetupError>() { 2 } else { 1 })
        }
    }
}

fn execute(command: Command, options: &Options, environment: Environment) -> Result<()> {
    match command {
        Command::Demo { no_serve, listen } => {
            block_on(demo::demo(options, environment, no_serve, listen))
        }
        Command::Run { prompt, continued, allowed } => {
            let job = Job::Prompt { prompt, conversation: options.conversation(continued)? };
            block_on(run::run(options, environment, job, allowed.allow))
        }
        Command::Chat { .. } if options.json => {
            Err(SetupError("chat has no JSON form. Use `run --json`, or the API.".into()).into())
        }
        Command::Chat { continued, allowed } => block_on(chat::chat(
            options,
            environment,
            options.conversation(continued)?,
            allowed.allow,
        )),
        Command::Resume { trace, allowed } => {
            let job = Job::Resume(options.trace(&options.store()?.reader()?, &trace)?);
            block_on(run::run(options, environment, job, allowed.allow))
        }
        Command::Audit { trace, helper, path } => audit::audit(options, trace, helper, path),
        Command::Doctor => doctor::doctor(options, environment),
        Command::Serve { listen } => block_on(serve::serve(options, &environment, &listen)),
        Command::Traces { limit, before } => {
            let reader = options.store()?.reader()?;
            let before = before.map(|name| options.trace(&reader, &name)).transpose()?;
            options.print(&reader.traces(limit, before)?, |traces| report::traces(traces, limit))
        }
        Command::Show { trace, at } => {
            let reader = options.store()?.reader()?;
            let trace_id = options.trace(&reader, &trace)?;
            match at {
                None => options.print(&analysis::tree(&reader, trace_id)?, report::tree),
                Some(span) => options.print(
                    &analysis::detail(&reader, trace_id, reader.find_span(trace_id, &span)?)?,
                    report::step,
                ),
            }
        }
        Command::Blame { trace, text, at } => {
            let reader = options.store()?.reader()?;
            let trace_id = options.trace(&reader, &trace)?;
            let at = at.map(|span| reader.find_span(trace_id, &span)).transpose()?;
            options.print(&analysis::blame(&reader, trace_id, at, &text)?, |blame| {
                report::blame(blame, &text)
            })
        }
    }
}

impl Options {
    fn store(&self) -> Result<Store, SetupError> {
        Store::open(&self.data.clone().map_or_else(config::default_data_folder, Ok)?)
    }

    fn setup(
        &self,
        environment: Environment,
        workspace: Option<PathBuf>,
    ) -> Result<Setup, SetupError> {
        Ok(Setup {
            config: Config::load(self.config.as_deref(), &environment)?,
            model: self.model.clone(),
            export: ExportConfig::from_environment(&environment)?,
            store: self.store()?,
            environment,
            workspace,
        })
    }

    /// The conversation's id or the start of it, with `last` looked up.
    fn conversation(&self, Continued { conversation }: Continued) -> Result<Option<String>> {
        if conversation.as_deref() != Some("last") {
            return Ok(conversation);
        }
        let reader = self.store()?.reader()?;
        Ok(reader.trace(self.trace(&reader, "last")?)?.conversation_id.map(|id| id.to_string()))
    }

    /// The workspace's real path.
    fn workspace(&self) -> Result<PathBuf, SetupError> {
        let folder = self.workspace.as_deref().unwrap_or(Path::new("."));
        folder.canonicalize().map_err(|error| {
            SetupError(format!(
                "cannot open the workspace {}: {error}. Name a folder with --workspace.",
                folder.display()
            ))
        })
    }

    fn trace(&self, reader: &Reader, name: &str) -> Result<TraceId> {
        if name == "last" { reader.last_trace(&self.workspace()?) } else { reader.find_trace(name) }
    }

    /// Prints a result, as JSON or as `text` writes it.
    fn print<T: Serialize>(&self, result: &T, text: impl FnOnce(&T) -> String) -> Result<()> {
        let is_terminal = io::stdout().is_terminal();
        let mut out = BufWriter::new(io::stdout().lock());
        if self.json {
            serde_json::to_writer(&mut out, result).map_err(io::Error::from)?;
            writeln!(out)?;
        } else {
            let text = text(result);
            let text = if is_terminal { format::printable(&text) } else { text };
            text.lines().try_for_each(|line| writeln!(out, "{line}"))?;
        }
        Ok(out.flush()?)
    }
}

/// Writes a line to stderr.
fn note(line: &str) {
    // Nothing can be done about a closed stderr, and the work must go on.
    let _ = io::stderr().write_all((format::printable(line) + "\n").as_bytes());
}

fn block_on(work: impl Future<Output = Result<()>>) -> Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let result = runtime.block_on(work);
    // A tool that is stuck in a system call must not hold up the exit.
    runtime.shutdown_background();
    result
}

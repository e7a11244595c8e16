//! The command line. Results go to stdout, progress and errors to stderr.

mod arguments;
mod ask;
mod audit;
mod blame;
mod chat;
mod compare;
mod demo;
mod doctor;
mod interrupt;
mod knowledge;
mod progress;
mod report;
mod retention;
mod run;
mod search;
mod serve;
mod transfer;
mod trial;
mod undo;
mod writes;

use std::{
    io::{self, BufWriter, IsTerminal, Write},
    path::{Path, PathBuf},
    process::ExitCode,
};

use anyhow::Result;
use clap::{CommandFactory, Parser};
use serde::Serialize;

use self::{
    arguments::{Cli, Command, Continued, Options},
    interrupt::on_interrupt,
    run::Job,
};
use crate::{
    analysis,
    config::{self, Config, Environment, ExportConfig},
    runtime::{self, Setup},
    store::{self, Reader, Store, TraceFilter},
    types::{SetupError, TraceId, format},
};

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
            let fix = store::advice(&error).map_or_default(|fix| format!(". {fix}."));
            note(&format!("error: {error:#}{fix}"));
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
        Command::Audit(audit) => audit::audit(options, audit),
        Command::Undo(undo) => undo::undo(options, undo),
        Command::Knowledge(job) => knowledge::knowledge(options, &environment, job),
        Command::Import { files } => transfer::import(options, &files),
        Command::Export { trace, output } => transfer::export(options, &trace, output),
        Command::Delete { ids, how } => retention::delete(options, &ids, &how),
        Command::Prune { limits, force, how } => {
            retention::prune(options, &environment, limits, force, &how)
        }
        Command::Backup { folder } => retention::backup(options, &folder),
        Command::Token { scope } => serve::token(options, &environment, scope),
        Command::Doctor { offline } => block_on(doctor::doctor(options, environment, offline)),
        Command::Config => {
            Ok(io::stdout().write_all(include_bytes!("../../examples/config.toml"))?)
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "spanloom", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Serve { listen } => block_on(serve::serve(options, &environment, &listen)),
        Command::Traces { limit, before } => {
            let reader = options.store()?.reader()?;
            let before = before.map(|name| options.trace(&reader, &name)).transpose()?;
            options.print(
                &reader.traces(limit, &TraceFilter { before, ..TraceFilter::default() })?,
                |traces| report::traces(traces, limit),
            )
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
        Command::Blame(blame) => blame::blame(options, blame),
        Command::Fork(fork) => block_on(compare::fork(options, environment, fork)),
        Command::Diff { first, second } => compare::diff(options, &first, &second),
        Command::Search(search) => search::search(options, search),
        Command::Report { trace, output, format, blame } => {
            blame::postmortem(options, &trace, output, format, &blame)
        }
    }
}

impl Options {
    /// The store, with the steps of received traces up to date.
    fn store(&self) -> Result<Store, SetupError> {
        let store = self.open_store()?;
        if let Err(error) = analysis::settle(&store) {
            note(&format!("warning: received traces may lack their latest spans: {error:#}"));
        }
        Ok(store)
    }

    fn open_store(&self) -> Result<Store, SetupError> {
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
            tools: Vec::new(),
            export: ExportConfig::from_environment(&environment)?,
            store: self.open_store()?,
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
        Ok(reader
            .trace(reader.last_trace(&self.workspace()?, false)?)?
            .conversation_id
            .map(|id| id.to_string()))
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
        if name == "last" {
            reader.last_trace(&self.workspace()?, true)
        } else {
            reader.find_trace(name)
        }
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

fn check_allowed(setup: &Setup, allow: &[String]) -> Result<(), SetupError> {
    runtime::check_names(&setup.config, allow)
        .map_err(|cause| SetupError(format!("--allow: {cause}")))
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

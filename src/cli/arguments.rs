//! The commands and their options.

use std::path::PathBuf;

use clap::{ArgGroup, Args, Parser, Subcommand};

use crate::{
    analysis::Form,
    config::{Scope, USUAL_ADDRESS},
    types::parse_time,
};

/// Runs a chat agent with background helpers, and records every step.
#[derive(Parser)]
#[command(version, after_help = "Start with `spanloom demo`: it needs no key and no network.")]
pub struct Cli {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub options: Options,
}

#[derive(Args)]
#[command(next_help_heading = "Global options")]
pub struct Options {
    /// The config file [default: SPANLOOM_CONFIG, else spanloom/config.toml in your config folder]
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Where the record is kept [default: SPANLOOM_DATA, else spanloom in your data folder]
    #[arg(long, global = true, value_name = "DIR")]
    pub data: Option<PathBuf>,
    /// The folder that agents work in [default: the current folder; for serve, none]
    #[arg(long, global = true, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// An entry of [models] in the config, or a model at OPENAI_BASE_URL or a local Ollama
    #[arg(long, global = true, value_name = "NAME")]
    pub model: Option<String>,
    /// Print one JSON value
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Subcommand)]
pub enum Command {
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
    /// Find the helper and step that some text in an answer, a file or a note came from
    Blame(Blame),
    /// Run a trace again from one step, with a correction, another task or another model
    Fork(Fork),
    /// Compare two runs, helper by helper
    Diff {
        /// A trace's id, the start of one, or `last`
        first: String,
        second: String,
    },
    /// Find steps in all traces, newest first. With --model, only those of agents whose model `show` names so
    Search(Search),
    /// Write a trace's post-mortem: its findings, blame chains, writes and call tree
    Report {
        /// A trace's id, the start of one, or `last`
        trace: String,
        /// Write it to this file instead of printing it
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
        /// [default: html if the file's name ends so, else markdown]
        #[arg(long)]
        format: Option<Form>,
        /// Also blame this text of the answer
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        blame: Vec<String>,
    },
    /// List the writes in the ledger, oldest first, or tell the whole story of one
    Audit(Audit),
    /// Take back a write, a helper's writes or a trace's, and keep what others have changed since
    Undo(Undo),
    /// Add, list and show the notes in the knowledge base
    #[command(subcommand)]
    Knowledge(Knowledge),
    /// Add traces from files: OTLP as JSON or protobuf, or a download from Jaeger or Tempo
    Import {
        /// They may be packed with gzip or zstd. `-` is the standard input
        #[arg(required = true)]
        files: Vec<PathBuf>,
    },
    /// Print a trace as OTLP JSON, with all its content
    Export {
        /// A trace's id, the start of one, or `last`
        trace: String,
        /// Write it to this file instead
        #[arg(long, short, value_name = "FILE")]
        output: Option<PathBuf>,
    },
    /// Delete conversations or received traces, with their forks and all their content
    Delete {
        /// The id of a conversation, of its only trace or of a received trace, the start of one, or `last`
        #[arg(required = true)]
        ids: Vec<String>,
        #[command(flatten)]
        how: Deleting,
    },
    /// Delete the oldest conversations and received traces [default: as [retention] says]
    Prune {
        #[command(flatten)]
        limits: crate::config::Retention,
        /// Also those that wrote a current note
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        how: Deleting,
    },
    /// Copy the store, even while it is in use, to a new data folder
    Backup { folder: PathBuf },
    /// Print one of the server's tokens
    Token { scope: Scope },
    /// Check the config, the models, the sandbox, MCP servers and the collector, and say what to do
    Doctor {
        /// Call no server. Otherwise each model is asked for one tool call
        #[arg(long)]
        offline: bool,
    },
    /// Print a commented config to start from
    Config,
    /// Print the completions for a shell
    Completions { shell: clap_complete::Shell },
    /// Serve the viewer and the API, and run the schedules
    Serve {
        #[arg(long, default_value = USUAL_ADDRESS, value_name = "ADDR")]
        listen: String,
    },
}

#[derive(Args)]
pub struct Deleting {
    /// Keep the versions of files and notes that they wrote, so that those writes can be undone
    #[arg(long)]
    pub keep_writes: bool,
    /// Say what would be deleted
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask on a terminal
    #[arg(long, short)]
    pub yes: bool,
}

#[derive(Args)]
pub struct Continued {
    /// Go on with this conversation: its id, the start of it, or `last`
    #[arg(long, value_name = "ID")]
    pub conversation: Option<String>,
}

#[derive(Args)]
pub struct Allowed {
    /// Let this tool run where it would ask; `edits` is the three that change files
    #[arg(long, value_name = "TOOL", value_delimiter = ',')]
    pub allow: Vec<String>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("source").args(["file", "note"])))]
pub struct Blame {
    /// A trace's id, the start of one, or `last`. With --file or --note, the text takes its place
    #[arg(value_name = "TRACE", allow_hyphen_values = true, required_unless_present = "source")]
    pub first: Option<String>,
    /// A figure, a date, a link or some words of the answer
    #[arg(
        allow_hyphen_values = true,
        required_unless_present = "source",
        conflicts_with = "source"
    )]
    pub text: Option<String>,
    /// Start from this step instead of the final answer
    #[arg(long, value_name = "SPAN", conflicts_with = "source")]
    pub at: Option<String>,
    /// Say who wrote each line of this file, or trace some text in it
    #[arg(long, value_name = "PATH")]
    pub file: Option<PathBuf>,
    /// The same for a note
    #[arg(long, value_name = "TITLE")]
    pub note: Option<String>,
    /// Look in the version that this write left [default: the newest that holds the text]
    #[arg(long, value_name = "ID", requires = "source", requires = "first")]
    pub write: Option<i64>,
}

#[derive(Args)]
#[command(group(ArgGroup::new("change").args(["output", "output_file", "replace", "task"])))]
pub struct Fork {
    /// The step's id, or the start of it
    pub span: String,
    /// The trace that has it [default: the one in which it ran]
    #[arg(long, value_name = "TRACE")]
    pub trace: Option<String>,
    /// The tool result, summary or answer that the step should have had
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub output: Option<String>,
    /// The same, from a file
    #[arg(long, value_name = "FILE")]
    pub output_file: Option<PathBuf>,
    /// The step's own output or task, or its calls' arguments, with NEW for OLD
    #[arg(long, num_args = 2, value_names = ["OLD", "NEW"], allow_hyphen_values = true)]
    pub replace: Vec<String>,
    /// Another task for the step's helper, or another message for the main agent
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub task: Option<String>,
    #[command(flatten)]
    pub allowed: Allowed,
}

#[derive(Args)]
pub struct Search {
    /// Words and values, all of which a step must have. Words in "quotes" must stand together
    pub words: Vec<String>,
    /// Only in this trace, or in `last`
    #[arg(long, value_name = "TRACE")]
    pub trace: Option<String>,
    /// Only steps with this status, such as error or denied, or agents that ended so, such as timed_out
    #[arg(long)]
    pub status: Option<String>,
    /// Only steps of this helper and those below it: its id, or with --trace its number
    #[arg(long)]
    pub helper: Option<String>,
    /// Only steps of agents with this profile, such as main or helper
    #[arg(long, value_name = "NAME")]
    pub agent: Option<String>,
    /// Only calls of this tool
    #[arg(long, value_name = "NAME")]
    pub tool: Option<String>,
    /// Only steps from this time on: 2027-01-31, "2027-01-31 14:00" (UTC), or 7d for a week ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<i64>,
    /// Only steps before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<i64>,
    #[arg(long, default_value_t = 50, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    pub limit: u32,
    /// Start after this step, to get the next page
    #[arg(long, value_name = "STEP")]
    pub before: Option<String>,
}

/// Which writes are meant.
#[derive(Args)]
pub struct Writes {
    /// This write, or those from one id to another, such as 12-17
    #[arg(long, value_name = "ID", value_parser = ids)]
    pub write: Option<(i64, i64)>,
    /// The writes of this helper and those below it: its id, or with --trace its number
    #[arg(long, value_name = "HELPER")]
    pub helper: Option<String>,
    /// The writes of this trace, or of `last`
    #[arg(long, value_name = "TRACE")]
    pub trace: Option<String>,
}

#[derive(Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Audit {
    #[command(subcommand)]
    pub job: Option<AuditJob>,
    #[command(flatten)]
    pub writes: Writes,
    /// Only those to this file or folder of the workspace
    #[arg(long, value_name = "PATH", conflicts_with = "note")]
    pub path: Option<PathBuf>,
    /// Only those to this note
    #[arg(long, value_name = "TITLE")]
    pub note: Option<String>,
    /// Only those from this time on: 2027-01-31, "2027-01-31 14:00" (UTC), or 7d for a week ago
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub since: Option<i64>,
    /// Only those before this time
    #[arg(long, value_name = "TIME", value_parser = parse_time)]
    pub until: Option<i64>,
    /// Show what each changed
    #[arg(long)]
    pub diff: bool,
    /// Print CSV
    #[arg(long, conflicts_with = "json")]
    pub csv: bool,
}

#[derive(Subcommand)]
pub enum AuditJob {
    /// Check the ledger's chain and contents, and print its head
    Verify {
        /// A head that was printed or exported earlier, which the chain must pass through
        #[arg(long, value_name = "HASH")]
        head: Option<blake3::Hash>,
    },
    /// Remove the content that a write wrote or deleted from the store, for good
    Erase {
        write: i64,
        /// Erase what it replaced instead
        #[arg(long)]
        old: bool,
        /// Do not ask
        #[arg(long)]
        yes: bool,
    },
}

#[derive(Args)]
#[command(group(ArgGroup::new("which").args(["write", "helper", "trace"]).multiple(true).required(true)))]
pub struct Undo {
    #[command(flatten)]
    pub writes: Writes,
    /// Show what would change, and change nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask, even on a terminal
    #[arg(long)]
    pub yes: bool,
}

#[derive(Subcommand)]
pub enum Knowledge {
    /// Save Markdown and text files as notes, each titled by its path without the extension
    Add {
        /// Files, or folders of them
        #[arg(required = true)]
        paths: Vec<PathBuf>,
        /// Put this before each title, as a folder
        #[arg(long, value_name = "PREFIX")]
        under: Option<String>,
    },
    /// List the notes
    List,
    /// Print a note
    Show {
        title: String,
        /// As this write left it. `audit --note` lists the versions
        #[arg(long, value_name = "ID")]
        write: Option<i64>,
    },
    /// Find notes, as agents do
    Search {
        #[arg(required = true)]
        words: Vec<String>,
    },
    /// Delete a note. Its versions stay in the ledger
    Remove { title: String },
}

fn ids(text: &str) -> Result<(i64, i64), &'static str> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let range = first.parse().ok().zip(last.parse().ok()).filter(|(first, last)| first <= last);
    range.ok_or("expected a write's number, or two such as 12-17")
}

//! Spanloom runs a chat agent that hands work to helpers, and records every step well enough to
//! say where a wrong statement came from.
//!
//! To run agents inside your own program, start at [`Spanloom`]. What this page lists under
//! "Re-exports" is the library's API. The modules are what the commands are made of, and may change.
//! `docs/architecture.md` in the repository maps them.

pub mod analysis;
pub mod cli;
pub mod config;
pub mod demo;
pub mod ledger;
pub mod library;
pub mod model;
mod net;
pub mod otlp;
mod relay;
pub mod runtime;
#[cfg(test)]
mod scramble;
pub mod server;
pub mod store;
pub mod telemetry;
pub mod tools;
pub mod types;

pub use schemars;

pub use self::{
    config::{Config, Environment, ModelConfig, Profile as Agent},
    library::{Builder, Conversation, Run, Spanloom, Task, TaskResult},
    runtime::Outcome,
    tools::CustomTool as Tool,
    types::{Approval, ConversationId, Decision, Event, Role, RunStatus, TraceId, What},
};

#[cfg(doctest)]
#[doc = include_str!("../docs/library.md")]
struct Guide;

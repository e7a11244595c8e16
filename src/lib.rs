//! Spanloom runs a chat agent that hands work to helpers, and records every step well enough to
//! say where a wrong statement came from.
//!
//! A module uses only those below it in this list:
//!
//! - [`cli`] turns commands into library calls; [`demo`] is the scripted model behind one of them.
//! - [`server`] does the same for HTTP, and serves the viewer.
//! - [`runtime`] is conversations, the agent loop, helpers, their limits and the tool gate.
//! - [`analysis`] builds trees and blame from the record alone.
//! - [`model`], [`tools`] and [`otlp`] talk to the outside world.
//! - [`telemetry`] makes spans and feeds them to the store; [`ledger`] records and makes writes.
//! - [`store`] is SQLite.
//! - [`config`] and [`types`] are settings and plain data.
//!
//! The command line and its JSON are the stable interfaces. This Rust API may still change.

pub mod analysis;
pub mod cli;
pub mod config;
pub mod demo;
pub mod ledger;
pub mod model;
mod net;
pub mod otlp;
pub mod runtime;
pub mod server;
pub mod store;
pub mod telemetry;
pub mod tools;
pub mod types;

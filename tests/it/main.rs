//! Spanloom as users meet it: the real binary in a cleared environment, with its real loop, HTTP
//! client and SQLite. Only the model and the collector are scripted.

mod api;
mod approvals;
mod bad_input;
mod blame;
mod budget;
mod chat;
mod clients;
mod context;
mod conversations;
#[cfg(target_os = "linux")]
mod crowd;
mod deletion;
mod demo;
mod export;
mod faults;
mod files;
mod findings;
mod fork;
mod handoffs;
mod helpers;
mod knowledge;
mod ledger;
mod library;
mod mcp;
mod planted;
mod providers;
mod real;
mod received;
mod record;
mod recovery;
mod released;
mod retries;
mod rig;
mod rights;
mod schedules;
mod search;
mod serve;
mod setup;
#[cfg(target_os = "linux")]
mod shell;
mod stack;
mod streams;
mod undo;
mod web;
mod writes;

//! Spanloom as users meet it: the real binary in a cleared environment, with its real loop, HTTP
//! client and SQLite. Only the model and the collector are scripted.

mod approvals;
mod bad_input;
mod blame;
mod budget;
mod chat;
mod context;
mod conversations;
mod demo;
mod export;
mod files;
mod helpers;
mod real;
mod record;
mod recovery;
mod retries;
mod rig;
mod rights;
mod schedules;
mod serve;
mod streams;
mod web;
mod writes;

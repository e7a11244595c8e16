//! Spanloom as users meet it: the real binary in a cleared environment, with its real loop, HTTP
//! client and SQLite. Only the model and the collector are scripted.

mod bad_input;
mod blame;
mod demo;
mod export;
mod files;
mod helpers;
mod real;
mod record;
mod retries;
mod rig;
mod serve;
mod streams;

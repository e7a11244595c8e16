//! `spanloom import` and `spanloom export`.

use std::{
    fs,
    io::{self, Seek},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};

use super::{Options, format::count, note, report};
use crate::{
    analysis,
    otlp::{self, decode},
    types::{NotFound, SetupError},
};

/// Before and after unpacking. A file is read whole.
const LARGEST_FILE: usize = 2 << 30;

/// Reads all the files before it stores any, so that a bad one leaves the store as it was.
pub fn import(options: &Options, files: &[PathBuf]) -> Result<()> {
    let mut batches = Vec::new();
    for file in files {
        let found = read(file).and_then(|it| decode::file(it, LARGEST_FILE));
        let fault = |error| SetupError(format!("cannot import {}: {error:#}.", file.display()));
        batches.extend(found.map_err(fault)?);
    }
    let store = options.store()?;
    let receipt = otlp::receive(&store, batches, Some(&options.workspace()?))?;
    analysis::settle(&store)?;
    receipt.complaint().into_iter().for_each(|complaint| note(&format!("warning: {complaint}.")));
    ensure!(receipt.spans + receipt.left_out > 0, NotFound("there is no span to import.".into()));

    let reader = store.reader()?;
    let ids = receipt.trace_ids.iter().chain(&receipt.own_traces);
    let traces = ids.map(|id| reader.trace(*id)).collect::<Result<Vec<_>>>()?;
    note(&format!("imported {}", count(receipt.spans as u64, "span")));
    options.print(&traces, |traces| report::traces(traces, u32::MAX))
}

fn read(file: &Path) -> Result<Vec<u8>> {
    if file == "-" {
        return decode::read_up_to(io::stdin(), LARGEST_FILE);
    }
    let file = fs::File::open(file)?;
    ensure!(file.metadata()?.len() <= LARGEST_FILE as u64, decode::TooLarge::Bytes(LARGEST_FILE));
    decode::read_up_to(file, LARGEST_FILE)
}

pub fn export(options: &Options, trace: &str, output: Option<PathBuf>) -> Result<()> {
    let reader = options.store()?.reader()?;
    let trace_id = reader.trace(options.trace(&reader, trace)?)?.trace_id;
    let Some(path) = output else { return otlp::export(&reader, trace_id, io::stdout()) };
    // A file that is there stays whole if the trace cannot be read.
    let mut draft = tempfile::tempfile()?;
    otlp::export(&reader, trace_id, &draft)?;
    draft.rewind()?;
    let copied = fs::File::create(&path).and_then(|mut file| io::copy(&mut draft, &mut file));
    copied.map(drop).with_context(|| format!("cannot write {}", path.display()))
}

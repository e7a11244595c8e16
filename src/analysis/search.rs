//! Full-text search over the steps of all traces.

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Spot,
    matching::{Needle, Text},
    record::Record,
};
use crate::{
    relay::relay,
    store::{Filter, Progress, Reader, STEPS, Store, Unindexed},
    types::{DELEGATE, Kind, RunStatus, SetupError, SpanRecord, SpanStatus, timestamp},
};

/// Spans in one commit. Running agents' records wait while it lasts.
const BATCH: i64 = 512;

/// A step that has all the words.
#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Found {
    #[serde(flatten)]
    pub spot: Spot,
    /// The start of its request's message.
    pub title: String,
    /// RFC 3339, in UTC.
    pub at: String,
    pub excerpt: String,
    /// The part of the excerpt that matched.
    pub matched: String,
}

/// Up to `limit` steps, newest first. Words in quotes must stand together.
pub fn search(store: &Store, query: &str, filter: &Filter, limit: usize) -> Result<Vec<Found>> {
    if let Some(status) = filter
        .status
        .as_ref()
        .filter(|it| it.parse::<SpanStatus>().is_err() && it.parse::<RunStatus>().is_err())
    {
        let known = "ok, error, denied, cancelled, interrupted, running, completed, failed, iteration_limit, budget_exhausted and timed_out";
        return Err(SetupError(format!("there is no status {status:?}. There are {known}.")).into());
    }
    let pieces = query.split(['"', '“', '”']).enumerate();
    let terms: Vec<Text> = pieces
        .flat_map(
            |(index, piece)| {
                if index % 2 == 0 { Text::new(piece).words() } else { vec![piece.into()] }
            },
        )
        .map(Text::new)
        .collect();
    let terms: Vec<_> = terms
        .into_iter()
        .filter(|term| term.keys(true).next().is_some())
        .map(|it| (Needle::verbatim(&it.raw), it))
        .collect();
    if terms.is_empty() && !query.trim().is_empty() {
        return Err(SetupError(format!("{query:?} has no word or figure to search for.")).into());
    }
    let keys: Vec<String> = terms.iter().flat_map(|(_, term)| term.keys(true)).collect();
    if !keys.is_empty() {
        index(store, || true)?;
    }

    let (reader, mut found) = (store.reader()?, Vec::new());
    reader.search(&keys, filter, |span| {
        let record = Record::new(&reader, span.trace_id);
        let text = Text::new(words_of(&record, &span)?);
        let place = |(needle, term): &(Needle, Text)| {
            let hit = needle.find(&text).filter(|hit| !hit.is_doubtful);
            hit.map(|hit| hit.range).or_else(|| text.find_stem(term))
        };
        if let Some(places) = terms.iter().map(place).collect::<Option<Vec<_>>>() {
            let range = places.into_iter().max_by_key(|range| range.len()).unwrap_or_default();
            found.push(Found {
                spot: record.spot(&span)?,
                title: reader.trace(span.trace_id)?.title,
                at: timestamp(span.started_at),
                excerpt: text.excerpt(&range),
                matched: text.raw[range].into(),
            });
        }
        Ok(found.len() < limit)
    })?;
    Ok(found)
}

/// Adds the steps that are new to the index, for as long as it `may_go_on`.
pub fn index(store: &Store, may_go_on: impl Fn() -> bool) -> Result<()> {
    if store.reader()?.unindexed(Progress::default(), 1)?.is_none() {
        return Ok(());
    }
    let (mut add, _lock) = (None, store.lock(STEPS)?);
    let read = |hand_on: &dyn Fn(_) -> Result<()>| {
        let mut done = Progress::default();
        while may_go_on()
            && let reader = store.reader()?
            && let Some(batch) = reader.unindexed(done, BATCH)?
        {
            done = batch.progress;
            let words = keys_of(&reader, &batch.spans)?;
            drop(reader);
            hand_on((batch, words))?;
        }
        Ok(())
    };
    relay(read, |(batch, words): (Unindexed, Vec<_>)| {
        let add = match &mut add {
            Some(add) => add,
            none => none.insert(store.indexer()?),
        };
        add(&batch, &words)
    })
}

fn keys_of(reader: &Reader, spans: &[SpanRecord]) -> Result<Vec<String>> {
    let Some(first) = spans.first() else { return Ok(Vec::new()) };
    let record = Record::new(reader, first.trace_id);
    let keys = |span| {
        Ok(Text::new(words_of(&record, span)?)
            .keys(false)
            .fold(String::new(), |all, key| all + &key + " "))
    };
    spans.iter().map(keys).collect()
}

/// What is new at a step: the message or task, the reply, or the arguments and the whole result.
fn words_of(record: &Record<'_>, span: &SpanRecord) -> Result<String> {
    let mut words = Vec::from_iter(span.error.clone().filter(|_| span.kind == Kind::Model));
    match span.kind {
        Kind::Agent if span.helper.is_none() && span.summary.is_none() => {}
        Kind::Request | Kind::Agent => {
            words.extend(record.sheet(span.input)?.map(|it| it.text.raw.clone()))
        }
        Kind::Model => {
            let reply = record.sheet(span.output)?;
            words.extend(
                reply.iter().flat_map(|it| [it.text.raw.clone(), it.reasoning.raw.clone()]),
            );
        }
        // A helper has the words of its dispatch as its own.
        Kind::Tool if span.tool() == Some(DELEGATE) && span.error.is_none() => {}
        Kind::Tool => {
            let result = record.sheet(span.output)?;
            let whole = record.sheet(result.as_ref().and_then(|it| it.message.body.source))?;
            let whole = whole.filter(|it| it.message.span_id == span.span_id).or(result);
            words.extend(
                whole.map(|it| it.text.raw.clone()).into_iter().chain(record.arguments(span)?),
            );
        }
        Kind::Iteration | Kind::Approval | Kind::Other => {}
    }
    Ok(words.join("\n"))
}

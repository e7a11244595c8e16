//! Traces from other frameworks as steps and messages, so that all other analysis works on them.
//!
//! Spans come late, twice and in any order. So a trace is worked out whole from the spans as they
//! came, again whenever more have come and somebody is about to read it.

mod dialects;
mod edges;
mod exported;
mod messages;
mod shape;

use std::{
    collections::HashMap,
    mem,
    time::{Duration, SystemTime},
};

use anyhow::Result;

use self::{dialects::Said, messages::Pool};
use crate::{
    config::ModelConfig,
    model::{Facts, Price},
    otlp::{self, RawSpan},
    relay::relay,
    store::{Derived, Reader, STEPS, Store, Unsettled},
    telemetry::names,
    types::{
        Attributes, Kind, RunStatus, SpanRecord, SpanStatus, TOOL_SPAN, round_cost,
        text::summarise, unix_nanos,
    },
};

/// A trace without its root counts as running until nothing has arrived for this long.
const PATIENCE: Duration = Duration::from_secs(5 * 60);
/// A little longer than OpenTelemetry's SDKs wait between batches.
const QUIET: Duration = Duration::from_secs(6);
/// Small traces are committed together, up to about this many spans.
const BATCH: usize = 4096;

/// A span on its way to being a step.
struct Node {
    span: SpanRecord,
    said: Said,
    /// Those that analysis goes by. The sender's others stay with the span as it came.
    attributes: Attributes,
    parent: Option<usize>,
    /// The nearest agent or tool call above it.
    scope: Option<usize>,
}

#[derive(Default)]
struct Prices(HashMap<(String, String), Option<Price>>);

pub fn is_settled(store: &Store) -> Result<bool> {
    Ok(store.reader()?.unsettled(unix_nanos(SystemTime::now()))?.is_empty())
}

/// Brings the steps of all received traces up to date.
pub fn settle(store: &Store) -> Result<()> {
    settle_where(store, |_| true)
}

/// The same, but for traces that are still arriving, which would only have to be worked out again.
pub fn settle_quiet(store: &Store) -> Result<()> {
    let since = unix_nanos(SystemTime::now() - QUIET);
    settle_where(store, |trace| trace.arrived_at.is_none_or(|at| at <= since))
}

fn settle_where(store: &Store, is_wanted: impl Fn(&Unsettled) -> bool) -> Result<()> {
    let now = unix_nanos(SystemTime::now());
    if !store.reader()?.unsettled(now)?.iter().any(&is_wanted) {
        return Ok(());
    }
    let _lock = store.lock(STEPS)?;
    let (reader, mut receiver) = (store.reader()?, store.receiver()?);
    let work_out = |hand_on: &dyn Fn(Vec<_>) -> Result<()>| {
        let (mut prices, mut batch, mut spans) = (Prices::default(), Vec::new(), 0);
        for trace in reader.unsettled(now)?.into_iter().filter(&is_wanted) {
            let derived = derive(&reader, &trace, &mut prices, now)?;
            spans += derived.spans.len();
            batch.push((trace, derived));
            if spans >= BATCH {
                hand_on(mem::take(&mut batch))?;
                spans = 0;
            }
        }
        hand_on(batch)
    };
    relay(work_out, |batch| receiver.settle(&batch))
}

fn derive(reader: &Reader, trace: &Unsettled, prices: &mut Prices, now: i64) -> Result<Derived> {
    let (mut nodes, mut pool, mut carried) = (Vec::new(), Pool::default(), Vec::new());
    let mut has_root = false;
    otlp::raw_spans(reader, trace.trace_id, None, |mut raw: RawSpan| {
        has_root |= raw.record.parent_span_id.is_none() || raw.has_remote_parent;
        let said = match exported::restore(&mut raw) {
            Some(messages) => {
                carried.push(messages);
                Said::default()
            }
            None => dialects::read(&mut raw, &mut pool),
        };
        let kept = |name| raw.attributes.remove_entry(name);
        let attributes =
            [names::ERROR_TYPE, names::EXIT_CODE].into_iter().filter_map(kept).collect();
        nodes.push(Node { span: raw.record, said, attributes, parent: None, scope: None });
    })?;

    shape::arrange(&mut nodes);
    let (messages, root) = if carried.is_empty() {
        shape::infer(&mut nodes);
        let (messages, root) = edges::infer(&mut nodes, &pool, trace);
        nodes.iter_mut().for_each(|node| node.finish(prices));
        (messages, root)
    } else {
        exported::renumber(&mut nodes, carried.concat(), trace)
    };
    let root_span = &nodes[root].span;
    let ending = root_span.outcome.unwrap_or(outcome(root_span));
    let due_at = trace.arrived_at.map(|at| at + PATIENCE.as_nanos() as i64);
    let due_at = due_at.filter(|due_at| !has_root && *due_at > now);
    Ok(Derived {
        title: root_span.summary.clone().unwrap_or(root_span.name.clone()),
        status: if due_at.is_some() { RunStatus::Running } else { ending },
        spans: nodes.into_iter().map(|node| node.span).collect(),
        messages,
        root,
        due_at,
    })
}

fn outcome(span: &SpanRecord) -> RunStatus {
    match span.status {
        SpanStatus::Ok => RunStatus::Completed,
        SpanStatus::Running | SpanStatus::Interrupted => RunStatus::Interrupted,
        SpanStatus::Cancelled => RunStatus::Cancelled,
        SpanStatus::Error | SpanStatus::Denied => RunStatus::Failed,
    }
}

impl Node {
    fn kind(&self) -> Kind {
        self.span.kind
    }

    fn end(&self) -> i64 {
        self.span.ended_at.unwrap_or(self.span.started_at)
    }

    /// Gives the span the name and attributes that Spanloom's own step of its kind would have.
    fn finish(&mut self, prices: &mut Prices) {
        let Self { span, said, attributes, .. } = self;
        let mut set = |name: &str, value: &str| attributes.insert(name.into(), value.into());
        let name = summarise(said.name.as_ref().unwrap_or(&span.name), 200);
        match span.kind {
            Kind::Agent => {
                set(names::AGENT_NAME, &name);
                span.name = format!("invoke_agent {name}");
            }
            Kind::Tool => span.name = format!("{TOOL_SPAN}{name}"),
            Kind::Model => {
                set(names::REQUEST_MODEL, &name);
                span.name = format!("chat {name}");
                span.input_tokens = said.bill.input_tokens.map(u64::from);
                span.output_tokens = said.bill.output_tokens.map(u64::from);
                span.cost_usd = prices.cost(said).map(round_cost);
            }
            _ => {}
        }
        span.outcome = matches!(span.kind, Kind::Request | Kind::Agent).then(|| outcome(span));
        attributes.insert(names::INFERRED.into(), true.into());
        span.attributes_json = serde_json::to_string(attributes).ok();
    }
}

impl Prices {
    /// What the sender says, or else what the price table does.
    fn cost(&mut self, said: &Said) -> Option<f64> {
        if said.bill.cost_usd.is_some() || said.bill.input_tokens.is_none() {
            return said.bill.cost_usd;
        }
        let key = (said.server.clone().unwrap_or_default(), said.name.clone()?);
        let price = self.0.entry(key).or_insert_with_key(|(host, name)| {
            let at = |address: &str| ModelConfig::new(address, name).ok();
            Facts::of(&at(&format!("https://{host}/v1")).or(at("http://unknown"))?).price
        });
        price.as_ref()?.cost(&said.bill)
    }
}

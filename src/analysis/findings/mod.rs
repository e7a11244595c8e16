//! What deserves a look in a trace, found without a query and ranked as suspects.
//!
//! A finding's `fact` is what the record shows. Its `suggestion` is a guess at why, or at what follows.

mod calls;
mod endings;
mod sources;
mod spending;

use anyhow::Result;
use foldhash::HashMap;
use serde::Serialize;
use utoipa::ToSchema;

pub use self::sources::{Sourcing, Statement};
use super::{Spot, record::Record, writes::of_run};
use crate::{
    store::{Reader, Store},
    types::{Kind, RunStatus, SpanId, SpanRecord, TraceId, TraceSummary, Write},
};

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Findings {
    /// Warnings first, the likeliest cause of a wrong result at the top.
    pub findings: Vec<Finding>,
    /// The answer's figures, dates, links and quotations.
    pub statements: Vec<Statement>,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Finding {
    pub kind: FindingKind,
    pub severity: Severity,
    pub fact: String,
    pub suggestion: Option<String>,
    /// The step to look at. It is in another trace if a value came from there.
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub holder: Option<String>,
    pub iteration: Option<u32>,
    /// The value or quotation that it is about, and the step to blame that from.
    pub text: Option<String>,
    pub at: Option<SpanId>,
    /// Other steps that it is about.
    pub related: Vec<SpanId>,
}

/// The likeliest cause of a wrong result comes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum FindingKind {
    DiffersFromSource,
    SuccessAfterFailure,
    NoSource,
    Failed,
    LimitHit,
    RepeatedCall,
    SharedTarget,
    OutputCut,
    UnreadResult,
    SlowestHelper,
    SlowestStep,
    CostliestHelper,
    CostliestStep,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum Severity {
    Warning,
    Info,
}

/// A trace, as the checks need it.
struct Run<'a> {
    record: Record<'a>,
    trace: &'a TraceSummary,
    spans: &'a [SpanRecord],
    by_id: HashMap<SpanId, &'a SpanRecord>,
    /// The main agent, and then each helper.
    agents: Vec<AgentRun<'a>>,
    writes: Vec<Write>,
}

/// One agent's steps, in the order they started.
#[derive(Default)]
struct AgentRun<'a> {
    turns: Vec<&'a SpanRecord>,
    replies: Vec<&'a SpanRecord>,
    calls: Vec<&'a SpanRecord>,
}

impl Findings {
    pub fn warnings(&self) -> u32 {
        self.findings.iter().filter(|it| it.severity == Severity::Warning).count() as u32
    }
}

impl Finding {
    fn new(kind: FindingKind, spot: &Spot, fact: String) -> Self {
        Self {
            kind,
            severity: if kind < FindingKind::SlowestHelper {
                Severity::Warning
            } else {
                Severity::Info
            },
            fact: capitalised(fact),
            suggestion: None,
            trace_id: spot.step.trace_id,
            span_id: spot.step.span_id,
            helper: spot.step.helper,
            helper_number: spot.helper_number,
            holder: spot.holder.clone(),
            iteration: spot.step.iteration,
            text: None,
            at: None,
            related: Vec::new(),
        }
    }

    fn suggesting(self, suggestion: impl Into<String>) -> Self {
        Self { suggestion: Some(suggestion.into()), ..self }
    }

    fn related(self, spans: impl IntoIterator<Item = SpanId>) -> Self {
        Self { related: spans.into_iter().collect(), ..self }
    }
}

pub fn findings(reader: &Reader, trace_id: TraceId) -> Result<Findings> {
    of_spans(reader, &reader.trace(trace_id)?, &reader.skeleton(trace_id)?)
}

/// Gives a trace that has ended its count of warnings, which the store then keeps.
pub fn count_warnings(store: &Store, trace: &mut TraceSummary) -> Result<()> {
    if trace.status != RunStatus::Running {
        trace.warnings = Some(findings(&store.reader()?, trace.trace_id)?.warnings());
        // A store that is busy or full is asked again next time.
        let _ = store.keep_warnings(trace);
    }
    Ok(())
}

pub(super) fn of_spans(
    reader: &Reader,
    trace: &TraceSummary,
    spans: &[SpanRecord],
) -> Result<Findings> {
    let (mut agents, mut places) = (vec![AgentRun::default()], HashMap::from_iter([(None, 0)]));
    for span in spans {
        let place = *places.entry(span.helper).or_insert(agents.len());
        agents.resize_with(agents.len().max(place + 1), AgentRun::default);
        match span.kind {
            Kind::Agent => agents[place].turns.push(span),
            Kind::Model => agents[place].replies.push(span),
            Kind::Tool => agents[place].calls.push(span),
            _ => {}
        }
    }
    let run = Run {
        record: Record::new(reader, trace.trace_id),
        by_id: spans.iter().map(|span| (span.span_id, span)).collect(),
        writes: of_run(reader, trace.trace_id)?,
        trace,
        spans,
        agents,
    };
    let (mut findings, statements) = sources::check(&run)?;
    for check in [calls::check, endings::check, spending::check] {
        findings.extend(check(&run)?);
    }
    findings.sort_by_key(|finding| finding.kind);
    Ok(Findings { findings, statements })
}

fn capitalised(mut sentence: String) -> String {
    sentence.get_mut(..1).into_iter().for_each(str::make_ascii_uppercase);
    sentence
}

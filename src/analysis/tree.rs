//! A trace as a call tree.

use std::{collections::HashMap, thread};

use anyhow::Result;
use serde::{Serialize, Serializer};
use utoipa::ToSchema;

use super::{Finding, Statement, findings::of_spans, writes::diff_of};
use crate::{
    relay::beside,
    store::Reader,
    telemetry::{names, warnings},
    types::{
        Action, Author, HelperSummary, Kind, Mark, RunStatus, SpanId, SpanRecord, SpanStatus,
        TraceId, TraceSummary, Usage, Write, WriteKind, format, millis_between, text::summarise,
    },
};

/// What `spanloom show --json` prints.
#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Tree {
    #[serde(flatten)]
    pub trace: TraceSummary,
    pub answer: Option<String>,
    pub helpers: Vec<HelperSummary>,
    /// Warnings first, the likeliest cause of a wrong result at the top.
    pub findings: Vec<Finding>,
    /// The answer's figures, dates, links and quotations.
    pub statements: Vec<Statement>,
    /// What a fork would have written.
    pub proposals: Vec<Proposal>,
    /// Depth first, and siblings in the order they started.
    pub spans: Vec<Step>,
    /// Each span's depth, in the order of `spans`.
    #[serde(skip)]
    pub depths: Vec<usize>,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Proposal {
    pub span_id: Option<SpanId>,
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub iteration: Option<u32>,
    pub kind: WriteKind,
    pub action: Action,
    pub target: String,
    pub diff: String,
}

/// A span without its content.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Step {
    pub span_id: SpanId,
    pub parent_span_id: Option<SpanId>,
    pub trace_id: TraceId,
    pub kind: Kind,
    pub name: String,
    pub status: SpanStatus,
    pub helper: Option<SpanId>,
    pub iteration: Option<u32>,
    /// Since the start of the trace.
    pub start_ms: f64,
    /// `None` while it runs.
    pub duration_ms: Option<f64>,
    /// A few words of the prompt, task or arguments.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub summary: Option<String>,
    /// How a request, turn or helper ended.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub outcome: Option<RunStatus>,
    /// On model calls only.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub usage: Option<Usage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub error: Option<String>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    #[cfg_attr(test, ts(as = "Option<Vec<String>>", optional))]
    pub warnings: Vec<String>,
    /// In a fork.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[cfg_attr(test, ts(optional))]
    pub mark: Option<Mark>,
}

impl Tree {
    /// Each helper's number.
    pub fn numbers(&self) -> HashMap<SpanId, u32> {
        self.helpers.iter().map(|helper| (helper.id, helper.number)).collect()
    }
}

impl Step {
    /// One line for it. `numbers` are the helpers'.
    pub fn label(&self, numbers: &HashMap<SpanId, u32>) -> String {
        let helper =
            self.helper.filter(|_| self.kind == Kind::Agent).and_then(|id| numbers.get(&id));
        let mut parts = vec![
            summarise(&self.name, 100) + &helper.map_or_default(|number| format!(" {number}")),
        ];
        parts.extend(self.summary.iter().map(|summary| format!("\"{}\"", summarise(summary, 60))));
        if self.status != SpanStatus::Ok {
            parts.push(format!(
                "[{}]",
                self.outcome.map_or(self.status.as_str(), |outcome| outcome.as_str())
            ));
        }
        parts.extend(self.mark.map(|mark| format!("[{mark}]")));
        let time = self.duration_ms.filter(|_| self.mark != Some(Mark::Reused));
        parts.extend(time.map(|time| format::duration(Some(time))));
        parts.extend(
            self.usage.iter().filter(|usage| **usage != Default::default()).map(format::tokens),
        );
        parts.extend(self.usage.iter().filter(|usage| usage.cost_usd.is_some()).map(format::cost));
        parts.join("  ")
    }

    pub(super) fn new(span: &SpanRecord, trace_start: i64) -> Self {
        Self {
            span_id: span.span_id,
            parent_span_id: span.parent_span_id,
            trace_id: span.trace_id,
            kind: span.kind,
            name: span.name.clone(),
            status: span.status,
            helper: span.helper,
            iteration: span.iteration,
            start_ms: millis_between(trace_start, span.started_at),
            duration_ms: span.ended_at.map(|end| millis_between(span.started_at, end)),
            summary: match span.kind {
                Kind::Agent if span.helper.is_none() => {
                    let giver = span
                        .attribute::<String>(names::HANDOFF_FROM)
                        .map(|name| format!("handed over by {name}"));
                    giver
                        .or(is_follow_up(span).then(|| "follow-up".into()))
                        .or(span.summary.clone())
                }
                Kind::Approval => ruling(span),
                _ => span.summary.clone().filter(|summary| !summary.is_empty()),
            },
            outcome: span.outcome,
            usage: (span.kind == Kind::Model).then(|| span.usage()),
            error: span.error.clone(),
            warnings: warnings(span).collect(),
            mark: span.mark,
        }
    }
}

pub fn tree(reader: &Reader, trace_id: TraceId) -> Result<Tree> {
    let (tree, (spans, depths)) = build(reader, trace_id, |steps| steps.unzip())?;
    Ok(Tree { spans, depths, ..tree })
}

/// The same as JSON. The steps are written as they are made, while the findings are worked out.
pub fn tree_json(reader: &Reader, trace_id: TraceId) -> Result<Vec<u8>> {
    let (tree, json) = build(reader, trace_id, |steps| {
        let mut json = Vec::from(r#"{"spans":"#);
        serde_json::Serializer::new(&mut json)
            .collect_seq(steps.map(|(step, _)| step))
            .map(|()| json)
    })?;
    let (mut json, rest) = (json?, serde_json::to_string(&tree)?);
    let rest = rest.strip_circumfix('{', r#","spans":[]}"#).expect("`spans` is its last field");
    json.extend(format!(",{rest}}}").as_bytes());
    Ok(json)
}

/// The tree without its steps, and what `take` makes of those and their depths.
fn build<T: Send>(
    reader: &Reader,
    trace_id: TraceId,
    take: impl FnOnce(&mut dyn Iterator<Item = (Step, usize)>) -> T + Send,
) -> Result<(Tree, T)> {
    let (spans, start) = (reader.skeleton(trace_id)?, reader.trace_start(trace_id)?);
    let steps =
        || take(&mut depth_first(&spans).map(|(span, depth)| (Step::new(span, start), depth)));
    let rest = || {
        let trace = reader.trace(trace_id)?;
        let found = of_spans(reader, &trace, &spans)?;
        anyhow::Ok(Tree {
            trace: TraceSummary { warnings: Some(found.warnings()), ..trace },
            findings: found.findings,
            statements: found.statements,
            proposals: proposals(reader, trace_id)?,
            answer: reader
                .message(reader.root_span(trace_id)?.output)?
                .map(|answer| answer.body.text),
            helpers: helpers(reader, &spans)?,
            spans: Vec::new(),
            depths: Vec::new(),
        })
    };
    let (steps, tree) = beside(steps, rest);
    // Nobody need wait while a large trace is freed. If no thread can be had, it is freed here.
    let _ = thread::Builder::new().spawn(move || drop(spans));
    Ok((tree?, steps))
}

pub fn proposals(reader: &Reader, trace_id: TraceId) -> Result<Vec<Proposal>> {
    let describe = |write: Write| {
        let (diff, Write { author, kind, action, target, .. }) = (diff_of(reader, &write)?, write);
        let Author { span_id, helper, helper_number, iteration, .. } = author;
        Ok(Proposal { span_id, helper, helper_number, iteration, kind, action, target, diff })
    };
    reader.proposals(trace_id)?.into_iter().map(describe).collect()
}

/// Each span with its depth. One whose parent is missing is a root.
pub(super) fn depth_first(spans: &[SpanRecord]) -> impl Iterator<Item = (&SpanRecord, usize)> {
    let position: foldhash::HashMap<SpanId, usize> =
        spans.iter().enumerate().map(|(index, span)| (span.span_id, index)).collect();
    let (mut first_child, mut next_sibling) = (vec![None; spans.len()], vec![None; spans.len()]);
    let mut first_root = None;
    for (index, span) in spans.iter().enumerate().rev() {
        let parent = span.parent_span_id.and_then(|parent| position.get(&parent));
        let first = parent.map_or(&mut first_root, |&parent| &mut first_child[parent]);
        next_sibling[index] = first.replace(index);
    }
    let mut stack = Vec::from_iter(first_root.map(|root| (root, 0)));
    std::iter::from_fn(move || {
        let (index, depth) = stack.pop()?;
        stack.extend(next_sibling[index].map(|sibling| (sibling, depth)));
        stack.extend(first_child[index].map(|child| (child, depth + 1)));
        Some((&spans[index], depth))
    })
}

/// The helpers among a trace's spans, in the order they were dispatched.
pub fn helpers(reader: &Reader, spans: &[SpanRecord]) -> Result<Vec<HelperSummary>> {
    let mut helpers = foldhash::HashMap::<SpanId, HelperSummary>::default();
    for span in spans {
        if span.helper == Some(span.span_id) {
            helpers.insert(span.span_id, helper(reader, span)?);
        } else if let Some(helper) = span.helper.and_then(|id| helpers.get_mut(&id)) {
            helper.iterations = helper.iterations.max(span.iteration.unwrap_or_default());
            helper.usage += span.usage();
            if span.kind == Kind::Agent {
                // It was resumed.
                helper.status = span.outcome.unwrap_or(RunStatus::Queued);
            } else if helper.status == RunStatus::Queued {
                helper.status = RunStatus::Running;
            }
        }
    }
    let mut helpers: Vec<_> = helpers.into_values().collect();
    helpers.sort_by_key(|helper| helper.number);
    Ok(helpers)
}

/// A helper as its own span shows it, before any of its steps are counted.
fn helper(reader: &Reader, span: &SpanRecord) -> Result<HelperSummary> {
    Ok(HelperSummary {
        id: span.span_id,
        number: span.attribute(names::HELPER_NUMBER).unwrap_or_default(),
        agent: span.attribute(names::AGENT_NAME).unwrap_or_default(),
        task: reader.message(span.input)?.map_or_default(|task| task.body.text),
        status: span.outcome.unwrap_or(RunStatus::Queued),
        iterations: 0,
        usage: Usage::default(),
    })
}

/// "allow, by terminal".
fn ruling(approval: &SpanRecord) -> Option<String> {
    let [decision, by] =
        [names::DECISION, names::DECIDER].map(|name| approval.attribute::<String>(name));
    Some(format!("{}, by {}", decision?, by?))
}

pub(super) fn is_follow_up(turn: &SpanRecord) -> bool {
    turn.attribute(names::FOLLOW_UP) == Some(true)
}

//! Two runs side by side: helper against helper, and the first step at which they part.

use std::{
    collections::{BTreeMap, HashMap},
    sync::LazyLock,
};

use anyhow::Result;
use regex::{Captures, Regex};
use serde::Serialize;
use serde_json::Value;
use similar::TextDiff;
use utoipa::ToSchema;

use super::{Spot, helpers, record::Record, writes::of_run};
use crate::{
    store::Reader,
    telemetry::names,
    types::{
        self, HelperSummary, Kind, Mark, Node, SpanId, SpanRecord, SpanStatus, TraceId,
        TraceSummary, Write, WriteKind, text, text_file,
    },
};

/// Characters of a diff.
const LONGEST: usize = 20_000;
/// With more pairs of helpers than this left over, they are paired in their order.
const MOST_COMPARED: usize = 10_000;

/// What `spanloom diff --json` prints. In each pair, `a` is from the first run and `b` from the second.
#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Comparison {
    pub a: Side,
    pub b: Side,
    /// The earliest of the agents' partings. Null if the runs did the same.
    pub first: Option<Parting>,
    /// The main agent, and then the helpers, depth first.
    pub agents: Vec<AgentPair>,
    /// As a unified diff. Null if the answers are the same.
    pub answer: Option<String>,
    /// The targets that the runs left different.
    pub writes: Vec<WriteChange>,
    /// The second run's less the first's. Null where either is unknown.
    pub tokens: Option<i64>,
    pub cost_usd: Option<f64>,
    pub duration_ms: Option<f64>,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Side {
    #[serde(flatten)]
    pub trace: TraceSummary,
    pub answer: Option<String>,
    /// Why it did not complete.
    pub error: Option<String>,
    /// Of its model and tool calls, how many a fork took from the record.
    pub reused_steps: usize,
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct AgentPair {
    /// 0 for the main agent, which has neither `a` nor `b`.
    pub depth: usize,
    pub a: Option<HelperSummary>,
    pub b: Option<HelperSummary>,
    pub parting: Option<Parting>,
    /// The models that they called last, if those differ.
    pub models: Option<[String; 2]>,
}

/// The first step of an agent that is not the same in both runs. One run may have none there.
#[derive(Clone, Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Parting {
    pub a: Option<Spot>,
    pub b: Option<Spot>,
    /// Of the tasks, replies or results, as a unified diff.
    pub diff: String,
    /// It is in one run only, and when that step's output came.
    #[serde(skip)]
    order: (bool, i64),
}

#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct WriteChange {
    pub target: String,
    pub is_note: bool,
    /// The last step to write it. Null if that run did not.
    pub a: Option<SpanId>,
    pub b: Option<SpanId>,
    /// From what the first run left to what the second did, or proposed.
    pub diff: String,
}

struct Run<'a> {
    record: Record<'a>,
    /// Each agent's task, replies and results.
    steps: HashMap<Option<SpanId>, Vec<SpanRecord>>,
    /// By their dispatchers.
    helpers: HashMap<Option<SpanId>, Vec<HelperSummary>>,
}

pub fn diff(reader: &Reader, a: TraceId, b: TraceId) -> Result<Comparison> {
    let [(first, a), (second, b)] = [Run::read(reader, a)?, Run::read(reader, b)?];
    let (mut agents, mut open) = (Vec::new(), vec![(0, None, None)]);
    while let Some((depth, left, right)) = open.pop() {
        let id = |helper: &Option<HelperSummary>| {
            (depth == 0 || helper.is_some()).then(|| helper.as_ref().map(|it| it.id))
        };
        let (left_id, right_id) = (id(&left), id(&right));
        let below = align(&first, first.below(left_id), &second, second.below(right_id));
        open.extend(below.into_iter().rev().map(|(left, right)| (depth + 1, left, right)));
        let models = first.model(left_id).zip(second.model(right_id)).filter(|(a, b)| a != b);
        agents.push(AgentPair {
            depth,
            models: models.map(Into::into),
            parting: parting(&first, left_id, &second, right_id)?,
            a: left,
            b: right,
        });
    }
    let [before, after] = [&a, &b].map(|side| side.answer.clone().unwrap_or_default());
    let change = |of: fn(&TraceSummary) -> Option<f64>| Some(of(&b.trace)? - of(&a.trace)?);
    Ok(Comparison {
        first: agents
            .iter()
            .filter_map(|pair| pair.parting.clone())
            .min_by_key(|parting| parting.order),
        agents,
        answer: (before != after).then(|| lines(&before, &after)),
        writes: writes(reader, a.trace.trace_id, b.trace.trace_id)?,
        tokens: change(|it| {
            (it.usage.unreported_calls == 0 || it.usage.estimated_tokens > 0)
                .then_some(it.usage.charged() as f64)
        })
        .map(|it| it as i64),
        cost_usd: change(|it| it.usage.cost_usd.or((it.usage.unpriced_calls == 0).then_some(0.0)))
            .map(types::round_cost),
        duration_ms: change(|it| it.duration_ms),
        a,
        b,
    })
}

impl<'a> Run<'a> {
    fn read(reader: &'a Reader, trace_id: TraceId) -> Result<(Self, Side)> {
        let spans = reader.skeleton(trace_id)?;
        let mut run = Self {
            record: Record::new(reader, trace_id),
            steps: HashMap::new(),
            helpers: HashMap::new(),
        };
        let by_id: HashMap<_, _> = spans.iter().map(|span| (span.span_id, span)).collect();
        for helper in helpers(reader, &spans)? {
            let dispatch = by_id[&helper.id].parent_span_id.and_then(|id| by_id.get(&id));
            run.helpers.entry(dispatch.and_then(|it| it.helper)).or_default().push(helper);
        }
        let is_call = |span: &SpanRecord| matches!(span.kind, Kind::Model | Kind::Tool);
        let root = reader.root_span(trace_id)?;
        let side = Side {
            trace: reader.trace(trace_id)?,
            answer: reader.message(root.output)?.map(|it| it.body.text),
            error: root.error,
            reused_steps: spans
                .iter()
                .filter(|it| is_call(it) && it.mark == Some(Mark::Reused))
                .count(),
        };
        for span in spans {
            let steps = run.steps.entry(span.helper).or_default();
            let is_start = span.parent_span_id.is_none() || span.helper == Some(span.span_id);
            if is_start || is_call(&span) && span.status != SpanStatus::Interrupted {
                // An attempt that was made again is not what the agent did.
                steps.pop_if(|last| last.kind == Kind::Model && last.status != SpanStatus::Ok);
                steps.push(span);
            }
        }
        // A reply's calls may start in any order.
        for calls in run
            .steps
            .values_mut()
            .flat_map(|it| it.chunk_by_mut(|a, b| a.kind == Kind::Tool && a.input == b.input))
        {
            let Some(reply) = run.record.sheet(calls[0].input.filter(|_| calls.len() > 1))? else {
                continue;
            };
            let places: HashMap<_, _> =
                reply.message.body.calls.iter().map(|call| &call.id).zip(0..).collect();
            calls.sort_by_cached_key(|call| {
                let whole = reader.span(trace_id, call.span_id).ok()?;
                places.get(&whole.attribute::<String>(names::TOOL_CALL_ID)?).copied()
            });
        }
        Ok((run, side))
    }

    /// `agent` is `None` if this run lacks it.
    fn below(&self, agent: Option<Option<SpanId>>) -> Vec<HelperSummary> {
        agent.and_then(|agent| self.helpers.get(&agent)).cloned().unwrap_or_default()
    }

    fn model(&self, agent: Option<Option<SpanId>>) -> Option<String> {
        let call = self.steps.get(&agent?)?.iter().rfind(|step| step.kind == Kind::Model)?;
        Some(call.name.trim_start_matches("chat ").into())
    }

    /// The helper of an earlier run that this one was forked from.
    fn counterpart(&self, helper: &HelperSummary) -> Option<SpanId> {
        self.steps.get(&Some(helper.id))?.first()?.attribute(names::FORK_OF)
    }

    /// What a step said, without the ids and counts that differ in any two runs.
    fn words(&self, span: &SpanRecord) -> Result<String> {
        static ID: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?-u)\b[0-9a-f]{16}\b|\br[0-9a-f]{9,}\b"#).expect("a valid pattern")
        });
        let is_start = matches!(span.kind, Kind::Request | Kind::Agent);
        let Some(sheet) = self.record.sheet(if is_start { span.input } else { span.output })?
        else {
            return Ok(format!("[{}] {}", span.status, span.error.as_deref().unwrap_or_default()));
        };
        let mut words = vec![match self
            .record
            .sheet(sheet.message.body.source.filter(|_| sheet.message.body.reports.is_some()))?
        {
            Some(answer) => answer.text.raw.clone(),
            None if span.tool() == Some("list_helpers") => String::new(),
            None => sheet.text.raw.clone(),
        }];
        for call in &sheet.message.body.calls {
            let mut arguments: Value = serde_json::from_str(&call.arguments).unwrap_or_default();
            arguments.sort_all_objects();
            words.push(format!("→ {} {arguments}", call.name));
        }
        let words = words.join("\n").trim().to_owned();
        let mask = |id: &Captures<'_>| {
            let is_helper = || self.record.reader.find_helper(&id[0]).is_ok();
            if id[0].starts_with('r') || is_helper() { "<id>".into() } else { id[0].to_owned() }
        };
        Ok(ID.replace_all(&words, mask).into())
    }
}

type Pair = (Option<HelperSummary>, Option<HelperSummary>);

/// Pairs helpers by identity, then by task, then by the likeness of their tasks.
fn align(
    first: &Run<'_>,
    left: Vec<HelperSummary>,
    second: &Run<'_>,
    mut right: Vec<HelperSummary>,
) -> Vec<Pair> {
    let mut pairs: Vec<Pair> = left.into_iter().map(|helper| (Some(helper), None)).collect();
    let identity =
        |run: &Run<'_>, it: &HelperSummary| run.counterpart(it).unwrap_or(it.id).to_string();
    let task = |_: &Run<'_>, it: &HelperSummary| it.task.clone();
    for key in [identity, task] {
        let mut waiting: HashMap<String, Vec<usize>> = HashMap::new();
        for (index, pair) in pairs.iter().enumerate().rev() {
            if let (Some(helper), None) = pair {
                waiting.entry(key(first, helper)).or_default().push(index);
            }
        }
        right.retain(|helper| {
            let place = waiting.get_mut(&key(second, helper)).and_then(Vec::pop);
            place.inspect(|&index| pairs[index].1 = Some(helper.clone())).is_none()
        });
    }

    let open: Vec<usize> = (0..pairs.len()).filter(|&index| pairs[index].1.is_none()).collect();
    let likeness = |index: usize, other: &HelperSummary| {
        let [a, b] =
            [pairs[index].0.as_ref().unwrap_or(other), other].map(|it| text::head(&it.task, 500));
        TextDiff::from_words(a, b).ratio()
    };
    let mut candidates: Vec<(f32, usize, usize)> = match open.len() * right.len() > MOST_COMPARED {
        true => {
            open.iter().zip(0..right.len()).map(|(&index, other)| (1.0, index, other)).collect()
        }
        false => open
            .iter()
            .flat_map(|&index| (0..right.len()).map(move |other| (index, other)))
            .map(|(index, other)| (likeness(index, &right[other]), index, other))
            .collect(),
    };
    candidates.sort_by(|left, right| right.0.total_cmp(&left.0));
    let mut right: Vec<_> = right.into_iter().map(Some).collect();
    let least = if open.len() == right.len() { 0.0 } else { 0.6 };
    for (_, index, other) in candidates.into_iter().filter(|it| it.0 >= least) {
        if pairs[index].1.is_none() {
            pairs[index].1 = right[other].take();
        }
    }
    pairs.extend(right.into_iter().flatten().map(|helper| (None, Some(helper))));
    pairs
}

fn parting(
    first: &Run<'_>,
    left: Option<Option<SpanId>>,
    second: &Run<'_>,
    right: Option<Option<SpanId>>,
) -> Result<Option<Parting>> {
    let none = Vec::new();
    let [left, right] = [(first, left), (second, right)]
        .map(|(run, id)| id.and_then(|id| run.steps.get(&id)).unwrap_or(&none));
    for index in 0..left.len().max(right.len()) {
        let (a, b) = (left.get(index), right.get(index));
        if a.zip(b).is_some_and(|(a, b)| (a.input, a.output) == (b.input, b.output)) {
            continue;
        }
        let (before, after) =
            (a.map(|it| first.words(it)).transpose()?, b.map(|it| second.words(it)).transpose()?);
        if let Some(span) = b.or(a).filter(|_| before != after) {
            let is_start = matches!(span.kind, Kind::Request | Kind::Agent);
            return Ok(Some(Parting {
                a: a.map(|it| first.record.spot(it)).transpose()?,
                b: b.map(|it| second.record.spot(it)).transpose()?,
                diff: lines(&before.unwrap_or_default(), &after.unwrap_or_default()),
                order: (
                    b.is_none(),
                    span.ended_at.filter(|_| !is_start).unwrap_or(span.started_at),
                ),
            }));
        }
    }
    Ok(None)
}

fn writes(reader: &Reader, a: TraceId, b: TraceId) -> Result<Vec<WriteChange>> {
    // Runs in two folders are compared by the paths within them.
    let mut targets: BTreeMap<(bool, String), [Vec<Write>; 2]> = BTreeMap::new();
    for (side, trace_id) in [a, b].into_iter().enumerate() {
        for write in of_run(reader, trace_id)?.into_iter().filter(|write| !write.is_folder()) {
            targets.entry((write.kind == WriteKind::Note, write.target.clone())).or_default()[side]
                .push(write);
        }
    }
    let mut changes = Vec::new();
    for ((is_note, target), sides) in targets {
        // What a run did not write, it left as the other found it. An outside tool has only its calls.
        let left = |own: &[Write], other: &[Write]| match own.last() {
            Some(last) if last.kind == WriteKind::Outside => {
                let calls = own.iter().map(|call| {
                    Ok(super::lines::text_of(reader.node(call, true)?.flatten().as_ref()) + "\n")
                });
                Ok(Some(Node::text(calls.collect::<Result<String>>()?)))
            }
            Some(last) => anyhow::Ok(
                reader.node(last, true)?.unwrap_or(Some(Node::text(crate::store::ERASED))),
            ),
            None => Ok(reader.node(&other[0], false)?.flatten()),
        };
        let [a, b] = [&sides[0], &sides[1]].map(|writes| writes.last());
        if a.zip(b).is_some_and(|(a, b)| a.kind != WriteKind::Outside && a.new_hash == b.new_hash) {
            continue;
        }
        let (before, after) = (left(&sides[0], &sides[1])?, left(&sides[1], &sides[0])?);
        if before != after {
            let [a, b] = [a, b].map(|write| write.and_then(|it| it.author.span_id));
            changes.push(WriteChange {
                target,
                is_note,
                a,
                b,
                diff: text::cap(types::diff(before.as_ref(), after.as_ref()), LONGEST),
            });
        }
    }
    Ok(changes)
}

fn lines(before: &str, after: &str) -> String {
    let [before, after] = [before, after]
        .map(|text| if text.is_empty() { text.into() } else { format!("{}\n", text.trim_end()) });
    text::cap(text_file::diff(before.as_bytes(), after.as_bytes()), LONGEST)
}

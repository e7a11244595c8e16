//! Where some text came from, found by following the record's edges backwards.
//!
//! Only a message that a step was really given can be its source, so a helper that saw the same
//! text and never passed it on is not blamed.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use super::{Step, detail::as_sent, matching::Needle};
use crate::{
    store::Reader,
    telemetry::names,
    types::{Kind, Message, MessageId, NotFound, Role, SetupError, SpanId, SpanRecord, TraceId},
};

/// What `spanloom blame --json` prints.
#[derive(Debug, Serialize)]
pub struct Blame {
    pub verdict: Verdict,
    pub confidence: Confidence,
    pub origin: Hop,
    /// From the answer back to the origin.
    pub chain: Vec<Hop>,
    /// Later sources whose words also reached the answer.
    pub other_origins: Vec<Origin>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    /// It came in through this tool call.
    Tool,
    /// This model call produced it, and nothing it was shown holds it.
    Model,
    User,
    Instructions,
    /// Part of this step's input is missing from the record.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// One recorded source holds the text.
    High,
    /// Several do; or none does, though one may say the same in other words.
    Medium,
    /// The text is short enough to match by chance, or the record has a gap.
    Low,
}

/// A step that the text passed through.
#[derive(Clone, Debug, Serialize)]
pub struct Hop {
    #[serde(flatten)]
    pub step: Step,
    pub helper_number: Option<u32>,
    pub excerpt: String,
}

#[derive(Debug, Serialize)]
pub struct Origin {
    pub verdict: Verdict,
    #[serde(flatten)]
    pub hop: Hop,
}

/// Traces `text` in the output of the step `at`, or else in the trace's final answer.
pub fn blame(reader: &Reader, trace_id: TraceId, at: Option<SpanId>, text: &str) -> Result<Blame> {
    if text.trim().is_empty() {
        return Err(SetupError("the text to blame is empty.".into()).into());
    }
    let needle = Needle::new(text.trim());
    let root = reader.root_span(trace_id)?;
    let start = at.map_or_else(|| Ok(root.clone()), |span_id| reader.span(trace_id, span_id))?;
    let place =
        at.map_or("the final answer".into(), |span_id| format!("the output of step {span_id}"));
    let advice = "`spanloom show` prints it, and --at SPAN starts from another step";
    let output = reader.message(start.output)?;
    let output = output.ok_or_else(|| {
        NotFound(format!("{place} does not exist. Use --at with a model or tool step."))
    })?;
    let excerpt = needle
        .in_body(&output.body)
        .ok_or_else(|| NotFound(format!("{place} does not hold {text:?}. {advice}.")))?;

    let mut search = Search {
        reader,
        needle,
        trace_start: root.started_at,
        visits: Vec::new(),
        seen: HashSet::new(),
        ends: Vec::new(),
    };
    let mut leads = vec![Lead { message: output, excerpt, from: None }];
    while let Some(lead) = leads.pop() {
        if search.seen.insert(lead.message.id) {
            leads.extend(search.follow(lead)?.into_iter().rev());
        }
    }
    Ok(search.conclude())
}

/// A message that holds the text, and the visit that led to it.
struct Lead {
    message: Message,
    excerpt: String,
    from: Option<usize>,
}

struct Search<'a> {
    reader: &'a Reader,
    needle: Needle,
    trace_start: i64,
    /// The steps reached, each with the visit before it.
    visits: Vec<(Hop, Option<usize>)>,
    seen: HashSet<MessageId>,
    /// The visits that lead no further.
    ends: Vec<(usize, Verdict)>,
}

impl Search<'_> {
    /// Visits the step that produced the lead's message, and returns that step's own sources.
    fn follow(&mut self, Lead { message, excerpt, from }: Lead) -> Result<Vec<Lead>> {
        let span = self.reader.span(message.trace_id, message.span_id)?;
        let passed_on = self.passed_on(&message)?;
        // Of a helper's result, the answer reads better than the JSON around it.
        let excerpt = passed_on.as_ref().map_or(&excerpt, |(_, excerpt)| excerpt);
        let mut visit = self.visit(&span, excerpt, from)?;
        let (sources, verdict) = match (message.body.role, span.kind) {
            (Role::System | Role::Notice, _) => (Vec::new(), Verdict::Instructions),
            (Role::User, Kind::Request) => (Vec::new(), Verdict::User),
            (Role::Assistant, _) => self.shown_to(&span)?,
            (Role::User | Role::Tool | Role::Helper, _) => match passed_on {
                Some((answer, excerpt)) => {
                    // A foreground result is the dispatch's work. Name the helper too.
                    let helper = self.reader.span(answer.trace_id, answer.span_id)?.helper;
                    if let Some(helper) = helper.filter(|helper| *helper != span.span_id) {
                        visit = self.visit(
                            &self.reader.span(answer.trace_id, helper)?,
                            &excerpt,
                            Some(visit),
                        )?;
                    }
                    (vec![(answer, excerpt)], Verdict::Tool)
                }
                None => (self.asked_of(&span)?.into_iter().collect(), Verdict::Tool),
            },
        };
        if sources.is_empty() {
            self.ends.push((visit, verdict));
        }
        Ok(sources
            .into_iter()
            .map(|(message, excerpt)| Lead { message, excerpt, from: Some(visit) })
            .collect())
    }

    /// The inputs of a model call that hold the text, oldest first, and the verdict if there is none.
    fn shown_to(&self, call: &SpanRecord) -> Result<(Vec<(Message, String)>, Verdict)> {
        let mut holders = Vec::new();
        let mut verdict = Verdict::Unknown;
        for message in self.reader.ancestry(call.input) {
            let message = as_sent(message?);
            if message.id == message.root {
                verdict = Verdict::Model;
            }
            let in_tools = || {
                message.body.tools.iter().find_map(|tool| self.needle.in_text(&tool.description))
            };
            holders.extend(
                self.needle
                    .in_body(&message.body)
                    .or_else(in_tools)
                    .map(|excerpt| (message.clone(), excerpt)),
            );
        }
        holders.reverse();
        Ok((holders, verdict))
    }

    /// The helper's answer inside a result, if that is where the text is.
    fn passed_on(&self, result: &Message) -> Result<Option<(Message, String)>> {
        let answer = self.reader.message(result.body.source)?;
        Ok(answer.and_then(|answer| {
            self.needle.in_text(&answer.body.text).map(|excerpt| (answer, excerpt))
        }))
    }

    /// The reply that asked for a tool call, if the text was in the arguments: a tool that echoes
    /// them, or hands them to a helper as its task, is not the source.
    fn asked_of(&self, tool: &SpanRecord) -> Result<Option<(Message, String)>> {
        let asking =
            self.reader.message(tool.input)?.zip(tool.attribute::<String>(names::TOOL_CALL_ID));
        Ok(asking.and_then(|(asking, id)| {
            self.needle.in_call(asking.body.call(&id)?).map(|excerpt| (asking, excerpt))
        }))
    }

    fn visit(&mut self, span: &SpanRecord, excerpt: &str, from: Option<usize>) -> Result<usize> {
        let helper = span.helper.map(|id| self.reader.span(span.trace_id, id)).transpose()?;
        let hop = Hop {
            step: Step::new(span, self.trace_start),
            helper_number: helper.and_then(|helper| helper.attribute(names::HELPER_NUMBER)),
            excerpt: excerpt.into(),
        };
        self.visits.push((hop, from));
        Ok(self.visits.len() - 1)
    }

    fn conclude(mut self) -> Blame {
        let hop = |visit: usize| self.visits[visit].0.clone();
        // When the text entered: a prompt at its span's start, a result at its span's end.
        let entered = |&(visit, verdict): &(usize, Verdict)| {
            let step = &self.visits[visit].0.step;
            let produced = !matches!(verdict, Verdict::User | Verdict::Instructions);
            step.start_ms + step.duration_ms.filter(|_| produced).unwrap_or_default()
        };
        self.ends.sort_by(|left, right| entered(left).total_cmp(&entered(right)));
        let (&(first, verdict), others) =
            self.ends.split_first().expect("every path through older messages ends");
        let confidence = match verdict {
            _ if self.needle.is_weak() => Confidence::Low,
            Verdict::Unknown => Confidence::Low,
            Verdict::Tool | Verdict::User | Verdict::Instructions if others.is_empty() => {
                Confidence::High
            }
            Verdict::Tool | Verdict::User | Verdict::Instructions | Verdict::Model => {
                Confidence::Medium
            }
        };
        let mut chain: Vec<Hop> =
            std::iter::successors(Some(first), |&visit| self.visits[visit].1).map(hop).collect();
        chain.reverse();
        let other_origins =
            others.iter().map(|&(visit, verdict)| Origin { verdict, hop: hop(visit) }).collect();
        Blame { verdict, confidence, origin: hop(first), chain, other_origins }
    }
}

//! Where some text came from, found by following the record's edges backwards.
//!
//! Only a message that a step was really given can be its source, so a helper that saw the same
//! text and never passed it on is not blamed.

use std::collections::HashSet;

use anyhow::Result;
use serde::Serialize;

use super::{Step, detail::as_sent, matching::Needle, tree::is_follow_up};
use crate::{
    store::Reader,
    telemetry::{call_of, names},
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
    /// Why the confidence is low.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub caveats: Vec<String>,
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
    /// Part of this step's input was cut by the server, or is missing from the record.
    Unknown,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Confidence {
    /// One recorded source holds the text.
    High,
    /// Several do; or none does, though one may say the same in other words.
    Medium,
    /// There is a caveat.
    Low,
}

/// A step that the text passed through.
#[derive(Clone, Debug, Serialize)]
pub struct Hop {
    #[serde(flatten)]
    pub step: Step,
    pub helper_number: Option<u32>,
    /// It is a step of the main agent in a follow-up turn.
    pub follow_up: bool,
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
    let excerpt =
        if at.is_some() { needle.in_body(&output.body) } else { needle.in_text(&output.body.text) };
    let excerpt =
        excerpt.ok_or_else(|| NotFound(format!("{place} does not hold {text:?}. {advice}.")))?;

    Search::new(reader, trace_id, needle)?.run(vec![Lead { message: output, excerpt, from: None }])
}

/// Traces `text`, which the tool call `at` wrote somewhere, back from that call.
pub(super) fn blame_call(
    reader: &Reader,
    trace_id: TraceId,
    at: SpanId,
    text: &str,
) -> Result<Blame> {
    let (mut search, call) =
        (Search::new(reader, trace_id, Needle::new(text.trim()))?, reader.span(trace_id, at)?);
    let asked = search.asked_of(&call)?;
    let visit = search.visit(&call, asked.as_ref().map_or(text, |(_, excerpt)| excerpt), None)?;
    // If the model did not spell it out, its command worked it out.
    search.ends.extend(asked.is_none().then_some((visit, Verdict::Tool)));
    search.run(Vec::from_iter(asked.map(|(message, excerpt)| Lead {
        message,
        excerpt,
        from: Some(visit),
    })))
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
    caveats: Vec<String>,
}

impl<'a> Search<'a> {
    fn new(reader: &'a Reader, trace_id: TraceId, needle: Needle) -> Result<Self> {
        let weak = needle
            .is_weak()
            .then(|| "Text this short can match by chance: try a longer piece.".into());
        Ok(Self {
            reader,
            needle,
            trace_start: reader.trace_start(trace_id)?,
            visits: Vec::new(),
            seen: HashSet::new(),
            ends: Vec::new(),
            caveats: Vec::from_iter(weak),
        })
    }

    fn run(mut self, mut leads: Vec<Lead>) -> Result<Blame> {
        while let Some(lead) = leads.pop() {
            if self.seen.insert(lead.message.id) {
                leads.extend(self.follow(lead)?.into_iter().rev());
            }
        }
        Ok(self.conclude())
    }

    /// Visits the step that produced the lead's message, and returns that step's own sources.
    fn follow(&mut self, Lead { message, excerpt, from }: Lead) -> Result<Vec<Lead>> {
        let span = self.reader.span(message.trace_id, message.span_id)?;
        let passed_on = self.passed_on(&message)?;
        // Of a helper's result, the answer reads better than the JSON around it.
        let excerpt = passed_on.as_ref().map_or(&excerpt, |(_, excerpt)| excerpt);
        let mut visit = self.visit(&span, excerpt, from)?;
        let (sources, verdict) = match (message.body.role, span.kind) {
            // A summary, or a reminder of the user's words.
            (Role::System | Role::Notice, _) => (Vec::from_iter(passed_on), Verdict::Instructions),
            (Role::User, Kind::Request) => (Vec::new(), Verdict::User),
            (Role::Assistant, _) => self.shown_to(&span)?,
            (Role::User | Role::Tool | Role::Helper, _) => match passed_on {
                Some((answer, excerpt)) => {
                    // A foreground result is the dispatch's work. Name the helper too.
                    let helper = self.reader.span(answer.trace_id, answer.span_id)?.helper;
                    if let Some(helper) = helper.filter(|helper| Some(*helper) != span.helper) {
                        visit = self.visit(
                            &self.reader.span(answer.trace_id, helper)?,
                            &excerpt,
                            Some(visit),
                        )?;
                    }
                    (vec![(answer, excerpt)], Verdict::Tool)
                }
                // A tool that succeeded found the text, even if it was asked for that very text.
                None if message.body.role == Role::Tool && span.error.is_none() => {
                    (Vec::new(), Verdict::Tool)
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

    /// The inputs that a model call took the text from, oldest first, and the verdict if there is none.
    fn shown_to(&mut self, call: &SpanRecord) -> Result<(Vec<(Message, String)>, Verdict)> {
        let (mut sources, mut own_words, mut near_miss) = (Vec::new(), None, None);
        let mut is_whole = false;
        for message in self.reader.ancestry(call.input) {
            let message = as_sent(message?);
            is_whole = message.id == message.root;
            let in_tools = || {
                message.body.tools.iter().find_map(|tool| self.needle.in_text(&tool.description))
            };
            match self.needle.in_body(&message.body).or_else(in_tools) {
                Some(excerpt) if message.body.role == Role::Assistant => {
                    own_words = Some((message, excerpt))
                }
                Some(excerpt) => sources.push((message, excerpt)),
                // A near miss is reported only when there is no source.
                None if !sources.is_empty() || own_words.is_some() => {}
                None => {
                    let excerpt = self.needle.near_miss(&message.body.text);
                    near_miss = excerpt.map(|excerpt| (message.span_id, excerpt)).or(near_miss);
                }
            }
        }
        sources.reverse();
        // Reading one file twice does not make two sources.
        let mut texts = HashSet::new();
        sources.retain(|(message, _)| texts.insert(blake3::hash(message.body.text.as_bytes())));
        // An agent's own earlier words count only when nothing else can explain them.
        sources.extend(own_words.filter(|_| sources.is_empty()));

        let (step, was_cut) = (call.span_id, call.attribute(names::INPUT_CUT) == Some(true));
        if was_cut {
            self.caveats.push(format!("The server probably cut the prompt of step {step}, so what that model saw is not known."));
        } else if !is_whole {
            self.caveats
                .push(format!("Part of the input of step {step} is missing from the record."));
        } else if let Some((other, excerpt)) = near_miss.filter(|_| sources.is_empty()) {
            self.caveats.push(format!("The same digits stand in a longer number, a line number or a count from step {other}: {excerpt}"));
        }
        Ok((sources, if is_whole && !was_cut { Verdict::Model } else { Verdict::Unknown }))
    }

    /// The message that `result` quotes, such as a helper's answer, if that is where the text is.
    fn passed_on(&self, result: &Message) -> Result<Option<(Message, String)>> {
        let answer = self.reader.message(result.body.source)?;
        Ok(answer.and_then(|answer| {
            self.needle.in_text(&answer.body.text).map(|excerpt| (answer, excerpt))
        }))
    }

    /// The reply that asked for a tool call, if the text was in the arguments: an error that
    /// echoes them is not the source, nor is a dispatch that hands them to a helper as its task.
    fn asked_of(&self, tool: &SpanRecord) -> Result<Option<(Message, String)>> {
        Ok(self.reader.message(tool.input)?.and_then(|asking| {
            self.needle.in_call(call_of(tool, &asking.body)?).map(|excerpt| (asking, excerpt))
        }))
    }

    fn visit(&mut self, span: &SpanRecord, excerpt: &str, from: Option<usize>) -> Result<usize> {
        // The first page of a long result and the whole of it come from one step.
        if let Some(from) = from.filter(|&from| self.visits[from].0.step.span_id == span.span_id) {
            return Ok(from);
        }
        let mut agent = span.clone();
        while let Some(parent) = agent.parent_span_id.filter(|_| agent.kind != Kind::Agent) {
            agent = self.reader.span(span.trace_id, parent)?;
        }
        let hop = Hop {
            step: Step::new(span, self.trace_start),
            helper_number: agent.attribute(names::HELPER_NUMBER),
            follow_up: is_follow_up(&agent),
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
            _ if !self.caveats.is_empty() => Confidence::Low,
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
        Blame {
            verdict,
            confidence,
            origin: hop(first),
            chain,
            other_origins,
            caveats: self.caveats,
        }
    }
}

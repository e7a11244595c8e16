//! A write's whole story: on whose instruction it was made, who has read it since, and where its
//! words came from.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::{
    Blame, Line,
    blame::blame_call,
    lines::{self, Lines, text_of},
    matching::Needle,
};
use crate::{
    store::Reader,
    telemetry::names,
    types::{
        Kind, Node, NotFound, SetupError, SpanId, SpanRecord, TraceId, Write, WriteKind, diff,
        timestamp,
    },
};

/// One item of what `spanloom audit --json` prints.
#[derive(Serialize)]
pub struct Entry {
    #[serde(flatten)]
    pub write: Write,
    pub undone_by: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    #[serde(flatten)]
    pub story: Option<Story>,
}

#[derive(Serialize)]
pub struct Story {
    /// From the writer's own task up to the user's message.
    pub instructions: Vec<Instruction>,
    /// When its approval was given.
    pub approved_at: Option<String>,
    pub readers: Vec<Reading>,
}

#[derive(Serialize)]
pub struct Instruction {
    /// The helper whose task it is. Null for the user's message.
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub text: String,
}

/// A call that showed a model the write's version, or a later one that kept some of its lines.
#[derive(Serialize)]
pub struct Reading {
    pub at: String,
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub iteration: Option<u32>,
    pub tool: String,
    /// The write that made the version it saw.
    pub version: i64,
}

/// What `spanloom blame --file` and `--note` print for some text.
#[derive(Serialize)]
pub struct TextBlame {
    /// Those that hold the text.
    pub lines: Vec<Line>,
    /// The write that brought it in. Null if it is an outside edit.
    pub write: Option<Entry>,
    /// Absent unless an agent made that write.
    #[serde(flatten)]
    pub blame: Option<Blame>,
}

/// How much to say of each write.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Depth {
    Listed,
    Diff,
    Story,
}

pub fn entries(reader: &Reader, writes: Vec<Write>, depth: Depth) -> Result<Vec<Entry>> {
    let undone = reader.undone()?;
    let entry = |write: Write| {
        let diff = (depth >= Depth::Diff).then(|| diff_of(reader, &write)).transpose()?;
        let story = (depth == Depth::Story).then(|| story(reader, &write)).transpose()?;
        Ok(Entry { undone_by: undone.get(&write.id).copied(), diff, story, write })
    };
    writes.into_iter().map(entry).collect()
}

/// A helper and all below it.
pub fn family(reader: &Reader, trace_id: TraceId, top: SpanId) -> Result<Vec<SpanId>> {
    let (spans, mut family) = (reader.skeleton(trace_id)?, HashSet::from([top]));
    let owners: HashMap<_, _> = spans.iter().map(|span| (span.span_id, span.helper)).collect();
    for span in spans.iter().filter(|span| span.kind == Kind::Agent) {
        let dispatcher = span.parent_span_id.and_then(|parent| *owners.get(&parent)?);
        family.extend(span.helper.filter(|_| dispatcher.is_some_and(|it| family.contains(&it))));
    }
    Ok(family.into_iter().collect())
}

/// Traces `text` in `now`, which is what the target of `versions` holds today.
pub fn blame_text(reader: &Reader, versions: &[Write], now: &str, text: &str) -> Result<TextBlame> {
    if text.trim().is_empty() {
        return Err(SetupError("the text to blame is empty.".into()).into());
    }
    let needle = Needle::new(text.trim());
    let holds = |text: &str| needle.in_text(text).is_some();
    if !holds(now) {
        return Err(NotFound(format!(
            "it does not hold {text:?}. `spanloom audit --diff` shows what it held before."
        ))
        .into());
    }
    let mut lines = lines::lines(reader, versions, now)?;
    lines.retain(|line| holds(&line.text));

    // Not the last to touch its line, which may only have moved it, but the one that brought it in.
    let (undone, mut source) = (reader.undone()?, None);
    for write in
        versions.iter().rev().filter(|it| it.undoes.is_empty() && !undone.contains_key(&it.id))
    {
        let Some(nodes) = reader.nodes(write)? else { break };
        match nodes.map(|node| holds(&text_of(node.as_ref()))) {
            [true, true] => continue,
            [false, true] => source = Some(write),
            [_, false] => {}
        }
        break;
    }
    // Or it stood elsewhere in the text before, and a write added it here.
    let source = source.or_else(|| {
        let adds = |write: &&Write| {
            let count = |node: Option<Node>| {
                text_of(node.as_ref()).lines().filter(|line| holds(line)).count()
            };
            reader.nodes(write).ok().flatten().is_some_and(|[old, new]| count(old) < count(new))
        };
        versions
            .iter()
            .filter(|write| lines.iter().any(|line| line.write == Some(write.id)))
            .find(adds)
    });
    let step = source.and_then(|write| write.author.trace_id.zip(write.author.span_id));
    Ok(TextBlame {
        lines,
        write: entries(reader, source.into_iter().cloned().collect(), Depth::Story)?.pop(),
        blame: step
            .map(|(trace_id, span_id)| blame_call(reader, trace_id, span_id, text))
            .transpose()?,
    })
}

fn diff_of(reader: &Reader, write: &Write) -> Result<String> {
    Ok(match (write.kind, reader.nodes(write)?) {
        (WriteKind::Erasure, _) | (_, None) => "[erased]\n".into(),
        (WriteKind::Outside | WriteKind::Output, Some([_, new])) if new.is_some() => {
            text_of(new.as_ref()) + "\n"
        }
        (_, Some([old, new])) => diff(old.as_ref(), new.as_ref()),
    })
}

fn story(reader: &Reader, write: &Write) -> Result<Story> {
    let mut story =
        Story { instructions: Vec::new(), approved_at: None, readers: readers(reader, write)? };
    let Some(trace_id) = write.author.trace_id else { return Ok(story) };
    let approval = write.author.approval.map(|id| reader.span(trace_id, id)).transpose()?;
    story.approved_at = approval.and_then(|span| span.ended_at).map(timestamp);
    let mut instruct = |span: &SpanRecord| {
        let text = reader.message(span.input)?.map(|task| task.body.text).unwrap_or_default();
        let helper_number = span.attribute(names::HELPER_NUMBER);
        story.instructions.push(Instruction { helper: span.helper, helper_number, text });
        anyhow::Ok(())
    };
    let mut next = write.author.helper;
    while let Some(helper) = next {
        let span = reader.span(trace_id, helper)?;
        instruct(&span)?;
        next = span
            .parent_span_id
            .map(|id| reader.span(trace_id, id))
            .transpose()?
            .and_then(|it| it.helper);
    }
    instruct(&reader.root_span(trace_id)?)?;
    Ok(story)
}

fn readers(reader: &Reader, write: &Write) -> Result<Vec<Reading>> {
    let (mut lines, mut tainted) = (Lines::default(), HashMap::new());
    let versions = reader.versions(write.workspace.as_deref(), &write.target)?;
    for version in versions.iter().skip_while(|version| version.id != write.id) {
        lines.follow(reader, version)?;
        if version.id == write.id || lines.has_line_of(write) {
            tainted.entry(version.new_hash.clone()).or_insert(version.id);
        }
    }
    let mut readers = Vec::new();
    for (span, hash) in reader.readings(write)? {
        let Some(&version) = tainted.get(&Some(hash)) else { continue };
        let helper = span.helper.map(|id| reader.span(span.trace_id, id)).transpose()?;
        readers.push(Reading {
            at: timestamp(span.started_at),
            trace_id: span.trace_id,
            span_id: span.span_id,
            helper: span.helper,
            helper_number: helper.and_then(|helper| helper.attribute(names::HELPER_NUMBER)),
            iteration: span.iteration,
            tool: span.name.trim_start_matches("execute_tool ").into(),
            version,
        });
    }
    Ok(readers)
}

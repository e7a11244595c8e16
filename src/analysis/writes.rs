//! A write's whole story: on whose instruction it was made, who has read it since, and where its
//! words came from.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use serde::Serialize;

use super::{
    Blame, Line,
    blame::{self, Start},
    lines::{self, Lines, text_of},
    matching::{Needle, Text},
    record::Record,
};
use crate::{
    store::{Reader, WriteFilter},
    telemetry::names,
    types::{
        Kind, Mark, NotFound, SetupError, SpanId, SpanRecord, TraceId, Write, WriteKind, diff,
        timestamp,
    },
};

/// One item of what `spanloom audit --json` prints.
#[derive(Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Entry {
    #[serde(flatten)]
    pub write: Write,
    pub undone_by: Option<i64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub diff: Option<String>,
    #[serde(flatten)]
    #[cfg_attr(test, ts(skip))]
    pub story: Option<Story>,
}

#[derive(Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Story {
    /// From the writer's own task up to the user's message.
    pub instructions: Vec<Instruction>,
    /// When its approval was given.
    pub approved_at: Option<String>,
    /// Those that were shown its version, or a later one that kept some of its lines.
    pub readers: Vec<Reading>,
    /// Those that were shown another version while it stood, which may say the same in other words.
    pub other_readers: Vec<Reading>,
}

#[derive(Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Instruction {
    /// The helper whose task it is. Null for the user's message.
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub text: String,
}

/// A call that showed a model a write's target.
#[derive(Serialize, utoipa::ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Reading {
    pub at: String,
    pub trace_id: TraceId,
    pub span_id: SpanId,
    pub helper: Option<SpanId>,
    pub helper_number: Option<u32>,
    pub holder: Option<String>,
    pub iteration: Option<u32>,
    pub tool: String,
    /// The write that made the version it saw. Null if that was an outside edit.
    pub version: Option<i64>,
}

/// What `spanloom blame --file` and `--note` print for some text.
#[derive(Serialize)]
pub struct TextBlame {
    /// Those that hold the text, each with the write that brought the text to it.
    pub lines: Vec<Line>,
    /// False if those are the lines of a version that is gone.
    #[serde(rename = "present")]
    pub is_present: bool,
    /// The write that replaced that version. Null if none has, or an outside edit did.
    pub replaced_by: Option<i64>,
    /// The earliest of those writes. Null if all are outside edits.
    pub write: Option<Entry>,
    /// Absent unless an agent made that write, in a trace that has not been deleted.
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
        let story = (depth == Depth::Story)
            .then(|| story(reader, &write, undone.get(&write.id).copied()))
            .transpose()?;
        Ok(Entry { undone_by: undone.get(&write.id).copied(), diff, story, write })
    };
    writes.into_iter().map(entry).collect()
}

/// What a run wrote. For a fork that is its proposals, behind the writes of the steps that it reused.
pub fn of_run(reader: &Reader, trace_id: TraceId) -> Result<Vec<Write>> {
    let Some(first) = reader.trace(trace_id)?.fork_of else {
        return reader.writes(&WriteFilter { trace: Some(trace_id), ..WriteFilter::default() });
    };
    let (mut writes, spans) = (of_run(reader, first)?, reader.spans(trace_id)?);
    // A call whose result was corrected did what it did.
    let kept =
        spans.iter().filter(|span| span.kind == Kind::Tool).filter_map(|span| match span.mark? {
            Mark::Corrected => span.attribute(names::FORK_OF),
            Mark::Reused | Mark::Proposed => Some(span.span_id),
        });
    let kept: HashSet<SpanId> = kept.collect();
    writes.retain(|write| write.author.span_id.is_some_and(|id| kept.contains(&id)));
    writes.extend(reader.proposals(trace_id)?);
    Ok(writes)
}

/// Narrows to a trace, and to a helper with all below it. That is named by its id, or by its number in the trace.
pub fn among(
    reader: &Reader,
    trace: Option<TraceId>,
    helper: Option<String>,
) -> Result<WriteFilter> {
    let find = |name: String| match (name.parse::<u32>().ok().filter(|_| name.len() < 4), trace) {
        (Some(number), Some(trace)) => {
            let helpers = super::helpers(reader, &reader.skeleton(trace)?)?;
            let missing = || NotFound(format!("trace {trace} has no helper {number}."));
            Ok((trace, helpers.iter().find(|it| it.number == number).ok_or_else(missing)?.id))
        }
        // Taken for the start of an id, it could mean some other helper.
        (Some(_), None) => Err(SetupError(format!(
            "each trace has its own helper {name}. Name the trace too, or give the helper's id."
        ))
        .into()),
        (None, _) => reader.find_helper(&name),
    };
    let helper = helper.map(find).transpose()?;
    Ok(WriteFilter {
        trace: trace.or(helper.map(|(trace, _)| trace)),
        helpers: helper.map(|(trace, id)| family(reader, trace, id)).transpose()?,
        ..WriteFilter::default()
    })
}

/// A helper and all below it.
fn family(reader: &Reader, trace_id: TraceId, top: SpanId) -> Result<Vec<SpanId>> {
    let (spans, mut family) = (reader.skeleton(trace_id)?, HashSet::from([top]));
    let owners: HashMap<_, _> = spans.iter().map(|span| (span.span_id, span.helper)).collect();
    for span in spans.iter().filter(|span| span.kind == Kind::Agent) {
        let dispatcher = span.parent_span_id.and_then(|parent| *owners.get(&parent)?);
        family.extend(span.helper.filter(|_| dispatcher.is_some_and(|it| family.contains(&it))));
    }
    Ok(family.into_iter().collect())
}

/// Traces `text` in `now`, which is what the target of `versions` holds today, or else in the
/// newest version that held it. With `write`, in the version that this write left.
pub fn blame_text(
    reader: &Reader,
    versions: &[Write],
    now: &str,
    text: &str,
    write: Option<i64>,
) -> Result<TextBlame> {
    let text = blame::selection(text)?;
    // What a write left, and what it found, which may be from an outside edit.
    let stored = (0..versions.len()).rev().flat_map(|index| [(index, true), (index, false)]);
    let stored =
        stored.filter(|&(index, after)| write.is_none_or(|id| after && versions[index].id == id));
    let stored = stored.map(|(index, after)| {
        let content = reader.node(&versions[index], after)?.flatten();
        anyhow::Ok((index + usize::from(after), text_of(content.as_ref()), false))
    });
    let present = write.is_none().then(|| Ok((versions.len(), now.to_owned(), true)));
    let mut found = None;
    for version in present.into_iter().chain(stored) {
        let (count, content, is_present) = version?;
        let Some(needle) = blame::select(&Text::new(&content), text) else { continue };
        // A sentence that only resembles it does not hide the version that had it.
        let is_close = Needle::verbatim(text).is_in(needle.as_str())
            && Needle::verbatim(needle.as_str()).is_in(&content);
        if found.is_none() || is_close {
            found = Some((count, content, is_present, needle));
        }
        if is_close {
            break;
        }
    }
    let missing = || match write {
        Some(id) => format!("write {id} left no version of it that holds {text:?}."),
        None => format!("it does not hold {text:?}, nor did any version in the ledger."),
    };
    let (count, content, is_present, needle) = found.ok_or_else(|| NotFound(missing()))?;
    let lines = lines::holding(reader, &versions[..count], &content, &needle)?;
    let first = lines.iter().filter_map(|line| line.write).min();
    let source = versions.iter().find(|write| Some(write.id) == first);
    let step = source.and_then(|write| write.author.trace_id.zip(write.author.span_id));
    let is_recorded = step.map(|(trace_id, _)| reader.has_trace(trace_id)).transpose()?;
    let blame = step.filter(|_| is_recorded == Some(true)).map(|(trace_id, span_id)| {
        let start = Start::Call(Box::new(reader.span(trace_id, span_id)?), first);
        blame::blame_from(&Record::new(reader, trace_id), &start, needle)
    });
    Ok(TextBlame {
        lines,
        replaced_by: versions.get(count).map(|write| write.id),
        is_present: is_present || count == versions.len() && content == now,
        write: entries(reader, source.into_iter().cloned().collect(), Depth::Story)?.pop(),
        blame: blame.transpose()?,
    })
}

pub(super) fn diff_of(reader: &Reader, write: &Write) -> Result<String> {
    Ok(match (write.kind, reader.nodes(write)?) {
        (WriteKind::Erasure, _) | (_, None) => "[erased]\n".into(),
        (WriteKind::Outside | WriteKind::Output, Some([_, new])) if new.is_some() => {
            text_of(new.as_ref()) + "\n"
        }
        (_, Some([old, new])) => diff(old.as_ref(), new.as_ref()),
    })
}

fn story(reader: &Reader, write: &Write, undone_by: Option<i64>) -> Result<Story> {
    let (readers, mut other_readers) = readers(reader, write)?;
    if let Some(undo) = undone_by.map(|id| reader.write(id)).transpose()? {
        other_readers.retain(|reading| reading.at < undo.at);
    }
    let mut story = Story { instructions: Vec::new(), approved_at: None, readers, other_readers };
    let Some(trace_id) = write.author.trace_id else { return Ok(story) };
    if !reader.has_trace(trace_id)? {
        return Ok(story);
    }
    let approval = write.author.approval.map(|id| reader.span(trace_id, id)).transpose()?;
    story.approved_at = approval.and_then(|span| span.ended_at).map(timestamp);
    let mut instruct = |span: &SpanRecord| {
        let text = reader.message(span.input)?.map_or_default(|task| task.body.text);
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

/// Those that certainly saw some of a write, and the others, under each name that its file has had.
fn readers(reader: &Reader, write: &Write) -> Result<(Vec<Reading>, Vec<Reading>)> {
    let (mut versions, mut names) = (Vec::new(), vec![write.clone()]);
    'names: while let Some(start) = names.last().cloned() {
        for version in reader.versions(start.workspace.as_deref(), &start.target)? {
            match reader.other_half_of_move(&version)? {
                Some(arrival) if version.id > start.id && version.new_hash.is_none() => {
                    names.push(arrival);
                    continue 'names;
                }
                _ if version.id > start.id || version.id == write.id => versions.push(version),
                _ => {}
            }
        }
        break;
    }
    // For each hash: the write that made it, and whether it holds a line of this one.
    let (mut lines, mut known) = (Lines::new(&versions, None), HashMap::new());
    for version in &versions {
        lines.follow(reader, version)?;
        let is_tainted = version.id == write.id || lines.has_line_of(write);
        known.entry(version.new_hash.clone()).or_insert((version.id, is_tainted));
    }

    let (mut certain, mut others) = (Vec::new(), Vec::new());
    for name in &names {
        for (span, hash) in reader.readings(name)? {
            let (version, is_tainted) = known.get(&Some(hash)).copied().unzip();
            let spot = Record::new(reader, span.trace_id).spot(&span)?;
            let reading = Reading {
                at: timestamp(span.started_at),
                trace_id: span.trace_id,
                span_id: span.span_id,
                helper: span.helper,
                helper_number: spot.helper_number,
                holder: spot.holder,
                iteration: span.iteration,
                tool: span.tool().unwrap_or_default().into(),
                version,
            };
            if is_tainted == Some(true) { certain.push(reading) } else { others.push(reading) }
        }
    }
    Ok((certain, others))
}

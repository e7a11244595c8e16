//! Finding the selected text in the answer or step that blame starts from.

use std::rc::Rc;

use anyhow::Result;

use crate::{
    analysis::{
        matching::{Needle, Text},
        record::{Record, Sheet},
    },
    telemetry::names,
    types::{Kind, NotFound, SpanId, SpanRecord},
};

pub enum Start {
    Message(Rc<Sheet>),
    /// A message that this step was given.
    Given(Rc<Sheet>, Box<SpanRecord>),
    /// A tool call, by what it was asked or by the write that it made.
    Call(Box<SpanRecord>, Option<i64>),
}

impl Start {
    /// Also returns the text as it stands there.
    pub fn find(record: &Record<'_>, at: Option<SpanId>, text: &str) -> Result<(Self, Needle)> {
        let (reader, trace_id) = (record.reader, record.home);
        let span = at.map_or_else(|| reader.root_span(trace_id), |id| reader.span(trace_id, id))?;
        // Reasoning and calls are not part of an answer.
        let most = if at.is_some() { usize::MAX } else { 1 };
        let in_output = |span: &SpanRecord| {
            let Some(sheet) = record.sheet(span.output)? else { return anyhow::Ok(None) };
            let needle = sheet.texts(false).take(most).find_map(|it| select(it, text));
            Ok(needle.map(|needle| (Self::Message(sheet), needle)))
        };
        if let Some(found) = in_output(&span)? {
            return Ok(found);
        }
        match (span.kind, record.sheet(span.input)?) {
            (Kind::Tool | Kind::Approval, Some(asking)) => {
                if let Some(needle) = asking.call_of(&span).and_then(|(_, it)| select(it, text)) {
                    return Ok((Self::Call(Box::new(span), None), needle));
                }
            }
            (_, Some(_)) if at.is_some() => {
                let given = record.ancestry(span.input).take(if span.kind == Kind::Model {
                    most
                } else {
                    1
                });
                for sheet in given {
                    let sheet = sheet?;
                    let needle = sheet.texts(true).find_map(|it| select(it, text));
                    if let Some(needle) = needle {
                        return Ok((Self::Given(sheet, Box::new(span)), needle));
                    }
                }
            }
            _ => {}
        }
        // An iteration is its calls, and the user saw the answer of each turn.
        for below in reader.skeleton(trace_id)?.iter().rev() {
            let is_part = match span.kind {
                _ if at.is_none() || span.kind == Kind::Request => {
                    below.kind == Kind::Agent && below.helper.is_none()
                }
                _ => span.kind == Kind::Iteration && below.parent_span_id == Some(span.span_id),
            };
            if is_part && let Some(found) = in_output(below)? {
                return Ok(found);
            }
        }
        if span.output.is_none() && span.attribute(names::INFERRED) == Some(true) {
            let advice = "Turn on content capture in the program that sent the trace";
            return Err(NotFound(format!("the sender recorded no text there. {advice}.")).into());
        }
        let place = at.map_or("the final answer".into(), |span_id| format!("step {span_id}"));
        let advice = "`spanloom show` prints it, and --at SPAN starts from another step";
        Err(NotFound(format!("{place} does not hold {text:?}. {advice}.")).into())
    }
}

/// What a person means by `wanted` in `text`: whole words, and a figure with its sign and scale.
pub fn select(text: &Text, wanted: &str) -> Option<Needle> {
    let hit = Needle::new(wanted).find(text).filter(|hit| !hit.is_doubtful);
    let literal =
        || text.raw.match_indices(wanted).find_map(|(at, _)| text.widen(at..at + wanted.len()));
    match hit {
        Some(hit) if hit.missing.is_empty() && hit.range.len() * 3 >= wanted.len() * 2 => {
            Some(Needle::within(text, text.widen(hit.range.clone()).unwrap_or(hit.range)))
        }
        hit => {
            literal().map(|range| Needle::within(text, range)).or(hit.map(|_| Needle::new(wanted)))
        }
    }
}

//! Figures, dates, links and quotations in answers and writes that have no source, or differ from it.

use std::{collections::HashSet, path::Path, rc::Rc};

use anyhow::Result;
use serde::Serialize;
use utoipa::ToSchema;

use super::{Finding, FindingKind, Run};
use crate::{
    analysis::{
        Blame, Verdict,
        blame::{Start, is_supported, trace},
        lines::text_of,
        matching::{ClaimKind, Needle, Relation, Text, claims},
        record::Sheet,
    },
    types::{Kind, SpanId, SpanRecord, SpanStatus, Write, WriteKind, text::summarise},
};

/// Files of other kinds are code or config, whose numbers are their author's choice.
const PROSE: [&str; 8] = ["md", "markdown", "txt", "rst", "adoc", "org", "tex", "eml"];
const DATA: [&str; 4] = ["csv", "tsv", "json", "jsonl"];
/// Of one text: how many statements are checked, and how many of those are traced in full.
const MOST_CHECKED: usize = 2000;
const MOST_TRACED: usize = 100;
const ENOUGH_SOURCES: usize = 10;
/// Of one text's findings. The last says how many more there are.
const MOST_LISTED: usize = 10;

/// A figure, date, link or quotation in the final answer.
#[derive(Debug, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
pub struct Statement {
    pub text: String,
    pub kind: ClaimKind,
    pub sourcing: Sourcing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum Sourcing {
    /// A tool, the user or the instructions gave it.
    Sourced,
    /// It is rounded or computed from what had a source.
    Derived,
    Differs,
    Unsourced,
    Unknown,
}

struct Checker<'a> {
    run: &'a Run<'a>,
    findings: Vec<Finding>,
    /// Each origin and value that has a finding.
    reported: HashSet<(SpanId, Vec<String>)>,
    /// The links that were fetched, and so exist.
    fetched: Text,
}

/// An answer, or the arguments of a call that wrote.
struct Output<'a> {
    reply: &'a Rc<Sheet>,
    text: &'a Text,
    start: Start,
    at: SpanId,
    /// Where it went, for a sentence.
    place: String,
    is_prose: bool,
    is_final: bool,
    /// It is the arguments of a call that wrote nothing.
    is_argument: bool,
    writes: &'a [&'a Write],
}

/// What reached the final answer comes first, then what was written, then helpers' answers.
pub fn check(run: &Run<'_>) -> Result<(Vec<Finding>, Vec<Statement>)> {
    let mut checker =
        Checker { run, findings: Vec::new(), reported: HashSet::new(), fetched: fetched(run)? };
    let root = run.by_id.get(&run.record.reader.root_span(run.trace.trace_id)?.span_id).copied();
    let statements = root.map(|root| checker.answer(root, true)).transpose()?.unwrap_or_default();
    let writes: Vec<_> = run.writes.iter().filter(|write| is_checked(write)).collect();
    for writes in writes.chunk_by(|left, right| left.author.span_id == right.author.span_id) {
        checker.write(writes)?;
    }
    let computes = |call: &&&SpanRecord| {
        call.tool().is_some_and(|tool| tool == "shell" || tool.contains("__"))
    };
    for call in run.agents.iter().flat_map(|agent| &agent.calls).filter(computes) {
        checker.arguments(call)?;
    }
    for turn in run.agents.iter().flat_map(|agent| &agent.turns) {
        if turn.output != root.and_then(|root| root.output) {
            checker.answer(turn, false)?;
        }
    }
    Ok((checker.findings, statements))
}

impl Checker<'_> {
    fn answer(&mut self, span: &SpanRecord, is_final: bool) -> Result<Vec<Statement>> {
        let Some(reply) = self.run.record.sheet(span.output)? else { return Ok(Vec::new()) };
        let place = match (is_final, span.helper) {
            (true, _) => "the final answer",
            (_, None) => "an earlier answer",
            (_, Some(_)) => "a helper's answer",
        };
        let start = Start::Message(reply.clone());
        self.check(Output {
            reply: &reply,
            text: &reply.text,
            start,
            at: span.span_id,
            place: place.into(),
            is_prose: true,
            is_final,
            is_argument: false,
            writes: &[],
        })
    }

    fn write(&mut self, writes: &[&Write]) -> Result<()> {
        let (record, write) = (&self.run.record, writes[0]);
        let span =
            write.author.span_id.map(|id| record.span(record.home, id)).transpose()?.flatten();
        let Some(span) = span else { return Ok(()) };
        let Some(reply) = record.sheet(span.input)? else { return Ok(()) };
        let Some((_, text)) = reply.call_of(&span) else { return Ok(()) };
        let place = match write.kind {
            WriteKind::Note => format!("the note {:?}", write.target),
            WriteKind::Outside => format!("a call of {}", write.target),
            _ => write.target.clone(),
        };
        let is_prose = write.author.tool != "shell"
            && (write.kind == WriteKind::Note || has_extension(write, &PROSE));
        let (at, start) = (span.span_id, Start::Call(Box::new(span), write.ledger_id()));
        self.check(Output {
            reply: &reply,
            text,
            start,
            at,
            place,
            is_prose,
            is_final: false,
            is_argument: false,
            writes,
        })
        .map(drop)
    }

    fn arguments(&mut self, call: &SpanRecord) -> Result<()> {
        let record = &self.run.record;
        let Some((span, reply)) =
            record.span(record.home, call.span_id)?.zip(record.sheet(call.input)?)
        else {
            return Ok(());
        };
        let Some((asked, text)) = reply.call_of(&span) else { return Ok(()) };
        let (place, start) =
            (format!("a call of {}", asked.name), Start::Call(Box::new(span), None));
        self.check(Output {
            reply: &reply,
            text,
            start,
            at: call.span_id,
            place,
            is_prose: false,
            is_final: false,
            is_argument: true,
            writes: &[],
        })
        .map(drop)
    }

    fn check(&mut self, output: Output<'_>) -> Result<Vec<Statement>> {
        let (record, Output { reply, text, .. }) = (&self.run.record, &output);
        let Some(call) =
            self.run.by_id.get(&reply.message.span_id).filter(|call| call.kind == Kind::Model)
        else {
            return Ok(Vec::new());
        };
        let (mut statements, mut seen, mut traced, mut suspects) =
            (Vec::new(), HashSet::new(), 0, Vec::new());
        for claim in claims(text, output.is_prose).into_iter().take(MOST_CHECKED) {
            let (words, kind) = (&text.raw[claim.range.clone()], claim.kind);
            if !seen.insert(words) {
                continue;
            }
            let needle = claim.needle(text);
            // What a command is given may be the model's to choose.
            let is_minor = claim.is_minor || output.is_argument;
            let is_in_doubt = match () {
                () if kind == ClaimKind::Link && needle.find(&self.fetched).is_some() => false,
                // In the final answer, a figure that has a source may still be wrong further back.
                // A quotation, though, may well be of a helper's own words.
                () if output.is_final && traced < MOST_TRACED && kind != ClaimKind::Quotation => {
                    true
                }
                () => {
                    !is_supported(record, call, &needle)?
                        && self.is_written(output.writes, &needle)?
                }
            };
            let may_trace =
                is_in_doubt && traced < 2 * MOST_TRACED && suspects.len() < 2 * MOST_LISTED;
            let blame = may_trace
                .then(|| trace(record, &output.start, &needle, ENOUGH_SOURCES))
                .transpose()?;
            traced += usize::from(may_trace);
            let sourcing = blame
                .as_ref()
                .map_or(if is_in_doubt { Sourcing::Unknown } else { Sourcing::Sourced }, judge);
            let cause = blame.as_ref().and_then(|blame| Some(blame.cause.as_ref()?.kind));
            let is_slip = cause == Some(Relation::Miscopied)
                || kind == ClaimKind::Quotation && cause == Some(Relation::Altered);
            if is_minor && !is_slip {
                continue;
            }
            if let (Sourcing::Differs | Sourcing::Unsourced, Some(blame)) = (sourcing, blame) {
                let finding = finding(&output, kind, sourcing, blame);
                suspects.extend(
                    self.reported
                        .insert((finding.span_id, Text::new(words).keys(true).collect()))
                        .then_some(finding),
                );
            }
            statements.push(Statement { text: words.into(), kind, sourcing });
        }
        suspects.sort_by_key(|finding| finding.kind);
        let more = suspects.drain(MOST_LISTED.min(suspects.len())..).count();
        if let Some(last) = suspects.last_mut().filter(|_| more > 0) {
            last.fact += &format!(" At least {more} more there have no source either.");
        }
        self.findings.extend(suspects);
        Ok(statements)
    }

    /// Whether one of a call's writes brought in the needle, which may only be in a path or an option.
    fn is_written(&self, writes: &[&Write], needle: &Needle) -> Result<bool> {
        for write in writes.iter().take(20) {
            let Some([old, new]) = self.run.record.reader.nodes(write)? else { continue };
            if needle.is_in(&text_of(new.as_ref())) && !needle.is_in(&text_of(old.as_ref())) {
                return Ok(true);
            }
        }
        Ok(writes.is_empty())
    }
}

fn judge(blame: &Blame) -> Sourcing {
    match (blame.verdict, blame.cause.as_ref().map(|cause| cause.kind)) {
        (Verdict::Unknown, _) => Sourcing::Unknown,
        _ if blame.chain.iter().any(|hop| hop.changed.is_some()) => Sourcing::Differs,
        (_, None) => Sourcing::Sourced,
        (_, Some(Relation::Rounded | Relation::Computed)) => Sourcing::Derived,
        // It may be a line number that was cited, or a cell of a table.
        _ if blame.caveats.len() > usize::from(blame.weak) => Sourcing::Unknown,
        (_, Some(Relation::Unsourced)) => Sourcing::Unsourced,
        _ => Sourcing::Differs,
    }
}

fn finding(output: &Output<'_>, kind: ClaimKind, sourcing: Sourcing, blame: Blame) -> Finding {
    let Blame { text, origin, cause, chain, .. } = blame;
    let what = match kind {
        ClaimKind::Figure => format!("The figure {text}"),
        ClaimKind::Date => format!("The date {text}"),
        ClaimKind::Identifier => format!("The identifier {text}"),
        ClaimKind::Link => format!("The link {}", summarise(&text, 200)),
        ClaimKind::Quotation => format!("The quotation \"{}\"", summarise(&text, 120)),
    };
    if let Some((hop, change)) = chain.iter().rev().find_map(|hop| Some((hop, hop.changed?))) {
        let fact = format!(
            "{what} in {} got another {change} from {} than its source had.",
            output.place,
            hop.spot.agent()
        );
        let finding = Finding::new(FindingKind::DiffersFromSource, &hop.spot, fact)
            .related([origin.spot.step.span_id]);
        return Finding { text: Some(text), at: Some(output.at), ..finding }
            .suggesting(format!("Compare its source: {}", summarise(&origin.excerpt, 200)));
    }
    let fact = format!(
        "{what} in {} was first written by {}, and nothing that it was shown holds it.",
        output.place,
        origin.spot.agent()
    );
    let kind = if sourcing == Sourcing::Differs {
        FindingKind::DiffersFromSource
    } else {
        FindingKind::NoSource
    };
    let (suggestion, nearest) = cause.map(|cause| (cause.sentence, cause.nearest)).unzip();
    let finding = Finding::new(kind, &origin.spot, fact)
        .related(nearest.flatten().map(|hop| hop.spot.step.span_id));
    Finding { suggestion, text: Some(text), at: Some(output.at), ..finding }
}

fn is_checked(write: &Write) -> bool {
    write.new_hash.is_some()
        && match write.kind {
            WriteKind::Note => true,
            WriteKind::File => has_extension(write, &PROSE) || has_extension(write, &DATA),
            WriteKind::Outside => write.author.tool != "shell",
            WriteKind::Output | WriteKind::Erasure => false,
        }
}

fn has_extension(write: &Write, extensions: &[&str]) -> bool {
    let own = Path::new(&write.target).extension().unwrap_or("txt".as_ref());
    let is_build = ["Makefile", "Dockerfile"].iter().any(|name| write.target.ends_with(name));
    !is_build && extensions.iter().any(|it| own.eq_ignore_ascii_case(it))
}

fn fetched(run: &Run<'_>) -> Result<Text> {
    let (calls, mut links) = (run.agents.iter().flat_map(|agent| &agent.calls), Vec::new());
    for span in
        calls.filter(|span| span.tool() == Some("web_fetch") && span.status == SpanStatus::Ok)
    {
        links.extend(run.record.arguments(span)?);
    }
    Ok(Text::new(links.join("\n")))
}

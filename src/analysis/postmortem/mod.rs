//! A trace's post-mortem as one file: its findings, their blame chains, its writes and its tree.

mod html;
mod markdown;

use anyhow::Result;
use serde::Deserialize;
use utoipa::ToSchema;

use super::{Blame, Finding, Severity, Step, Tree, blame, tree, writes};
use crate::{
    store::Reader,
    types::{
        SpanStatus, TraceId,
        format::{self, count, short},
        mask::{mask, masked},
        text::{self, summarise},
    },
};

/// Of the chains for findings, and of those for the answer's other statements.
const MOST_CHAINS: usize = 20;
/// Writes that are shown with their diffs, and characters of each.
const MOST_DIFFS: usize = 200;
const LONGEST_DIFF: usize = 8000;

#[derive(Clone, Copy, Default, Deserialize, ToSchema, clap::ValueEnum)]
#[serde(rename_all = "snake_case")]
pub enum Form {
    #[default]
    #[serde(alias = "md")]
    #[value(alias = "md")]
    Markdown,
    Html,
}

/// All text in these is data, which each form escapes.
enum Block {
    Heading(usize, String),
    /// A paragraph behind a label.
    Line(&'static str, String),
    Table(&'static [&'static str], Vec<Vec<String>>),
    Verbatim(String),
    Diff(String),
    Tree(Vec<Row>),
}

impl Block {
    /// For what is not from a message, such as a step's summary.
    fn mask(&mut self) {
        match self {
            Self::Heading(_, text)
            | Self::Line(_, text)
            | Self::Verbatim(text)
            | Self::Diff(text) => mask(text),
            Self::Table(_, rows) => rows.iter_mut().flatten().for_each(mask),
            Self::Tree(rows) => rows.iter_mut().for_each(|row| mask(&mut row.label)),
        }
    }
}

struct Row {
    id: String,
    depth: usize,
    label: String,
    is_faulty: bool,
    /// Its start and length, as shares of the trace's time.
    bar: (f64, f64),
}

/// `wrong` is text from the answer to blame besides what the findings name. `reader` masks keys from here on.
pub fn postmortem(
    reader: &Reader,
    trace_id: TraceId,
    wrong: &[String],
    form: Form,
) -> Result<String> {
    reader.mask_keys();
    let tree = tree(reader, trace_id)?;
    let title = format!("Post-mortem of trace {}", short(trace_id));
    let mut blocks = vec![Block::Heading(1, title.clone())];
    blocks.extend(overview(reader, &tree)?);
    blocks.extend(findings(&tree.findings));
    blocks.extend(chains(reader, &tree, wrong)?);
    blocks.extend(changes(reader, trace_id)?);
    blocks.extend(calls(&tree));
    blocks.iter_mut().for_each(Block::mask);
    Ok(match form {
        Form::Markdown => markdown::render(&blocks),
        Form::Html => html::render(&title, &blocks),
    })
}

fn overview(reader: &Reader, Tree { trace, answer, .. }: &Tree) -> Result<Vec<Block>> {
    let facts = vec![
        trace.trace_id.to_string(),
        trace.status.to_string(),
        format::time(&trace.started_at) + " UTC",
        format::duration(trace.duration_ms),
        trace.helper_count.to_string(),
        format::spending(&trace.usage),
    ];
    let mut blocks =
        vec![Block::Table(&["Trace", "Status", "Started", "Time", "Helpers", "Used"], vec![facts])];
    blocks.extend(trace.fork_of.map(|first| {
        Block::Line("Fork", format!("It is a fork of trace {first}. Its writes were not made."))
    }));
    let request = reader.message(reader.root_span(trace.trace_id)?.input)?.map(|it| it.body.text);
    for (name, text) in [("Request", &request), ("Answer", answer)] {
        blocks.extend([
            Block::Heading(2, name.into()),
            Block::Verbatim(text.clone().unwrap_or("[none]".into())),
        ]);
    }
    Ok(blocks)
}

fn findings(findings: &[Finding]) -> Vec<Block> {
    let (warnings, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|it| it.severity == Severity::Warning);
    let row = |(index, it): (usize, &&Finding)| {
        vec![
            (index + 1).to_string(),
            short(it.span_id),
            it.fact.clone(),
            it.suggestion.clone().unwrap_or_default(),
        ]
    };
    let mut blocks = vec![Block::Heading(2, "Findings".into())];
    blocks.push(match warnings.is_empty() {
        true => Block::Line("", "No warnings.".into()),
        false => Block::Table(
            &["Rank", "Step", "What the record shows", "Suggestion"],
            warnings.iter().enumerate().map(row).collect(),
        ),
    });
    blocks.extend(
        others
            .iter()
            .map(|it| Block::Line("", format!("{} See step {}.", it.fact, short(it.span_id)))),
    );
    blocks
}

fn chains(reader: &Reader, tree: &Tree, wrong: &[String]) -> Result<Vec<Block>> {
    let suspects =
        tree.findings.iter().filter_map(|it| Some((it.text.as_ref()?, it.at))).take(MOST_CHAINS);
    let stated = tree.statements.iter().map(|it| (&it.text, None)).take(MOST_CHAINS);
    let (mut blocks, mut seen) =
        (vec![Block::Heading(2, "Where the words came from".into())], Vec::new());
    for (text, at) in wrong.iter().map(|text| (text, None)).chain(suspects).chain(stated) {
        if !seen.contains(&text) {
            seen.push(text);
            let found = blame(reader, tree.trace.trace_id, at, text)?;
            blocks.extend(found.each_part().iter().flat_map(chain));
        }
    }
    blocks.extend(
        seen.is_empty()
            .then(|| Block::Line("", "The answer has no figure, date, link or quotation.".into())),
    );
    Ok(blocks)
}

fn chain(blame: &Blame) -> Vec<Block> {
    let mut blocks = vec![
        Block::Heading(3, summarise(&blame.text, 100)),
        Block::Line("Fact", blame.sentence.clone()),
    ];
    blocks
        .extend(blame.cause.iter().map(|cause| Block::Line("Suggestion", cause.sentence.clone())));
    blocks.extend(blame.inference().map(|note| Block::Line("Caveat", note.into())));
    blocks.extend(blame.caveats.iter().map(|caveat| Block::Line("Caveat", caveat.clone())));
    let rows = blame.chain.iter().map(|hop| {
        vec![
            short(hop.spot.step.span_id),
            hop.spot.place(),
            hop.spot.action(),
            hop.likeness.to_string(),
            summarise(&hop.excerpt, 300),
        ]
    });
    blocks.push(Block::Table(&["Step", "Who", "Did", "Match", "Excerpt"], rows.collect()));
    blocks.extend(
        blame.other_origins.iter().map(|other| Block::Line("Also", other.sentence.clone())),
    );
    blocks
}

fn changes(reader: &Reader, trace_id: TraceId) -> Result<Vec<Block>> {
    let (writes, undone) = (writes::of_run(reader, trace_id)?, reader.undone()?);
    let mut blocks = vec![Block::Heading(2, "Writes".into())];
    for (index, write) in writes.iter().enumerate() {
        let author = &write.author;
        let name = write.ledger_id().map_or("Proposal".into(), |id| format!("Write {id}"));
        let facts = [
            Some(format!(
                "By {}, iteration {}, with {}",
                format::agent(author.helper_number, false) + &format::aside(&author.holder),
                author.iteration.unwrap_or_default(),
                author.tool
            )),
            author.span_id.map(|span| format!("step {}", short(span))),
            author.approved_by.map(|by| format!("allowed by {by}")),
            Some(
                undone
                    .get(&write.id)
                    .map_or(write.state.to_string(), |by| format!("undone by write {by}")),
            ),
        ];
        blocks.push(Block::Heading(
            3,
            format!("{name}: {} {} {}", write.action, write.kind, write.target),
        ));
        blocks.push(Block::Line(
            "",
            facts.into_iter().flatten().collect::<Vec<_>>().join("; ") + ".",
        ));
        if index < MOST_DIFFS {
            blocks.push(Block::Diff(text::cap(
                masked(writes::diff_of(reader, write)?),
                LONGEST_DIFF,
            )));
        }
    }
    blocks.extend(writes.is_empty().then(|| Block::Line("", "It changed nothing.".into())));
    Ok(blocks)
}

fn calls(tree: &Tree) -> Vec<Block> {
    let end = |step: &Step| step.start_ms + step.duration_ms.unwrap_or_default();
    let (whole, numbers) =
        (tree.spans.iter().map(end).fold(f64::MIN_POSITIVE, f64::max), tree.numbers());
    let row = |(step, &depth): (&Step, &usize)| Row {
        id: short(step.span_id),
        depth,
        label: step.label(&numbers),
        is_faulty: matches!(step.status, SpanStatus::Error | SpanStatus::Denied),
        bar: (step.start_ms / whole, step.duration_ms.unwrap_or_default() / whole),
    };
    let rows = tree.spans.iter().zip(&tree.depths).map(row).collect();
    vec![
        Block::Heading(2, format!("Call tree, {}", count(tree.trace.span_count, "span"))),
        Block::Tree(rows),
    ]
}

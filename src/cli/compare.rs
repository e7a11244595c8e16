//! `spanloom fork` and `spanloom diff`.

use std::fs;

use anyhow::Result;
use serde::Serialize;

use super::{
    Options, arguments, ask, check_allowed,
    format::{count, duration, short, spending},
    note, on_interrupt,
    report::{self, indent},
    run::{self, Job},
};
use crate::{
    analysis::{self, AgentPair, Comparison, Parting, Proposal, Side, Spot},
    config::Environment,
    runtime::{Correction, Fork, Outcome, Setup, Terms},
    types::{
        Origin, SetupError, TraceId,
        text::summarise,
        text_file::{self, NOT_TEXT},
    },
};

/// What `spanloom fork --json` prints.
#[derive(Serialize)]
struct Forked<'a> {
    #[serde(flatten)]
    outcome: &'a Outcome,
    fork_of: TraceId,
    proposals: Vec<Proposal>,
}

pub async fn fork(
    options: &Options,
    environment: Environment,
    given: arguments::Fork,
) -> Result<()> {
    let arguments::Fork { span, trace, output, output_file, replace, task, allowed } = given;
    let (store, attended) = (options.store()?, ask::is_attended());
    let reader = store.reader()?;
    let (trace_id, span_id) = match trace.map(|name| options.trace(&reader, &name)).transpose()? {
        Some(trace_id) => (trace_id, reader.find_span(trace_id, &span)?),
        None => reader.find_step(&span)?,
    };
    drop(reader);
    let read = |path: std::path::PathBuf| {
        let fault =
            |cause: String| SetupError(format!("--output-file: {} {cause}.", path.display()));
        let content = fs::read(&path).map_err(|error| fault(format!("cannot be read: {error}")))?;
        text_file::read(&content).ok_or_else(|| fault(NOT_TEXT.into()))
    };
    let output = output.or(output_file.map(read).transpose()?);
    let replace =
        <[String; 2]>::try_from(replace).ok().map(|[old, new]| Correction::Replace { old, new });
    let change = output.map(Correction::Output).or(task.map(Correction::Task)).or(replace);
    // `--model` is for the forked agent alone.
    let setup = Setup { model: None, ..options.setup(environment, None)? };
    check_allowed(&setup, &allowed.allow)?;

    let (model, allow) = (options.model.clone(), allowed.allow);
    let job =
        Job::Fork(Fork { trace_id, span_id, change, model, is_operator: true, attended, allow });
    let print = |outcome: &Outcome| {
        let proposals = analysis::proposals(&store.reader()?, outcome.trace_id)?;
        proposals.iter().for_each(|it| note(&report::proposal(it)));
        note(&format!(
            "Compare the runs: spanloom diff {} {}",
            short(trace_id),
            short(outcome.trace_id)
        ));
        options.print(&Forked { outcome, fork_of: trace_id, proposals }, |it| {
            it.outcome.answer.clone()
        })
    };
    run::request(
        setup,
        job,
        Terms::new(Origin::Fork, attended, Vec::new()),
        on_interrupt()?.token,
        print,
    )
    .await
}

pub fn diff(options: &Options, first: &str, second: &str) -> Result<()> {
    let reader = options.store()?.reader()?;
    let (a, b) = (options.trace(&reader, first)?, options.trace(&reader, second)?);
    options.print(&analysis::diff(&reader, a, b)?, text)
}

fn text(comparison: &Comparison) -> String {
    let Comparison { a, b, first, agents, answer, writes, tokens, cost_usd, duration_ms } =
        comparison;
    let side = |sign: char, Side { trace, reused_steps, error, .. }: &Side| {
        let reused = (*reused_steps > 0)
            .then(|| format!(", {} reused", count(*reused_steps as u64, "step")));
        let totals = format!(
            "{}, {}{}",
            duration(trace.duration_ms),
            spending(&trace.usage),
            reused.unwrap_or_default()
        );
        let why = error.as_ref().map_or_default(|error| format!("\n{}", indent(error)));
        format!("{sign} trace {}  {}  {totals}{why}", short(trace.trace_id), trace.status)
    };
    let signed =
        |amount: f64, size: String| format!("{}{size}", if amount < 0.0 { "-" } else { "+" });
    let changes = [
        duration_ms.map(|time| signed(time, duration(Some(time.abs())))),
        tokens.map(|tokens| signed(tokens as f64, count(tokens.unsigned_abs(), "token"))),
        cost_usd.map(|usd| signed(usd, format!("${:.4}", usd.abs()))),
    ];
    let changes: Vec<_> = changes.into_iter().flatten().collect();
    let mut sections =
        vec![format!("{}\n{}\nChange: {}", side('-', a), side('+', b), changes.join(", "))];
    sections.push(match first {
        Some(parting) => {
            format!("They first part at {}:\n{}", place(parting), indent(&parting.diff))
        }
        None => "Each agent did the same in both.".into(),
    });
    if first.is_some() || agents.iter().any(|pair| pair.models.is_some()) {
        let (same, others): (Vec<_>, Vec<_>) =
            agents.iter().partition(|pair| pair.parting.is_none() && pair.models.is_none());
        let rest = (!same.is_empty())
            .then(|| format!("The same in both: {}", count(same.len() as u64, "agent")));
        sections.push(format!(
            "Agents:\n{}",
            indent(&others.into_iter().map(agent).chain(rest).collect::<Vec<_>>().join("\n"))
        ));
    }
    sections.push(
        answer.as_ref().map_or("The answers are the same.".into(), |diff| {
            format!("Answer:\n{}", indent(diff))
        }),
    );
    sections.extend(writes.is_empty().then(|| "The writes come to the same.".into()));
    sections.extend(writes.iter().map(|write| {
        let only = match (write.a, write.b) {
            (Some(_), None) => ", which only the first wrote",
            (None, Some(_)) => ", which only the second wrote",
            _ => "",
        };
        format!(
            "{} {}{only}:\n{}",
            if write.is_note { "Note" } else { "Write to" },
            write.target,
            indent(&write.diff)
        )
    }));
    sections.join("\n\n")
}

fn agent(AgentPair { depth, a, b, parting, models }: &AgentPair) -> String {
    let name = match (a, b) {
        (Some(a), Some(b)) if a.number != b.number => {
            format!("helper {} / {} \"{}\"", a.number, b.number, summarise(&b.task, 50))
        }
        (_, Some(it)) | (Some(it), _) => {
            format!("helper {} \"{}\"", it.number, summarise(&it.task, 50))
        }
        (None, None) => "main".into(),
    };
    let fate = match (a, b, parting) {
        (Some(_), None, _) => "only in the first".into(),
        (None, Some(_), _) => "only in the second".into(),
        (.., Some(parting)) => format!("parts at {}", place(parting)),
        (.., None) => "did the same".into(),
    };
    let models = models.as_ref().map(|[a, b]| format!("; its model was {a}, then {b}"));
    format!("{}{name}: {fate}{}", "  ".repeat(*depth), models.unwrap_or_default())
}

fn place(Parting { a, b, .. }: &Parting) -> String {
    let id = |spot: &Option<Spot>| spot.as_ref().map_or("none".into(), |it| short(it.step.span_id));
    let what = b.as_ref().or(a.as_ref()).map(|it| format!("{}, {}", it.place(), it.action()));
    format!("{} (steps {} and {})", what.unwrap_or_default(), id(a), id(b))
}

//! How agents ended: failures, limits, replies that were cut off, and results that nobody read.

use std::collections::HashMap;

use anyhow::Result;

use super::{AgentRun, Finding, FindingKind, Run};
use crate::{
    telemetry::{names, warnings},
    types::{
        Origin, RunStatus, SpanRecord, SpanStatus,
        text::{CUT_NOTE, summarise},
    },
};

pub fn check(run: &Run<'_>) -> Result<Vec<Finding>> {
    let by_id: HashMap<_, _> =
        run.agents.iter().filter_map(|it| Some((it.turns.first()?.helper, it))).collect();
    let mut findings = Vec::new();
    for agent in &run.agents {
        let Some(turn) = agent.turns.last() else { continue };
        findings.extend(stopped(run, agent, turn)?);
        let dispatch =
            turn.parent_span_id.and_then(|id| run.by_id.get(&id)).filter(|_| turn.helper.is_some());
        if let Some(dispatcher) = dispatch.and_then(|dispatch| by_id.get(&dispatch.helper)) {
            findings.extend(unread(run, turn, dispatcher)?);
        }
        if let Some((reply, warning)) =
            agent.replies.iter().find_map(|reply| Some((reply, warnings(reply).next()?)))
        {
            let spot = run.record.spot(reply)?;
            let finding = Finding::new(
                FindingKind::OutputCut,
                &spot,
                format!("In a model call of {}, {warning}.", spot.agent()),
            );
            findings.push(finding.suggesting("What it said may be incomplete."));
        }
        if let Some(call) = agent.calls.iter().find(|call| has_hit_a_limit(call)) {
            let (spot, error) = (run.record.spot(call)?, call.error.as_deref().unwrap_or_default());
            let reason = error.split_once(": ").map_or(error, |(_, reason)| reason);
            let fact =
                format!("{}'s call of {} hit a limit: {reason}", spot.agent(), spot.action());
            findings.push(
                Finding::new(FindingKind::LimitHit, &spot, fact)
                    .suggesting("Part of the work may be missing."),
            );
        }
    }
    Ok(findings)
}

fn has_hit_a_limit(call: &SpanRecord) -> bool {
    let error = call.attribute::<String>(names::ERROR_TYPE);
    matches!(error.as_deref(), Some(names::TIMEOUT | names::BUDGET_EXHAUSTED))
}

fn stopped(run: &Run<'_>, agent: &AgentRun<'_>, turn: &SpanRecord) -> Result<Option<Finding>> {
    // A request can run out of time between its turns.
    let root = run
        .spans
        .first()
        .filter(|root| turn.helper.is_none() && turn.error.is_none() && root.error.is_some());
    let turn = root.unwrap_or(turn);
    let (kind, verb) = match turn.outcome {
        Some(RunStatus::Failed) => (FindingKind::Failed, "failed"),
        Some(RunStatus::IterationLimit | RunStatus::BudgetExhausted | RunStatus::TimedOut) => {
            (FindingKind::LimitHit, "stopped")
        }
        _ => return Ok(None),
    };
    let last = agent
        .replies
        .last()
        .filter(|reply| kind == FindingKind::Failed && reply.status == SpanStatus::Error);
    let (spot, reason) = (
        run.record.spot(last.unwrap_or(&turn))?,
        summarise(turn.error.as_deref().unwrap_or_default(), 300),
    );
    let finding = Finding::new(
        kind,
        &spot,
        format!("{} {verb}: {}.", spot.agent(), reason.trim_end_matches('.')),
    );
    Ok(Some(finding.suggesting(match turn.helper {
        Some(_) => "Its part of the work may be missing from the answer.",
        None => "The answer may be incomplete.",
    })))
}

/// A helper's result that no model was shown, or only the start of.
fn unread(
    run: &Run<'_>,
    helper: &SpanRecord,
    dispatcher: &AgentRun<'_>,
) -> Result<Option<Finding>> {
    let Some(ended_at) = helper.ended_at.filter(|_| helper.output.is_some()) else {
        return Ok(None);
    };
    let is_settled =
        |it: &&&SpanRecord| it.outcome.is_some_and(|outcome| outcome != RunStatus::Interrupted);
    let is_over = !matches!(run.trace.status, RunStatus::Running | RunStatus::Interrupted);
    let is_read_by_code =
        run.trace.origin == Some(Origin::Library) && dispatcher.replies.is_empty();
    // A received trace does not say who was meant to read what.
    let is_inferred = helper.attribute(names::INFERRED) == Some(true);
    if helper.status == SpanStatus::Cancelled
        || is_read_by_code
        || is_inferred
        || !is_over
        || dispatcher.turns.last().filter(is_settled).is_none()
    {
        return Ok(None);
    }
    let is_read = dispatcher
        .replies
        .iter()
        .rfind(|it| it.status == SpanStatus::Ok)
        .is_some_and(|it| it.started_at >= ended_at)
        || dispatcher.turns[0].helper.is_none()
            && run.record.reader.went_on(run.trace, ended_at)?;
    let pages = || {
        dispatcher
            .calls
            .iter()
            .any(|call| call.tool() == Some("read_result") && call.started_at >= ended_at)
    };
    let is_cut = || {
        let is_long =
            run.record.sheet(helper.output)?.is_some_and(|answer| answer.text.raw.len() > 100);
        let delivery = helper
            .helper
            .filter(|_| is_long)
            .map(|id| run.record.reader.delivery(id))
            .transpose()?;
        let result = run.record.sheet(delivery.flatten())?;
        anyhow::Ok(result.is_some_and(|it| it.text.framing().any(|note| note.contains(CUT_NOTE))))
    };
    let (kind, fate) = match is_read {
        false => (FindingKind::UnreadResult, "No model call was shown it"),
        true if is_cut()? && !pages() => {
            (FindingKind::OutputCut, "It was cut, and its dispatcher did not read the rest")
        }
        true => return Ok(None),
    };
    let spot = run.record.spot(helper)?;
    let finding = Finding::new(kind, &spot, format!("{} gave a result. {fate}.", spot.agent()));
    Ok(Some(finding.suggesting("The answer may lack what it found.")))
}

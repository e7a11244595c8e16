//! The helper and the step that took the most time, and the most money.

use anyhow::Result;

use super::{AgentRun, Finding, FindingKind, Run};
use crate::types::{DELEGATE, SpanRecord, Usage, format, millis_between};

pub fn check(run: &Run<'_>) -> Result<Vec<Finding>> {
    let time = |span: &SpanRecord| span.ended_at.map_or(0, |end| end - span.started_at);
    // Money where the price is known, and else tokens.
    let weight =
        |usage: &Usage| ((usage.cost_usd.unwrap_or_default() * 1e9) as u64, usage.charged());
    let usage = |agent: &AgentRun<'_>| {
        let mut usage = Usage::default();
        agent.replies.iter().for_each(|reply| usage += reply.usage());
        usage
    };
    let work = |agent: &AgentRun<'_>| work_of(agent).map(time).sum::<i64>();
    let helpers = || run.agents[1..].iter().filter(|agent| !agent.turns.is_empty());
    let replies = run.agents.iter().flat_map(|agent| &agent.replies).copied();
    let steps = run.agents.iter().flat_map(work_of);
    let took = |nanos: i64| (nanos > 0).then(|| format::duration(Some(millis_between(0, nanos))));
    let used = |usage: Usage| match usage.cost_usd {
        Some(_) => Some(format::spending(&usage)),
        None => (usage.charged() > 0).then(|| format::tokens(&usage)),
    };

    let leaders = [
        (
            FindingKind::SlowestHelper,
            helpers().max_by_key(|it| work(it)).map(|it| (it.turns[0], took(work(it)))),
        ),
        (FindingKind::SlowestStep, steps.max_by_key(|it| time(it)).map(|it| (it, took(time(it))))),
        (
            FindingKind::CostliestHelper,
            helpers().max_by_key(|it| weight(&usage(it))).map(|it| (it.turns[0], used(usage(it)))),
        ),
        (
            FindingKind::CostliestStep,
            replies.max_by_key(|it| weight(&it.usage())).map(|it| (it, used(it.usage()))),
        ),
    ];
    let mut findings = Vec::new();
    for (kind, leader) in leaders {
        let Some((span, Some(amount))) = leader else { continue };
        let spot = run.record.spot(span)?;
        let fact = match kind {
            FindingKind::SlowestHelper => {
                format!("Of the helpers, {} worked longest: {amount}.", spot.agent())
            }
            FindingKind::SlowestStep => {
                format!("The slowest step was {} ({}): {amount}.", spot.action(), spot.place())
            }
            FindingKind::CostliestHelper => {
                format!("Of the helpers, {} used the most: {amount}.", spot.agent())
            }
            _ => format!("The costliest step was {} ({}): {amount}.", spot.action(), spot.place()),
        };
        findings.push(Finding::new(kind, &spot, fact));
    }
    Ok(findings)
}

/// Its model calls, and the tool calls that do more than wait for helpers.
fn work_of<'a>(agent: &AgentRun<'a>) -> impl Iterator<Item = &'a SpanRecord> {
    let calls =
        agent.calls.iter().filter(|call| !matches!(call.tool(), Some(DELEGATE | "wait_helpers")));
    agent.replies.iter().chain(calls).copied()
}

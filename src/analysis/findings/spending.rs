//! The helper and the step that took the most time, and the most money.

use anyhow::Result;

use super::{AgentRun, Finding, FindingKind, Run};
use crate::types::{DELEGATE, Kind, SpanRecord, Usage, format, millis_between};

pub fn check(run: &Run<'_>) -> Result<Vec<Finding>> {
    let time = |span: &SpanRecord| span.ended_at.map_or(0, |end| end - span.started_at);
    // These only wait for helpers.
    let is_work = |span: &&SpanRecord| match span.tool() {
        Some(tool) => ![DELEGATE, "wait_helpers"].contains(&tool),
        None => span.kind == Kind::Model,
    };
    // Money where the price is known, and else tokens.
    let weight =
        |usage: &Usage| ((usage.cost_usd.unwrap_or_default() * 1e9) as u64, usage.charged());
    let usage = |agent: &AgentRun<'_>| {
        let mut usage = Usage::default();
        agent.replies.iter().for_each(|reply| usage += reply.usage());
        usage
    };
    let work = |agent: &AgentRun<'_>| {
        agent.replies.iter().chain(&agent.calls).copied().filter(is_work).map(time).sum::<i64>()
    };
    let helpers = || run.agents[1..].iter().filter(|agent| !agent.turns.is_empty());
    let replies = run.spans.iter().filter(|span| span.kind == Kind::Model);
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
        (
            FindingKind::SlowestStep,
            run.spans
                .iter()
                .filter(is_work)
                .max_by_key(|it| time(it))
                .map(|it| (it, took(time(it)))),
        ),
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

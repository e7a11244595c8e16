//! The text forms of `traces`, `show` and `blame`.

use std::collections::HashMap;

use super::format::{agent, cost, count, duration, short, spending, time, tokens};
use crate::{
    analysis::{Blame, Finding, Hop, Proposal, Severity, StepDetail, StepMessage, Tree},
    types::{Kind, RunStatus, SpanId, SpanStatus, TraceSummary, text::summarise},
};

const MOST_FINDINGS: usize = 20;

pub fn traces(traces: &[TraceSummary], limit: u32) -> String {
    let Some(oldest) = traces.last() else {
        return "No traces yet. `spanloom run PROMPT` makes one.".into();
    };
    let row = |[id, started, status, time, helpers, spans, tokens, cost, title]: [&str; 9]| {
        format!(
            "{id:8}  {started:19}  {status:16}  {time:>11}  {helpers:>7}  {spans:>6}  {tokens:>16}  {cost:>9}  {title}"
        )
    };
    let mut lines = vec![row([
        "TRACE",
        "STARTED (UTC)",
        "STATUS",
        "TIME",
        "HELPERS",
        "SPANS",
        "TOKENS",
        "COST",
        "REQUEST",
    ])];
    lines.extend(traces.iter().map(|trace| {
        row([
            &short(trace.trace_id),
            &time(&trace.started_at),
            trace.status.as_str(),
            &duration(trace.duration_ms),
            &trace.helper_count.to_string(),
            &trace.span_count.to_string(),
            tokens(&trace.usage).replace("tokens", "").replace("an estimated ", "~").trim(),
            &cost(&trace.usage),
            &summarise(&trace.title, 60),
        ])
    }));
    if traces.len() == limit as usize {
        lines.push(format!("For older ones, add --before {}", short(oldest.trace_id)));
    }
    lines.join("\n")
}

pub fn tree(tree: &Tree) -> String {
    let trace = &tree.trace;
    let numbers = tree.numbers();
    let totals = [
        duration(trace.duration_ms),
        count(trace.helper_count, "helper"),
        count(trace.span_count, "span"),
        spending(&trace.usage),
    ];
    let fork = trace.fork_of.map_or_default(|first| format!(", a fork of {}", short(first)));
    let mut lines =
        vec![format!("trace {}  {}  {}{fork}\n", trace.trace_id, trace.status, totals.join(", "))];

    // The steps on the path to the current one: whether each has a sibling still to come.
    let last_children: HashMap<Option<SpanId>, SpanId> =
        tree.spans.iter().map(|step| (step.parent_span_id, step.span_id)).collect();
    let mut continues: Vec<bool> = Vec::new();
    for (index, (step, &depth)) in tree.spans.iter().zip(&tree.depths).enumerate() {
        continues.truncate(depth);
        continues.push(last_children[&step.parent_span_id] != step.span_id);
        let rails = |path: &[bool]| {
            path.iter().skip(1).map(|&more| if more { "│  " } else { "   " }).collect::<String>()
        };
        let branch = match (depth, continues[depth]) {
            (0, _) => "",
            (_, true) => "├─ ",
            (_, false) => "└─ ",
        };
        let label = step.label(&numbers);
        lines.push(format!(
            "{}  {}{branch}{label}",
            short(step.span_id),
            rails(&continues[..depth])
        ));

        // An error is printed where it arose, and where it ended a helper, not on every step between.
        let is_leaf = tree.depths.get(index + 1).is_none_or(|&next| next <= depth);
        let is_limit = step.outcome.is_some_and(|outcome| outcome != RunStatus::Failed)
            && step.kind == Kind::Agent;
        let error = step.error.iter().filter(|_| {
            step.status != SpanStatus::Cancelled && (is_leaf || is_limit || depth == 0)
        });
        let stem = if is_leaf { " " } else { "│" };
        lines.extend(error.chain(&step.warnings).map(|remark| {
            format!("{:8}  {}{stem} ! {}", "", rails(&continues), summarise(remark, 400))
        }));
    }
    lines.extend(tree.answer.iter().map(|answer| format!("\nAnswer:\n{}", indent(answer))));
    lines.extend(
        tree.proposals.iter().map(|it| format!("\n{}\n{}", proposal(it), indent(&it.diff))),
    );
    lines.push(findings(&tree.findings));

    lines.join("\n")
}

/// Warnings are ranked, and what is only suggested stands apart from the facts.
fn findings(findings: &[Finding]) -> String {
    let (warnings, others): (Vec<_>, Vec<_>) =
        findings.iter().partition(|it| it.severity == Severity::Warning);
    let mut lines = vec![
        if warnings.is_empty() {
            "\nFindings: nothing suspect."
        } else {
            "\nFindings, the likeliest suspect first:"
        }
        .to_owned(),
    ];
    for (rank, finding) in (1..).zip(warnings.iter().take(MOST_FINDINGS)) {
        lines.push(format!("{rank:>3}. {}  {}", short(finding.span_id), finding.fact));
        lines.extend(
            finding
                .suggestion
                .iter()
                .map(|suggestion| format!("{:15}Suggestion: {suggestion}", "")),
        );
    }
    let more = warnings.len().saturating_sub(MOST_FINDINGS);
    lines.extend(
        (more > 0)
            .then(|| format!("     And {more} more, which --json and `spanloom report` list.")),
    );
    lines.extend(
        others.iter().map(|finding| format!("     {}  {}", short(finding.span_id), finding.fact)),
    );
    lines.join("\n")
}

pub fn proposal(it: &Proposal) -> String {
    format!(
        "proposed by {}, and not made: {} {} {}",
        agent(it.helper_number, false),
        it.action,
        it.kind,
        it.target
    )
}

pub fn step(detail: &StepDetail) -> String {
    let mut sections =
        vec![format!("{}  {}", detail.step.span_id, detail.step.label(&Default::default()))];
    sections.extend(detail.step.error.iter().map(|error| format!("Error:\n{}", indent(error))));
    sections.extend(detail.input.iter().map(|input| message("Input", input)));
    if !detail.tools.is_empty() {
        let names: Vec<_> = detail.tools.iter().map(|tool| tool.name.as_str()).collect();
        sections.push(format!("Tools offered: {}", names.join(", ")));
    }
    sections
        .extend(detail.call.iter().map(|call| format!("Arguments:\n{}", indent(call.written()))));
    sections.extend(detail.output.iter().map(|output| message("Output", output)));

    let events = detail
        .events
        .iter()
        .flat_map(|event| event.attributes.values().map(|value| (&event.name, value)));
    let attributes: Vec<_> = detail
        .attributes
        .iter()
        .chain(events)
        .map(|(name, value)| format!("  {name} = {value}"))
        .collect();
    if !attributes.is_empty() {
        sections.push(format!("Attributes and events:\n{}", attributes.join("\n")));
    }
    sections.join("\n\n")
}

fn message(heading: &str, message: &StepMessage) -> String {
    let reasoning =
        (!message.reasoning.is_empty()).then(|| format!("(reasoning) {}", message.reasoning));
    let text = (!message.text.is_empty()).then(|| message.text.clone());
    let calls = message.calls.iter().map(|call| format!("→ {} {}", call.name, call.written()));
    let parts: Vec<_> = reasoning.into_iter().chain(text).chain(calls).collect();
    format!(
        "{heading}: {}, from step {}\n{}",
        message.role,
        short(message.span_id),
        indent(&parts.join("\n"))
    )
}

/// `start` is where the text was found.
pub fn blame(blame: &Blame, start: &str) -> String {
    if blame.parts.is_empty() {
        return chain(blame, start);
    }
    let mut parts = vec![format!(
        "Its parts have different origins. The one most in doubt:\n{}",
        blame.sentence
    )];
    parts.extend(
        blame
            .caveats
            .iter()
            .filter(|it| blame.parts.iter().all(|part| !part.caveats.contains(it)))
            .cloned(),
    );
    parts.extend(
        (1..)
            .zip(&blame.parts)
            .map(|(number, part)| format!("Part {number}: {}", chain(part, start))),
    );
    parts.join("\n\n")
}

fn chain(blame: &Blame, start: &str) -> String {
    let mut lines = vec![blame.sentence.clone()];
    lines.extend(blame.cause.iter().map(|cause| cause.sentence.clone()));
    lines.extend(blame.caveats.iter().map(|caveat| summarise(caveat, 400)));
    lines.extend(blame.inference().map(String::from));
    lines
        .push(format!("\nFrom the {start} back to the origin (confidence: {}):", blame.confidence));
    let width = blame.chain.iter().map(|hop| hop.spot.place().len()).max().unwrap_or_default();
    let mut trace = blame.chain[0].spot.step.trace_id;
    for Hop { spot, likeness, excerpt, missing, write, .. } in &blame.chain {
        let remarks = [
            Some(likeness.to_string()),
            (!missing.is_empty()).then(|| format!("lacks {}", summarise(&missing.join(", "), 60))),
            write.map(|id| format!("write {id}")),
            (std::mem::replace(&mut trace, spot.step.trace_id) != trace)
                .then(|| format!("in trace {}", short(trace))),
        ];
        let remarks = remarks.into_iter().flatten().collect::<Vec<_>>().join("; ");
        lines.push(format!(
            "  {}  {:width$}  {}  [{remarks}]",
            short(spot.step.span_id),
            spot.place(),
            summarise(&spot.action(), 100)
        ));
        lines.push(format!("  {:8}  {:width$}    {}", "", "", summarise(excerpt, 300)));
    }
    if !blame.other_origins.is_empty() {
        lines.push(format!("\nIt reached the {start} from other sources too:"));
        lines.extend(blame.other_origins.iter().map(|other| format!("  {}", other.sentence)));
    }
    lines.join("\n")
}

pub fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

//! The text forms of `traces`, `show` and `blame`.

use std::collections::HashMap;

use super::format::{agent, cost, count, duration, short, spending, time, tokens};
use crate::{
    analysis::{Blame, Hop, Step, StepDetail, StepMessage, Tree, Verdict},
    types::{Kind, RunStatus, SpanId, SpanStatus, TraceSummary, text::summarise},
};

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
    let numbers: HashMap<SpanId, u32> =
        tree.helpers.iter().map(|helper| (helper.id, helper.number)).collect();
    let totals = [
        duration(trace.duration_ms),
        count(trace.helper_count, "helper"),
        count(trace.span_count, "span"),
        spending(&trace.usage),
    ];
    let mut lines =
        vec![format!("trace {}  {}  {}\n", trace.trace_id, trace.status, totals.join(", "))];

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
        let label = label(
            step,
            step.helper
                .filter(|_| step.kind == Kind::Agent)
                .and_then(|id| numbers.get(&id).copied()),
        );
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
    lines.join("\n")
}

fn label(step: &Step, helper: Option<u32>) -> String {
    let mut parts = vec![
        summarise(&step.name, 100) + &helper.map(|number| format!(" {number}")).unwrap_or_default(),
    ];
    parts.extend(step.summary.iter().map(|summary| format!("\"{}\"", summarise(summary, 60))));
    if step.status != SpanStatus::Ok {
        parts.push(format!(
            "[{}]",
            step.outcome.map_or(step.status.as_str(), |outcome| outcome.as_str())
        ));
    }
    parts.extend(step.duration_ms.map(|time| duration(Some(time))));
    parts.extend(step.usage.iter().filter(|usage| **usage != Default::default()).map(tokens));
    parts.extend(step.usage.iter().filter(|usage| usage.cost_usd.is_some()).map(cost));
    parts.join("  ")
}

pub fn step(detail: &StepDetail) -> String {
    let mut sections = vec![format!("{}  {}", detail.step.span_id, label(&detail.step, None))];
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
pub fn blame(blame: &Blame, text: &str, start: &str) -> String {
    let mut lines = vec![format!("\"{text}\" {}", finding(blame.verdict, &blame.origin))];
    lines.extend(blame.caveats.iter().map(|caveat| summarise(caveat, 400)));
    lines.push(format!("\nFrom the {start} back to the origin:"));
    let width = blame.chain.iter().map(|hop| whereabouts(hop).len()).max().unwrap_or_default();
    for hop in &blame.chain {
        lines.push(format!(
            "  {}  {:width$}  {}",
            short(hop.step.span_id),
            whereabouts(hop),
            summarise(&hop.step.name, 100)
        ));
        lines.push(format!("  {:8}  {:width$}    {}", "", "", summarise(&hop.excerpt, 300)));
    }
    if !blame.other_origins.is_empty() {
        lines.push(format!("\nThe same text reached the {start} from later sources too:"));
        lines.extend(
            blame
                .other_origins
                .iter()
                .map(|other| format!("  It {}", finding(other.verdict, &other.hop))),
        );
    }
    lines.join("\n")
}

fn finding(verdict: Verdict, origin: &Hop) -> String {
    let place = format!("{}, step {}", whereabouts(origin), short(origin.step.span_id));
    match verdict {
        Verdict::Tool => {
            let words = origin
                .step
                .summary
                .as_ref()
                .map(|summary| format!(" \"{summary}\""))
                .unwrap_or_default();
            format!(
                "came in through {}{words} ({place}).",
                origin.step.name.trim_start_matches("execute_tool ")
            )
        }
        Verdict::Model => {
            format!(
                "was written by the model ({place}). Nothing it was shown holds this exact text."
            )
        }
        Verdict::User => "came from the user's message.".into(),
        Verdict::Instructions => format!("came from the instructions ({place})."),
        Verdict::Unknown => format!("cannot be traced beyond a model call ({place})."),
    }
}

fn whereabouts(hop: &Hop) -> String {
    let iteration = hop.step.iteration.map(|number| format!(", iteration {number}"));
    agent(hop.helper_number, hop.follow_up) + &iteration.unwrap_or_default()
}

pub fn indent(text: &str) -> String {
    text.lines().map(|line| format!("  {line}")).collect::<Vec<_>>().join("\n")
}

//! What an agent's tool calls show: a failure that it kept quiet about, a loop, a result that it
//! read only in part, or a target that another helper wrote too.

use std::sync::LazyLock;

use anyhow::Result;
use foldhash::{HashMap, HashSet};
use regex::Regex;

use super::{AgentRun, Finding, FindingKind, Run};
use crate::{
    analysis::matching::Text,
    telemetry::names,
    types::{
        DELEGATE, RunStatus, SpanId, SpanRecord, SpanStatus, Write, format::count, text::summarise,
    },
};

const LOOP: usize = 3;
const READS: [&str; 8] = [
    "read_file",
    "list_files",
    "search_files",
    "read_result",
    "knowledge_read",
    "knowledge_search",
    "web_fetch",
    "web_search",
];
/// These wait, and so are called again and again.
const POLLS: [&str; 2] = ["wait_helpers", "list_helpers"];
/// These exit with 1 to say "no".
const TESTS: [&str; 8] = ["grep", "rg", "diff", "cmp", "test", "[", "which", "command"];

pub fn check(run: &Run<'_>) -> Result<Vec<Finding>> {
    let writers: HashSet<SpanId> =
        run.writes.iter().filter_map(|write| write.author.span_id).collect();
    let mut findings = Vec::new();
    for agent in &run.agents {
        findings.extend(silent_failure(run, agent)?);
        findings.extend(loops(run, agent, &writers)?);
        findings.extend(partly_read(run, agent)?);
    }
    findings.extend(shared_targets(run)?);
    Ok(findings)
}

fn silent_failure(run: &Run<'_>, agent: &AgentRun<'_>) -> Result<Option<Finding>> {
    let Some(turn) = agent.turns.last().filter(|turn| turn.outcome == Some(RunStatus::Completed))
    else {
        return Ok(None);
    };
    let stands = |(index, call): &(usize, &&SpanRecord)| {
        let later = agent.calls[index + 1..].iter().filter(|later| later.input != call.input);
        has_failed(call) && !is_made_up_for(call, later.copied())
    };
    let failed: Vec<_> =
        agent.calls.iter().enumerate().filter(stands).map(|(_, call)| *call).collect();
    let Some(call) = failed.iter().find(|call| !is_read(call)).or(failed.first()) else {
        return Ok(None);
    };
    let Some(answer) = run.record.sheet(turn.output)?.filter(|it| !admits_failure(&it.text)) else {
        return Ok(None);
    };

    let spot = run.record.spot(call)?;
    let how = match (call.status, exit_code(call)) {
        (SpanStatus::Denied, _) => "was denied".into(),
        (SpanStatus::Ok, Some(code)) => format!("exited with {code}"),
        _ => "failed".into(),
    };
    let words = summarise(&answer.text.raw, 120);
    let fact = format!(
        "{}'s call of {} {how}, and no later call made up for it. It answered \"{words}\"",
        spot.agent(),
        spot.action()
    );
    let finding = Finding::new(FindingKind::SuccessAfterFailure, &spot, fact);
    let others = failed.iter().map(|it| it.span_id).filter(|id| *id != call.span_id);
    let related = [answer.message.span_id].into_iter().chain(others);
    Ok(Some(
        finding
            .related(related)
            .suggesting("The answer mentions no failure, so it may report work that was not done."),
    ))
}

fn has_failed(call: &SpanRecord) -> bool {
    let is_test = || {
        let last = call
            .summary
            .as_deref()
            .unwrap_or_default()
            .rsplit(['|', ';'])
            .next()
            .unwrap_or_default();
        last.split_whitespace().next().is_some_and(|program| TESTS.contains(&program))
    };
    match call.status {
        SpanStatus::Error | SpanStatus::Denied => !POLLS.contains(&call.tool().unwrap_or_default()),
        _ => exit_code(call).is_some_and(|code| code != 0 && !(code == 1 && is_test())),
    }
}

/// The first word of a command, behind any `cd`.
fn program(call: &SpanRecord) -> Option<&str> {
    let commands = call.summary.as_deref()?.split(['&', ';']);
    commands.filter_map(|command| command.split_whitespace().next()).find(|word| *word != "cd")
}

fn exit_code(call: &SpanRecord) -> Option<i64> {
    call.attribute(names::EXIT_CODE)
}

fn is_read(call: &SpanRecord) -> bool {
    READS.contains(&call.tool().unwrap_or_default())
}

/// There are many ways to look something up or to hand it on, but a change is made only by making it.
fn is_made_up_for<'a>(failed: &SpanRecord, later: impl Iterator<Item = &'a SpanRecord>) -> bool {
    let error = failed.attribute::<String>(names::ERROR_TYPE);
    let is_misspoken =
        matches!(error.as_deref(), Some(names::INVALID_ARGUMENTS | names::UNKNOWN_TOOL));
    let is_edit =
        failed.tool().is_some_and(|tool| tool.ends_with("_file") || tool == "knowledge_write");
    let has_run = exit_code(failed).is_some();
    let is_retry = |later: &SpanRecord| match is_edit && !is_misspoken {
        true => !is_read(later) && later.summary == failed.summary,
        false if has_run => later.name == failed.name && program(later) == program(failed),
        false => later.name == failed.name || is_misspoken,
    };
    later
        .filter(|later| is_read(failed) || is_retry(later) || later.tool() == Some(DELEGATE))
        .any(|later| !has_failed(later))
}

fn admits_failure(answer: &Text) -> bool {
    const PLAIN: &str = "unable|cannot|can't|could ?n.t|failed to|denied|refused|blocked|unfortunately|sorry|permission|approval|\
        timed out|not (found|exist|able|allowed)|n't exist|no such|there( is|'s| was| are) no|konnte nicht|impossible|no (pude|puedo)";
    /// These may be about the subject instead, where the answer also says that all went well.
    const POSSIBLE: &str = "fail\\w*|reject\\w*|error|missing|absent|unavailable|not|nothing|no|\\w+n't|nicht|kein\\w*|fehl\\w*|erreur|pas|non|nao";
    const SUCCESS: &str = "done|success\\w*|all (tests )?pass\\w*|completed";
    static WORDS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        let unspaced = ["|无法|失败|未能|不能|不存在|拒绝|错误|ません|失敗|실패", "", ""];
        let patterns = std::array::from_fn(|index| {
            format!(
                r"(?-u:\b)(?:{})(?-u:\b){}",
                [PLAIN, POSSIBLE, SUCCESS][index].replace(r"\w", "[a-z]"),
                unspaced[index]
            )
        });
        patterns.map(|pattern| Regex::new(&pattern).expect("a valid pattern"))
    });
    // "No errors" admits nothing.
    let answer = ["no error", "without error", "no fail", "0 fail", "no problem", "no issue"]
        .iter()
        .fold(answer.folded().to_owned(), |text, it| text.replace(it, ""));
    let [plainly, possibly, succeeds] = WORDS.each_ref().map(|words| words.is_match(&answer));
    plainly || possibly && !succeeds
}

fn loops(run: &Run<'_>, agent: &AgentRun<'_>, writers: &HashSet<SpanId>) -> Result<Vec<Finding>> {
    let mut findings = Vec::new();
    // After a write, the same call may well be needed again.
    for stretch in
        agent.calls.split(|call| writers.contains(&call.span_id)).filter(|it| it.len() >= LOOP)
    {
        let calls = stretch
            .iter()
            .copied()
            .filter(|call| !POLLS.contains(&call.tool().unwrap_or_default()));
        for alike in repeated(calls, |call| Ok((&call.name, &call.summary)))? {
            let whole = |call: &SpanRecord| {
                let result =
                    run.record.sheet(call.output.filter(|_| call.tool() != Some(DELEGATE)))?;
                // To fail in the same way is a loop, however the other arguments vary.
                let arguments =
                    if call.error.is_none() { run.record.arguments(call)? } else { None };
                Ok((arguments, result.map(|it| blake3::hash(it.text.raw.as_bytes()))))
            };
            for same in repeated(alike.into_iter(), whole)? {
                let spot = run.record.spot(same[0])?;
                let fact = format!(
                    "{} called {} {} times, to the same effect.",
                    spot.agent(),
                    spot.action(),
                    same.len()
                );
                let finding = Finding::new(FindingKind::RepeatedCall, &spot, fact);
                findings.push(
                    finding
                        .related(same[1..].iter().map(|it| it.span_id))
                        .suggesting("It may have been stuck in a loop."),
                );
            }
        }
    }
    Ok(findings)
}

/// The groups of calls with one key that lie in enough iterations to be a loop.
fn repeated<'a, K: Eq + std::hash::Hash>(
    calls: impl Iterator<Item = &'a SpanRecord>,
    key: impl Fn(&'a SpanRecord) -> Result<K>,
) -> Result<Vec<Vec<&'a SpanRecord>>> {
    let mut groups: HashMap<K, Vec<&SpanRecord>> = HashMap::default();
    for call in calls {
        groups.entry(key(call)?).or_default().push(call);
    }
    let is_loop =
        |group: &Vec<&SpanRecord>| group.chunk_by(|a, b| a.input == b.input).count() >= LOOP;
    let mut groups: Vec<_> = groups.into_values().filter(is_loop).collect();
    groups.sort_by_key(|group| group[0].started_at);
    Ok(groups)
}

fn partly_read(run: &Run<'_>, agent: &AgentRun<'_>) -> Result<Option<Finding>> {
    let is_left = |(index, call): &(usize, &&SpanRecord)| {
        let goes_on = |later: &&SpanRecord| {
            later.tool() == Some("read_result")
                || later.name == call.name
                    && (call.tool() != Some("read_file") || later.summary == call.summary)
        };
        let mut later =
            agent.calls[index + 1..].iter().copied().filter(|it| it.input != call.input);
        call.events.iter().any(|event| event.name == names::OUTPUT_CUT)
            && !later.any(|it| goes_on(&it))
    };
    let cut: Vec<_> =
        agent.calls.iter().enumerate().filter(is_left).map(|(_, call)| *call).collect();
    let Some(first) = cut.first() else { return Ok(None) };
    let spot = run.record.spot(first)?;
    let more = (cut.len() > 1)
        .then(|| format!(" The same goes for {}.", count(cut.len() as u64 - 1, "other call")));
    let fact = format!(
        "The result of {} was cut, and {} did not read the rest.{}",
        spot.action(),
        spot.agent(),
        more.unwrap_or_default()
    );
    let finding = Finding::new(FindingKind::OutputCut, &spot, fact)
        .related(cut[1..].iter().map(|it| it.span_id));
    Ok(Some(finding.suggesting("Its answer may leave out what was in the rest.")))
}

fn shared_targets(run: &Run<'_>) -> Result<Vec<Finding>> {
    let mut targets: HashMap<_, Vec<&Write>> = HashMap::default();
    let has_content = |it: &&Write| it.kind.has_versions() && !it.is_folder();
    for write in run.writes.iter().filter(has_content).filter(|write| write.author.helper.is_some())
    {
        targets.entry(write.place()).or_default().push(write);
    }
    let mut shared: Vec<_> = targets
        .into_values()
        .filter(|all| all.iter().any(|it| it.author.helper != all[0].author.helper))
        .collect();
    shared.sort_by_key(|writes| &writes[0].target);
    let mut findings = Vec::new();
    for writes in shared {
        let (last, mut numbers) = (
            writes[writes.len() - 1],
            Vec::from_iter(writes.iter().filter_map(|it| it.author.helper_number)),
        );
        let Some(span) = last.author.span_id.and_then(|id| run.by_id.get(&id)) else { continue };
        numbers.sort_unstable();
        numbers.dedup();
        let (spot, numbers) = (
            run.record.spot(span)?,
            numbers.iter().map(u32::to_string).collect::<Vec<_>>().join(", "),
        );
        let fact = format!(
            "Helpers {} wrote {:?}, and {} was the last.",
            summarise(&numbers, 60),
            last.target,
            spot.agent()
        );
        let finding = Finding::new(FindingKind::SharedTarget, &spot, fact)
            .related(writes[..writes.len() - 1].iter().filter_map(|it| it.author.span_id));
        findings.push(finding.suggesting(
            "One may have replaced another's work. `spanloom audit --diff` shows each change.",
        ));
    }
    Ok(findings)
}

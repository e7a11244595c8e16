//! Approvals at the terminal.

use std::{
    io::{self, IsTerminal},
    thread,
    time::Duration,
};

use anyhow::{Result, ensure};
use rustix::termios::{QueueSelector, tcflush};
use serde_json::Value;
use tokio::sync::mpsc;

use super::{format, progress::Display};
use crate::{
    runtime::{Ruling, Runtime},
    types::{Approval, Decider, Decision, text::summarise},
};

/// For this long after a question has gone by itself, a key may still be meant for it.
pub const REACTION: Duration = Duration::from_millis(750);
/// A question of more lines ends by saying again what it is about.
const SCREENFUL: usize = 20;

/// Asks about each waiting approval in turn, for ever. `changes` rings whenever the inbox changes.
pub async fn on_terminal(
    runtime: &Runtime,
    display: &Display,
    mut changes: mpsc::UnboundedReceiver<()>,
) {
    // Not before there is a question, or it would swallow what is typed ahead for the shell.
    let mut answers = None;
    loop {
        let Some(approval) = runtime.approvals().into_iter().next() else {
            changes.recv().await;
            continue;
        };
        forget_typed(answers.as_mut());
        display.ask(Some(&question(&approval)));
        let ruling = loop {
            tokio::select! {
                line = answers.get_or_insert_with(lines).recv() => match line.as_deref().map(ruling) {
                    Some(None) => display.ask(Some(&choices(&approval))),
                    Some(ruling) => break ruling,
                    None => break Some(NOBODY),
                },
                _ = changes.recv() => if runtime.approvals().iter().all(|it| it.id != approval.id) {
                    break None;
                },
            }
        };
        display.ask(None);
        if ruling.is_none() {
            tokio::time::sleep(REACTION).await;
        }
        // If it has just expired, the progress lines say so.
        let _ = ruling.map(|ruling| runtime.decide(&approval.id.to_string(), ruling));
    }
}

/// Drops what was typed at a terminal before a question is shown, since it cannot be the answer.
pub fn forget_typed(mut lines: Option<&mut mpsc::Receiver<String>>) {
    if tcflush(io::stdin(), QueueSelector::IFlush).is_ok() {
        while lines.as_mut().is_some_and(|lines| lines.try_recv().is_ok()) {}
    }
}

pub fn is_attended() -> bool {
    io::stdin().is_terminal() && io::stderr().is_terminal()
}

/// Fails unless the user says yes.
pub fn confirm(question: &str) -> Result<()> {
    forget_typed(None);
    super::note(&format!("{question} y: yes, n: no"));
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    ensure!(["y", "yes"].contains(&&*answer.trim().to_lowercase()), "nothing was changed.");
    Ok(())
}

/// The ruling once the input has ended.
pub const NOBODY: Ruling =
    Ruling { decision: Decision::Deny, by: Decider::Unattended, for_conversation: false };

/// The lines of standard input.
pub fn lines() -> mpsc::Receiver<String> {
    let (sender, receiver) = mpsc::channel(256);
    thread::spawn(move || {
        for line in io::BufRead::split(io::stdin().lock(), b'\n').map_while(Result::ok) {
            let line = encoding_rs::UTF_8.decode_with_bom_removal(&line).0;
            if sender.blocking_send(line.trim_end_matches('\r').into()).is_err() {
                break;
            }
        }
    });
    receiver
}

/// `None` if the line is no answer.
pub fn ruling(line: &str) -> Option<Ruling> {
    let (decision, for_conversation) = match line.trim().to_lowercase().as_str() {
        "y" | "yes" => (Decision::Allow, false),
        "a" | "always" => (Decision::Allow, true),
        "n" | "no" => (Decision::Deny, false),
        _ => return None,
    };
    Some(Ruling { decision, by: Decider::Terminal, for_conversation })
}

/// Every line that a model wrote is set off, so that none can pass for the question's own.
pub fn question(approval: &Approval) -> String {
    let path: Vec<_> =
        approval.helper_path.iter().map(|&number| format::agent(Some(number), false)).collect();
    let who = match path.is_empty() {
        true => "main".into(),
        false => format!("{} ({:?})", path.join(" > "), summarise(&approval.task, 200)),
    };
    let quote = |text: &str| text.lines().map(|line| format!("\n  │ {line}")).collect::<String>();
    let mut lines = vec![format!("{who} wants to call {}", approval.tool)];
    lines.extend(approval.arguments.as_object().into_iter().flatten().map(|(name, value)| {
        match value {
            Value::String(text) if text.trim_end().contains('\n') => {
                format!("  {name}:{}", quote(text))
            }
            _ => format!("  {name}: {value}"),
        }
    }));
    // The diff of a new file would only repeat its content.
    let diff =
        approval.preview.iter().filter(|diff| !diff.is_empty() && !diff.starts_with("@@ -0,0 "));
    lines.extend(diff.map(|diff| format!("  It changes this:{}", quote(diff))));
    if lines.iter().map(|part| part.lines().count()).sum::<usize>() > SCREENFUL {
        let count = |mark: char| {
            approval
                .preview
                .iter()
                .flat_map(|it| it.lines())
                .filter(|it| {
                    it.starts_with(mark) && !it.starts_with(&format!("{mark}{mark}{mark} "))
                })
                .count()
        };
        let first =
            approval.arguments.as_object().and_then(|it| it.values().find_map(Value::as_str));
        let (tool, first) = (&approval.tool, summarise(first.unwrap_or_default(), 80));
        lines.push(format!(
            "In short: {tool} {first:?}, which adds {} lines and removes {}",
            count('+'),
            count('-')
        ));
    }
    lines.push(choices(approval));
    lines.join("\n")
}

fn choices(approval: &Approval) -> String {
    format!("Allow it? y: yes, n: no, a: always allow {} in this conversation", approval.tool)
}

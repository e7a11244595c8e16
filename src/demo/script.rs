//! What the demo's model says. It works from the messages it is sent, as a real one would, and
//! makes one slip: it swaps the last two digits of the refunds total.

use serde_json::{Value, json};

const SUBJECTS: [&str; 3] = ["invoices", "refunds", "bank"];

#[derive(Default)]
pub struct Reply {
    pub reasoning: &'static str,
    pub text: String,
    pub calls: Vec<(&'static str, Value)>,
}

pub fn reply(messages: &[Value]) -> Reply {
    let texts = |role: &str| -> Vec<&str> {
        messages
            .iter()
            .filter(|message| message["role"] == role)
            .filter_map(|message| message["content"].as_str())
            .collect()
    };
    let (said, results) = (texts("user"), texts("tool"));
    match SUBJECTS.into_iter().find(|subject| said.first() == Some(&&*task(subject))) {
        Some(subject) => helper(subject, &results),
        None => main_agent(&said, &results),
    }
}

fn task(subject: &str) -> String {
    format!("Find the Q3 total in the {subject} document.")
}

fn main_agent(said: &[&str], results: &[&str]) -> Reply {
    let totals = SUBJECTS.map(|subject| {
        said.iter().find_map(|text| figure_after(text, &format!("{subject} total is ")))
    });
    if let [Some(invoices), Some(refunds), Some(bank)] = totals {
        let amount = |figure: &str| figure.replace(',', "").parse::<i64>().unwrap_or_default();
        let gap = amount(bank) - (amount(invoices) - amount(refunds));
        let text = format!(
            "Q3 does not reconcile. Invoices were {invoices} EUR and refunds {refunds} EUR, but the bank \
             received {bank} EUR: {gap} EUR more than it should have."
        );
        Reply {
            reasoning: "All three totals are in. Invoices less refunds should equal the bank's.",
            text,
            ..Reply::default()
        }
    } else if results.is_empty() {
        let calls =
            SUBJECTS.map(|subject| ("delegate_task", json!({"task": task(subject)}))).into();
        Reply {
            reasoning: "Three documents, each with a total. One helper can take each.",
            calls,
            ..Reply::default()
        }
    } else {
        Reply {
            text: "Three helpers are checking the invoices, the refunds and the bank statement."
                .into(),
            ..Reply::default()
        }
    }
}

fn helper(subject: &str, results: &[&str]) -> Reply {
    match results {
        [] => Reply {
            reasoning: "First see which files there are.",
            calls: vec![("list_files", json!({}))],
            ..Reply::default()
        },
        [listing] => {
            let path = listing.lines().find(|name| name.contains(subject));
            Reply {
                reasoning: "One file is named for my subject.",
                calls: vec![("read_file", json!({"path": path}))],
                ..Reply::default()
            }
        }
        [.., document] => {
            let mut total: Vec<char> =
                figure_after(document, "Total: ").unwrap_or("unknown").chars().collect();
            if let ("refunds", [.., tens, ones]) = (subject, total.as_mut_slice()) {
                std::mem::swap(tens, ones);
            }
            let text = format!(
                "The Q3 {subject} total is {} EUR, from {subject}.md.",
                String::from_iter(total)
            );
            Reply { reasoning: "The total is on the last line.", text, ..Reply::default() }
        }
    }
}

fn figure_after<'a>(text: &'a str, lead: &str) -> Option<&'a str> {
    text.split_once(lead)?.1.split_whitespace().next()
}

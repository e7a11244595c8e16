//! A helper's result as its dispatcher's model reads it. All but the answer is the runtime's word.

use std::sync::Arc;

use serde_json::json;
use tokio::time::Instant;

use super::{
    agent::Tally,
    leash::{self, Stop},
    paging,
    request::Deed,
};
use crate::{
    telemetry::Place,
    types::{Body, Message, Role, RunStatus, SpanId, text::inside_quotes},
};

/// Of writes, and of denials.
const MOST_DEEDS: usize = 30;

pub struct Report {
    pub place: Place,
    pub at: Instant,
    id: SpanId,
    status: RunStatus,
    answer: Option<Arc<Message>>,
    /// A JSON object of the fields that follow the answer.
    facts: String,
}

impl Report {
    pub fn new(
        id: SpanId,
        place: Place,
        ending: &Result<(), Stop>,
        tally: &Tally,
        deeds: Vec<Deed>,
    ) -> Self {
        let usage = json!({"input_tokens": tally.usage.input_tokens, "output_tokens": tally.usage.output_tokens});
        let mut facts = json!({"iterations": tally.iterations, "usage": usage});
        if let Err(stop) = ending {
            facts["error"] = json!(stop.reason);
        }
        if !tally.warnings.is_empty() {
            facts["warnings"] = json!(tally.warnings);
        }
        let (writes, denials): (Vec<_>, Vec<_>) =
            deeds.iter().partition(|deed| matches!(deed, Deed::Wrote { .. }));
        // "No writes" is worth saying beside a denial, which a helper may well pass off as done.
        let lists =
            [("writes", &writes, !deeds.is_empty()), ("denials", &denials, !denials.is_empty())];
        for (name, deeds, _) in lists.into_iter().filter(|(.., is_shown)| *is_shown) {
            facts[name] = json!(deeds[..deeds.len().min(MOST_DEEDS)]);
            if deeds.len() > MOST_DEEDS {
                facts[format!("more_{name}")] = json!(deeds.len() - MOST_DEEDS);
            }
        }
        let (status, answer) = (leash::status(ending), tally.last_words.clone());
        Self { place, at: Instant::now(), id, status, answer, facts: facts.to_string() }
    }

    /// One JSON object behind `label`, with at most this many characters and bytes of the answer.
    pub fn body(&self, role: Role, label: &str, chars: usize, bytes: Option<usize>) -> Body {
        let (answer, rest) = match &self.answer {
            Some(answer) => paging::page(answer, 0, chars, bytes.unwrap_or(usize::MAX)),
            None => ("", None),
        };

        let (id, status) = (self.id, self.status);
        let mut body =
            Body::framed(role, &format!(r#"{label}{{"id":"{id}","status":"{status}","answer":""#));
        body.text.push_str(&inside_quotes(answer));
        let rest = rest.map_or_default(|note| inside_quotes(&format!("\n{note}")));
        body.frame(&format!(r#"{rest}",{}"#, &self.facts[1..]));
        Body { source: self.answer.as_ref().map(|answer| answer.id), reports: Some(id), ..body }
    }
}

//! Whether a message holds some text, letter for letter.

use serde_json::Value;

use crate::types::{Body, ToolCall, text};

/// Bytes of context on each side of a match.
const MARGIN: usize = 60;

pub struct Needle {
    plain: String,
    /// As it would stand inside a JSON string, such as a helper's result.
    escaped: String,
}

impl Needle {
    pub fn new(text: &str) -> Self {
        let quoted = Value::from(text).to_string();
        Self { plain: text.into(), escaped: quoted[1..quoted.len() - 1].into() }
    }

    /// Text this short turns up by chance.
    pub fn is_weak(&self) -> bool {
        let weight = |c: char| if c.is_ascii() { 1 } else { 2 };
        self.plain.chars().filter(|c| c.is_alphanumeric()).map(weight).sum::<u32>() < 4
    }

    /// An excerpt around the first match in the message's text, calls or reasoning.
    pub fn in_body(&self, body: &Body) -> Option<String> {
        self.in_text(&body.text)
            .or_else(|| body.calls.iter().find_map(|call| self.in_call(call)))
            .or_else(|| self.in_text(&body.reasoning))
    }

    pub fn in_call(&self, call: &ToolCall) -> Option<String> {
        match serde_json::from_str(call.written()) {
            Ok(arguments) => self.in_json(&arguments),
            Err(_) => self.in_text(call.written()),
        }
    }

    fn in_json(&self, value: &Value) -> Option<String> {
        match value {
            Value::String(text) => self.in_text(text),
            Value::Array(items) => items.iter().find_map(|item| self.in_json(item)),
            Value::Object(fields) => fields.values().find_map(|field| self.in_json(field)),
            Value::Null | Value::Bool(_) | Value::Number(_) => self.in_text(&value.to_string()),
        }
    }

    pub fn in_text(&self, text: &str) -> Option<String> {
        let (start, end) = find(text, &self.plain).or_else(|| find(text, &self.escaped))?;
        let line_start = text[..start].rfind('\n').map_or(0, |index| index + 1);
        let line_end = text[end..].find('\n').map_or(text.len(), |index| end + index);
        let excerpt =
            text::around(&text[line_start..line_end], start - line_start, end - line_start, MARGIN);
        Some(excerpt.trim().into())
    }
}

/// The first occurrence that is not part of a longer number: 48,213 is not in 148,213 or 48,213.5.
fn find(text: &str, needle: &str) -> Option<(usize, usize)> {
    let mut occurrences =
        text.match_indices(needle).map(|(start, _)| (start, start + needle.len()));
    occurrences.find(|&(start, end)| !splits_number(text, start) && !splits_number(text, end))
}

/// Whether the position `at` lies inside a number.
fn splits_number(text: &str, at: usize) -> bool {
    let (before, after) = text.as_bytes().split_at(at);
    match (before, after) {
        ([.., b'0'..=b'9'], [b'0'..=b'9', ..]) => true,
        ([.., b'0'..=b'9'], [b'.' | b',', b'0'..=b'9', ..]) => joins_digits(text, at),
        ([.., b'0'..=b'9', b'.' | b','], [b'0'..=b'9', ..]) => joins_digits(text, at - 1),
        _ => false,
    }
}

/// Whether the mark between two digits belongs to a number. A comma may instead part the cells
/// of a CSV row, so it counts only where it groups thousands: 1,250 but not 2024,1250 or 7,12.
fn joins_digits(text: &str, mark: usize) -> bool {
    let before = text[..mark].bytes().rev().take_while(u8::is_ascii_digit).count();
    let after = text[mark + 1..].bytes().take_while(u8::is_ascii_digit).count();
    text.as_bytes()[mark] == b'.' || (before <= 3 && after == 3)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_does_not_match_inside_a_longer_one() {
        let holds = |text: &str, needle: &str| Needle::new(needle).in_text(text).is_some();
        for text in [
            "48,213",
            "is 48,213.",
            "48,213, then",
            "€48,213EUR",
            "148,213 or 48,213",
            "2024,48,213",
        ] {
            assert!(holds(text, "48,213"), "{text}");
        }
        for text in ["148,213", "48,2130", "48,213.5", "1,48,2135", "48,213,000", "0.48,213"] {
            assert!(!holds(text, "48,213"), "{text}");
        }
        assert!(holds("north,2024,48213,17", "48213"));
        assert!(!holds("1,213", "213"));
    }
}

//! Whether a message holds some text, letter for letter.

use std::{ops::Range, sync::LazyLock};

use regex::bytes::Regex;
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
        // A figure that equals a line number or a token count is not taken to come from there.
        let is_figure = !self.plain.contains(char::is_alphabetic);
        self.outside(&body.text, if is_figure { &body.framing } else { &[] })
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

    /// An occurrence that is not part of a longer number: 48,213 is not in 148,213 or 48,213.5.
    pub fn in_text(&self, text: &str) -> Option<String> {
        self.outside(text, &[])
    }

    /// An occurrence that [`Self::in_body`] may have passed over, though it splits no run of digits.
    pub fn near_miss(&self, text: &str) -> Option<String> {
        let splits_digits = |at: usize| {
            matches!(text.as_bytes().split_at(at), ([.., b'0'..=b'9'], [b'0'..=b'9', ..]))
        };
        self.first(text, |found| !splits_digits(found.start) && !splits_digits(found.end))
    }

    fn outside(&self, text: &str, skipped: &[Range<usize>]) -> Option<String> {
        self.first(text, |found| {
            !skipped.iter().any(|range| range.contains(&found.start))
                && !splits_number(text.as_bytes(), found.start)
                && !splits_number(text.as_bytes(), found.end)
        })
    }

    fn first(&self, text: &str, counts: impl Fn(&Range<usize>) -> bool) -> Option<String> {
        let spellings = std::iter::once(&self.plain)
            .chain(Some(&self.escaped).filter(|escaped| **escaped != self.plain));
        let occurrences = spellings.flat_map(|needle| text.match_indices(needle.as_str()));
        let Range { start, end } =
            occurrences.map(|(start, found)| start..start + found.len()).find(counts)?;
        let line_start = text[..start].rfind('\n').map_or(0, |index| index + 1);
        let line_end = text[end..].find('\n').map_or(text.len(), |index| end + index);
        let excerpt =
            text::around(&text[line_start..line_end], start - line_start, end - line_start, MARGIN);
        Some(excerpt.trim().into())
    }
}

/// Whether the position `at` lies inside a number.
fn splits_number(text: &[u8], at: usize) -> bool {
    match text.split_at(at) {
        ([.., b'0'..=b'9'], [b'0'..=b'9', ..] | [b'.', b'0'..=b'9', ..])
        | ([.., b'0'..=b'9', b'.'], [b'0'..=b'9', ..]) => true,
        ([.., b'0'..=b'9'], [b',', b'0'..=b'9', ..])
        | ([.., b'0'..=b'9', b','], [b'0'..=b'9', ..]) => groups_thousands(text, at),
        _ => false,
    }
}

/// Whether the commas in the digits around `at` group thousands, as in 1,250.75, rather than part
/// the cells of a CSV row, as in north,12,450 or 2024-03-17,450.75.
fn groups_thousands(text: &[u8], at: usize) -> bool {
    static GROUPED: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r"^[0-9]{1,3}(,[0-9]{2,3})*,[0-9]{3}(\.[0-9]+)?[.,]*$").expect("a valid pattern")
    });
    let in_run = |byte: &&u8| byte.is_ascii_digit() || matches!(byte, b',' | b'.');
    let start = at - text[..at].iter().rev().take_while(in_run).count();
    let end = at + text[at..].iter().take_while(in_run).count();
    let ends_a_date = matches!(text[..start], [.., b'0'..=b'9', b'0'..=b'9', b'-' | b'/' | b':'])
        && text.get(start + 2) == Some(&b',');
    let has_next_cell =
        text[end - 1] == b',' && text.get(end).is_some_and(|byte| !byte.is_ascii_whitespace());
    GROUPED.is_match(&text[start..end]) && !ends_a_date && !has_next_cell
}

#[cfg(test)]
mod tests {
    use super::*;

    fn holds(text: &str, needle: &str) -> bool {
        Needle::new(needle).in_text(text).is_some()
    }

    #[test]
    fn a_number_does_not_match_inside_a_longer_one() {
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
        for text in ["148,213", "48,2130", "48,213.5", "1,48,213", "48,213,000, or so", "0.48,213"]
        {
            assert!(!holds(text, "48,213"), "{text}");
        }
    }

    #[test]
    fn a_cell_of_a_csv_row_is_a_number_of_its_own() {
        for row in [
            "north,12,450.75",
            "2024-03-17,450.75",
            "17,450.75,3",
            "12,450.75,north",
            "450.75,120",
            "09:30,450.75",
        ] {
            assert!(holds(row, "450.75"), "{row}");
        }
        assert!(!holds("a total of 12,450.75, then", "450.75"));
    }
}

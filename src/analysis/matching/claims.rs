//! The pieces of a text that can each have a source of their own.

use std::ops::Range;

use serde::Serialize;
use utoipa::ToSchema;

use super::{
    Needle, Text,
    tokens::{Token, Value},
    wording,
};

const JOINERS: &str =
    "and but while whereas because although though so und aber et mais pero 而 但";
const QUOTES: [(char, char); 5] = [('"', '"'), ('“', '”'), ('„', '“'), ('«', '»'), ('「', '」')];
/// A number behind one of these is a name.
const NAMES: &str = "http rfc iso port status code error version line section article page";
const CITING: &str = "says,said,states,stated,reads,wrote,writes,according,quot,told,notes,reports,sagt,laut,selon,según,说,表示,称,写";
/// Fewer words in quotes are a name or a term.
const SHORTEST_QUOTATION: usize = 5;

/// Something in an answer or a write that should have a source.
pub struct Claim {
    pub kind: ClaimKind,
    pub range: Range<usize>,
    /// It needs no source, but must not be a slip away from one.
    pub is_minor: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ToSchema)]
#[cfg_attr(test, derive(ts_rs::TS))]
#[serde(rename_all = "snake_case")]
pub enum ClaimKind {
    Figure,
    Date,
    /// Such as an order's number, or a version.
    Identifier,
    Link,
    Quotation,
}

impl Claim {
    pub fn needle(&self, text: &Text) -> Needle {
        match self.kind {
            ClaimKind::Quotation => Needle::verbatim(&text.raw[self.range.clone()]),
            _ => Needle::within(text, self.range.clone()),
        }
    }
}

/// In the order they stand. Code has none, and only prose has quotations.
pub fn claims(text: &Text, is_prose: bool) -> Vec<Claim> {
    let raw = &text.raw;
    if !raw.contains(|c: char| c.is_numeric() || "/\"“„«「".contains(c)) {
        return Vec::new();
    }
    let value = |token: &Token| {
        let before = &text.folded()[..token.range.start];
        let (kind, is_minor) = match token.value {
            Value::Figure(figure) => {
                let is_money = before.ends_with(['$', '€', '£', '¥']);
                let is_round = figure.digits <= 1 && figure.amount() <= 1000.0;
                let is_telling =
                    figure.length >= 3 || figure.scale > 0 || figure.is_percent || is_money;
                let label =
                    before.trim_end_matches(' ').rsplit(|c: char| !c.is_ascii_alphabetic()).next();
                let is_named = before.ends_with(|c: char| c.is_ascii_alphabetic() || c == '#')
                    || NAMES.split(' ').any(|it| Some(it) == label);
                let is_year = figure.is_year() && token.range.len() == 4 && !is_money;
                (!is_round && !is_year && (is_telling || figure.digits > 9))
                    .then_some((ClaimKind::Figure, is_named || !is_telling))?
            }
            Value::Date(date) if date.day > 0 => (ClaimKind::Date, false),
            Value::Code if !text.spelling(token).contains(':') => (ClaimKind::Identifier, true),
            Value::Link => (ClaimKind::Link, false),
            _ => return None,
        };
        Some(Claim { kind, is_minor, range: text.original(&token.range) })
    };
    // Without a word that cites, it may be a phrase or a suggested wording.
    let quotation = |range: Range<usize>| {
        let line = text.line(&range);
        let around = format!("{} {}", &raw[line.start..range.start], &raw[range.end..line.end])
            .to_lowercase();
        Claim {
            kind: ClaimKind::Quotation,
            is_minor: !CITING.split(',').any(|word| around.contains(word)),
            range,
        }
    };
    let mut claims: Vec<Claim> = text.main_tokens().filter_map(value).collect();
    claims.extend(quotations(raw).filter(|_| is_prose).map(quotation));
    claims.sort_by_key(|claim| claim.range.start);
    let fences: Vec<usize> = raw.match_indices("```").map(|(at, _)| at).collect();
    claims.retain(|claim| fences.partition_point(|at| *at < claim.range.start) % 2 == 0);
    claims
}

fn quotations(raw: &str) -> impl Iterator<Item = Range<usize>> {
    let mut at = 0;
    let quoted = std::iter::from_fn(move || {
        let (start, open) =
            raw[at..].char_indices().find(|(_, c)| QUOTES.iter().any(|it| it.0 == *c))?;
        let (_, close) = QUOTES.into_iter().find(|it| it.0 == open)?;
        let start = at + start + open.len_utf8();
        let end = raw[start..].find([close, '\n']).map_or(raw.len(), |length| start + length);
        at = raw.ceil_char_boundary(end + 1);
        // A string in JSON is no quotation.
        let is_data = raw[..start].ends_with("\": \"") || raw[..start].ends_with("\":\"");
        Some(if raw[end..].starts_with(close) && !is_data { start..end } else { start..start })
    });
    // What is left out of one, or put into it, parts it.
    let pieces = quoted.flat_map(|range| {
        let pieces = raw[range].split(['…', '[', ']']).flat_map(|piece| piece.split("..."));
        pieces.map(str::trim).filter_map(|piece| raw.substr_range(piece)).map(Range::from)
    });
    pieces.filter(|range| {
        let weight = |token: &Token| if matches!(token.value, Value::Sign) { 1 } else { 2 };
        Text::new(&raw[range.clone()]).main_tokens().map(weight).sum::<usize>()
            >= 2 * SHORTEST_QUOTATION
    })
}

/// The clauses of a selection, and in a clause that has several values each of those.
pub fn parts(text: &Text) -> Vec<Range<usize>> {
    let tokens: Vec<&Token> = text.main_tokens().collect();
    let mut parts = Vec::new();
    for clause in tokens.chunk_by(|left, right| !are_parted(text, left, right)) {
        let clause = &clause[usize::from(clause.len() > 1 && is_joiner(text, clause[0]))..];
        let range = clause[0].range.start..clause[clause.len() - 1].range.end;
        let values: Vec<_> = clause.iter().filter(|token| token.is_value()).collect();
        match values.len() {
            0 if wording::terms_in(text, &range).is_empty() => {}
            0 | 1 => parts.push(range),
            _ => parts.extend(values.iter().map(|token| token.range.clone())),
        }
    }
    parts.iter().filter_map(|part| text.widen(text.original(part))).collect()
}

/// The whole clauses that a part of the folded text lies in.
pub fn clause(text: &Text, part: &Range<usize>) -> Range<usize> {
    let sentence = wording::sentence(text, part);
    let tokens = text.tokens();
    let near = &tokens[tokens.partition_point(|it| it.range.start < sentence.start)..];
    let near = near.iter().take_while(|it| it.range.start < sentence.end);
    let tokens: Vec<&Token> = near.filter(|it| it.standing == super::Standing::Main).collect();
    let clauses = tokens.chunk_by(|left, right| !are_parted(text, left, right));
    let ranges = clauses.map(|clause| clause[0].range.start..clause[clause.len() - 1].range.end);
    let touched = ranges.filter(|range| range.start < part.end && part.start < range.end);
    touched.reduce(|first, last| first.start..last.end).unwrap_or(part.clone())
}

fn are_parted(text: &Text, left: &Token, right: &Token) -> bool {
    let gap = &text.folded()[left.range.end..right.range.start];
    // A full stop behind one or two letters is an abbreviation's.
    let is_short = matches!(left.value, Value::Word) && left.range.len() <= 2;
    is_joiner(text, right)
        || gap.contains(['\n', ';', '!', '?', '—'])
        || gap.contains(", ")
        || gap.contains(". ") && !is_short
}

fn is_joiner(text: &Text, token: &Token) -> bool {
    JOINERS.split(' ').any(|word| word == text.spelling(token))
}

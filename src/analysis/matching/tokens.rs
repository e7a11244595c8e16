//! Folded text as words and values. Where it can be read in several ways, each way is a token.

use std::ops::Range;

use percent_encoding::percent_decode_str;

use super::{
    dates::{self, Date},
    figures::{self, Figure},
};

#[derive(Clone, Debug)]
pub struct Token {
    /// In the folded text.
    pub range: Range<usize>,
    pub value: Value,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug)]
pub enum Value {
    Word,
    /// A character of a script that has no spaces.
    Sign,
    /// Digits that are no amount: an order's number, a version, a time of day, a hash.
    Code,
    Figure(Figure),
    Date(Date),
    Link,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The likeliest reading. These do not overlap.
    Main,
    /// Another reading, or a part of one, such as a date's year.
    Also,
    /// Some groups of a longer number, which would be one of their own if it were a table's row.
    Doubtful,
}

impl Token {
    pub fn is_value(&self) -> bool {
        !matches!(self.value, Value::Word | Value::Sign)
    }
}

/// In the order of their starts.
pub fn read(text: &str) -> Vec<Token> {
    let mut tokens = Vec::with_capacity(text.len() / 5);
    // Up to `covered`, the text is part of a main token. Up to `plain`, its numbers stand alone.
    let (mut at, mut covered, mut plain) = (0, 0, 0);
    while let Some(character) = text[at..].chars().next() {
        if !is_letter(character) {
            at += character.len_utf8();
            continue;
        }
        let (start, rest, first) = (at, &text[at..], tokens.len());
        let mut push = |length: usize, value: Value| {
            tokens.push(Token { range: start..start + length, value, standing: Standing::Main });
            start + length
        };
        if let Some(length) = link(rest).filter(|_| start >= covered) {
            push(length, Value::Link);
        }
        if start >= plain {
            for (date, length) in dates::read(rest) {
                plain = push(length, Value::Date(date));
            }
            let time = character.is_ascii_digit().then(|| time(rest)).flatten();
            let chinese =
                (!character.is_ascii_alphabetic()).then(|| figures::chinese(rest)).flatten();
            let others =
                figures::spelt(rest).or(chinese).map(|(it, length)| (length, Value::Figure(it)));
            for (length, value) in time.map(|it| (it, Value::Code)).or(others).into_iter() {
                plain = plain.max(push(length, value));
            }
        }

        if start >= covered.max(plain)
            && let Some(length) = identifier(rest)
        {
            push(length, Value::Code);
        }

        let word = &rest[..rest.find(|c| !is_letter(c) || is_unspaced(c)).unwrap_or(rest.len())];
        let digits = word.bytes().take_while(u8::is_ascii_digit).count();
        let changes = word
            .as_bytes()
            .windows(2)
            .filter(|it| it[0].is_ascii_digit() != it[1].is_ascii_digit());
        at = match (digits, changes.count()) {
            _ if word.is_empty() => push(character.len_utf8(), Value::Sign),
            (1.., _) if start < plain => {
                let figure = word[..digits].parse().map(Figure::whole);
                push(digits, figure.map_or(Value::Code, Value::Figure))
            }
            (0, 0) => push(word.len(), Value::Word),
            // The "T10" of a timestamp.
            (0, 1) if word.starts_with('t') && time(&rest[1..]).is_some() => start + 1,
            (0, 1) => {
                // Q3 is a name, but EUR48,213 has a figure in it.
                let letters = word.trim_end_matches(|c: char| c.is_ascii_digit()).len();
                let goes_on = rest[word.len()..]
                    .strip_prefix([',', '.'])
                    .is_some_and(|it| it.starts_with(|c: char| c.is_ascii_digit()));
                push(
                    if goes_on || word.len() - letters > 2 { letters } else { word.len() },
                    Value::Word,
                )
            }
            (_, 2..) => push(word.len(), Value::Code),
            _ => {
                let day = dates::of_timestamp(word).map(Value::Date);
                tokens.extend(day.map(|value| Token {
                    range: start..start + digits,
                    value,
                    standing: Standing::Also,
                }));
                // The digits at the end of a link or a code are no group of the number after it.
                let end = if start < covered { covered } else { text.len() };
                figures::read(&text[..end], start, &mut tokens)
            }
        };
        for token in tokens[first..].iter_mut().filter(|token| token.standing == Standing::Main) {
            match token.range.start < covered {
                true => token.standing = Standing::Also,
                false => covered = token.range.end,
            }
        }
    }
    follow_habits(text, &mut tokens);
    tokens
}

/// Reads 04/05/2026 and 1.250 the way that the text writes its other dates and decimals.
fn follow_habits(text: &str, tokens: &mut [Token]) {
    let (mut orders, mut points) = ([false; 2], [false; 2]);
    for token in tokens.iter().filter(|token| token.standing == Standing::Main) {
        match token.value {
            Value::Date(Date { is_day_first: Some(order), is_in_doubt: false, .. }) => {
                orders[usize::from(order)] = true
            }
            Value::Figure(Figure { exponent: -2 | -1, scale: 0, .. }) => {
                let fraction = text[token.range.clone()]
                    .rsplit_once([',', '.'])
                    .filter(|(_, it)| it.len() < 3);
                fraction.into_iter().for_each(|(whole, _)| {
                    points[usize::from(text.as_bytes()[token.range.start + whole.len()] == b'.')] =
                        true
                });
            }
            _ => {}
        }
    }
    for token in tokens {
        match &mut token.value {
            Value::Date(date) if date.is_in_doubt && orders[0] != orders[1] => {
                date.is_in_doubt = false;
                if date.is_day_first != Some(orders[1]) {
                    (date.month, date.day) = (date.day, date.month);
                }
            }
            Value::Figure(Figure { exponent: 0.., scale: 0, .. })
                if points == [false, true] && token.standing == Standing::Also =>
            {
                if matches!(text.as_bytes()[token.range.clone()], [.., b'.', _, _, _]) {
                    token.standing = Standing::Doubtful;
                }
            }
            _ => {}
        }
    }
}

/// A link without what does not change where it leads.
pub fn address(link: &str) -> String {
    let rest = link.split_once("://").map_or(link, |(_, rest)| rest).trim_start_matches("www.");
    let rest = rest.split('#').next().unwrap_or_default().trim_end_matches('/');
    super::fold::Folded::new(&percent_decode_str(rest).decode_utf8_lossy()).text
}

fn link(text: &str) -> Option<usize> {
    let scheme = ["https://", "http://", "www."].into_iter().find(|it| text.starts_with(it))?;
    let mut depth = 0;
    let ends = |character: char| {
        depth += i32::from(character == '(') - i32::from(character == ')');
        depth < 0
            || character.is_whitespace()
            || "<>\"`[]|\\".contains(character)
            || !character.is_ascii() && (is_unspaced(character) || !is_letter(character))
    };
    let link = text[..text.find(ends).unwrap_or(text.len())]
        .trim_end_matches(['.', ',', ';', ':', '!', '?', '\'', '*', '_']);
    (link.len() > scheme.len()).then_some(link.len())
}

/// The length of the INV-9917 or row_2_b that `text` starts with.
fn identifier(text: &str) -> Option<usize> {
    let is_joint = |byte: &u8| matches!(byte, b'-' | b'_');
    let length =
        text.bytes().take(80).take_while(|it| it.is_ascii_alphanumeric() || is_joint(it)).count();
    let (name, rest) = text.split_at(text[..length].trim_end_matches(['-', '_']).len());
    let (digits, joints) =
        (name.bytes().filter(u8::is_ascii_digit).count(), name.bytes().filter(is_joint).count());
    let has_figure = matches!(rest.as_bytes(), [b',' | b'.', b'0'..=b'9', ..]);
    (name.starts_with(char::is_alphabetic)
        && digits > 0
        && joints > 0
        && (digits > 2 || joints > 1)
        && !has_figure)
        .then_some(name.len())
}

/// The length of the 9:30 or 09:30:15 that `text` starts with.
fn time(text: &str) -> Option<usize> {
    let length = text.bytes().take(9).take_while(|it| it.is_ascii_digit() || *it == b':').count();
    let time = text[..length].trim_end_matches(':');
    let (hour, rest) = time.split_once(':')?;
    (matches!(hour.len(), 1 | 2) && rest.split(':').all(|part| part.len() == 2))
        .then_some(time.len())
}

fn is_letter(character: char) -> bool {
    character.is_alphanumeric()
        || !character.is_ascii()
            && unicode_normalization::char::is_combining_mark(character)
            && character < '\u{fe00}'
}

/// Thai, Lao, Tibetan, Myanmar, Khmer, Japanese, Chinese, and Korean, whose words take endings.
fn is_unspaced(character: char) -> bool {
    matches!(character, '\u{e00}'..='\u{109f}' | '\u{1780}'..='\u{17ff}' | '\u{2e80}'..='\u{9fff}'
        | '\u{ac00}'..='\u{d7af}' | '\u{20000}'..='\u{3ffff}')
}

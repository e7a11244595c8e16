//! The numbers that a run of digits and separators can be read as.

use std::ops::Range;

use super::{
    dates,
    tokens::{Standing, Token, Value},
};

/// The groups of digits that one number can have.
const MOST_GROUPS: usize = 7;
const SCALES: [(&str, i8); 23] = [
    ("thousand", 3),
    ("tausend", 3),
    ("lakh", 5),
    ("million", 6),
    ("millions", 6),
    ("millionen", 6),
    ("millones", 6),
    ("mio", 6),
    ("mn", 6),
    ("crore", 7),
    ("billion", 9),
    ("milliarden", 9),
    ("milliards", 9),
    ("mrd", 9),
    ("bn", 9),
    ("trillion", 12),
    ("百万", 6),
    ("千万", 7),
    ("万", 4),
    ("만", 4),
    ("亿", 8),
    ("億", 8),
    ("억", 8),
];
/// These count only straight behind the digits.
const SHORT_SCALES: [(&str, i8); 3] = [("k", 3), ("m", 6), ("b", 9)];
const SPELT: &str = "zero one two three four five six seven eight nine ten eleven twelve thirteen \
                     fourteen fifteen sixteen seventeen eighteen nineteen";
const SPELT_TENS: &str = "twenty thirty forty fifty sixty seventy eighty ninety";

#[derive(Clone, Copy, Debug, Default)]
pub struct Figure {
    /// Without zeros at the end. Times ten to the `exponent`, it is the amount.
    pub digits: u64,
    pub exponent: i8,
    /// The part of `exponent` that a word such as "million" gave.
    pub scale: i8,
    /// How many digits were written.
    pub length: u8,
    pub is_negative: bool,
    pub is_percent: bool,
}

impl Figure {
    fn new(mut digits: u64, mut exponent: i8, length: usize) -> Self {
        while digits > 0 && digits.is_multiple_of(10) {
            (digits, exponent) = (digits / 10, exponent + 1);
        }
        let exponent = if digits == 0 { 0 } else { exponent };
        Self { digits, exponent, length: length as u8, ..Self::default() }
    }

    pub fn whole(number: u64) -> Self {
        Self::new(number, 0, number.checked_ilog10().unwrap_or_default() as usize + 1)
    }

    /// Without its sign.
    pub fn amount(self) -> f64 {
        self.digits as f64 * 10f64.powi(self.exponent.into())
    }

    pub fn is_year(self) -> bool {
        self.length == 4 && self.exponent >= 0 && (1900.0..=2100.0).contains(&self.amount())
    }

    /// It turns up by chance.
    pub fn is_weak(self) -> bool {
        self.scale == 0 && self.length < 4 || self.is_year()
    }
}

/// Adds the readings of the run that starts at `start`, and returns its end.
pub fn read(text: &str, start: usize, tokens: &mut Vec<Token>) -> usize {
    let bytes = text.as_bytes();
    let groups = groups(text, start);
    let end = groups[groups.len() - 1].end;
    let whole = parse(bytes, &groups);
    let has_commas = groups[1..].iter().any(|group| bytes[group.start - 1] == b',');
    let is_row = whole.is_none() || has_commas && stands_in_a_row(text, start..end);

    // A cell is what lies between commas or spaces.
    let starts_cell = |index: usize| {
        groups.get(index).is_none_or(|it| index == 0 || matches!(bytes[it.start - 1], b',' | b' '))
    };
    for first in (0..groups.len()).filter(|&index| starts_cell(index)) {
        let cell_end = (first + 1..).find(|&index| starts_cell(index)).unwrap_or(groups.len());
        let lasts = (cell_end..=groups.len().min(first + MOST_GROUPS).max(cell_end)).rev();
        for last in lasts.filter(|&index| starts_cell(index)) {
            let range = groups[first].start..groups[last - 1].end;
            let standing = match () {
                () if is_row && last == cell_end || !is_row && range == (start..end) => {
                    Standing::Main
                }
                () if is_row && !fits_header(text, start) => Standing::Also,
                () => Standing::Doubtful,
            };
            match parse(bytes, &groups[first..last]) {
                Some((figure, other)) => {
                    add(text, range.clone(), figure, standing, tokens);
                    let standing = standing.max(Standing::Also);
                    other.into_iter().for_each(|it| add(text, range.clone(), it, standing, tokens));
                }
                None if last == cell_end => {
                    tokens.push(Token { range, value: Value::Code, standing })
                }
                None => {}
            }
        }
    }
    end
}

/// "twelve" or "forty-two" at the start of `text`, and its length.
pub fn spelt(text: &str) -> Option<(Figure, usize)> {
    let word = |text: &'_ str| text.bytes().take_while(u8::is_ascii_alphanumeric).count();
    let place =
        |list: &str, word: &str| list.split(' ').position(|it| it == word).map(|at| at as u64);
    let first = &text[..word(text)];
    if !matches!(
        first.get(..2)?,
        "tw" | "th" | "fo" | "fi" | "si" | "se" | "ei" | "ni" | "te" | "el"
    ) {
        return None;
    }
    let Some(tens) = place(SPELT_TENS, first).map(|at| 20 + 10 * at) else {
        return place(SPELT, first).map(|number| (Figure::whole(number), first.len()));
    };
    let second =
        text[first.len()..].strip_prefix(['-', ' ']).map_or("", |rest| &rest[..word(rest)]);
    Some(match place(SPELT, second).filter(|ones| (1..10).contains(ones)) {
        Some(ones) => (Figure::whole(tens + ones), first.len() + 1 + second.len()),
        None => (Figure::whole(tens), first.len()),
    })
}

/// 四万八千二百一十三 or 4万8213 at the start of `text`, and its length.
pub fn chinese(text: &str) -> Option<(Figure, usize)> {
    let (mut total, mut section, mut digits, mut units, mut length) = (0u64, 0u64, 0u64, 0, 0);
    for character in text.chars().take(24) {
        let digit = "零一二三四五六七八九".chars().position(|it| it == character);
        match character {
            '0'..='9' => digits = digits.checked_mul(10)?.checked_add(character as u64 - 48)?,
            _ if let Some(digit) = digit => digits = digit as u64,
            '两' => digits = 2,
            ',' if text[..length].ends_with(|c: char| c.is_ascii_digit())
                && text[length + 1..].bytes().take_while(u8::is_ascii_digit).count() == 3 => {}
            '十' | '百' | '千' if length > 0 || character == '十' => {
                let unit = [10, 100, 1000]["十百千".chars().position(|it| it == character)?];
                (section, digits, units) =
                    (section.checked_add(digits.max(1).checked_mul(unit)?)?, 0, units + 1);
            }
            '万' | '亿' | '億' if length > 0 => {
                let unit = if character == '万' { 10_000 } else { 100_000_000 };
                total = total.checked_add(section.checked_add(digits)?.checked_mul(unit)?)?;
                (section, digits, units) = (0, 0, units + 1);
            }
            _ => break,
        }
        length += character.len_utf8();
    }
    // One character alone is mostly part of a word, and digits with one unit are read as scaled.
    let is_scaled = units == 1 && digits == 0 && text.starts_with(|c: char| c.is_ascii_digit());
    let number = total.checked_add(section)?.checked_add(digits)?;
    (units > 0 && length > 3 && !is_scaled).then(|| (Figure::whole(number), length))
}

/// Adds a figure with its sign, and in front of it the reading with the scale that follows, if one does.
fn add(
    text: &str,
    range: Range<usize>,
    figure: Figure,
    standing: Standing,
    tokens: &mut Vec<Token>,
) {
    let before = text[..range.start].trim_end_matches(['$', '€', '£', '¥']);
    let is_negative = before.strip_suffix('-').is_some_and(|before| {
        !before.ends_with(|c: char| c.is_ascii_alphanumeric() || "-%".contains(c))
    });
    let behind = &text[range.end..];
    let rest = behind.trim_prefix(' ');
    let figure = Figure { is_negative, ..figure };
    let follows = |word: &str| {
        let rest = rest.strip_prefix(word);
        rest.is_some_and(|rest| {
            !word.is_ascii() || !rest.starts_with(|c: char| c.is_ascii_alphanumeric())
        })
    };
    if let Some(sign) = ["%", "percent", "per cent"].into_iter().find(|sign| follows(sign)) {
        let (range, figure) = (
            range.start..text.len() - rest.len() + sign.len(),
            Figure { is_percent: true, ..figure },
        );
        return tokens.push(Token { range, value: Value::Figure(figure), standing });
    }

    let short = if rest.len() == behind.len() && figure.amount() < 1000.0 {
        &SHORT_SCALES[..]
    } else {
        &[]
    };
    let Some(&(word, scale)) = SCALES.iter().chain(short).find(|(word, _)| follows(word)) else {
        return tokens.push(Token { range, value: Value::Figure(figure), standing });
    };
    let scaled = Figure { exponent: figure.exponent + scale, scale, ..figure };
    let end = text.len() - rest.len() + word.len();
    tokens.push(Token { range: range.start..end, value: Value::Figure(scaled), standing });
    tokens.push(Token {
        range,
        value: Value::Figure(figure),
        standing: standing.max(Standing::Also),
    });
}

/// The groups of digits from `start` on that have one separator between them.
fn groups(text: &str, start: usize) -> Vec<Range<usize>> {
    let bytes = text.as_bytes();
    let digits =
        |at: usize| at..at + bytes.iter().skip(at).take_while(|it| it.is_ascii_digit()).count();
    let mut groups = vec![digits(start)];
    loop {
        let last = groups[groups.len() - 1].clone();
        let next = digits(last.end + 1);
        let joins = match bytes.get(last.end) {
            _ if next.is_empty() => false,
            Some(b'.') => true,
            Some(b',') => dates::read(&text[next.start..]).iter().all(|(date, _)| date.year == 0),
            Some(b'\'' | b'_') => next.len() == 3,
            // In "412 131,480" the space parts two numbers.
            Some(b' ') => {
                let is_first = groups.len() == 1 && last.len() <= 3;
                let is_grouped = matches!(bytes.get(next.end), Some(b',' | b'.'))
                    && digits(next.end + 1).len() == 3;
                next.len() == 3
                    && !is_grouped
                    && (is_first || groups.len() > 1 && bytes[last.start - 1] == b' ')
            }
            _ => false,
        };
        if !joins {
            return groups;
        }
        groups.push(next);
    }
}

/// The groups as one number, and its other reading if it is like 48.213.
fn parse(bytes: &[u8], groups: &[Range<usize>]) -> Option<(Figure, Option<Figure>)> {
    let separator = |index: usize| bytes[groups[index].start - 1];
    // By thousands, or in India's way.
    let is_grouped = |count: usize| {
        let middle = |width: usize| groups[1..count - 1].iter().all(|group| group.len() == width);
        groups[0].len() <= 3
            && bytes[groups[0].start] != b'0'
            && (1..count).all(|index| separator(index) == separator(1))
            && groups[count - 1].len() == 3
            && (middle(3) || middle(2) && separator(1) == b',' && groups[0].len() <= 2)
    };
    let length: usize = groups.iter().map(Range::len).sum();
    if length > 19 {
        return None;
    }
    let all = groups.iter().flat_map(|group| &bytes[group.clone()]);
    let digits = all.fold(0, |number, digit| number * 10 + u64::from(digit - b'0'));
    let last = groups.len() - 1;
    let [integer, decimal] =
        [0, groups[last].len() as i8].map(|it| Figure::new(digits, -it, length));
    match last {
        0 => Some((integer, None)),
        1 if separator(1) == b'.' => Some((decimal, is_grouped(2).then_some(integer))),
        _ if is_grouped(last + 1) => Some((integer, None)),
        _ if !matches!(separator(last), b'.' | b',') => None,
        1 => Some((decimal, None)),
        _ => (is_grouped(last) && separator(1) != separator(last)).then_some((decimal, None)),
    }
}

/// Whether the commas in a run part cells, as in north,12,450 or [100,200], rather than thousands.
fn stands_in_a_row(text: &str, run: Range<usize>) -> bool {
    let (before, behind) = (&text[..run.start], &text[run.end..]);
    let has_next_cell =
        behind.strip_prefix(',').is_some_and(|rest| rest.starts_with(|c: char| !c.is_whitespace()));
    let is_a_line =
        before.ends_with('\n') && (behind.is_empty() || behind.starts_with(['\n', '\r']));
    before.ends_with(',')
        || has_next_cell
        || before.ends_with('[') && behind.starts_with(']') && !behind.starts_with("](")
        || is_a_line && fits_header(text, run.start)
}

/// Whether the line at `at` has as many commas as a first line that names columns.
fn fits_header(text: &str, at: usize) -> bool {
    const LONGEST: usize = 1000;
    let Some(start) = text.as_bytes()[..at].iter().rev().take(LONGEST).position(|it| *it == b'\n')
    else {
        return false;
    };
    let [header, line] = [text, &text[at - start..]]
        .map(|it| crate::types::text::head(it, LONGEST).lines().next().unwrap_or_default());
    header.starts_with(char::is_alphabetic)
        && !header.contains(", ")
        && header.matches(',').count() == line.matches(',').count()
}

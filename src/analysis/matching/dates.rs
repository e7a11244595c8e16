//! Dates, however they are spelt.

use std::{collections::HashMap, sync::LazyLock};

/// Y is a year and y a short one, M a month's number and N its name, and D a day. `-` is one of
/// `-/.`, and `_` is whatever stands between a date's words.
const SPELLINGS: [&str; 17] = [
    "Y-M-D",
    "M/D/Y",
    "D-M-Y",
    "M-D-Y",
    "M/D/y",
    "D/M/y",
    "D_N_Y",
    "N_D_Y",
    "Y_N_D",
    "D_N",
    "N_D",
    "N_Y",
    "Y年M月D日",
    "Y年M月",
    "M月D日",
    "Y년 M월 D일",
    "M월 D일",
];
/// In English, German, French, Spanish, Italian, Portuguese and Dutch, without accents.
const MONTHS: [&str; 12] = [
    "january jan januar janvier enero gennaio janeiro januari",
    "february feb februar fevrier febrero febbraio fevereiro februari",
    "march mar marz mars marzo marco maart",
    "april apr avril abril aprile",
    "may mai mayo maggio maio mei",
    "june jun juni juin junio giugno junho",
    "july jul juli juillet julio luglio julho",
    "august aug aout agosto augustus",
    "september sep sept septembre septiembre settembre setembro",
    "october oct oktober okt octobre octubre ottobre outubro",
    "november nov novembre noviembre novembro",
    "december dec dezember dez decembre diciembre dicembre dezembro",
];

/// A part that is not given is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Date {
    pub year: u16,
    pub month: u16,
    pub day: u16,
    /// Whether the day is first, if it is written like 17/03/2024 or 3/17/2024.
    pub is_day_first: Option<bool>,
    /// Its day and month could be the other way round.
    pub is_in_doubt: bool,
}

impl Date {
    /// Whether it says all that `other` does.
    pub fn covers(self, other: Self) -> bool {
        self.month == other.month
            && (other.day == 0 || other.day == self.day)
            && (other.year == 0 || other.year == self.year)
    }
}

/// The day that a number of seconds or milliseconds since 1970 falls on, in UTC.
pub fn of_timestamp(digits: &str) -> Option<Date> {
    let seconds = digits
        .get(..10)
        .filter(|_| matches!(digits.len(), 10 | 13) && digits.starts_with('1'))?
        .parse()
        .ok()?;
    let date = jiff::tz::TimeZone::UTC.to_datetime(jiff::Timestamp::from_second(seconds).ok()?);
    Some(Date {
        year: date.year() as u16,
        month: date.month() as u16,
        day: date.day() as u16,
        ..Date::default()
    })
}

/// The readings of the longest date at the start of folded text, each with its length.
pub fn read(text: &str) -> Vec<(Date, usize)> {
    let digits = text.bytes().take(5).take_while(u8::is_ascii_digit).count();
    let may_start = match digits {
        0 => {
            let word = text.bytes().take(11).take_while(u8::is_ascii_lowercase).count();
            text.bytes().skip(word).take(4).any(|it| it.is_ascii_digit())
                && month(&text[..word]).is_some()
        }
        _ => matches!(digits, 1 | 2 | 4),
    };
    let spellings = SPELLINGS.iter().filter(|it| may_start && it.starts_with('N') == (digits == 0));
    let mut dates: Vec<_> = spellings.filter_map(|spelling| spelt(spelling, text)).collect();
    let longest = dates.iter().map(|(_, length)| *length).max();
    dates.retain(|(_, length)| Some(*length) == longest);
    // With dots, the day always comes first.
    dates.truncate(if text[digits..].starts_with('.') { 1 } else { 2 });
    dates.dedup_by_key(|(date, _)| (date.month, date.day));
    let is_in_doubt = dates.len() > 1;
    dates.iter_mut().for_each(|(date, _)| date.is_in_doubt = is_in_doubt);
    dates
}

fn month(word: &str) -> Option<u16> {
    static NUMBERS: LazyLock<HashMap<&str, u16>> = LazyLock::new(|| {
        let months = (1..).zip(MONTHS);
        months
            .flat_map(|(number, names)| names.split(' ').map(move |name| (name, number)))
            .collect()
    });
    NUMBERS.get(word).copied().filter(|_| word.len() >= 3)
}

fn spelt(spelling: &str, text: &str) -> Option<(Date, usize)> {
    let (mut date, mut rest) = (Date::default(), text);
    date.is_day_first = matches!(spelling.as_bytes(), [_, b'-' | b'/', _, _, b'Y' | b'y'])
        .then(|| spelling.starts_with('D'));
    for symbol in spelling.chars() {
        let digits = rest.bytes().take(5).take_while(u8::is_ascii_digit).count();
        let mut number = |lengths: [usize; 2], range: std::ops::RangeInclusive<u16>| {
            let number = lengths.contains(&digits).then(|| rest[..digits].parse().ok())??;
            rest = &rest[digits..];
            range.contains(&number).then_some(number)
        };
        match symbol {
            'Y' => date.year = number([4, 4], 1500..=2199)?,
            'y' => date.year = 2000 + number([2, 2], 0..=99)?,
            'M' => date.month = number([1, 2], 1..=12)?,
            'D' => {
                date.day = number([1, 2], 1..=31)?;
                rest = ["st", "nd", "rd", "th", "er"]
                    .iter()
                    .find_map(|it| rest.strip_prefix(it))
                    .unwrap_or(rest);
            }
            'N' => {
                let (word, behind) =
                    rest.split_at(rest.bytes().take_while(u8::is_ascii_lowercase).count());
                (date.month, rest) = (month(word)?, behind);
            }
            '-' => rest = rest.strip_prefix(['-', '/', '.'])?,
            '_' => {
                let gaps = [" of ", " de ", " the ", "., ", ", ", ". ", " ", "-", "/"];
                rest = gaps.iter().find_map(|gap| rest.strip_prefix(gap))?;
            }
            '日' => rest = rest.trim_start_matches(' ').strip_prefix(['日', '号'])?,
            '年' | '月' => {
                rest = rest.trim_start_matches(' ').strip_prefix(symbol)?.trim_start_matches(' ')
            }
            _ => rest = rest.strip_prefix(symbol)?,
        }
    }
    // "March 12,450" is no date, nor is the start of 1.2.2024.7.
    let goes_on = |separators: &[char]| {
        rest.strip_prefix(separators)
            .is_some_and(|rest| rest.starts_with(|c: char| c.is_ascii_digit()))
    };
    let is_whole = date.year > 0 && date.day > 0;
    (!goes_on(if is_whole { &['.'] } else { &['.', ','] }))
        .then_some((date, text.len() - rest.len()))
}

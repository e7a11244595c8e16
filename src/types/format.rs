//! Values as people read them.

use super::Usage;

/// The text without control characters, which could move the cursor, rewrite earlier lines or
/// show a name backwards.
pub fn printable(text: &str) -> String {
    text.replace("\r\n", "\n")
        .replace(|c: char| c.is_control() && c != '\n' && c != '\t', "\u{fffd}")
        .replace(['\u{202d}', '\u{202e}'], "\u{fffd}")
}

/// "1 helper", "1,200 spans".
pub fn count(number: impl Into<u64>, noun: &str) -> String {
    let number = number.into();
    let mut digits = number.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    format!("{digits} {noun}{}", if number == 1 { "" } else { "s" })
}

pub fn tokens(usage: &Usage) -> String {
    match usage.total() {
        _ if usage.estimated_tokens > 0 => {
            format!("an estimated {}", count(usage.charged(), "token"))
        }
        Some(total) if usage.unreported_calls > 0 => format!("at least {}", count(total, "token")),
        Some(total) => count(total, "token"),
        None if usage.unreported_calls > 0 => "tokens unknown".into(),
        None => "no tokens".into(),
    }
}

/// "$0.0123", with "≥" where some calls have no price and "~" where it rests on estimates.
pub fn cost(usage: &Usage) -> String {
    let mark = match () {
        () if usage.unpriced_calls > 0 => "≥",
        () if usage.estimated_tokens > 0 => "~",
        () => "",
    };
    match usage.cost_usd {
        Some(usd @ 1.0..) => format!("{mark}${usd:.2}"),
        Some(usd) if usd > 0.0 && usd < 0.0001 && mark.is_empty() => "<$0.0001".into(),
        Some(usd) => format!("{mark}${usd:.4}"),
        None if usage.unpriced_calls > 0 => "unknown".into(),
        None => "none".into(),
    }
}

pub fn spending(usage: &Usage) -> String {
    format!("{}, cost {}", tokens(usage), cost(usage))
}

pub fn duration(milliseconds: Option<f64>) -> String {
    match milliseconds {
        None => "running".into(),
        Some(ms @ ..10.0) => format!("{ms:.1} ms"),
        Some(ms @ ..999.5) => format!("{ms:.0} ms"),
        Some(ms @ ..60_000.0) => format!("{:.1} s", ms / 1000.0),
        Some(ms) => format!("{} min {} s", ms as u64 / 60_000, ms as u64 / 1000 % 60),
    }
}

/// To the second.
pub fn time(at: &str) -> String {
    at[..19].replace('T', " ")
}

/// "main", "main follow-up" or "helper 2".
pub fn agent(helper: Option<u32>, follow_up: bool) -> String {
    match helper {
        Some(number) => format!("helper {number}"),
        None if follow_up => "main follow-up".into(),
        None => "main".into(),
    }
}

/// " (billing)", or nothing.
pub fn aside(name: &Option<String>) -> String {
    name.as_ref().map_or_default(|name| format!(" ({name})"))
}

/// Enough of an id to pass to another command.
pub fn short(id: impl ToString) -> String {
    let mut id = id.to_string();
    id.truncate(8);
    id
}

/// A word that a POSIX shell reads back as this text.
pub fn shell_word(text: &str) -> String {
    match text.chars().all(|c| c.is_alphanumeric() || "/._-,:".contains(c)) {
        true => text.into(),
        false => format!("'{}'", text.replace('\'', r"'\''")),
    }
}

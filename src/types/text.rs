//! Shortening and quoting text.

/// How the note begins that says that a text goes on.
pub const CUT_NOTE: &str = "[cut: ";
const LONGEST_WORD: usize = 20;

/// The first `limit` characters.
pub fn head(text: &str, limit: usize) -> &str {
    if text.len() <= limit {
        return text;
    }
    text.char_indices().nth(limit).map_or(text, |(end, _)| &text[..end])
}

/// The text on one line of at most `limit` characters, then an ellipsis if there was more.
pub fn summarise(text: &str, limit: usize) -> String {
    let text = text.trim();
    let start = head(text, limit);
    let mut line = start.split_whitespace().collect::<Vec<_>>().join(" ");
    if start.len() < text.len() {
        line.push('…');
    }
    line
}

/// The text cut to `limit` characters, with a closing note of how much is missing.
pub fn cap(mut text: String, limit: usize) -> String {
    let end = head(&text, limit).len();
    if end < text.len() {
        let missing = text[end..].chars().count();
        text.truncate(end);
        text.push_str(&format!("\n{CUT_NOTE}{missing} more characters]"));
    }
    text
}

/// The part of `text` around the bytes `start..end`, with up to `margin` bytes on each side.
pub fn around(text: &str, start: usize, end: usize, margin: usize) -> String {
    let (start, end) = (text.floor_char_boundary(start), text.ceil_char_boundary(end));
    let from = text.floor_char_boundary(start.saturating_sub(margin));
    let to = text.ceil_char_boundary(end.saturating_add(margin));
    // Half a figure would read as another one, so a cut moves inwards to a space that is near.
    let (before, after) = (&text[from..start.max(from)], &text[end.min(to)..to]);
    let head = before.find(' ').filter(|&at| from > 0 && at < LONGEST_WORD);
    let tail = after.rfind(' ').map(|at| after.len() - at);
    let tail = tail.filter(|&rest| to < text.len() && rest < LONGEST_WORD);
    let (from, to) = (from + head.map_or(0, |at| at + 1), to - tail.unwrap_or(0));
    let mark = |cut: bool| if cut { "…" } else { "" };
    format!("{}{}{}", mark(from > 0), &text[from..to], mark(to < text.len()))
}

/// The text as it would stand inside a JSON string.
pub fn inside_quotes(text: &str) -> String {
    let quoted = serde_json::Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

#[cfg(test)]
mod tests {
    #[test]
    fn an_excerpt_shows_no_half_of_a_figure() {
        let text = "was 148,213 then HIT and 48,213.5 now";
        assert_eq!(super::around(text, 17, 20, 12), "…then HIT and…");
        assert_eq!(super::around(text, 17, 20, 17), text);
        assert_eq!(super::around("退款总额是多少", 9, 12, 3), "…总额是…");
        assert_eq!(super::around("退款总额是多少", 10, 11, 3), "…总额是…");
    }
}

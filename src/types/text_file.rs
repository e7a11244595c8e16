//! A text file's encoding and line ends, which models do not see and changes keep.

use std::{borrow::Cow, time::Duration};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use similar::TextDiff;

pub const NOT_TEXT: &str = "is not UTF-8 text: it is binary, or must be saved as UTF-8";
/// After this long, a diff settles for a rougher answer.
pub const DIFF_TIME: Duration = Duration::from_secs(1);

pub struct TextFile<'a> {
    /// Without the byte-order mark.
    raw: Cow<'a, str>,
    /// The encoding that its byte-order mark names.
    marked: Option<&'static Encoding>,
}

/// A file's text, for one who will not write it back. `None` if it is not text.
pub fn read(content: &[u8]) -> Option<String> {
    Some(TextFile::decode(content)?.text().into_owned())
}

impl<'a> TextFile<'a> {
    pub fn decode(content: &'a [u8]) -> Option<Self> {
        let (raw, _, malformed) = UTF_8.decode(content);
        let marked = Encoding::for_bom(content).map(|(encoding, _)| encoding);
        (!malformed && !raw.contains('\0')).then_some(Self { raw, marked })
    }

    /// The text with `\n` line ends.
    pub fn text(&self) -> Cow<'_, str> {
        with_line_feeds(&self.raw)
    }

    /// `text`, saved as this file is.
    pub fn encode(&self, text: &str) -> Vec<u8> {
        let mark = self.marked.map_or("", |_| "\u{feff}");
        let text = mark.to_owned() + &self.with_line_ends(text.trim_start_matches('\u{feff}'));
        match self.marked {
            Some(marked) if marked == UTF_16LE => {
                text.encode_utf16().flat_map(u16::to_le_bytes).collect()
            }
            Some(marked) if marked == UTF_16BE => {
                text.encode_utf16().flat_map(u16::to_be_bytes).collect()
            }
            _ => text.into_bytes(),
        }
    }

    /// A line that stays or is changed keeps its end. A new one gets the file's commonest.
    fn with_line_ends(&self, text: &str) -> String {
        let ends = line_ends(&self.raw);
        let count = |kind: &&str| ends.iter().filter(|end| *end == kind).count();
        let usual = ["\r", "\r\n", "\n"].into_iter().max_by_key(count).expect("three above");
        if ends.is_empty() {
            return text.into();
        }
        let (before, after) = (self.text(), with_line_feeds(text));
        if count(&usual) == ends.len() {
            return after.replace('\n', usual);
        }
        let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&*before, &*after);
        let (lines, mut saved): (Vec<_>, _) =
            (after.split_inclusive('\n').collect(), String::new());
        for operation in diff.ops() {
            let mut ends = operation.old_range().filter_map(|index| ends.get(index));
            saved.extend(
                lines[operation.new_range()]
                    .iter()
                    .map(|line| line.replace('\n', ends.next().unwrap_or(&usual))),
            );
        }
        saved
    }
}

/// The hunks of a unified diff.
pub fn diff(old: &[u8], new: &[u8]) -> String {
    let shown = |content: &[u8]| match TextFile::decode(content) {
        Some(file) => file.text().into_owned(),
        None => format!(
            "[{} bytes that are not text, {:.8}]\n",
            content.len(),
            blake3::hash(content).to_hex()
        ),
    };
    let (before, after) = (shown(old), shown(new));
    if before == after && old != new {
        return "[only its line ends or its encoding differ]\n".into();
    }
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_lines(&before, &after);
    diff.unified_diff().missing_newline_hint(false).to_string()
}

pub fn with_line_feeds(text: &str) -> Cow<'_, str> {
    match text.contains('\r') {
        true => text.replace("\r\n", "\n").replace('\r', "\n").into(),
        false => text.into(),
    }
}

fn line_ends(text: &str) -> Vec<&'static str> {
    let ends = text.match_indices(['\r', '\n']).filter_map(|(at, end)| match end {
        "\r" if text[at..].starts_with("\r\n") => Some("\r\n"),
        "\r" => Some("\r"),
        _ => (!text[..at].ends_with('\r')).then_some("\n"),
    });
    ends.collect()
}

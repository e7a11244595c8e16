//! A text file's encoding and line ends, which models do not see and changes keep.

use std::{borrow::Cow, time::Duration};

use encoding_rs::{Encoding, UTF_8, UTF_16BE, UTF_16LE};
use similar::{ChangeTag, TextDiff};

pub const NOT_TEXT: &str = "is not UTF-8 text: it is binary, or must be saved as UTF-8";
/// After this long, a diff settles for a rougher answer.
pub const DIFF_TIME: Duration = Duration::from_secs(1);

pub struct TextFile<'a> {
    /// Without the byte-order mark.
    raw: Cow<'a, str>,
    /// The encoding that its byte-order mark names.
    marked: Option<&'static Encoding>,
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

    /// A line that stays keeps its end. A new one gets the file's commonest.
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
        let lines = diff.iter_all_changes().filter(|line| line.tag() != ChangeTag::Delete);
        let end = |old: Option<usize>| old.and_then(|index| ends.get(index)).unwrap_or(&usual);
        lines.map(|line| line.value().replace('\n', end(line.old_index()))).collect()
    }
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

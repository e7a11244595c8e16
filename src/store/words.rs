//! Words for the full-text index. SQLite splits text at spaces, so scripts that have none are
//! indexed by each character and each pair of neighbours. Its trigrams would miss most Chinese
//! words, which have two characters.

use std::sync::LazyLock;

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

/// Of a query. More would only slow it.
const MOST_TERMS: usize = 64;

static UNSPACED: LazyLock<Regex> = LazyLock::new(|| {
    let scripts =
        ["Han", "Hiragana", "Katakana", "Hangul", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"];
    let scripts: String = scripts.map(|script| format!(r"\p{{scx={script}}}")).concat();
    Regex::new(&format!(r"[[{scripts}]&&[\pL\pM\pN]]+")).expect("a valid pattern")
});

/// The text as the index takes it.
pub fn spaced(text: &str) -> String {
    respace(text, true)
}

/// What to look for, in lower case. None holds a quote.
pub fn terms(query: &str) -> Vec<String> {
    let mut terms: Vec<String> = Vec::new();
    for term in respace(query, false)
        .to_lowercase()
        .split(|c: char| c.is_whitespace() || c.is_control() || c == '"')
    {
        let term = term.trim_matches(|c: char| {
            !c.is_alphanumeric() && !UNSPACED.is_match(c.encode_utf8(&mut [0; 4]))
        });
        if !term.is_empty() && terms.len() < MOST_TERMS && terms.iter().all(|known| known != term) {
            terms.push(term.into());
        }
    }
    terms
}

fn respace(text: &str, with_singles: bool) -> String {
    if text.is_ascii() {
        return text.into();
    }
    let split = |run: &Captures<'_>| {
        let characters: Vec<char> = run[0].chars().collect();
        let singles = characters.chunks(1).filter(|_| with_singles || characters.len() == 1);
        let words = singles.chain(characters.windows(2));
        words.flat_map(|word| word.iter().chain(&[' '])).fold(String::from(" "), |mut all, c| {
            all.push(*c);
            all
        })
    };
    UNSPACED.replace_all(&text.nfkc().collect::<String>(), split).into()
}

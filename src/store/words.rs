//! Words for the full-text index. SQLite splits text at spaces, so scripts that have none are
//! indexed by each character and each pair of neighbours. Its trigrams would miss most Chinese
//! words, which have two characters.

use std::{collections::HashSet, sync::LazyLock};

use regex::{Captures, Regex};
use unicode_normalization::UnicodeNormalization;

/// Of a query. More would only slow it.
const MOST_TERMS: usize = 64;
/// Left out of a query that has other words. In a few notes they are rare enough to be ranked high.
const COMMON: &str = "a about an and are as at be by did do does for from how i in is it much my of on or \
                      our s that the this to was we were what when where which who why with 的 了 是 吗";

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

/// What to look for, in lower case. None holds a quote. `loosely` takes single characters too.
pub fn terms(query: &str, loosely: bool) -> Vec<String> {
    // A figure such as 48,213 stays whole.
    static WORD: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r"(\d[.,:-]\d|[\pL\pM\pN])+").expect("a valid pattern"));
    let query = respace(query, loosely).to_lowercase();
    let mut seen = HashSet::new();
    let words = WORD.find_iter(&query).map(|word| word.as_str()).filter(|word| seen.insert(*word));
    let (common, telling): (Vec<_>, Vec<_>) =
        words.partition(|word| COMMON.split(' ').any(|it| it == *word));
    let terms = if telling.is_empty() { common } else { telling };
    terms.into_iter().take(MOST_TERMS).map(String::from).collect()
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

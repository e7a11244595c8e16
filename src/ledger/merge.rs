//! A three-way merge of lines. Unlike git's, it takes changes to neighbouring lines, since helpers
//! often add one line each to the same list.

use std::ops::Range;

use similar::{DiffTag, TextDiff};

use crate::types::text_file::DIFF_TIME;

/// Lines of the base, and those that take their place.
#[derive(PartialEq)]
struct Hunk<'a> {
    base: Range<usize>,
    lines: Vec<&'a str>,
}

/// `base` with the changes of both `ours` and `theirs`, or the line of `ours` where they collide.
pub fn merge(base: &str, ours: &str, theirs: &str) -> Result<String, usize> {
    // A missing last line end is merged by itself, or adding a line would change the one before.
    let is_open = |text: &str| !text.is_empty() && !text.ends_with('\n');
    let ends_open = is_open(if is_open(ours) == is_open(base) { theirs } else { ours });
    let [base, ours, theirs] = [base, ours, theirs].map(|text| text.lines().collect::<Vec<_>>());
    let (own, other) = (hunks(&base, &ours), hunks(&base, &theirs));
    let mut all: Vec<_> = own.iter().map(|(hunk, _)| hunk).collect();
    for (hunk, _) in &other {
        match own.iter().find(|(own, _)| collide(&own.base, &hunk.base)) {
            // Both took these lines out, unless `ours` only moved them.
            Some((same, _)) if same == hunk => {
                let is_moved = |line: &&str| {
                    !line.trim().is_empty()
                        && base[hunk.base.clone()].contains(line)
                        && !hunk.lines.contains(line)
                };
                let moved = own
                    .iter()
                    .find_map(|(own, at)| Some(at + own.lines.iter().position(is_moved)?));
                moved.map_or(Ok(()), |line| Err(line + 1))?
            }
            Some((_, line)) => return Err(line + 1),
            None => all.push(hunk),
        }
    }
    all.sort_by_key(|hunk| (hunk.base.start, hunk.base.end));
    let (mut merged, mut next) = (Vec::new(), 0);
    for hunk in all {
        merged.extend(&base[next..hunk.base.start]);
        merged.extend(&hunk.lines);
        next = hunk.base.end;
    }
    merged.extend(&base[next..]);
    let text: String = merged.into_iter().flat_map(|line: &str| [line, "\n"]).collect();
    Ok(text.strip_suffix('\n').filter(|_| ends_open).unwrap_or(&text).into())
}

/// Each with the index of its first line in `changed`.
fn hunks<'a>(base: &[&'a str], changed: &[&'a str]) -> Vec<(Hunk<'a>, usize)> {
    let diff = TextDiff::configure().timeout(DIFF_TIME).diff_slices(base, changed);
    let (mut hunks, mut at): (Vec<(Hunk<'a>, usize)>, _) = (Vec::new(), (0, 0));
    for operation in diff.ops() {
        let (old, new) =
            (at.0..at.0 + operation.old_range().len(), at.1..at.1 + operation.new_range().len());
        at = (old.end, new.end);
        match hunks.last_mut() {
            _ if operation.tag() == DiffTag::Equal => {}
            Some((last, _)) if last.base.end == old.start => {
                last.base.end = old.end;
                last.lines.extend(&changed[new]);
            }
            _ => hunks.push((Hunk { base: old, lines: changed[new.clone()].into() }, new.start)),
        }
    }
    hunks
}

fn collide(left: &Range<usize>, right: &Range<usize>) -> bool {
    left == right || (left.start < right.end && right.start < left.end)
}

#[cfg(test)]
mod tests {
    #[test]
    fn changes_to_different_lines_merge_and_those_to_one_line_do_not() {
        for (base, ours, theirs, expected) in [
            ("x\na\n", "x\na\nb\n", "x\n", Ok("x\nb\n")),
            ("x\na", "x\na\nb", "x", Ok("x\nb")),
            ("x\na\n", "x\na\nb\n", "x", Ok("x\nb")),
            ("a\nb\nc\n", "A\nb\nC\n", "a\nB\nc\n", Ok("A\nB\nC\n")),
            ("a\nb\nc\n", "a\nB\nc\nd\n", "a\nB\nc\n", Ok("a\nB\nc\nd\n")),
            ("a\nb\n", "new\na\nours\n", "a\ntheirs\n", Err(3)),
            ("a\nb\nc\n", "a\nb\ninside\nc\n", "a\n", Err(3)),
            ("b\nc\na\n", "a\nb\nc\n", "b\nc\n", Err(1)),
            ("a\n", "a\nours\n", "a\ntheirs\n", Err(2)),
        ] {
            assert_eq!(super::merge(base, ours, theirs), expected.map(String::from), "{ours:?}");
        }
    }
}

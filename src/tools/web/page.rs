//! A web page as Markdown.

use std::{io, thread};

use htmd::{
    Element, HtmlToMarkdown,
    element_handler::{HandlerResult, Handlers},
    node::Node,
    options::{NestingDepthLimit, Options},
};
use url::Url;

use crate::tools::ToolError;

/// Parsing takes time with the square of the nesting, and cannot be stopped once it has begun.
const MOST_TAGS: usize = 100_000;
/// Converting recurses, and so gets a stack of its own.
const DEEPEST: usize = 1000;
const STACK: usize = 64 << 20;
/// Of the columns that one cell spans.
const WIDEST: usize = 100;
const UNREAD: [&str; 7] = ["script", "style", "template", "svg", "nav", "iframe", "select"];

/// The Markdown, with links made absolute, and whether the end of the page is left out.
pub fn markdown(html: &str, url: Url) -> Result<(String, bool), ToolError> {
    let end = html.match_indices('<').nth(MOST_TAGS).map_or(html.len(), |(at, _)| at);
    let text = thread::scope(|scope| {
        let converting = thread::Builder::new()
            .stack_size(STACK)
            .spawn_scoped(scope, || convert(&html[..end], url))?;
        converting.join().map_err(|_| io::ErrorKind::InvalidData)?
    });
    text.map(|text| (text, end < html.len()))
        .map_err(|error| ToolError::Failed(format!("cannot read the page: {error}")))
}

fn convert(html: &str, url: Url) -> io::Result<String> {
    let tree = HtmlToMarkdown::builder().scripting_enabled(false).build().html_to_tree(html)?;
    let base = tree
        .root()
        .find(|node| is(node, &["base"]))
        .and_then(|base| url.join(&base.attr("href")?).ok());
    let base = base.unwrap_or(url);
    let link = move |handlers: &dyn Handlers, element: &Element| {
        let words = handlers.walk_children_content(element.node, element.context);
        let target = element.node.attr("href").filter(|href| !href.starts_with('#'));
        let target = target.and_then(|href| base.join(&href).ok());
        Some(match target.filter(|url| ["http", "https", "mailto"].contains(&url.scheme())) {
            Some(url) if !words.trim().is_empty() => {
                let (before, after) = words.split_once(words.trim()).unwrap_or_default();
                format!("{before}[{}]({url}){after}", words.trim()).into()
            }
            _ => words.into(),
        })
    };
    let image =
        |_: &dyn Handlers, element: &Element| element.node.attr("alt").map(|alt| (*alt).into());
    // Unmarked, ten cubed would read as 103, and a price that is struck out as the price.
    let marked = |before: &'static str, after: &'static str| {
        move |handlers: &dyn Handlers, element: &Element| {
            Some(
                format!(
                    "{before}{}{after}",
                    handlers.walk_children_content(element.node, element.context)
                )
                .into(),
            )
        }
    };
    let options =
        Options { nesting_depth_limit: NestingDepthLimit::Error(DEEPEST), ..Options::default() };
    HtmlToMarkdown::builder()
        .options(options)
        .scripting_enabled(false)
        .skip_tags(UNREAD.into())
        .add_handler(vec!["a"], link)
        .add_handler(vec!["img"], image)
        .add_handler(vec!["sup"], marked("^(", ")"))
        .add_handler(vec!["sub"], marked("_(", ")"))
        .add_handler(vec!["del", "s", "strike"], marked("~~", "~~"))
        .add_handler(vec!["table"], table)
        .build()
        .convert(&tree)
}

/// The converter's own tables lose headings of rows and cells that span, which puts figures in
/// the wrong column. Here a cell that spans rows is repeated in each.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let content = |node: &Node<'_>| handlers.walk_children_content(node, element.context);
    let line = |node: &Node<'_>| {
        content(node).split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|")
    };
    let (captions, sections): (Vec<_>, Vec<_>) =
        children(element.node).partition(|node| is(node, &["caption"]));
    // Each row's cells, and how many rows its section has from there on.
    let mut rows: Vec<(Vec<_>, usize)> = Vec::new();
    for section in &sections {
        let own: Vec<_> = children(section).filter(|row| is(row, &["tr"])).collect();
        let cells =
            own.iter().map(|row| children(row).filter(|cell| is(cell, &["td", "th"])).collect());
        rows.extend(cells.zip((1..=own.len()).rev()));
    }
    let mut text: String =
        captions.iter().map(|caption| format!("\n\n{}", line(caption))).collect();
    // One that holds another lays out the page.
    if sections.iter().any(|section| section.find(|node| is(node, &["table"])).is_some()) {
        text.extend(
            rows.iter()
                .flat_map(|(cells, _)| cells)
                .map(|cell| format!("\n\n{}", content(cell).trim())),
        );
        return Some((text + "\n\n").into());
    }

    // For each column: its text, and for how many more rows.
    let mut columns: Vec<(String, usize)> = Vec::new();
    text.push('\n');
    for (index, (row, left)) in rows.iter().enumerate() {
        let mut at = 0;
        for cell in row {
            let span = |name: &str| {
                cell.attr(name).and_then(|it| it.trim().parse().ok()).unwrap_or(1_usize)
            };
            // No cell reaches past its section, and a height of 0 reaches just that far.
            let height = Some(span("rowspan")).filter(|rows| *rows > 0).unwrap_or(*left).min(*left);
            at += columns.iter().skip(at).take_while(|(_, rows)| *rows > 0).count();
            let (end, words) = (at + span("colspan").clamp(1, WIDEST), line(cell));
            columns.resize(columns.len().max(end), Default::default());
            // A heading holds for each of its columns, but a figure must not be counted twice.
            let rest = if is(cell, &["th"]) { words.clone() } else { String::new() };
            columns[at..end].fill((rest, height));
            (columns[at].0, at) = (words, end);
        }
        let used = columns.iter().rposition(|(_, rows)| *rows > 0).map_or(0, |last| last + 1);
        text.push_str("\n|");
        for (words, rows) in &mut columns[..used] {
            text += &format!(" {} |", if *rows > 0 { words } else { "" });
            *rows = rows.saturating_sub(1);
        }
        if index == 0 && row.iter().all(|cell| is(cell, &["th"])) {
            text += &format!("\n|{}", " - |".repeat(used));
        }
    }
    Some((text + "\n\n").into())
}

fn is(node: &Node<'_>, tags: &[&str]) -> bool {
    node.tag_name().is_some_and(|tag| tags.contains(&tag))
}

fn children<'a>(node: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    std::iter::successors(node.first_child(), Node::next_sibling)
}

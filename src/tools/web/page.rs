//! A web page as Markdown.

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
/// Converting recurses, on a stack of 2 MiB.
const DEEPEST: usize = 200;
const UNREAD: [&str; 8] =
    ["script", "style", "template", "svg", "nav", "iframe", "select", "button"];

/// The Markdown, with links made absolute, and whether the end of the page is left out.
pub fn markdown(html: &str, base: Url) -> Result<(String, bool), ToolError> {
    let end = html.match_indices('<').nth(MOST_TAGS).map_or(html.len(), |(at, _)| at);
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
    let options = Options {
        pad_table_cells: false,
        nesting_depth_limit: NestingDepthLimit::Error(DEEPEST),
        ..Options::default()
    };
    let converter = HtmlToMarkdown::builder()
        .options(options)
        .scripting_enabled(false)
        .skip_tags(UNREAD.into())
        .add_handler(vec!["a"], link)
        .add_handler(vec!["img"], image)
        .add_handler(vec!["table"], table)
        .build();
    match converter.convert(&html[..end]) {
        Ok(text) => Ok((text, end < html.len())),
        Err(error) => Err(ToolError::Failed(format!("cannot read the page: {error}"))),
    }
}

/// The converter makes paragraphs of a table without headings, and a figure loses its column.
fn table(handlers: &dyn Handlers, element: &Element) -> Option<HandlerResult> {
    let is =
        |node: &Node<'_>, tags: &[&str]| node.tag_name().is_some_and(|tag| tags.contains(&tag));
    let sections = children(element.node).collect::<Vec<_>>();
    // One that holds another lays out the page.
    if sections.iter().any(|section| section.find(|node| is(node, &["th", "table"])).is_some()) {
        return handlers.fallback(element);
    }
    let mut text = String::from("\n\n");
    for row in sections.iter().flat_map(children) {
        let cells = children(&row).filter(|cell| is(cell, &["td"])).map(|cell| {
            let words = handlers.walk_children_content(&cell, element.context);
            let width = cell.attr("colspan").and_then(|span| span.parse().ok()).unwrap_or(1_usize);
            let words = words.split_whitespace().collect::<Vec<_>>().join(" ").replace('|', "\\|");
            format!(" {words} |{}", "  |".repeat(width.clamp(1, 100) - 1))
        });
        match cells.collect::<String>() {
            cells if !cells.is_empty() => text += &format!("|{cells}\n"),
            _ => text.extend(
                row.text()
                    .iter()
                    .map(|caption| caption.trim())
                    .filter(|it| !it.is_empty())
                    .map(|it| format!("{it}\n")),
            ),
        }
    }
    Some((text + "\n").into())
}

fn children<'a>(node: &Node<'a>) -> impl Iterator<Item = Node<'a>> + use<'a> {
    std::iter::successors(node.first_child(), Node::next_sibling)
}

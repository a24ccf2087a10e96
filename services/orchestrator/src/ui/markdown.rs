//! Markdown that agents and users wrote, as HTML that can neither run nor load anything.

use maud::{Markup, PreEscaped, html};
use pulldown_cmark::{Alignment, Event, HeadingLevel, Options, Parser, Tag, TagEnd};

pub(super) fn render(text: &str) -> Markup {
    let mut open_links = Vec::new();
    let options =
        Options::ENABLE_TABLES | Options::ENABLE_STRIKETHROUGH | Options::ENABLE_TASKLISTS;
    let events = Parser::new_ext(text, options).filter_map(|event| {
        Some(match event {
            Event::Html(source) | Event::InlineHtml(source) => Event::Text(source),
            Event::Start(Tag::HtmlBlock) => Event::Start(Tag::Paragraph),
            Event::End(TagEnd::HtmlBlock) => Event::End(TagEnd::Paragraph),
            // An image becomes a link: merely loading it could carry data away in its address.
            Event::Start(
                Tag::Link { link_type, dest_url, title, id }
                | Tag::Image { link_type, dest_url, title, id },
            ) => {
                let is_kept = is_web_address(&dest_url) && !open_links.contains(&true);
                open_links.push(is_kept);
                is_kept.then_some(Event::Start(Tag::Link { link_type, dest_url, title, id }))?
            }
            Event::End(TagEnd::Link | TagEnd::Image) => {
                open_links.pop()?.then_some(Event::End(TagEnd::Link))?
            }
            // Alignment would be an inline style, which the content policy forbids.
            Event::Start(Tag::Table(columns)) => {
                Event::Start(Tag::Table(vec![Alignment::None; columns.len()]))
            }
            Event::Start(Tag::Heading { level, id, classes, attrs }) => {
                Event::Start(Tag::Heading { level: below_the_page(level), id, classes, attrs })
            }
            Event::End(TagEnd::Heading(level)) => {
                Event::End(TagEnd::Heading(below_the_page(level)))
            }
            Event::SoftBreak => Event::HardBreak,
            other => other,
        })
    });
    let mut rendered = String::new();
    pulldown_cmark::html::push_html(&mut rendered, events);
    html! { div.prose { (PreEscaped(rendered)) } }
}

pub(super) fn is_web_address(address: &str) -> bool {
    http_kit::http_url(address).is_ok()
}

/// The page's own headings take the first two levels.
fn below_the_page(level: HeadingLevel) -> HeadingLevel {
    HeadingLevel::try_from(level as usize + 2).unwrap_or(HeadingLevel::H6)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn formatting_is_kept_and_whatever_could_run_or_load_is_not() {
        let cases = [
            ("# A\n**b**\nc", "<h3>A</h3>\n<p><strong>b</strong><br />\nc</p>\n"),
            ("<script>go()</script>", "<p>&lt;script&gt;go()&lt;/script&gt;</p>\n"),
            ("a <img src=x> b", "<p>a &lt;img src=x&gt; b</p>\n"),
            (
                "[a](https://a.test/?x=1&y=\"2)",
                "<p><a href=\"https://a.test/?x=1&amp;y=%222\">a</a></p>\n",
            ),
            ("[a](javascript:go()) [b](JaVa&#x53;cript:go())", "<p>a b</p>\n"),
            (
                "[a](data:text/html,x) [b](/ui/jobs) <javascript:go()>",
                "<p>a b javascript:go()</p>\n",
            ),
            ("![plot](https://a.test/p.png)", "<p><a href=\"https://a.test/p.png\">plot</a></p>\n"),
            (
                "[![a](https://a.test/p)](https://b.test)",
                "<p><a href=\"https://b.test\">a</a></p>\n",
            ),
            (
                "```\"><b>\nx\n```",
                "<pre><code class=\"language-&quot;&gt;&lt;b&gt;\">x\n</code></pre>\n",
            ),
        ];
        for (text, expected) in cases {
            assert_eq!(render(text).0, format!("<div class=\"prose\">{expected}</div>"));
        }
        assert!(!render("a|b\n:-:|-:\n1|2").0.contains("style"));
    }
}

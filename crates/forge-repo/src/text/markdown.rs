//! The structure of a markdown body: its prose lines, its first paragraph and its passages.

use std::ops::Range;

use pulldown_cmark::{Event, Options, Parser, Tag, TagEnd};

/// About 300 tokens: enough to answer from, and small enough to return ten of.
const MAX_PASSAGE_BYTES: usize = 1200;

/// A piece of a text that stands under one heading.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Passage<'a> {
    /// The nearest heading above, or nothing.
    pub heading: &'a str,
    pub text: &'a str,
}

/// Cuts markdown into passages of at most 1,200 bytes: at headings, else between paragraphs,
/// lines, sentences or words. Only white space is left out.
pub fn passages(markdown: &str) -> Vec<Passage<'_>> {
    let passage =
        |span: Span| Passage { heading: &markdown[span.heading], text: &markdown[span.text] };
    spans(markdown).into_iter().map(passage).collect()
}

/// A [`Passage`], as offsets.
pub(crate) struct Span {
    pub(crate) heading: Range<usize>,
    pub(crate) text: Range<usize>,
}

pub(crate) fn spans(markdown: &str) -> Vec<Span> {
    let mut spans = Vec::new();
    let mut section = Span { heading: 0..0, text: 0..0 };
    let mut last_heading_end = 0;
    let mut events = Parser::new(markdown).into_offset_iter();
    while let Some((event, range)) = events.next() {
        if !matches!(event, Event::Start(Tag::Heading { .. })) {
            continue;
        }
        // A heading with nothing under it opens the next passage.
        if markdown.get(last_heading_end..range.start).is_some_and(|text| !text.trim().is_empty()) {
            section.text.end = range.start;
            cut(markdown, &section, &mut spans);
            section.text.start = range.start;
        }
        last_heading_end = range.end;
        section.heading = (events.by_ref())
            .take_while(|(event, _)| !matches!(event, Event::End(TagEnd::Heading(_))))
            .map(|(_, range)| range)
            .reduce(|whole, part| whole.start..whole.end.max(part.end))
            .map_or(0..0, |title| {
                title.start..title.end.min(markdown.floor_char_boundary(title.start + 200))
            });
    }
    section.text.end = markdown.len();
    cut(markdown, &section, &mut spans);
    spans
}

fn cut(markdown: &str, section: &Span, spans: &mut Vec<Span>) {
    let whole = markdown[section.text.clone()].trim_end();
    let mut rest = whole.trim_start();
    while !rest.is_empty() {
        let mut length = rest.floor_char_boundary(MAX_PASSAGE_BYTES);
        if length < rest.len() {
            let late_break = |mark: &&str| {
                let at = rest[..length].rfind(mark).filter(|&at| at > MAX_PASSAGE_BYTES / 3)?;
                Some(at + mark.len())
            };
            length = ["\n\n", "\n", ". ", " "].iter().find_map(late_break).unwrap_or(length);
        }
        let start = section.text.start + whole.len() - rest.len();
        let text = start..start + rest[..length].trim_end().len();
        spans.push(Span { heading: section.heading.clone(), text });
        rest = rest[length..].trim_start();
    }
}

/// The first paragraph that has words, as plain text on one line. Badges and images do not count.
pub(crate) fn first_paragraph(markdown: &str) -> Option<String> {
    let mut events = Parser::new_ext(markdown, Options::ENABLE_TABLES);
    loop {
        events.find(|event| matches!(event, Event::Start(Tag::Paragraph)))?;
        let mut text = String::new();
        let mut in_image = false;
        for event in events.by_ref() {
            match event {
                Event::End(TagEnd::Paragraph) => break,
                Event::Start(Tag::Image { .. }) => in_image = true,
                Event::End(TagEnd::Image) => in_image = false,
                Event::Text(part) | Event::Code(part) if !in_image => text.push_str(&part),
                Event::SoftBreak | Event::HardBreak => text.push(' '),
                _ => {}
            }
        }
        if text.contains(char::is_alphanumeric) {
            return Some(text.trim().to_owned());
        }
    }
}

/// Each line, with its ending, and the offset at which it starts.
pub(crate) fn lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    text.split_inclusive('\n').scan(0, |next, line| {
        let start = std::mem::replace(next, *next + line.len());
        Some((start, line))
    })
}

/// The [`lines`] that are outside code fences.
///
/// A CommonMark parser would miss a fence directly under a tag such as `<example>`, which is how
/// prompts are often written.
pub(crate) fn prose_lines(text: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut open_fence: Option<&str> = None;
    lines(text).filter(move |(_, line)| {
        let line = without_markers(line);
        let mark = if line.starts_with('~') { '~' } else { '`' };
        let (fence, info) = line.split_at(line.len() - line.trim_start_matches(mark).len());
        match open_fence {
            Some(opening) if fence.starts_with(opening) && info.trim().is_empty() => {
                open_fence = None;
            }
            Some(_) => {}
            None if fence.len() >= 3 && !info.contains('`') => open_fence = Some(fence),
            None => return true,
        }
        false
    })
}

/// A line without the indentation, quote marks and list bullets that open it.
pub(super) fn without_markers(mut line: &str) -> &str {
    loop {
        line = line.trim_start_matches([' ', '\t', '\u{a0}', '>']);
        let after_number = line.trim_start_matches(|c: char| c.is_ascii_digit());
        let after_bullet = if after_number.len() < line.len() {
            after_number.strip_prefix(['.', ')'])
        } else {
            line.strip_prefix(['-', '*', '+', '•'])
        };
        match after_bullet {
            Some(rest) if rest.starts_with(char::is_whitespace) => line = rest,
            _ => return line,
        }
    }
}

/// The path that the inside of an HTML comment names, if the comment is an include directive.
pub(crate) fn included_path(comment: &str) -> Option<&str> {
    let (word, path) = comment.split_once(':')?;
    word.trim().eq_ignore_ascii_case("include").then(|| path.trim().trim_matches(['"', '\'', '`']))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn passages_break_at_headings_but_not_in_code() {
        let text = "Intro\n\n# Title\n## One `x`\nA\n```\n# code\n```\n\nTwo\n---\nB\n";
        let found: Vec<_> = passages(text).iter().map(|it| (it.heading, it.text)).collect();
        let one = ("One `x`", "# Title\n## One `x`\nA\n```\n# code\n```");
        assert_eq!(found, [("", "Intro"), one, ("Two", "Two\n---\nB")]);
    }

    #[test]
    fn passages_are_bounded_and_lose_nothing() {
        let pieces =
            ["# ", "\n", "\n\n", "é", "語語語", " ", "word. ", "```", "> ", "- ", "---", "*"];
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let text: String = (0..40)
                .map(|_| {
                    random.choice(pieces).unwrap().repeat(random.choice([1, 1, 1, 300]).unwrap())
                })
                .collect();
            let passages = passages(&text);
            assert!(passages.iter().all(|it| (1..=MAX_PASSAGE_BYTES).contains(&it.text.len())));
            let kept: String = passages.iter().flat_map(|it| it.text.split_whitespace()).collect();
            assert_eq!(kept, text.split_whitespace().collect::<String>());
        }
    }

    #[test]
    fn the_first_paragraph_skips_titles_badges_and_comments() {
        let text = "# T\n\n[![ci](a.svg)](b)\n\n<!-- x -->\n\nSells **good**\n`things`.\n\nMore.";
        assert_eq!(first_paragraph(text).unwrap(), "Sells good things.");
        assert_eq!(first_paragraph("# Only a title"), None);
    }
}

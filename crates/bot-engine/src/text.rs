//! Shortening text, and picking structure out of what a model wrote.

use std::borrow::Cow;

use serde_json::Value;

/// How many openers are tried in search of JSON, which keeps the search linear.
const MAX_JSON_TRIES: usize = 16;

/// Keeps the two ends of a text that is over `limit` bytes, and says how much lay between them.
pub(crate) fn elide(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = text.floor_char_boundary(limit - limit / 4);
    let tail = text.ceil_char_boundary(text.len() - limit / 4);
    format!("{}\n[{} bytes left out]\n{}", &text[..head], tail - head, &text[tail..]).into()
}

/// Splits `text` around the first `Label:` that opens a line, in any case and with any emphasis.
pub(crate) fn labelled<'a>(text: &'a str, label: &str) -> Option<(&'a str, &'a str)> {
    let line_starts = [0].into_iter().chain(text.match_indices('\n').map(|(at, _)| at + 1));
    line_starts.into_iter().find_map(|at| {
        let line = text[at..].trim_start_matches([' ', '*', '#']);
        let (start, rest) = line.split_at_checked(label.len())?;
        let rest = rest.trim_start_matches([' ', '*']).strip_prefix(':')?;
        let rest = rest.strip_prefix("**").unwrap_or(rest);
        start.eq_ignore_ascii_case(label).then_some((&text[..at], rest))
    })
}

/// The first JSON value in `text` that begins with `opener`, and the text before it.
pub(crate) fn first_json(text: &str, opener: char) -> Option<(&str, Value)> {
    text.match_indices(opener).take(MAX_JSON_TRIES).find_map(|(at, _)| {
        let value = serde_json::Deserializer::from_str(&text[at..]).into_iter().next()?.ok()?;
        Some((&text[..at], value))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn eliding_keeps_both_ends_and_whole_characters() {
        assert_eq!(elide("short", 5), "short");
        assert_eq!(elide("aéééééééz", 8), "aéé\n[10 bytes left out]\nz");
    }
}

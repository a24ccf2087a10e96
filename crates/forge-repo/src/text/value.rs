//! The value of one frontmatter key: YAML where it is YAML, and otherwise what its author meant.

use serde_json::{Number, Value};

/// Reads the rest of a key's line and the lines that continue it. A fault, if there is one,
/// completes the sentence "the value of `key` …".
pub(super) fn read(first: &str, rest: &[&str]) -> (Value, Option<String>) {
    let opens_block = first.starts_with('#') || first.is_empty();
    if !opens_block && !first.starts_with(['"', '\'', '[', '{', '|', '>']) {
        return (plain(&join(without_comment(first), rest)), None);
    }
    match yaml(first, rest) {
        Some(value) => (value, None),
        None if opens_block => loose_block(rest),
        None if first.trim_end_matches(['-', '+']).len() == 1 && closer(first).is_none() => {
            (join("", rest).into(), None)
        }
        None => loose_inline(&join(without_comment(first), rest)),
    }
}

/// The lines as one, the way YAML folds them.
pub(super) fn join(first: &str, rest: &[&str]) -> String {
    let lines = std::iter::once(first).chain(rest.iter().copied()).map(str::trim);
    lines.filter(|line| !line.is_empty() && !line.starts_with("# ")).collect::<Vec<_>>().join(" ")
}

/// The character that would close the quote or bracket with which `text` opens.
pub(super) fn closer(text: &str) -> Option<char> {
    match text.chars().next()? {
        '[' => Some(']'),
        '{' => Some('}'),
        quote @ ('"' | '\'') => Some(quote),
        _ => None,
    }
}

fn yaml(first: &str, rest: &[&str]) -> Option<Value> {
    let mut source = format!("value: {first}\n");
    for line in rest {
        source.extend([" ", line, "\n"]);
    }
    let options = serde_saphyr::options! { strict_booleans: true, with_snippet: false };
    let mut parsed: Value = serde_saphyr::from_str_with_options(&source, options).ok()?;
    parsed.get_mut("value").map(Value::take)
}

/// Unlike YAML, a comment needs a space after its `#`, so that "issue #12" keeps its number.
fn without_comment(text: &str) -> &str {
    let mut marks = text.match_indices("# ").map(|(at, _)| &text[..at]);
    marks.find(|before| before.ends_with([' ', '\t'])).map_or(text, str::trim_end)
}

fn plain(text: &str) -> Value {
    match text {
        "" | "~" | "null" => Value::Null,
        "true" | "True" | "TRUE" => true.into(),
        "false" | "False" | "FALSE" => false.into(),
        // A version such as 1.10 would not survive as a number.
        _ => match text.parse::<Number>() {
            Ok(number) if number.to_string() == text => number.into(),
            _ => text.into(),
        },
    }
}

fn loose_block(lines: &[&str]) -> (Value, Option<String>) {
    let content = lines.iter().map(|line| line.trim());
    let items: Option<Vec<Value>> = content
        .filter(|line| !line.is_empty() && !line.starts_with('#'))
        .map(|line| line.strip_prefix("- ").map(item))
        .collect();
    match items {
        Some(items) => (items.into(), None),
        None => {
            let fault =
                "is not valid YAML, so it is read as text; check its indentation and quotes";
            (join("", lines).into(), Some(fault.into()))
        }
    }
}

fn loose_inline(text: &str) -> (Value, Option<String>) {
    let Some(closer) = closer(text) else {
        return (text.into(), None);
    };
    if !text[1..].contains(closer) {
        return (text.into(), Some(format!("lacks its closing {closer}")));
    }
    let value = match (closer, text[1..].strip_suffix(closer)) {
        (']', Some(list)) if !list.contains(['[', ']']) => list.split(',').map(item).collect(),
        ('"' | '\'', Some(quoted)) => quoted.into(),
        _ => text.into(),
    };
    (value, None)
}

fn item(text: &str) -> Value {
    plain(without_comment(text.trim()).trim_matches(['"', '\'']))
}

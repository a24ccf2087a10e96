//! Text for a terminal. What users and agents wrote can neither move the cursor nor fake a row.

use std::io::{Write, stderr, stdout};

use serde_json::Value;

const MAX_CELL_CHARS: usize = 60;

/// Prints a line. A reader that has gone, as `head` does, is no error.
pub(crate) fn print(text: &str) {
    let _ = writeln!(stdout(), "{text}");
}

/// Prints a line that is no part of the command's result.
pub(super) fn note(text: &str) {
    let _ = writeln!(stderr(), "{text}");
}

/// Keeps line breaks and tabs, and replaces whatever else would steer a terminal.
pub(crate) fn printable(text: &str) -> String {
    let steers = |c: char| {
        let reorders = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        reorders || (c.is_control() && !matches!(c, '\n' | '\t'))
    };
    text.replace("\r\n", "\n").replace(steers, "\u{FFFD}")
}

/// A JSON string, printable and with its lines. Anything else is empty.
pub(super) fn text(value: &Value) -> String {
    printable(value.as_str().unwrap_or_default())
}

pub(super) fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// A JSON value as one printable line. Null is a dash, and a timestamp is local time.
pub(crate) fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return "-".into(),
        Value::String(text) => match text.parse::<jiff::Timestamp>() {
            Ok(time) => {
                time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
            }
            Err(_) => text.clone(),
        },
        Value::Array(list) => list.iter().map(cell).collect::<Vec<_>>().join(", "),
        other => other.to_string(),
    };
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// A line for each fact that `object` has. A fact is a label and a JSON pointer to its value.
pub(super) fn facts(object: &Value, facts: &[(&str, &str)]) -> String {
    let width = facts.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
    let lines = facts.iter().filter_map(|(label, pointer)| {
        let value = object.pointer(pointer).filter(|value| !value.is_null()).map(cell)?;
        (!value.is_empty()).then(|| format!("{label:width$}  {value}"))
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// An aligned row for each object in `list`. A column is a heading and a JSON pointer to the value under it.
pub(super) fn table(list: &Value, columns: &[(&str, &str)]) -> String {
    let mut rows: Vec<Vec<_>> =
        vec![columns.iter().map(|(heading, _)| heading.to_string()).collect()];
    for item in items(list) {
        let values =
            columns.iter().map(|(_, pointer)| item.pointer(pointer).unwrap_or(&Value::Null));
        rows.push(values.map(cell).map(cut).collect());
    }
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max();
    let widths: Vec<usize> = (0..columns.len()).filter_map(width).collect();
    let lines = rows.iter().map(|row| {
        let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
        cells.collect::<String>().trim_end().to_owned()
    });
    lines.collect::<Vec<_>>().join("\n")
}

/// Says how to get the page after this one, if there is one.
pub(super) fn note_next_page(page: &Value) {
    if page["nextCursor"].is_string() {
        note(&format!("There are more: add --cursor {}", cell(&page["nextCursor"])));
    }
}

fn cut(text: String) -> String {
    match text.chars().nth(MAX_CELL_CHARS) {
        Some(_) => text.chars().take(MAX_CELL_CHARS - 1).chain(['…']).collect(),
        None => text,
    }
}

//! Text for a terminal. What users and agents wrote can neither move the cursor nor fake a row.

use std::fmt;
use std::io::{Write, stdout};

use serde_json::Value;

const MAX_CELL_CHARS: usize = 60;

/// Prints a line. A reader that has gone, as `head` does, is no error.
pub fn print(text: &str) {
    let _ = writeln!(stdout(), "{text}");
}

/// Keeps line breaks and tabs, and replaces whatever else would steer a terminal.
pub fn printable(text: &str) -> String {
    let steers = |c: char| {
        let reorders = matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
        reorders || (c.is_control() && !matches!(c, '\n' | '\t'))
    };
    text.replace("\r\n", "\n").replace(steers, "\u{FFFD}")
}

/// A JSON value as one printable line. Null is a dash, and a timestamp is local time.
pub fn cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return "-".into(),
        Value::String(text) => match text.parse::<jiff::Timestamp>() {
            Ok(time) => {
                time.to_zoned_datetime(jiff::tz::TimeZone::system()).strftime("%F %T").to_string()
            }
            Err(_) => text.clone(),
        },
        other => other.to_string(),
    };
    printable(&text.split_whitespace().collect::<Vec<_>>().join(" "))
}

/// Aligned columns, each cell cut to a readable width.
pub struct Table {
    rows: Vec<Vec<String>>,
}

impl Table {
    /// A row for each object in the list `items`. A column is a heading and the field under it.
    pub fn of(items: &Value, columns: &[(&str, &str)]) -> Self {
        let headings = columns.iter().map(|(heading, _)| heading.to_string()).collect();
        let items = items.as_array().into_iter().flatten();
        let rows =
            items.map(|item| columns.iter().map(|(_, field)| cut(cell(&item[field]))).collect());
        Self { rows: std::iter::once(headings).chain(rows).collect() }
    }
}

fn cut(text: String) -> String {
    match text.chars().nth(MAX_CELL_CHARS) {
        Some(_) => text.chars().take(MAX_CELL_CHARS - 1).chain(['…']).collect(),
        None => text,
    }
}

impl fmt::Display for Table {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = |column: usize| self.rows.iter().map(|row| row[column].chars().count()).max();
        let widths: Vec<usize> = (0..self.rows[0].len()).filter_map(width).collect();
        let lines = self.rows.iter().map(|row| {
            let cells = row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}  "));
            cells.collect::<String>().trim_end().to_owned()
        });
        formatter.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

//! Seeded mutation of real samples, for the tests of parsers.
//!
//! A case is a sample with a few edits: to a node of the JSON in it, to its lines, or to its
//! characters. `FUZZ_FACTOR=100` multiplies the number of cases, and `FUZZ_SEED` draws others.

use std::ops::Deref;
use std::path::Path;

use fastrand::Rng;
use serde_json::{Value, json};

const MAX_EDITS: usize = 4;

/// What parsers trip over: their own syntax, odd white space, and characters whose length changes
/// with their case.
#[rustfmt::skip]
const TOKENS: &[&str] = &[
    "\n", "\n\n", "\r", "\r\n", " ", "  ", "\t", "\0", "\u{a0}", "\u{85}", "\u{2028}", "\u{3000}", "\u{feff}",
    "é", "İ", "ß", "\u{212a}", "🦀", "\u{301}", "“", "\"", "'", "\\", "\\\\", r"\u", r"\u0000", r"\ud83d", r"\ude00",
    ":", ": ", ",", ".", "..", "/", "#", "# ", "*", "**", "-", "- ", "1. ", "> ", "|", ">-", "&a ", "*a", "!!", "? ", "@",
    "{", "}", "[", "]", "---\n", "...\n", "`", "```", "```\n", "~~~\n", "<!--", "-->", "data:", "event: error\n",
    "0", "-1", "1e999", "99999999999999999999", "null",
];

/// One input. If a test panics while it lives, it prints itself.
#[derive(Debug)]
pub struct Case {
    text: String,
    rng: Rng,
}

/// About `count` cases made from `samples`.
pub fn cases(samples: &[impl AsRef<str>], count: usize) -> impl Iterator<Item = Case> {
    let setting = |name| std::env::var(name).ok().map(|it| it.parse().expect("a whole number"));
    let mut rng = Rng::with_seed(setting("FUZZ_SEED").unwrap_or(0));
    (0..count as u64 * setting("FUZZ_FACTOR").unwrap_or(1)).map(move |_| {
        let mut text = pick(&mut rng, samples).as_ref().to_owned();
        for _ in 0..rng.usize(1..=MAX_EDITS) {
            let donor = pick(&mut rng, samples).as_ref();
            match rng.u8(..4) {
                0 | 1 if edit_json(&mut rng, &mut text) => {}
                0 | 2 => text = edit_lines(&mut rng, &text, donor),
                _ => edit_characters(&mut rng, &mut text),
            }
        }
        Case { text, rng: rng.fork() }
    })
}

/// The text of each file in `folder` with this extension, in the order of their names.
pub fn samples_in(folder: impl AsRef<Path>, extension: &str) -> Vec<String> {
    let entries = std::fs::read_dir(folder).expect("the folder of samples exists");
    let mut paths: Vec<_> = entries.flatten().map(|entry| entry.path()).collect();
    paths.retain(|path| path.extension().is_some_and(|it| it == extension));
    paths.sort();
    paths.iter().map(|path| std::fs::read_to_string(path).expect("a sample is text")).collect()
}

impl Case {
    /// Its bytes in pieces, as a network might deliver them, with a few damaged if `damage`.
    pub fn chunks(&mut self, damage: bool) -> Vec<Vec<u8>> {
        let mut bytes = self.text.clone().into_bytes();
        for _ in 0..if damage { bytes.len().min(3) } else { 0 } {
            let at = self.rng.usize(..bytes.len());
            bytes[at] = self.rng.u8(..);
        }
        bytes.chunk_by(|_, _| self.rng.u8(..8) > 0).map(<[u8]>::to_vec).collect()
    }
}

impl Deref for Case {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

impl Drop for Case {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("---- the input was ----\n{:?}", self.text);
        }
    }
}

fn pick<'a, T>(rng: &mut Rng, items: &'a [T]) -> &'a T {
    &items[rng.usize(..items.len())]
}

fn edit_characters(rng: &mut Rng, text: &mut String) {
    let start = text.floor_char_boundary(rng.usize(..=text.len()));
    let end = text.ceil_char_boundary(text.len().min(start + rng.usize(..8)));
    let token = pick(rng, TOKENS);
    match rng.u8(..16) {
        0 => text.truncate(start),
        1 => text.insert_str(start, &token.repeat(rng.usize(2..300))),
        2..5 => text.replace_range(start..end, ""),
        5..8 => text.replace_range(start..end, token),
        _ => text.insert_str(start, token),
    }
}

fn edit_lines(rng: &mut Rng, text: &str, donor: &str) -> String {
    let (mut lines, donated): (Vec<_>, Vec<_>) =
        (text.split('\n').map(String::from).collect(), donor.split('\n').collect());
    let (at, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    let token = pick(rng, TOKENS);
    match rng.u8(..6) {
        0 => drop(lines.remove(at)),
        1 => lines.swap(at, other),
        2 => lines.insert(other, lines[at].clone()),
        3 => lines[at].insert_str(0, token),
        4 => lines[at].push_str(token),
        _ => lines.insert(at, (*pick(rng, &donated)).to_owned()),
    }
    lines.join("\n")
}

/// Edits the JSON that ends some line, if one has any.
fn edit_json(rng: &mut Rng, text: &mut String) -> bool {
    let lines: Vec<_> =
        text.lines().filter_map(|line| Some(&line[line.find(['{', '['])?..])).collect();
    let Some(json) = rng.choice(lines) else { return false };
    let Ok(mut value) = serde_json::from_str(json) else { return false };
    edit_node(rng, &mut value);
    *text = text.replacen(json, &value.to_string(), 1);
    true
}

fn edit_node(rng: &mut Rng, node: &mut Value) {
    let children: Vec<_> = match node {
        Value::Array(items) => items.iter_mut().collect(),
        Value::Object(fields) => fields.values_mut().collect(),
        _ => Vec::new(),
    };
    if let Some(child) = rng.choice(children).filter(|_| rng.u8(..6) > 0) {
        return edit_node(rng, child);
    }
    match (rng.u8(..8), &mut *node) {
        (0..4, Value::String(text)) => edit_characters(rng, text),
        (0..4, Value::Array(items)) => items.extend(items.clone()),
        (0..4, Value::Object(fields)) => fields.retain(|_, _| rng.u8(..3) > 0),
        (4, _) => *node = node.to_string().into(),
        (5, _) => *node = json!([node.take()]),
        _ => {
            let odd = json!([
                null,
                true,
                0,
                -1,
                0.5,
                1e308,
                u32::MAX,
                u64::MAX,
                i64::MIN,
                "",
                " ",
                [],
                [null],
                {}
            ]);
            *node = pick(rng, odd.as_array().map_or(&[], Vec::as_slice)).clone();
        }
    }
}

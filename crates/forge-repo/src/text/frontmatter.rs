//! Frontmatter as people write it.
//!
//! Much of it is not valid YAML (`cron: */5 * * * *`, `description: Use when: …`), so the block is
//! cut into its top-level keys and each value is read alone. One bad value then costs no other.

use std::collections::HashSet;
use std::ops::Range;

use serde::{Serialize, Serializer};
use serde_json::{Map, Value};

use super::{markdown, value};

const MAX_PROBLEMS: usize = 10;

/// The fields at the top of a markdown file. Keys are in lower case.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Frontmatter {
    fields: Vec<Field>,
    problems: Vec<Problem>,
}

/// A part of a file that could not be read as it was meant.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// Counted from 1, at the top of the file.
    pub line: usize,
    pub cause: String,
}

#[derive(Debug, Clone, PartialEq)]
struct Field {
    key: Box<str>,
    line: usize,
    value: Value,
    /// How a list or a map was written, for a reader who expected text: `description: [TODO]`.
    written: Option<Box<str>>,
}

/// A key, with the rest of its line and the lines that continue it.
struct Entry<'a> {
    key: &'a str,
    line: usize,
    first: &'a str,
    rest: Vec<&'a str>,
}

impl Frontmatter {
    /// Splits a file's text into its frontmatter, which may be empty, and its body.
    pub fn parse(text: &str) -> (Self, &str) {
        let (mut frontmatter, entries, body) = Self::split(text);
        frontmatter.read(entries);
        (frontmatter, body)
    }

    /// The body alone, which is found without reading any value.
    pub(crate) fn skip(text: &str) -> &str {
        Self::split(text).2
    }

    /// The problems of the block's layout, its entries, and the body.
    fn split(text: &str) -> (Self, Vec<Entry<'_>>, &str) {
        let text = text.trim_start_matches('\u{feff}');
        let all_body = (Self::default(), Vec::new(), text);
        let Some(block) = Block::locate(text) else { return all_body };
        let first_line = text[..block.fields.start].lines().count() + 1;
        let mut frontmatter = Self::default();
        if !block.closed {
            frontmatter.report(first_line - 1, "the frontmatter has no closing `---` line".into());
        }
        let entries = frontmatter.entries(&text[block.fields], first_line);
        if entries.is_empty() && !frontmatter.problems.is_empty() {
            // Prose after a rule, and not frontmatter at all.
            return all_body;
        }
        (frontmatter, entries, &text[block.body..])
    }

    /// The value of a key, which is given in lower case.
    pub fn get(&self, key: &str) -> Option<&Value> {
        self.field(key).map(|field| &field.value)
    }

    /// The value as trimmed text, whatever its type. `None` if it is absent or blank.
    pub fn text(&self, key: &str) -> Option<String> {
        let field = self.field(key)?;
        let text = match (&field.value, &field.written) {
            (Value::Null, _) => return None,
            (Value::String(text), _) => text.trim().to_owned(),
            (_, Some(written)) => written.to_string(),
            (scalar, None) => scalar.to_string(),
        };
        (!text.is_empty()).then_some(text)
    }

    /// The line on which a key stands, counted from 1 at the top of the file.
    pub fn line(&self, key: &str) -> Option<usize> {
        self.field(key).map(|field| field.line)
    }

    /// Keys and values, in the order written.
    pub fn iter(&self) -> impl Iterator<Item = (&str, &Value)> {
        self.fields.iter().map(|field| (&*field.key, &field.value))
    }

    pub fn to_map(&self) -> Map<String, Value> {
        self.iter().map(|(key, value)| (key.to_owned(), value.clone())).collect()
    }

    pub fn problems(&self) -> &[Problem] {
        &self.problems
    }

    fn field(&self, key: &str) -> Option<&Field> {
        self.fields.iter().find(|field| &*field.key == key)
    }

    fn report(&mut self, line: usize, cause: String) {
        if self.problems.len() < MAX_PROBLEMS {
            self.problems.push(Problem { line, cause });
        }
    }

    fn entries<'a>(&mut self, block: &'a str, first_line: usize) -> Vec<Entry<'a>> {
        let mut entries: Vec<Entry<'a>> = Vec::new();
        let mut margin = None;
        for (line, text) in (first_line..).zip(block.lines()) {
            let content = text.trim_start();
            let indent = text.len() - content.len();
            let is_content = !content.is_empty() && !content.starts_with('#');
            let at_margin = if is_content {
                indent <= *margin.get_or_insert(indent)
            } else {
                indent <= margin.unwrap_or(0)
            };
            if at_margin && let Some((key, first)) = split_key(content) {
                entries.push(Entry { key, line, first, rest: Vec::new() });
            } else if let Some(entry) = entries.last_mut()
                && (!at_margin || content.is_empty() || is_content && entry.continues_with(content))
            {
                entry.rest.push(text);
            } else if is_content {
                self.report(line, "this line is not `key: value`; add a colon or indent it".into());
            }
        }
        entries
    }

    fn read(&mut self, entries: Vec<Entry<'_>>) {
        let mut seen = HashSet::new();
        self.fields.reserve_exact(entries.len());
        for Entry { key, line, first, rest } in entries {
            let key = key.to_lowercase();
            if !seen.insert(key.clone()) {
                self.report(line, format!("`{key}` is given twice; the first value is used"));
                continue;
            }
            let (value, fault) = value::read(first, &rest);
            if let Some(fault) = fault {
                self.report(line, format!("the value of `{key}` {fault}"));
            }
            let written =
                (value.is_array() || value.is_object()).then(|| value::join(first, &rest).into());
            self.fields.push(Field { key: key.into(), line, value, written });
        }
        self.problems.sort_by_key(|problem| problem.line);
    }
}

impl Serialize for Frontmatter {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter())
    }
}

impl Entry<'_> {
    /// Whether a line that is not indented still belongs to this value.
    fn continues_with(&self, line: &str) -> bool {
        if self.first.is_empty() || self.first.starts_with('#') {
            return line.starts_with(['-', '[', ']', '{', '}']);
        }
        let last = self.rest.last().map_or(self.first, |last| last.trim_end());
        value::closer(self.first).is_some_and(|closer| !last.ends_with(closer) || last.len() == 1)
    }
}

fn split_key(line: &str) -> Option<(&str, &str)> {
    let (key, rest) = line.split_once(':')?;
    let key = key.trim_end().trim_matches(['"', '\'']);
    let is_key = key.starts_with(|c: char| c.is_alphanumeric() || "_$".contains(c))
        && key.chars().all(|c| c.is_alphanumeric() || "_-$./ ".contains(c));
    // `cron:@hourly` lacks only a space, but `https://…` is no key.
    let is_value = rest.is_empty()
        || rest.starts_with(char::is_whitespace)
        || !(key.contains(' ') || rest.starts_with("//"));
    (is_key && is_value).then(|| (key, rest.trim()))
}

/// Where the frontmatter lies in a file.
struct Block {
    fields: Range<usize>,
    body: usize,
    closed: bool,
}

impl Block {
    fn locate(text: &str) -> Option<Self> {
        let is_fence = |line: &str| {
            let line = line.trim_end();
            line.len() >= 3 && line.bytes().all(|byte| byte == b'-')
        };
        let preamble = text.len() - skip_preamble(text).len();
        let mut lines = markdown::lines(&text[preamble..]).map(|(at, line)| (preamble + at, line));
        let (at, opening) = lines.next().filter(|(_, line)| is_fence(line))?;
        let start = at + opening.len();
        let mut first_blank = None;
        for (at, line) in lines {
            if is_fence(line) || line.trim_end() == "..." {
                return Some(Self { fields: start..at, body: at + line.len(), closed: true });
            }
            if line.trim().is_empty() {
                first_blank.get_or_insert(at);
            }
        }
        let end = first_blank.unwrap_or(text.len());
        Some(Self { fields: start..end, body: end, closed: false })
    }
}

/// Skips the blank lines, and the licence in a comment, that some files have above their fields.
fn skip_preamble(text: &str) -> &str {
    let text = text.trim_start();
    match text.strip_prefix("<!--").and_then(|rest| rest.split_once("-->")) {
        Some((comment, rest)) if markdown::included_path(comment).is_none() => rest.trim_start(),
        _ => text,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[track_caller]
    fn check(fields: &str, expected: Value) {
        let text = format!("---\n{fields}\n---\nBody\n");
        for text in [text.replace('\n', "\r\n"), text] {
            let (frontmatter, body) = Frontmatter::parse(&text);
            assert_eq!(Value::Object(frontmatter.to_map()), expected);
            assert_eq!((frontmatter.problems(), body.trim()), (&[][..], "Body"));
        }
    }

    #[test]
    fn values_that_are_not_yaml_are_text() {
        for value in [
            "*/5 * * * *",
            "@hourly",
            "*",
            "Use when: a thing breaks",
            "[a] | [b]",
            "[pr-number] [priority]",
            "`cargo` helper",
            "\"Quoted\" and more",
            "Fixes issue #12",
            "{{name}} is a template",
            "> 5 items",
            "!important",
            "007",
            "1.10",
            "no",
        ] {
            check(&format!("key: {value}\nnext: 1"), json!({"key": value, "next": 1}));
        }
    }

    #[test]
    fn yaml_keeps_its_meaning() {
        check("a: true\nb: 0.5\nc:\nd: ~", json!({"a": true, "b": 0.5, "c": null, "d": null}));
        check("a: 'it''s'\nb: \"x\\ty\" # why", json!({"a": "it's", "b": "x\ty"}));
        check("# note\ncron: 0 * * * *  # hourly", json!({"cron": "0 * * * *"}));
        check(
            "a: >-\n  one\n  two: 2\n\nb: |\n  x\n  ---\n  # y",
            json!({"a": "one two: 2", "b": "x\n---\n# y\n"}),
        );
        check("a: one\n  two: 2", json!({"a": "one two: 2"}));
        check(
            "a: [x, y]\nb:\n- x\n- y\nc:\n  Deep: [1]",
            json!({"a": ["x", "y"], "b": ["x", "y"], "c": {"Deep": [1]}}),
        );
        check("a: [\n  x,\n  y\n]", json!({"a": ["x", "y"]}));
    }

    #[test]
    fn slips_of_the_hand_are_forgiven() {
        check("Name: x\nCRON:@daily\n\"q\" : y", json!({"name": "x", "cron": "@daily", "q": "y"}));
        check("  a: 1\n  b: 2", json!({"a": 1, "b": 2}));
        check("a: [*, x]\nb:\n  - *\n  - y", json!({"a": ["*", "x"], "b": ["*", "y"]}));
        check("a: \"say \"hi\" now\"\nb: 'it's'", json!({"a": "say \"hi\" now", "b": "it's"}));
        check("a: \"one\ntwo\"", json!({"a": "one two"}));
    }

    #[test]
    fn the_block_is_found_however_it_is_fenced() {
        for text in [
            "\u{feff}---\na: 1\n---\nx\n---\ny",
            "\n--- \t\na: 1\n---  \nx\n---\ny",
            "<!-- MIT -->\n---\na: 1\n...\nx\n---\ny",
        ] {
            let (frontmatter, body) = Frontmatter::parse(text);
            assert_eq!((frontmatter.get("a"), body), (Some(&json!(1)), "x\n---\ny"));
        }
        let rules = "---\nJust prose.\n---\nMore.";
        assert_eq!(Frontmatter::parse(rules), (Frontmatter::default(), rules));
    }

    #[test]
    fn problems_name_their_line_and_cost_no_other_field() {
        let (frontmatter, body) =
            Frontmatter::parse("---\na: 1\nstray\nA: 2\nb: [x, y\nc: [TODO: z]\n\nBody");
        let lines: Vec<_> = frontmatter.problems().iter().map(|problem| problem.line).collect();
        assert_eq!(lines, [1, 3, 4, 5]);
        assert_eq!(frontmatter.get("a"), Some(&json!(1)));
        assert_eq!(frontmatter.text("c").unwrap(), "[TODO: z]");
        assert_eq!((frontmatter.line("c"), body.trim()), (Some(6), "Body"));
    }
}

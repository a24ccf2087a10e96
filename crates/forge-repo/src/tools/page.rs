//! Keeps an answer small enough for a model's context: one page of a list, and a few warnings.

use agent_tools::ToolError;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Snapshot, Warning};

const MAX_LIMIT: usize = 200;
const FEW: usize = 10;

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub(super) struct Paging {
    /// How many entries to skip: the previous answer's `next_offset`.
    offset: Option<usize>,
    /// The most entries to return, up to 200.
    limit: Option<usize>,
}

/// A part of a list.
pub(super) struct Page<T> {
    pub(super) entries: Vec<T>,
    pub(super) offset: usize,
    pub(super) total: usize,
}

impl Paging {
    /// The offset and the limit. Models send 0 for a number that they do not care about.
    pub(super) fn or(self, default_limit: usize) -> (usize, usize) {
        let limit = self.limit.filter(|&limit| limit > 0).unwrap_or(default_limit);
        (self.offset.unwrap_or(0), limit.min(MAX_LIMIT))
    }

    pub(super) fn cut<T>(self, default_limit: usize, list: impl IntoIterator<Item = T>) -> Page<T> {
        let (offset, limit) = self.or(default_limit);
        let mut list = list.into_iter();
        let skipped = list.by_ref().take(offset).count();
        let entries: Vec<_> = list.by_ref().take(limit).collect();
        Page { total: skipped + entries.len() + list.count(), entries, offset }
    }
}

/// The one JSON object that a tool answers.
#[derive(Default)]
pub(super) struct Answer(Map<String, Value>);

impl Answer {
    /// Opens with the fields of a JSON object.
    pub(super) fn about(subject: Value) -> Self {
        match subject {
            Value::Object(fields) => Self(fields),
            _ => Self::default(),
        }
    }

    pub(super) fn list<T>(
        mut self,
        name: &str,
        page: &Page<T>,
        show: impl Fn(&T) -> Value,
    ) -> Self {
        self.0.insert(name.into(), page.entries.iter().map(show).collect());
        self.0.insert("total".into(), page.total.into());
        self.continued_by(page)
    }

    /// Says where to go on, if there is more after this page.
    pub(super) fn continued_by<T>(mut self, page: &Page<T>) -> Self {
        let next = page.offset.saturating_add(page.entries.len());
        if next < page.total {
            self.0.insert("next_offset".into(), next.into());
        }
        self
    }

    /// Ends with the warnings. That the whole snapshot is stale comes first.
    pub(super) fn warn(
        mut self,
        snapshot: &Snapshot,
        warnings: impl IntoIterator<Item = Warning>,
    ) -> Result<Value, ToolError> {
        let warnings = snapshot.stale().cloned().into_iter().chain(warnings);
        self.0.insert("warnings".into(), warnings.map(|it| it.to_string()).collect());
        Ok(self.0.into())
    }
}

/// The first of the warnings that no page bounds, and a count of the rest.
pub(super) fn few<'a>(warnings: impl IntoIterator<Item = &'a Warning>) -> Vec<Warning> {
    let mut warnings = warnings.into_iter();
    let mut shown: Vec<_> = warnings.by_ref().take(FEW).cloned().collect();
    if let more @ 1.. = warnings.count() {
        shown.push(Warning::new("", format!("{more} more were not read; the log names them")));
    }
    shown
}

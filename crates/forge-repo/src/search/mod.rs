//! Ranked passages from the repo's markdown: from Typesense where it answers, else built in.

pub mod bm25;
mod index;
mod typesense;

pub(crate) use index::Index;
use serde::Serialize;
pub(crate) use typesense::Typesense;

use crate::{Snapshot, Warning};

/// One page of the passages that match a query, best first.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct SearchResults {
    pub hits: Vec<Hit>,
    /// How many passages match in all.
    pub total: usize,
    pub engine: SearchEngine,
    /// Why Typesense is configured but did not give these results.
    pub fallback: Option<Warning>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Hit {
    pub path: String,
    /// The nearest heading above the passage, or nothing.
    pub heading: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum SearchEngine {
    #[default]
    BuiltIn,
    Typesense,
}

impl Snapshot {
    /// Searches the built-in index. This blocks while a part of that is still being built, so
    /// async code calls [`Repo::search`](crate::Repo::search).
    pub fn search(&self, query: &str, offset: usize, limit: usize) -> SearchResults {
        self.index.search(query, offset, limit)
    }
}

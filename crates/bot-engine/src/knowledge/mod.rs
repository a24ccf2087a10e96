//! What bots and people can look things up in: the repo, ingested documents, and memories.
//!
//! A document or a memory belongs to one owner, and no call reaches another's, not even an
//! operator's. Owned text is kept and searched in Postgres, and never sent to Typesense.

mod answer;
mod memories;
mod ranking;
mod search;
mod vectors;

use std::sync::Arc;

use forge_repo::{Repo, passages, words};
use jobs_store::{NewPassage, Owner, Shelf, ShelfKind, Store};
use monitor_core::Fault;
use schemars::JsonSchema;
use serde::Serialize;

pub use answer::{Answer, Citation};
pub use memories::{Memories, Memory};
pub use search::{Hit, Origin, Query, SearchMode, SearchResults};
use vectors::Vectors;

use crate::{Meter, Models};

pub const MAX_DOCUMENT_BYTES: usize = 1 << 20;
const MAX_SOURCE_BYTES: usize = 500;
/// Hybrid search reads every vector of an owner, so this bounds its time.
const MAX_PASSAGES_PER_OWNER: usize = 50_000;

/// A clone is the same knowledge.
#[derive(Clone)]
pub struct Knowledge {
    store: Store,
    repo: Option<Repo>,
    models: Arc<Models>,
    /// Present if an embeddings model is set.
    vectors: Option<Arc<Vectors>>,
}

#[derive(Debug, thiserror::Error)]
pub enum KnowledgeError {
    #[error("`{field}` {cause}")]
    Invalid { field: &'static str, cause: String },
    /// The owner has as much stored as is allowed.
    #[error("{0}")]
    Full(String),
    #[error("{}", .0.message)]
    Model(Fault),
    #[error(transparent)]
    Store(#[from] jobs_store::Error),
}

type Result<T, E = KnowledgeError> = std::result::Result<T, E>;

#[derive(Debug, Serialize, JsonSchema)]
pub struct Ingested {
    pub source: String,
    /// How many passages the text was cut into.
    pub passages: usize,
    pub warnings: Vec<String>,
}

impl Knowledge {
    pub fn new(store: Store, repo: Option<Repo>, models: Arc<Models>) -> Self {
        let vectors = Vectors::new(&store, &models).map(Arc::new);
        Self { store, repo, models, vectors }
    }

    /// Whether ingesting and searching call a model, and so charge their meter.
    pub fn embeds(&self) -> bool {
        self.vectors.is_some()
    }

    /// Stores a document in place of the owner's earlier version of that source.
    pub async fn ingest(
        &self,
        owner: &Owner,
        source: &str,
        text: &str,
        meter: &Meter,
    ) -> Result<Ingested> {
        let source = required("source", source, MAX_SOURCE_BYTES)?;
        let text = required("text", text.trim_start_matches('\u{feff}'), MAX_DOCUMENT_BYTES)?;
        let passages: Vec<_> =
            passages(text).iter().map(|it| passage(source, it.heading, it.text)).collect();
        let shelf = Shelf { owner, kind: ShelfKind::Document };
        if !self.store.put_source(shelf, source, &passages, MAX_PASSAGES_PER_OWNER).await? {
            return Err(KnowledgeError::Full(format!(
                "an owner's documents may hold {MAX_PASSAGES_PER_OWNER} passages; remove some first"
            )));
        }
        let mut warnings = Vec::new();
        if let Some(vectors) = &self.vectors {
            match vectors.fill(shelf, passages.len(), meter).await {
                Err(KnowledgeError::Model(fault)) => warnings.push(format!(
                    "it is stored, and later searches will embed it; {}",
                    fault.message
                )),
                filled => drop(filled?),
            }
        }
        Ok(Ingested { source: source.to_owned(), passages: passages.len(), warnings })
    }

    /// False if the owner has no such source.
    pub async fn remove(&self, owner: &Owner, source: &str) -> Result<bool> {
        let shelf = Shelf { owner, kind: ShelfKind::Document };
        Ok(self.store.replace_sources(shelf, &[source.trim().to_owned()], None).await?.is_empty())
    }
}

fn passage<'a>(source: &str, heading: &'a str, text: &'a str) -> NewPassage<'a> {
    NewPassage { heading, text, words: plain_words(&[source, heading, text].join(" ")) }
}

/// Text as the repo's search reads it, so that both parts agree on case, accents and word breaks.
fn plain_words(text: &str) -> String {
    words(text).collect::<Vec<_>>().join(" ")
}

/// The text without the white space around it, unless it is blank or too long.
fn required<'a>(field: &'static str, text: &'a str, max_bytes: usize) -> Result<&'a str> {
    let cause = match text.trim() {
        "" => "is empty".to_owned(),
        text if text.len() > max_bytes => format!("is over {max_bytes} bytes; send less"),
        text => return Ok(text),
    };
    Err(KnowledgeError::Invalid { field, cause })
}

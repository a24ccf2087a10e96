//! Gathers candidates from each place that holds text, and ranks them together.

use std::time::Duration;

use forge_repo::SearchEngine;
use jobs_store::{Owner, Shelf, ShelfKind, StoredPassage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::timeout;

use super::vectors::{Vector, Vectors};
use super::{Knowledge, KnowledgeError, Result, plain_words, ranking, required};
use crate::Meter;

const MAX_QUERY_BYTES: usize = 2000;
const DEFAULT_HITS: usize = 8;
const MAX_HITS: usize = 30;
/// How many passages each way of searching puts forward.
const CANDIDATES: usize = 50;
/// How many passages that still lack a vector one search embeds.
const CATCH_UP: usize = 64;
const EMBEDDING_DEADLINE: Duration = Duration::from_secs(20);

#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Query {
    /// A question, or words to look for.
    pub query: String,
    /// How many passages to use. The default is 8.
    #[schemars(range(min = 1, max = 30))]
    pub limit: Option<usize>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub struct SearchResults {
    /// The best first.
    pub hits: Vec<Hit>,
    pub mode: SearchMode,
    pub warnings: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum SearchMode {
    FullText,
    Hybrid,
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[schemars(rename = "KnowledgeHit")]
pub struct Hit {
    pub origin: Origin,
    /// A path in the repo, or the source of an ingested document.
    pub source: String,
    /// The nearest heading above the passage, or nothing.
    pub heading: String,
    pub text: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Repo,
    Ingested,
}

/// What a search by meaning found.
struct Nearness {
    /// The nearest passages of the shelf, by id.
    stored: Vec<(i64, f32)>,
    /// One figure for each of the repo's candidates.
    repo: Vec<f32>,
    is_complete: bool,
}

impl Query {
    pub fn new(query: impl Into<String>) -> Self {
        Self { query: query.into(), limit: None }
    }
}

impl Knowledge {
    /// Searches the repo and the owner's documents.
    pub async fn search(
        &self,
        owner: &Owner,
        query: &Query,
        meter: &Meter,
    ) -> Result<SearchResults> {
        let text = required("query", &query.query, MAX_QUERY_BYTES)?;
        let from_repo = match &self.repo {
            Some(repo) => repo.search(text, 0, MAX_HITS).await,
            None => forge_repo::SearchResults::default(),
        };
        let shelf = Shelf { owner, kind: ShelfKind::Document };
        let (mut results, _) = self.search_shelf(shelf, text, from_repo, meter).await?;
        results.hits.truncate(query.limit.unwrap_or(DEFAULT_HITS).min(MAX_HITS));
        Ok(results)
    }

    /// Ranks a shelf's passages together with those of the repo. Also gives the former as stored.
    pub(super) async fn search_shelf(
        &self,
        shelf: Shelf<'_>,
        query: &str,
        from_repo: forge_repo::SearchResults,
        meter: &Meter,
    ) -> Result<(SearchResults, Vec<StoredPassage>)> {
        let query = required("query", query, MAX_QUERY_BYTES)?;
        let mut warnings: Vec<_> = from_repo.fallback.iter().map(ToString::to_string).collect();
        let mut hits: Vec<_> = from_repo.hits.into_iter().map(Hit::from).collect();
        let in_repo = hits.len();

        let mut ids = self.store.passages_matching(shelf, &plain_words(query), CANDIDATES).await?;
        let nearness = self.nearness(shelf, query, &hits, meter, &mut warnings).await?;
        ids.extend(nearness.iter().flat_map(|it| &it.stored).map(|(id, _)| id));
        let stored = self.store.passages(shelf, &ids).await?;
        hits.extend(stored.iter().map(Hit::from));

        let mut scores = vec![ranking::by_words(query, &hits)];
        if from_repo.engine == SearchEngine::Typesense {
            // It may have matched on meaning, which a ranking by words would lose.
            let places = (0..hits.len()).map(|rank| (rank < in_repo).then_some(-(rank as f32)));
            scores.push(ranking::stretched(&places.collect::<Vec<_>>()));
        }
        let mode = if nearness.is_some() { SearchMode::Hybrid } else { SearchMode::FullText };
        if let Some(Nearness { stored: nearest, repo, .. }) = nearness {
            let cosine = |id| nearest.iter().find(|near| near.0 == id).map(|near| near.1);
            let cosines = repo.into_iter().map(Some).chain(stored.iter().map(|it| cosine(it.id)));
            scores.push(ranking::stretched(&cosines.collect::<Vec<_>>()));
        }
        let order = ranking::best_first(hits.len(), &scores);
        let hits = order.into_iter().map(|number| hits[number].clone()).collect();
        Ok((SearchResults { hits, mode, warnings }, stored))
    }

    /// `None` without an embeddings model, or if it fails: full text then answers alone.
    async fn nearness(
        &self,
        shelf: Shelf<'_>,
        query: &str,
        from_repo: &[Hit],
        meter: &Meter,
        warnings: &mut Vec<String>,
    ) -> Result<Option<Nearness>> {
        let Some(vectors) = &self.vectors else { return Ok(None) };
        let measuring = measure(vectors, shelf, query, from_repo, meter);
        let why = match timeout(EMBEDDING_DEADLINE, measuring).await {
            Ok(Ok(nearness)) => {
                if !nearness.is_complete {
                    warnings
                        .push("some passages are not embedded yet; each search adds more".into());
                }
                return Ok(Some(nearness));
            }
            Ok(Err(KnowledgeError::Model(fault))) => fault.message,
            Ok(Err(error)) => return Err(error),
            Err(_) => "the search by meaning took too long".to_owned(),
        };
        warnings.push(format!("only full text was searched: {why}"));
        Ok(None)
    }
}

async fn measure(
    vectors: &Vectors,
    shelf: Shelf<'_>,
    query: &str,
    from_repo: &[Hit],
    meter: &Meter,
) -> Result<Nearness> {
    let (query, passages) = vectors.of_query(query, from_repo, meter).await?;
    let is_complete = vectors.fill(shelf, CATCH_UP, meter).await? < CATCH_UP;
    let repo = passages.iter().map(|passage: &Vector| query.cosine(passage)).collect();
    Ok(Nearness { stored: vectors.nearest(shelf, &query, CANDIDATES).await?, repo, is_complete })
}

impl From<forge_repo::Hit> for Hit {
    fn from(forge_repo::Hit { path, heading, text }: forge_repo::Hit) -> Self {
        Self { origin: Origin::Repo, source: path, heading, text }
    }
}

impl From<&StoredPassage> for Hit {
    fn from(StoredPassage { source, heading, text, .. }: &StoredPassage) -> Self {
        let (source, heading, text) = (source.clone(), heading.clone(), text.clone());
        Self { origin: Origin::Ingested, source, heading, text }
    }
}

//! Memories: short notes that a bot keeps for the owner of its job.

use jobs_store::{MemoryId, Owner, Shelf, ShelfKind, StoredPassage, Timestamp};
use serde::Serialize;

use super::{Knowledge, KnowledgeError, Result, passage, required};
use crate::Meter;

const MAX_MEMORY_BYTES: usize = 2000;
const MAX_MEMORIES: usize = 2000;
const MAX_RECALLED: usize = 10;
const PAGE: usize = 50;

#[derive(Debug, Serialize)]
pub struct Memory {
    pub id: String,
    pub text: String,
    pub stored_at: Timestamp,
}

#[derive(Debug, Serialize)]
pub struct Memories {
    pub memories: Vec<Memory>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_offset: Option<usize>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub warnings: Vec<String>,
}

impl Knowledge {
    pub async fn remember(&self, owner: &Owner, text: &str) -> Result<MemoryId> {
        let memory = [passage("", "", required("text", text, MAX_MEMORY_BYTES)?)];
        let id = MemoryId::generate();
        if self.store.put_source(shelf(owner), id.as_str(), &memory, MAX_MEMORIES).await? {
            return Ok(id);
        }
        let why = format!("an owner may have {MAX_MEMORIES} memories; compact them first");
        Err(KnowledgeError::Full(why))
    }

    /// The memories that best match a query.
    pub async fn recall(&self, owner: &Owner, query: &str, meter: &Meter) -> Result<Memories> {
        let (results, stored) =
            self.search_shelf(shelf(owner), query, Default::default(), meter).await?;
        let best = results.hits.iter().take(MAX_RECALLED);
        let best = best.filter_map(|hit| stored.iter().find(|it| it.source == hit.source));
        let memories = best.map(Memory::from).collect();
        Ok(Memories { memories, next_offset: None, warnings: results.warnings })
    }

    /// One page of all the memories, the newest first.
    pub async fn memories(&self, owner: &Owner, offset: usize) -> Result<Memories> {
        let stored = self.store.newest_passages(shelf(owner), None, offset, PAGE + 1).await?;
        let next_offset = (stored.len() > PAGE).then(|| offset + PAGE);
        let memories = stored.iter().take(PAGE).map(Memory::from).collect();
        Ok(Memories { memories, next_offset, warnings: Vec::new() })
    }

    /// Puts one memory, or none, in the place of several, in one step.
    pub async fn compact(
        &self,
        owner: &Owner,
        ids: &[String],
        text: Option<&str>,
    ) -> Result<Option<MemoryId>> {
        let invalid = |cause| KnowledgeError::Invalid { field: "ids", cause };
        if ids.is_empty() {
            return Err(invalid("is empty; give the ids of the memories to replace".to_owned()));
        }
        let text = text.map(|text| required("text", text, MAX_MEMORY_BYTES)).transpose()?;
        let id = MemoryId::generate();
        let successor = text.map(|text| (id.as_str(), passage("", "", text)));
        match self.store.replace_sources(shelf(owner), ids, successor).await?.first() {
            None => Ok(text.map(|_| id)),
            Some(unknown) => Err(invalid(format!(
                "holds `{unknown:.100}`, which is no memory of yours, so nothing was changed; \
                 recall them again"
            ))),
        }
    }
}

fn shelf(owner: &Owner) -> Shelf<'_> {
    Shelf { owner, kind: ShelfKind::Memory }
}

impl From<&StoredPassage> for Memory {
    fn from(stored: &StoredPassage) -> Self {
        Self { id: stored.source.clone(), text: stored.text.clone(), stored_at: stored.stored_at }
    }
}

//! The tools over [`Knowledge`], each with the rights of its job's owner.

use std::sync::Arc;

use agent_tools::{NoArguments, Tool, ToolError};
use futures::future::BoxFuture;
use jobs_store::{JobId, Owner, Store};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::{owner_of, tool};
use crate::ToolContext;
use crate::knowledge::{Answer, Knowledge, KnowledgeError, Memories, Query, SearchResults};

const MAX_DISPATCHED: usize = 100;

/// A job that compacts one owner's memories.
#[derive(Debug, Clone)]
pub struct Compaction {
    pub owner: Owner,
    pub agent: &'static str,
    pub task: &'static str,
    /// Makes a dispatch that was cut short safe to repeat.
    pub idempotency_key: String,
}

type Spawn = dyn Fn(Compaction) -> BoxFuture<'static, Result<JobId, ToolError>> + Send + Sync;

struct Library {
    knowledge: Knowledge,
    store: Store,
    spawn: Box<Spawn>,
}

#[derive(Deserialize, JsonSchema)]
struct Recall {
    /// What to look for. Leave it out to list all memories, the newest first.
    query: Option<String>,
    /// The `next_offset` of the list's previous page.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Remember {
    /// One fact or preference, in words that stand on their own.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Compact {
    /// The ids of the memories to remove.
    #[schemars(length(max = 200))]
    ids: Vec<String>,
    /// The one memory that takes their place. Leave it out to forget them.
    text: Option<String>,
}

pub(super) fn tools(
    knowledge: &Knowledge,
    store: &Store,
    spawn: Box<Spawn>,
) -> Vec<Tool<ToolContext>> {
    let library = &Arc::new(Library { knowledge: knowledge.clone(), store: store.clone(), spawn });
    let search = "Searches the repo and the user's documents. Gives the best passages first.";
    let answer = "Answers a question from the repo and the user's documents, with citations.";
    let recall = "Recalls what was remembered for this user in earlier conversations.";
    let remember = "Remembers something for this user, for later conversations.";
    let compact = "Replaces several of this user's memories by one, or forgets them.";
    let dispatch = "Starts one compaction job for each user who has new memories.";
    vec![
        tool(library, "rag_search", search, Library::search).read_only(),
        tool(library, "rag_answer", answer, Library::answer).read_only(),
        tool(library, "memory_recall", recall, Library::recall).read_only(),
        tool(library, "memory_store", remember, Library::remember),
        tool(library, "memory_compact", compact, Library::compact).destructive(),
        tool(library, "memory_dispatch", dispatch, Library::dispatch).idempotent(),
    ]
}

type Outcome<T> = Result<T, ToolError>;

impl Library {
    async fn search(self: Arc<Self>, context: ToolContext, query: Query) -> Outcome<SearchResults> {
        let owner = owner_of(&self.store, &context).await?;
        Ok(self.knowledge.search(&owner, &query, &context.meter).await?)
    }

    async fn answer(self: Arc<Self>, context: ToolContext, query: Query) -> Outcome<Answer> {
        let owner = owner_of(&self.store, &context).await?;
        Ok(self.knowledge.ask(&owner, &query, context.bot.model.as_deref(), &context.meter).await?)
    }

    async fn recall(self: Arc<Self>, context: ToolContext, input: Recall) -> Outcome<Memories> {
        let owner = owner_of(&self.store, &context).await?;
        Ok(match input.query.filter(|query| !query.trim().is_empty()) {
            Some(query) => self.knowledge.recall(&owner, &query, &context.meter).await?,
            None => self.knowledge.memories(&owner, input.offset.unwrap_or(0)).await?,
        })
    }

    async fn remember(self: Arc<Self>, context: ToolContext, input: Remember) -> Outcome<Value> {
        let owner = owner_of(&self.store, &context).await?;
        Ok(json!({ "id": self.knowledge.remember(&owner, &input.text).await? }))
    }

    async fn compact(self: Arc<Self>, context: ToolContext, input: Compact) -> Outcome<Value> {
        let owner = owner_of(&self.store, &context).await?;
        let id = self.knowledge.compact(&owner, &input.ids, input.text.as_deref()).await?;
        Ok(json!({ "removed": input.ids, "id": id }))
    }

    /// The jobs are not the caller's children, so no owner's memories come back to it in a result.
    async fn dispatch(self: Arc<Self>, context: ToolContext, _: NoArguments) -> Outcome<Value> {
        if owner_of(&self.store, &context).await? != Owner::operator() {
            return Err(ToolError::new(
                "Only a job of `operator`, such as a schedule's, may do this.",
            ));
        }
        let owners = self.store.owners_to_compact(MAX_DISPATCHED).await.map_err(ToolError::new)?;
        let more = owners.len() == MAX_DISPATCHED;
        let (mut started, mut refused) = (Vec::new(), Vec::new());
        for (owner, newest) in owners {
            let compaction = Compaction {
                owner: owner.clone(),
                agent: "forge/memory-compactor",
                task: "Compact this user's memories.",
                idempotency_key: format!("memory-compaction:{newest}"),
            };
            match (self.spawn)(compaction).await {
                Ok(job) => {
                    self.store.compaction_started(&owner, newest).await.map_err(ToolError::new)?;
                    started.push(job);
                }
                Err(error) => refused.push(json!({ "owner": owner, "why": error.message() })),
            }
        }
        Ok(json!({ "started": started, "refused": refused, "more": more }))
    }
}

impl From<KnowledgeError> for ToolError {
    fn from(error: KnowledgeError) -> Self {
        Self::new(error)
    }
}

//! Documents to search and to ask about. Each caller reaches the repo and their own, and no others.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use bot_engine::Meter;
use bot_engine::knowledge::{self, Answer, Ingested, KnowledgeError, SearchResults};
use monitor_core::FaultKind;
use schemars::JsonSchema;
use serde::Deserialize;
use supervisor::Caller;

use super::{Api, Body, Problem, Query, Result};
use crate::App;

pub(super) fn routes(api: &mut Api) {
    api.post("/ingest", "ingest", "Store a document, in place of its earlier version", ingest);
    api.delete("/ingest", "removeDocument", "Remove an ingested document", remove);
    api.post("/rag/search", "search", "Search the repo and the caller's documents", search);
    api.post("/rag/ask", "ask", "Answer a question from them, with citations", ask);
}

#[derive(Deserialize, JsonSchema)]
struct Document {
    /// What citations call it, such as a file's name or a URL. It is never fetched.
    source: String,
    /// Plain text or markdown.
    text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Source {
    source: String,
}

async fn ingest(
    State(app): State<App>,
    caller: Caller,
    Body(Document { source, text }): Body<Document>,
) -> Result<Json<Ingested>> {
    Ok(Json(app.knowledge.ingest(&caller.owner, &source, &text).await?))
}

async fn remove(
    State(app): State<App>,
    caller: Caller,
    Query(Source { source }): Query<Source>,
) -> Result<NoContent> {
    if app.knowledge.remove(&caller.owner, &source).await? {
        return Ok(NoContent);
    }
    Err(Problem::new(StatusCode::NOT_FOUND, format!("You have no document `{source:.100}`.")))
}

async fn search(
    State(app): State<App>,
    caller: Caller,
    Body(query): Body<knowledge::Query>,
) -> Result<Json<SearchResults>> {
    Ok(Json(app.knowledge.search(&caller.owner, &query).await?))
}

async fn ask(
    State(app): State<App>,
    caller: Caller,
    Body(query): Body<knowledge::Query>,
) -> Result<Json<Answer>> {
    app.require_model()?;
    let (knowledge, owner, meter) = (app.knowledge.clone(), caller.owner.clone(), Meter::default());
    let asking = async move {
        let answer = knowledge.ask(&owner, &query, None, &meter).await;
        (answer, meter.total_tokens())
    };
    Ok(Json(app.supervisor.spend(&caller, Box::pin(asking)).await??))
}

impl From<KnowledgeError> for Problem {
    fn from(error: KnowledgeError) -> Self {
        let status = match error {
            KnowledgeError::Store(error) => return error.into(),
            KnowledgeError::Invalid { field, .. } => {
                return Self::invalid(field, error.to_string());
            }
            KnowledgeError::Full(_) => StatusCode::CONFLICT,
            KnowledgeError::Model(ref fault) => match fault.kind {
                FaultKind::Unavailable { .. } => StatusCode::SERVICE_UNAVAILABLE,
                _ => StatusCode::BAD_GATEWAY,
            },
        };
        Self::new(status, error.to_string())
    }
}

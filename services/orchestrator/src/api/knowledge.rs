//! Documents to search and to ask about. Each caller reaches the repo and their own, and no others.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::NoContent;
use bot_engine::Meter;
use bot_engine::knowledge::{self, Answer, Ingested, Knowledge, KnowledgeError, SearchResults};
use jobs_store::Owner;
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
    let ingesting = move |knowledge: Knowledge, owner, meter| async move {
        knowledge.ingest(&owner, &source, &text, &meter).await
    };
    metered(&app, &caller, app.knowledge.embeds(), ingesting).await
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
    let searching = move |knowledge: Knowledge, owner, meter| async move {
        knowledge.search(&owner, &query, &meter).await
    };
    metered(&app, &caller, app.knowledge.embeds(), searching).await
}

async fn ask(
    State(app): State<App>,
    caller: Caller,
    Body(query): Body<knowledge::Query>,
) -> Result<Json<Answer>> {
    app.require_model()?;
    let asking = move |knowledge: Knowledge, owner, meter| async move {
        knowledge.ask(&owner, &query, None, &meter).await
    };
    metered(&app, &caller, true, asking).await
}

/// Work that calls a model comes out of the caller's budget for the day.
async fn metered<T: Send + 'static, Work>(
    app: &App,
    caller: &Caller,
    calls_model: bool,
    work: impl FnOnce(Knowledge, Owner, Meter) -> Work,
) -> Result<Json<T>>
where
    Work: Future<Output = Result<T, KnowledgeError>> + Send + 'static,
{
    let meter = Meter::default();
    let work = Box::pin(work(app.knowledge.clone(), caller.owner.clone(), meter.clone()));
    if !calls_model {
        return Ok(Json(work.await?));
    }
    let counted = async move { (work.await, meter.total_tokens()) };
    Ok(Json(app.supervisor.spend(caller, counted).await??))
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

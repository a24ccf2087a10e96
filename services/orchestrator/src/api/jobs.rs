//! Listing, reading and steering jobs. An `{id}` is a job's id or any of its conversation ids.

use std::time::Duration;

use axum::Json;
use axum::extract::State;
use jobs_store::{Cursor, JobFilter, JobId, JobSummary, Owner, Status, Timestamp};
use monitor_core::Activity;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use supervisor::{Caller, Delivery, JobView, OrderReply, Reader, ViewOptions, Words};

use super::{Api, Body, Path, Query, Result, events};
use crate::App;
use crate::retention::{self, Age};

pub(super) const WHOLE: ViewOptions = ViewOptions::plain(Reader::Program);
const DEFAULT_LIMIT: u32 = 50;

pub(super) fn routes(api: &mut Api) {
    api.get("/jobs", "listJobs", "List jobs, newest first", list);
    api.get("/jobs/{id}", "getJob", "Read a job, and perhaps wait for its end", read);
    api.get("/jobs/{id}/events", "followJob", "Stream a job's steps", events::follow);
    api.post("/jobs/{id}/abort", "abortJob", "Abort a job and all below it", abort);
    api.post("/jobs/{id}/retry", "retryJob", "Run a failed or aborted job again", retry);
    api.post("/jobs/{id}/message", "messageJob", "Steer a job, or answer its approval", message);
    api.post("/jobs/prune", "pruneJobs", "Remove jobs that ended long ago", prune);
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Filter {
    status: Option<Status>,
    /// The agent's id.
    bot_id: Option<String>,
    project: Option<String>,
    /// A user's id, or `operator`.
    owner: Option<String>,
    parent_job_id: Option<String>,
    /// The job that was started with this key, by the caller or by `owner`.
    idempotency_key: Option<String>,
    /// Default 50.
    #[schemars(range(min = 1, max = 500))]
    limit: Option<u32>,
    /// The `nextCursor` of the previous page.
    cursor: Option<Cursor>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct JobList {
    jobs: Vec<ListedJob>,
    /// Null on the last page.
    next_cursor: Option<Cursor>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct ListedJob {
    job_id: JobId,
    status: Status,
    activity: Option<Activity>,
    conversation_id: String,
    bot_id: String,
    owner: Owner,
    /// Its `convoName`, or else the start of its task.
    title: String,
    project: Option<String>,
    phase: Option<String>,
    parent_job_id: Option<JobId>,
    created_at: Timestamp,
    completed_at: Option<Timestamp>,
    retry_count: u32,
    total_tokens: u64,
}

async fn list(
    State(app): State<App>,
    caller: Caller,
    Query(query): Query<Filter>,
) -> Result<Json<JobList>> {
    // A key names a job only together with an owner.
    let key_owner = query.idempotency_key.as_ref().map(|_| caller.owner.clone());
    let filter = JobFilter {
        owner: query.owner.as_deref().map(Owner::from).or(key_owner),
        status: query.status,
        bot_id: query.bot_id,
        project: query.project,
        parent: query.parent_job_id.as_deref().map(JobId::from),
        idempotency_key: query.idempotency_key,
        before: query.cursor,
    };
    let limit = query.limit.unwrap_or(DEFAULT_LIMIT);
    let (jobs, next_cursor) = app.supervisor.list_jobs(&caller, filter, limit).await?;
    Ok(Json(JobList { jobs: jobs.into_iter().map(ListedJob::from).collect(), next_cursor }))
}

impl From<JobSummary> for ListedJob {
    fn from(job: JobSummary) -> Self {
        Self {
            job_id: job.id,
            status: job.status,
            activity: job.activity,
            conversation_id: job.conversation_id.to_string(),
            bot_id: job.bot_id,
            owner: job.owner,
            title: job.title,
            project: job.project,
            phase: job.phase,
            parent_job_id: job.parent,
            created_at: job.created_at,
            completed_at: job.completed_at,
            retry_count: job.retry_count,
            total_tokens: job.tokens,
        }
    }
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Read {
    /// Also return the prompts, tool calls and answers.
    include_messages: Option<bool>,
    /// Also return what the agent of an unfinished job last said.
    include_partial: Option<bool>,
    /// Seconds to wait for the job to end. A wait ends after 240 at the latest.
    #[schemars(range(min = 0, max = 86_400))]
    wait: Option<u32>,
}

async fn read(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Query(query): Query<Read>,
) -> Result<Json<JobView>> {
    let options = ViewOptions {
        include_messages: query.include_messages.unwrap_or_default(),
        include_partial: query.include_partial.unwrap_or_default(),
        ..WHOLE
    };
    let wait = Duration::from_secs(query.wait.unwrap_or_default().into());
    let checked = app.supervisor.check(&caller, &id, wait, options.page()).await?;
    Ok(Json(app.supervisor.view(checked, options).await?))
}

#[derive(Deserialize, JsonSchema)]
struct Abort {
    /// Why, for the record.
    reason: Option<String>,
}

async fn abort(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(body): Body<Abort>,
) -> Result<Json<JobView>> {
    let mut checked = app.supervisor.abort(&caller, &id, body.reason.as_deref()).await?;
    if checked.job.status == Status::Completed {
        // It ended first, and the abort read only a page of its answer.
        checked.job = app.supervisor.find(&caller, checked.job.id.as_str(), WHOLE.page()).await?;
    }
    Ok(Json(app.supervisor.view(checked, WHOLE).await?))
}

async fn retry(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<OrderReply>> {
    let spawned = app.supervisor.retry(&caller, &id).await?;
    Ok(Json(app.supervisor.reply_to(&caller, spawned, false, WHOLE).await))
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Delivered {
    job_id: JobId,
    delivery: Delivery,
}

async fn message(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(words): Body<Words>,
) -> Result<Json<Delivered>> {
    let (job_id, delivery) = app.supervisor.tell(&caller, &id, words).await?;
    Ok(Json(Delivered { job_id, delivery }))
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Prune {
    /// How long ago a job must have ended, such as `30d`.
    #[schemars(example = &"30d")]
    older_than: Age,
    /// The `nextCursor` of the previous call.
    cursor: Option<Cursor>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct PruneResult {
    /// How many jobs this call removed.
    pruned: u64,
    /// Null once every job has been looked at. Otherwise, call again with it.
    next_cursor: Option<Cursor>,
}

async fn prune(
    State(app): State<App>,
    caller: Caller,
    Body(body): Body<Prune>,
) -> Result<Json<PruneResult>> {
    caller.require_operator("prune jobs")?;
    let pruned = retention::sweep(app.supervisor.store(), &body.older_than, body.cursor).await?;
    Ok(Json(PruneResult { pruned: pruned.jobs, next_cursor: pruned.next }))
}

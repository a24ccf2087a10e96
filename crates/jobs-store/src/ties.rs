//! What a job is tied to outside its tree: the todo that it does, and the event that tells of its
//! end. Ties are made in the commit that accepts the job, and undone in the commit that ends it.
//!
//! `"column" || ''` keeps a statement, planned while the tables are empty, off the wrong index.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sqlx::PgConnection;

use crate::store::to_json;
use crate::{JobId, NewJob, Owner, Result, Store, TodoId, outbox, todo};

#[derive(Debug, Clone, Default)]
pub struct Ties {
    pub completion_event: Option<CompletionEvent>,
    /// An agent's item that is open, or that the job's parent holds.
    pub todo: Option<TodoId>,
    /// The job whose failure this one answers, and whose other ties it takes over.
    pub retry_of: Option<JobId>,
}

/// An Inngest event to send when the job ends, whatever its final status.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CompletionEvent {
    /// The event's name, such as forge/review.finished.
    pub name: String,
    /// Sent as the event's data, together with the job's id, status and result.
    pub data: Option<Map<String, Value>>,
}

impl Ties {
    pub(crate) fn is_empty(&self) -> bool {
        self.completion_event.is_none() && self.todo.is_none() && self.retry_of.is_none()
    }
}

impl Store {
    /// The items that a job has claimed by itself and not yet dispatched.
    pub async fn claims_to_dispatch(&self, job: &JobId) -> Result<Vec<TodoId>> {
        let query = sqlx::query_scalar!(
            r#"SELECT "id" AS "id: TodoId" FROM "TodoItem"
            WHERE "claimedBy" = $1 AND "status" || '' = 'in_progress' AND NOT "dispatched" LIMIT 20"#,
            job.as_str(),
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// The owner of the child that a job has spawned with this idempotency key.
    pub async fn keyed_child_owner(&self, parent: &JobId, key: &str) -> Result<Option<Owner>> {
        let query = sqlx::query_scalar!(
            r#"SELECT "owner" AS "owner: Owner" FROM "AgentJob"
            WHERE "parentJobId" = $1 AND "idempotencyKey" || '' = $2"#,
            parent.as_str(),
            key,
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }
}

/// False if the job's todo is not to be had.
pub(crate) async fn tie(connection: &mut PgConnection, job: &NewJob) -> sqlx::Result<bool> {
    let Ties { completion_event, todo, retry_of } = &job.ties;
    if job.ties.is_empty() {
        return Ok(true);
    }
    // The signal keeps the job's end off the path that touches only its own row.
    sqlx::query!(
        r#"UPDATE "AgentJob" SET "signals" = "signals" + 1,
            "completionEvent" = coalesce($2::text::json, (SELECT "completionEvent" FROM "AgentJob" WHERE "id" = $3))
        WHERE "id" = $1"#,
        job.id.as_str(),
        completion_event.as_ref().map(to_json),
        retry_of.as_ref().map(JobId::as_str),
    )
    .execute(&mut *connection)
    .await?;
    if let Some(earlier) = retry_of {
        take_over(connection, earlier, &job.id).await?;
    }

    let Some(todo) = todo else { return Ok(true) };
    let claimed = sqlx::query!(
        r#"UPDATE "TodoItem"
        SET "status" = 'in_progress', "claimedBy" = $2, "dispatched" = true, "updatedAt" = clock_timestamp()
        WHERE "id" = $1 AND "assignee" || '' = 'agent'
            AND ("status" || '' = 'open' OR "status" || '' = 'in_progress' AND "claimedBy" IS NOT DISTINCT FROM $3)"#,
        todo.as_str(),
        job.id.as_str(),
        job.parent.as_ref().map(|parent| parent.id.as_str()),
    );
    Ok(claimed.execute(connection).await?.rows_affected() == 1)
}

async fn take_over(
    connection: &mut PgConnection,
    earlier: &JobId,
    retry: &JobId,
) -> sqlx::Result<()> {
    // First, so that a todo which is being raised for the unheard failure is there to be closed.
    sqlx::query!(r#"UPDATE "AgentJob" SET "unheardAt" = NULL WHERE "id" = $1"#, earlier.as_str())
        .execute(&mut *connection)
        .await?;
    sqlx::query!(
        r#"WITH failure AS (
            UPDATE "TodoItem" SET "status" = 'done', "resolution" = 'retried', "note" = 'Retried as ' || $2,
                "closedAt" = coalesce("closedAt", now()), "updatedAt" = clock_timestamp()
            WHERE "jobId" = $1 AND "kind" || '' = 'failure'
        )
        UPDATE "TodoItem"
        SET "status" = 'in_progress', "claimedBy" = $2, "blocker" = NULL, "updatedAt" = clock_timestamp()
        WHERE "claimedBy" = $1 AND "dispatched" AND "assignee" || '' = 'agent' AND "status" || '' IN ('open', 'blocked')"#,
        earlier.as_str(),
        retry.as_str(),
    )
    .execute(connection)
    .await
    .map(drop)
}

/// For a job that has just ended.
pub(crate) async fn untie(
    connection: &mut PgConnection,
    job: &JobId,
    has_failure_todo: bool,
) -> sqlx::Result<()> {
    todo::release_claims(connection, job, has_failure_todo).await?;
    outbox::post_job_end(connection, job).await
}

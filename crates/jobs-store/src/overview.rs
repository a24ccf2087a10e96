//! Questions about many jobs or todos at once, for the dashboard.
//!
//! Accepting and ending a job must stay cheap, so no counter or text index is kept for these. Each
//! reads a bounded number of jobs, and lets its caller tell how far that reached.

use sqlx::types::Json;

use crate::store::name_of;
use crate::{
    Cursor, JobFilter, JobId, JobSummary, Owner, Result, Store, Timestamp, Todo, storable,
};

/// The jobs that were created in one minute, as they stand now.
#[derive(Debug, Clone, Copy)]
pub struct Tally {
    pub minute: Timestamp,
    pub running: i64,
    pub completed: i64,
    pub failed: i64,
    pub aborted: i64,
    pub repairs: i64,
    pub tokens: i64,
}

/// The running jobs of one runtime.
#[derive(Debug, Clone, Default)]
pub struct RuntimeLoad {
    pub runtime: String,
    pub running: i64,
    /// Those of the running jobs that wait for their turn.
    pub queued: i64,
    /// Since when an outage or a rate limit has held one of them up.
    pub troubled_since: Option<Timestamp>,
}

#[derive(Debug, Clone)]
pub struct JobSearch {
    /// Newest first.
    pub found: Vec<JobSummary>,
    /// The oldest job that was looked at, if there are older ones.
    pub horizon: Option<Cursor>,
}

impl JobSearch {
    /// How much is searched of a job's task, of its answer and of its error.
    pub const CHARS: u32 = 1000;
}

impl Store {
    /// Counts the newest `limit` of the jobs that were created since a time. Oldest first.
    pub async fn tallies(&self, since: Timestamp, limit: u32) -> Result<Vec<Tally>> {
        let query = sqlx::query_as!(
            Tally,
            r#"SELECT date_bin('1 minute', "createdAt", 'epoch') AS "minute!",
                count(*) FILTER (WHERE "status" = 'running') AS "running!",
                count(*) FILTER (WHERE "status" = 'completed') AS "completed!",
                count(*) FILTER (WHERE "status" = 'failed') AS "failed!",
                count(*) FILTER (WHERE "status" = 'aborted') AS "aborted!",
                sum("retryCount") AS "repairs!", sum("tokens")::bigint AS "tokens!"
            FROM (
                SELECT "createdAt", "status", "retryCount", "tokens" FROM "AgentJob"
                WHERE "createdAt" >= $1 ORDER BY "createdAt" DESC LIMIT $2
            ) newest GROUP BY 1 ORDER BY 1"#,
            since,
            i64::from(limit),
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    pub async fn runtime_loads(&self) -> Result<Vec<RuntimeLoad>> {
        let query = sqlx::query_as!(
            RuntimeLoad,
            r#"SELECT "runtime", count(*) AS "running!",
                count(*) FILTER (WHERE "activity" = 'queued') AS "queued!",
                min("troubledSince") AS troubled_since
            FROM "AgentJob" WHERE "status" = 'running' GROUP BY "runtime""#,
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// The todos that wait for a person, newest first.
    pub async fn todos_for_people(&self, before: Option<&Cursor>, limit: u32) -> Result<Vec<Todo>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(item) AS "todo!: Json<Todo>" FROM "TodoItem" item JOIN (
                SELECT "id" FROM "TodoForPerson" WHERE $1::timestamptz IS NULL OR ("createdAt", "id") < ($1, $2)
                ORDER BY "createdAt" DESC, "id" DESC LIMIT $3
            ) newest USING ("id") ORDER BY "createdAt" DESC, "id" DESC"#,
            before.map(|cursor| cursor.created_at),
            before.map(|cursor| cursor.id.as_str()),
            i64::from(limit),
        );
        let mut search = self.begin_search().await?;
        let todos = self.bounded(query.fetch_all(&mut *search)).await?;
        Ok(todos.into_iter().map(|todo| todo.0).collect())
    }

    /// Counts no further than `limit`.
    pub async fn count_todos_for_people(&self, limit: u32) -> Result<u64> {
        let query = sqlx::query_scalar!(
            r#"SELECT count(*) AS "count!" FROM (SELECT FROM "TodoForPerson" LIMIT $1) counted"#,
            i64::from(limit),
        );
        Ok(self.bounded(query.fetch_one(&self.pool)).await?.unsigned_abs())
    }

    /// Looks for `text`, in any letter case, in the newest `reach` jobs that pass the filter.
    pub async fn search_jobs(
        &self,
        filter: &JobFilter,
        text: &str,
        reach: u32,
        limit: u32,
    ) -> Result<JobSearch> {
        let horizon = self.horizon(filter, reach).await?;
        let text = storable(text);
        let found = self.jobs_containing(filter, Some(&text), horizon.as_ref(), limit).await?;
        Ok(JobSearch { found, horizon })
    }

    async fn horizon(&self, filter: &JobFilter, reach: u32) -> Result<Option<Cursor>> {
        let (bot_id, project) =
            (filter.bot_id.as_deref().map(storable), filter.project.as_deref().map(storable));
        let query = sqlx::query_as!(
            Cursor,
            r#"SELECT "createdAt" AS created_at, "id" FROM "AgentJob"
            WHERE ($1::text IS NULL OR "owner" = $1) AND ($2::text IS NULL OR "status" = $2)
                AND ($3::text IS NULL OR "botId" = $3) AND ($4::text IS NULL OR "project" = $4)
                AND ($5::text IS NULL OR "parentJobId" = $5)
                AND ($6::timestamptz IS NULL OR ("createdAt", "id") < ($6, $7))
            ORDER BY "createdAt" DESC, "id" DESC OFFSET $8 LIMIT 2"#,
            filter.owner.as_ref().map(Owner::as_str),
            filter.status.map(name_of),
            bot_id.as_deref(),
            project.as_deref(),
            filter.parent.as_ref().map(JobId::as_str),
            filter.before.as_ref().map(|cursor| cursor.created_at),
            filter.before.as_ref().map(|cursor| cursor.id.as_str()),
            i64::from(reach.saturating_sub(1)),
        );
        let mut search = self.begin_search().await?;
        let last_and_next = self.bounded(query.fetch_all(&mut *search)).await?;
        Ok(<[Cursor; 2]>::try_from(last_and_next).ok().map(|[last, _]| last))
    }
}

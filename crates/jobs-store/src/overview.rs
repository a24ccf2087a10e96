//! Questions about many jobs or todos at once, for the dashboard.
//!
//! Accepting and ending a job must stay cheap, so no counter or text index is kept for these. Each
//! reads a bounded number of jobs, and lets its caller tell how far that reached.

use sqlx::types::Json;

use crate::{Cursor, Result, Store, Timestamp, Todo};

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
}

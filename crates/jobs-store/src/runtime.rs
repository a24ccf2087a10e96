//! What replicas agree on about a runtime: its agents and its limits.

use std::num::NonZeroU32;
use std::time::Duration;

use crate::store::int;
use crate::{Fence, Result, Store};

#[derive(Debug, Clone, Copy)]
pub struct Advertisement<'a> {
    pub name: &'a str,
    pub honours_overrides: bool,
    pub max_concurrent: Option<NonZeroU32>,
    pub starts_per_minute: Option<NonZeroU32>,
}

#[derive(Debug, Clone)]
pub struct RuntimeRecord {
    pub name: String,
    /// JSON. Absent until some process has reached the runtime.
    pub directory: Option<String>,
    pub honours_overrides: bool,
    pub violations: i32,
    pub paused: bool,
    /// How many live replicas serve it.
    pub replicas: i64,
}

/// What a refusal taught.
#[derive(Debug, Clone, Copy, Default)]
pub struct LearnedLimit {
    pub concurrent: Option<NonZeroU32>,
    pub per_minute: Option<NonZeroU32>,
}

impl Store {
    pub async fn advertise(&self, runtime: Advertisement<'_>) -> Result<()> {
        let query = sqlx::query!(
            r#"INSERT INTO "Runtime" ("name", "honoursOverrides", "maxConcurrent", "startsPerMinute")
            VALUES ($1, $2, $3, $4)
            ON CONFLICT ("name") DO UPDATE
            SET "honoursOverrides" = $2, "maxConcurrent" = $3, "startsPerMinute" = $4"#,
            runtime.name,
            runtime.honours_overrides,
            limit(runtime.max_concurrent),
            limit(runtime.starts_per_minute),
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    pub async fn save_directory(&self, runtime: &str, directory: &str) -> Result<()> {
        let query = sqlx::query!(
            r#"UPDATE "Runtime" SET "directory" = $2::text::json
            WHERE "name" = $1 AND "directory"::text IS DISTINCT FROM $2"#,
            runtime,
            directory,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// Every runtime that any process has ever advertised.
    pub async fn runtimes(&self) -> Result<Vec<RuntimeRecord>> {
        let query = sqlx::query_as!(
            RuntimeRecord,
            r#"SELECT "name", "directory"::text, "honoursOverrides" AS honours_overrides, "violations",
                coalesce("pausedUntil" > now(), false) AS "paused!",
                (SELECT count(*) FROM "Replica" WHERE "retiredAt" IS NULL AND EXISTS (
                    SELECT FROM unnest("serves") served WHERE split_part(served, '/', 1) = "name"
                )) AS "replicas!"
            FROM "Runtime" ORDER BY "name""#,
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// Holds back all starts after one that never reached the runtime, and refunds its allowance.
    pub async fn pause_runtime(
        &self,
        runtime: &str,
        unsent: &Fence,
        pause: Duration,
    ) -> Result<()> {
        let query = sqlx::query!(
            r#"WITH refund AS (
                DELETE FROM "RuntimeHold"
                WHERE "runtime" = $1 AND "kind" = 'start' AND "jobId" = $2 AND "epoch" = $3
            )
            UPDATE "Runtime" SET "pausedUntil" = greatest("pausedUntil", now() + make_interval(secs => $4))
            WHERE "name" = $1"#,
            runtime,
            unsent.job.as_str(),
            unsent.epoch,
            pause.as_secs_f64(),
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// Counts a refusal, pauses the runtime and lowers its limit. LibreChat never forgets a
    /// violation, so the pause and the time for which the limit is kept double with each one.
    /// Returns the count.
    pub async fn record_violation(
        &self,
        runtime: &str,
        learned: LearnedLimit,
        retry_after: Duration,
    ) -> Result<i32> {
        let query = sqlx::query_scalar!(
            r#"UPDATE "Runtime" SET
                "violations" = "violations" + 1,
                "pausedUntil" = greatest("pausedUntil", now() + make_interval(
                    secs => greatest($4, least(2 ^ least("violations", 6), 61)))),
                "learnedConcurrent" = coalesce($2, "learnedConcurrent"),
                "learnedPerMinute" = coalesce($3, "learnedPerMinute"),
                "learnedUntil" = now() + interval '1 hour' * 2 ^ least("violations", 13)
            WHERE "name" = $1 RETURNING "violations""#,
            runtime,
            limit(learned.concurrent),
            limit(learned.per_minute),
            retry_after.as_secs_f64(),
        );
        self.bounded(query.fetch_one(&self.pool)).await
    }

    /// The runtimes that have counted at least this many violations, each with its count.
    pub async fn violations(&self, at_least: i32) -> Result<Vec<(String, i32)>> {
        let query = sqlx::query!(
            r#"SELECT "name", "violations" FROM "Runtime" WHERE "violations" >= $1"#,
            at_least
        )
        .map(|row| (row.name, row.violations));
        self.bounded(query.fetch_all(&self.pool)).await
    }
}

fn limit(limit: Option<NonZeroU32>) -> Option<i32> {
    limit.map(|limit| int(limit.get()))
}

//! Agents that are blocked in one of Forge's tools until another job ends.

use std::time::Duration;

use sqlx::PgExecutor;

use crate::{JobId, ReplicaId, Result, Store};

#[derive(Debug, Clone, Copy)]
pub struct WaitId(i64);

impl Store {
    /// The wait lapses by itself after `longest`, or with the replica that serves it.
    pub async fn begin_wait(
        &self,
        waiter: &JobId,
        target: &JobId,
        on_child: bool,
        replica: ReplicaId,
        longest: Duration,
    ) -> Result<Option<WaitId>> {
        let query = sqlx::query_scalar!(
            r#"WITH waiter AS (
                UPDATE "AgentJob" SET "signals" = "signals" + 1 WHERE "id" = $1 AND "sendBy" IS NOT NULL
                RETURNING "attempt"
            )
            INSERT INTO "JobWait" ("jobId", "attempt", "targetJobId", "onChild", "replicaId", "until")
            SELECT $1, "attempt", $2, $3, $4, now() + make_interval(secs => $5) FROM waiter RETURNING "id""#,
            waiter.as_str(),
            target.as_str(),
            on_child,
            replica.0,
            longest.as_secs_f64(),
        );
        Ok(self.bounded(query.fetch_optional(&self.pool)).await?.map(WaitId))
    }

    /// False once the wait has been cut short, or its agent's attempt has ended.
    pub async fn wait_stands(&self, wait: WaitId) -> Result<bool> {
        let query = sqlx::query!(r#"SELECT FROM "JobWait" WHERE "id" = $1"#, wait.0);
        Ok(self.bounded(query.execute(&self.pool)).await?.rows_affected() == 1)
    }

    pub async fn end_wait(&self, wait: WaitId) -> Result<()> {
        let query = sqlx::query!(r#"DELETE FROM "JobWait" WHERE "id" = $1"#, wait.0);
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }
}

/// If every slot is held by a run that is blocked in a wait, cuts short the waits of one of them,
/// for choice one that can be woken. Returns the jobs that it was waiting on.
pub(crate) async fn break_deadlock(
    executor: impl PgExecutor<'_>,
    runtime: &str,
) -> sqlx::Result<Vec<JobId>> {
    sqlx::query_scalar!(
        r#"WITH blocked AS (SELECT * FROM "LiveWait" WHERE "runtime" = $1)
        DELETE FROM "JobWait"
        WHERE "jobId" = (SELECT "jobId" FROM blocked ORDER BY "onChild" DESC, "id" DESC LIMIT 1)
            AND (SELECT count(DISTINCT "jobId") FROM blocked) >= (
                SELECT greatest("concurrent", (
                    SELECT count(*) FROM "AgentJob" WHERE "sendBy" IS NOT NULL AND "runtime" = $1
                )) FROM "RuntimeLimit" WHERE "name" = $1 AND "concurrent" IS NOT NULL
            )
        RETURNING "targetJobId" AS "target: JobId""#,
        runtime,
    )
    .fetch_all(executor)
    .await
}

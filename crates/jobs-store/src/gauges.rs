//! How things stand across all replicas, for metrics. Times are in seconds.

use crate::{Result, Store};

#[derive(Debug, Clone)]
pub struct Gauges {
    pub runtimes: Vec<RuntimeGauges>,
    /// The open todos that Forge raised for a person.
    pub open_todos: i64,
    /// The latest that any schedule's newest slot got its job, of those in the last hour.
    pub schedule_lateness: f64,
}

#[derive(Debug, Clone)]
pub struct RuntimeGauges {
    pub name: String,
    pub live: i64,
    pub queued: i64,
    /// How long the job that has been due for longest has waited.
    pub queue_wait: f64,
    pub violations: i32,
}

impl Store {
    pub async fn gauges(&self) -> Result<Gauges> {
        let runtimes = sqlx::query_as!(
            RuntimeGauges,
            r#"SELECT "name", "violations", queued AS "queued!",
                greatest(extract(epoch FROM now() - due), 0)::float8 AS "queue_wait!",
                (SELECT count(*) FROM "AgentJob" WHERE "sendBy" IS NOT NULL AND "runtime" = "name") AS "live!"
            FROM "Runtime", LATERAL (
                SELECT count(*) AS queued, min("dueAt") AS due FROM "AgentJob"
                WHERE "runtime" = "name" AND "dueAt" IS NOT NULL
            ) queue"#,
        );
        let rest = sqlx::query!(
            r#"SELECT (
                SELECT count(*) FROM "TodoItem"
                WHERE "status" IN ('open', 'blocked') AND "status" <> 'done' AND "assignee" = 'person' AND "kind" <> 'task'
            ) AS "open_todos!", (
                SELECT coalesce(extract(epoch FROM max("startedAt" - "dueAt")), 0)::float8
                FROM "Schedule", LATERAL (
                    SELECT "startedAt", "dueAt" FROM "ScheduleSlot"
                    WHERE "schedule" = "key" AND "startedAt" IS NOT NULL ORDER BY "number" DESC LIMIT 1
                ) newest WHERE "startedAt" > now() - interval '1 hour'
            ) AS "schedule_lateness!""#,
        );
        let runtimes = self.bounded(runtimes.fetch_all(&self.pool)).await?;
        let rest = self.bounded(rest.fetch_one(&self.pool)).await?;
        Ok(Gauges {
            runtimes,
            open_todos: rest.open_todos,
            schedule_lateness: rest.schedule_lateness,
        })
    }
}

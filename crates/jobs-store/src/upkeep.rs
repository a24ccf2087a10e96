//! Finding what would otherwise go unheard: unread failures, and jobs that cannot get on.

use std::time::Duration;

use crate::store::named;
use crate::{JobId, Result, Store, todo};

const BATCH: i64 = 100;

/// Why some jobs of a runtime have made no progress for a long while.
#[derive(Debug, Clone)]
pub struct Hindrance {
    pub runtime: String,
    pub kind: HindranceKind,
    pub jobs: i64,
    /// One of them.
    pub example: JobId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, serde::Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum HindranceKind {
    /// The runtime or its provider is down or rate-limited.
    Outage,
    /// No live process serves them.
    Unserved,
}

impl Store {
    /// Somebody has read these jobs' outcomes, so their failures need no todo.
    pub async fn mark_heard(&self, jobs: &[JobId]) -> Result<()> {
        let query = sqlx::query!(
            r#"UPDATE "AgentJob" SET "unheardAt" = NULL WHERE "id" = ANY($1) AND "unheardAt" IS NOT NULL"#,
            jobs as &[JobId],
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// Raises a todo for each failure whose time to be read is up. Returns how many.
    pub async fn escalate_unheard(&self) -> Result<usize> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let unheard = sqlx::query_scalar!(
                r#"UPDATE "AgentJob" SET "unheardAt" = NULL WHERE "id" = ANY(ARRAY(
                    SELECT "id" FROM "AgentJob" WHERE "unheardAt" <= now() LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
                )) RETURNING "id" AS "id: JobId""#,
                BATCH,
            )
            .fetch_all(&mut *transaction)
            .await?;
            for job in &unheard {
                todo::raise_for_failure(&mut transaction, job).await?;
            }
            transaction.commit().await.map(|()| unheard.len())
        })
        .await
    }

    /// What has held jobs up for longer than `patience`.
    pub async fn hindrances(&self, patience: Duration) -> Result<Vec<Hindrance>> {
        let query = sqlx::query!(
            r#"WITH cutoff AS (SELECT now() - make_interval(secs => $1) AS at),
            served AS (SELECT ARRAY(SELECT unnest("serves") FROM "Replica" WHERE "retiredAt" IS NULL) AS names),
            hindered AS (
                SELECT "id", "runtime", 'outage' AS kind FROM "AgentJob" WHERE "troubledSince" < (SELECT at FROM cutoff)
                UNION ALL
                SELECT "id", "runtime", 'unserved' FROM (
                    SELECT "id", "runtime", "botId" FROM "AgentJob" WHERE "dueAt" < (SELECT at FROM cutoff)
                    UNION ALL
                    SELECT "id", "runtime", "botId" FROM "AgentJob"
                    WHERE "replicaId" IS NULL AND "sendBy" < (SELECT at FROM cutoff)
                ) waiting, served
                WHERE NOT ARRAY["runtime", "runtime" || '/' || "botId"] && names AND NOT EXISTS (
                    SELECT FROM "Replica"
                    WHERE "seenAt" > (SELECT at FROM cutoff) AND "serves" && ARRAY["runtime", "runtime" || '/' || "botId"]
                )
            )
            SELECT "runtime" AS "runtime!", kind AS "kind!", count(*) AS "jobs!", min("id") AS "example!"
            FROM hindered GROUP BY 1, 2"#,
            patience.as_secs_f64(),
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?.into_iter();
        rows.map(|row| {
            let kind = named(&row.kind)?;
            Ok(Hindrance {
                runtime: row.runtime,
                kind,
                jobs: row.jobs,
                example: row.example.into(),
            })
        })
        .collect()
    }
}

//! Finding jobs that cannot get on.

use std::time::Duration;

use crate::store::named;
use crate::{JobId, Result, Store};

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

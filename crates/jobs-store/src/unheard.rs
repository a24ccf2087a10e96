//! Failures that a caller was to hear of. A reply can be lost, so sending one proves nothing: a
//! person is told, unless the job is retried or its parent is seen to have the result.

use monitor_core::Ledger;

use crate::{JobId, Result, Store, todo};

const BATCH: i64 = 100;

impl Store {
    /// Settles some of the failures whose time to be heard is up. Returns how many.
    pub async fn escalate_unheard(&self) -> Result<usize> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let failures = sqlx::query!(
                r#"WITH failure AS (
                    UPDATE "AgentJob" SET "unheardAt" = NULL WHERE "id" = ANY(ARRAY(
                        SELECT "id" FROM "AgentJob" WHERE "unheardAt" <= now() LIMIT $1 FOR NO KEY UPDATE SKIP LOCKED
                    )) RETURNING "id", "parentJobId", "detached"
                )
                SELECT "id" AS "id: JobId", parent."ledger"::text AS parent_ledger,
                    coalesce(parent."status" = 'completed', false) AS "parent_completed!"
                FROM failure LEFT JOIN LATERAL (
                    SELECT "status", "ledger" FROM "AgentJob"
                    WHERE "id" = failure."parentJobId" AND NOT failure."detached" OFFSET 0
                ) parent ON true"#,
                BATCH,
            )
            .fetch_all(&mut *transaction)
            .await?;
            for failure in &failures {
                // A parent completes only once it has been given every child's result.
                let is_heard = failure.parent_completed
                    || failure.parent_ledger.as_ref().is_some_and(|it| has_heard(it, &failure.id));
                if !is_heard {
                    todo::raise_for_failure(&mut transaction, &failure.id).await?;
                }
            }
            transaction.commit().await.map(|()| failures.len())
        })
        .await
    }
}

fn has_heard(ledger: &str, child: &JobId) -> bool {
    let ledger: Ledger = serde_json::from_str(ledger).unwrap_or_default();
    ledger.heard_children().any(|heard| heard == child.as_str())
}

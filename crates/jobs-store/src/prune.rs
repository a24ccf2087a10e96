//! Removing old jobs. A tree goes whole or not at all.

use crate::{Cursor, Result, Store, Timestamp};

/// Few enough that even full trees with long journals go within a statement's deadline.
const JOBS_PER_BATCH: i64 = 200;

#[derive(Debug, Clone)]
pub struct Pruned {
    pub jobs: u64,
    /// Where the next batch begins, unless this was the last.
    pub next: Option<Cursor>,
}

impl Store {
    /// Looks at one batch of jobs, oldest first, and removes each tree among them whose jobs all
    /// ended before `cutoff` and are no longer needed to tell a person.
    pub async fn prune(&self, cutoff: Timestamp, after: Option<&Cursor>) -> Result<Pruned> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            // A tree's children follow its root, so counting them too bounds the batch.
            let batch = sqlx::query!(
                r#"SELECT "id", "createdAt" AS created_at FROM "AgentJob"
                WHERE "createdAt" < $1 AND ("createdAt", "id") > (coalesce($2, '-infinity'::timestamptz), $3)
                ORDER BY "createdAt", "id" LIMIT $4"#,
                cutoff,
                after.map(|cursor| cursor.created_at),
                after.map_or("", |cursor| &cursor.id),
                JOBS_PER_BATCH,
            )
            .map(|row| Cursor { created_at: row.created_at, id: row.id })
            .fetch_all(&mut *transaction)
            .await?;
            let ids: Vec<_> = batch.iter().map(|job| job.id.clone()).collect();

            let doomed = sqlx::query_scalar!(
                r#"WITH root AS (
                    SELECT "id" FROM "AgentJob"
                    WHERE "id" = ANY($1) AND "parentJobId" IS NULL AND "completedAt" < $2
                    FOR UPDATE SKIP LOCKED
                )
                SELECT unnest(tree.members) AS "id!" FROM root, LATERAL (
                    SELECT array_agg(job."id") AS members, bool_and(
                        coalesce(job."completedAt" < $2, false) AND job."unheardAt" IS NULL
                        AND NOT EXISTS (SELECT FROM "TodoItem" WHERE "jobId" = job."id" AND "closedAt" IS NULL)
                        AND NOT EXISTS (SELECT FROM "TodoItem" WHERE "claimedBy" = job."id" AND "closedAt" IS NULL)
                    ) AS spent
                    FROM (
                        SELECT "id", "completedAt", "unheardAt" FROM "AgentJob" WHERE "id" = root."id"
                        UNION ALL
                        SELECT "id", "completedAt", "unheardAt" FROM "AgentJob"
                        WHERE "rootJobId" = root."id" AND "parentJobId" IS NOT NULL
                    ) job
                ) tree
                WHERE tree.spent"#,
                &ids,
                cutoff,
            )
            .fetch_all(&mut *transaction)
            .await?;

            // A conversation that a kept job goes on with passes to that job, and goes when it does.
            sqlx::query!(
                r#"UPDATE "ConversationRun" run SET "jobId" = coalesce((
                    SELECT "jobId" FROM "JobAttempt"
                    WHERE "conversationId" = run."conversationId" AND "jobId" <> ALL($1)
                    ORDER BY "startedAt" DESC LIMIT 1
                ), "jobId")
                WHERE "jobId" = ANY($1)"#,
                &doomed,
            )
            .execute(&mut *transaction)
            .await?;
            let removed = sqlx::query!(r#"DELETE FROM "AgentJob" WHERE "id" = ANY($1)"#, &doomed)
                .execute(&mut *transaction)
                .await?;
            transaction.commit().await?;

            let next = batch.into_iter().nth(JOBS_PER_BATCH as usize - 1);
            Ok(Pruned { jobs: removed.rows_affected(), next })
        })
        .await
    }
}

//! Parents and children. A transaction that writes to two jobs of a tree takes the tree's lock
//! first, since some work downwards and some upwards.

use std::time::Duration;

use monitor_core::Stop;
use sqlx::PgConnection;

use crate::store::{named, to_json};
use crate::{JobId, Limits, Refusal, Result, Status, Store};

/// The first half of the key of the advisory lock on a tree.
const LOCK_CLASS: i32 = 0x466F_7203;
/// How long a wake-up waits for the results of other children to join it.
const WAKE_UP_DELAY: Duration = Duration::from_millis(500);

#[derive(Debug, Clone)]
pub struct TreeNode {
    pub id: JobId,
    pub parent: JobId,
    pub bot_id: String,
    pub title: Option<String>,
    pub status: Status,
    pub detached: bool,
    pub tokens: i64,
}

impl Store {
    /// Everything below a job, oldest first, so that a parent precedes its children.
    pub async fn descendants(&self, job: &JobId, limit: i64) -> Result<Vec<TreeNode>> {
        let query = sqlx::query!(
            r#"SELECT "id", "parentJobId" AS "parent!", "botId" AS bot_id, "title", "status", "detached", "tokens"
            FROM "AgentJob"
            WHERE "parentJobId" IS NOT NULL AND $1 = ANY("ancestors")
                AND "rootJobId" = (SELECT "rootJobId" FROM "AgentJob" WHERE "id" = $1)
            ORDER BY "createdAt" LIMIT $2"#,
            job.as_str(),
            limit,
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?.into_iter();
        rows.map(|row| {
            Ok(TreeNode {
                id: row.id.into(),
                parent: row.parent.into(),
                bot_id: row.bot_id,
                title: row.title,
                status: named(&row.status)?,
                detached: row.detached,
                tokens: row.tokens,
            })
        })
        .collect()
    }

    /// The running jobs of the tree that `member` belongs to.
    pub async fn running_in_tree(&self, member: &JobId) -> Result<Vec<JobId>> {
        let query = sqlx::query_scalar!(
            r#"WITH root AS (SELECT "rootJobId" AS id FROM "AgentJob" WHERE "id" = $1)
            SELECT "id" AS "id!: JobId" FROM (
                SELECT "id", "status" FROM "AgentJob" WHERE "id" = (SELECT id FROM root)
                UNION ALL
                SELECT "id", "status" FROM "AgentJob"
                WHERE "parentJobId" IS NOT NULL AND "rootJobId" = (SELECT id FROM root)
                OFFSET 0
            ) tree WHERE "status" = 'running'"#,
            member.as_str(),
        );
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// Orders `top` and all below it to stop: `blamed` for the reason given, the others because of
    /// it. Whoever watches or next claims each job ends it. Returns the jobs that were ordered.
    pub async fn order_stop(&self, top: &JobId, blamed: &JobId, stop: &Stop) -> Result<Vec<JobId>> {
        let consequence = Stop::Abort {
            reason: match stop {
                Stop::Abort { .. } => format!("job {top} above it was aborted"),
                Stop::BudgetSpent { budget, .. } => {
                    format!("its tree's budget is spent ({budget})")
                }
            },
        };
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            lock(&mut transaction, top).await?;
            // Several jobs may see a budget spent at once. Only the first is blamed for it.
            let ordered = sqlx::query_scalar!(
                r#"UPDATE "AgentJob"
                SET "stop" = (CASE WHEN "id" = $2 THEN $3 ELSE $4 END)::json, "signals" = "signals" + 1
                WHERE "id" = ANY($1::text || ARRAY(
                    SELECT "id" FROM "AgentJob"
                    WHERE "parentJobId" IS NOT NULL AND $1 = ANY("ancestors")
                        AND "rootJobId" = (SELECT "rootJobId" FROM "AgentJob" WHERE "id" = $1)
                )) AND "completedAt" IS NULL AND "stop" IS NULL
                RETURNING "id" AS "id: JobId""#,
                top.as_str(),
                blamed.as_str(),
                to_json(stop),
                to_json(&consequence),
            )
            .fetch_all(&mut *transaction)
            .await?;
            transaction.commit().await.map(|()| ordered)
        })
        .await
    }
}

pub(crate) async fn lock(connection: &mut PgConnection, member: &JobId) -> sqlx::Result<()> {
    sqlx::query!(
        r#"SELECT FROM "AgentJob", pg_advisory_xact_lock($1, hashtext("rootJobId")) WHERE "id" = $2"#,
        LOCK_CLASS,
        member.as_str(),
    )
    .execute(connection)
    .await
    .map(drop)
}

/// Tells a parent that it has one more child, and gives that child's ancestors.
pub(crate) async fn add_child(
    connection: &mut PgConnection,
    parent: &JobId,
    limits: &Limits,
) -> sqlx::Result<Result<Vec<String>, Refusal>> {
    lock(connection, parent).await?;
    let row = sqlx::query!(
        r#"UPDATE "AgentJob" parent SET "childCount" = "childCount" + 1, "signals" = "signals" + 1
        WHERE "id" = $1 AND "status" = 'running' AND "stop" IS NULL
        RETURNING "ancestors" || "id" AS "ancestors!", 1 + (
            SELECT count(*) FROM "AgentJob"
            WHERE "parentJobId" IS NOT NULL AND "rootJobId" = parent."rootJobId"
        ) AS "tree_jobs!""#,
        parent.as_str(),
    )
    .fetch_optional(connection)
    .await?;

    let Some(row) = row else { return Ok(Err(Refusal::ParentEnded)) };
    if let Some(limit) = limits.depth.filter(|limit| row.ancestors.len() > limit.get() as usize) {
        return Ok(Err(Refusal::TooDeep(limit)));
    }
    if let Some(limit) = limits.tree_jobs.filter(|limit| row.tree_jobs >= limit.get().into()) {
        return Ok(Err(Refusal::TreeTooLarge(limit)));
    }
    Ok(Ok(row.ancestors))
}

/// Signals a job and, if it was only waiting for news, queues it behind its own children.
/// False if the job has ended or is to stop.
pub(crate) async fn wake(connection: &mut PgConnection, job: &JobId) -> sqlx::Result<bool> {
    let woken = sqlx::query!(
        r#"WITH children AS (
            SELECT max("turn") AS turn, count(*) AS running FROM "AgentJob"
            WHERE "parentJobId" = $1 AND "completedAt" IS NULL AND NOT "detached"
        )
        UPDATE "AgentJob" job SET
            "signals" = "signals" + 1,
            "dueAt" = CASE WHEN "sendBy" IS NULL THEN coalesce(
                "dueAt", now() + make_interval(secs => CASE WHEN running > 0 THEN $2::float8 ELSE 0 END)
            ) END,
            "turn" = CASE WHEN "sendBy" IS NULL AND "dueAt" IS NULL
                THEN coalesce(children.turn + 1, 0) ELSE job."turn" END,
            "activity" = CASE WHEN "sendBy" IS NULL AND "dueAt" IS NULL THEN 'queued' ELSE "activity" END
        FROM children WHERE "id" = $1 AND "status" = 'running' AND "stop" IS NULL"#,
        job.as_str(),
        WAKE_UP_DELAY.as_secs_f64(),
    )
    .execute(connection)
    .await?;
    Ok(woken.rows_affected() == 1)
}

/// Stops the children that nobody is left to hear. Each does the same for its own when it ends.
pub(crate) async fn abandon_children(
    connection: &mut PgConnection,
    parent: &JobId,
) -> sqlx::Result<Vec<JobId>> {
    sqlx::query_scalar!(
        r#"UPDATE "AgentJob" SET "stop" = $2::text::json, "signals" = "signals" + 1
        WHERE "parentJobId" = $1 AND "completedAt" IS NULL AND "stop" IS NULL AND NOT "detached"
        RETURNING "id" AS "id: JobId""#,
        parent.as_str(),
        to_json(&Stop::Abort { reason: format!("its parent {parent} ended without it") }),
    )
    .fetch_all(connection)
    .await
}

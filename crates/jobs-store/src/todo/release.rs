//! What becomes of the items that a job leaves unfinished.

use sqlx::PgConnection;

use crate::store::int;
use crate::{JobId, Todo, TodoId, outbox};

/// For a job that has just ended. Each item reopens, or is blocked if the job failed or too many
/// jobs have had it. No runner takes up a blocked item, so a person is told of it, unless the
/// failure has a todo.
// `|| ''` keeps a statement, planned while the table is empty, off the index of statuses.
pub(crate) async fn release_claims(
    connection: &mut PgConnection,
    job: &JobId,
    has_failure_todo: bool,
) -> sqlx::Result<()> {
    let released = sqlx::query!(
        r#"WITH held AS (
            SELECT item."id", CASE
                WHEN job."status" = 'failed' AND item."status" = 'in_progress'
                    THEN format('Job %s failed: %s', job."id", job."error")
                WHEN "unfinishedJobs" + 1 >= $2
                    THEN format('%s jobs have left it unfinished, lastly %s. See why, then reopen it.',
                        "unfinishedJobs" + 1, job."id")
            END AS why
            FROM "TodoItem" item, "AgentJob" job
            WHERE job."id" = $1 AND "claimedBy" = $1
                AND item."status" || '' IN ('in_progress', 'open') AND "assignee" || '' = 'agent'
            FOR NO KEY UPDATE OF item
        )
        UPDATE "TodoItem" item SET
            "status" = CASE WHEN why IS NULL THEN 'open' ELSE 'blocked' END, "blocker" = why,
            "jobId" = CASE WHEN why IS NULL THEN "jobId" ELSE $1 END,
            "unfinishedJobs" = "unfinishedJobs" + 1, "updatedAt" = clock_timestamp()
        FROM held WHERE item."id" = held."id" AND "claimedBy" = $1
        RETURNING item."id" AS "id: TodoId", why IS NOT NULL AS "is_blocked!""#,
        job.as_str(),
        int(Todo::MAX_UNFINISHED_JOBS),
    )
    .fetch_all(&mut *connection)
    .await?;
    for item in released {
        if item.is_blocked && !has_failure_todo {
            outbox::post_todo(connection, &item.id).await?;
        }
    }
    Ok(())
}

//! The todos that Forge itself raises when it needs a person.

use monitor_core::clip;
use sqlx::PgConnection;
use sqlx::types::Json;

use super::raise;
use crate::{Fence, JobId, Labels, NewTodo, Owner, Result, Store, Todo, TodoKind};

const MAX_TITLE_BYTES: usize = 120;

impl Todo {
    /// The runtime's id for the approval that this todo asks for, while the run waits for it.
    pub fn approval_id(&self) -> Option<&str> {
        self.cause.as_ref()?.strip_prefix(&approval_prefix(self.job_id.as_ref()?))
    }
}

impl Store {
    /// The todo that a job's failure raised.
    // `|| ''` keeps the plan off the index of kinds, which would read every failure.
    pub async fn failure_todo(&self, job: &JobId) -> Result<Option<Todo>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(item) AS "todo!: Json<Todo>" FROM "TodoItem" item
            WHERE "jobId" = $1 AND "kind" || '' = 'failure'"#,
            job.as_str(),
        );
        Ok(self.bounded(query.fetch_optional(&self.pool)).await?.map(|todo| todo.0))
    }

    /// Makes `current` the only lasting causes that begin with `prefix`: raises the new ones, and
    /// closes the todos of those that are over.
    pub async fn set_notices(&self, prefix: &str, current: &[NewTodo]) -> Result<()> {
        self.bounded(async {
            // The usual case, which the upkeep repeats all day, is one statement.
            if current.is_empty() {
                return settle(&mut *self.pool.acquire().await?, prefix, &[]).await;
            }
            let mut transaction = self.pool.begin().await?;
            set_notices(&mut transaction, prefix, current).await?;
            transaction.commit().await
        })
        .await
    }

    /// Raises a todo for the approval that a job's run is paused for, given as its id and its
    /// description, and closes any for an earlier one.
    pub async fn set_approval_todo(
        &self,
        fence: &Fence,
        pending: Option<(&str, &str)>,
    ) -> Result<()> {
        let job = &fence.job;
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            // The signal makes the attempt's conclusion look for a todo to close.
            let held = sqlx::query!(
                r#"UPDATE "AgentJob" SET "signals" = "signals" + 1 WHERE "id" = $1 AND "epoch" = $2"#,
                job.as_str(),
                fence.epoch,
            )
            .execute(&mut *transaction)
            .await?;
            if held.rows_affected() == 0 {
                return Ok(());
            }

            let prefix = approval_prefix(job);
            let cause = pending.map(|(id, _)| format!("{prefix}{id}"));
            settle(&mut transaction, &prefix, cause.as_slice()).await?;
            if let Some((_, description)) = pending {
                let todo = about_job(&mut transaction, job, TodoKind::Approval).await?;
                let blocker = description.to_owned();
                raise(&mut transaction, &NewTodo { owner: Owner::operator(), blocker, cause, ..todo }).await?;
            }
            transaction.commit().await
        })
        .await
    }
}

pub(crate) async fn set_notices(
    connection: &mut PgConnection,
    prefix: &str,
    current: &[NewTodo],
) -> sqlx::Result<()> {
    let causes: Vec<_> = current.iter().filter_map(|todo| todo.cause.clone()).collect();
    settle(connection, prefix, &causes).await?;
    for todo in current {
        raise(connection, todo).await?;
    }
    Ok(())
}

pub(crate) async fn raise_for_failure(
    connection: &mut PgConnection,
    job: &JobId,
) -> sqlx::Result<()> {
    let todo = about_job(connection, job, TodoKind::Failure).await?;
    raise(connection, &todo).await.map(drop)
}

pub(crate) async fn settle_approval(
    connection: &mut PgConnection,
    job: &JobId,
) -> sqlx::Result<()> {
    settle(connection, &approval_prefix(job), &[]).await
}

fn approval_prefix(job: &JobId) -> String {
    format!("approval:{job}:")
}

async fn about_job(
    connection: &mut PgConnection,
    job: &JobId,
    kind: TodoKind,
) -> sqlx::Result<NewTodo> {
    let row = sqlx::query!(
        r#"SELECT "owner", coalesce("title", substr("taskPrompt", 1, 200)) AS "title!", "error",
            "department", "project", "phase", "workProduct" AS work_product
        FROM "AgentJob" WHERE "id" = $1"#,
        job.as_str(),
    )
    .fetch_one(connection)
    .await?;
    let subject = row.title.split_whitespace().collect::<Vec<_>>().join(" ");
    let lead = if kind == TodoKind::Approval { "Approval needed" } else { "Job failed" };
    Ok(NewTodo {
        kind,
        blocker: row.error.unwrap_or_default(),
        job: Some(job.clone()),
        labels: Labels {
            title: None,
            department: row.department,
            project: row.project,
            phase: row.phase,
            work_product: row.work_product,
        },
        ..NewTodo::task(row.owner.into(), format!("🚫 {lead}: {}", clip(&subject, MAX_TITLE_BYTES)))
    })
}

/// Closes the todos whose cause begins with `prefix` and is not among those `lasting`.
async fn settle(
    connection: &mut PgConnection,
    prefix: &str,
    lasting: &[String],
) -> sqlx::Result<()> {
    sqlx::query!(
        r#"UPDATE "TodoItem" SET "cause" = NULL, "status" = CASE WHEN "closedAt" IS NULL THEN 'done' ELSE "status" END,
            "closedAt" = coalesce("closedAt", now()), "updatedAt" = clock_timestamp()
        WHERE "cause" >= $1 AND "cause" < $1 || chr(1114111) AND "cause" <> ALL($2)"#,
        prefix,
        lasting,
    )
    .execute(connection)
    .await
    .map(drop)
}

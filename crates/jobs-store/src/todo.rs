//! The todos that Forge raises when it needs a person.

use monitor_core::clip;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;

use crate::store::name_of;
use crate::{Fence, JobId, Labels, Owner, Result, Store, TodoId, storable};

const MAX_TITLE_BYTES: usize = 120;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TodoKind {
    /// A job failed.
    Failure,
    /// A run is paused until a person approves or rejects what it wants to do.
    Approval,
    /// Something is wrong that is no one job's fault, such as an outage.
    Notice,
}

#[derive(Debug, Clone)]
pub struct NewTodo {
    pub owner: Owner,
    pub kind: TodoKind,
    pub title: String,
    pub blocker: String,
    pub job: Option<JobId>,
    pub labels: Labels,
    /// While a cause lasts it raises no second todo, even if a person has closed the first.
    pub cause: Option<String>,
}

impl NewTodo {
    /// For the operator, about something that lasts until its cause is settled.
    pub fn notice(cause: String, title: String, blocker: String) -> Self {
        Self {
            owner: Owner::operator(),
            kind: TodoKind::Notice,
            title,
            blocker,
            job: None,
            labels: Labels::default(),
            cause: Some(cause),
        }
    }
}

#[derive(Debug, Clone)]
pub struct Todo {
    pub id: TodoId,
    pub title: String,
    pub project: Option<String>,
    pub phase: Option<String>,
    pub blocker: Option<String>,
    pub work_product: Option<String>,
}

impl Store {
    /// The todo that a job's failure raised.
    pub async fn failure_todo(&self, job: &JobId) -> Result<Option<Todo>> {
        let query = sqlx::query_as!(
            Todo,
            r#"SELECT "id", "title", "project", "phase", "blocker", "workProduct" AS work_product
            FROM "TodoItem" WHERE "jobId" = $1 AND "kind" = 'failure'"#,
            job.as_str(),
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }

    /// Makes `current` the only lasting causes that begin with `prefix`: raises the new ones, and
    /// closes the todos of those that are over.
    pub async fn set_notices(&self, prefix: &str, current: &[NewTodo]) -> Result<()> {
        let causes: Vec<_> = current.iter().filter_map(|todo| todo.cause.clone()).collect();
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            settle(&mut transaction, prefix, &causes).await?;
            for todo in current {
                raise(&mut transaction, todo).await?;
            }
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
                let blocker = format!("The agent waits for approval: {description}");
                raise(&mut transaction, &NewTodo { owner: Owner::operator(), blocker, cause, ..todo }).await?;
            }
            transaction.commit().await
        })
        .await
    }
}

pub(crate) async fn raise_for_failure(
    connection: &mut PgConnection,
    job: &JobId,
) -> sqlx::Result<()> {
    let todo = about_job(connection, job, TodoKind::Failure).await?;
    raise(connection, &todo).await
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
        owner: row.owner.into(),
        kind,
        title: format!("🚫 {lead}: {}", clip(&subject, MAX_TITLE_BYTES)),
        blocker: row.error.unwrap_or_default(),
        job: Some(job.clone()),
        labels: Labels {
            title: None,
            department: row.department,
            project: row.project,
            phase: row.phase,
            work_product: row.work_product,
        },
        cause: None,
    })
}

pub(crate) async fn raise(connection: &mut PgConnection, todo: &NewTodo) -> sqlx::Result<()> {
    let (id, title, blocker) = (TodoId::generate(), storable(&todo.title), storable(&todo.blocker));
    sqlx::query!(
        r#"INSERT INTO "TodoItem"
            ("id", "owner", "kind", "title", "blocker", "jobId", "department", "project", "phase", "workProduct", "cause")
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
        ON CONFLICT DO NOTHING"#,
        id.as_str(),
        todo.owner.as_str(),
        name_of(todo.kind),
        &*title,
        &*blocker,
        todo.job.as_ref().map(JobId::as_str),
        todo.labels.department,
        todo.labels.project,
        todo.labels.phase,
        todo.labels.work_product,
        todo.cause,
    )
    .execute(connection)
    .await
    .map(drop)
}

/// Closes the todos whose cause begins with `prefix` and is not among those `lasting`.
async fn settle(
    connection: &mut PgConnection,
    prefix: &str,
    lasting: &[String],
) -> sqlx::Result<()> {
    sqlx::query!(
        r#"UPDATE "TodoItem" SET "cause" = NULL, "status" = 'done', "closedAt" = coalesce("closedAt", now())
        WHERE "cause" >= $1 AND "cause" < $1 || chr(1114111) AND "cause" <> ALL($2)"#,
        prefix,
        lasting,
    )
    .execute(connection)
    .await
    .map(drop)
}

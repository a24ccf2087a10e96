//! Todo items: what they are, and how they are raised and edited.

mod find;
mod gate;
mod list;
mod quota;
mod raised;
mod release;

pub use find::TodoFilter;
pub use gate::GateKey;
pub use list::{NewTodoList, TodoList};
pub use quota::TodoQuota;
pub(crate) use raised::{raise_for_failure, set_notices, settle_approval};
pub(crate) use release::release_claims;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::store::{int, name_of};
use crate::{JobId, Labels, Owner, Result, Store, Timestamp, TodoId, TodoListId, outbox, storable};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TodoKind {
    /// Written by a person or an agent.
    Task,
    /// A project may not leave its phase until a person approves.
    Gate,
    /// A job failed.
    Failure,
    /// A run is paused until a person approves or rejects what it wants to do.
    Approval,
    /// Something is wrong that is no one job's fault, such as an outage.
    Notice,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Assignee {
    #[default]
    Person,
    Agent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TodoStatus {
    Open,
    InProgress,
    Blocked,
    Done,
    Cancelled,
}

impl TodoStatus {
    pub const UNFINISHED: [Self; 3] = [Self::Open, Self::InProgress, Self::Blocked];

    pub fn is_finished(self) -> bool {
        !Self::UNFINISHED.contains(&self)
    }
}

/// How a person answered a todo that asked something of them.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Approved,
    Rejected,
    Retried,
    Aborted,
}

// Its names in JSON are those of the table's columns, which is how it is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Todo {
    pub id: TodoId,
    pub list_id: Option<TodoListId>,
    pub owner: Owner,
    pub kind: TodoKind,
    pub assignee: Assignee,
    pub status: TodoStatus,
    pub title: String,
    pub description: Option<String>,
    pub department: Option<String>,
    pub project: Option<String>,
    pub phase: Option<String>,
    pub blocker: Option<String>,
    pub work_product: Option<String>,
    /// What whoever last worked on it or answered it had to say.
    pub note: Option<String>,
    /// The job that raised it, or whose failure blocks it.
    pub job_id: Option<JobId>,
    /// The job that holds it while it is in progress, and afterwards the last that did.
    pub claimed_by: Option<JobId>,
    /// How many jobs have ended without finishing it, since a person last opened it. Five block it.
    pub unfinished_jobs: u32,
    pub resolution: Option<Resolution>,
    /// An owner or a job.
    pub closed_by: Option<String>,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub closed_at: Option<Timestamp>,
    #[serde(default, skip_serializing)]
    #[schemars(skip)]
    cause: Option<String>,
}

impl Todo {
    /// So many jobs may leave an item unfinished before it is blocked for a person.
    pub const MAX_UNFINISHED_JOBS: u32 = 5;

    /// The running job that holds its claim.
    pub fn holder(&self) -> Option<&JobId> {
        self.claimed_by.as_ref().filter(|_| self.status == TodoStatus::InProgress)
    }
}

#[derive(Debug, Clone)]
pub struct NewTodo {
    pub owner: Owner,
    pub list: Option<TodoListId>,
    pub kind: TodoKind,
    pub assignee: Assignee,
    pub title: String,
    pub description: Option<String>,
    /// May be empty. An agent's item that has one starts as blocked.
    pub blocker: String,
    pub job: Option<JobId>,
    pub labels: Labels,
    /// While a cause lasts it raises no second todo, even if a person has closed the first.
    pub cause: Option<String>,
}

impl NewTodo {
    /// For a person.
    pub fn task(owner: Owner, title: String) -> Self {
        Self {
            owner,
            list: None,
            kind: TodoKind::Task,
            assignee: Assignee::Person,
            title,
            description: None,
            blocker: String::new(),
            job: None,
            labels: Labels::default(),
            cause: None,
        }
    }

    /// For the operator, about something that lasts until its cause is settled.
    pub fn notice(cause: String, title: String, blocker: String) -> Self {
        let task = Self::task(Owner::operator(), title);
        Self { kind: TodoKind::Notice, blocker, cause: Some(cause), ..task }
    }
}

#[derive(Debug)]
pub enum Saved {
    Yes(Box<Todo>),
    /// It has changed since it was read.
    Stale,
    /// The job that was to hold it has ended.
    HolderEnded,
    OverQuota,
}

impl Store {
    pub async fn todo(&self, id: &TodoId) -> Result<Option<Todo>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(item) AS "todo!: Json<Todo>" FROM "TodoItem" item WHERE "id" = $1"#,
            id.as_str(),
        );
        Ok(self.bounded(query.fetch_optional(&self.pool)).await?.map(|todo| todo.0))
    }

    /// Raises a todo, or gives the one that its cause already has. True if it is new.
    pub async fn add_todo(&self, todo: &NewTodo) -> Result<(Todo, bool)> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let added = raise_or_find(&mut transaction, todo).await?;
            transaction.commit().await.map(|()| added)
        })
        .await
    }

    /// As [`add_todo`](Self::add_todo), or `None` if it would be new and the quota is used up.
    pub async fn add_todo_within(
        &self,
        todo: &NewTodo,
        quota: Option<TodoQuota<'_>>,
    ) -> Result<Option<(Todo, bool)>> {
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let (todo, is_new) = raise_or_find(&mut transaction, todo).await?;
            if is_new && !quota::take(&mut transaction, quota).await? {
                return transaction.rollback().await.map(|()| None);
            }
            transaction.commit().await.map(|()| Some((todo, is_new)))
        })
        .await
    }

    /// Stores an edit of `before`, which holds no NUL. With `tell`, a person is told of it as well,
    /// which counts against the quota.
    pub async fn save_todo(
        &self,
        before: &Todo,
        after: &Todo,
        tell: bool,
        quota: Option<TodoQuota<'_>>,
    ) -> Result<Saved> {
        let claimant = after.holder().filter(|holder| before.holder() != Some(holder));
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            if let Some(job) = claimant {
                // The signal makes the job's end look for its claims.
                let signalled = sqlx::query!(
                    r#"UPDATE "AgentJob" SET "signals" = "signals" + 1 WHERE "id" = $1 AND "completedAt" IS NULL"#,
                    job.as_str(),
                );
                if signalled.execute(&mut *transaction).await?.rows_affected() == 0 {
                    return Ok(Saved::HolderEnded);
                }
            }
            let saved = sqlx::query_scalar!(
                r#"UPDATE "TodoItem" item SET
                    "assignee" = $3, "status" = $4, "title" = $5, "description" = $6, "department" = $7,
                    "project" = $8, "phase" = $9, "blocker" = $10, "workProduct" = $11, "note" = $12,
                    "claimedBy" = $13, "dispatched" = "dispatched" AND NOT $14, "resolution" = $15, "closedBy" = $16,
                    "closedAt" = CASE WHEN $17 THEN coalesce("closedAt", now()) END, "unfinishedJobs" = $18,
                    "cause" = CASE WHEN "kind" <> 'gate' OR $4 <> 'cancelled' THEN "cause" END,
                    "updatedAt" = clock_timestamp()
                WHERE "id" = $1 AND "updatedAt" = $2
                RETURNING to_json(item) AS "todo!: Json<Todo>""#,
                before.id.as_str(),
                before.updated_at,
                name_of(after.assignee),
                name_of(after.status),
                after.title,
                after.description,
                after.department,
                after.project,
                after.phase,
                after.blocker,
                after.work_product,
                after.note,
                after.claimed_by.as_ref().map(JobId::as_str),
                claimant.is_some(),
                after.resolution.map(name_of),
                after.closed_by,
                after.status.is_finished(),
                int(after.unfinished_jobs),
            );
            let Some(Json(saved)) = saved.fetch_optional(&mut *transaction).await? else {
                return Ok(Saved::Stale);
            };
            if tell {
                if !quota::take(&mut transaction, quota).await? {
                    return transaction.rollback().await.map(|()| Saved::OverQuota);
                }
                outbox::post_todo(&mut transaction, &saved.id).await?;
            }
            transaction.commit().await.map(|()| Saved::Yes(Box::new(saved)))
        })
        .await
    }
}

async fn raise_or_find(
    connection: &mut PgConnection,
    todo: &NewTodo,
) -> sqlx::Result<(Todo, bool)> {
    // The cause may be settled between the two statements.
    loop {
        if let Some(raised) = raise(connection, todo).await? {
            return Ok((raised, true));
        }
        let cause = todo.cause.as_deref().map(storable);
        let earlier = sqlx::query_scalar!(
            r#"SELECT to_json(item) AS "todo!: Json<Todo>" FROM "TodoItem" item WHERE "cause" = $1"#,
            cause.as_deref(),
        );
        if let Some(Json(earlier)) = earlier.fetch_optional(&mut *connection).await? {
            return Ok((earlier, false));
        }
    }
}

/// Stores a todo and, if it is for a person, its deliveries. `None` if its cause has one already.
pub(crate) async fn raise(
    connection: &mut PgConnection,
    todo: &NewTodo,
) -> sqlx::Result<Option<Todo>> {
    let (id, title, blocker) = (TodoId::generate(), storable(&todo.title), storable(&todo.blocker));
    let cause = todo.cause.as_deref().map(storable);
    let is_blocked = todo.assignee == Assignee::Agent && !blocker.is_empty();
    let raised = sqlx::query_scalar!(
        r#"INSERT INTO "TodoItem" AS item (
            "id", "listId", "owner", "kind", "assignee", "status", "title", "description", "blocker", "jobId",
            "department", "project", "phase", "workProduct", "cause"
        ) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, nullif($9, ''), $10, $11, $12, $13, $14, $15)
        ON CONFLICT DO NOTHING
        RETURNING to_json(item) AS "todo!: Json<Todo>""#,
        id.as_str(),
        todo.list.as_ref().map(TodoListId::as_str),
        todo.owner.as_str(),
        name_of(todo.kind),
        name_of(todo.assignee),
        name_of(if is_blocked { TodoStatus::Blocked } else { TodoStatus::Open }),
        &*title,
        todo.description,
        &*blocker,
        todo.job.as_ref().map(JobId::as_str),
        todo.labels.department,
        todo.labels.project,
        todo.labels.phase,
        todo.labels.work_product,
        cause.as_deref(),
    )
    .fetch_optional(&mut *connection)
    .await?;
    if raised.is_some() && todo.assignee == Assignee::Person {
        outbox::post_todo(connection, &id).await?;
    }
    Ok(raised.map(|todo| todo.0))
}

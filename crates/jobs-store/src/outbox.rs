//! What is still to be delivered. A row is written in the commit that it tells of, and deleted
//! once its destination has taken it.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgConnection;
use sqlx::types::Json;

use crate::store::{bigint, name_of, named};
use crate::{CompletionEvent, JobId, Result, Status, Store, Timestamp, Todo, TodoId, storable};

/// With the caller's own data, this fits the 256 KiB of Inngest's smallest plan however it is escaped.
const EVENT_RESULT_CHARS: i32 = 16_000;
const EVENT_ERROR_CHARS: i32 = 4_000;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Destination {
    Inngest,
    Webhook,
    File,
}

impl Destination {
    /// The variable that configures it.
    pub fn setting(self) -> &'static str {
        match self {
            Self::Inngest => "INNGEST_EVENT_KEY",
            Self::Webhook => "FORGE_WEBHOOK_URL",
            Self::File => "FORGE_TODO_FILE",
        }
    }
}

/// One delivery, taken to be tried.
#[derive(Debug, Clone)]
pub struct Parcel {
    /// The same on every try.
    pub id: String,
    pub created_at: Timestamp,
    /// Counting this one.
    pub attempts: u32,
    /// An error if the stored row cannot be read.
    pub content: Result<Content, String>,
}

#[derive(Debug, Clone)]
pub enum Content {
    /// As it is now.
    Todo(Box<Todo>),
    JobEnd(Box<JobEnd>),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct JobEnd {
    #[serde(skip_serializing)]
    pub event: CompletionEvent,
    pub job_id: JobId,
    pub status: Status,
    pub bot_id: String,
    pub conversation_id: String,
    pub result: Option<String>,
    pub result_truncated: bool,
    pub error: Option<String>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PendingDelivery {
    pub id: String,
    pub destination: Destination,
    pub todo_id: Option<TodoId>,
    pub job_id: Option<JobId>,
    pub created_at: Timestamp,
    pub due_at: Timestamp,
    pub attempts: u32,
    pub last_error: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Backlog {
    pub destination: Destination,
    pub deliveries: u64,
    pub oldest: Timestamp,
}

impl Store {
    /// Has deliveries queued for these destinations for so much longer, whoever raises them.
    pub async fn advertise_destinations(
        &self,
        destinations: &[Destination],
        term: Duration,
    ) -> Result<()> {
        let names: Vec<_> = destinations.iter().map(name_of).collect();
        let query = sqlx::query!(
            r#"INSERT INTO "Destination" ("name", "until")
            SELECT name, now() + make_interval(secs => $2) FROM unnest($1::text[]) name ORDER BY name
            ON CONFLICT ("name") DO UPDATE SET "until" = excluded."until""#,
            &names,
            term.as_secs_f64(),
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    pub async fn is_advertised(&self, destination: Destination) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT EXISTS (SELECT FROM "Destination" WHERE "name" = $1 AND "until" > now()) AS "is!""#,
            name_of(destination),
        );
        self.bounded(query.fetch_one(&self.pool)).await
    }

    /// Takes deliveries that are due, oldest first. Nobody else takes them for `lease`.
    pub async fn take_parcels(
        &self,
        destination: Destination,
        limit: usize,
        lease: Duration,
    ) -> Result<Vec<Parcel>> {
        let query = sqlx::query!(
            r#"UPDATE "Outbox" SET "dueAt" = now() + make_interval(secs => $3), "attempts" = "attempts" + 1
            WHERE "id" = ANY(ARRAY(
                SELECT "id" FROM "Outbox" WHERE "destination" = $1 AND "dueAt" <= now()
                ORDER BY "dueAt" LIMIT $2 FOR UPDATE SKIP LOCKED
            ))
            RETURNING "id", "createdAt" AS created_at, "attempts", "jobEnd"::text AS job_end,
                (SELECT to_json(item)::text FROM "TodoItem" item WHERE item."id" = "todoId") AS todo"#,
            name_of(destination),
            bigint(limit),
            lease.as_secs_f64(),
        )
        .map(|row| {
            let content = match row.todo {
                Some(todo) => serde_json::from_str(&todo).map(Content::Todo),
                None => serde_json::from_str(&row.job_end.unwrap_or_default()).map(Content::JobEnd),
            };
            Parcel {
                id: row.id,
                created_at: row.created_at,
                attempts: row.attempts.unsigned_abs(),
                content: content.map_err(|error| format!("its record cannot be read: {error}")),
            }
        });
        let mut parcels = self.bounded(query.fetch_all(&self.pool)).await?;
        parcels.sort_by_key(|parcel| parcel.created_at);
        Ok(parcels)
    }

    /// Whether any delivery is due within `time`, counting one that is being tried.
    pub async fn is_delivery_due(&self, destination: Destination, time: Duration) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT coalesce(min("dueAt") <= now() + make_interval(secs => $2), false) AS "is!"
            FROM "Outbox" WHERE "destination" = $1"#,
            name_of(destination),
            time.as_secs_f64(),
        );
        self.bounded(query.fetch_one(&self.pool)).await
    }

    /// Forgets a delivery that has arrived, or that nobody wants. False if there was none.
    pub async fn remove_delivery(&self, id: &str) -> Result<bool> {
        let id = storable(id);
        let query = sqlx::query!(r#"DELETE FROM "Outbox" WHERE "id" = $1"#, &*id);
        Ok(self.bounded(query.execute(&self.pool)).await?.rows_affected() == 1)
    }

    pub async fn postpone_delivery(&self, id: &str, wait: Duration, error: &str) -> Result<()> {
        let error = storable(error);
        let query = sqlx::query!(
            r#"UPDATE "Outbox" SET "dueAt" = now() + make_interval(secs => $2), "lastError" = $3 WHERE "id" = $1"#,
            id,
            wait.as_secs_f64(),
            &*error,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// The oldest that wait, up to `limit` for each destination.
    pub async fn pending_deliveries(&self, limit: u32) -> Result<Vec<PendingDelivery>> {
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(pending) AS "pending!: Json<PendingDelivery>" FROM "Destination", LATERAL (
                SELECT "id", "destination", "todoId", "jobId", "createdAt", "dueAt", "attempts", "lastError"
                FROM "Outbox" WHERE "destination" = "name" ORDER BY "createdAt" LIMIT $1
            ) pending ORDER BY "createdAt""#,
            i64::from(limit),
        );
        let pending = self.bounded(query.fetch_all(&self.pool)).await?;
        Ok(pending.into_iter().map(|pending| pending.0).collect())
    }

    /// How much waits for each destination that has anything waiting.
    pub async fn backlogs(&self) -> Result<Vec<Backlog>> {
        let query = sqlx::query!(
            r#"SELECT "destination", count(*) AS "deliveries!", min("createdAt") AS "oldest!"
            FROM "Outbox" GROUP BY 1"#
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?.into_iter();
        rows.map(|row| {
            let (destination, deliveries) =
                (named(&row.destination)?, row.deliveries.unsigned_abs());
            Ok(Backlog { destination, deliveries, oldest: row.oldest })
        })
        .collect()
    }

    /// The destinations whose oldest delivery has waited longer than `patience`, and its last error.
    pub async fn overdue_destinations(
        &self,
        patience: Duration,
    ) -> Result<Vec<(Destination, Option<String>)>> {
        let query = sqlx::query!(
            r#"SELECT "name", "lastError" AS error FROM "Destination", LATERAL (
                SELECT "createdAt", "lastError" FROM "Outbox" WHERE "destination" = "name" ORDER BY "createdAt" LIMIT 1
            ) oldest WHERE "until" > now() AND "createdAt" < now() - make_interval(secs => $1)"#,
            patience.as_secs_f64(),
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?.into_iter();
        rows.map(|row| Ok((named(&row.name)?, row.error))).collect()
    }
}

pub(crate) async fn post_todo(connection: &mut PgConnection, todo: &TodoId) -> sqlx::Result<()> {
    sqlx::query!(
        r#"INSERT INTO "Outbox" ("id", "destination", "todoId")
        SELECT 'msg_' || replace(gen_random_uuid()::text, '-', ''), "name", $1
        FROM "Destination" WHERE "name" IN ('webhook', 'file') AND "until" > now()"#,
        todo.as_str(),
    )
    .execute(connection)
    .await
    .map(drop)
}

/// Does nothing for a job with no completion event.
pub(crate) async fn post_job_end(connection: &mut PgConnection, job: &JobId) -> sqlx::Result<()> {
    sqlx::query!(
        r#"INSERT INTO "Outbox" ("id", "destination", "jobId", "jobEnd")
        SELECT "id" || '-ended', 'inngest', "id", json_build_object(
            'event', "completionEvent", 'jobId', "id", 'status', "status", 'botId', "botId",
            'conversationId', "conversationId", 'result', substr("result", 1, $2),
            'resultTruncated', "resultChars" > $2, 'error', substr("error", 1, $3)
        ) FROM "AgentJob" WHERE "id" = $1 AND "completionEvent" IS NOT NULL"#,
        job.as_str(),
        EVENT_RESULT_CHARS,
        EVENT_ERROR_CHARS,
    )
    .execute(connection)
    .await
    .map(drop)
}

//! Reading jobs: one whole, or many in brief.

use std::fmt;
use std::str::FromStr;

use monitor_core::{Activity, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::batch::{Row, in_order};
use crate::store::{int, name_of, named};
use crate::{JobId, Labels, Owner, Result, Store, Timestamp, storable};

/// A longer page is read by itself, so that it keeps no other reader waiting.
const MAX_SHARED_PAGE: u32 = 16 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Completed,
    Failed,
    Aborted,
}

impl fmt::Display for Status {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(&name_of(self))
    }
}

#[derive(Debug, Clone)]
pub struct Job {
    pub id: JobId,
    pub owner: Owner,
    /// From the root down to the parent.
    pub ancestors: Vec<JobId>,
    pub detached: bool,
    pub child_count: u32,
    pub runtime: String,
    pub bot_id: String,
    pub labels: Labels,
    pub metadata: Value,
    pub status: Status,
    pub activity: Option<Activity>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub conversation_id: Uuid,
    pub retry_count: u32,
    /// Empty if it cannot be read, so that the rest of the job still can.
    pub ledger: Ledger,
    /// The page of the answer that was asked for.
    pub result: Option<String>,
    pub result_chars: u32,
    pub result_value: Option<Value>,
    pub error: Option<String>,
    /// A failure that raises a todo unless somebody reads it soon.
    pub unheard: bool,
}

/// A stretch of an answer, in characters.
#[derive(Debug, Clone, Copy)]
pub struct ResultPage {
    pub offset: u32,
    pub length: u32,
}

impl ResultPage {
    pub const NONE: Self = Self { offset: 0, length: 0 };
    pub const WHOLE: Self = Self { offset: 0, length: 1 << 28 };
}

#[derive(Debug, Clone)]
pub struct JobSummary {
    pub id: JobId,
    pub owner: Owner,
    pub parent: Option<JobId>,
    pub bot_id: String,
    /// The title, or else the start of the task.
    pub title: String,
    pub project: Option<String>,
    pub phase: Option<String>,
    pub status: Status,
    pub activity: Option<Activity>,
    pub created_at: Timestamp,
    pub completed_at: Option<Timestamp>,
    pub conversation_id: Uuid,
    pub retry_count: u32,
    pub tokens: u64,
}

#[derive(Debug, Clone, Default)]
pub struct JobFilter {
    pub owner: Option<Owner>,
    pub status: Option<Status>,
    pub bot_id: Option<String>,
    pub project: Option<String>,
    pub parent: Option<JobId>,
    pub idempotency_key: Option<String>,
    pub before: Option<Cursor>,
}

/// A place in a list that is ordered by time of creation and then by id.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Cursor {
    pub created_at: Timestamp,
    pub id: String,
}

impl fmt::Display for Cursor {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{}.{}", self.created_at.0.as_microsecond(), self.id)
    }
}

impl From<Cursor> for String {
    fn from(cursor: Cursor) -> Self {
        cursor.to_string()
    }
}

impl TryFrom<String> for Cursor {
    type Error = &'static str;

    fn try_from(cursor: String) -> Result<Self, Self::Error> {
        cursor.parse()
    }
}

impl FromStr for Cursor {
    type Err = &'static str;

    fn from_str(cursor: &str) -> Result<Self, Self::Err> {
        let parsed = cursor.split_once('.').and_then(|(micros, id)| {
            let micros = micros.parse().ok().filter(|micros| *micros >= 0)?;
            let created_at = Timestamp(jiff::Timestamp::from_microsecond(micros).ok()?);
            Some(Self { created_at, id: storable(id).into() })
        });
        parsed.ok_or("send the cursor of the previous page as it came, or none for the first page")
    }
}

pub(crate) struct Read {
    id: JobId,
    page: ResultPage,
}

impl Row for Read {
    type Answer = Job;

    async fn run(connection: &mut PgConnection, rows: &[Self]) -> sqlx::Result<Vec<Option<Job>>> {
        let ids: Vec<_> = rows.iter().map(|row| row.id.clone()).collect();
        let (offsets, lengths): (Vec<_>, Vec<_>) =
            rows.iter().map(|row| (int(row.page.offset), int(row.page.length))).unzip();
        let found = sqlx::query!(
            r#"SELECT place AS "place!", "id" AS "id: JobId", "owner", "ancestors", "detached",
                "childCount" AS child_count, "runtime", "botId" AS bot_id,
                "title", "department", "project", "phase", "workProduct" AS work_product, "metadata", "status",
                "activity", "createdAt" AS created_at, "startedAt" AS started_at, "completedAt" AS completed_at,
                "conversationId" AS conversation_id, "retryCount" AS retry_count, "ledger"::text AS "ledger!",
                substr("result", least(start, "resultChars") + 1, least(length, "resultChars")) AS result,
                "resultChars" AS result_chars,
                CASE WHEN start = 0 AND length > 0 THEN "resultValue"::text END AS result_value,
                "error", "unheardAt" IS NOT NULL AS "unheard!"
            FROM unnest($1::text[], $2::int[], $3::int[]) WITH ORDINALITY AS asked(job, start, length, place),
                LATERAL (SELECT * FROM "AgentJob" WHERE "id" = job OFFSET 0) job"#,
            &ids as &[JobId],
            &offsets,
            &lengths,
        )
        .try_map(|row| Ok((row.place, Job {
            id: row.id,
            owner: row.owner.into(),
            ancestors: row.ancestors.into_iter().map(JobId::from).collect(),
            detached: row.detached,
            child_count: row.child_count.unsigned_abs(),
            runtime: row.runtime,
            bot_id: row.bot_id,
            labels: Labels {
                title: row.title,
                department: row.department,
                project: row.project,
                phase: row.phase,
                work_product: row.work_product,
            },
            metadata: row.metadata,
            status: named(&row.status).map_err(|error| sqlx::Error::Decode(error.into()))?,
            activity: row.activity.and_then(|activity| named(&activity).ok()),
            created_at: row.created_at,
            started_at: row.started_at,
            completed_at: row.completed_at,
            conversation_id: row.conversation_id,
            retry_count: row.retry_count.unsigned_abs(),
            ledger: serde_json::from_str(&row.ledger).unwrap_or_default(),
            result: row.result,
            result_chars: row.result_chars.unsigned_abs(),
            result_value: row.result_value.and_then(|value| serde_json::from_str(&value).ok()),
            error: row.error,
            unheard: row.unheard,
        })))
        .fetch_all(connection)
        .await?;
        Ok(in_order(&(1..).take(rows.len()).collect::<Vec<_>>(), found))
    }
}

impl Store {
    pub async fn job(&self, id: &JobId, page: ResultPage) -> Result<Option<Job>> {
        let read = Read { id: id.clone(), page };
        if page.length <= MAX_SHARED_PAGE {
            return self.reads.submit(self, read).await;
        }
        self.bounded(async { read.run_alone(&mut *self.pool.acquire().await?).await }).await
    }

    /// A job's task and the JSON of its spec, which are too large to read with the rest.
    pub async fn job_request(&self, id: &JobId) -> Result<Option<(String, String)>> {
        let query = sqlx::query!(
            r#"SELECT "taskPrompt" AS task, "spec"::text AS "spec!" FROM "AgentJob" WHERE "id" = $1"#,
            id.as_str(),
        )
        .map(|row| (row.task, row.spec));
        self.bounded(query.fetch_optional(&self.pool)).await
    }

    /// The running job whose current attempt is in this conversation, and its owner.
    pub async fn job_running_in(&self, conversation: Uuid) -> Result<Option<(JobId, Owner)>> {
        let query = sqlx::query!(
            r#"SELECT "id", "owner" FROM "AgentJob" WHERE "conversationId" = $1 AND "status" = 'running'"#,
            conversation,
        )
        .map(|row| (row.id.into(), row.owner.into()));
        self.bounded(query.fetch_optional(&self.pool)).await
    }

    /// Newest first.
    pub async fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<Vec<JobSummary>> {
        self.jobs_containing(filter, None, None, limit).await
    }

    /// No index serves `text`, so `horizon`, the oldest job to look at, bounds the search for it.
    pub(crate) async fn jobs_containing(
        &self,
        filter: &JobFilter,
        text: Option<&str>,
        horizon: Option<&Cursor>,
        limit: u32,
    ) -> Result<Vec<JobSummary>> {
        let (bot_id, project) =
            (filter.bot_id.as_deref().map(storable), filter.project.as_deref().map(storable));
        let key = filter.idempotency_key.as_deref().map(storable);
        let query = sqlx::query!(
            r#"SELECT "id", "owner", "parentJobId" AS "parent: JobId", "botId" AS bot_id,
                coalesce("title", substr("taskPrompt", 1, 120)) AS "title!", "project", "phase", "status", "activity",
                "createdAt" AS created_at, "completedAt" AS completed_at, "conversationId" AS conversation_id,
                "retryCount" AS retry_count, "tokens"
            FROM "AgentJob"
            WHERE ($1::text IS NULL OR "owner" = $1) AND ($2::text IS NULL OR "status" = $2)
                AND ($3::text IS NULL OR "botId" = $3) AND ($4::text IS NULL OR "project" = $4)
                AND ($5::text IS NULL OR "parentJobId" = $5) AND ($13::text IS NULL OR "idempotencyKey" = $13)
                AND ($6::timestamptz IS NULL OR ("createdAt", "id") < ($6, $7))
                AND ($9::timestamptz IS NULL OR ("createdAt", "id") >= ($9, $10))
                AND ($11::text IS NULL OR strpos(lower(concat_ws(E'\n', "title", substr("taskPrompt", 1, $12),
                    substr("result", 1, $12), substr("error", 1, $12))), lower($11)) > 0)
            ORDER BY "createdAt" DESC, "id" DESC LIMIT $8"#,
            filter.owner.as_ref().map(Owner::as_str),
            filter.status.map(name_of),
            bot_id.as_deref(),
            project.as_deref(),
            filter.parent.as_ref().map(JobId::as_str),
            filter.before.as_ref().map(|cursor| cursor.created_at),
            filter.before.as_ref().map(|cursor| cursor.id.as_str()),
            i64::from(limit),
            horizon.map(|cursor| cursor.created_at),
            horizon.map(|cursor| cursor.id.as_str()),
            text,
            int(crate::JobSearch::CHARS),
            key.as_deref(),
        );
        let mut search = self.begin_search().await?;
        let rows = self.bounded(query.fetch_all(&mut *search)).await?;
        rows.into_iter()
            .map(|row| {
                Ok(JobSummary {
                    id: row.id.into(),
                    owner: row.owner.into(),
                    parent: row.parent,
                    bot_id: row.bot_id,
                    title: row.title,
                    project: row.project,
                    phase: row.phase,
                    status: named(&row.status)?,
                    activity: row.activity.and_then(|activity| named(&activity).ok()),
                    created_at: row.created_at,
                    completed_at: row.completed_at,
                    conversation_id: row.conversation_id,
                    retry_count: row.retry_count.unsigned_abs(),
                    tokens: row.tokens.unsigned_abs(),
                })
            })
            .collect()
    }
}

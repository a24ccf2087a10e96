//! Reading one job.

use monitor_core::{Activity, Ledger};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::batch::{Row, in_order};
use crate::store::{int, named};
use crate::{JobId, Labels, Owner, Result, Store, Timestamp};

/// A longer page is read by itself, so that it keeps no other reader waiting.
pub(crate) const MAX_SHARED_PAGE: u32 = 16 * 1024;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Running,
    Completed,
    Failed,
    Aborted,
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
}

impl Job {
    /// The parent, unless the job is detached from it. It is woken when the job ends.
    pub fn awaiting_parent(&self) -> Option<&JobId> {
        self.ancestors.last().filter(|_| !self.detached)
    }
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

    pub fn covers(self, job: &Job) -> bool {
        self.offset == 0 && self.length > job.result_chars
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
        let found = sqlx::query_as!(
            JobRow,
            r#"SELECT place AS "place!", "id", "owner", "ancestors", "detached",
                "childCount" AS child_count, "runtime", "botId" AS bot_id,
                "title", "department", "project", "phase", "workProduct" AS work_product, "metadata", "status",
                "activity", "createdAt" AS created_at, "startedAt" AS started_at, "completedAt" AS completed_at,
                "conversationId" AS conversation_id, "retryCount" AS retry_count, "ledger"::text AS "ledger!",
                substr("result", least(start, "resultChars") + 1, least(length, "resultChars")) AS result,
                "resultChars" AS result_chars,
                CASE WHEN start = 0 AND length > 0 THEN "resultValue"::text END AS result_value,
                "error"
            FROM unnest($1::text[], $2::int[], $3::int[]) WITH ORDINALITY AS asked(job, start, length, place),
                LATERAL (SELECT * FROM "AgentJob" WHERE "id" = job OFFSET 0) job"#,
            &ids as &[JobId],
            &offsets,
            &lengths,
        )
        .fetch_all(connection)
        .await?;
        JobRow::in_order(found, rows.len())
    }
}

/// A job as a statement returns it, for the row of its batch that `place` counts from 1.
pub(crate) struct JobRow {
    pub place: i64,
    pub id: String,
    pub owner: String,
    pub ancestors: Vec<String>,
    pub detached: bool,
    pub child_count: i32,
    pub runtime: String,
    pub bot_id: String,
    pub title: Option<String>,
    pub department: Option<String>,
    pub project: Option<String>,
    pub phase: Option<String>,
    pub work_product: Option<String>,
    pub metadata: Value,
    pub status: String,
    pub activity: Option<String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub completed_at: Option<Timestamp>,
    pub conversation_id: Uuid,
    pub retry_count: i32,
    pub ledger: String,
    pub result: Option<String>,
    pub result_chars: i32,
    pub result_value: Option<String>,
    pub error: Option<String>,
}

impl JobRow {
    pub(crate) fn in_order(rows: Vec<Self>, batch: usize) -> sqlx::Result<Vec<Option<Job>>> {
        let jobs = rows.into_iter().map(|row| Ok((row.place, row.into_job()?)));
        Ok(in_order(&(1..).take(batch).collect::<Vec<_>>(), jobs.collect::<sqlx::Result<_>>()?))
    }

    fn into_job(self) -> sqlx::Result<Job> {
        let Self { title, department, project, phase, work_product, .. } = self;
        Ok(Job {
            id: self.id.into(),
            owner: self.owner.into(),
            ancestors: self.ancestors.into_iter().map(JobId::from).collect(),
            detached: self.detached,
            child_count: self.child_count.unsigned_abs(),
            runtime: self.runtime,
            bot_id: self.bot_id,
            labels: Labels { title, department, project, phase, work_product },
            metadata: self.metadata,
            status: named(&self.status).map_err(|error| sqlx::Error::Decode(error.into()))?,
            activity: self.activity.and_then(|activity| named(&activity).ok()),
            created_at: self.created_at,
            started_at: self.started_at,
            completed_at: self.completed_at,
            conversation_id: self.conversation_id,
            retry_count: self.retry_count.unsigned_abs(),
            ledger: serde_json::from_str(&self.ledger).unwrap_or_default(),
            result: self.result,
            result_chars: self.result_chars.unsigned_abs(),
            result_value: self.result_value.and_then(|value| serde_json::from_str(&value).ok()),
            error: self.error,
        })
    }
}

impl Store {
    pub async fn job(&self, id: &JobId, page: ResultPage) -> Result<Option<Job>> {
        let read = Read { id: id.clone(), page };
        let job = if page.length <= MAX_SHARED_PAGE {
            self.reads.submit(self, read).await?
        } else {
            self.bounded(async { read.run_alone(&mut *self.pool.acquire().await?).await }).await?
        };
        let Some(mut job) = job else { return Ok(None) };
        self.complete_page(&mut job, page).await?;
        Ok(Some(job))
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
}

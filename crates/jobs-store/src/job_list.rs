//! Listing and searching jobs, each in brief.

use monitor_core::Activity;
use uuid::Uuid;

use crate::store::{int, name_of, named};
use crate::{Cursor, JobId, Owner, Result, Status, Store, Timestamp, storable};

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

#[derive(Debug, Clone)]
pub struct JobSearch {
    /// Newest first.
    pub found: Vec<JobSummary>,
    /// The oldest job that was looked at, if there are older ones.
    pub horizon: Option<Cursor>,
}

impl JobSearch {
    /// How much is searched of a job's task, of its answer and of its error.
    pub const CHARS: u32 = 1000;
}

/// Which of the jobs that pass a filter are listed.
#[derive(Default)]
struct Scan<'a> {
    text: Option<&'a str>,
    /// The oldest job to look at. It bounds the search for `text`, which no index serves.
    horizon: Option<&'a Cursor>,
    /// How many of the newest are left out.
    skip: u32,
}

impl Store {
    /// Newest first.
    pub async fn jobs(&self, filter: &JobFilter, limit: u32) -> Result<Vec<JobSummary>> {
        self.list_jobs(filter, Scan::default(), limit).await
    }

    /// Looks for `text`, in any letter case, in the newest `reach` jobs that pass the filter.
    pub async fn search_jobs(
        &self,
        filter: &JobFilter,
        text: &str,
        reach: u32,
        limit: u32,
    ) -> Result<JobSearch> {
        let edge = Scan { skip: reach.saturating_sub(1), ..Scan::default() };
        let mut last_and_next = self.list_jobs(filter, edge, 2).await?;
        let horizon =
            Cursor::cut_page(&mut last_and_next, 1, |job| (job.created_at, job.id.as_str()));
        let scan = Scan { text: Some(&storable(text)), horizon: horizon.as_ref(), skip: 0 };
        Ok(JobSearch { found: self.list_jobs(filter, scan, limit).await?, horizon })
    }

    async fn list_jobs(
        &self,
        filter: &JobFilter,
        scan: Scan<'_>,
        limit: u32,
    ) -> Result<Vec<JobSummary>> {
        let Scan { text, horizon, skip } = scan;
        let (bot_id, project) =
            (filter.bot_id.as_deref().map(storable), filter.project.as_deref().map(storable));
        let key = filter.idempotency_key.as_deref().map(storable);
        let query = sqlx::query!(
            r#"SELECT "id", "owner", "parentJobId" AS "parent: JobId", "botId" AS bot_id,
                coalesce("title", substr("taskPrompt", 1, 120)) AS "title!", "project", "phase", "status", "activity",
                "createdAt" AS created_at, "completedAt" AS completed_at, "conversationId" AS conversation_id,
                "retryCount" AS retry_count, "tokens"
            FROM (
                SELECT * FROM "AgentJob"
                WHERE ($1::text IS NULL OR "owner" = $1) AND ($2::text IS NULL OR "status" = $2)
                    AND ($3::text IS NULL OR "botId" = $3) AND ($4::text IS NULL OR "project" = $4)
                    AND ($5::text IS NULL OR "parentJobId" = $5) AND ($13::text IS NULL OR "idempotencyKey" = $13)
                    AND ($6::timestamptz IS NULL OR ("createdAt", "id") < ($6, $7))
                    AND ($9::timestamptz IS NULL OR ("createdAt", "id") >= ($9, $10))
                    AND ($11::text IS NULL OR strpos(lower(concat_ws(E'\n', "title", substr("taskPrompt", 1, $12),
                        substr("result", 1, $12), substr("error", 1, $12))), lower($11)) > 0)
                ORDER BY "createdAt" DESC, "id" DESC OFFSET $14 LIMIT $8
            ) job ORDER BY "createdAt" DESC, "id" DESC"#,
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
            int(JobSearch::CHARS),
            key.as_deref(),
            i64::from(skip),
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

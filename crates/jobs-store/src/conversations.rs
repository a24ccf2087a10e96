//! The built-in runtime's conversations: runs, and their steps.
//!
//! A write checks the job's epoch but takes no lock on the job, which would hold up its checkpoints.
//! A write that races with a takeover is settled by the step's number: only one writer gets each.

use uuid::Uuid;

use crate::store::int;
use crate::{Fence, JobId, Result, Store};

#[derive(Debug, Clone, Copy)]
pub struct NewRun<'a> {
    pub id: Uuid,
    pub conversation_id: Uuid,
    pub parent_id: Option<Uuid>,
    pub bot_id: &'a str,
    /// JSON that only the runtime reads.
    pub terms: &'a str,
    /// JSON, likewise.
    pub first_step: &'a str,
}

#[derive(Debug, Clone, Copy)]
pub struct NewStep<'a> {
    pub run_id: Uuid,
    /// How many steps the run has before this one.
    pub number: usize,
    /// JSON that only the runtime reads.
    pub entries: &'a str,
    pub handed_to: Option<&'a str>,
    pub ends_run: bool,
}

#[derive(Debug)]
pub struct RunRecord {
    /// The run's job, at its present epoch.
    pub fence: Fence,
    pub bot_id: String,
    pub terms: String,
    pub aborted: bool,
    pub steps: Vec<String>,
}

/// What a run passes on to one that follows it.
#[derive(Debug)]
pub struct RunLegacy {
    pub handed_to: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RunAbort {
    Stopped,
    NotRunning,
    /// The job has changed hands.
    Fenced,
}

impl Store {
    /// False if the job has changed hands. A run that is stored already stays as it is.
    pub async fn create_run(&self, fence: &Fence, run: &NewRun<'_>) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"WITH job AS (SELECT "id" FROM "AgentJob" WHERE "id" = $1 AND "epoch" = $2),
            run AS (
                INSERT INTO "ConversationRun" ("id", "conversationId", "parentId", "jobId", "botId", "handedTo", "terms")
                SELECT $3, $4, $5, job."id", $6, (SELECT "handedTo" FROM "ConversationRun" WHERE "id" = $5), $7::text::json
                FROM job
                ON CONFLICT DO NOTHING
                RETURNING "id"
            ), step AS (
                INSERT INTO "ConversationStep" ("runId", "number", "entries") SELECT "id", 0, $8::text::json FROM run
            )
            SELECT EXISTS (SELECT FROM job) AS "held!""#,
            fence.job.as_str(),
            fence.epoch,
            run.id,
            run.conversation_id,
            run.parent_id,
            run.bot_id,
            run.terms,
            run.first_step,
        );
        self.bounded(query.fetch_one(&self.pool)).await
    }

    /// False if the job has changed hands, the run was aborted, or another step has the number.
    /// A write whose answer was lost can be repeated.
    pub async fn append_step(&self, fence: &Fence, step: &NewStep<'_>) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"WITH job AS (SELECT FROM "AgentJob" WHERE "id" = $1 AND "epoch" = $2),
            run AS (
                UPDATE "ConversationRun" SET
                    "stepCount" = $4 + 1, "handedTo" = coalesce($6, "handedTo"),
                    "status" = CASE WHEN $7 THEN 'ended' ELSE 'running' END
                WHERE "id" = $3 AND "stepCount" = $4 AND "status" = 'running' AND EXISTS (SELECT FROM job)
                RETURNING "id"
            ), step AS (
                INSERT INTO "ConversationStep" ("runId", "number", "entries") SELECT "id", $4, $5::text::json FROM run
            )
            SELECT EXISTS (SELECT FROM run) OR EXISTS (
                SELECT FROM job, "ConversationRun" run JOIN "ConversationStep" ON "runId" = run."id"
                WHERE run."id" = $3 AND "status" <> 'aborted' AND "number" = $4 AND "entries"::text = $5
            ) AS "stored!""#,
            fence.job.as_str(),
            fence.epoch,
            step.run_id,
            int(step.number),
            step.entries,
            step.handed_to,
            step.ends_run,
        );
        self.bounded(query.fetch_one(&self.pool)).await
    }

    pub async fn abort_run(&self, fence: &Fence, run_id: Uuid) -> Result<RunAbort> {
        let query = sqlx::query!(
            r#"WITH job AS (SELECT FROM "AgentJob" WHERE "id" = $1 AND "epoch" = $2),
            run AS (
                UPDATE "ConversationRun" SET "status" = 'aborted'
                WHERE "id" = $3 AND "status" = 'running' AND EXISTS (SELECT FROM job)
                RETURNING "id"
            )
            SELECT EXISTS (SELECT FROM job) AS "held!", EXISTS (SELECT FROM run) AS "stopped!""#,
            fence.job.as_str(),
            fence.epoch,
            run_id,
        );
        let row = self.bounded(query.fetch_one(&self.pool)).await?;
        Ok(match (row.held, row.stopped) {
            (false, _) => RunAbort::Fenced,
            (true, true) => RunAbort::Stopped,
            (true, false) => RunAbort::NotRunning,
        })
    }

    /// The runs that lead to this one, oldest first, and then the run itself.
    pub async fn run_lineage(&self, run_id: Uuid) -> Result<Vec<RunRecord>> {
        let query = sqlx::query!(
            r#"WITH RECURSIVE lineage AS (
                SELECT *, 0 AS depth FROM "ConversationRun" WHERE "id" = $1
                UNION ALL
                SELECT parent.*, depth + 1 FROM lineage, LATERAL (
                    SELECT * FROM "ConversationRun" WHERE "id" = lineage."parentId" LIMIT 1
                ) parent
            )
            SELECT "jobId" AS "job!: JobId", "botId" AS "bot_id!", "terms"::text AS "terms!",
                "status" = 'aborted' AS "aborted!",
                (SELECT "epoch" FROM "AgentJob" WHERE "id" = lineage."jobId") AS "epoch!",
                ARRAY(
                    SELECT "entries"::text FROM "ConversationStep" WHERE "runId" = lineage."id" ORDER BY "number"
                ) AS "steps!"
            FROM lineage ORDER BY depth DESC"#,
            run_id,
        )
        .map(|row| RunRecord {
            fence: Fence { job: row.job, epoch: row.epoch },
            bot_id: row.bot_id,
            terms: row.terms,
            aborted: row.aborted,
            steps: row.steps,
        });
        self.bounded(query.fetch_all(&self.pool)).await
    }

    /// `None` if the conversation has no such run.
    pub async fn run_legacy(
        &self,
        conversation_id: Uuid,
        run_id: Uuid,
    ) -> Result<Option<RunLegacy>> {
        let query = sqlx::query_as!(
            RunLegacy,
            r#"SELECT "handedTo" AS handed_to FROM "ConversationRun" WHERE "id" = $1 AND "conversationId" = $2"#,
            run_id,
            conversation_id,
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }

    /// The bot that has the conversation's newest run.
    pub async fn conversation_bot(&self, conversation_id: Uuid) -> Result<Option<String>> {
        let query = sqlx::query_scalar!(
            r#"SELECT coalesce("handedTo", "botId") AS "bot!" FROM "ConversationRun"
            WHERE "conversationId" = $1 ORDER BY "createdAt" DESC LIMIT 1"#,
            conversation_id,
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }
}

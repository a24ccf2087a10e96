//! The statement that stores new jobs, each with its first attempt.

use serde::Serialize;
use serde_json::Value;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::batch::{Row, in_order, json_array};
use crate::store::{bigint, to_json};
use crate::{Acceptance, JobId, Limits, NewJob, Owner, ReplicaId, SEND_WINDOW};

/// It has no effect if a limit or a unique key stands in the way.
pub(crate) struct Insert {
    id: JobId,
    fields: String,
}

#[derive(Serialize)]
struct Fields<'a> {
    id: &'a JobId,
    runtime: &'a str,
    bot_id: &'a str,
    task: &'a str,
    owner: &'a Owner,
    title: Option<&'a str>,
    department: Option<&'a str>,
    project: Option<&'a str>,
    phase: Option<&'a str>,
    work_product: Option<&'a str>,
    metadata: &'a Value,
    ancestors: &'a [String],
    detached: bool,
    key: Option<&'a str>,
    fingerprint: Option<String>,
    max_tokens: Option<i64>,
    spec: &'a str,
    conversation_id: Uuid,
    parent_id: Option<Uuid>,
    request_id: Uuid,
    response_id: Uuid,
    starter: Option<i32>,
    max_open: Option<i64>,
    max_daily_tokens: Option<i64>,
}

impl Insert {
    pub(crate) fn new(
        job: &NewJob,
        ancestors: &[String],
        limits: &Limits,
        max_open: Option<i64>,
        starter: Option<ReplicaId>,
    ) -> Self {
        let NewJob { labels, attempt, idempotency, .. } = job;
        let fields = Fields {
            id: &job.id,
            runtime: &attempt.runtime,
            bot_id: &attempt.bot_id,
            task: &job.task,
            owner: &job.owner,
            title: labels.title.as_deref(),
            department: labels.department.as_deref(),
            project: labels.project.as_deref(),
            phase: labels.phase.as_deref(),
            work_product: labels.work_product.as_deref(),
            metadata: &job.metadata,
            ancestors,
            detached: job.parent.as_ref().is_some_and(|parent| parent.detached),
            key: idempotency.as_ref().map(|idempotency| idempotency.key.as_str()),
            fingerprint: idempotency
                .as_ref()
                .map(|idempotency| hex::encode(&idempotency.fingerprint)),
            max_tokens: job.max_tokens.map(bigint),
            spec: &job.spec,
            conversation_id: attempt.conversation_id,
            parent_id: attempt.parent_id,
            request_id: attempt.request_id,
            response_id: attempt.response_id,
            starter: starter.map(|id| id.0),
            max_open,
            max_daily_tokens: limits.daily_tokens.map(|limit| bigint(limit.get())),
        };
        Self { id: job.id.clone(), fields: to_json(&fields) }
    }
}

impl Row for Insert {
    type Answer = Acceptance;

    /// Keys are inserted in order, so that two replicas' batches cannot deadlock over them.
    async fn run(
        connection: &mut PgConnection,
        rows: &[Self],
    ) -> sqlx::Result<Vec<Option<Acceptance>>> {
        let inserted = sqlx::query!(
            r#"WITH new AS (
                SELECT *, row_number() OVER (PARTITION BY owner) AS place, starter IS NOT NULL AND (
                    SELECT "concurrent" IS NULL AND "perMinute" IS NULL AND NOT "paused"
                    FROM "RuntimeLimit" WHERE "name" = runtime
                ) IS TRUE AS live
                FROM jsonb_to_recordset($1::text::jsonb) AS new(
                    id text, runtime text, bot_id text, task text, owner text, title text, department text,
                    project text, phase text, work_product text, metadata jsonb, ancestors text[], detached bool,
                    key text, fingerprint text, max_tokens bigint, spec text, conversation_id uuid, parent_id uuid,
                    request_id uuid, response_id uuid, starter int, max_open bigint, max_daily_tokens bigint
                )
            ), standing AS MATERIALIZED (
                SELECT owner, (SELECT "tokens" FROM "UsageToday" WHERE "owner" = new.owner) AS tokens,
                    CASE WHEN max_open IS NOT NULL THEN (
                        SELECT count(*) FROM "AgentJob" WHERE "owner" = new.owner AND "completedAt" IS NULL
                    ) END AS open
                FROM new WHERE place = 1
            ), job AS (
                INSERT INTO "AgentJob" (
                    "id", "runtime", "botId", "taskPrompt", "owner", "title", "department", "project",
                    "phase", "workProduct", "metadata", "parentJobId", "ancestors", "detached",
                    "idempotencyKey", "fingerprint", "maxTokens", "spec", "conversationId",
                    "activity", "replicaId", "startedAt", "sendBy", "dueAt", "turn"
                )
                SELECT id, runtime, bot_id, task, owner, title, department, project,
                    phase, work_product, metadata, ancestors[cardinality(ancestors)], ancestors, detached,
                    key, decode(fingerprint, 'hex'), max_tokens, spec::json, conversation_id,
                    CASE WHEN live THEN 'thinking' ELSE 'queued' END,
                    CASE WHEN live THEN starter END,
                    CASE WHEN live THEN clock_timestamp() END,
                    CASE WHEN live THEN now() + make_interval(secs => $2) END,
                    CASE WHEN NOT live THEN now() END,
                    CASE WHEN live THEN 0 ELSE place - 1 + greatest(
                        1,
                        (SELECT min("turn") FROM "AgentJob"
                            WHERE "runtime" = new.runtime AND "dueAt" IS NOT NULL AND "turn" > 0),
                        (SELECT max("turn") + 1 FROM "AgentJob" WHERE "owner" = new.owner AND "completedAt" IS NULL)
                    ) END
                FROM new JOIN standing USING (owner)
                WHERE (open + place > max_open OR tokens >= max_daily_tokens) IS NOT TRUE
                ORDER BY key
                ON CONFLICT DO NOTHING
                RETURNING "id", "startedAt"
            )
            INSERT INTO "JobAttempt" (
                "jobId", "number", "runtime", "botId", "conversationId", "parentId", "requestId",
                "responseId", "startedAt"
            )
            SELECT id, 1, runtime, bot_id, conversation_id, parent_id, request_id, response_id, "startedAt"
            FROM job JOIN new USING (id)
            RETURNING "jobId" AS "id: JobId", "startedAt" IS NOT NULL AS "live!""#,
            json_array(rows.iter().map(|row| row.fields.as_str())),
            SEND_WINDOW.as_secs_f64(),
        )
        .map(|row| (row.id, if row.live { Acceptance::Live } else { Acceptance::Queued }))
        .fetch_all(connection)
        .await?;
        Ok(in_order(&rows.iter().map(|row| row.id.clone()).collect::<Vec<_>>(), inserted))
    }
}

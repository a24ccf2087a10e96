//! The statement that closes attempts: each job's row, its attempt, its journal and its usage.

use std::borrow::Cow;
use std::time::Duration;

use monitor_core::{Activity, Entry, Wait};
use serde::Serialize;
use sqlx::PgConnection;
use uuid::Uuid;

use crate::batch::{Row, json_array};
use crate::job::{JobRow, MAX_SHARED_PAGE};
use crate::store::{int, to_json};
use crate::{Conclusion, Escalation, Job, JobId, Sequel, Status, Timestamp, journal, storable};

/// LibreChat 0.8.7 frees a slot only after it has sent a run's last event.
const COOL_DOWN: Duration = Duration::from_millis(250);
/// An aborted run unwinds after its stream has closed.
const COOL_DOWN_AFTER_ABORT: Duration = Duration::from_secs(1);

/// It has no effect if the job has changed hands, has newer mail, or may have been hit by an abort.
pub(crate) struct Close {
    id: JobId,
    fields: String,
    entries: Vec<Entry>,
}

/// Durations are in seconds.
#[derive(Default, Serialize)]
struct Fields<'a> {
    id: &'a str,
    epoch: i64,
    signals: i64,
    suspect_aborts: i64,
    ledger: &'a str,
    journal_length: i32,
    tokens: i64,
    retries: i32,
    troubled_since: Option<Timestamp>,
    answered: bool,
    cool_down: f64,

    status: Status,
    result: Option<Cow<'a, str>>,
    value: Option<String>,
    error: Option<Cow<'a, str>>,
    unheard_in: Option<f64>,

    activity: Option<Activity>,
    due_in: Option<f64>,
    runtime: Option<&'a str>,
    bot_id: Option<&'a str>,
    conversation_id: Option<Uuid>,
}

impl Close {
    pub(crate) fn new(conclusion: &Conclusion<'_>) -> Self {
        let Conclusion { checkpoint, .. } = conclusion;
        let cool_down = if conclusion.was_aborted { COOL_DOWN_AFTER_ABORT } else { COOL_DOWN };
        let fields = Fields {
            id: checkpoint.fence.job.as_str(),
            epoch: checkpoint.fence.epoch,
            signals: conclusion.signals,
            suspect_aborts: conclusion.suspect_aborts,
            ledger: &checkpoint.ledger,
            journal_length: checkpoint.journal_length,
            tokens: checkpoint.tokens,
            retries: checkpoint.retries,
            troubled_since: checkpoint.troubled_since,
            answered: conclusion.answered,
            cool_down: cool_down.as_secs_f64(),
            ..Fields::from(&conclusion.sequel)
        };
        Self {
            id: checkpoint.fence.job.clone(),
            fields: to_json(&fields),
            entries: checkpoint.entries.clone(),
        }
    }
}

impl<'a> From<&'a Sequel<'a>> for Fields<'a> {
    fn from(sequel: &'a Sequel<'a>) -> Self {
        let ended = |status, result, error: Option<&'a str>| Self {
            status,
            result: Some(storable(crate::result_parts::split(result).0)),
            error: error.map(storable),
            ..Self::default()
        };
        match *sequel {
            Sequel::Again { ref attempt, wait } => {
                let (activity, due_in) = match wait {
                    Wait::None => (Activity::Queued, Some(0.0)),
                    Wait::BackOff(wait) => (Activity::BackingOff, Some(wait.as_secs_f64())),
                    Wait::ForChildren => (Activity::WaitingForChildren, None),
                };
                Self {
                    activity: Some(activity),
                    due_in,
                    runtime: Some(&attempt.runtime),
                    bot_id: Some(&attempt.bot_id),
                    conversation_id: Some(attempt.conversation_id),
                    ..Self::default()
                }
            }
            Sequel::Completed { result, value } => {
                Self { value: value.map(to_json), ..ended(Status::Completed, result, None) }
            }
            Sequel::Failed { partial, blocker, escalation } => {
                let unheard_in = match escalation {
                    Escalation::UnlessHeardWithin(wait) => Some(wait.as_secs_f64()),
                    Escalation::Now | Escalation::Never => None,
                };
                Self { unheard_in, ..ended(Status::Failed, partial, Some(blocker)) }
            }
            Sequel::Aborted { partial, reason } => ended(Status::Aborted, partial, Some(reason)),
        }
    }
}

impl Row for Close {
    /// The job as it now stands, with its answer only if that is short.
    type Answer = Job;

    /// A job that goes on is put at the head of the queue, but behind its own children, whom it
    /// would otherwise keep from the slot that they need.
    async fn run(connection: &mut PgConnection, rows: &[Self]) -> sqlx::Result<Vec<Option<Job>>> {
        let ids: Vec<_> = rows.iter().map(|row| row.id.clone()).collect();
        let mut journal = journal::Columns::default();
        rows.iter().for_each(|row| journal.push(&row.id, &row.entries));

        let closed = sqlx::query_as!(
            JobRow,
            r#"WITH job AS (
                UPDATE "AgentJob" job SET
                    "status" = new.status, "activity" = new.activity, "ledger" = new.ledger::json,
                    "journalLength" = journal_length, "tokens" = new.tokens, "retryCount" = retries,
                    "troubledSince" = troubled_since, "result" = new.result,
                    "resultChars" = coalesce(length(new.result), 0), "resultValue" = value::json, "error" = new.error,
                    "unheardAt" = now() + make_interval(secs => unheard_in),
                    "dueAt" = now() + make_interval(secs => due_in),
                    "completedAt" = CASE WHEN new.status <> 'running' THEN clock_timestamp() END,
                    "attempt" = job."attempt" + (new.status = 'running')::int,
                    "runtime" = coalesce(new.runtime, job."runtime"), "botId" = coalesce(bot_id, job."botId"),
                    "conversationId" = coalesce(conversation_id, job."conversationId"),
                    "turn" = CASE WHEN job."childCount" = 0 THEN 0 ELSE (
                        SELECT coalesce(max("turn") + 1, 0) FROM "AgentJob"
                        WHERE "parentJobId" = job."id" AND "completedAt" IS NULL AND NOT "detached"
                    ) END,
                    "replicaId" = NULL, "epoch" = job."epoch" + 1, "sendBy" = NULL, "stop" = NULL
                FROM jsonb_to_recordset($1::text::jsonb) AS new(
                    id text, epoch bigint, signals bigint, suspect_aborts bigint, ledger text, journal_length int,
                    tokens bigint, retries int, troubled_since timestamptz, answered bool, cool_down float8,
                    status text, result text, value text, error text, unheard_in float8,
                    activity text, due_in float8, runtime text, bot_id text, conversation_id uuid
                ), LATERAL (
                    SELECT "attempt", "runtime", "sendBy", "tokens" FROM "AgentJob" WHERE "id" = new.id OFFSET 0
                ) before
                WHERE job."id" = ANY($2) AND job."id" || '' = new.id
                    AND job."epoch" = new.epoch AND job."signals" = new.signals
                    AND NOT EXISTS (
                        SELECT FROM "Runtime"
                        WHERE "name" = before."runtime" AND "abortUntil" > now() AND "abortSerial" <= suspect_aborts
                    )
                RETURNING job.*, new.answered, cool_down, new.epoch AS old_epoch,
                    before."attempt" AS old_attempt, before."runtime" AS old_runtime,
                    before."sendBy" IS NOT NULL AS was_live, new.tokens - before."tokens" AS spent
            ), attempt AS (
                UPDATE "JobAttempt" SET "endedAt" = clock_timestamp(), "answered" = job.answered
                FROM job WHERE "JobAttempt"."jobId" = ANY($2) AND "JobAttempt"."jobId" || '' = job."id"
                    AND "number" + 0 = old_attempt
            ), hold AS (
                INSERT INTO "RuntimeHold" ("runtime", "kind", "jobId", "epoch", "until")
                SELECT "name", 'slot', "id", old_epoch, clock_timestamp() + make_interval(secs => cool_down)
                FROM job JOIN "RuntimeLimit" ON "name" = old_runtime WHERE was_live AND "concurrent" IS NOT NULL
            ), journal AS (
                INSERT INTO "JobEvent" ("jobId", "number", "attempt", "at", "kind", "step")
                SELECT id, number, attempt, at, kind, step::json
                FROM unnest($3::text[], $4::int[], $5::int[], $6::timestamptz[], $7::text[], $8::text[])
                    AS entry(id, number, attempt, at, kind, step)
                WHERE id IN (SELECT "id" FROM job)
                ON CONFLICT DO NOTHING
            ), usage AS (
                INSERT INTO "DailyUsage" ("owner", "tokens")
                SELECT "owner", sum(spent) FROM job WHERE spent <> 0 GROUP BY "owner" ORDER BY "owner"
                ON CONFLICT ("day", "owner", "shard") DO UPDATE SET "tokens" = "DailyUsage"."tokens" + excluded."tokens"
            )
            SELECT array_position($2, "id")::bigint AS "place!", "id", "owner", "ancestors", "detached",
                "childCount" AS child_count, "runtime", "botId" AS bot_id,
                "title", "department", "project", "phase", "workProduct" AS work_product, "metadata", "status",
                "activity", "createdAt" AS created_at, "startedAt" AS started_at, "completedAt" AS completed_at,
                "conversationId" AS conversation_id, "retryCount" AS retry_count, "ledger"::text AS "ledger!",
                CASE WHEN "resultChars" <= $9 THEN "result" END AS result, "resultChars" AS result_chars,
                CASE WHEN "resultChars" <= $9 THEN "resultValue"::text END AS result_value, "error"
            FROM job"#,
            json_array(rows.iter().map(|row| row.fields.as_str())),
            &ids as &[JobId],
            &journal.jobs,
            &journal.numbers,
            &journal.attempts,
            &journal.times as &[Timestamp],
            &journal.kinds,
            &journal.steps,
            int(MAX_SHARED_PAGE),
        )
        .fetch_all(connection)
        .await?;
        JobRow::in_order(closed, rows.len())
    }
}

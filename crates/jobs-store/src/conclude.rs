//! Closing an attempt: the job ends or moves on, and all who must know are told, in one commit.

use std::time::Duration;

use monitor_core::{Activity, Wait};
use serde_json::Value;
use sqlx::{PgConnection, PgExecutor};

use crate::store::{int, name_of, to_json};
use crate::{
    Checkpoint, JobId, PlannedAttempt, Result, Status, Store, Timestamp, attempt, journal,
    storable, todo, tree,
};

/// LibreChat 0.8.7 frees a slot only after it has sent a run's last event.
const COOL_DOWN: Duration = Duration::from_millis(250);
/// An aborted run unwinds after its stream has closed.
const COOL_DOWN_AFTER_ABORT: Duration = Duration::from_secs(1);

#[derive(Debug)]
pub struct Conclusion<'a> {
    pub checkpoint: Checkpoint,
    /// The signal count of the mail on which this was decided.
    pub signals: i64,
    /// An unresolved abort with a serial up to this one may have hit the run.
    pub suspect_aborts: i64,
    /// Whether the runtime kept the attempt's answer.
    pub answered: bool,
    pub was_aborted: bool,
    /// Nothing but the job's own row can be concerned: it has no parent, and nothing awaits its end.
    pub stands_alone: bool,
    pub sequel: Sequel<'a>,
}

#[derive(Debug)]
pub enum Sequel<'a> {
    Again { attempt: PlannedAttempt, wait: Wait },
    Completed { result: &'a str, value: Option<&'a Value> },
    Failed { partial: &'a str, blocker: &'a str, escalation: Escalation },
    Aborted { partial: &'a str, reason: &'a str },
}

/// When a failure raises its todo.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Escalation {
    Now,
    UnlessHeardWithin(Duration),
    Never,
}

#[derive(Debug, Default)]
pub struct Concluded {
    /// The parent that now has news.
    pub woken: Option<JobId>,
    /// The children that are now to stop.
    pub abandoned: Vec<JobId>,
}

struct Closed {
    parent: Option<JobId>,
    detached: bool,
}

impl Store {
    /// `None` if nothing was written: the job has changed hands, there is newer mail, or an abort
    /// is unresolved. The mailbox tells which.
    pub async fn conclude(&self, conclusion: &Conclusion<'_>) -> Result<Option<Concluded>> {
        self.bounded(async {
            let is_completed = matches!(conclusion.sequel, Sequel::Completed { .. });
            if is_completed && conclusion.stands_alone && conclusion.signals == 0 {
                return Ok(close(&self.pool, conclusion).await?.map(|_| Concluded::default()));
            }

            let mut transaction = self.pool.begin().await?;
            tree::lock(&mut transaction, &conclusion.checkpoint.fence.job).await?;
            let Some(closed) = close(&mut *transaction, conclusion).await? else { return Ok(None) };
            let concluded = follow_up(&mut transaction, conclusion, closed).await?;
            transaction.commit().await.map(|()| Some(concluded))
        })
        .await
    }
}

async fn follow_up(
    connection: &mut PgConnection,
    conclusion: &Conclusion<'_>,
    closed: Closed,
) -> sqlx::Result<Concluded> {
    let job = &conclusion.checkpoint.fence.job;
    let mut concluded = Concluded::default();
    if conclusion.signals > 0 {
        todo::settle_approval(connection, job).await?;
        sqlx::query!(r#"DELETE FROM "JobWait" WHERE "jobId" = $1"#, job.as_str())
            .execute(&mut *connection)
            .await?;
    }

    if let Sequel::Again { attempt, .. } = &conclusion.sequel {
        return attempt::plan(connection, job, attempt).await.map(|()| concluded);
    }
    let escalates = matches!(conclusion.sequel, Sequel::Failed { escalation: Escalation::Now, .. });
    if escalates {
        todo::raise_for_failure(connection, job).await?;
    }
    if conclusion.signals > 0 {
        crate::ties::untie(connection, job, escalates).await?;
        concluded.abandoned = tree::abandon_children(connection, job).await?;
    }
    if let Some(parent) = closed.parent.filter(|_| !closed.detached) {
        concluded.woken = tree::wake(connection, &parent).await?.then_some(parent);
    }
    Ok(concluded)
}

/// The columns that differ with the sequel.
#[derive(Default)]
struct Changes<'a> {
    status: Status,
    activity: Option<Activity>,
    due_in: Option<Duration>,
    next: Option<&'a PlannedAttempt>,
    result: Option<&'a str>,
    value: Option<&'a Value>,
    error: Option<&'a str>,
    unheard_in: Option<Duration>,
}

impl<'a> From<&'a Sequel<'a>> for Changes<'a> {
    fn from(sequel: &'a Sequel<'a>) -> Self {
        let ended =
            |status, result, error| Self { status, result: Some(result), error, ..Self::default() };
        match *sequel {
            Sequel::Again { ref attempt, wait } => {
                let (activity, due_in) = match wait {
                    Wait::None => (Activity::Queued, Some(Duration::ZERO)),
                    Wait::BackOff(wait) => (Activity::BackingOff, Some(wait)),
                    Wait::ForChildren => (Activity::WaitingForChildren, None),
                };
                Self { activity: Some(activity), due_in, next: Some(attempt), ..Self::default() }
            }
            Sequel::Completed { result, value } => {
                Self { value, ..ended(Status::Completed, result, None) }
            }
            Sequel::Failed { partial, blocker, escalation } => {
                let unheard_in = match escalation {
                    Escalation::UnlessHeardWithin(wait) => Some(wait),
                    Escalation::Now | Escalation::Never => None,
                };
                Self { unheard_in, ..ended(Status::Failed, partial, Some(blocker)) }
            }
            Sequel::Aborted { partial, reason } => ended(Status::Aborted, partial, Some(reason)),
        }
    }
}

/// A job that goes on is put at the head of the queue, but behind its own children, whom it would
/// otherwise keep from the slot that they need.
async fn close(
    executor: impl PgExecutor<'_>,
    conclusion: &Conclusion<'_>,
) -> sqlx::Result<Option<Closed>> {
    let Conclusion { checkpoint, .. } = conclusion;
    let changes = Changes::from(&conclusion.sequel);
    let (result, error) = (changes.result.map(storable), changes.error.map(storable));
    let cool_down = if conclusion.was_aborted { COOL_DOWN_AFTER_ABORT } else { COOL_DOWN };
    let mut journal = journal::Columns::default();
    journal.push(&checkpoint.fence.job, &checkpoint.entries);

    sqlx::query_as!(
        Closed,
        r#"WITH job AS (
            UPDATE "AgentJob" job SET
                "status" = $5, "activity" = $6, "ledger" = $7::text::json, "journalLength" = $8, "tokens" = $9,
                "retryCount" = $10, "troubledSince" = $11, "result" = $12, "resultChars" = $13,
                "resultValue" = $14::text::json, "error" = $15,
                "unheardAt" = now() + make_interval(secs => $16),
                "dueAt" = now() + make_interval(secs => $17),
                "completedAt" = CASE WHEN $5 <> 'running' THEN clock_timestamp() END,
                "attempt" = job."attempt" + ($5 = 'running')::int,
                "runtime" = coalesce($18, job."runtime"), "botId" = coalesce($19, job."botId"),
                "conversationId" = coalesce($20, job."conversationId"),
                "turn" = CASE WHEN job."childCount" = 0 THEN 0 ELSE (
                    SELECT coalesce(max("turn") + 1, 0) FROM "AgentJob"
                    WHERE "parentJobId" = $1 AND "completedAt" IS NULL AND NOT "detached"
                ) END,
                "replicaId" = NULL, "epoch" = job."epoch" + 1, "sendBy" = NULL, "stop" = NULL
            FROM "AgentJob" before
            WHERE job."id" = $1 AND before."id" = $1 AND job."epoch" = $2 AND job."signals" = $3
                AND NOT EXISTS (
                    SELECT FROM "Runtime"
                    WHERE "name" = job."runtime" AND "abortUntil" > now() AND "abortSerial" <= $4
                )
            RETURNING job."owner", job."parentJobId", job."detached", before."attempt", before."runtime",
                before."sendBy" IS NOT NULL AS was_live, $9 - before."tokens" AS spent
        ), attempt AS (
            UPDATE "JobAttempt" SET "endedAt" = clock_timestamp(), "answered" = $21
            FROM job WHERE "jobId" = $1 AND "number" = job."attempt"
        ), hold AS (
            INSERT INTO "RuntimeHold" ("runtime", "kind", "jobId", "epoch", "until")
            SELECT "name", 'slot', $1, $2, clock_timestamp() + make_interval(secs => $22)
            FROM job JOIN "RuntimeLimit" ON "name" = "runtime" WHERE was_live AND "concurrent" IS NOT NULL
        ), journal AS (
            INSERT INTO "JobEvent" ("jobId", "number", "attempt", "at", "kind", "step")
            SELECT $1, number, entry.attempt, at, kind, step::json
            FROM job, unnest($23::int[], $24::int[], $25::timestamptz[], $26::text[], $27::text[])
                AS entry(number, attempt, at, kind, step)
            ON CONFLICT DO NOTHING
        ), usage AS (
            INSERT INTO "DailyUsage" ("owner", "tokens") SELECT "owner", spent FROM job WHERE spent <> 0
            ON CONFLICT ("day", "owner", "shard") DO UPDATE SET "tokens" = "DailyUsage"."tokens" + excluded."tokens"
        )
        SELECT "parentJobId" AS "parent: JobId", "detached" FROM job"#,
        checkpoint.fence.job.as_str(),
        checkpoint.fence.epoch,
        conclusion.signals,
        conclusion.suspect_aborts,
        name_of(changes.status),
        changes.activity.map(name_of),
        checkpoint.ledger,
        checkpoint.journal_length,
        checkpoint.tokens,
        checkpoint.retries,
        checkpoint.troubled_since,
        result.as_deref(),
        int(result.as_ref().map_or(0, |result| result.chars().count())),
        changes.value.map(to_json),
        error.as_deref(),
        changes.unheard_in.map(|wait| wait.as_secs_f64()),
        changes.due_in.map(|wait| wait.as_secs_f64()),
        changes.next.map(|next| next.runtime.as_str()),
        changes.next.map(|next| next.bot_id.as_str()),
        changes.next.map(|next| next.conversation_id),
        conclusion.answered,
        cool_down.as_secs_f64(),
        &journal.numbers,
        &journal.attempts,
        &journal.times as &[Timestamp],
        &journal.kinds,
        &journal.steps,
    )
    .fetch_optional(executor)
    .await
}

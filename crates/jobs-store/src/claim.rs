//! Taking jobs: from the queue within a runtime's limits, or from a replica that is gone.

use std::time::Duration;

use sqlx::PgExecutor;

use crate::{JobId, Labels, Owner, PlannedAttempt, ReplicaId, Result, Store, wait};

/// How long after a claim its start may be sent.
pub const SEND_WINDOW: Duration = Duration::from_secs(3);
/// A start counts for a minute from when the runtime gets it, which may be this long after.
const START_HOLD: Duration = Duration::from_secs(60).saturating_add(SEND_WINDOW);
const BATCH: i64 = 100;

/// Proof of having claimed a job. A write is refused once the job's epoch has moved on.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Fence {
    pub job: JobId,
    pub epoch: i64,
}

#[derive(Debug)]
pub struct Claim {
    pub fence: Fence,
    pub owner: Owner,
    pub has_parent: bool,
    pub labels: Labels,
    /// JSON, left unread here so that one bad row cannot fail a whole batch.
    pub spec: String,
    /// JSON, likewise.
    pub ledger: String,
    pub signals: i64,
    pub attempt: PlannedAttempt,
    pub stage: Stage,
}

#[derive(Debug)]
pub enum Stage {
    /// The start is now the claimer's to send.
    ToStart { task: String },
    /// Another replica had it. Its start may be sent for `send_window_left` yet.
    UnderWay { age: Duration, send_window_left: Duration },
    /// Ordered to stop while it had no run.
    ToStop,
}

#[derive(Debug, Default)]
pub struct QueuePass {
    pub claims: Vec<Claim>,
    pub any_queued: bool,
    /// Jobs on which a wait was cut short, to free a slot.
    pub interrupted_waits: Vec<JobId>,
}

struct Queue {
    any_queued: bool,
    any_due: bool,
    room: i64,
}

struct ClaimRow {
    id: String,
    epoch: i64,
    owner: String,
    has_parent: bool,
    title: Option<String>,
    department: Option<String>,
    project: Option<String>,
    phase: Option<String>,
    work_product: Option<String>,
    spec: String,
    ledger: String,
    signals: i64,
    runtime: String,
    bot_id: String,
    conversation_id: uuid::Uuid,
    parent_id: Option<uuid::Uuid>,
    request_id: uuid::Uuid,
    response_id: uuid::Uuid,
    task: Option<String>,
    age: Option<f64>,
    send_window_left: Option<f64>,
}

impl Store {
    /// Claims as many of a runtime's due jobs as its limits allow, of those that `serves` covers.
    pub async fn claim_queued(
        &self,
        replica: ReplicaId,
        runtime: &str,
        serves: &[String],
    ) -> Result<QueuePass> {
        self.bounded(async {
            let queue = look_at_queue(&self.pool, runtime, serves).await?;
            let mut pass = QueuePass { any_queued: queue.any_queued, ..QueuePass::default() };
            if queue.any_due && queue.room <= 0 {
                pass.interrupted_waits = wait::break_deadlock(&self.pool, runtime).await?;
            } else if queue.any_due {
                let mut transaction = self.pool.begin().await?;
                sqlx::query!(
                    r#"SELECT FROM "Runtime" WHERE "name" = $1 FOR NO KEY UPDATE"#,
                    runtime
                )
                .execute(&mut *transaction)
                .await?;
                let room = look_at_queue(&mut *transaction, runtime, serves).await?.room;
                pass.claims =
                    start(&mut *transaction, replica, runtime, serves, room.max(0)).await?;
                transaction.commit().await?;
            }
            Ok(pass)
        })
        .await
    }

    /// Claims unwatched runs that `serves` covers, and any job without a run that is to stop.
    pub async fn claim_unwatched(
        &self,
        replica: ReplicaId,
        serves: &[String],
    ) -> Result<Vec<Claim>> {
        let query = sqlx::query_as!(
            ClaimRow,
            r#"WITH job AS (
                UPDATE "AgentJob" SET "replicaId" = $1, "epoch" = "epoch" + 1
                WHERE "id" = ANY(ARRAY(
                    SELECT "id" FROM "AgentJob"
                    WHERE "replicaId" IS NULL AND ("sendBy" IS NOT NULL OR "stop" IS NOT NULL)
                        AND ("sendBy" IS NULL OR ARRAY["runtime", "runtime" || '/' || "botId"] && $2)
                    LIMIT $3 FOR NO KEY UPDATE SKIP LOCKED
                ))
                RETURNING *
            )
            SELECT "id", "epoch", "owner", "parentJobId" IS NOT NULL AS "has_parent!", "title", "department",
                "project", "phase", "workProduct" AS work_product, "spec"::text AS "spec!",
                "ledger"::text AS "ledger!", "signals", attempt."runtime", attempt."botId" AS bot_id,
                attempt."conversationId" AS conversation_id, "parentId" AS parent_id,
                "requestId" AS request_id, "responseId" AS response_id, NULL::text AS task,
                extract(epoch FROM now() - attempt."startedAt")::float8 AS age,
                extract(epoch FROM "sendBy" - now())::float8 AS send_window_left
            FROM job JOIN "JobAttempt" attempt ON attempt."jobId" = job."id" AND "number" = job."attempt""#,
            replica.0,
            serves,
            BATCH,
        );
        Ok(self.bounded(query.fetch_all(&self.pool)).await?.into_iter().map(Claim::from).collect())
    }

    /// Puts a job whose start was never made back at the head of the queue, with the same ids.
    pub async fn requeue(&self, fence: &Fence) -> Result<()> {
        let query = sqlx::query!(
            r#"UPDATE "AgentJob"
            SET "replicaId" = NULL, "epoch" = "epoch" + 1, "sendBy" = NULL, "dueAt" = now(), "activity" = 'queued'
            WHERE "id" = $1 AND "epoch" = $2"#,
            fence.job.as_str(),
            fence.epoch,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// Lets go of a job as it stands, for any replica to adopt.
    pub async fn release(&self, fence: &Fence) -> Result<()> {
        let query = sqlx::query!(
            r#"UPDATE "AgentJob" SET "replicaId" = NULL, "epoch" = "epoch" + 1 WHERE "id" = $1 AND "epoch" = $2"#,
            fence.job.as_str(),
            fence.epoch,
        );
        self.bounded(query.execute(&self.pool)).await.map(drop)
    }

    /// The jobs that the database takes this replica to be watching, each with its signal count.
    pub async fn holdings(&self, replica: ReplicaId) -> Result<Vec<(Fence, i64)>> {
        let query = sqlx::query!(
            r#"SELECT "id", "epoch", "signals" FROM "AgentJob" WHERE "replicaId" = $1"#,
            replica.0
        )
        .map(|row| (Fence { job: row.id.into(), epoch: row.epoch }, row.signals));
        self.bounded(query.fetch_all(&self.pool)).await
    }
}

async fn look_at_queue(
    executor: impl PgExecutor<'_>,
    runtime: &str,
    serves: &[String],
) -> sqlx::Result<Queue> {
    sqlx::query_as!(
        Queue,
        r#"SELECT any_queued AS "any_queued!",
            any_queued AND (
                SELECT "turn" FROM "AgentJob"
                WHERE "runtime" = $1 AND "dueAt" <= now() AND ARRAY["runtime", "runtime" || '/' || "botId"] && $2
                ORDER BY "turn" LIMIT 1
            ) IS NOT NULL AS "any_due!",
            CASE WHEN "paused" OR NOT any_queued THEN 0 ELSE least(
                $3::bigint,
                CASE WHEN "concurrent" IS NOT NULL THEN "concurrent"
                    - (SELECT count(*) FROM "AgentJob" WHERE "sendBy" IS NOT NULL AND "runtime" = $1)
                    - (SELECT count(*) FROM "RuntimeHold" WHERE "runtime" = $1 AND "kind" = 'slot' AND "until" > now())
                END,
                "perMinute"
                    - (SELECT count(*) FROM "RuntimeHold" WHERE "runtime" = $1 AND "kind" = 'start' AND "until" > now())
            ) END AS "room!"
        FROM "RuntimeLimit", (
            SELECT min("turn") IS NOT NULL AS any_queued FROM "AgentJob" WHERE "runtime" = $1 AND "dueAt" IS NOT NULL
        ) queue
        WHERE "name" = $1"#,
        runtime,
        serves,
        BATCH,
    )
    .fetch_one(executor)
    .await
}

async fn start(
    executor: impl PgExecutor<'_>,
    replica: ReplicaId,
    runtime: &str,
    serves: &[String],
    room: i64,
) -> sqlx::Result<Vec<Claim>> {
    let query = sqlx::query_as!(
        ClaimRow,
        r#"WITH job AS (
            UPDATE "AgentJob" SET
                "replicaId" = $1, "epoch" = "epoch" + 1, "dueAt" = NULL, "activity" = 'thinking',
                "sendBy" = clock_timestamp() + make_interval(secs => $5),
                "startedAt" = coalesce("startedAt", clock_timestamp())
            WHERE "id" = ANY(ARRAY(
                SELECT "id" FROM "AgentJob"
                WHERE "runtime" = $2 AND "dueAt" <= now() AND "stop" IS NULL
                    AND ARRAY["runtime", "runtime" || '/' || "botId"] && $3
                ORDER BY "turn", "createdAt" LIMIT $4 FOR NO KEY UPDATE SKIP LOCKED
            ))
            RETURNING *
        ), spent AS (
            DELETE FROM "RuntimeHold" WHERE "runtime" = $2 AND "until" < now()
        ), hold AS (
            INSERT INTO "RuntimeHold" ("runtime", "kind", "jobId", "epoch", "until")
            SELECT $2, 'start', "id", "epoch", clock_timestamp() + make_interval(secs => $6) FROM job
            WHERE EXISTS (SELECT FROM "RuntimeLimit" WHERE "name" = $2 AND "perMinute" IS NOT NULL)
        )
        UPDATE "JobAttempt" attempt SET "startedAt" = clock_timestamp()
        FROM job WHERE attempt."jobId" = job."id" AND "number" = job."attempt"
        RETURNING "id", "epoch", "owner", "parentJobId" IS NOT NULL AS "has_parent!", "title", "department",
            "project", "phase", "workProduct" AS work_product, "spec"::text AS "spec!",
            "ledger"::text AS "ledger!", "signals", attempt."runtime", attempt."botId" AS bot_id,
            attempt."conversationId" AS conversation_id, "parentId" AS parent_id,
            "requestId" AS request_id, "responseId" AS response_id, "taskPrompt" AS "task?",
            NULL::float8 AS age, NULL::float8 AS send_window_left"#,
        replica.0,
        runtime,
        serves,
        room,
        SEND_WINDOW.as_secs_f64(),
        START_HOLD.as_secs_f64(),
    );
    Ok(query.fetch_all(executor).await?.into_iter().map(Claim::from).collect())
}

impl From<ClaimRow> for Claim {
    fn from(row: ClaimRow) -> Self {
        let duration = |seconds| Duration::try_from_secs_f64(seconds).unwrap_or_default();
        let stage = match (row.task, row.send_window_left) {
            (Some(task), _) => Stage::ToStart { task },
            (None, Some(left)) => Stage::UnderWay {
                age: duration(row.age.unwrap_or_default()),
                send_window_left: duration(left),
            },
            (None, None) => Stage::ToStop,
        };
        let ClaimRow { title, department, project, phase, work_product, .. } = row;
        let ClaimRow {
            runtime, bot_id, conversation_id, parent_id, request_id, response_id, ..
        } = row;
        Self {
            fence: Fence { job: row.id.into(), epoch: row.epoch },
            owner: row.owner.into(),
            has_parent: row.has_parent,
            labels: Labels { title, department, project, phase, work_product },
            spec: row.spec,
            ledger: row.ledger,
            signals: row.signals,
            attempt: PlannedAttempt {
                runtime,
                bot_id,
                conversation_id,
                parent_id,
                request_id,
                response_id,
            },
            stage,
        }
    }
}

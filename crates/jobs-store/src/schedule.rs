//! Schedules' slots. A schedule is read, changed in memory, and written back only if no other
//! replica has written it since, so all that happens to one schedule happens in single file.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::PgExecutor;
use sqlx::types::Json;

use crate::store::{bigint, int, name_of, named, to_json};
use crate::{JobId, NewTodo, Result, Status, Store, Timestamp, todo};

/// How many entries of a schedule's history are kept.
pub const KEPT_SLOTS: u32 = 1000;

/// No text in it may hold a NUL.
#[derive(Debug, Clone, PartialEq)]
pub struct ScheduleRecord {
    pub key: String,
    /// 0 until it is first saved.
    pub version: i64,
    /// The cron expression and time zone that have held `since`.
    pub timetable: String,
    pub since: Timestamp,
    pub recorded_until: Timestamp,
    pub pause: Option<Pause>,
    /// How many of its jobs have failed in a row.
    pub failures: u32,
    /// Why its slots make no jobs, if a person has to know.
    pub trouble: Option<String>,
    /// Some of its slots, oldest first.
    pub slots: Vec<Slot>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Pause {
    Operator,
    Failures,
}

/// One slot, or `count` in a row that were skipped for one reason.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Slot {
    /// Its place in the schedule's history, from 1.
    pub number: u64,
    pub due_at: Timestamp,
    pub last_due_at: Timestamp,
    pub count: u64,
    pub origin: SlotOrigin,
    pub state: SlotState,
    pub reason: Option<String>,
    pub job_id: Option<JobId>,
    pub started_at: Option<Timestamp>,
    /// How its job stands now, unless there is none or it has been pruned. Never written.
    #[serde(skip_serializing)]
    pub job: Option<SlotJob>,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct SlotJob {
    pub status: Status,
    pub completed_at: Option<Timestamp>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlotOrigin {
    Clock,
    CatchUp,
    Manual,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SlotState {
    /// Waits for the run before it.
    Queued,
    /// Is to have a job, and may have one already. Any replica may spawn it.
    Starting,
    Running,
    Completed,
    Failed,
    Aborted,
    Skipped,
    /// Its spawn was refused for a lasting reason.
    Refused,
}

/// The lasting causes that begin with `prefix`, as [`Store::set_notices`] takes them.
pub struct Notices {
    pub prefix: String,
    pub current: Vec<NewTodo>,
}

impl Store {
    /// Those of `keys` that are stored. Each comes with its open slots, its `latest` ones, the last
    /// that made a job, and any that covers the moment `covering`.
    pub async fn schedules(
        &self,
        keys: &[&str],
        latest: u32,
        covering: Option<Timestamp>,
    ) -> Result<Vec<ScheduleRecord>> {
        let query = sqlx::query!(
            r#"SELECT "key", "version", "timetable", "since", "recordedUntil" AS recorded_until,
                "pause", "failures", "trouble", (
                    SELECT coalesce(json_agg(slot ORDER BY "number"), '[]') FROM (
                        SELECT chosen.*, (
                            SELECT json_build_object('status', "status", 'completedAt', "completedAt")
                            FROM "AgentJob" WHERE "id" = chosen."jobId"
                        ) AS "job"
                        FROM (
                            SELECT * FROM "ScheduleSlot" WHERE "schedule" = "key" AND "open"
                            UNION (SELECT * FROM "ScheduleSlot" WHERE "schedule" = "key"
                                ORDER BY "number" DESC LIMIT $2)
                            UNION (SELECT * FROM "ScheduleSlot" WHERE "schedule" = "key" AND "jobId" IS NOT NULL
                                ORDER BY "number" DESC LIMIT 1)
                            UNION SELECT * FROM "ScheduleSlot" WHERE $3::timestamptz IS NOT NULL
                                AND "schedule" = "key" AND $3 BETWEEN "dueAt" AND "lastDueAt"
                        ) chosen
                    ) slot
                ) AS "slots!: Json<Vec<Slot>>"
            FROM "Schedule" WHERE "key" = ANY($1)"#,
            keys as &[&str],
            i64::from(latest),
            covering,
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?;
        let records = rows.into_iter().map(|row| {
            Ok(ScheduleRecord {
                key: row.key,
                version: row.version,
                timetable: row.timetable,
                since: row.since,
                recorded_until: row.recorded_until,
                pause: row.pause.as_deref().map(named).transpose()?,
                failures: row.failures.unsigned_abs(),
                trouble: row.trouble,
                slots: row.slots.0,
            })
        });
        records.collect()
    }

    /// Writes a schedule and the slots that it holds, with its `notices` in the same commit.
    /// `false` if it has changed since it was read.
    pub async fn save_schedule(
        &self,
        record: &ScheduleRecord,
        notices: Option<&Notices>,
    ) -> Result<bool> {
        self.bounded(async {
            let Some(notices) = notices else { return save(&self.pool, record).await };
            let mut transaction = self.pool.begin().await?;
            if !save(&mut *transaction, record).await? {
                return Ok(false);
            }
            todo::set_notices(&mut transaction, &notices.prefix, &notices.current).await?;
            transaction.commit().await.map(|()| true)
        })
        .await
    }

    /// The database's time, and the keys of the schedules that have a slot to spawn or a job
    /// whose end is not yet counted.
    pub async fn unsettled_schedules(&self) -> Result<(Timestamp, Vec<String>)> {
        let query = sqlx::query!(
            r#"SELECT clock_timestamp() AS "now!", ARRAY(
                SELECT DISTINCT "schedule" FROM "ScheduleSlot" slot
                WHERE "open" AND "state" <> 'queued'
                    AND (SELECT "status" FROM "AgentJob" WHERE "id" = slot."jobId") IS DISTINCT FROM 'running'
            ) AS "keys!""#
        );
        self.bounded(query.fetch_one(&self.pool)).await.map(|row| (row.now, row.keys))
    }
}

async fn save(executor: impl PgExecutor<'_>, record: &ScheduleRecord) -> sqlx::Result<bool> {
    let newest = record.slots.last().map_or(0, |slot| slot.number);
    sqlx::query_scalar!(
        r#"WITH saved AS (
            INSERT INTO "Schedule" AS stored
                ("key", "version", "timetable", "since", "recordedUntil", "pause", "failures", "trouble")
            VALUES ($1, $2::bigint + 1, $3, $4, $5, $6, $7, $8)
            ON CONFLICT ("key") DO UPDATE SET "version" = $2 + 1, "timetable" = $3, "since" = $4,
                "recordedUntil" = $5, "pause" = $6, "failures" = $7, "trouble" = $8
            WHERE stored."version" = $2
            RETURNING "key"
        ), written AS (
            INSERT INTO "ScheduleSlot" (
                "schedule", "number", "dueAt", "lastDueAt", "count", "origin", "state", "reason", "jobId", "startedAt"
            )
            SELECT "key", "number", "dueAt", "lastDueAt", "count", "origin", "state", "reason", "jobId", "startedAt"
            FROM saved, json_populate_recordset(NULL::"ScheduleSlot", $9::text::json)
            ON CONFLICT ("schedule", "number") DO UPDATE
            SET ("lastDueAt", "count", "state", "reason", "jobId", "startedAt") = (
                excluded."lastDueAt", excluded."count", excluded."state", excluded."reason",
                excluded."jobId", excluded."startedAt"
            )
        ), trimmed AS (
            DELETE FROM "ScheduleSlot"
            WHERE "schedule" = (SELECT "key" FROM saved) AND "number" <= $10 AND NOT "open"
        )
        SELECT EXISTS (SELECT FROM saved) AS "saved!""#,
        record.key,
        record.version,
        record.timetable,
        record.since,
        record.recorded_until,
        record.pause.map(name_of),
        int(record.failures),
        record.trouble,
        to_json(&record.slots),
        bigint(newest.saturating_sub(KEPT_SLOTS.into())),
    )
    .fetch_one(executor)
    .await
}

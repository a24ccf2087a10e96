//! Saving the progress of many live jobs in one statement.

use monitor_core::{Entry, Monitor};

use crate::store::{bigint, int, name_of, to_json};
use crate::{Fence, Result, Store, Timestamp, journal};

/// What a monitor has learned since it was last saved.
#[derive(Debug, Clone)]
pub struct Checkpoint {
    pub fence: Fence,
    pub(crate) activity: String,
    pub(crate) ledger: String,
    pub(crate) journal_length: i32,
    pub(crate) tokens: i64,
    pub(crate) retries: i32,
    pub(crate) troubled_since: Option<Timestamp>,
    pub(crate) entries: Vec<Entry>,
}

impl Checkpoint {
    pub fn new(fence: Fence, monitor: &Monitor) -> Self {
        let ledger = monitor.ledger();
        Self {
            fence,
            activity: name_of(monitor.activity()),
            ledger: to_json(ledger),
            journal_length: int(ledger.journal_length()),
            tokens: bigint(ledger.usage().total_tokens()),
            retries: int(ledger.retries()),
            troubled_since: ledger.troubled_since().map(Timestamp::from),
            entries: monitor.journal().to_vec(),
        }
    }
}

impl Store {
    /// Returns the jobs that were saved, each with whether it has used more tokens. A job is left
    /// out if it has changed hands, or if it is locked: a batch that waited could deadlock.
    pub async fn save_checkpoints(&self, batch: &[Checkpoint]) -> Result<Vec<(Fence, bool)>> {
        fn column<T>(batch: &[Checkpoint], field: impl Fn(&Checkpoint) -> T) -> Vec<T> {
            batch.iter().map(field).collect()
        }
        let mut journal = journal::Columns::default();
        batch.iter().for_each(|job| journal.push(&job.fence.job, &job.entries));
        let ids = column(batch, |job| job.fence.job.to_string());
        let epochs = column(batch, |job| job.fence.epoch);
        let activities = column(batch, |job| job.activity.clone());
        let ledgers = column(batch, |job| job.ledger.clone());
        let lengths = column(batch, |job| job.journal_length);
        let tokens = column(batch, |job| job.tokens);
        let troubles = column(batch, |job| job.troubled_since);

        let query = sqlx::query!(
            r#"WITH held AS (
                SELECT saved.*, job."owner", saved.tokens - job."tokens" AS spent
                FROM unnest($1::text[], $2::bigint[], $3::text[], $4::text[], $5::int[], $6::bigint[], $7::timestamptz[])
                    AS saved(id, epoch, activity, ledger, length, tokens, troubled_since),
                LATERAL (
                    SELECT "owner", "tokens" FROM "AgentJob"
                    WHERE "id" = saved.id AND "epoch" = saved.epoch AND "journalLength" <= saved.length
                    FOR NO KEY UPDATE SKIP LOCKED
                ) job
            ), journal AS (
                INSERT INTO "JobEvent" ("jobId", "number", "attempt", "at", "kind", "step")
                SELECT job, number, attempt, at, kind, step::json
                FROM unnest($8::text[], $9::int[], $10::int[], $11::timestamptz[], $12::text[], $13::text[])
                    AS entry(job, number, attempt, at, kind, step)
                WHERE job IN (SELECT id FROM held)
                ON CONFLICT DO NOTHING
            ), usage AS (
                INSERT INTO "DailyUsage" ("owner", "tokens")
                SELECT "owner", sum(spent) FROM held WHERE spent <> 0 GROUP BY "owner" ORDER BY "owner"
                ON CONFLICT ("day", "owner", "shard") DO UPDATE SET "tokens" = "DailyUsage"."tokens" + excluded."tokens"
            )
            UPDATE "AgentJob" job SET
                "activity" = held.activity, "ledger" = held.ledger::json, "journalLength" = length,
                "tokens" = held.tokens, "troubledSince" = troubled_since
            FROM held WHERE job."id" = held.id AND job."id" = ANY($1)
            RETURNING job."id", job."epoch", spent > 0 AS "spent!""#,
            &ids,
            &epochs,
            &activities,
            &ledgers,
            &lengths,
            &tokens,
            &troubles as &[Option<Timestamp>],
            &journal.jobs,
            &journal.numbers,
            &journal.attempts,
            &journal.times as &[Timestamp],
            &journal.kinds,
            &journal.steps,
        )
        .map(|row| (Fence { job: row.id.into(), epoch: row.epoch }, row.spent));
        self.bounded(query.fetch_all(&self.pool)).await
    }
}

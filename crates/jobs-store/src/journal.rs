//! The journal: a job's steps and decisions, in order.

use monitor_core::{Entry, Step};

use crate::store::{int, to_json};
use crate::{JobId, Result, Store, Timestamp};

/// Entries as columns, ready for `unnest`.
#[derive(Debug, Clone, Default)]
pub(crate) struct Columns {
    pub jobs: Vec<String>,
    pub numbers: Vec<i32>,
    pub attempts: Vec<i32>,
    pub times: Vec<Timestamp>,
    pub kinds: Vec<String>,
    pub steps: Vec<String>,
}

impl Columns {
    pub(crate) fn push(&mut self, job: &JobId, entries: &[Entry]) {
        for entry in entries {
            self.jobs.push(job.to_string());
            self.numbers.push(int(entry.number));
            self.attempts.push(int(entry.attempt));
            self.times.push(entry.at.into());
            self.kinds.push(entry.step.kind().into());
            self.steps.push(to_json(&entry.step));
        }
    }
}

impl Store {
    /// Up to `limit` entries that follow number `after`. Steps of a newer release are left out.
    pub async fn journal(&self, job: &JobId, after: u32, limit: u32) -> Result<Vec<Entry>> {
        let query = sqlx::query!(
            r#"SELECT "number", "attempt", "at", "step"::text AS "step!" FROM "JobEvent"
            WHERE "jobId" = $1 AND "number" > $2 ORDER BY "number" LIMIT $3"#,
            job.as_str(),
            int(after),
            i64::from(limit),
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?.into_iter();
        let entries = rows.filter_map(|row| {
            Some(Entry {
                number: row.number.unsigned_abs(),
                attempt: row.attempt.unsigned_abs(),
                at: row.at.into(),
                step: serde_json::from_str(&row.step).ok()?,
            })
        });
        Ok(entries.collect())
    }

    /// The notes, messages and interventions of these jobs: the latest `limit`, oldest first.
    pub async fn asides(&self, jobs: &[JobId], limit: u32) -> Result<Vec<(JobId, Step)>> {
        let query = sqlx::query!(
            r#"SELECT "jobId" AS "job: JobId", "step"::text AS "step!" FROM "JobEvent"
            WHERE "jobId" = ANY($1) AND "kind" IN ('note', 'steered', 'intervention')
            ORDER BY "at" DESC, "number" DESC LIMIT $2"#,
            jobs as &[JobId],
            i64::from(limit),
        );
        let rows = self.bounded(query.fetch_all(&self.pool)).await?.into_iter().rev();
        Ok(rows.filter_map(|row| Some((row.job, serde_json::from_str(&row.step).ok()?))).collect())
    }
}

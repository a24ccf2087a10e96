//! Whose turn it is to abort, on a runtime where an abort may hit another run.

use std::time::Duration;

use uuid::Uuid;

use crate::{Fence, JobId, Result, Store};

/// The right to send the one abort that a runtime may have unresolved.
#[derive(Debug)]
pub struct AbortTurn {
    runtime: String,
    serial: i64,
}

impl Store {
    /// `None` while another abort is unresolved, or if the job is no longer the caller's.
    pub async fn take_abort_turn(
        &self,
        runtime: &str,
        fence: &Fence,
        lasts: Duration,
    ) -> Result<Option<AbortTurn>> {
        let query = sqlx::query_scalar!(
            r#"UPDATE "Runtime" SET
                "abortSerial" = "abortSerial" + 1,
                "abortLapsedAt" = coalesce("abortUntil", "abortLapsedAt"),
                "abortUntil" = now() + make_interval(secs => $4)
            WHERE "name" = $1 AND ("abortUntil" IS NULL OR "abortUntil" < now())
                AND EXISTS (SELECT FROM "AgentJob" WHERE "id" = $2 AND "epoch" = $3)
            RETURNING "abortSerial""#,
            runtime,
            fence.job.as_str(),
            fence.epoch,
            lasts.as_secs_f64(),
        );
        let serial = self.bounded(query.fetch_optional(&self.pool)).await?;
        Ok(serial.map(|serial| AbortTurn { runtime: runtime.into(), serial }))
    }

    /// Records an abort's verdict. Returns the job that was running in the conversation it hit.
    pub async fn end_abort_turn(
        &self,
        turn: &AbortTurn,
        hit: Option<Uuid>,
    ) -> Result<Option<JobId>> {
        let query = sqlx::query_scalar!(
            r#"WITH turn AS (
                UPDATE "Runtime" SET "abortUntil" = NULL WHERE "name" = $1 AND "abortSerial" = $2
            )
            UPDATE "AgentJob" SET "misdirectedAttempt" = "attempt", "signals" = "signals" + 1
            WHERE "conversationId" = $3 AND "status" = 'running' AND "sendBy" IS NOT NULL
            RETURNING "id" AS "id: JobId""#,
            turn.runtime,
            turn.serial,
            hit,
        );
        self.bounded(query.fetch_optional(&self.pool)).await
    }
}

//! Which replicas are alive.
//!
//! A replica holds an advisory lock on a connection of its own, so a killed one is missed at once,
//! and it renews a lease, so a frozen one is missed in the end. The database's clock decides.

use std::time::Duration;

use sqlx::PgConnection;

use crate::store::within;
use crate::{ReplicaId, Result, Store};

/// The first half of the advisory lock's key; the replica's id is the second.
const LOCK_CLASS: i32 = 0x466F_7201;
const DEADLINE: Duration = Duration::from_secs(3);

/// The connection by which a replica is known to live.
pub struct Presence {
    connection: PgConnection,
}

pub struct RollCall {
    /// The replicas whose connection is missing or whose lease has ended.
    pub absentees: Vec<ReplicaId>,
    pub any_job_runs: bool,
}

impl Store {
    pub async fn open_presence(&self) -> Result<Presence> {
        Ok(Presence { connection: self.dedicated_connection().await? })
    }

    /// Retires these replicas, and frees the jobs of every retired one. Returns how many it freed.
    pub async fn retire(&self, replicas: &[ReplicaId]) -> Result<u64> {
        let ids: Vec<_> = replicas.iter().map(|id| id.0).collect();
        let query = sqlx::query!(
            r#"WITH retired AS (
                UPDATE "Replica" SET "retiredAt" = now() WHERE "id" = ANY($1) AND "retiredAt" IS NULL
            ), forgotten AS (
                DELETE FROM "Replica" replica WHERE "retiredAt" < now() - interval '10 minutes'
                    AND NOT EXISTS (SELECT FROM "AgentJob" WHERE "replicaId" = replica."id")
            )
            UPDATE "AgentJob" SET "replicaId" = NULL, "epoch" = "epoch" + 1
            WHERE "replicaId" = ANY($1 || ARRAY(SELECT "id" FROM "Replica" WHERE "retiredAt" IS NOT NULL))"#,
            &ids,
        );
        Ok(self.bounded(query.execute(&self.pool)).await?.rows_affected())
    }
}

impl Presence {
    pub async fn register(&mut self, service: &str, lease: Duration) -> Result<ReplicaId> {
        let query = sqlx::query!(
            r#"INSERT INTO "Replica" ("service", "leaseUntil") VALUES ($1, now() + make_interval(secs => $2))
            RETURNING "id", pg_try_advisory_lock_shared($3, "id")"#,
            service,
            lease.as_secs_f64(),
            LOCK_CLASS,
        );
        Ok(ReplicaId(within(DEADLINE, query.fetch_one(&mut self.connection)).await?.id))
    }

    /// Takes the lock again on a new connection. It is shared, since Postgres may not yet have
    /// noticed that the old connection is dead.
    pub async fn resume(&mut self, id: ReplicaId) -> Result<()> {
        let query = sqlx::query!("SELECT pg_try_advisory_lock_shared($1, $2)", LOCK_CLASS, id.0);
        within(DEADLINE, query.fetch_one(&mut self.connection)).await.map(drop)
    }

    /// False if the replica has been retired, and its jobs given away.
    pub async fn renew(
        &mut self,
        id: ReplicaId,
        lease: Duration,
        serves: &[String],
    ) -> Result<bool> {
        let query = sqlx::query!(
            r#"UPDATE "Replica"
            SET "seenAt" = now(), "leaseUntil" = now() + make_interval(secs => $2), "serves" = $3
            WHERE "id" = $1 AND "retiredAt" IS NULL"#,
            id.0,
            lease.as_secs_f64(),
            serves,
        );
        Ok(within(DEADLINE, query.execute(&mut self.connection)).await?.rows_affected() == 1)
    }

    /// Replicas that have had less than `grace` to come back since Postgres started are not missed.
    pub async fn call_roll(&mut self, grace: Duration) -> Result<RollCall> {
        let query = sqlx::query!(
            r#"SELECT ARRAY(
                SELECT "id" FROM "Replica"
                WHERE "retiredAt" IS NULL
                    AND ("seenAt" > pg_postmaster_start_time()
                        OR now() > pg_postmaster_start_time() + make_interval(secs => $2))
                    AND ("leaseUntil" < now() OR "id" NOT IN (
                        SELECT objid::bigint FROM pg_locks
                        WHERE locktype = 'advisory' AND classid::bigint = $1 AND objsubid = 2
                            AND database = (SELECT oid FROM pg_database WHERE datname = current_database())
                    ))
            ) AS "absentees!", (
                SELECT "conversationId" FROM "AgentJob" WHERE "status" = 'running' ORDER BY 1 LIMIT 1
            ) IS NOT NULL AS "any_job_runs!""#,
            i64::from(LOCK_CLASS),
            grace.as_secs_f64(),
        )
        .map(|row| RollCall {
            absentees: row.absentees.into_iter().map(ReplicaId).collect(),
            any_job_runs: row.any_job_runs,
        });
        within(DEADLINE, query.fetch_one(&mut self.connection)).await
    }
}

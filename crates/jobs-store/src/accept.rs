//! Accepting a job, or saying why not.

use std::num::{NonZeroU32, NonZeroU64};

use serde_json::Value;
use sqlx::{PgConnection, PgExecutor};

use crate::batch::{MAX_ROWS, Row};
use crate::insert::Insert;
use crate::store::{POOL_SIZE, bigint};
use crate::{JobId, Owner, PlannedAttempt, ReplicaId, Result, Store, Ties, tree};

/// The first half of the key of the advisory lock on an owner's open jobs.
const OWNER_LOCK_CLASS: i32 = 0x466F_7202;
/// As many accepts as three other replicas can have in flight. An owner with this much room needs
/// no lock.
const RACING_ACCEPTS: i64 = 3 * (MAX_ROWS as i64 + POOL_SIZE as i64);

/// No text in it may hold a NUL.
#[derive(Debug, Clone)]
pub struct NewJob {
    pub id: JobId,
    pub owner: Owner,
    pub parent: Option<Parent>,
    pub task: String,
    pub labels: Labels,
    /// A JSON object.
    pub metadata: Value,
    pub idempotency: Option<Idempotency>,
    pub max_tokens: Option<u64>,
    /// JSON that only the supervisor reads.
    pub spec: String,
    pub attempt: PlannedAttempt,
    pub ties: Ties,
}

#[derive(Debug, Clone)]
pub struct Parent {
    pub id: JobId,
    pub detached: bool,
}

/// What a job is about, for people and for todos.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Labels {
    pub title: Option<String>,
    pub department: Option<String>,
    pub project: Option<String>,
    pub phase: Option<String>,
    pub work_product: Option<String>,
}

#[derive(Debug, Clone)]
pub struct Idempotency {
    pub key: String,
    /// A digest of the request, to tell a repeat from a different use of the key.
    pub fingerprint: Vec<u8>,
}

/// `None` is no limit.
#[derive(Debug, Clone, Copy, Default)]
pub struct Limits {
    pub open_jobs: Option<NonZeroU32>,
    pub depth: Option<NonZeroU32>,
    pub tree_jobs: Option<NonZeroU32>,
    pub tree_tokens: Option<NonZeroU64>,
    pub daily_tokens: Option<NonZeroU64>,
}

impl Limits {
    /// The count of open jobs below which an owner has room, whatever else is being accepted.
    fn sure_room(&self) -> Option<i64> {
        self.open_jobs.map(|limit| i64::from(limit.get()) - RACING_ACCEPTS)
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Acceptance {
    /// Stored, and already the accepting replica's to start, at epoch 0.
    Live,
    Queued,
    /// The idempotency key has made this job before.
    Repeated(JobId),
    Refused(Refusal),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Refusal {
    KeyReused,
    ConversationBusy,
    ParentEnded,
    /// The todo is no longer open, or another job holds it.
    TodoTaken,
    TooManyOpenJobs(NonZeroU32),
    TooDeep(NonZeroU32),
    TreeTooLarge(NonZeroU32),
    DailyTokensSpent(NonZeroU64),
}

impl Store {
    /// `starter` is this replica, if it serves the job. Where the runtime has no limits to share
    /// out, the job is then live in the same commit.
    pub async fn accept(
        &self,
        job: &NewJob,
        limits: &Limits,
        starter: Option<ReplicaId>,
    ) -> Result<Acceptance> {
        if job.parent.is_none() && job.ties.is_empty() {
            let insert = Insert::new(job, &[], limits, limits.sure_room(), starter);
            if let Some(acceptance) = self.inserts.submit(self, insert).await? {
                return Ok(acceptance);
            }
        }
        self.bounded(async {
            // Callers repeat themselves most when Forge is slow, so a repeat queues for no lock.
            if let Some(answer) = answer_repeat(&self.pool, job).await? {
                return Ok(answer);
            }

            let mut transaction = self.pool.begin().await?;
            let acceptance = accept_under_lock(&mut transaction, job, limits, starter).await?;
            if matches!(acceptance, Acceptance::Live | Acceptance::Queued) {
                transaction.commit().await?;
            }
            Ok(acceptance)
        })
        .await
    }

    /// The job that an owner's idempotency key has made, and the fingerprint of its request.
    pub async fn job_for_key(&self, owner: &Owner, key: &str) -> Result<Option<(JobId, Vec<u8>)>> {
        self.bounded(keyed_job(&self.pool, owner, &crate::storable(key))).await
    }
}

async fn accept_under_lock(
    connection: &mut PgConnection,
    job: &NewJob,
    limits: &Limits,
    starter: Option<ReplicaId>,
) -> sqlx::Result<Acceptance> {
    let ancestors = match &job.parent {
        Some(parent) => tree::add_child(connection, &parent.id, limits).await?,
        None => Ok(Vec::new()),
    };
    if let Ok(ancestors) = &ancestors {
        let insert = |max_open| Insert::new(job, ancestors, limits, max_open, starter);
        let mut acceptance = insert(limits.sure_room()).run_alone(connection).await?;
        if let (None, Some(limit)) = (&acceptance, limits.open_jobs) {
            lock_owner(connection, &job.owner).await?;
            acceptance = insert(Some(limit.get().into())).run_alone(connection).await?;
        }
        if let Some(acceptance) = acceptance {
            let is_tied = crate::ties::tie(connection, job).await?;
            return Ok(if is_tied { acceptance } else { Acceptance::Refused(Refusal::TodoTaken) });
        }
    }

    // A repeat that raced its original gets the job too, whatever limit has been reached since.
    if let Some(answer) = answer_repeat(&mut *connection, job).await? {
        return Ok(answer);
    }
    Ok(Acceptance::Refused(match ancestors {
        Ok(_) => explain_refusal(connection, job, limits).await?,
        Err(refusal) => refusal,
    }))
}

/// It is taken after the tree's lock, and never before.
async fn lock_owner(connection: &mut PgConnection, owner: &Owner) -> sqlx::Result<()> {
    let query = sqlx::query!(
        "SELECT FROM pg_advisory_xact_lock($1, hashtext($2))",
        OWNER_LOCK_CLASS,
        owner.as_str()
    );
    query.execute(connection).await.map(drop)
}

/// `None` unless the job's idempotency key has been used.
async fn answer_repeat(
    executor: impl PgExecutor<'_>,
    job: &NewJob,
) -> sqlx::Result<Option<Acceptance>> {
    let Some(Idempotency { key, fingerprint }) = &job.idempotency else { return Ok(None) };
    Ok(keyed_job(executor, &job.owner, key).await?.map(|(id, first)| {
        if first == *fingerprint {
            Acceptance::Repeated(id)
        } else {
            Acceptance::Refused(Refusal::KeyReused)
        }
    }))
}

async fn keyed_job(
    executor: impl PgExecutor<'_>,
    owner: &Owner,
    key: &str,
) -> sqlx::Result<Option<(JobId, Vec<u8>)>> {
    let query = sqlx::query!(
        r#"SELECT "id", "fingerprint" AS "fingerprint!" FROM "AgentJob"
        WHERE "owner" = $1 AND "idempotencyKey" = $2"#,
        owner.as_str(),
        key,
    );
    Ok(query.fetch_optional(executor).await?.map(|row| (row.id.into(), row.fingerprint)))
}

async fn explain_refusal(
    connection: &mut PgConnection,
    job: &NewJob,
    limits: &Limits,
) -> sqlx::Result<Refusal> {
    let tokens = sqlx::query_scalar!(
        r#"SELECT "tokens" FROM "UsageToday" WHERE "owner" = $1"#,
        job.owner.as_str()
    )
    .fetch_optional(&mut *connection)
    .await?;
    if let Some(limit) =
        limits.daily_tokens.filter(|limit| tokens.flatten() >= Some(bigint(limit.get())))
    {
        return Ok(Refusal::DailyTokensSpent(limit));
    }
    let is_busy = sqlx::query!(
        r#"SELECT FROM "AgentJob" WHERE "conversationId" = $1 AND "status" = 'running'"#,
        job.attempt.conversation_id
    )
    .execute(connection)
    .await?
    .rows_affected()
        > 0;
    Ok(limits
        .open_jobs
        .filter(|_| !is_busy)
        .map_or(Refusal::ConversationBusy, Refusal::TooManyOpenJobs))
}

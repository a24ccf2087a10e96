//! Closing an attempt: the job ends or moves on, and all who must know are told, in one commit.

use std::time::Duration;

use monitor_core::Wait;
use serde_json::Value;
use sqlx::PgConnection;

use crate::batch::Row;
use crate::close::Close;
use crate::{
    Checkpoint, Job, JobId, PlannedAttempt, Result, Store, attempt, result_parts, todo, tree,
};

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

impl Sequel<'_> {
    fn answer(&self) -> &str {
        match self {
            Self::Again { .. } => "",
            Self::Completed { result, .. } => result,
            Self::Failed { partial, .. } | Self::Aborted { partial, .. } => partial,
        }
    }
}

/// When a failure raises its todo.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Escalation {
    Now,
    UnlessHeardWithin(Duration),
    Never,
}

#[derive(Debug)]
pub struct Concluded {
    /// The parent that now has news.
    pub woken: Option<JobId>,
    /// The children that are now to stop.
    pub abandoned: Vec<JobId>,
    /// The job with its whole answer, if it has ended with a short one. It spares a waiter the read.
    pub ended: Option<Job>,
}

impl Concluded {
    fn new(job: Job) -> Self {
        Self { woken: None, abandoned: Vec::new(), ended: job.result.is_some().then_some(job) }
    }
}

impl Store {
    /// `None` if nothing was written: the job has changed hands, there is newer mail, or an abort
    /// is unresolved. The mailbox tells which.
    pub async fn conclude(&self, conclusion: &Conclusion<'_>) -> Result<Option<Concluded>> {
        let close = Close::new(conclusion);
        let is_completed = matches!(conclusion.sequel, Sequel::Completed { .. });
        let (_, rest) = result_parts::split(conclusion.sequel.answer());
        if is_completed && conclusion.stands_alone && conclusion.signals == 0 && rest.is_empty() {
            return Ok(self.closes.submit(self, close).await?.map(Concluded::new));
        }
        self.bounded(async {
            let mut transaction = self.pool.begin().await?;
            let job = &conclusion.checkpoint.fence.job;
            tree::lock(&mut transaction, job).await?;
            let Some(closed) = close.run_alone(&mut transaction).await? else { return Ok(None) };
            if !rest.is_empty() {
                result_parts::save_rest(&mut transaction, job, rest).await?;
            }
            let concluded = follow_up(&mut transaction, conclusion, closed).await?;
            transaction.commit().await.map(|()| Some(concluded))
        })
        .await
    }
}

async fn follow_up(
    connection: &mut PgConnection,
    conclusion: &Conclusion<'_>,
    closed: Job,
) -> sqlx::Result<Concluded> {
    let job = &conclusion.checkpoint.fence.job;
    let parent = closed.awaiting_parent().cloned();
    let mut concluded = Concluded::new(closed);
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
    if let Some(parent) = parent {
        concluded.woken = tree::wake(connection, &parent).await?.then_some(parent);
    }
    Ok(concluded)
}

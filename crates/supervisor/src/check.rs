//! Finding a job, and waiting for it to end.

use std::time::Duration;

use jobs_store::{Cursor, Job, JobFilter, JobId, JobSummary, ResultPage, Status, WaitId};
use tokio::time::{Instant, timeout_at};

use crate::bus::Hint;
use crate::supervisor::log_failure;
use crate::{Caller, Error, Result, Spawned, Subscription, Supervisor};

/// How soon a waiter makes up for a lost hint.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

#[derive(Debug, Clone)]
pub struct Checked {
    pub job: Job,
    /// The caller is the job's parent, and is woken when it ends.
    pub wakes_caller: bool,
    /// The wait was cut short, because the caller holds a slot that another job needs.
    pub interrupted: bool,
}

impl Checked {
    fn new(caller: &Caller, job: Job, interrupted: bool) -> Self {
        let wakes_caller = caller.job.is_some() && job.awaiting_parent() == caller.job.as_ref();
        Self { job, wakes_caller, interrupted }
    }
}

/// Makes known that a running job is blocked, for as long as it lives.
struct Blocked {
    supervisor: Supervisor,
    waiter: JobId,
    id: WaitId,
}

impl Supervisor {
    /// `reference` is a job's id, or the conversation id of any of its attempts. Another owner's
    /// job is reported as an unknown one is.
    pub async fn find(&self, caller: &Caller, reference: &str, page: ResultPage) -> Result<Job> {
        let reference = reference.trim();
        let id = match reference.parse() {
            Ok(conversation) => self.store.conversation_end(conversation).await?.map(|end| end.job),
            Err(_) => Some(reference.into()),
        };
        let job = match id {
            Some(id) => self.store.job(&id, page).await?,
            None => None,
        };
        job.filter(|job| caller.may_reach(&job.owner)).ok_or_else(|| {
            Error::NotFound(format!(
                "You have no job `{reference:.100}`. Send the job id or the conversation id that a spawn returned."
            ))
        })
    }

    /// A page of the jobs that the caller may reach, newest first, and the cursor of the next.
    pub async fn list_jobs(
        &self,
        caller: &Caller,
        mut filter: JobFilter,
        limit: u32,
    ) -> Result<(Vec<JobSummary>, Option<Cursor>)> {
        if filter.owner.as_ref().is_some_and(|owner| !caller.may_reach(owner)) {
            return Ok(Default::default());
        }
        filter.owner = filter.owner.or(caller.scope());
        let mut jobs = self.store.jobs(&filter, limit.saturating_add(1)).await?;
        let next = Cursor::cut_page(&mut jobs, limit, |job| (job.created_at, job.id.as_str()));
        Ok((jobs, next))
    }

    /// Reads a job for its caller, after waiting up to `wait` for it to end.
    /// Dropping the call ends the wait and nothing else.
    pub async fn check(
        &self,
        caller: &Caller,
        reference: &str,
        wait: Duration,
        page: ResultPage,
    ) -> Result<Checked> {
        let mut job = self.find(caller, reference, page).await?;
        let is_caller = |id: &JobId| caller.job.as_ref() == Some(id);
        let mut interrupted = false;
        // A job that waited for itself would never end.
        if job.status == Status::Running && !wait.is_zero() && !is_caller(&job.id) {
            let mut subscription = self.subscribe(&job.id);
            job = self.find(caller, job.id.as_str(), page).await?;
            if job.status == Status::Running {
                let is_below = !job.detached && job.ancestors.iter().any(is_caller);
                (job, interrupted) =
                    self.wait(caller, &job.id, is_below, &mut subscription, wait, page).await?;
            }
        }
        Ok(Checked::new(caller, job, interrupted))
    }

    /// As [`check`](Self::check) with the caller's longest wait, for a job that was just spawned.
    pub async fn await_spawned(
        &self,
        caller: &Caller,
        spawned: &mut Spawned,
        page: ResultPage,
    ) -> Result<Checked> {
        let Spawned { job_id, is_repeat, is_awaited_child, subscription, .. } = spawned;
        if *is_repeat {
            return self.check(caller, job_id.as_str(), caller.max_wait, page).await;
        }
        let (job, interrupted) = self
            .wait(caller, job_id, *is_awaited_child, subscription, caller.max_wait, page)
            .await?;
        Ok(Checked::new(caller, job, interrupted))
    }

    /// Returns the job as it then stands, and whether the wait was cut short.
    async fn wait(
        &self,
        caller: &Caller,
        id: &JobId,
        is_below_caller: bool,
        subscription: &mut Subscription,
        wait: Duration,
        page: ResultPage,
    ) -> Result<(Job, bool)> {
        let wait = wait.min(caller.max_wait);
        let until = Instant::now() + wait;
        let mut blocked = None;
        loop {
            if blocked.is_none() {
                blocked = self.block(caller, id, is_below_caller, wait).await;
            }
            let poll_at = until.min(Instant::now() + POLL_INTERVAL);
            let woken =
                self.stop.run_until_cancelled(timeout_at(poll_at, subscription.settled())).await;
            let ended = subscription.ended();
            if let Some(job) = ended.filter(|job| page.covers(job) && caller.may_reach(&job.owner))
            {
                return Ok((job, false));
            }
            let is_over = woken.is_none() || Instant::now() >= until;
            let hints_are_certain =
                blocked.is_none() && self.tenure().is_some_and(|tenure| tenure.watches(id));
            if !is_over && hints_are_certain && matches!(woken, Some(Err(_))) {
                continue;
            }

            let interrupted = match &blocked {
                Some(blocked) => matches!(self.store.wait_stands(blocked.id).await, Ok(false)),
                None => false,
            };
            match self.find(caller, id.as_str(), page).await {
                Ok(job) if job.status != Status::Running => return Ok((job, false)),
                Ok(job) if is_over || interrupted => return Ok((job, interrupted)),
                Err(error) if is_over => return Err(error),
                // An outage of the database is ridden out like any other part of the wait.
                Ok(_) | Err(_) => {}
            }
        }
    }

    async fn block(
        &self,
        caller: &Caller,
        target: &JobId,
        on_child: bool,
        wait: Duration,
    ) -> Option<Blocked> {
        let waiter = caller.job.clone()?;
        let begun = self.store.begin_wait(&waiter, target, on_child, self.tenure()?.id, wait).await;
        let id = log_failure("record a wait", begun)??;
        self.hint_mail([waiter.clone()]);
        Some(Blocked { supervisor: self.clone(), waiter, id })
    }
}

impl Drop for Blocked {
    fn drop(&mut self) {
        let (supervisor, waiter, id) = (self.supervisor.clone(), self.waiter.clone(), self.id);
        self.supervisor.spawn_loop(async move {
            crate::watch::persist("end a wait", || supervisor.store.end_wait(id)).await;
            supervisor.hint(Hint::Mail(waiter));
        });
    }
}

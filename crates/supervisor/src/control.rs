//! Aborting a job, and running one again.

use std::time::Duration;

use jobs_store::{Idempotency, JobId, NewJob, PlannedAttempt, ResultPage, Status, Ties};
use monitor_core::Stop;
use uuid::Uuid;

use crate::spec::Listener;
use crate::{Caller, Checked, Error, Result, Spawned, Spec, Supervisor};

const ABORT_WAIT: Duration = Duration::from_secs(10);
const MAX_REASON_BYTES: usize = 500;

impl Supervisor {
    /// Aborts a job and all below it, and waits a little to see it end. A job that has ended stays
    /// as it is, though what still runs below it is aborted.
    pub async fn abort(
        &self,
        caller: &Caller,
        reference: &str,
        reason: Option<&str>,
    ) -> Result<Checked> {
        let job = self.find(caller, reference, ResultPage::NONE).await?;
        let by = caller.job.as_ref().map_or(caller.owner.to_string(), |job| format!("job {job}"));
        let reason = match reason.map(str::trim).filter(|reason| !reason.is_empty()) {
            Some(reason) => {
                format!("aborted by {by}: {}", monitor_core::clip(reason, MAX_REASON_BYTES))
            }
            None => format!("aborted by {by}"),
        };
        self.hint_mail(self.store.order_stop(&job.id, &job.id, &Stop::Abort { reason }).await?);
        let onlooker = Caller { job: None, ..caller.clone() };
        self.check(&onlooker, job.id.as_str(), ABORT_WAIT, crate::Report::FIRST_PAGE).await
    }

    /// Runs a failed or aborted job again, as a new job. However often it is asked, that is one job.
    /// It closes the failure's todo, and takes up the item that the job left unfinished.
    pub async fn retry(&self, caller: &Caller, reference: &str) -> Result<Spawned> {
        let job = self.find(caller, reference, ResultPage::NONE).await?;
        let refuse =
            |why: &str| Error::Conflict(format!("Job {} cannot be retried: {why}.", job.id));
        if !matches!(job.status, Status::Failed | Status::Aborted) {
            return Err(refuse(&format!("it is {}, not failed or aborted", job.status)));
        }
        let (task, spec) =
            self.store.job_request(&job.id).await?.ok_or_else(|| refuse("it is gone"))?;
        let spec = serde_json::from_str::<Spec>(&spec).ok().filter(|spec| !spec.agents.is_empty());
        let spec = Spec {
            listener: Listener::Nobody,
            ..spec.ok_or_else(|| refuse("its record cannot be read"))?
        };
        let first = &spec.agents[0];
        self.resolve_agent(&self.caller(job.owner.clone(), None), &first.id, "agent_id").await?;

        let mut metadata = job.metadata.as_object().cloned().unwrap_or_default();
        metadata.insert("retryOf".into(), job.id.as_str().into());
        self.submit(NewJob {
            id: JobId::generate(),
            owner: job.owner,
            parent: None,
            task,
            labels: job.labels,
            metadata: metadata.into(),
            idempotency: Some(Idempotency {
                key: format!("retry:{}", job.id),
                fingerprint: Vec::new(),
            }),
            ties: Ties { retry_of: Some(job.id), ..Ties::default() },
            max_tokens: spec.policy.max_tokens,
            attempt: PlannedAttempt::new(&first.runtime, &first.id, Uuid::new_v4(), None),
            spec: serde_json::to_string(&spec).unwrap_or_default(),
        })
        .await
    }
}

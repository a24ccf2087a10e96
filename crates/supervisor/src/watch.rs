//! Watching one attempt: start it or adopt it, follow it, and conclude it.
//!
//! A watch lives only while its job has a run. A job that is queued, backing off or waiting for
//! its children is a row and nothing more.

mod abort;
mod conclude;
mod follow;
mod mail;
mod start;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use bot_client::{Capabilities, Run, Runtime};
use jobs_store::{Checkpoint, Claim, Fence, Labels, Mailbox, PlannedAttempt, Stage};
use monitor_core::{Ending, Ledger, Monitor, Outcome, Policy};
use tokio::time::{Instant, sleep};
use tracing::Instrument;

use self::follow::Start;
use crate::supervisor::log_failure;
use crate::tenure::{Bell, Tenure};
use crate::{Spec, Supervisor, clock};

const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// The job is no longer this watch's: it has changed hands, or gone back to the queue.
struct Released;

struct Watch {
    supervisor: Supervisor,
    fence: Fence,
    bell: Arc<Bell>,
    has_parent: bool,
    spec: Spec,
    attempt: PlannedAttempt,
    monitor: Monitor,
    mailbox: Mailbox,
    /// The approval for which a todo stands.
    announced_approval: Option<String>,
    /// Why the job's record cannot be read. Such a job is stopped and failed.
    unreadable: Option<String>,
}

/// A watch's run, on a runtime that this process serves.
struct Target {
    runtime: Arc<dyn Runtime>,
    capabilities: Capabilities,
    run: Run,
}

impl Supervisor {
    /// `send_by` matters only for a claim whose start is yet to be sent.
    pub(crate) fn watch(&self, tenure: &Arc<Tenure>, claim: Claim, send_by: Instant) {
        let Claim { fence, has_parent, labels, spec, ledger, signals, attempt, stage, .. } = claim;
        let record = read_record(&spec, &ledger);
        let unreadable = record.as_ref().err().cloned();
        let (spec, ledger) = record.unwrap_or_default();
        let target =
            self.runtime(&attempt.runtime).map(|runtime| Target::new(runtime, &fence, &attempt));
        let bell = Arc::new(Bell::default());
        let mut watch = Watch {
            supervisor: self.clone(),
            fence: fence.clone(),
            bell: Arc::clone(&bell),
            has_parent,
            announced_approval: ledger.pending_approval().map(|approval| approval.id.clone()),
            monitor: Monitor::idle(spec.policy.clone(), ledger),
            spec,
            attempt,
            mailbox: Mailbox::default(),
            unreadable,
        };

        let span = tracing::info_span!("job", job.id = %fence.job);
        let work = async move {
            let ran = watch.run(target.as_ref(), stage, labels, signals > 0, send_by).await;
            if let Err(Released) = ran {
                tracing::debug!("let go of the job");
            }
        };
        tenure.launch(&self.tasks, fence, bell, work.instrument(span));
    }
}

fn read_record(spec: &str, ledger: &str) -> Result<(Spec, Ledger), String> {
    let record =
        serde_json::from_str(spec).and_then(|spec| Ok((spec, serde_json::from_str(ledger)?)));
    record.map_err(|error| format!("Forge cannot read its own record of this job: {error}"))
}

impl Target {
    fn new(runtime: &Arc<dyn Runtime>, fence: &Fence, attempt: &PlannedAttempt) -> Self {
        let run = Run {
            job_id: fence.job.to_string(),
            epoch: fence.epoch,
            conversation_id: attempt.conversation_id,
            parent_id: attempt.parent_id,
            request_id: attempt.request_id,
            response_id: attempt.response_id,
        };
        Self { runtime: Arc::clone(runtime), capabilities: runtime.capabilities(), run }
    }
}

impl Watch {
    /// The steps that come once are boxed, so that a watch is small for the hours in between.
    async fn run(
        &mut self,
        target: Option<&Target>,
        stage: Stage,
        labels: Labels,
        has_mail: bool,
        send_by: Instant,
    ) -> Result<(), Released> {
        if has_mail {
            self.read_mail().await?;
        }
        let outcome = match (stage, target) {
            (Stage::ToStart { task }, Some(target)) => {
                match Box::pin(self.start(target, task, labels, send_by)).await? {
                    ControlFlow::Continue(start) => self.follow(target, start).await?,
                    ControlFlow::Break(ending) => Outcome::bare(ending),
                }
            }
            (Stage::UnderWay { age, send_window_left }, Some(target)) => {
                self.adopt(target, age);
                let sendable_until = Instant::now() + send_window_left;
                self.follow(target, Start::Uncertain { sendable_until }).await?
            }
            // Only a job that is to stop with no run is claimed without its runtime.
            _ => Outcome::bare(Ending::Aborted),
        };
        Box::pin(self.conclude(outcome)).await
    }

    fn adopt(&mut self, target: &Target, age: Duration) {
        tracing::info!("adopted");
        self.supervisor.tell_observers(|observer| observer.adopted(&self.attempt.runtime));
        let now = clock::now();
        self.monitor = Monitor::adopt(
            now,
            self.policy_for(target),
            self.monitor.ledger().clone(),
            now.before(age),
        );
        // The last watcher may have sent the abort.
        self.monitor.handle_abort(self.mailbox.mail.stop.is_some());
        self.monitor.handle_child_wait(now, self.mailbox.waits_for_child);
    }

    fn policy_for(&self, target: &Target) -> Policy {
        let supervised = self.spec.policy.supervised && target.capabilities.reports_progress;
        Policy { supervised, ..self.spec.policy.clone() }
    }

    fn must_stop(&self) -> bool {
        self.monitor.wants_abort() || self.mailbox.mail.stop.is_some() || self.unreadable.is_some()
    }

    /// Tries once. Success also proves that the job is still this watch's.
    async fn save(&mut self) -> bool {
        let store = &self.supervisor.store;
        let pending = self.monitor.ledger().pending_approval();
        if pending.map(|approval| &approval.id) != self.announced_approval.as_ref() {
            let todo =
                pending.map(|approval| (approval.id.as_str(), approval.description.as_str()));
            if log_failure("raise a todo", store.set_approval_todo(&self.fence, todo).await)
                .is_none()
            {
                return false;
            }
            self.announced_approval = pending.map(|approval| approval.id.clone());
        }
        let is_saved = self
            .supervisor
            .checkpoints
            .save(Checkpoint::new(self.fence.clone(), &self.monitor))
            .await;
        if is_saved {
            self.monitor.saved();
        }
        is_saved
    }
}

/// Repeats a call until the database answers it.
pub(crate) async fn persist<T, Call>(work: &str, call: impl Fn() -> Call) -> T
where
    Call: Future<Output = jobs_store::Result<T>>,
{
    loop {
        match log_failure(work, Box::pin(call()).await) {
            Some(answer) => return answer,
            None => sleep(RETRY_INTERVAL).await,
        }
    }
}

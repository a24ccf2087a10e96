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
use jobs_store::{Checkpoint, Claim, Fence, Mailbox, PlannedAttempt, Stage};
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
        let (fence, bell) = (claim.fence.clone(), Arc::new(Bell::default()));
        let span = tracing::info_span!("job", job.id = %fence.job);
        let watch = run(self.clone(), Arc::clone(&bell), claim, send_by);
        tenure.launch(&self.tasks, fence, bell, watch.instrument(span));
    }
}

async fn run(supervisor: Supervisor, bell: Arc<Bell>, claim: Claim, send_by: Instant) {
    let Claim { fence, has_parent, labels, spec, ledger, signals, attempt, stage, .. } = claim;
    let (unreadable, (spec, ledger)) = match read_record(spec, ledger) {
        Ok(record) => (None, record),
        Err(error) => (
            Some(format!("Forge cannot read its own record of this job: {error}")),
            Default::default(),
        ),
    };
    let target = supervisor.runtime(&attempt.runtime).map(|runtime| Target {
        runtime: Arc::clone(runtime),
        capabilities: runtime.capabilities(),
        run: Run {
            job_id: fence.job.to_string(),
            epoch: fence.epoch,
            conversation_id: attempt.conversation_id,
            parent_id: attempt.parent_id,
            request_id: attempt.request_id,
            response_id: attempt.response_id,
        },
    });
    let mut watch = Watch {
        supervisor,
        fence,
        bell,
        has_parent,
        announced_approval: ledger.pending_approval().map(|approval| approval.id.clone()),
        monitor: Monitor::idle(spec.policy.clone(), ledger),
        spec,
        attempt,
        mailbox: Mailbox::default(),
        unreadable,
    };

    // The steps that come once are boxed, so that a watch is small for the hours in between.
    let attempt = async {
        if signals > 0 {
            watch.read_mail().await?;
        }
        let outcome = match (stage, &target) {
            (Stage::ToStart { task }, Some(target)) => {
                match Box::pin(watch.start(target, task, labels, send_by)).await? {
                    ControlFlow::Continue(start) => watch.follow(target, start).await?,
                    ControlFlow::Break(ending) => Outcome::bare(ending),
                }
            }
            (Stage::UnderWay { age, send_window_left }, Some(target)) => {
                watch.adopt(target, age);
                let sendable_until = Instant::now() + send_window_left;
                watch.follow(target, Start::Uncertain { sendable_until }).await?
            }
            // Only a job that is to stop with no run is claimed without its runtime.
            _ => Outcome::bare(Ending::Aborted),
        };
        Box::pin(watch.conclude(outcome)).await
    };
    if let Err(Released) = attempt.await {
        tracing::debug!("let go of the job");
    }
}

fn read_record(spec: String, ledger: String) -> serde_json::Result<(Spec, Ledger)> {
    Ok((serde_json::from_str(&spec)?, serde_json::from_str(&ledger)?))
}

impl Watch {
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
            if log_failure(
                "raise a todo",
                Box::pin(store.set_approval_todo(&self.fence, todo)).await,
            )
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

//! Sending a start whose ids are already stored.

use std::num::NonZeroU32;
use std::ops::ControlFlow::{self, Break, Continue};
use std::time::Duration;

use bot_client::{Limit, StartError};
use jobs_store::{Labels, LearnedLimit};
use monitor_core::{Assignment, Ending, Fault, FaultKind, Monitor};
use tokio::time::Instant;

use super::{Released, Start, Target, Watch, persist};
use crate::bus::Hint;
use crate::clock;
use crate::supervisor::log_failure;

/// How long the rest of the queue is spared a runtime that could not be reached.
const OUTAGE_PAUSE: Duration = Duration::from_secs(1);

impl Watch {
    /// Breaks with the attempt's ending if there is no run to follow.
    pub(super) async fn start(
        &mut self,
        target: &Target,
        task: String,
        labels: Labels,
        send_by: Instant,
    ) -> Result<ControlFlow<Ending, Start>, Released> {
        let (supervisor, job) = (self.supervisor.clone(), [self.fence.job.clone()]);
        let has_queued = self.fence.epoch > 0;
        if has_queued && persist("check budgets", || supervisor.enforce_budgets(&job)).await {
            self.read_mail().await?;
        }
        if self.mailbox.mail.stop.is_some() || self.unreadable.is_some() {
            return Ok(Break(Ending::Aborted));
        }

        let files = project_folder(&labels);
        let assignment =
            Assignment { job_id: self.fence.job.as_str(), task: &task, files: files.as_deref() };
        let ledger = self.monitor.ledger().clone();
        let steps_used = ledger.usage().model_calls;
        let prompt;
        (self.monitor, prompt) = Monitor::begin(
            clock::now(),
            self.policy_for(target),
            ledger,
            assignment,
            &self.mailbox.mail,
        );
        // Which mail the prompt carries is recorded first, so that an adopter does not send it again.
        if self.mailbox.signals > 0 && !self.save().await {
            return Err(self.requeue().await);
        }

        let start = bot_client::Start {
            run: &target.run,
            agent_id: &self.attempt.bot_id,
            prompt: &prompt,
            title: labels.title.as_deref(),
            overrides: &self.spec.overrides,
            steps_used,
            send_by: send_by.into_std(),
        };
        match target.runtime.start(&start).await {
            Ok(()) => Ok(Continue(Start::Certain)),
            Err(StartError::TooLate) => Err(self.requeue().await),
            Err(StartError::Uncertain(fault)) => {
                tracing::warn!(%fault, "the reply to a start was lost; looking for the run");
                Ok(Continue(Start::Uncertain { sendable_until: Instant::now() }))
            }
            Err(StartError::NotStarted(fault)) => {
                if let FaultKind::Unavailable { retry_after } = fault.kind {
                    let pause = retry_after.unwrap_or(OUTAGE_PAUSE);
                    let paused =
                        supervisor.store.pause_runtime(&self.attempt.runtime, &self.fence, pause);
                    log_failure("pause a runtime", paused.await);
                }
                Ok(Break(Ending::Failed(fault)))
            }
            Err(StartError::Violation { limit, retry_after, message }) => {
                self.record_violation(limit, retry_after.unwrap_or_default()).await;
                Ok(Break(Ending::Failed(Fault::new(
                    FaultKind::Unavailable { retry_after },
                    message,
                ))))
            }
        }
    }

    /// For an attempt that never began. It keeps its ids.
    pub(super) async fn requeue(&self) -> Released {
        persist("requeue a job", || self.supervisor.store.requeue(&self.fence)).await;
        self.supervisor.hint(Hint::Work);
        Released
    }

    async fn record_violation(&self, limit: Limit, retry_after: Duration) {
        let learned = match limit {
            Limit::Concurrent(runs) => {
                LearnedLimit { concurrent: NonZeroU32::new(runs), per_minute: None }
            }
            // The runtime counts steering messages against the same limit.
            Limit::StartsPerMinute(starts) => {
                LearnedLimit { concurrent: None, per_minute: NonZeroU32::new(starts - starts / 4) }
            }
        };
        let (store, runtime) = (&self.supervisor.store, &self.attempt.runtime);
        let violations =
            persist("record a violation", || store.record_violation(runtime, learned, retry_after))
                .await;
        tracing::warn!(
            runtime,
            ?limit,
            violations,
            "a start was refused; keeping to the stated limit"
        );
    }
}

fn project_folder(labels: &Labels) -> Option<String> {
    let folder = labels.project.as_ref().map(|project| match &labels.department {
        Some(department) => format!("{department}/Projects/{project}"),
        None => format!("the folder of project {project}"),
    });
    let places: Vec<_> = folder.into_iter().chain(labels.work_product.clone()).collect();
    (!places.is_empty()).then(|| places.join(" and "))
}

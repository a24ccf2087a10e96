//! Recording what the monitor makes of an attempt that is over.

use std::time::Duration;

use jobs_store::{Checkpoint, Concluded, Conclusion, Escalation, PlannedAttempt, Sequel};
use monitor_core::{Decision, Ending, Monitor, NextAttempt, Outcome, Step, Thread};
use tokio::time::sleep;
use uuid::Uuid;

use super::{Released, Watch, persist};
use crate::bus::Hint;
use crate::spec::Listener;
use crate::{AttemptEnd, clock};

const VERDICT_POLL: Duration = Duration::from_millis(50);

impl Watch {
    /// Decides on the mail in hand, and again whenever the store shows that there is newer.
    pub(super) async fn conclude(&mut self, outcome: Outcome) -> Result<(), Released> {
        let is_aborted = outcome.ending == Ending::Aborted;
        let mut suspect_aborts = i64::MAX;
        if is_aborted {
            self.await_verdict(&mut suspect_aborts).await?;
        }
        loop {
            let mut mail = self.mailbox.mail.clone();
            mail.misdirected_abort |= is_aborted && self.mailbox.abort_lapsed;
            let mut monitor = self.monitor.clone();
            let mut decision = monitor.conclude(clock::now(), &outcome, &mail, fastrand::f64());
            if let Some(blocker) = self.unreadable.clone() {
                decision = Decision::Fail { blocker, gave_up: true };
                monitor.saved();
            }

            let conclusion = Conclusion {
                checkpoint: Checkpoint::new(self.fence.clone(), &monitor),
                signals: self.mailbox.signals,
                suspect_aborts,
                answered: outcome.stored,
                was_aborted: is_aborted,
                stands_alone: !self.has_parent,
                sequel: self.sequel(&decision, &outcome, &monitor),
            };
            if let Some(concluded) =
                persist("conclude an attempt", || self.supervisor.store.conclude(&conclusion)).await
            {
                self.announce(&decision, &monitor, concluded).await;
                return Ok(());
            }

            if let Err(released) = self.await_verdict(&mut suspect_aborts).await {
                // The conclusion may have been committed after all, with only its reply lost.
                self.supervisor.hint(Hint::Settled(self.fence.job.clone()));
                return Err(released);
            }
        }
    }

    /// Reads the mail until no abort that may have hit the run is unresolved. A turn that lapses
    /// raises no signal, so only mail that was read afterwards shows it.
    async fn await_verdict(&mut self, suspect_aborts: &mut i64) -> Result<(), Released> {
        loop {
            self.read_mail().await?;
            let unresolved = self.mailbox.unresolved_abort;
            // An abort that is sent from now on cannot hit a run that has ended.
            *suspect_aborts = unresolved.unwrap_or_default().min(*suspect_aborts);
            if unresolved.is_none_or(|serial| serial > *suspect_aborts) {
                return Ok(());
            }
            sleep(VERDICT_POLL).await;
        }
    }

    fn sequel<'a>(
        &self,
        decision: &'a Decision,
        outcome: &'a Outcome,
        monitor: &Monitor,
    ) -> Sequel<'a> {
        let answer = &outcome.work.answer;
        match decision {
            Decision::Complete { value } => {
                Sequel::Completed { result: answer, value: value.as_ref() }
            }
            Decision::Abort { reason } => Sequel::Aborted { partial: answer, reason },
            Decision::Fail { blocker, gave_up } => {
                let escalation = match self.spec.listener {
                    Listener::Supervisor => Escalation::Never,
                    Listener::Caller if !gave_up => {
                        Escalation::UnlessHeardWithin(self.supervisor.patience())
                    }
                    Listener::Caller | Listener::Nobody => Escalation::Now,
                };
                Sequel::Failed { partial: answer, blocker, escalation }
            }
            Decision::Again(NextAttempt { thread, wait }) => {
                Sequel::Again { attempt: self.plan(*thread, monitor.ledger().agent()), wait: *wait }
            }
        }
    }

    fn plan(&self, thread: Thread, agent: usize) -> PlannedAttempt {
        let PlannedAttempt { runtime, bot_id, conversation_id, parent_id, response_id, .. } =
            &self.attempt;
        match (thread, self.spec.agents.get(agent)) {
            (Thread::Fresh, Some(agent)) => {
                PlannedAttempt::new(&agent.runtime, &agent.id, Uuid::new_v4(), None)
            }
            (Thread::Fresh, None) => PlannedAttempt::new(runtime, bot_id, Uuid::new_v4(), None),
            (Thread::Continue, _) => {
                PlannedAttempt::new(runtime, bot_id, *conversation_id, Some(*response_id))
            }
            (Thread::Repeat, _) => {
                PlannedAttempt::new(runtime, bot_id, *conversation_id, *parent_id)
            }
        }
    }

    async fn announce(&self, decision: &Decision, monitor: &Monitor, concluded: Concluded) {
        for entry in monitor.journal() {
            if let Step::Intervention(it) = &entry.step {
                tracing::info!(rule = ?it.rule, threshold = it.threshold, seen = it.seen, "{}", it.action);
            }
        }
        if let Decision::Fail { blocker, .. } = decision {
            tracing::warn!(blocker, "the job failed");
        }
        let (supervisor, job) = (&self.supervisor, self.fence.job.clone());
        let (before, after) = (self.monitor.ledger().earlier_usage(), monitor.ledger().usage());
        let end = AttemptEnd {
            job: &job,
            attempt: self.monitor.ledger().attempt(),
            runtime: &self.attempt.runtime,
            decision,
            journal: monitor.journal(),
            journal_length: monitor.ledger().journal_length(),
            input_tokens: after.input_tokens - before.input_tokens,
            output_tokens: after.output_tokens - before.output_tokens,
        };
        supervisor.tell_observers(|observer| observer.attempt_ended(&end));
        if let Some(job) = concluded.ended {
            supervisor.bus.leave_ended(job);
        }
        if matches!(decision, Decision::Again(_)) {
            supervisor.hint(Hint::Progress(job.clone()));
            supervisor.hint(Hint::Work);
        } else {
            supervisor.hint(Hint::Settled(job.clone()));
        }
        supervisor.hint_mail(concluded.woken.into_iter().chain(concluded.abandoned));

        // The last tokens of an attempt come with its end, and may have spent a budget above it.
        if self.has_parent || !self.mailbox.mail.children.is_empty() {
            let tree = persist("read a tree", || supervisor.store.running_in_tree(&job)).await;
            persist("check budgets", || supervisor.enforce_budgets(&tree)).await;
        }
    }
}

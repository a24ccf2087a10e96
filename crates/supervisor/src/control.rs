//! Acting on a job from outside: abort, message, approve, retry, and stop for a spent budget.

use std::time::Duration;

use jobs_store::{
    Budget, Idempotency, Job, JobId, Letter, NewJob, Overspend, PlannedAttempt, Posting,
    ResultPage, Status, Ties,
};
use monitor_core::Stop;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};
use uuid::Uuid;

use crate::spec::Listener;
use crate::{Caller, Checked, Error, Result, Spawned, Spec, Supervisor};

const ABORT_WAIT: Duration = Duration::from_secs(10);
const MAX_REASON_BYTES: usize = 500;
/// The most that LibreChat takes into a live run.
const MAX_MESSAGE_CHARS: usize = 16_000;
/// A fresh attempt is told them all, so their number bounds its brief.
const MAX_MESSAGES: i64 = 50;
const OFFER_WAIT: Duration = Duration::from_secs(3);
const OFFER_POLL: Duration = Duration::from_millis(25);

/// How a message reaches its agent.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Delivery {
    /// The live run took it. Should the run end before it is read, the next turn brings it.
    Steered,
    NextTurn,
    /// An approval is stored, and is offered until the run takes it.
    Pending,
}

#[derive(Deserialize, JsonSchema)]
pub struct Words {
    /// What to tell the agent.
    message: Option<String>,
    /// In place of a message, for a job whose activity is waiting_for_person: an operator's answer.
    approval: Option<Answer>,
}

#[derive(Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Approve,
    Reject,
}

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

    /// Passes on a message, or the answer to an approval.
    pub async fn tell(
        &self,
        caller: &Caller,
        reference: &str,
        words: Words,
    ) -> Result<(JobId, Delivery)> {
        let message = words.message.unwrap_or_default();
        match words.approval {
            None => self.message(caller, reference, &message).await,
            Some(answer) if message.trim().is_empty() => {
                self.answer_approval(caller, reference, answer == Answer::Approve).await
            }
            Some(_) => Err(Error::invalid("approval", "Send a message or an approval, not both.")),
        }
    }

    /// The message is stored first, so it is delivered whatever happens next.
    pub async fn message(
        &self,
        caller: &Caller,
        reference: &str,
        text: &str,
    ) -> Result<(JobId, Delivery)> {
        if text.trim().is_empty() || text.chars().nth(MAX_MESSAGE_CHARS).is_some() {
            let message = format!("Send a message of 1 to {MAX_MESSAGE_CHARS} characters.");
            return Err(Error::invalid("message", message));
        }
        let job = self.find(caller, reference, ResultPage::NONE).await?;
        let taken = self.post(&job, Letter::Message(text)).await?;
        Ok((job.id, if taken == Some(true) { Delivery::Steered } else { Delivery::NextTurn }))
    }

    /// Answers the approval that a job's run is paused for.
    pub async fn answer_approval(
        &self,
        caller: &Caller,
        reference: &str,
        approve: bool,
    ) -> Result<(JobId, Delivery)> {
        caller.require_operator("answer an approval")?;
        caller.require_person("answer an approval")?;
        let job = self.find(caller, reference, ResultPage::NONE).await?;
        let not_waiting =
            || Error::Conflict(format!("Job {} is not waiting for an approval.", job.id));
        let approval_id = &job.ledger.pending_approval().ok_or_else(not_waiting)?.id;
        match self.post(&job, Letter::Answer { approval_id, approve }).await? {
            Some(false) => Err(not_waiting()),
            Some(true) => Ok((job.id, Delivery::Steered)),
            None => Ok((job.id, Delivery::Pending)),
        }
    }

    /// Returns whether the live run took the letter, if that is known soon.
    async fn post(&self, job: &Job, letter: Letter<'_>) -> Result<Option<bool>> {
        let (id, is_live) = match self.store.post(&job.id, letter, MAX_MESSAGES).await? {
            Posting::Posted { id, live } => (id, live),
            Posting::JobEnded => {
                return Err(Error::Conflict(format!(
                    "Job {} has ended or is being stopped. To go on with it, spawn a job in its conversation, {}.",
                    job.id, job.conversation_id
                )));
            }
            Posting::MailboxFull => {
                let message =
                    format!("Job {} has had {MAX_MESSAGES} messages, which is the limit.", job.id);
                return Err(Error::LimitReached(message));
            }
        };
        self.hint_mail([job.id.clone()]);

        let until = Instant::now() + OFFER_WAIT;
        while is_live && Instant::now() < until {
            sleep(OFFER_POLL).await;
            if let Ok(Some(taken)) = self.store.was_taken(id).await {
                return Ok(Some(taken));
            }
        }
        Ok(None)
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

    /// Orders a stop wherever a budget over one of these jobs is spent, and says whether one was.
    pub(crate) async fn enforce_budgets(&self, jobs: &[JobId]) -> jobs_store::Result<bool> {
        let overspends = self.store.overspends(jobs, &self.limits).await?;
        for Overspend { top, blamed, budget, limit, tokens } in &overspends {
            let name = match budget {
                Budget::Job => "max_tokens",
                Budget::Tree => "FORGE_MAX_TREE_TOKENS",
                Budget::Day => "FORGE_MAX_DAILY_TOKENS",
            };
            let stop = Stop::BudgetSpent { budget: format!("{name}: {limit}"), tokens: *tokens };
            self.hint_mail(self.store.order_stop(top, blamed, &stop).await?);
        }
        Ok(!overspends.is_empty())
    }
}

//! Speaking to a running job: a message for its agent, or the answer to an approval.

use std::time::Duration;

use jobs_store::{Job, JobId, Letter, Posting, ResultPage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

use crate::{Caller, Error, Result, Supervisor};

/// The most that LibreChat takes into a live run.
const MAX_MESSAGE_CHARS: usize = 16_000;
/// A fresh attempt is told them all, so their number bounds its brief.
const MAX_MESSAGES: i64 = 50;
const OFFER_WAIT: Duration = Duration::from_secs(3);
const FIRST_OFFER_POLL: Duration = Duration::from_millis(2);
const LONGEST_OFFER_POLL: Duration = Duration::from_millis(50);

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

        let (until, mut pause) = (Instant::now() + OFFER_WAIT, FIRST_OFFER_POLL);
        while is_live && Instant::now() < until {
            sleep(pause).await;
            pause = LONGEST_OFFER_POLL.min(pause * 2);
            if let Ok(Some(taken)) = self.store.was_taken(id).await {
                return Ok(Some(taken));
            }
        }
        Ok(None)
    }
}

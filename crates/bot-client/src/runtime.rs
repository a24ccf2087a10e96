//! The contract between the supervisor and whatever runs agents.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use futures::stream::BoxStream;
use monitor_core::{Fault, Outcome, RunEvent};
use serde::{Deserialize, Serialize};
use uuid::Uuid;

/// Something that runs agents. It decides nothing and retries no run: that is the supervisor's job.
///
/// Every method has a deadline of its own. No text that a method returns holds a NUL or a secret.
#[async_trait]
pub trait Runtime: Send + Sync + 'static {
    /// The name that jobs carry in the database.
    fn name(&self) -> &'static str;

    /// May change as the runtime learns its server's version; until then it errs on the safe side.
    fn capabilities(&self) -> Capabilities;

    async fn directory(&self) -> Result<Directory, Fault>;

    async fn start(&self, start: &Start<'_>) -> Result<(), StartError>;

    /// Finds the run. An error means that nothing is known, so ask again later.
    async fn attach(&self, run: &Run) -> Result<Attachment, Fault>;

    /// Asks that the run be stopped, sending nothing after `send_by`. `attach` confirms it.
    async fn abort(&self, run: &Run, send_by: Instant) -> Result<AbortVerdict, Fault>;

    /// Offers a message to a live run, and says whether the runtime took it. It has arrived only
    /// once the run reports `id` as steered. Offering the same `id` again does no harm.
    async fn steer(&self, _run: &Run, _id: &str, _text: &str) -> Result<bool, Fault> {
        Ok(false)
    }

    /// Answers the approval that the run is paused for, and says whether it was still waiting.
    async fn answer_approval(&self, _run: &Run, _id: &str, _approve: bool) -> Result<bool, Fault> {
        Ok(false)
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capabilities {
    /// Without it silence means nothing, and only the deadline applies.
    pub reports_progress: bool,
    /// Runs live in this process. Dropping a run's stream suspends it, `attach` resumes it, and
    /// the process serves only the agents in its own directory.
    pub in_process: bool,
    /// An abort may hit another run of the account, so aborts take turns.
    pub aborts_can_miss: bool,
    pub honours_overrides: bool,
}

/// Who a runtime acts as, and whom it can run.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Directory {
    /// The user id under which the runtime's agents call Forge's tools, if they do so from outside.
    pub account_id: Option<String>,
    pub agents: Vec<Agent>,
    /// Agents that exist and cannot run, by their id in lower case, each with the reason.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub unusable: BTreeMap<String, String>,
}

#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Agent {
    /// For a bot of the repo, `group/handle`.
    pub id: String,
    pub name: String,
    pub description: String,
    /// Policy fields of `spawn_agent` that apply where a spawn leaves them out.
    #[serde(default, skip_serializing_if = "serde_json::Map::is_empty")]
    pub defaults: serde_json::Map<String, serde_json::Value>,
    /// It is an exception in a runtime that honours overrides.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub refuses_overrides: bool,
}

/// One run, named by ids that are stored before it starts.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Run {
    pub job_id: String,
    /// Fences what an in-process runtime writes: the job's epoch when this process took it.
    pub epoch: i64,
    pub conversation_id: Uuid,
    /// The answer that this run follows; `None` opens the conversation.
    pub parent_id: Option<Uuid>,
    pub request_id: Uuid,
    pub response_id: Uuid,
}

#[derive(Debug, Clone)]
pub struct Start<'a> {
    pub run: &'a Run,
    pub agent_id: &'a str,
    pub prompt: &'a str,
    /// A label for the conversation, used when this run opens it.
    pub title: Option<&'a str>,
    pub overrides: &'a Overrides,
    /// The model calls of the job's earlier attempts, which count against `max_steps`.
    pub steps_used: u32,
    /// The request is not sent after this: by then another process may be looking for the run.
    pub send_by: Instant,
}

/// Changes to an agent for one job.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Overrides {
    pub model: Option<String>,
    pub system_prompt: Option<String>,
    pub system_prompt_append: Option<String>,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<String>,
    pub max_steps: Option<u32>,
}

#[derive(Debug, Clone, PartialEq, thiserror::Error)]
pub enum StartError {
    /// `send_by` passed first. Nothing was sent.
    #[error("the start was not sent in time")]
    TooLate,
    /// The run certainly did not start.
    #[error(transparent)]
    NotStarted(#[from] Fault),
    /// The runtime turned the start down for a limit, and counted that towards a ban.
    #[error("{message}")]
    Violation { limit: Limit, retry_after: Option<Duration>, message: String },
    /// The reply was lost, so the run may have started: look for it before sending it again.
    #[error(transparent)]
    Uncertain(Fault),
}

/// A limit as a refusal stated it.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Limit {
    Concurrent(u32),
    StartsPerMinute(u32),
}

pub enum Attachment {
    /// The first event is a snapshot, unless the stream replays the run from its beginning.
    Live(BoxStream<'static, RunEvent>),
    Ended(Box<Outcome>),
    /// The runtime has no trace of the run: it never began, or has not begun yet.
    Absent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum AbortVerdict {
    Stopped,
    /// The run had already ended, and nothing was stopped.
    NotRunning,
    /// The run had already ended, and the run in this other conversation was stopped instead.
    Misdirected(Uuid),
}

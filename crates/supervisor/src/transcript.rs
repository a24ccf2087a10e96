//! A job's conversation as Forge's own journal has it, which outlives the runtime's copy.

use jobs_store::Job;
use monitor_core::{Step, clip};
use serde::Serialize;

use crate::{Result, Supervisor};

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct TranscriptMessage {
    pub attempt: u32,
    /// `user`, `assistant` or `tool`.
    pub role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    pub text: String,
}

impl Supervisor {
    /// What the last `steps` steps said, each text cut to `text_bytes`, and then the job's answer.
    pub async fn transcript(
        &self,
        job: &Job,
        steps: u32,
        text_bytes: usize,
    ) -> Result<Vec<TranscriptMessage>> {
        let after = job.ledger.journal_length().saturating_sub(steps);
        let journal = self.store.journal(&job.id, after, steps).await?;
        let task = self.store.job_request(&job.id).await?.map(|(task, _)| task).unwrap_or_default();

        let messages = journal.into_iter().filter_map(|entry| {
            let say = |role, text: &str| TranscriptMessage {
                attempt: entry.attempt,
                role,
                tool: None,
                arguments: None,
                text: clip(text, text_bytes).into(),
            };
            Some(match &entry.step {
                Step::AttemptStarted { prompt } => say("user", prompt.as_ref().unwrap_or(&task)),
                Step::Steered { text } => say("user", text),
                Step::Answer { text } => say("assistant", text),
                Step::Completed => say("assistant", job.result.as_deref().unwrap_or_default()),
                Step::ToolClosed { name, arguments, output, .. } => TranscriptMessage {
                    tool: Some(name.clone()),
                    arguments: Some(clip(arguments, text_bytes).into()),
                    ..say("tool", output)
                },
                _ => return None,
            })
        });
        Ok(messages.collect())
    }
}

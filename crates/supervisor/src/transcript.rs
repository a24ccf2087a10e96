//! A job's conversation as Forge's own journal has it, which outlives the runtime's copy.

use jobs_store::Job;
use monitor_core::{Step, clip};
use schemars::JsonSchema;
use serde::Serialize;

use crate::{Result, Supervisor};

pub(crate) struct TranscriptSize {
    pub steps: u32,
    pub text_bytes: usize,
}

impl TranscriptSize {
    pub(crate) const FOR_A_MODEL: Self = Self { steps: 120, text_bytes: 1000 };
    /// Several times what the default `maxSteps` makes, and longer texts than the journal keeps.
    pub(crate) const WHOLE: Self = Self { steps: 5000, text_bytes: 64 * 1024 };
}

#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct TranscriptMessage {
    pub attempt: u32,
    /// `user`, `assistant` or `tool`.
    pub role: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tool: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub arguments: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub succeeded: Option<bool>,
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
                succeeded: None,
                text: clip(text, text_bytes).into(),
            };
            Some(match &entry.step {
                Step::AttemptStarted { prompt } => say("user", prompt.as_ref().unwrap_or(&task)),
                Step::Steered { text } => say("user", text),
                Step::Answer { text } => say("assistant", text),
                Step::Completed => say("assistant", job.result.as_deref().unwrap_or_default()),
                Step::ToolClosed { name, arguments, output, succeeded, .. } => TranscriptMessage {
                    succeeded: Some(*succeeded),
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

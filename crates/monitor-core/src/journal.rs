//! The steps and decisions that make up a job's history.

use serde::{Deserialize, Serialize};

use crate::{Approval, Intervention, Moment, Usage};

/// The most that the journal keeps of a tool's arguments or output, a prompt or a passing answer.
pub(crate) const MAX_TEXT_BYTES: usize = 16 * 1024;

#[derive(Debug, Clone, PartialEq)]
pub struct Entry {
    /// Counts from 1 within a job, with no gaps.
    pub number: u32,
    pub attempt: u32,
    pub at: Moment,
    pub step: Step,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Step {
    /// `prompt` is absent where the agent was sent the task and nothing else.
    AttemptStarted {
        prompt: Option<String>,
    },
    /// Another process took over the watch.
    Takeover,
    ToolOpened {
        id: String,
        name: String,
    },
    ToolClosed {
        id: String,
        name: String,
        arguments: String,
        output: String,
        succeeded: bool,
    },
    ModelCall {
        model: String,
        usage: Usage,
    },
    Note {
        label: String,
        text: String,
    },
    ApprovalNeeded(Approval),
    /// A message entered the conversation while the agent worked.
    Steered {
        text: String,
    },
    /// The answer of an attempt that did not complete the job.
    Answer {
        text: String,
    },
    Intervention(Intervention),
    WaitingForChildren {
        count: usize,
    },
    Completed,
    Failed {
        blocker: String,
    },
    Aborted {
        reason: String,
    },
}

impl Step {
    /// The step's `type` in JSON.
    pub fn kind(&self) -> &'static str {
        match self {
            Self::AttemptStarted { .. } => "attempt_started",
            Self::Takeover => "takeover",
            Self::ToolOpened { .. } => "tool_opened",
            Self::ToolClosed { .. } => "tool_closed",
            Self::ModelCall { .. } => "model_call",
            Self::Note { .. } => "note",
            Self::ApprovalNeeded(_) => "approval_needed",
            Self::Steered { .. } => "steered",
            Self::Answer { .. } => "answer",
            Self::Intervention(_) => "intervention",
            Self::WaitingForChildren { .. } => "waiting_for_children",
            Self::Completed => "completed",
            Self::Failed { .. } => "failed",
            Self::Aborted { .. } => "aborted",
        }
    }
}

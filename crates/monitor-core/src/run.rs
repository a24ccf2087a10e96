//! What a runtime can tell about a run, in words that every runtime shares.

use std::ops::{Add, AddAssign};
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::ResultSchema;

/// One thing that happened in a live run. Keep-alives and bookkeeping are not events.
#[derive(Debug, Clone, PartialEq)]
pub enum RunEvent {
    /// Everything so far. It opens a stream that joins a run midway.
    Snapshot(Work),
    Text(String),
    Reasoning(String),
    /// Output that is neither text nor reasoning, such as a fragment of a tool's arguments.
    Progress,
    ToolOpened {
        id: String,
        name: String,
    },
    ToolClosed(ToolCall),
    /// A model call finished. `usage` is that call's alone.
    ModelCall {
        model: String,
        usage: Usage,
    },
    ApprovalNeeded(Approval),
    /// The steering message with this id has entered the conversation.
    Steered(String),
    /// A step worth showing that needs no decision: a hand-off, a plan, a critique.
    Note {
        label: String,
        text: String,
    },
    /// The last event of a stream. A stream that closes without it was cut.
    Ended(Outcome),
}

/// What a run has produced.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Work {
    /// The answer: the text after the last tool call or, if there is none there, all the text.
    pub answer: String,
    /// The bytes of all text and reasoning, as the `Text` and `Reasoning` events would add up.
    pub streamed_bytes: u64,
    /// In the order in which they were opened.
    pub tool_calls: Vec<ToolCall>,
    pub usage: Usage,
    /// The ids of the steering messages that have entered the conversation.
    pub steered: Vec<String>,
    /// What the run is paused for, if it is.
    pub approval: Option<Approval>,
    /// What the agent to which the task was routed must call, beside the job's own required tools.
    pub required_tools: Box<[String]>,
    /// What that agent's answer must fit, if the job has no schema of its own.
    pub result_schema: Option<Box<ResultSchema>>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ToolCall {
    /// Unique among open calls only: some providers reuse ids.
    pub id: String,
    pub name: String,
    pub arguments: String,
    /// `None` while the call is open, and for ever if it was interrupted.
    pub result: Option<ToolResult>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ToolResult {
    pub output: String,
    pub succeeded: bool,
}

/// A request for a person's consent, on which a run is paused.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Approval {
    pub id: String,
    pub description: String,
}

/// How a run ended, and what it left.
#[derive(Debug, Clone, PartialEq)]
pub struct Outcome {
    pub ending: Ending,
    pub work: Work,
    /// Whether the runtime kept an answer message, from which the conversation can go on.
    pub stored: bool,
}

impl Outcome {
    /// An ending that left nothing behind.
    pub fn bare(ending: Ending) -> Self {
        Self { ending, work: Work::default(), stored: false }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub enum Ending {
    Finished,
    Failed(Fault),
    Aborted,
    /// The run began, and the runtime no longer knows it.
    Vanished,
}

/// An error of a run or of a runtime, classed by what can be done about it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Fault {
    pub kind: FaultKind,
    pub message: String,
}

impl Fault {
    pub fn new(kind: FaultKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Another attempt may do better.
    Error,
    /// The conversation no longer fits the model, so only a fresh one can work.
    ContextOverflow,
    /// The runtime or its provider is down or rate-limited: waiting is the cure.
    Unavailable { retry_after: Option<Duration> },
    /// An unknown agent or model, bad credentials, no credit: no attempt with this agent can work.
    Permanent,
    /// The job has used all its `maxSteps`.
    StepsSpent,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    pub input_tokens: u64,
    pub output_tokens: u64,
    /// The steps that `maxSteps` limits. A call for embeddings is none.
    pub model_calls: u32,
    /// Whether some of the tokens were worked out from text, because the runtime reported none.
    pub estimated: bool,
}

impl Usage {
    pub fn total_tokens(self) -> u64 {
        self.input_tokens.saturating_add(self.output_tokens)
    }
}

impl Add for Usage {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            input_tokens: self.input_tokens.saturating_add(other.input_tokens),
            output_tokens: self.output_tokens.saturating_add(other.output_tokens),
            model_calls: self.model_calls.saturating_add(other.model_calls),
            estimated: self.estimated || other.estimated,
        }
    }
}

impl AddAssign for Usage {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

//! What the monitor decides, and the reasons it gives.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// What becomes of a job when one of its attempts is over.
#[derive(Debug, Clone, PartialEq)]
pub enum Decision {
    /// The contract is met. `value` is the parsed answer, where there is a result schema.
    Complete {
        value: Option<Value>,
    },
    Again(NextAttempt),
    /// `gave_up` tells retries or a budget that ran out from an error that no retry could cure.
    Fail {
        blocker: String,
        gave_up: bool,
    },
    Abort {
        reason: String,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct NextAttempt {
    pub thread: Thread,
    pub wait: Wait,
}

/// Where the next attempt speaks.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Thread {
    /// In a new conversation.
    Fresh,
    /// After the answer of the attempt that has just ended.
    Continue,
    /// In place of the attempt that has just ended, which left nothing worth keeping.
    Repeat,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Wait {
    None,
    BackOff(Duration),
    /// Until a child ends or a message comes.
    ForChildren,
}

/// A time that Forge stepped in: by which rule, on what evidence, and to do what.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Intervention {
    pub rule: Rule,
    pub threshold: String,
    pub seen: String,
    pub action: Action,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Rule {
    Stall,
    ToolTimeout,
    Deadline,
    Loop,
    MissingTool,
    EmptyAnswer,
    SchemaMiss,
    Error,
    ContextOverflow,
    Vanished,
    ForeignAbort,
    MisdirectedAbort,
    Unavailable,
    PermanentError,
    RetriesSpent,
    BudgetSpent,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    StartFresh,
    Continue,
    BackOff,
    Fail,
}

/// An intervention before its action is chosen.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub rule: Rule,
    pub threshold: String,
    pub seen: String,
}

impl Finding {
    pub(crate) fn new(rule: Rule, threshold: impl Into<String>, seen: impl Into<String>) -> Self {
        Self { rule, threshold: threshold.into(), seen: seen.into() }
    }

    pub(crate) fn leading_to(self, action: Action) -> Intervention {
        Intervention { rule: self.rule, threshold: self.threshold, seen: self.seen, action }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(match self {
            Self::StartFresh => "started again in a fresh conversation",
            Self::Continue => "continued in the same conversation",
            Self::BackOff => "waited before trying again",
            Self::Fail => "failed the job",
        })
    }
}

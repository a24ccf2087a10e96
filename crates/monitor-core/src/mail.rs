//! What reaches a job from outside its own run: children, messages and orders to stop.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::ToolCall;
use crate::contract::without_server;

/// Forge's own tools that answer with a job's report.
const REPORTING_TOOLS: [&str; 6] =
    ["spawn_agent", "check_job", "abort_job", "spawnAgent", "checkAgentJob", "abortAgent"];

/// All of it, delivered or not: the monitor remembers what the agent has heard.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Mail {
    pub stop: Option<Stop>,
    pub children: Vec<Child>,
    pub messages: Vec<Message>,
    /// An abort that Forge meant for another run hit this attempt.
    pub misdirected_abort: bool,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub enum Stop {
    Abort {
        reason: String,
    },
    /// `budget` names the limit, as in "the tree's 10000000 tokens".
    BudgetSpent {
        budget: String,
        tokens: u64,
    },
}

#[derive(Debug, Clone, PartialEq)]
pub struct Child {
    pub job_id: String,
    pub agent: String,
    /// The parent is neither kept waiting nor woken for it.
    pub detached: bool,
    pub outcome: Option<ChildOutcome>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ChildOutcome {
    pub status: String,
    /// Its answer or its error.
    pub text: String,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Message {
    pub id: String,
    pub text: String,
}

impl Mail {
    /// The children that the parent waits for.
    pub fn awaited(&self) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| !child.detached && child.outcome.is_none())
    }

    pub(crate) fn unheard_children(&self, heard: &Heard) -> impl Iterator<Item = &Child> {
        self.children.iter().filter(|child| {
            !child.detached && child.outcome.is_some() && !heard.children.contains(&child.job_id)
        })
    }

    pub(crate) fn unheard_messages(&self, heard: &Heard) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| !heard.messages.contains(&message.id))
    }

    pub(crate) fn has_news(&self, heard: &Heard) -> bool {
        self.unheard_children(heard).next().is_some()
            || self.unheard_messages(heard).next().is_some()
    }
}

/// The results and messages that have appeared in a conversation.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Heard {
    pub children: BTreeSet<String>,
    pub messages: BTreeSet<String>,
}

impl Heard {
    pub(crate) fn extend(&mut self, other: Self) {
        self.children.extend(other.children);
        self.messages.extend(other.messages);
    }
}

/// The part of a job's report that shows in the stream of the agent that asked for it.
#[derive(Deserialize)]
pub(crate) struct SeenReport {
    #[serde(alias = "jobId")]
    pub job_id: String,
    status: String,
    /// Forge cut the wait short and told the agent to end its turn.
    #[serde(default, alias = "endTurn")]
    pub end_turn: bool,
}

impl SeenReport {
    pub(crate) fn in_output_of(call: &ToolCall) -> Option<Self> {
        let result = call.result.as_ref()?;
        let is_forge_tool = REPORTING_TOOLS.contains(&without_server(&call.name));
        is_forge_tool.then(|| serde_json::from_str(&result.output).ok())?
    }

    pub(crate) fn is_final(&self) -> bool {
        matches!(self.status.as_str(), "completed" | "failed" | "aborted")
    }
}

//! Everything that the monitor remembers of a job. It is bounded, and it is stored with the job.

use serde::{Deserialize, Serialize};

use crate::contract::is_same_tool;
use crate::mail::Heard;
use crate::prompt::Opening;
use crate::turn::Turn;
use crate::{Approval, Intervention, Moment, Policy, ToolCall, Usage, clip};

const MAX_TOOL_NAMES: usize = 100;
const MAX_RECENT: usize = 20;
const MAX_CALL_BYTES: usize = 200;

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Ledger {
    pub(crate) attempts_ended: u32,
    pub(crate) retries: u32,
    pub(crate) loops: u32,
    pub(crate) back_offs: u32,
    pub(crate) agent: usize,
    pub(crate) journal_length: u32,
    pub(crate) troubled_since: Option<Moment>,
    /// The usage of the attempts that have ended.
    pub(crate) spent: Usage,

    tools_called: Vec<String>,
    tools_met: Vec<String>,
    /// The required tools of the agent to which the task was routed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub(crate) routed_tools: Vec<String>,
    pub(crate) succeeded_calls: Vec<String>,
    pub(crate) succeeded_count: usize,
    pub(crate) unknown_calls: Vec<String>,
    interventions: Vec<Intervention>,
    pub(crate) last_words: String,

    /// What the conversation holds, up to the answer that the next attempt follows.
    pub(crate) heard: Heard,
    pub(crate) opening: Opening,
    pub(crate) turn: Option<Turn>,
}

impl Ledger {
    /// The attempt that is running or comes next, counting from 1.
    pub fn attempt(&self) -> u32 {
        self.attempts_ended + 1
    }

    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// Whose turn it is: 0 is the agent that was asked for, 1 its first fallback.
    pub fn agent(&self) -> usize {
        self.agent
    }

    pub fn journal_length(&self) -> u32 {
        self.journal_length
    }

    /// Since when an outage or a rate limit has kept the job from making progress.
    pub fn troubled_since(&self) -> Option<Moment> {
        self.troubled_since
    }

    pub fn usage(&self) -> Usage {
        self.spent + self.turn.as_ref().map(Turn::usage).unwrap_or_default()
    }

    /// The part of that which is not the present attempt's.
    pub fn earlier_usage(&self) -> Usage {
        self.spent
    }

    /// Each tool once, in the order of first use.
    pub fn tools_called(&self) -> &[String] {
        &self.tools_called
    }

    pub(crate) fn required_tools<'a>(
        &'a self,
        policy: &'a Policy,
    ) -> impl Iterator<Item = &'a str> {
        let routed = self.routed_tools.iter().filter(|tool| !policy.required_tools.contains(tool));
        policy.required_tools.iter().chain(routed).map(String::as_str)
    }

    /// The required tools that have not yet had a successful call.
    pub fn missing_tools<'a>(&'a self, policy: &'a Policy) -> Vec<&'a str> {
        let is_missing = |tool: &&str| self.tools_met.iter().all(|met| met != tool);
        self.required_tools(policy).filter(is_missing).collect()
    }

    /// The latest ones. The journal has them all.
    pub fn interventions(&self) -> &[Intervention] {
        &self.interventions
    }

    /// The end of what the agent last said.
    pub fn last_words(&self) -> &str {
        let current = self.turn.as_ref().map(Turn::last_words);
        current.filter(|words| !words.is_empty()).unwrap_or(&self.last_words)
    }

    pub fn pending_approval(&self) -> Option<&Approval> {
        self.turn.as_ref()?.approval.as_ref()
    }

    /// The children whose results the agent has been given.
    pub fn heard_children(&self) -> impl Iterator<Item = &str> {
        let current = self.turn.iter().flat_map(|turn| &turn.heard.children);
        self.heard.children.iter().chain(current).map(String::as_str)
    }

    pub fn has_heard_message(&self, id: &str) -> bool {
        let mut heard = self.turn.iter().map(|turn| &turn.heard).chain([&self.heard]);
        heard.any(|heard| heard.messages.contains(id))
    }

    pub(crate) fn note_tool_name(&mut self, name: &str) {
        let known = self.tools_called.iter().any(|known| known == name);
        if !known && self.tools_called.len() < MAX_TOOL_NAMES {
            self.tools_called.push(clip(name, MAX_CALL_BYTES).into());
        }
    }

    pub(crate) fn credit_contract(&mut self, policy: &Policy, call: &ToolCall) {
        if call.result.as_ref().is_some_and(|result| result.succeeded) {
            let missing = self.missing_tools(policy).into_iter();
            let met = missing.filter(|required| is_same_tool(required, &call.name));
            let met: Vec<_> = met.map(String::from).collect();
            self.tools_met.extend(met);
        }
    }

    pub(crate) fn note_success(&mut self, call: &ToolCall) {
        let described = format!("{}({})", call.name, clip(&call.arguments, MAX_CALL_BYTES));
        self.succeeded_count += 1;
        push_recent(&mut self.succeeded_calls, described);
    }

    pub(crate) fn note_unknown_outcome(&mut self, name: String) {
        push_recent(&mut self.unknown_calls, name);
    }

    pub(crate) fn note_intervention(&mut self, intervention: Intervention) {
        // An outage repeats one intervention for as long as it lasts, and would crowd out the rest.
        if intervention.action == crate::Action::BackOff {
            self.interventions.pop_if(|last| last.action == intervention.action);
        }
        push_recent(&mut self.interventions, intervention);
    }
}

fn push_recent<T>(recent: &mut Vec<T>, item: T) {
    if recent.len() == MAX_RECENT {
        recent.remove(0);
    }
    recent.push(item);
}

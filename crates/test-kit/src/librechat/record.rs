//! What the scripted LibreChat saw, for checking a client's own account of things against.

use std::collections::HashMap;
use std::time::Instant;

#[derive(Debug, Clone, Default)]
pub struct Record {
    /// In the order in which they started. Empty without `keep_history`.
    pub runs: Vec<RunRecord>,
    pub runs_started: usize,
    /// The most runs that were live at once, not counting those paused for approval.
    pub peak_concurrency: usize,
    /// Starts in a conversation that already had a live run.
    pub overlaps: usize,
    pub aborts: Vec<AbortRecord>,
    /// The texts of the steering messages that were queued.
    pub steers: Vec<String>,
    /// Login attempts, failed ones included.
    pub logins: usize,
    pub refreshes: usize,
    pub violations: usize,
    pub bans: usize,
    /// By conversation id. Empty without `keep_history`.
    pub titles: HashMap<String, String>,
    pub requests: usize,
    pub connections: usize,
}

impl Record {
    pub fn runs_of(&self, agent_id: &str) -> Vec<&RunRecord> {
        self.runs.iter().filter(|run| run.agent_id == agent_id).collect()
    }
}

#[derive(Debug, Clone)]
pub struct RunRecord {
    pub agent_id: String,
    pub conversation_id: String,
    pub response_id: String,
    pub prompt: String,
    pub started_at: Instant,
    /// `None` while the run is live, as is `end`.
    pub ended_at: Option<Instant>,
    pub end: Option<RunEnd>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum RunEnd {
    Finished,
    /// With this provider error. A script that panics fails too.
    Failed(String),
    Aborted,
    /// LibreChat gave up on a silent run.
    TimedOut,
    /// 0.8.8 dropped it for a newer run in its conversation.
    Replaced,
    /// The server crashed.
    Lost,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct AbortRecord {
    /// The conversation that the request named.
    pub asked: String,
    /// The conversation whose run was stopped.
    pub stopped: Option<String>,
}

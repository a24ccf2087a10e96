//! What was asked of a job. It is stored with the job and never changes.

use bot_client::Overrides;
use monitor_core::Policy;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Spec {
    pub policy: Policy,
    /// The agent that was asked for, then its fallbacks.
    pub agents: Vec<AgentRef>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub overrides: Overrides,
    pub listener: Listener,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct AgentRef {
    pub runtime: String,
    pub id: String,
}

/// Who is expected to hear of a failure.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Listener {
    /// Nobody in particular, so a todo tells a person at once.
    #[default]
    Nobody,
    /// A caller or a parent that waits. A person is told at once if Forge gave up, and otherwise later.
    Caller,
    /// Another supervisor, which raises its own todos.
    Supervisor,
}

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

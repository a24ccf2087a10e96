//! What a job must achieve, and within which limits.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::ResultSchema;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Policy {
    /// Whether stalls, slow tools and loops are acted on. The deadline and budget always are.
    pub supervised: bool,
    /// The longest silence outside a tool call.
    pub stall_limit: Duration,
    /// The longest that one tool call may stay open.
    pub tool_limit: Duration,
    /// The longest that one attempt may take, waits for children and people aside.
    pub deadline: Duration,
    pub max_retries: u32,
    /// The monitor counts the job's own tokens. Those of its children are added up outside.
    pub max_tokens: Option<u64>,
    pub required_tools: Vec<String>,
    pub result_schema: Option<ResultSchema>,
    /// How many agents stand behind the first.
    pub fallbacks: usize,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            supervised: true,
            stall_limit: Duration::from_secs(300),
            tool_limit: Duration::from_secs(900),
            deadline: Duration::from_secs(3600),
            max_retries: 3,
            max_tokens: None,
            required_tools: Vec::new(),
            result_schema: None,
            fallbacks: 0,
        }
    }
}

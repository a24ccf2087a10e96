//! Jobs through the MCP tools, as the tour and the live suite drive and read them.

use anyhow::{Result, ensure};
use monitor_core::{Intervention, Rule};
use serde::Deserialize;
use serde_json::{Value, json};
use test_kit::{McpClient, PATIENCE};

/// What `spawn_agent`, `check_job` and `abort_job` answer.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct Job {
    pub(crate) job_id: String,
    pub(crate) conversation_id: String,
    pub(crate) status: String,
    pub(crate) activity: Option<String>,
    pub(crate) retry_count: u32,
    pub(crate) summary: Option<String>,
    pub(crate) error: Option<String>,
    pub(crate) tools_called: Vec<String>,
    pub(crate) interventions: Vec<Intervention>,
    pub(crate) children: Vec<Job>,
    pub(crate) todo: Option<Todo>,
}

#[derive(Debug, Deserialize)]
pub(crate) struct Todo {
    pub(crate) title: String,
}

impl Job {
    pub(crate) async fn call(client: &McpClient, tool: &str, arguments: Value) -> Result<Self> {
        Ok(serde_json::from_value(client.call(tool, arguments).await?)?)
    }

    /// The job as it is once it has ended, or patience has.
    pub(crate) async fn ended(&self, client: &McpClient) -> Result<Self> {
        let arguments = json!({ "job_id": self.job_id, "wait_seconds": PATIENCE.as_secs() });
        Self::call(client, "check_job", arguments).await
    }

    pub(crate) fn answer(&self) -> &str {
        self.summary.as_deref().unwrap_or_default()
    }

    /// Fails unless the job has this status, and Forge stepped in by exactly these rules.
    pub(crate) fn expect(self, status: &str, rules: &[Rule]) -> Result<Self> {
        let applied = self.interventions.iter().map(|intervention| &intervention.rule);
        ensure!(
            self.status == status && applied.eq(rules),
            "expected a job that is {status} after {rules:?}, but got {self:#?}"
        );
        Ok(self)
    }
}

//! The supervisor's operations as tools, for MCP and for built-in bots.

mod agents;
mod jobs;
mod todos;

pub use agents::agent_job_tools;
pub use jobs::job_tools;
pub use todos::todo_tools;

use agent_tools::{Tool, ToolError};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::{Caller, Result, Supervisor};

/// A tool that runs on the supervisor, for whoever calls it.
fn tool<Input, Output, Call>(
    supervisor: &Supervisor,
    name: &str,
    description: &str,
    run: impl Fn(Supervisor, Caller, Input) -> Call + Send + Sync + 'static,
) -> Tool<Caller>
where
    Input: DeserializeOwned + JsonSchema + 'static,
    Output: Serialize + 'static,
    Call: Future<Output = Result<Output>> + Send + 'static,
{
    let supervisor = supervisor.clone();
    Tool::new(name, description, move |caller, input| {
        let call = run(supervisor.clone(), Caller { by_tool: true, ..caller }, input);
        async { call.await.map_err(ToolError::from) }
    })
}

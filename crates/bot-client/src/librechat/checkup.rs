//! What LibreChat shows of its set-up. None of these requests is limited, or counts as a violation.

use std::sync::atomic::Ordering;

use monitor_core::Fault;
use serde::Deserialize;
use uuid::Uuid;

use super::LibreChat;
use super::clearance::Memory;
use crate::Agent;

/// Each takes a request of its own.
const MAX_INSPECTED_AGENTS: usize = 200;
/// With a server's name after it, it says in an agent's tools that the server was added.
const SERVER_MARKER: &str = "sys__server__sys_mcp_";

#[derive(Debug, Clone)]
pub struct Checkup {
    /// No API gives the version, but 0.8.8 can be told by its features.
    pub is_0_8_8_or_later: bool,
    /// The account's memory is on and cannot be turned off, so no run is started.
    pub must_use_memories: bool,
    pub agents: Vec<Agent>,
    /// Each agent that has an MCP server and none of its tools, with that server's name.
    pub toolless: Vec<(Agent, String)>,
    /// How many agents' tools were not seen. Only an agent's editors see them.
    pub uninspected: usize,
}

impl LibreChat {
    pub async fn checkup(&self) -> Result<Checkup, Fault> {
        let client = &self.0;
        let agents = client.agents().await?;
        client.status(Uuid::new_v4()).await.map_err(|fault| {
            Fault::new(fault.kind, format!("{}. Forge needs 0.8.7 or later", fault.message))
        })?;
        let must_use_memories = client.memory().await? == Memory::Compulsory;

        let (mut toolless, mut uninspected) = (Vec::new(), agents.len());
        for agent in agents.iter().take(MAX_INSPECTED_AGENTS) {
            let path = format!("{}/expanded", agent.id);
            let Some(Expanded { tools }) = client.agent(&path).await? else { continue };
            let tools = tools.unwrap_or_default();
            uninspected -= 1;
            toolless.extend(bare_servers(&tools).map(|server| (agent.clone(), server.to_owned())));
        }
        Ok(Checkup {
            is_0_8_8_or_later: !client.aborts_can_miss.load(Ordering::Relaxed),
            must_use_memories,
            agents,
            toolless,
            uninspected,
        })
    }
}

#[derive(Deserialize)]
struct Expanded {
    tools: Option<Vec<String>>,
}

fn bare_servers(tools: &[String]) -> impl Iterator<Item = &str> {
    tools.iter().filter_map(|tool| tool.strip_prefix(SERVER_MARKER)).filter(|server| {
        let suffix = format!("_mcp_{server}");
        !tools.iter().any(|tool| tool.ends_with(&suffix) && !tool.starts_with(SERVER_MARKER))
    })
}

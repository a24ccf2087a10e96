//! The agents that a caller can run.

use axum::Json;
use axum::extract::State;
use schemars::JsonSchema;
use serde::Serialize;
use supervisor::{Caller, ListedAgent};

use super::{Api, Result};
use crate::App;

pub(super) fn routes(api: &mut Api) {
    api.get("/agents", "listAgents", "List the agents that the caller can run", list);
}

#[derive(Serialize, JsonSchema)]
struct AgentList {
    agents: Vec<AgentView>,
    /// Why agents may be missing from the list.
    warnings: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct AgentView {
    /// What to send as `botId`.
    id: String,
    name: String,
    description: String,
    runtime: String,
    honours_overrides: bool,
}

async fn list(State(app): State<App>, caller: Caller) -> Result<Json<AgentList>> {
    let listing = app.supervisor.list_agents(&caller).await;
    let agents = listing.agents.into_iter().map(AgentView::from).collect();
    Ok(Json(AgentList { agents, warnings: listing.warnings }))
}

impl From<ListedAgent> for AgentView {
    fn from(ListedAgent { agent, runtime, honours_overrides, .. }: ListedAgent) -> Self {
        let (id, name, description) = (agent.id, agent.name, agent.description);
        Self { id, name, description, runtime, honours_overrides }
    }
}

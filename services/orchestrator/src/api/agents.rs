//! The agents that a caller can run, and the tools that bots can list.

use agent_tools::Manifest;
use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use bot_engine::{CapabilityManifest, Engine, Strategy};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use supervisor::{Caller, ListedAgent};

use super::{Api, Path, Problem, Query, Result};
use crate::App;

pub(super) fn routes(api: &mut Api) {
    api.get("/agents", "listAgents", "List the agents that the caller can run", list);
    api.get("/agents/{id}", "getBot", "Read a built-in bot, with its resolved prompt", bot);
    api.get("/tools", "listTools", "List the tools that built-in bots can have", tools);
}

#[derive(Deserialize, JsonSchema)]
struct Filter {
    /// Leave out the agents that this orchestrator reaches only through its own Bot API.
    direct: Option<bool>,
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
    #[serde(flatten)]
    capabilities: Option<Capabilities>,
}

/// What is known only of a built-in bot.
#[derive(Serialize, JsonSchema)]
struct Capabilities {
    tags: Vec<String>,
    strategy: Strategy,
    tools: Vec<String>,
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct BotView {
    #[serde(flatten)]
    manifest: CapabilityManifest,
    /// Its file in the repo. A general agent has none.
    path: Option<String>,
    /// Null for the default model.
    model: Option<String>,
    /// What it lists that matches no tool: misspelt, or not configured.
    missing_tools: Vec<String>,
    /// The system prompt, with its includes resolved.
    prompt: String,
}

#[derive(Serialize, JsonSchema)]
struct ToolList {
    tools: Vec<Manifest>,
}

async fn list(
    State(app): State<App>,
    caller: Caller,
    Query(filter): Query<Filter>,
) -> Result<Json<AgentList>> {
    let mut listing = match filter.direct {
        Some(true) => app.supervisor.list_direct_agents(&caller).await,
        _ => app.supervisor.list_agents(&caller).await,
    };
    let (bots, tools) = (app.engine.bots(), app.engine.tools().await);
    if caller.is_operator {
        listing.warnings.extend(bots.warnings().iter().map(ToString::to_string));
    }
    let agents = listing.agents.into_iter().map(|listed| {
        let ListedAgent { agent, runtime, honours_overrides, .. } = listed;
        let bot = bots.find(&agent.id).ok().filter(|_| runtime == Engine::NAME);
        let capabilities = bot.map(|bot| {
            let CapabilityManifest { tags, strategy, tools, .. } = bot.capabilities(&tools);
            Capabilities { tags, strategy, tools }
        });
        let (id, name, description) = (agent.id, agent.name, agent.description);
        AgentView { id, name, description, runtime, honours_overrides, capabilities }
    });
    Ok(Json(AgentList { agents: agents.collect(), warnings: listing.warnings }))
}

async fn bot(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<BotView>> {
    caller.require_operator("read a bot's prompt")?;
    let bot = app.engine.bots().find(&id);
    let bot = bot.map_err(|fault| Problem::new(StatusCode::NOT_FOUND, fault.message))?;
    let tools = app.engine.tools().await;
    Ok(Json(BotView {
        manifest: bot.capabilities(&tools),
        path: bot.path.clone(),
        model: bot.model.clone(),
        missing_tools: bot.missing_tools(&tools).into_iter().map(str::to_owned).collect(),
        prompt: bot.prompt.clone(),
    }))
}

async fn tools(State(app): State<App>, _: Caller) -> Result<Json<ToolList>> {
    Ok(Json(ToolList { tools: app.engine.tool_manifests().await }))
}

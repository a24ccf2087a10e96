//! The tools that bots work with: knowledge, memories, the repo's files and phases, the web,
//! a warehouse, commands, and outside MCP servers. Spawning and todos are the supervisor's.

mod commands;
mod fetch;
mod knowledge;
mod outside;
mod page;
mod process;
mod repo;
mod settings;
mod warehouse;

use std::sync::Arc;
use std::time::Duration;

use agent_tools::{Tool, ToolError, Toolbox};
use forge_repo::{Repo, discovery_tools};
use futures::FutureExt;
use jobs_store::{JobId, Owner, Store};
use schemars::JsonSchema;
use serde::Serialize;
use serde::de::DeserializeOwned;

pub use fetch::is_public;
pub use knowledge::Compaction;
use outside::OutsideServers;
use page::Page;
pub use repo::{Phase, ROUTING_TABLE, RoutingTable, WRITING_TOOLS, writes_to_repo};
pub use settings::{ToolSettings, ToolSettingsError};

use crate::ToolContext;
use crate::knowledge::Knowledge;

/// Every tool of this module that the settings and the repo make possible.
pub struct BotTools {
    own: Toolbox<ToolContext>,
    outside: OutsideServers,
}

impl BotTools {
    /// Connects to the outside MCP servers. One that does not answer is logged and left for
    /// [`grown`](Self::grown).
    ///
    /// `spawn` starts a [`Compaction`] as a job of its owner, which is no job's child.
    pub async fn new<Spawn>(
        settings: &ToolSettings,
        knowledge: &Knowledge,
        store: &Store,
        repo: Option<&Repo>,
        spawn: impl Fn(Compaction) -> Spawn + Send + Sync + 'static,
    ) -> Result<Self, ToolSettingsError>
    where
        Spawn: Future<Output = Result<JobId, ToolError>> + Send + 'static,
    {
        let commands = settings.read_commands()?;
        let mut outside = OutsideServers::new(settings.read_servers()?, settings.mcp_deadline());
        let mut tools = knowledge::tools(knowledge, store, Box::new(move |job| spawn(job).boxed()));
        tools.push(fetch::tool(&settings.fetch_allowed_hosts)?);
        tools.extend(settings.read_warehouse()?.map(warehouse::tool));
        if let Some(repo) = repo {
            tools.extend(repo::tools(repo, store));
            tools.extend(commands::tool(repo, commands, settings));
            tools.extend(discovery_tools(repo).prefixed("forge-discovery__").iter().cloned());
        }
        outside.list_missing().await;
        Ok(Self { own: Toolbox::new(tools), outside })
    }

    pub fn toolbox(&self) -> Toolbox<ToolContext> {
        self.own.merge(&self.outside.toolbox())
    }

    /// Returns when an outside server that was down has answered, so that the toolbox has more in
    /// it. If none is down, it never returns.
    pub async fn grown(&mut self) {
        if self.outside.have_all_listed() {
            return std::future::pending().await;
        }
        let mut pause = Duration::from_secs(1);
        loop {
            tokio::time::sleep(pause).await;
            if self.outside.list_missing().await {
                return;
            }
            pause = (pause * 2).min(Duration::from_secs(60));
        }
    }
}

/// A tool whose calls share `state`.
fn tool<State, Input, Output, Call>(
    state: &Arc<State>,
    name: &str,
    description: &str,
    run: impl Fn(Arc<State>, ToolContext, Input) -> Call + Send + Sync + 'static,
) -> Tool<ToolContext>
where
    State: Send + Sync + 'static,
    Input: DeserializeOwned + JsonSchema + 'static,
    Output: Serialize + 'static,
    Call: Future<Output = Result<Output, ToolError>> + Send + 'static,
{
    let state = state.clone();
    Tool::new(name, description, move |context, input| run(state.clone(), context, input))
}

/// Whose rights a call has. It is read from the job, and never taken from the model.
async fn owner_of(store: &Store, context: &ToolContext) -> Result<Owner, ToolError> {
    let owner = store.job_owner(&context.job_id).await.map_err(ToolError::new)?;
    owner.ok_or_else(|| ToolError::new("Your job no longer exists. Stop here."))
}

//! The MCP server through which agents spawn other agents, and hear how their work ended.

use agent_tools::{CallInfo, McpServer, Toolbox};
use axum::Router;
use axum::routing::MethodRouter;
use clap::Parser;
use service_kit::{CancellationToken, ListenSettings, Server};
use supervisor::{Caller, Supervisor, Unnamed, tools};

const NAME: &str = env!("CARGO_PKG_NAME");

/// Serves the MCP tools with which agents spawn other agents, and sees that work through.
///
/// The tools are at /mcp. /health and /ready need no key. Each setting is a flag and a variable.
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
pub struct Settings {
    #[command(flatten)]
    pub listen: ListenSettings,
    #[command(flatten)]
    pub supervision: supervisor::Settings,
}

pub async fn run(settings: Settings, stop: CancellationToken) -> anyhow::Result<()> {
    let Settings { listen, supervision } = settings;
    let server = Server::bind(&listen)?;
    let store = supervision.store()?;
    let runtimes = supervision.remote_runtimes(&store)?;
    let supervisor = Supervisor::start(NAME, supervision, store, runtimes, stop.clone()).await?;

    // With no key the service is on loopback, where whoever calls is the person who started it.
    let unnamed = if listen.api_key.is_some() { Unnamed::Nobody } else { Unnamed::Operator };
    let routes = Router::new()
        .route("/mcp", serve(&supervisor, tools::job_tools(&supervisor), unnamed))
        .route("/mcp/todos", serve(&supervisor, tools::todo_tools(&supervisor), unnamed));

    let ready = supervisor.clone();
    let served =
        server.readiness(move || std::future::ready(ready.readiness())).serve(routes, stop).await;
    supervisor.shut_down().await;
    Ok(served?)
}

fn serve(supervisor: &Supervisor, tools: Toolbox<Caller>, unnamed: Unnamed) -> MethodRouter {
    let supervisor = supervisor.clone();
    McpServer::new(NAME, env!("CARGO_PKG_VERSION"), tools).into_route(move |call: CallInfo| {
        let supervisor = supervisor.clone();
        async move { Ok(supervisor.identify(&call.headers, unnamed).await?) }
    })
}

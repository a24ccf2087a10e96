//! The MCP server through which agents spawn other agents, and hear how their work ended.

use agent_tools::{CallInfo, McpServer, Toolbox};
use axum::Router;
use axum::routing::MethodRouter;
use clap::Parser;
use forge_repo::{Repo, RepoSettings};
use outbox::Outbox;
use secrecy::SecretString;
use service_kit::{CancellationToken, ListenSettings, Running, Server, Threads};
use supervisor::{Caller, Supervisor, Unnamed, tools};
use telemetry::Telemetry;

/// LibreChat makes its events on one thread too, with far more work for each.
pub const THREADS: Threads = Threads::One;
const NAME: &str = env!("CARGO_PKG_NAME");

/// Serves the MCP tools with which agents spawn other agents, and sees that work through.
///
/// The tools are at /mcp, /mcp/agents and /mcp/todos. /health and /ready need no key.
/// Each setting is a flag and a variable.
#[derive(Debug, Parser)]
#[command(name = NAME, version)]
pub struct Settings {
    #[command(flatten)]
    pub listen: ListenSettings,
    #[command(flatten)]
    pub supervision: supervisor::Settings,
    #[command(flatten)]
    pub outbox: outbox::Settings,
    #[command(flatten)]
    pub telemetry: telemetry::Settings,

    /// The folder or git URL that FORGE_TODO_FILE is in. It is opened for nothing else
    #[arg(long, env = "FORGE_REPO", hide_env_values = true, help_heading = "Telling people")]
    pub repo: Option<SecretString>,

    /// The branch to push that file to, if not the git repo's default one
    #[arg(long, env = "FORGE_REPO_BRANCH", help_heading = "Telling people")]
    pub repo_branch: Option<String>,
}

pub fn run(settings: Settings, stop: CancellationToken) -> Running {
    Box::pin(serve(settings, stop))
}

async fn serve(settings: Settings, stop: CancellationToken) -> anyhow::Result<()> {
    let Settings { listen, supervision, outbox, telemetry, repo, repo_branch } = settings;
    let server = Server::bind(&listen)?;
    let store = supervision.store()?;
    let runtimes = supervision.remote_runtimes(&store)?;
    let repo = repo.filter(|_| outbox.todo_file.is_some());
    let repo = RepoSettings { repo, repo_branch, ..RepoSettings::default() };
    let Some(repo) = stop.run_until_cancelled(Repo::open(&repo)).await.transpose()? else {
        return Ok(());
    };
    let outbox = Outbox::new(&outbox, repo.as_ref())?;
    let collectors = telemetry.collectors(NAME)?;
    let supervisor = Supervisor::start(NAME, supervision, store, runtimes, stop.clone()).await?;
    let telemetry = Telemetry::start(&supervisor, collectors);
    outbox.start(&supervisor).await;

    // With no key the service is on loopback, where whoever calls is the person who started it.
    let unnamed = if listen.api_key.is_some() { Unnamed::Nobody } else { Unnamed::Operator };
    let routes = Router::new()
        .route("/mcp", route(&supervisor, tools::job_tools(&supervisor), unnamed))
        .route("/mcp/agents", route(&supervisor, tools::agent_job_tools(&supervisor), unnamed))
        .route("/mcp/todos", route(&supervisor, tools::todo_tools(&supervisor), unnamed));

    let ready = supervisor.clone();
    let served = server
        .metrics(telemetry.scraper())
        .readiness(move || std::future::ready(ready.readiness()))
        .serve(routes, stop)
        .await;
    telemetry.flush().await;
    supervisor.shut_down().await;
    if let Some(repo) = repo {
        repo.close().await;
    }
    Ok(served?)
}

fn route(supervisor: &Supervisor, tools: Toolbox<Caller>, unnamed: Unnamed) -> MethodRouter {
    let supervisor = supervisor.clone();
    McpServer::new(NAME, env!("CARGO_PKG_VERSION"), tools).into_route(move |call: CallInfo| {
        let supervisor = supervisor.clone();
        async move {
            let caller = supervisor.identify(&call.headers, unnamed).await?;
            Ok(Caller { traceparent: call.traceparent, ..caller })
        }
    })
}

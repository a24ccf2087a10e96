//! Serves the repo's discovery tools over MCP. It needs no database, and treats all callers alike.

use agent_tools::McpServer;
use anyhow::Context;
use axum::Router;
use forge_repo::{Repo, RepoSettings, discovery_tools};
use service_kit::{CancellationToken, ListenSettings, Running, Server, Threads};

pub const THREADS: Threads = Threads::OneForEachCore;
const INSTRUCTIONS: &str = "Read-only queries over the Forge repo. Use `find` for a half-known name \
    and `search` for a topic. A list that has `next_offset` continues there.";

/// MCP server for the departments, projects and skills of a markdown repo.
#[derive(Debug, Clone, clap::Parser)]
#[command(name = "forge-discovery-mcp", version)]
pub struct Settings {
    /// Serve one client on stdin and stdout, in place of HTTP
    #[arg(long)]
    pub stdio: bool,

    #[command(flatten)]
    pub listen: ListenSettings,

    #[command(flatten)]
    pub repo: RepoSettings,
}

/// Serves until `stop`, or until the stdio client leaves.
pub fn run(settings: Settings, stop: CancellationToken) -> Running {
    Box::pin(serve(settings, stop))
}

async fn serve(settings: Settings, stop: CancellationToken) -> anyhow::Result<()> {
    let http = (!settings.stdio).then(|| Server::bind(&settings.listen)).transpose()?;
    let Some(repo) = stop.run_until_cancelled(open(&settings.repo)).await.transpose()? else {
        return Ok(());
    };
    let mcp = McpServer::new("forge-discovery", env!("CARGO_PKG_VERSION"), discovery_tools(&repo))
        .instructions(INSTRUCTIONS);
    let served = match http {
        Some(http) => {
            let routes = Router::new().route("/mcp", mcp.into_route(async |_| Ok(())));
            http.serve(routes, stop).await
        }
        None => stop.run_until_cancelled(Box::pin(mcp.serve_stdio(()))).await.unwrap_or(Ok(())),
    };
    repo.close().await;
    Ok(served?)
}

async fn open(settings: &RepoSettings) -> anyhow::Result<Repo> {
    let repo = Repo::open(settings).await?.context("set FORGE_REPO to a folder or a git URL")?;
    let snapshot = repo.snapshot();
    tracing::info!(
        departments = snapshot.departments().len(),
        projects = snapshot.projects().len(),
        skills = snapshot.skills().len(),
        "read the repo"
    );
    Ok(repo)
}

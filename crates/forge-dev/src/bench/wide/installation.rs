//! The three services, on a database and a repo of given sizes.

use std::fmt;
use std::fs;
use std::num::NonZeroU32;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use reqwest::Method;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;
use tempfile::TempDir;
use test_kit::model::{MODEL_NAME, ScriptedModel};
use test_kit::{McpClient, Service, http_client, repo, seed_jobs, seed_todos};
use tokio::task::spawn_blocking;

use crate::ServiceName;
use crate::bench::rig::Rig;

pub(super) const JSON: &str = "application/json";
const PLAIN_BOT: &str = "---\ngroup: bench\nhandle: plain\nname: Plain\n---\nAnswer the task.\n";

#[derive(Debug, Clone, Copy)]
pub(super) struct Sizes {
    pub(super) jobs: u32,
    todos: u32,
    schedules: u32,
    files: u32,
    pub(super) steps: u32,
    pub(super) tree: u32,
    pub(super) prompt_bytes: u32,
    pub(super) answer_bytes: u32,
}

pub(super) struct Installation {
    pub(super) sizes: Sizes,
    pub(super) orchestrator: Service,
    pub(super) spawn: Service,
    /// Clients of `/mcp`, `/mcp/agents`, `/mcp/todos` and the discovery server.
    clients: [McpClient; 4],
    http: reqwest::Client,
    /// The variables that the command line is given.
    pub(super) variables: Vec<(&'static str, String)>,
    _discovery: Service,
    pub(super) folder: TempDir,
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Endpoint {
    Jobs,
    Agents,
    Todos,
    Discovery,
}

impl Sizes {
    pub(super) const SMALL: Self = Self {
        jobs: 1000,
        todos: 100,
        schedules: 10,
        files: 100,
        steps: 10,
        tree: 3,
        prompt_bytes: 1000,
        answer_bytes: 1000,
    };

    pub(super) fn large(divisor: NonZeroU32) -> Self {
        let (small, divided) = (Self::SMALL, |size: u32, least: u32| (size / divisor).max(least));
        Self {
            jobs: divided(1_000_000, small.jobs),
            todos: divided(100_000, small.todos),
            schedules: divided(1000, small.schedules),
            files: divided(80_000, small.files),
            steps: divided(5000, small.steps),
            tree: divided(100, small.tree),
            prompt_bytes: divided(1_000_000, small.prompt_bytes),
            answer_bytes: divided(10_000_000, small.answer_bytes),
        }
    }
}

impl fmt::Display for Sizes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { jobs, todos, schedules, files, steps, tree, prompt_bytes, answer_bytes } = self;
        write!(
            formatter,
            "{jobs} stored jobs, {todos} todos, {schedules} schedules, {files} files, a job of \
            {steps} steps, a tree of {tree}, a prompt of {prompt_bytes} bytes and an answer of {answer_bytes}"
        )
    }
}

impl Installation {
    pub(super) async fn start(rig: &Rig, model: &ScriptedModel, sizes: Sizes) -> Result<Self> {
        let (began, folder) = (Instant::now(), TempDir::new()?);
        let (database, root) = (rig.postgres.database().await, folder.path().join("repo"));
        let mut variables = vec![
            ("FORGE_DB_URL", rig.postgres.url_via(&database, rig.postgres.address())),
            ("FORGE_REPO", root.display().to_string()),
            ("FORGE_MODEL", MODEL_NAME.to_owned()),
            ("OPENAI_BASE_URL", model.base_url()),
            ("OPENAI_API_KEY", "scripted".to_owned()),
        ];
        variables.extend(rig.chat.env());
        // It starts first, since the seeds need its tables.
        let spawn = rig.forge(ServiceName::Spawn, &database)?.start().await?;
        let seed = async {
            seed_jobs(&database, sizes.jobs).await?;
            seed_todos(&database, sizes.todos).await?;
            eprintln!("{} jobs are stored after {:.0?}", sizes.jobs, began.elapsed());
            anyhow::Ok(())
        };
        let serve_repo = async {
            let written = root.clone();
            spawn_blocking(move || write_repo(&written, sizes)).await??;
            let command = |name| anyhow::Ok(rig.forge(name, &database)?.envs(variables.clone()));
            let discovery = command(ServiceName::Discovery)?.start().await?;
            let orchestrator = command(ServiceName::Orchestrator)?
                // The scripted LibreChat has no such route, so deliveries wait to be listed.
                .env("FORGE_WEBHOOK_URL", format!("{}/webhook", rig.chat.url()));
            let orchestrator = orchestrator.start().await?;
            // The first search waits for the index.
            let query = json!({ "query": "billing" });
            McpClient::new(discovery.url("/mcp")).call("search", query.clone()).await?;
            http_client().post(orchestrator.url("/rag/search")).json(&query).send().await?;
            eprintln!("{} files are searchable after {:.0?}", sizes.files, began.elapsed());
            anyhow::Ok((discovery, orchestrator))
        };
        let ((), (discovery, orchestrator)) = tokio::try_join!(seed, serve_repo)?;
        variables.push(("FORGE_URL", orchestrator.url("")));
        let urls = [
            spawn.url("/mcp"),
            spawn.url("/mcp/agents"),
            spawn.url("/mcp/todos"),
            discovery.url("/mcp"),
        ];
        let (clients, http) = (urls.map(McpClient::new), http_client());
        Ok(Self {
            sizes,
            orchestrator,
            spawn,
            clients,
            http,
            variables,
            _discovery: discovery,
            folder,
        })
    }

    pub(super) fn client(&self, endpoint: Endpoint) -> &McpClient {
        &self.clients[endpoint as usize]
    }

    /// Sends the orchestrator a request such as `GET /jobs`, and gives a successful response.
    pub(super) async fn send(
        &self,
        route: &str,
        content_type: &str,
        body: String,
    ) -> Result<reqwest::Response> {
        let (method, path) = route.split_once(' ').context("a route is a method and a path")?;
        let request = self.http.request(method.parse::<Method>()?, self.orchestrator.url(path));
        let response = request.header(CONTENT_TYPE, content_type).body(body).send().await?;
        let status = response.status();
        ensure!(status.is_success(), "{status}: {}", response.text().await?);
        Ok(response)
    }
}

fn write_repo(root: &Path, sizes: Sizes) -> Result<()> {
    orchestrator::cli::write_starter_repo(root)?;
    repo::generate(root, sizes.files as usize * 4 / 17)?;
    let configs = root.join("Forge/Configs");
    fs::write(configs.join("Agents/Plain.md"), PLAIN_BOT)?;
    for number in 0..sizes.schedules {
        // Leap days only, so that none comes due.
        let text =
            format!("---\ncron: {} 3 29 2 *\nbot: Brief\noverlap: allow\n---\nGo\n", number % 60);
        fs::write(configs.join(format!("Schedules/Routine_{number}.md")), text)?;
    }
    Ok(())
}

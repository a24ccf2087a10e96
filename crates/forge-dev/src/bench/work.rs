//! The loads, which are the same calls for every contender.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use futures::{StreamExt, TryStreamExt, stream};
use serde_json::{Value, json};
use test_kit::librechat::ScriptedLibreChat;
use test_kit::{McpClient, Service, eventually, http_client};

use super::figures::{Samples, millis};
use super::rig::{REQUIRED_TOOL, Rig};

pub(super) const CALLERS: usize = 64;
const TASK: &str = "Write the report, and save it.";
const BROWSER: &str =
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 Chrome/140.0.0.0 Safari/537.36";

pub(super) fn client(service: &Service) -> McpClient {
    McpClient::new(service.url("/mcp"))
}

/// Reads the text of the result, since the peers send no structured content.
pub(super) async fn call(client: &McpClient, tool: &str, arguments: Value) -> Result<Value> {
    let text = client.call_text(tool, arguments).await;
    serde_json::from_str(&text).with_context(|| format!("{tool} answered: {text}"))
}

pub(super) async fn short_job(rig: &Rig, client: &McpClient) -> Result<Value> {
    let arguments = json!({
        "agent_id": rig.short_agent, "task_prompt": TASK, "mode": "monitor", "required_tools": [REQUIRED_TOOL],
    });
    let report = call(client, "spawn_agent", arguments).await?;
    ensure!(
        report["status"] == "completed" && report["retry_count"] == 0,
        "a job went wrong: {report}"
    );
    Ok(report)
}

pub(super) async fn short_jobs(rig: &Rig, client: &McpClient, jobs: usize) -> Result<()> {
    let jobs = stream::iter(0..jobs).map(|_| short_job(rig, client));
    jobs.buffer_unordered(CALLERS).try_for_each(async |_| Ok(())).await
}

/// How many milliseconds longer a short job takes than the same run with no supervisor.
pub(super) async fn added_delay(rig: &Rig, client: &McpClient, jobs: usize) -> Result<f64> {
    let direct = Unsupervised::log_in(rig).await?;
    let (mut with, mut without) = (Samples::default(), Samples::default());
    for _ in 0..jobs {
        without.push(timed(direct.run(&rig.short_agent)).await?);
        with.push(timed(short_job(rig, client)).await?);
    }
    Ok(with.median() - without.median())
}

/// In milliseconds.
pub(super) async fn timed<T>(work: impl Future<Output = Result<T>>) -> Result<f64> {
    let began = Instant::now();
    work.await.map(|_| millis(began.elapsed()))
}

/// Starts endless runs, with a delta each `beat`, and waits until all are watched.
pub(super) async fn open_streams(
    rig: &Rig,
    client: &McpClient,
    streams: usize,
    beat: Duration,
    stall_seconds: u32,
) -> Result<()> {
    let arguments = json!({
        "agent_id": rig.endless_agent, "task_prompt": beat.as_millis().to_string(), "mode": "disconnect",
        "required_tools": [REQUIRED_TOOL], "max_duration_seconds": stall_seconds,
    });
    let spawns = stream::iter(0..streams).map(|_| call(client, "spawn_agent", arguments.clone()));
    spawns.buffer_unordered(16).try_for_each(async |_| Ok(())).await?;
    until_watched(rig, streams).await;
    Ok(())
}

pub(super) async fn until_watched(rig: &Rig, streams: usize) {
    eventually("every stream is watched", async || {
        (rig.chat.watched_runs() == streams).then_some(())
    })
    .await;
}

/// A client that starts a run and reads its stream, and does nothing else.
struct Unsupervised {
    http: reqwest::Client,
    api: String,
    token: String,
}

impl Unsupervised {
    async fn log_in(rig: &Rig) -> Result<Self> {
        let (http, api) = (http_client(), format!("{}/api", rig.chat.url()));
        let account =
            json!({ "email": ScriptedLibreChat::EMAIL, "password": ScriptedLibreChat::PASSWORD });
        let login: Value =
            http.post(format!("{api}/auth/login")).json(&account).send().await?.json().await?;
        let token = login["token"].as_str().context("the login gave no token")?.to_owned();
        Ok(Self { http, api, token })
    }

    async fn run(&self, agent: &str) -> Result<()> {
        let send = |request: reqwest::RequestBuilder| {
            request.bearer_auth(&self.token).header("user-agent", BROWSER).send()
        };
        let start = json!({ "endpoint": "agents", "agent_id": agent, "text": TASK, "conversationId": "new" });
        let started: Value =
            send(self.http.post(format!("{}/agents/chat/agents", self.api)).json(&start))
                .await?
                .json()
                .await?;
        let id = started["streamId"].as_str().context("the run did not start")?;
        let events =
            send(self.http.get(format!("{}/agents/chat/stream/{id}?resume=true", self.api)))
                .await?
                .text()
                .await?;
        ensure!(events.contains(r#""final":true"#), "the run did not finish");
        Ok(())
    }
}

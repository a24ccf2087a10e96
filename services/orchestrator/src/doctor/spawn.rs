//! One real job, through the running orchestrator.

use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use service_kit::ListenSettings;
use supervisor::Terms;
use tokio::time::timeout;
use url::Url;

use super::report::Report;
use crate::cli::{Client, ClientSettings, cell, until_ended};

const TASK: &str = "This is a test of the installation. Use no tools, and reply with the word OK.";
const JOB_SECONDS: u32 = 120;
/// The job's own time, and some in the queue.
const DEADLINE: Duration = Duration::from_secs(180);

pub(super) async fn check(
    report: &mut Report,
    agent: &str,
    url: Option<Url>,
    listen: &ListenSettings,
) {
    report.topic("A real job");
    let cure =
        "Mend any fault above. Then `orchestrator jobs` and the service's log show how far it got.";
    let outcome = run(agent, url, listen).await.map_err(|error| format!("{error:#}"));
    if let Some(outcome) = report.unless_failed(outcome, cure) {
        report.ok(outcome);
    }
}

async fn run(agent: &str, url: Option<Url>, listen: &ListenSettings) -> Result<String> {
    let host = if listen.host.is_unspecified() { Ipv4Addr::LOCALHOST.into() } else { listen.host };
    let url = url.unwrap_or(format!("http://{}", SocketAddr::new(host, listen.port)).parse()?);
    let client = Client::new(ClientSettings { url, api_key: listen.api_key.clone(), json: false })?;

    let mut order = json!(Terms {
        timeout_seconds: Some(JOB_SECONDS),
        max_retries: Some(0),
        ..Terms::default()
    });
    order["botId"] = agent.into();
    order["message"] = TASK.into();
    let id = cell(&client.post(&["orchestrator", "run"], &order).await?["jobId"]);

    let ended = timeout(DEADLINE, until_ended(&client, &id, |_| None)).await.ok();
    let job = ended.with_context(|| format!("job {id} has not ended within {DEADLINE:?}"))??;
    let status = cell(&job["status"]);
    ensure!(status == "completed", "job {id} ended as {status}: {}", cell(&job["error"]));
    Ok(format!("job {id} completed: {:.200}", cell(&job["result"])))
}

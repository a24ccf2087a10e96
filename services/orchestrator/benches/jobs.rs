//! Times `/jobs` and a job's look-up over HTTP, on a database that holds many jobs.
//!
//! `cargo bench -p orchestrator --bench jobs [-- JOBS]`

use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::Value;
use test_kit::{Postgres, Service, http_client, seed_jobs};

const DEFAULT_JOBS: u32 = 1_000_000;
const CALLS: usize = 100;

#[tokio::main]
async fn main() -> Result<()> {
    let jobs = std::env::args().find_map(|count| count.parse().ok()).unwrap_or(DEFAULT_JOBS);
    let postgres = Postgres::temporary().await?;
    let command = Service::command(env!("CARGO_BIN_EXE_orchestrator"));
    let service = command.env("FORGE_DB_URL", postgres.url()).start().await?;
    seed_jobs(&postgres.url(), jobs).await?;

    let client = http_client();
    let get = async |path: &str| client.get(service.url(path)).send().await?.error_for_status();
    let key = format!("idempotencyKey=key-{}", jobs / 20 * 10);
    let middle: Value = get(&format!("/jobs?{key}")).await?.json().await?;
    let field = |name| middle["jobs"][0][name].as_str().context("store at least 20 jobs");
    let (id, conversation) = (field("jobId")?, field("conversationId")?);
    let cursor =
        format!("{}.{id}", field("createdAt")?.parse::<jiff::Timestamp>()?.as_microsecond());

    println!(
        "{jobs} jobs, {CALLS} calls each\n\n| Request | Median | Slowest |\n| --- | --- | --- |"
    );
    for path in [
        format!("/jobs/{id}"),
        format!("/jobs/{conversation}"),
        format!("/jobs/{id}?includeMessages=true"),
        "/jobs".into(),
        format!("/jobs?cursor={cursor}"),
        format!("/jobs?parentJobId={id}"),
        format!("/jobs?{key}"),
        "/jobs?status=running".into(),
        "/jobs?status=completed".into(),
        "/jobs?status=failed".into(),
        "/jobs?owner=user-7".into(),
        "/jobs?owner=nobody".into(),
        "/jobs?botId=bot-3".into(),
        "/jobs?project=Project_42".into(),
        "/jobs?owner=user-7&status=failed".into(),
        "/jobs?owner=user-7&botId=bot-3".into(),
        "/jobs?botId=bot-3&status=aborted".into(),
        "/jobs?project=Project_42&status=failed".into(),
        "/jobs?owner=user-7&project=Project_42".into(),
        "/jobs?owner=user-7&botId=bot-3&project=Project_42&status=failed".into(),
    ] {
        let mut times = Vec::new();
        for _ in 0..CALLS {
            let began = Instant::now();
            get(&path).await?.bytes().await?;
            times.push(began.elapsed());
        }
        times.sort();
        println!("| `{path}` | {:.1?} | {:.1?} |", times[CALLS / 2], times[CALLS - 1]);
    }
    Ok(())
}

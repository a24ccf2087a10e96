//! Times each page of the dashboard over HTTP, on a database that holds many jobs.
//!
//! `cargo bench -p orchestrator --bench dashboard [-- JOBS]`

use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use test_kit::librechat::ScriptedLibreChat;
use test_kit::{Postgres, Service, http_client, run_sql, seed_jobs};

const DEFAULT_JOBS: u32 = 1_000_000;
const CALLS: usize = 100;
const RUNNING_JOBS: usize = 100;
/// Each is two steps.
const TOOL_CALLS: usize = 2500;
const STARTER_REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/starter-repo");

/// Puts more jobs into the last day than the charts count, and gives each failure its todo, of
/// which the last month's are open.
const BUSY_DAY: &str = r#"
UPDATE "AgentJob" SET "createdAt" = now() - (now() - "createdAt") / 10 WHERE "createdAt" > now() - interval '7 days';
INSERT INTO "TodoItem" ("id", "owner", "kind", "title", "blocker", "jobId", "createdAt", "status", "closedAt")
SELECT 'tdi_' || "id", "owner", 'failure', "taskPrompt", "error", "id", "createdAt",
    CASE WHEN is_old THEN 'done' ELSE 'open' END, CASE WHEN is_old THEN now() END
FROM "AgentJob", LATERAL (SELECT "createdAt" < now() - interval '30 days' AS is_old) age WHERE "status" = 'failed';
ANALYZE "AgentJob", "TodoItem""#;

#[tokio::main]
async fn main() -> Result<()> {
    let jobs = std::env::args().find_map(|count| count.parse().ok()).unwrap_or(DEFAULT_JOBS);
    let (postgres, chat) = (Postgres::temporary().await?, ScriptedLibreChat::start().await?);
    let sleeper = chat.agent("Sleeper", async |run| run.hang().await);
    let worker = chat.agent("Worker", async |run| {
        for call in 0..TOOL_CALLS {
            run.use_tool("read_part", json!({ "part": call }), "A line of the part.\n".repeat(50));
        }
        run.say("Every part is **read**.");
    });
    let command = Service::command(env!("CARGO_BIN_EXE_orchestrator"))
        .envs([("FORGE_DB_URL", postgres.url().as_str()), ("FORGE_REPO", STARTER_REPO)])
        .envs([("LIBRECHAT_MAX_CONCURRENT", "0"), ("LIBRECHAT_STARTS_PER_MINUTE", "0")]);
    let service = command.envs(chat.env()).start().await?;
    seed_jobs(&postgres.url(), jobs).await?;
    run_sql(&postgres.url(), BUSY_DAY).await?;

    let client = http_client();
    let run = async |bot: &str, mode: &str| {
        let order = json!({ "botId": bot, "message": "Read every part", "mode": mode });
        let reply = client.post(service.url("/orchestrator/run")).json(&order).send().await?;
        reply.error_for_status()?.json::<Value>().await
    };
    let long = run(&worker, "sync").await?;
    ensure!(long["status"] == "completed", "the long job did not complete: {long}");
    let long = long["jobId"].as_str().context("the job has no id")?;
    for _ in 0..RUNNING_JOBS {
        run(&sleeper, "async").await?;
    }

    println!("{jobs} jobs, {CALLS} calls each\n");
    println!("| Page | Median | Slowest | Bytes |\n| --- | --- | --- | --- |");
    for path in [
        "/ui",
        "/ui/jobs",
        "/ui/jobs?status=failed",
        "/ui/jobs?agent=bot-3&project=Project_42",
        "/ui/jobs?q=plan",
        "/ui/jobs?q=nowhere",
        "/ui/jobs?q=nowhere&owner=user-7",
        &format!("/ui/jobs/{long}"),
        &format!("/ui/jobs/{long}?until=2500"),
        &format!("/ui/chat/{long}"),
        "/ui/todos",
        "/ui/todos?tab=closed",
        "/ui/schedules",
        "/ui/projects",
        "/ui/bots",
        &format!("/ui/bots/{sleeper}"),
    ] {
        let (mut times, mut bytes) = (Vec::new(), 0);
        for _ in 0..CALLS {
            let began = Instant::now();
            let page = client.get(service.url(path)).send().await?.error_for_status()?;
            bytes = page.bytes().await?.len();
            times.push(began.elapsed());
        }
        times.sort();
        println!("| `{path}` | {:.1?} | {:.1?} | {bytes} |", times[CALLS / 2], times[CALLS - 1]);
    }
    Ok(())
}

//! Forge alone, at sizes that should make no difference.

use std::time::{Duration, Instant};

use anyhow::Result;
use clap::{Args, ValueEnum};
use serde_json::json;
use tokio::time::sleep;

use super::figures::{Samples, megabytes, millis};
use super::rig::Rig;
use super::work::{self, call, timed};
use crate::ServiceName;

#[derive(Debug, Args)]
pub(super) struct Settings {
    #[arg(default_values = ["idle", "takeover", "streams", "length", "churn"])]
    parts: Vec<Part>,
}

#[derive(Debug, Clone, Copy, ValueEnum)]
enum Part {
    /// The CPU that the three services and Postgres use with nothing to do
    Idle,
    /// How soon 100 live runs are watched again after a kill and after SIGTERM
    Takeover,
    /// 10,000 live streams in one process
    Streams,
    /// Memory as streams grow long
    Length,
    /// Memory, and the cost of each call, over 100,000 jobs
    Churn,
}

pub(super) async fn run(rig: &Rig, settings: Settings) -> Result<()> {
    for part in settings.parts {
        let database = rig.postgres.database().await;
        match part {
            Part::Idle => idle(rig, &database).await?,
            Part::Takeover => takeover(rig, &database).await?,
            Part::Streams => streams(rig, &database).await?,
            Part::Length => length(rig, &database).await?,
            Part::Churn => churn(rig, &database).await?,
        }
        rig.chat.crash_and_restart().await?;
    }
    Ok(())
}

async fn idle(rig: &Rig, database: &str) -> Result<()> {
    const WINDOW: Duration = Duration::from_secs(20);
    let repo = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/starter-repo");
    let mut services = Vec::new();
    for name in [ServiceName::Orchestrator, ServiceName::Spawn, ServiceName::Discovery] {
        services.push(rig.forge(name, database)?.env("FORGE_REPO", repo).start().await?);
    }
    let services: Vec<_> = services.iter().collect();
    sleep(WINDOW / 4).await;

    let before = rig.cpu_time(&services)?;
    sleep(WINDOW).await;
    let share = 100.0 * (rig.cpu_time(&services)? - before).div_duration_f64(WINDOW);
    let memory = services.iter().map(|service| service.resident_memory().map(megabytes));
    let memory = memory.collect::<Result<Vec<_>>>()?;
    println!(
        "Idle: {share:.2}% of a core with Postgres's; orchestrator, spawn and discovery hold {memory:.0?} MB"
    );
    Ok(())
}

async fn takeover(rig: &Rig, database: &str) -> Result<()> {
    const RUNS: usize = 100;
    let forge = rig.forge(ServiceName::Spawn, database)?;
    let mut service = forge.start().await?;
    work::open_streams(rig, &work::client(&service), RUNS, Duration::from_millis(100), 300).await?;
    let started = rig.chat.record().runs_started;

    let (mut after_kill, mut after_sigterm) = (Samples::default(), Samples::default());
    for is_kill in [true, false].repeat(5) {
        let heir = forge.start().await?;
        let requests = rig.chat.record().requests;
        let began = Instant::now();
        if is_kill {
            service.kill().await;
        } else {
            service.terminate().await;
        }
        let has_asked = async || (rig.chat.record().requests >= requests + RUNS).then_some(());
        test_kit::eventually("the heir asks for every stream", has_asked).await;
        work::until_watched(rig, RUNS).await;
        if is_kill { &mut after_kill } else { &mut after_sigterm }.push(millis(began.elapsed()));
        service = heir;
    }
    let restarted = rig.chat.record().runs_started - started;
    println!(
        "Takeover of {RUNS} runs: {after_kill} ms after a kill, {after_sigterm} ms after SIGTERM; {restarted} started again"
    );
    Ok(())
}

async fn streams(rig: &Rig, database: &str) -> Result<()> {
    const STREAMS: usize = 10_000;
    const WINDOW: Duration = Duration::from_secs(30);
    let service =
        rig.forge(ServiceName::Spawn, database)?.env("FORGE_MAX_OPEN_JOBS", "0").start().await?;
    let aborts = rig.chat.record().aborts.len();
    work::open_streams(rig, &work::client(&service), STREAMS, Duration::from_millis(500), 5)
        .await?;

    let before = rig.cpu_time(&[&service])?;
    sleep(WINDOW).await;
    println!(
        "{STREAMS} streams of two deltas a second, with a stall limit of 5 s: {} false stalls, {:.0} MB, {:.0}% of a core",
        rig.chat.record().aborts.len() - aborts,
        megabytes(service.resident_memory()?),
        100.0 * (rig.cpu_time(&[&service])? - before).div_duration_f64(WINDOW),
    );
    Ok(())
}

async fn length(rig: &Rig, database: &str) -> Result<()> {
    const STREAMS: usize = 20;
    let service = rig.forge(ServiceName::Spawn, database)?.start().await?;
    let before = rig.deltas_streamed();
    work::open_streams(rig, &work::client(&service), STREAMS, Duration::from_millis(1), 300)
        .await?;
    for pause in [2, 20] {
        sleep(Duration::from_secs(pause)).await;
        let deltas = (rig.deltas_streamed() - before) / STREAMS as u64;
        println!(
            "{STREAMS} streams after {deltas} deltas each: {:.1} MB",
            megabytes(service.resident_memory()?)
        );
    }
    Ok(())
}

async fn churn(rig: &Rig, database: &str) -> Result<()> {
    let service = rig.forge(ServiceName::Spawn, database)?.start().await?;
    let client = work::client(&service);
    let mut done = 0;
    for total in [1000, 10_000, 50_000, 100_000] {
        let began = Instant::now();
        work::short_jobs(rig, &client, total - done).await?;
        let rate = (total - done) as f64 / began.elapsed().as_secs_f64();
        done = total;

        let job = json!({ "job_id": work::short_job(rig, &client).await?["job_id"] });
        let (mut check, mut list) = (Samples::default(), Samples::default());
        for _ in 0..100 {
            check.push(timed(call(&client, "check_job", job.clone())).await?);
            list.push(timed(call(&client, "list_jobs", json!({}))).await?);
        }
        println!(
            "After {total} jobs: {:.1} MB, {rate:.0} jobs a second, {:.2} ms added to a job, check {:.2} ms, list {:.2} ms",
            megabytes(service.resident_memory()?),
            work::added_delay(rig, &client, 50).await?,
            check.median(),
            list.median(),
        );
    }
    Ok(())
}

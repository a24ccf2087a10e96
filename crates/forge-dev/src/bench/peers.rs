//! Forge beside what a team would otherwise build: `peers/peer.mjs`, on each of its three engines.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use test_kit::Service;
use tokio::process::Command;
use tokio::time::sleep;

use super::figures::{Samples, megabytes, millis};
use super::rig::Rig;
use super::work::{self, CALLERS};
use crate::ServiceName;

const PEERS: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers");
/// Enough for Node's compiler to reach its full speed.
const WARM_UP_JOBS: usize = 1500;
const LOAD_JOBS: usize = 3000;
const SINGLE_JOBS: usize = 150;
const STREAMS: usize = 1000;
const SETTLE: Duration = Duration::from_secs(3);
const STREAM_WINDOW: Duration = Duration::from_secs(10);

#[derive(Debug, Args)]
pub(super) struct Settings {
    #[arg(long, default_value_t = 3)]
    rounds: usize,
    #[arg(long, value_delimiter = ',', default_value = "forge,plain,graphile,dbos")]
    contenders: Vec<Contender>,
}

#[derive(Debug, Clone, Copy, PartialEq, ValueEnum)]
enum Contender {
    Forge,
    Plain,
    Graphile,
    Dbos,
}

struct Figure {
    name: &'static str,
    more_is_better: bool,
}

const fn cost(name: &'static str) -> Figure {
    Figure { name, more_is_better: false }
}

const FIGURES: [Figure; 6] = [
    cost("Delay added to one job, ms"),
    Figure { name: "Jobs a second, 64 callers", more_is_better: true },
    cost("CPU a job with Postgres's, ms"),
    cost("Memory when idle, MB"),
    cost("Memory with 1,000 streams, MB"),
    cost("CPU an event with Postgres's, µs"),
];

pub(super) async fn run(rig: &Rig, Settings { rounds, contenders }: Settings) -> Result<()> {
    if !Path::new(PEERS).join("node_modules").exists() {
        let install =
            Command::new("npm").args(["ci", "--no-audit", "--no-fund"]).current_dir(PEERS).status();
        ensure!(install.await.context("the peers need Node and npm")?.success(), "npm failed");
    }

    let mut results = vec![<[Samples; FIGURES.len()]>::default(); contenders.len()];
    for round in 1..=rounds {
        for (contender, samples) in contenders.iter().zip(&mut results) {
            let figures = measure(rig, *contender).await?;
            eprintln!("round {round}, {}: {figures:.2?}", contender.name());
            samples.iter_mut().zip(figures).for_each(|(samples, figure)| samples.push(figure));
        }
    }

    let names: Vec<_> = contenders.iter().map(|contender| contender.name()).collect();
    println!(
        "| Median (least–most) | {} |\n|{}",
        names.join(" | "),
        " --- |".repeat(names.len() + 1)
    );
    for (row, figure) in FIGURES.iter().enumerate() {
        let first = results[0][row].median();
        let cells = results.iter().skip(1).map(|samples| {
            let ratio = samples[row].median() / first;
            format!(
                " {}, **{:.1}x** |",
                samples[row],
                if figure.more_is_better { ratio.recip() } else { ratio }
            )
        });
        println!("| {} | {} |{}", figure.name, results[0][row], cells.collect::<String>());
    }
    println!("\nA ratio says how many times better {} did.", names[0]);
    Ok(())
}

/// In the order of [`FIGURES`].
async fn measure(rig: &Rig, contender: Contender) -> Result<[f64; FIGURES.len()]> {
    let mut service = contender.start(rig, CALLERS).await?;
    let client = work::client(&service);
    sleep(SETTLE).await;
    let idle_memory = megabytes(service.resident_memory()?);

    work::short_jobs(rig, &client, WARM_UP_JOBS).await?;
    let delay = work::added_delay(rig, &client, SINGLE_JOBS).await?;
    let (began, cpu_before) = (Instant::now(), rig.cpu_time(&[&service])?);
    work::short_jobs(rig, &client, LOAD_JOBS).await?;
    let rate = LOAD_JOBS as f64 / began.elapsed().as_secs_f64();
    let job_cpu = millis(rig.cpu_time(&[&service])? - cpu_before) / LOAD_JOBS as f64;
    service.kill().await;

    let mut service = contender.start(rig, STREAMS).await?;
    work::open_streams(rig, &work::client(&service), STREAMS, Duration::from_millis(100), 300)
        .await?;
    sleep(SETTLE).await;
    let (deltas_before, cpu_before) = (rig.deltas_streamed(), rig.cpu_time(&[&service])?);
    sleep(STREAM_WINDOW).await;
    let event_cpu = 1e3 * millis(rig.cpu_time(&[&service])? - cpu_before)
        / (rig.deltas_streamed() - deltas_before) as f64;
    let stream_memory = megabytes(service.resident_memory()?);
    service.kill().await;
    rig.chat.crash_and_restart().await?;

    Ok([delay, rate, job_cpu, idle_memory, stream_memory, event_cpu])
}

impl Contender {
    fn name(self) -> &'static str {
        match self {
            Self::Forge => "Forge",
            Self::Plain => "plain Node",
            Self::Graphile => "graphile-worker",
            Self::Dbos => "DBOS",
        }
    }

    /// On a database of its own, and able to run `jobs` at once.
    async fn start(self, rig: &Rig, jobs: usize) -> Result<Service> {
        let database = rig.postgres.database().await;
        let engine = match self {
            Self::Forge => {
                let forge = rig.forge(ServiceName::Spawn, &database)?;
                return forge.env("FORGE_MAX_OPEN_JOBS", jobs.max(200).to_string()).start().await;
            }
            Self::Plain => "plain",
            Self::Graphile => "graphile",
            Self::Dbos => "dbos",
        };
        let peer = Service::command("node").arg("peer.mjs").current_dir(PEERS);
        let settings =
            [("ENGINE", engine), ("WORKERS", &jobs.to_string()), ("NODE_ENV", "production")];
        rig.connect(peer, &database).envs(settings).start().await
    }
}

//! The benchmarks. They run the services' own programs, which lie beside this one, on a scripted
//! LibreChat and a Postgres that waits for its disk.

mod figures;
mod peers;
mod rig;
mod scale;
mod wide;
mod work;

use anyhow::{Context, Result};
use clap::{Args, Subcommand};
use service_kit::CancellationToken;

use self::rig::Rig;

#[derive(Debug, Args)]
pub(crate) struct Settings {
    #[command(subcommand)]
    benchmark: Benchmark,
}

#[derive(Debug, Subcommand)]
enum Benchmark {
    /// Forge beside the same tools built on plain Node, graphile-worker and DBOS
    Peers(peers::Settings),
    /// Forge alone, at sizes that should make no difference
    Scale(scale::Settings),
    /// Every tool, route, page and command, on a small installation and on a large one
    Wide(wide::Settings),
}

pub(crate) async fn run(settings: Settings, stop: CancellationToken) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("This is not a release build, so its figures mean little. Use `just bench`.");
    }
    let measure = async {
        let rig = Rig::start().await?;
        match settings.benchmark {
            Benchmark::Peers(settings) => peers::run(&rig, settings).await,
            Benchmark::Scale(settings) => scale::run(&rig, settings).await,
            Benchmark::Wide(settings) => Box::pin(wide::run(&rig, settings)).await,
        }
    };
    stop.run_until_cancelled(Box::pin(measure)).await.context("stopped")?
}

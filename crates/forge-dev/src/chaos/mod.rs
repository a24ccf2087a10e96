//! The chaos run: jobs and trees arrive at three replicas of both services while processes, links,
//! Postgres and LibreChat fail, and Forge's promises are checked against what others saw.

mod agent;
mod callers;
mod check;
mod faults;
mod plan;
mod receiver;
mod round;
mod stack;
mod summary;
mod witness;

use std::num::NonZeroUsize;

use anyhow::{Context, Result, ensure};
use test_kit::PATIENCE;
use test_kit::librechat::Version;
use tokio_util::sync::CancellationToken;

pub use self::check::Finding;
pub use self::faults::{Fault, LinkFault};
pub use self::round::{Options, Round};
pub use self::summary::Summary;

/// Each version, with and without a limit on runs: with none, a job skips the queue.
const ROUNDS: [(Version, bool); 4] =
    [(Version::V087, true), (Version::V088, false), (Version::V087, false), (Version::V088, true)];

#[derive(Debug, clap::Args)]
pub(crate) struct Settings {
    /// How many jobs to run, in all
    #[arg(long, default_value_t = 10_000)]
    jobs: usize,
    /// How many callers each see one job or tree through at a time
    #[arg(long, default_value = "120")]
    callers: NonZeroUsize,
    /// How many jobs arrive between one fault and the next, at the least
    #[arg(long, default_value_t = 15)]
    jobs_per_fault: usize,
    /// Fixes the work and the order of the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub(crate) async fn run(settings: Settings, stop: CancellationToken) -> Result<()> {
    let mut seeds = fastrand::Rng::with_seed(settings.seed);
    let mut total = Summary::default();
    for (version, is_limited) in ROUNDS {
        let options = Options {
            seed: seeds.u64(..),
            // A parent that is aborted early never spawns the children that were planned for it.
            jobs: (settings.jobs + settings.jobs / 20).div_ceil(ROUNDS.len()),
            callers: settings.callers.get(),
            version,
            slots: is_limited.then_some(settings.callers),
            faults: Fault::DECK,
            jobs_per_fault: settings.jobs_per_fault,
            patience: PATIENCE,
        };
        println!(
            "LibreChat {version:?}, with {} limit on runs",
            if is_limited { "a" } else { "no" }
        );
        let round = Round::start(&std::env::current_exe()?, options).await?;
        let summary =
            stop.run_until_cancelled(Box::pin(round.run())).await.context("interrupted")??;
        println!("{summary}");
        total.add(summary);
    }
    println!("All rounds\n{total}");
    ensure!(total.breaches().is_empty(), "a promise was broken: {:?}", total.breaches());
    Ok(())
}

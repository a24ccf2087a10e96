//! Every tool, route, page and command, on a small installation and on a large one.

mod agents;
mod call;
mod installation;
mod rows;
mod values;

use std::num::NonZeroU32;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use clap::Args;
use tokio::time::timeout;

use self::call::Call;
use self::installation::{Installation, Sizes};
use self::rows::ROWS;
use self::values::Values;
use super::figures::Samples;
use super::rig::Rig;

const SAMPLES: usize = 5;
/// A row that has taken this long is sampled no further.
const ROW_BUDGET: Duration = Duration::from_millis(500);
const SAMPLE_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Args)]
pub(super) struct Settings {
    /// Make the large installation this many times smaller
    #[arg(long, value_name = "N", default_value = "1")]
    divide: NonZeroU32,
    /// Time only the rows that hold this text
    #[arg(long, value_name = "TEXT", default_value = "")]
    only: String,
}

pub(super) async fn run(rig: &Rig, settings: Settings) -> Result<()> {
    agents::add_to(&rig.chat);
    let model = agents::model().await;
    let rows = || ROWS.iter().filter(|call| call.to_string().contains(&settings.only));

    let installation = Box::pin(Installation::start(rig, &model, Sizes::SMALL)).await?;
    let (mut values, mut small) = (Values::new(&installation), Vec::new());
    for call in rows() {
        small.push(cell(&installation, &mut values, call).await);
    }
    drop(installation);
    rig.chat.crash_and_restart().await?;

    let sizes = Sizes::large(settings.divide);
    let installation = Box::pin(Installation::start(rig, &model, sizes)).await?;
    let mut values = Values::new(&installation);
    println!("Small: {}.\n\nLarge: {sizes}.\n", Sizes::SMALL);
    println!("| Call | Small, ms | Large, ms |\n| --- | ---: | ---: |");
    for (call, small) in rows().zip(small) {
        println!("| `{call}` | {small} | {} |", cell(&installation, &mut values, call).await);
    }
    Ok(())
}

/// The call's median. Why a call failed goes to standard error.
async fn cell(installation: &Installation, values: &mut Values<'_>, call: &Call) -> String {
    match Box::pin(median(installation, values, call)).await {
        Ok(median) => format!("{median:.1}"),
        Err(error) => {
            eprintln!("`{call}` failed: {:.400}", format!("{error:#}"));
            "failed".to_owned()
        }
    }
}

async fn median(installation: &Installation, values: &mut Values<'_>, call: &Call) -> Result<f64> {
    let (mut samples, began) = (Samples::default(), Instant::now());
    for _ in 0..SAMPLES {
        let sample = async {
            values.prepare(&call.to_string()).await?;
            call.time(installation, values).await
        };
        samples.push(timeout(SAMPLE_DEADLINE, sample).await.context("no answer in time")??);
        if matches!(call, Call::Once(_)) || began.elapsed() > ROW_BUDGET {
            break;
        }
    }
    Ok(samples.median())
}

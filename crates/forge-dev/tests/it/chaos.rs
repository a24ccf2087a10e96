//! Short chaos rounds, and proof that their checker can fail.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Result, bail};
use forge_dev::chaos::{Fault, Finding, LinkFault, Options, Round};
use sqlx::{Connection, PgConnection};
use test_kit::PATIENCE;
use test_kit::librechat::Version;

use crate::FORGE_DEV;

/// With an epoch that never moves, a replica that has lost a job can still write to it.
const BREAK_EPOCH_CHECK: &str = r#"
    CREATE FUNCTION keep_epoch() RETURNS trigger LANGUAGE plpgsql
        AS 'BEGIN NEW."epoch" := OLD."epoch"; RETURN NEW; END';
    CREATE TRIGGER keep_epoch BEFORE UPDATE ON "AgentJob" FOR EACH ROW EXECUTE FUNCTION keep_epoch()"#;

fn short_round(version: Version) -> Options {
    let (faults, patience) = (Fault::DECK, PATIENCE);
    Options {
        seed: 1,
        jobs: 120,
        callers: 20,
        version,
        slots: None,
        faults,
        jobs_per_fault: 5,
        patience,
    }
}

async fn check(options: Options) -> Result<()> {
    let summary = Round::start(FORGE_DEV.as_ref(), options).await?.run().await?;
    assert!(summary.breaches().is_empty(), "{summary}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_0_8_7_with_a_limit_on_runs() -> Result<()> {
    check(Options { slots: NonZeroUsize::new(16), ..short_round(Version::V087) }).await
}

#[tokio::test(flavor = "multi_thread")]
async fn the_promises_hold_on_0_8_8_with_no_limit() -> Result<()> {
    check(Options { seed: 2, ..short_round(Version::V088) }).await
}

#[tokio::test(flavor = "multi_thread")]
async fn a_broken_epoch_check_is_caught() -> Result<()> {
    let signs =
        [Finding::TwoLiveRuns, Finding::RanAfterEnd, Finding::NeedlessRun, Finding::EndedTwice];
    // A stale write has to win a race against its own process's learning that it was replaced.
    for seed in 0..5 {
        // The lost replies only space the others out, so that some replica is there to adopt.
        let faults =
            &[Fault::DatabaseLink(LinkFault::Stuck), Fault::LostStartReply, Fault::LostStartReply];
        let patience = Duration::from_secs(10);
        let options = Options { seed, callers: 40, faults, patience, ..short_round(Version::V088) };
        let round = Round::start(FORGE_DEV.as_ref(), options).await?;
        let mut database = PgConnection::connect(round.database_url()).await?;
        sqlx::raw_sql(BREAK_EPOCH_CHECK).execute(&mut database).await?;

        let summary = round.run().await?;
        if summary.breaches().iter().any(|breach| signs.contains(breach)) {
            return Ok(());
        }
    }
    bail!("no round noticed that stale writes were taken")
}

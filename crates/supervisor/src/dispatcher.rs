//! Claiming the jobs that this process can work on.

use std::sync::Arc;
use std::time::Duration;

use jobs_store::{Result, SEND_WINDOW};
use tokio::time::{Instant, timeout};

use crate::Supervisor;
use crate::bus::Hint;
use crate::supervisor::log_failure;
use crate::tenure::Tenure;

/// Slots cool down, allowances return and back-offs end with no event to announce it.
const BUSY_INTERVAL: Duration = Duration::from_millis(100);
const IDLE_INTERVAL: Duration = Duration::from_secs(1);
const RESTING_INTERVAL: Duration = Duration::from_secs(30);

pub(crate) async fn run(supervisor: Supervisor) {
    while let Some(tenure) = supervisor.tenure() {
        let pause = log_failure("claim jobs", pass(&supervisor, &tenure).await);
        let _ = timeout(pause.unwrap_or(IDLE_INTERVAL), supervisor.bus.work.notified()).await;
    }
}

/// Returns how long the next pass can wait.
async fn pass(supervisor: &Supervisor, tenure: &Arc<Tenure>) -> Result<Duration> {
    let serves = supervisor.catalog.served();
    let mut pause = if supervisor.is_at_rest() { RESTING_INTERVAL } else { IDLE_INTERVAL };

    for claim in supervisor.store.claim_unwatched(tenure.id, &serves).await? {
        supervisor.watch(tenure, claim, Instant::now());
        pause = Duration::ZERO;
    }

    for served in &supervisor.runtimes {
        // Counted from before the claim, so that it ends no later than the one in the database.
        let send_by = Instant::now() + SEND_WINDOW;
        let queue =
            supervisor.store.claim_queued(tenure.id, served.runtime.name(), &serves).await?;
        if queue.any_queued {
            pause = pause.min(BUSY_INTERVAL);
        }
        for claim in queue.claims {
            supervisor.watch(tenure, claim, send_by);
            pause = Duration::ZERO;
        }
        queue.interrupted_waits.into_iter().for_each(|job| supervisor.hint(Hint::Settled(job)));
    }
    Ok(pause)
}

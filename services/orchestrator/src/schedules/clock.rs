//! The orchestrator's own clock. It looks at the time each second, so that neither a sleeping
//! machine nor a change of its time makes it oversleep, and tends only the schedules that need it.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use jobs_store::SlotState;
use supervisor::log_failure;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep, timeout};

use super::{Entry, Schedules};

const TICK: Duration = Duration::from_secs(1);
/// Leaves connections for jobs and requests when many slots come at once.
const TENDED_AT_ONCE: usize = 6;
/// A schedule that takes longer is waiting for git or a runtime, and gives up its place.
const TURN: Duration = Duration::from_millis(250);
const MAX_RETRY_DELAY: Duration = Duration::from_secs(16);
const TOLERATED_SKEW: SignedDuration = SignedDuration::from_secs(1);

/// When a schedule next needs this replica.
#[derive(Default)]
pub(super) struct Pace {
    next_slot: Timestamp,
    /// After a spawn that was postponed: when to try again, and how long that wait is.
    retry: Option<(Instant, Duration)>,
}

pub(super) async fn run(schedules: Schedules) {
    let places = Arc::new(Semaphore::new(TENDED_AT_ONCE));
    let mut passes = JoinSet::new();
    loop {
        while passes.try_join_next().is_some() {}
        let loaded = schedules.loaded();
        if !loaded.entries.is_empty()
            && let Some(unsettled) = schedules.survey().await
        {
            let now = schedules.now();
            for (key, entry) in &loaded.entries {
                let Ok(mut pace) = Arc::clone(&entry.pace).try_lock_owned() else { continue };
                let may_retry = pace.retry.is_none_or(|(at, _)| at <= Instant::now());
                if pace.next_slot <= now || (may_retry && unsettled.contains(key)) {
                    let (schedules, entry, places) =
                        (schedules.clone(), entry.clone(), places.clone());
                    passes
                        .spawn(async move { schedules.keep_up(&entry, &mut pace, &places).await });
                }
            }
        }
        let into_second = schedules.now().subsec_nanosecond().unsigned_abs();
        sleep(TICK - Duration::from_nanos(into_second.into())).await;
    }
}

impl Schedules {
    /// Finds the work that ended jobs and killed replicas have left. It also sets the time by the
    /// database's, since a replica that ran ahead would use up everybody's slots.
    async fn survey(&self) -> Option<HashSet<String>> {
        let asked = Timestamp::now();
        let answer = self.supervisor.store().unsettled_schedules().await;
        let (theirs, keys) = log_failure("look for unsettled slots", answer)?;
        let skew = theirs.0.duration_since(theirs.0.max(asked).min(Timestamp::now()));
        *self.skew.lock() = if skew.abs() > TOLERATED_SKEW { skew } else { SignedDuration::ZERO };
        Some(keys.into_iter().collect())
    }

    async fn keep_up(&self, entry: &Entry, pace: &mut Pace, places: &Semaphore) {
        loop {
            let place = places.acquire().await;
            let mut pass = pin!(self.tend(entry, None, |_| {}));
            let quickly = timeout(TURN, &mut pass).await;
            drop(place);
            let tended = match quickly {
                Ok(tended) => tended,
                Err(_) => pass.await,
            };
            let record = match tended {
                Ok(record) => record,
                // An outage is logged once, by the supervisor.
                Err(_) if self.supervisor.readiness().is_err() => return,
                Err(error) => {
                    return tracing::warn!(schedule = entry.schedule.name, %error, "could not tend a schedule");
                }
            };

            let next_slot = entry.schedule.timetable.after(record.recorded_until.0);
            pace.next_slot = next_slot.unwrap_or(Timestamp::MAX);
            let is_postponed = record.slots.iter().any(|slot| slot.state == SlotState::Starting);
            let delay = pace.retry.map_or(TICK / 2, |(_, delay)| MAX_RETRY_DELAY.min(delay * 2));
            pace.retry = is_postponed.then(|| (Instant::now() + delay, delay));
            if pace.next_slot > self.now() {
                return;
            }
        }
    }
}

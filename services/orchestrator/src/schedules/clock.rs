//! The orchestrator's own clock. It sleeps until the next slot, or until a job or a file changes,
//! and tends only the schedules that need it.

use std::collections::HashSet;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use jobs_store::SlotState;
use supervisor::log_failure;
use tokio::sync::Semaphore;
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep_until, timeout};

use super::agenda::age;
use super::{Entry, Schedules};

const TICK: Duration = Duration::from_secs(1);
/// Bounds what a lost hint, a sleeping machine or a change of its time can delay.
const LONGEST_REST: Duration = Duration::from_secs(10);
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
    let (mut jobs, mut files) =
        (schedules.supervisor.subscribe_to_all(), schedules.loaded.subscribe());
    loop {
        while passes.try_join_next().is_some() {}
        jobs.mark_unchanged();
        files.mark_unchanged();
        let needed_at = schedules.start_passes(&mut passes, &places).await;

        let (now, instant) = (schedules.now(), Instant::now());
        let into_second = Duration::from_nanos(now.subsec_nanosecond().unsigned_abs().into());
        let wake = instant + age(now, needed_at.unwrap_or(Timestamp::MAX)).min(LONGEST_REST);
        sleep_until(instant + TICK - into_second).await;
        tokio::select! {
            () = sleep_until(wake) => {}
            _ = jobs.changed() => {}
            _ = files.changed() => {}
        }
    }
}

impl Schedules {
    /// Has each schedule tended that needs it. Gives the time at which one next will.
    async fn start_passes(
        &self,
        passes: &mut JoinSet<()>,
        places: &Arc<Semaphore>,
    ) -> Option<Timestamp> {
        let loaded = self.loaded();
        if loaded.entries.is_empty() {
            return None;
        }
        let Some(unsettled) = self.survey().await else { return Some(self.now()) };
        let now = self.now();
        let needs = loaded.entries.iter().map(|(key, entry)| {
            let Ok(mut pace) = Arc::clone(&entry.pace).try_lock_owned() else { return now };
            let (next_slot, is_unsettled) = (pace.next_slot, unsettled.contains(key));
            let may_retry = pace.retry.is_none_or(|(at, _)| at <= Instant::now());
            if next_slot <= now || (may_retry && is_unsettled) {
                let (schedules, entry, places) = (self.clone(), entry.clone(), places.clone());
                passes.spawn(async move { schedules.keep_up(&entry, &mut pace, &places).await });
            }
            if is_unsettled { now } else { next_slot }
        });
        needs.min()
    }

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

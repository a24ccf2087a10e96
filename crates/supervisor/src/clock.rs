//! The time that monitors are given: the wall clock as it stood at start-up, then steady.

use std::sync::LazyLock;
use std::time::Duration;

use jobs_store::Timestamp;
use monitor_core::Moment;
use tokio::time::Instant;

static ORIGIN: LazyLock<(Instant, Moment)> =
    LazyLock::new(|| (Instant::now(), Timestamp::now().into()));

pub(crate) fn now() -> Moment {
    let (instant, moment) = *ORIGIN;
    moment + instant.elapsed()
}

pub(crate) fn instant_of(moment: Moment) -> Instant {
    let (instant, origin) = *ORIGIN;
    instant + moment.since(origin)
}

/// Between one and two `period`s after `moment`, on a grid that the whole process shares, so that
/// work which is put off to it comes together.
pub(crate) fn next_beat(moment: Moment, period: Duration) -> Moment {
    let past_beat = u128::from(moment.unix_millis()) % period.as_millis();
    (moment + period * 2).before(Duration::from_millis(past_beat as u64))
}

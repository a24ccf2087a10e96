//! While no job is running anywhere, the loops that poll Postgres slow down until the next hint.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::Supervisor;

/// The pauses of one loop.
pub(crate) struct Pace<'a> {
    supervisor: &'a Supervisor,
    hints: watch::Receiver<()>,
}

impl Supervisor {
    pub(crate) fn pace(&self) -> Pace<'_> {
        Pace { supervisor: self, hints: self.subscribe_to_all() }
    }

    /// As of the last roll call.
    pub(crate) fn is_at_rest(&self) -> bool {
        self.at_rest.load(Ordering::Relaxed)
    }

    pub(crate) fn set_at_rest(&self, at_rest: bool) {
        if self.at_rest.swap(at_rest, Ordering::Relaxed) && !at_rest {
            self.bus.wake_loops();
        }
    }
}

impl Pace<'_> {
    /// Waits for `busy`, and at rest for up to `at_rest`. A hint that came during the loop's last
    /// pass counts, since that pass may have missed what it announces.
    pub(crate) async fn pause(&mut self, busy: Duration, at_rest: Duration) {
        sleep(busy).await;
        if self.supervisor.is_at_rest() {
            let _ = timeout(at_rest.saturating_sub(busy), self.hints.changed()).await;
        }
        self.hints.mark_unchanged();
    }
}

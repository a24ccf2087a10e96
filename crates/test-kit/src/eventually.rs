//! Waiting for a condition rather than for a time.

use std::time::{Duration, Instant};

use tokio::time::{sleep, timeout};

/// Far more than anything takes, even on a heavily loaded machine. Only a failure waits this long.
pub const PATIENCE: Duration = Duration::from_secs(90);

const FIRST_PAUSE: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// Runs `check` until it gives a value, and panics with `description` if it never does.
pub async fn eventually<T>(description: &str, mut check: impl AsyncFnMut() -> Option<T>) -> T {
    let found = timeout(PATIENCE, async {
        let mut pause = Pause::default();
        loop {
            match check().await {
                Some(found) => return found,
                None => pause.take().await,
            }
        }
    });
    found.await.unwrap_or_else(|_| panic!("waited {PATIENCE:?} in vain for: {description}"))
}

/// Runs `check` until it gives a value or patience ends. Unlike [`eventually`], whose async
/// closure hides that from the compiler, this can be awaited in a spawned task.
pub(crate) async fn poll<T>(mut check: impl FnMut() -> Option<T>) -> Option<T> {
    let started = Instant::now();
    let mut pause = Pause::default();
    loop {
        let found = check();
        if found.is_some() || started.elapsed() > PATIENCE {
            return found;
        }
        pause.take().await;
    }
}

/// The pause between checks: short at first, since most conditions hold almost at once.
#[derive(Default)]
pub(crate) struct Pause(Duration);

impl Pause {
    pub(crate) async fn take(&mut self) {
        self.0 = (self.0 * 2).clamp(FIRST_PAUSE, LONGEST_PAUSE);
        sleep(self.0).await;
    }
}

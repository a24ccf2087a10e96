//! Retention. Nothing is removed unless an operator asks, once or by a setting.

use std::fmt;
use std::str::FromStr;
use std::time::Duration;

use jiff::tz::TimeZone;
use jobs_store::{Cursor, Pruned, Store, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::time::{Instant, sleep};

/// How long one sweep goes on before it reports back.
const SWEEP: Duration = Duration::from_secs(10);
const MIN_INTERVAL: Duration = Duration::from_secs(1);
const MAX_INTERVAL: Duration = Duration::from_secs(3600);

/// A length of time such as `30d`, `12h` or `6 months`.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(try_from = "String", into = "String")]
pub struct Age(jiff::Span);

impl Age {
    fn cutoff(&self) -> Timestamp {
        let then = jiff::Timestamp::now().to_zoned_datetime(TimeZone::UTC).checked_sub(self.0);
        Timestamp(then.map(|then| then.timestamp()).unwrap_or_default().max(Default::default()))
    }
}

impl FromStr for Age {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_lowercase();
        // Six months read as six minutes would remove nearly everything.
        if text.strip_suffix('m').is_some_and(|count| count.trim().parse::<f64>().is_ok()) {
            return Err("`m` could be minutes or months, so write `min` or `mo`");
        }
        let span = text.parse::<jiff::Span>().ok().filter(|span| !span.is_negative());
        span.map(Self).ok_or("write a number with a unit, such as 30d, 12h or 6mo")
    }
}

impl fmt::Display for Age {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

impl TryFrom<String> for Age {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl From<Age> for String {
    fn from(age: Age) -> Self {
        age.to_string()
    }
}

/// Removes batch after batch, until none is left or its time is up.
pub(crate) async fn sweep(
    store: &Store,
    age: &Age,
    after: Option<Cursor>,
) -> jobs_store::Result<Pruned> {
    let (cutoff, until) = (age.cutoff(), Instant::now() + SWEEP);
    let mut total = Pruned { jobs: 0, next: after };
    loop {
        let batch = store.prune(cutoff, total.next.as_ref()).await?;
        total = Pruned { jobs: total.jobs + batch.jobs, ..batch };
        if total.next.is_none() || Instant::now() >= until {
            return Ok(total);
        }
    }
}

pub(crate) async fn run(store: Store, age: Age) {
    let mut after = None;
    loop {
        match sweep(&store, &age, after.take()).await {
            Ok(Pruned { jobs, next }) => {
                if jobs > 0 {
                    tracing::info!(jobs, "removed jobs that are past FORGE_RETENTION");
                }
                after = next;
            }
            Err(error) => tracing::warn!(%error, "could not remove old jobs"),
        }
        let kept_for = Timestamp::now().0.duration_since(age.cutoff().0).unsigned_abs();
        let pause =
            if after.is_some() { SWEEP } else { kept_for.clamp(MIN_INTERVAL, MAX_INTERVAL) };
        sleep(pause).await;
    }
}

//! Streams that tell a page when to fetch itself again. They carry nothing else, so a reader's
//! right to the page is checked anew for each update.

use std::convert::Infallible;
use std::time::Duration;

use axum::extract::{Path, State};
use axum::response::IntoResponse;
use axum::response::sse::{Event, Sse};
use futures::{StreamExt, stream};
use supervisor::Subscription;
use tokio::sync::watch;
use tokio::time::{sleep, timeout};

use crate::App;

/// Hints can be lost, notices and schedules send none, and "a minute ago" goes stale.
const LONGEST_QUIET: Duration = Duration::from_secs(3);
/// A stream ends after this many events, and a reader who is still admitted opens another.
const MAX_EVENTS: usize = 300;

enum Hints {
    AnyJob(watch::Receiver<()>),
    OneJob(Subscription),
}

pub(super) async fn everything(State(app): State<App>) -> impl IntoResponse {
    events(Hints::AnyJob(app.supervisor.subscribe_to_all()), app)
}

pub(super) async fn one_job(State(app): State<App>, Path(id): Path<String>) -> impl IntoResponse {
    events(Hints::OneJob(app.supervisor.subscribe(&id.as_str().into())), app)
}

impl Hints {
    /// Pauses first, so that a busy system costs each reader a bounded number of pages.
    async fn next(&mut self) {
        match self {
            Self::AnyJob(changes) => {
                sleep(Duration::from_secs(1)).await;
                // The supervisor, which holds the sender, outlives every stream.
                let _ = changes.changed().await;
            }
            Self::OneJob(subscription) => {
                sleep(Duration::from_millis(300)).await;
                subscription.changed().await;
            }
        }
    }
}

fn events(hints: Hints, app: App) -> impl IntoResponse {
    let changes = stream::unfold(hints, |mut hints| async {
        let _ = timeout(LONGEST_QUIET, hints.next()).await;
        Some(((), hints))
    });
    // The first event makes up for whatever happened before the stream was opened.
    let events = stream::iter([()]).chain(changes).take(MAX_EVENTS);
    let events = events.map(|()| Ok::<_, Infallible>(Event::default().data("changed")));
    ([("x-accel-buffering", "no")], Sse::new(events.take_until(app.stop.cancelled_owned())))
}

//! Taking one destination's deliveries from the store, and recording how each went.

use std::time::Duration;

use futures::{Stream, StreamExt, stream};
use jobs_store::{Content, Destination, JobEnd, Parcel};
use monitor_core::back_off;
use supervisor::todos::TodoItem;
use supervisor::{Supervisor, log_failure};
use tokio::time::{sleep, timeout};

/// Between two looks at the outbox, while anything happens.
const PAUSE: Duration = Duration::from_millis(400);
/// How soon a delivery is found that no hint has announced, such as a notice's.
const IDLE_POLL: Duration = Duration::from_secs(5);
/// Longer than a try takes. It is also how long a killed process's deliveries wait for another.
const LEASE: Duration = Duration::from_secs(15);
const IN_FLIGHT: usize = 64;
const BATCH: usize = 16;
const LONGEST_WAIT: Duration = Duration::from_secs(600);

/// An error is shown to operators, so it holds no address, which may hold a key.
pub(crate) type Outcome<T = ()> = Result<T, String>;

pub(crate) struct Courier {
    pub supervisor: Supervisor,
    pub destination: Destination,
}

impl Courier {
    /// Sends many at a time, so that one which hangs holds up no other.
    pub(crate) async fn send_each<Sent>(&self, send: impl Fn(Parcel) -> Sent)
    where
        Sent: Future<Output = Outcome>,
    {
        let parcels = self.batches(BATCH).flat_map(stream::iter);
        let deliver = |parcel: Parcel| {
            let (id, attempts) = (parcel.id.clone(), parcel.attempts);
            let sent = send(parcel);
            async move { self.record(&id, attempts, &sent.await).await }
        };
        parcels.for_each_concurrent(IN_FLIGHT, deliver).await;
    }

    /// Never ends, and never gives an empty batch.
    pub(crate) fn batches(&self, size: usize) -> impl Stream<Item = Vec<Parcel>> {
        stream::repeat(()).then(move |()| self.next_batch(size))
    }

    async fn next_batch(&self, size: usize) -> Vec<Parcel> {
        let (store, mut hints) = (self.supervisor.store(), self.supervisor.subscribe_to_all());
        loop {
            hints.mark_unchanged();
            let taken = store.take_parcels(self.destination, size, LEASE).await;
            if let Some(parcels) = log_failure("read the outbox", taken).filter(|it| !it.is_empty())
            {
                return parcels;
            }
            sleep(PAUSE).await;
            if !hints.has_changed().unwrap_or_default()
                && matches!(store.is_delivery_due(self.destination, LEASE).await, Ok(false))
            {
                let _ = timeout(IDLE_POLL, hints.changed()).await;
            }
        }
    }

    /// If this is lost, the delivery is tried again when its lease ends.
    pub(crate) async fn record(&self, id: &str, attempts: u32, outcome: &Outcome) {
        let store = self.supervisor.store();
        let recorded = match outcome {
            Ok(()) => store.remove_delivery(id).await.map(drop),
            Err(error) => {
                if attempts == 1 {
                    let destination = self.destination.setting();
                    tracing::warn!(
                        id,
                        destination,
                        error,
                        "a delivery failed, and will be tried again"
                    );
                }
                let wait = back_off(attempts.saturating_sub(1), LONGEST_WAIT, fastrand::f64());
                store.postpone_delivery(id, wait, error).await
            }
        };
        log_failure("record a delivery", recorded);
    }

    pub(crate) fn todo(&self, content: Outcome<Content>) -> Outcome<TodoItem> {
        match content? {
            Content::Todo(todo) => Ok(self.supervisor.show_todo(*todo)),
            Content::JobEnd(_) => Err(self.misaddressed()),
        }
    }

    pub(crate) fn job_end(&self, content: Outcome<Content>) -> Outcome<JobEnd> {
        match content? {
            Content::JobEnd(end) => Ok(*end),
            Content::Todo(_) => Err(self.misaddressed()),
        }
    }

    fn misaddressed(&self) -> String {
        format!("it is not of the kind that the {} takes", self.destination)
    }
}

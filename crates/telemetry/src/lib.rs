//! Metrics, and traces made from the journal. Neither ever delays or fails a job.

mod collectors;
mod export;
mod metrics;
mod names;
mod spans;

use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use supervisor::Supervisor;
use tokio_util::task::AbortOnDropHandle;

pub use self::collectors::{Collector, Collectors, Settings, SettingsError};
use self::metrics::Metrics;

const FLUSH_DEADLINE: Duration = Duration::from_secs(3);

pub struct Telemetry {
    metrics: Arc<Metrics>,
    exporter: Option<(tokio::sync::oneshot::Sender<()>, AbortOnDropHandle<()>)>,
}

impl Telemetry {
    pub fn start(supervisor: &Supervisor, collectors: Collectors) -> Self {
        let metrics = Arc::new(Metrics::observing(supervisor));
        let exporter = (!collectors.each.is_empty()).then(|| {
            let (stop, stopped) = tokio::sync::oneshot::channel();
            let export = export::run(supervisor, collectors, metrics.lost_traces(), stopped);
            (stop, AbortOnDropHandle::new(tokio::spawn(export)))
        });
        Self { metrics, exporter }
    }

    /// For `Server::metrics`.
    pub fn scraper(&self) -> impl Fn() -> BoxFuture<'static, String> + use<> {
        let metrics = Arc::clone(&self.metrics);
        move || Arc::clone(&metrics).scrape().boxed()
    }

    /// Gives the spans that are still to be sent a moment to go. It needs the store to be open.
    pub async fn flush(self) {
        if let Some((stop, exporter)) = self.exporter {
            drop(stop);
            // What is left after that is dropped with the task.
            let _ = tokio::time::timeout(FLUSH_DEADLINE, exporter).await;
        }
    }
}

//! Exporting each attempt's spans when it ends, and the job's own when that does.
//!
//! One process concludes an attempt, and the journal has all of it, whoever watched it before. So
//! each span is sent once and whole. The queue holds only ids; what does not fit is dropped.

use futures::future::join_all;
use jobs_store::{JobId, Result, ResultPage, Store};
use monitor_core::{Decision, Entry};
use opentelemetry_sdk::trace::SpanData;
use prometheus_client::metrics::counter::Counter;
use supervisor::{AttemptEnd, Observer, Supervisor};
use tokio::sync::{mpsc, oneshot};

use crate::Collectors;
use crate::spans::{CONTENT_CHARS, Content, Trace};

const MAX_QUEUED: usize = 4096;
const ATTEMPTS_PER_PASS: usize = 32;
/// With content, that is still under the 4 MB or so that collectors take.
const SPANS_PER_REQUEST: usize = 100;
/// Of a longer attempt, only the last steps are traced.
const MAX_STEPS: u32 = 10_000;

struct Ended {
    job: JobId,
    attempt: u32,
    last_entry: u32,
    is_last: bool,
}

struct Queue {
    ended: mpsc::Sender<Ended>,
    losses: Counter,
}

impl Observer for Queue {
    fn attempt_ended(&self, end: &AttemptEnd<'_>) {
        let ended = Ended {
            job: end.job.clone(),
            attempt: end.attempt,
            last_entry: end.journal_length,
            is_last: !matches!(end.decision, Decision::Again(_)),
        };
        if self.ended.try_send(ended).is_err() {
            self.losses.inc();
        }
    }
}

/// Observes from the call on. Once `stop` is dropped, it sends what is queued and ends.
pub(crate) fn run(
    supervisor: &Supervisor,
    collectors: Collectors,
    losses: Counter,
    mut stop: oneshot::Receiver<()>,
) -> impl Future<Output = ()> + use<> {
    let (ended, mut queue) = mpsc::channel(MAX_QUEUED);
    supervisor.add_observer(Queue { ended, losses: losses.clone() });
    let failing = vec![false; collectors.each.len()];
    let mut exporter = Exporter { store: supervisor.store().clone(), collectors, losses, failing };
    async move {
        loop {
            let mut pass = Vec::new();
            tokio::select! {
                biased;
                1.. = queue.recv_many(&mut pass, ATTEMPTS_PER_PASS) => exporter.export(pass).await,
                _ = &mut stop => return,
            }
        }
    }
}

struct Exporter {
    store: Store,
    collectors: Collectors,
    losses: Counter,
    /// For each collector, whether its last request failed, so that an outage is logged once.
    failing: Vec<bool>,
}

impl Exporter {
    async fn export(&mut self, pass: Vec<Ended>) {
        let mut spans = Vec::new();
        for ended in pass {
            match self.spans_of(&ended).await {
                Ok(Some(more)) => spans.extend(more),
                Ok(None) | Err(_) => _ = self.losses.inc(),
            }
            while spans.len() >= SPANS_PER_REQUEST {
                let request = spans.split_off(spans.len() - SPANS_PER_REQUEST);
                self.send(request).await;
            }
        }
        if !spans.is_empty() {
            self.send(spans).await;
        }
    }

    async fn send(&mut self, spans: Vec<SpanData>) {
        let collectors = &self.collectors.each;
        let results =
            join_all(collectors.iter().map(|collector| collector.export(spans.clone()))).await;
        for ((collector, result), was_failing) in
            collectors.iter().zip(results).zip(&mut self.failing)
        {
            if let (Err(error), false) = (&result, *was_failing) {
                tracing::warn!(
                    error,
                    "cannot export traces to {}; jobs are not affected",
                    collector.setting
                );
            }
            *was_failing = result.is_err();
            self.losses.inc_by(result.is_err().into());
        }
    }

    /// `None` if the job has been pruned.
    async fn spans_of(&self, ended: &Ended) -> Result<Option<Vec<SpanData>>> {
        let store = &self.store;
        let with_content = self.collectors.with_content;
        let page = ResultPage { offset: 0, length: if with_content { CONTENT_CHARS } else { 0 } };
        let Some(job) = store.job(&ended.job, page).await? else { return Ok(None) };
        let root = match job.ancestors.first() {
            Some(root) => store.job(root, ResultPage::NONE).await?,
            None => None,
        };
        let content = match with_content {
            true => store.job_request(&job.id).await?.map(|(task, _)| Content { task }),
            false => None,
        };

        let trace = Trace::new(&job, root.as_ref().unwrap_or(&job), content);
        let attempts = store.attempts(&job.id).await?;
        let attempt =
            attempts.iter().find(|attempt| attempt.number.unsigned_abs() == ended.attempt);
        let mut spans = match attempt {
            Some(attempt) => trace.attempt(attempt, &self.steps_of(ended).await?),
            None => Vec::new(),
        };
        spans.extend(ended.is_last.then(|| trace.job()));
        Ok(Some(spans))
    }

    async fn steps_of(&self, ended: &Ended) -> Result<Vec<Entry>> {
        let after = ended.last_entry.saturating_sub(MAX_STEPS);
        let mut steps = self.store.journal(&ended.job, after, ended.last_entry - after).await?;
        steps.retain(|entry| entry.attempt == ended.attempt);
        Ok(steps)
    }
}

//! Saving progress, one statement for however many jobs are due.

use std::collections::HashSet;

use jobs_store::Checkpoint;
use tokio::sync::{mpsc, oneshot};

use crate::Supervisor;
use crate::bus::Hint;
use crate::supervisor::log_failure;

const MAX_BATCH: usize = 256;

pub(crate) type Pending = (Checkpoint, oneshot::Sender<()>);

pub(crate) struct Checkpoints(mpsc::Sender<Pending>);

impl Checkpoints {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Pending>) {
        let (sender, receiver) = mpsc::channel(MAX_BATCH);
        (Self(sender), receiver)
    }

    /// Whether it was saved, which also proves that the job was still the caller's.
    pub(crate) async fn save(&self, checkpoint: Checkpoint) -> bool {
        let (saved, confirmation) = oneshot::channel();
        self.0.send((checkpoint, saved)).await.is_ok() && confirmation.await.is_ok()
    }
}

pub(crate) async fn run(supervisor: Supervisor, mut pending: mpsc::Receiver<Pending>) {
    loop {
        let mut batch = Vec::new();
        pending.recv_many(&mut batch, MAX_BATCH).await;
        let (checkpoints, confirmations): (Vec<_>, Vec<_>) = batch.into_iter().unzip();
        let saved =
            log_failure("save progress", supervisor.store.save_checkpoints(&checkpoints).await);
        let saved = saved.unwrap_or_default();

        let fences: HashSet<_> = saved.iter().map(|(fence, _)| fence).collect();
        for (checkpoint, confirmation) in checkpoints.into_iter().zip(confirmations) {
            if fences.contains(&checkpoint.fence) {
                // The watch may have been dropped meanwhile.
                let _ = confirmation.send(());
                supervisor.hint(Hint::Progress(checkpoint.fence.job));
            }
        }

        let spenders: Vec<_> =
            saved.into_iter().filter(|(_, spent)| *spent).map(|(fence, _)| fence.job).collect();
        if !spenders.is_empty() {
            log_failure("check budgets", supervisor.enforce_budgets(&spenders).await);
        }
    }
}

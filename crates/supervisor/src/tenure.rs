//! One registration of this process as a replica, and the jobs that it watches under it.
//! A process that was given up for dead drops its tenure whole, and registers anew.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};

use jobs_store::{Fence, JobId, ReplicaId};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio_util::task::TaskTracker;

pub(crate) struct Tenure {
    pub id: ReplicaId,
    /// `None` once the tenure has ended.
    watches: Mutex<Option<HashMap<JobId, Entry>>>,
}

struct Entry {
    epoch: i64,
    bell: Arc<Bell>,
    task: AbortHandle,
}

/// Tells a watch to read its mail.
#[derive(Default)]
pub(crate) struct Bell {
    pub rung: Notify,
    /// The signal count of the mail that the watch has read.
    pub signals_read: AtomicI64,
}

/// Takes a watch off the list however it ends.
struct Listed {
    tenure: Arc<Tenure>,
    fence: Fence,
}

impl Tenure {
    pub(crate) fn new(id: ReplicaId) -> Arc<Self> {
        Arc::new(Self { id, watches: Mutex::new(Some(HashMap::new())) })
    }

    pub(crate) fn launch(
        self: &Arc<Self>,
        tasks: &TaskTracker,
        fence: Fence,
        bell: Arc<Bell>,
        watch: impl Future<Output = ()> + Send + 'static,
    ) {
        let mut watches = self.watches.lock();
        let Some(watches) = watches.as_mut() else { return };
        let Fence { job, epoch } = fence.clone();
        let tenure = Arc::clone(self);
        let watch = Box::pin(watch);
        let task = tasks.spawn(async move {
            let _listed = Listed { tenure, fence };
            watch.await;
        });
        // A watch that this one replaces has lost its job, and leaves when it reads its mail.
        if let Some(old) = watches.insert(job, Entry { epoch, bell, task: task.abort_handle() }) {
            old.bell.rung.notify_one();
        }
    }

    pub(crate) fn ring(&self, job: &JobId) {
        if let Some(entry) = self.watches.lock().as_ref().and_then(|watches| watches.get(job)) {
            entry.bell.rung.notify_one();
        }
    }

    pub(crate) fn watches(&self, job: &JobId) -> bool {
        self.watches.lock().as_ref().is_some_and(|watches| watches.contains_key(job))
    }

    /// Compares the watches with what the database says that this replica holds. Rings those that
    /// have mail or have lost their job, and returns the jobs that have no watch.
    pub(crate) fn reconcile(&self, holdings: Vec<(Fence, i64)>) -> Vec<Fence> {
        let mut held: HashMap<_, _> = holdings
            .into_iter()
            .map(|(fence, signals)| (fence.job, (fence.epoch, signals)))
            .collect();
        for (job, entry) in self.watches.lock().iter().flatten() {
            let known = (entry.epoch, entry.bell.signals_read.load(Ordering::Relaxed));
            if held.get(job) != Some(&known) {
                entry.bell.rung.notify_one();
            }
            if held.get(job).is_some_and(|(epoch, _)| *epoch == entry.epoch) {
                held.remove(job);
            }
        }
        held.into_iter().map(|(job, (epoch, _))| Fence { job, epoch }).collect()
    }

    /// Stops watching. The runs go on.
    pub(crate) fn end(&self) {
        let watches = self.watches.lock().take();
        watches.iter().flat_map(HashMap::values).for_each(|entry| entry.task.abort());
    }
}

impl Drop for Listed {
    fn drop(&mut self) {
        if let Some(watches) = self.tenure.watches.lock().as_mut()
            && watches.get(&self.fence.job).is_some_and(|entry| entry.epoch == self.fence.epoch)
        {
            watches.remove(&self.fence.job);
        }
    }
}

//! The runs that this process is driving, through which they are steered and stopped.

use std::collections::HashMap;
use std::ops::Deref;
use std::sync::Arc;

use bot_client::Run;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

const MAX_WAITING_MESSAGES: usize = 64;

#[derive(Default, Clone)]
pub(crate) struct LiveRuns(Arc<Mutex<HashMap<Uuid, Arc<LiveRun>>>>);

pub(crate) struct LiveRun {
    epoch: i64,
    pub(crate) stop: CancellationToken,
    /// Ids and texts. They need no storing: the supervisor keeps a message until it has arrived.
    inbox: Mutex<Vec<(String, String)>>,
}

/// Keeps a run among the live ones.
pub(crate) struct Registration {
    runs: LiveRuns,
    id: Uuid,
    run: Arc<LiveRun>,
}

impl LiveRuns {
    /// Stops any loop that is driving `run` already, unless that one has a newer epoch.
    pub(crate) fn register(&self, run: &Run) -> Option<Registration> {
        let (id, epoch) = (run.response_id, run.epoch);
        let mut runs = self.0.lock();
        if runs.get(&id).is_some_and(|live| live.epoch > epoch) {
            return None;
        }
        let run =
            Arc::new(LiveRun { epoch, stop: CancellationToken::new(), inbox: Mutex::default() });
        if let Some(superseded) = runs.insert(id, run.clone()) {
            superseded.stop.cancel();
        }
        Some(Registration { runs: self.clone(), id, run })
    }

    pub(crate) fn get(&self, run: &Run) -> Option<Arc<LiveRun>> {
        self.0.lock().get(&run.response_id).filter(|live| live.epoch <= run.epoch).cloned()
    }
}

impl LiveRun {
    /// Queues a message, and says whether there was room.
    pub(crate) fn offer(&self, id: &str, text: String) -> bool {
        let mut inbox = self.inbox.lock();
        if inbox.iter().any(|(waiting, _)| waiting == id) {
            return true;
        }
        let has_room = inbox.len() < MAX_WAITING_MESSAGES;
        inbox.extend(has_room.then(|| (id.to_owned(), text)));
        has_room
    }

    pub(super) fn take_messages(&self) -> Vec<(String, String)> {
        std::mem::take(&mut self.inbox.lock())
    }
}

impl Deref for Registration {
    type Target = LiveRun;

    fn deref(&self) -> &LiveRun {
        &self.run
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let mut runs = self.runs.0.lock();
        if runs.get(&self.id).is_some_and(|live| Arc::ptr_eq(live, &self.run)) {
            runs.remove(&self.id);
        }
    }
}

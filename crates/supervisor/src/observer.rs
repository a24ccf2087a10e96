//! What the supervisor tells those who count and trace its work.

use jobs_store::JobId;
use monitor_core::{Decision, Entry};

use crate::Supervisor;

/// Called on a watch's own task, after the commit, so no method may block.
pub trait Observer: Send + Sync + 'static {
    fn attempt_ended(&self, end: &AttemptEnd<'_>);

    fn adopted(&self, _runtime: &str) {}
}

#[derive(Debug, Clone, Copy)]
pub struct AttemptEnd<'a> {
    pub job: &'a JobId,
    pub attempt: u32,
    pub runtime: &'a str,
    pub decision: &'a Decision,
    /// The entries that the conclusion wrote, which include all of the attempt's interventions.
    pub journal: &'a [Entry],
    pub journal_length: u32,
    pub input_tokens: u64,
    pub output_tokens: u64,
}

impl Supervisor {
    pub fn add_observer(&self, observer: impl Observer) {
        self.observers.write().push(Box::new(observer));
    }

    pub(crate) fn tell_observers(&self, tell: impl Fn(&dyn Observer)) {
        self.observers.read().iter().for_each(|observer| tell(observer.as_ref()));
    }
}

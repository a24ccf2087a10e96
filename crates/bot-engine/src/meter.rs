//! Counts the model calls that are made outside a run's own loop, as by a tool.

use std::sync::Arc;

use monitor_core::Usage;
use parking_lot::Mutex;

/// A clone is the same meter.
#[derive(Debug, Clone, Default)]
pub struct Meter(Arc<Mutex<Vec<(String, Usage)>>>);

impl Meter {
    pub fn charge(&self, model: &str, usage: Usage) {
        self.0.lock().push((model.to_owned(), usage));
    }

    pub fn total_tokens(&self) -> u64 {
        self.0.lock().iter().map(|(_, usage)| usage.total_tokens()).fold(0, u64::saturating_add)
    }

    /// Each call's model and usage. The meter is empty afterwards.
    pub(crate) fn take(&self) -> Vec<(String, Usage)> {
        std::mem::take(&mut *self.0.lock())
    }
}

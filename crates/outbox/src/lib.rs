//! Delivers what the store's outbox holds.

mod settings;

pub use settings::{InngestDev, InngestSettings};

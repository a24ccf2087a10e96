//! Sees jobs through: decides with the monitor, records in the store, and only then acts on a
//! runtime. Memory holds nothing that a restart would miss.
//!
//! [`Supervisor`] is the one implementation of spawn, check, abort, message and retry. Behind it
//! run a few loops, and one task for each attempt that this process watches.

mod bus;
mod caller;
mod catalog;
mod check;
mod checkpoints;
mod clock;
mod control;
mod dispatcher;
mod error;
mod fields;
mod link;
mod login;
mod message;
mod observer;
mod order;
mod presence;
mod report;
mod rest;
mod settings;
mod spawn;
mod spec;
mod spending;
mod supervisor;
mod tenure;
mod terms;
mod ties;
pub mod todos;
pub mod tools;
mod transcript;
mod upkeep;
mod view;
mod watch;

pub use bus::Subscription;
pub use caller::{Caller, Unnamed};
pub use catalog::{AgentListing, ListedAgent};
pub use check::Checked;
pub use error::{Error, Result};
pub use message::{Delivery, Words};
pub use observer::{AttemptEnd, Observer};
pub use order::{Order, OrderReply};
pub use report::Report;
pub use settings::{BotApiSettings, LibreChatSettings, Settings};
pub use spawn::{Mode, SpawnRequest, Spawned};
pub use spec::Spec;
pub use supervisor::{ServedRuntime, Supervisor, log_failure};
pub use terms::Terms;
pub use transcript::TranscriptMessage;
pub use view::{JobView, Reader, Receipt, ViewOptions};

//! The built-in runtime: bots defined in the repo, run on any OpenAI-compatible model.
//!
//! An [`Engine`] is a [`Runtime`](bot_client::Runtime). It stores each step of a run before it takes
//! the next, so any process can resume the run. It decides nothing about retries, and has no tools
//! but those that act on the conversation: the rest, [`tools`] among them, are handed to it.

mod bots;
mod conversation;
mod engine;
pub mod knowledge;
mod meter;
pub mod model;
mod run;
mod strategy;
mod text;
mod toolbelt;
pub mod tools;

pub use bots::{Bot, Bots, CapabilityManifest, GENERAL_REACT, ROUTER};
pub use engine::Engine;
pub use meter::Meter;
pub use model::{ModelSettings, Models};
pub use strategy::Strategy;
pub use toolbelt::ToolContext;

//! The built-in runtime, through a real orchestrator. Only the model is scripted.

mod bots;
mod chat;
mod confinement;
mod knowledge;
mod project;
pub(crate) mod rig;
mod routing;
mod runs;
mod tools;

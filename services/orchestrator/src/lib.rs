//! Runs agents on request and on a schedule, and shows people how that work is going.
//!
//! It is a thin layer over the supervisor: [`api`] holds the HTTP routes, and [`cli`] the commands,
//! most of which are clients of those routes.

pub mod api;
mod built_in;
pub mod chat;
pub mod cli;
mod doctor;
pub mod inngest;
mod retention;
pub mod schedules;
mod serve;
pub mod ui;

pub use cli::{Cli, run};
pub use serve::{App, Settings};

const NAME: &str = env!("CARGO_PKG_NAME");

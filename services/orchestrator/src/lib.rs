//! Runs agents on request and on a schedule, and shows people how that work is going.
//!
//! It is a thin layer over the supervisor: `api` holds the HTTP routes, and [`cli`] the commands,
//! most of which are clients of those routes.

mod api;
mod built_in;
mod chat;
pub mod cli;
mod doctor;
pub mod inngest;
mod retention;
mod schedules;
mod serve;
mod ui;

pub use cli::{Cli, run};
use serve::App;
pub use serve::Settings;
use service_kit::Threads;

pub const THREADS: Threads = Threads::OneForEachCore;
const NAME: &str = env!("CARGO_PKG_NAME");

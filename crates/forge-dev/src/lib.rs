//! What `cargo run` starts, and the checks that need several services. It is never deployed.
//!
//! The program links every service and runs itself again to be one, so a single build gives real
//! processes that can be killed: see [`ServiceName::command`].

pub mod chaos;

mod bench;
mod env_file;
mod job;
mod librechat_yaml;
mod live;
mod local;
mod logs;
mod services;
mod stack;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use service_kit::Threads;

pub use services::ServiceName;

const THREADS: Threads = Threads::OneForEachCore;

/// Runs Forge on this machine, with a Postgres of its own under .forge/.
///
/// With LIBRECHAT_URL, LIBRECHAT_EMAIL and LIBRECHAT_PASSWORD set, or FORGE_MODEL, it serves your
/// agents. With neither it gives a tour, on scripted ones. Settings are also read from .env.
///
/// The orchestrator listens on PORT, and the two MCP servers on the ports after it.
#[derive(Debug, Parser)]
#[command(name = "forge-dev", version, args_conflicts_with_subcommands = true)]
struct Arguments {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    local: local::Settings,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Run jobs while everything fails, and check Forge's promises
    Chaos(chaos::Settings),
    /// Test Forge against a real LibreChat
    Live(Box<live::Settings>),
    /// Measure the release build; see docs/performance.md
    Bench(bench::Settings),
    /// Be one of the services
    #[command(hide = true, disable_help_flag = true)]
    Service {
        name: ServiceName,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

pub fn main() -> ExitCode {
    // A service has the environment that it was given, and no more.
    let is_service = std::env::args_os().nth(1).is_some_and(|command| command == "service");
    if !is_service && let Err(error) = env_file::load() {
        eprintln!("error: {error}");
        return ExitCode::FAILURE;
    }
    let Arguments { command, local } = service_kit::parse_settings();
    match command {
        None => service_kit::run(THREADS, async |stop| local::run(local, stop).await),
        Some(Command::Live(settings)) => {
            service_kit::run(THREADS, async |stop| live::run(*settings, stop).await)
        }
        Some(Command::Bench(settings)) => {
            service_kit::run(THREADS, async |stop| bench::run(settings, stop).await)
        }
        Some(Command::Chaos(settings)) => {
            service_kit::run(THREADS, async |stop| chaos::run(settings, stop).await)
        }
        Some(Command::Service { name, arguments }) => name.run(arguments),
    }
}

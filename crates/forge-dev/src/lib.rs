//! What `cargo run` starts, and the checks that need several services. It is never deployed.
//!
//! The program links every service and runs itself again to be one, so a single build gives real
//! processes that can be killed: see [`ServiceName::command`].

mod services;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{Parser, Subcommand};

pub use services::ServiceName;

/// Runs Forge on this machine.
#[derive(Debug, Parser)]
#[command(name = "forge-dev", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,
}

#[derive(Debug, Subcommand)]
enum Command {
    /// Be one of the services
    #[command(hide = true, disable_help_flag = true)]
    Service {
        name: ServiceName,
        #[arg(trailing_var_arg = true, allow_hyphen_values = true)]
        arguments: Vec<OsString>,
    },
}

pub fn main() -> ExitCode {
    match service_kit::parse_settings::<Arguments>().command {
        Command::Service { name, arguments } => name.run(arguments),
    }
}

//! Forge's services, each as a process of this program.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;
use std::process::ExitCode;

use test_kit::{Service, ServiceCommand};

#[derive(Debug, Clone, Copy, PartialEq, Eq, clap::ValueEnum)]
pub enum ServiceName {
    Orchestrator,
    #[value(name = "forge-spawn-mcp")]
    Spawn,
    #[value(name = "forge-discovery-mcp")]
    Discovery,
}

impl ServiceName {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Orchestrator => "orchestrator",
            Self::Spawn => "forge-spawn-mcp",
            Self::Discovery => "forge-discovery-mcp",
        }
    }

    /// How to start this service. `forge_dev` is this crate's program:
    /// [`std::env::current_exe`] inside it, and `env!("CARGO_BIN_EXE_forge-dev")` in a test.
    pub fn command(self, forge_dev: impl Into<PathBuf>) -> ServiceCommand {
        Service::command(forge_dev).arg("service").arg(self.as_str())
    }

    /// Does what the service's own program does with `arguments`.
    pub(crate) fn run(self, arguments: Vec<OsString>) -> ExitCode {
        let arguments = [self.as_str().into()].into_iter().chain(arguments);
        match self {
            Self::Orchestrator => {
                service_kit::main_with(arguments, orchestrator::THREADS, orchestrator::run)
            }
            Self::Spawn => {
                service_kit::main_with(arguments, forge_spawn_mcp::THREADS, forge_spawn_mcp::run)
            }
            Self::Discovery => service_kit::main_with(
                arguments,
                forge_discovery_mcp::THREADS,
                forge_discovery_mcp::run,
            ),
        }
    }
}

impl fmt::Display for ServiceName {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(self.as_str())
    }
}

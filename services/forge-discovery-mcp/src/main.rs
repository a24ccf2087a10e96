//! The `forge-discovery-mcp` program.

fn main() -> std::process::ExitCode {
    service_kit::main(forge_discovery_mcp::THREADS, forge_discovery_mcp::run)
}

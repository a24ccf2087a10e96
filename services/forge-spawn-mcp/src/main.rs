fn main() -> std::process::ExitCode {
    service_kit::main(forge_spawn_mcp::THREADS, forge_spawn_mcp::run)
}

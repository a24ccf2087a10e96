fn main() -> std::process::ExitCode {
    service_kit::main(orchestrator::THREADS, orchestrator::run)
}

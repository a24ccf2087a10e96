//! The `forge-dev` program.

fn main() -> std::process::ExitCode {
    forge_dev::main()
}

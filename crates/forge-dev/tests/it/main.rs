//! Tests of the `forge-dev` program, and of several services together.

mod architecture;
mod chaos;
mod local;
mod services;
mod settings;

const FORGE_DEV: &str = env!("CARGO_BIN_EXE_forge-dev");

//! Tests of the `forge-dev` program, and of several services together.

#![allow(clippy::unwrap_used, reason = "a failed unwrap is a failed test")]

mod architecture;
mod chaos;
mod local;
mod services;
mod settings;

const FORGE_DEV: &str = env!("CARGO_BIN_EXE_forge-dev");

//! The service as its users meet it: real processes, sockets and Postgres, and scripted agents.

#![allow(clippy::unwrap_used)]

mod access;
mod admission;
mod agents;
mod budgets;
mod contracts;
mod harness;
mod input;
mod messages;
mod outages;
mod spawning;
mod takeover;
mod telemetry;
mod todos;
mod trees;
mod verdicts;

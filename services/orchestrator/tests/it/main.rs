//! The orchestrator as its users meet it: the real binary, on Postgres, with scripted agents.

#![allow(clippy::unwrap_used, reason = "a test's helpers fail by panicking")]

mod bot_api;
mod built_in;
mod cli;
mod contract;
mod doctor;
mod harness;
mod inngest;
mod jobs;
mod outbox;
mod retention;
mod schedules;
mod service;
mod todos;
mod ui;

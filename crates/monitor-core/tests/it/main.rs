//! The monitor on a made-up clock.

#![allow(clippy::unwrap_used)]

mod clocks;
mod contract;
mod job;
mod loops;
mod mail;
mod properties;
mod stored;
mod table;

//! The built-in runtime on real Postgres and real sockets, with a scripted model.

#![allow(clippy::unwrap_used)]

mod bot_tools;
mod bots;
mod compaction;
mod hand_off;
mod model_client;
mod rig;
mod runs;
mod strategies;
mod supervised;
mod tools;

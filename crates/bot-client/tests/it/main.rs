//! The LibreChat back end over real sockets: against recordings, and against the scripted server.

#![allow(clippy::unwrap_used)]

mod clearance;
mod fuzz;
mod harness;
mod interaction;
mod login;
mod odd_replies;
mod recordings;
mod scripted;
mod streams;
mod traps;

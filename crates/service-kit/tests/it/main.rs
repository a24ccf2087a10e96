//! A service built on the kit, run as a real process.

mod guard;
mod life;
mod sample;

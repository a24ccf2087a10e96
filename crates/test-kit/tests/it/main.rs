//! The test kit, used as tests use it.

mod ports;
mod postgres;
mod proxy;

//! The test kit, used as tests use it.

mod postgres;
mod proxy;

//! A private Postgres, a scripted LibreChat and a scripted model.

pub mod model;

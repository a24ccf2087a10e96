//! All of Forge's SQL.

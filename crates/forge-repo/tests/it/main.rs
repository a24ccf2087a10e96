//! The repo on real folders and real git remotes.

#![allow(clippy::unwrap_used)]

mod changes;
mod fixture;
mod freshness;
mod fuzz;
mod git;
mod includes;
mod layout;
mod search;
mod tools;

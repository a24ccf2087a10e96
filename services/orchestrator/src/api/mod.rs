//! The HTTP API. Each resource is a module with a `routes` function.

mod agents;
mod chat;
mod extract;
mod openapi;
mod problem;
mod schedules;
mod todos;

pub use extract::{Body, Path, Query};
pub use openapi::{Api, Created, Describe, Operation};
pub use problem::{Problem, Result};

pub(crate) fn routes() -> Api {
    let mut api = Api::default();
    agents::routes(&mut api);
    chat::routes(&mut api);
    schedules::routes(&mut api);
    todos::routes(&mut api);
    api
}

//! The HTTP API. Each resource is a module with a `routes` function.

mod agents;
mod chat;
mod events;
mod extract;
mod jobs;
mod openapi;
mod problem;
mod run;
mod schedules;
mod todos;

pub use extract::{Body, Path, Query};
pub use openapi::{Api, Created, Describe, Operation};
pub use problem::{Problem, Result};

pub(crate) fn routes() -> Api {
    let mut api = Api::default();
    run::routes(&mut api);
    jobs::routes(&mut api);
    agents::routes(&mut api);
    chat::routes(&mut api);
    schedules::routes(&mut api);
    todos::routes(&mut api);
    api
}

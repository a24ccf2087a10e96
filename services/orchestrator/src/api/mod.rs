//! The HTTP API. Each resource is a module with a `routes` function.

mod agents;
mod chat;
mod events;
mod extract;
mod jobs;
mod knowledge;
mod openapi;
mod problem;
mod routing;
mod run;
mod schedules;
mod todos;

use axum::Router;
use axum::routing::get;
use extract::{Body, Path, Query};
use openapi::{Api, Describe, Operation};
pub(crate) use problem::Problem;
use problem::Result;

use crate::App;
use crate::ui::access::key_or_session;

pub(crate) fn routes() -> Api {
    let mut api = Api::default();
    run::routes(&mut api);
    jobs::routes(&mut api);
    agents::routes(&mut api);
    chat::routes(&mut api);
    knowledge::routes(&mut api);
    routing::routes(&mut api);
    schedules::routes(&mut api);
    todos::routes(&mut api);
    api
}

/// These admit whom they should by themselves, since a browser's WebSocket cannot send a key.
pub(crate) fn sockets(app: &App) -> Router {
    let routes = Router::new().route("/ws/agent", get(routing::socket));
    key_or_session(routes, app).with_state(app.clone())
}

//! The dashboard at `/ui`.
//!
//! Each page is rendered whole on the server, from Postgres, so it shows the jobs of every service
//! and replica. Each action is a form. The script only fetches a page again when `live` says so,
//! and merges it into the one on the screen.

pub(crate) mod access;
mod assets;
mod bots;
mod charts;
mod chat;
mod home;
mod job;
mod jobs;
mod layout;
mod live;
mod markdown;
mod projects;
mod reply;
mod schedules;
mod session;
mod sign_in;
mod todos;
mod widgets;
mod words;

use axum::Router;
use axum::http::HeaderValue;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::middleware::{from_fn_with_state, map_response};
use axum::response::{Redirect, Response};
use axum::routing::{any, get};

use crate::App;

const CONTENT_POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; \
    img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

/// These admit whom they should by themselves, so they go outside the API's guard.
pub(crate) fn routes(app: &App) -> Router {
    let for_operators = Router::new()
        .route("/ui", get(home::page))
        .route("/ui/events", get(live::everything))
        .route("/ui/jobs", get(jobs::page))
        .route("/ui/projects", get(projects::page))
        .merge(job::actions::routes())
        .merge(todos::routes())
        .merge(schedules::routes())
        .merge(bots::routes())
        .merge(chat::routes())
        .route("/ui/{*unknown}", any(reply::no_such_page))
        .route_layer(from_fn_with_state(app.clone(), sign_in::require));
    let to_home = get(async || Redirect::to("/ui"));

    Router::new()
        .merge(for_operators)
        .merge(job::routes(app))
        .merge(sign_in::routes())
        .merge(assets::routes())
        .route("/", to_home.clone())
        .route("/ui/", to_home)
        .route_layer(from_fn_with_state(app.clone(), access::refuse_cross_site))
        .route_layer(map_response(protect))
        .with_state(app.clone())
}

async fn protect(mut response: Response) -> Response {
    let defaults = [
        (CONTENT_SECURITY_POLICY, CONTENT_POLICY),
        // With `no-referrer`, browsers would send our own forms with `Origin: null`.
        (REFERRER_POLICY, "same-origin"),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    for (name, value) in defaults {
        response.headers_mut().entry(name).or_insert(HeaderValue::from_static(value));
    }
    response
}

//! Signing in with the key, and out again.

use axum::extract::{Query, Request, State};
use axum::http::header::{SET_COOKIE, WWW_AUTHENTICATE};
use axum::http::{HeaderMap, Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Form, Router};
use maud::html;
use serde::Deserialize;

use super::reply::{Refusal, own_page};
use super::widgets::href;
use super::{access, layout, session};
use crate::App;

const PATH: &str = "/ui/sign-in";

#[derive(Default, Deserialize)]
#[serde(default)]
struct SignIn {
    key: String,
    /// The page that was asked for.
    next: String,
}

pub(super) fn routes() -> Router<App> {
    Router::new().route(PATH, get(page).post(sign_in)).route("/ui/sign-out", post(sign_out))
}

pub(super) async fn require(State(app): State<App>, request: Request, next: Next) -> Response {
    if access::is_admitted(&app, request.headers()) {
        return next.run(request).await;
    }
    turn_away(&request)
}

pub(super) fn turn_away(request: &Request) -> Response {
    if request.method() != Method::GET {
        let cure = "You are signed out, so nothing was done. Sign in and try again.";
        return Refusal::new(StatusCode::UNAUTHORIZED, cure).into_response();
    }
    let next = request.uri().path_and_query().map_or("", |asked| asked.as_str());
    Redirect::to(&href(PATH, [("next", next)])).into_response()
}

async fn page(State(app): State<App>, headers: HeaderMap, Query(asked): Query<SignIn>) -> Response {
    if access::is_admitted(&app, &headers) {
        return onward(&asked).into_response();
    }
    form(&asked.next, false)
}

async fn sign_in(State(app): State<App>, headers: HeaderMap, Form(sent): Form<SignIn>) -> Response {
    let key = sent.key.trim();
    if app.keys.is_some_and(|keys| !keys.admits(key)) {
        let challenge = [(WWW_AUTHENTICATE, "Bearer")];
        return (StatusCode::UNAUTHORIZED, challenge, form(&sent.next, true)).into_response();
    }
    ([(SET_COOKIE, session::open(key, &headers))], onward(&sent)).into_response()
}

async fn sign_out(headers: HeaderMap) -> impl IntoResponse {
    ([(SET_COOKIE, session::close(&headers))], Redirect::to(PATH))
}

fn onward(sign_in: &SignIn) -> Redirect {
    Redirect::to(own_page(&sign_in.next).unwrap_or("/ui"))
}

fn form(next: &str, was_wrong: bool) -> Response {
    let content = html! {
        p.muted { "Use one of the keys in this orchestrator’s " code { "FORGE_API_KEY" } "." }
        form.stack method="post" action=(PATH) {
            input type="hidden" name="next" value=(next);
            label {
                "Key"
                input #key type="password" name="key" required autofocus
                    autocomplete="current-password" aria-invalid=(was_wrong);
            }
            @if was_wrong {
                p.error role="alert" { "That is not one of the keys. Check it and try again." }
            }
            button.primary { "Sign in" }
        }
    };
    layout::lone_card("Sign in", &content)
}

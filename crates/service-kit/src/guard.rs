//! Who may reach a service.
//!
//! With a key set, the key decides and any `Host` is accepted, so Railway and compose names need
//! no setting. Without one, the service is on loopback, and the danger is a web page in the
//! user's browser: only loopback hosts and origins are accepted.

use std::net::IpAddr;

use axum::Json;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, CONTENT_TYPE, HOST, ORIGIN, WWW_AUTHENTICATE};
use axum::http::{HeaderValue, StatusCode, Uri};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use serde_json::json;

use crate::ApiKeys;

/// The answer to a refused request: an RFC 9457 problem whose `detail` is `message`.
pub fn refusal(status: StatusCode, message: &str) -> Response {
    let problem =
        json!({ "title": status.canonical_reason(), "status": status.as_u16(), "detail": message });
    (status, [(CONTENT_TYPE, "application/problem+json")], Json(problem)).into_response()
}

pub(crate) async fn require_key(
    State(keys): State<ApiKeys>,
    mut request: Request,
    next: Next,
) -> Response {
    let key = request.headers_mut().get_mut(AUTHORIZATION).and_then(|header| {
        // Libraries print whole requests when they log at debug level.
        header.set_sensitive(true);
        bearer_token(header)
    });
    let message = match key {
        Some(key) if keys.admits(key) => return next.run(request).await,
        Some(key) if key.contains("${") => {
            "The key is an unexpanded `${…}` placeholder. Set that variable in the client's \
             environment to this service's FORGE_API_KEY, and restart the client."
        }
        Some(_) => "The key is wrong. Send one of the keys in this service's FORGE_API_KEY.",
        None => {
            "No key was sent. Send the header `Authorization: Bearer <key>` with this service's \
             FORGE_API_KEY."
        }
    };
    ([(WWW_AUTHENTICATE, "Bearer")], refusal(StatusCode::UNAUTHORIZED, message)).into_response()
}

/// The key in an `Authorization` header.
pub fn bearer_token(header: &HeaderValue) -> Option<&str> {
    let (scheme, token) = header.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then(|| token.trim())
}

pub(crate) async fn require_loopback(request: Request, next: Next) -> Response {
    let headers = request.headers();
    let message = if !headers.get(HOST).is_some_and(names_loopback) {
        "This service has no key, so it answers only as localhost or 127.0.0.1. \
         Set FORGE_API_KEY to reach it by another name."
    } else if !headers.get(ORIGIN).is_none_or(names_loopback) {
        "This service has no key, so it answers only pages on localhost or 127.0.0.1. \
         Set FORGE_API_KEY to call it from another origin."
    } else {
        return next.run(request).await;
    };
    refusal(StatusCode::FORBIDDEN, message)
}

/// Reads a `Host` as well as an `Origin`: a bare authority is a URI too.
fn names_loopback(header: &HeaderValue) -> bool {
    let uri = Uri::try_from(header.as_bytes()).ok();
    uri.as_ref().and_then(Uri::host).and_then(host_address).is_some_and(is_loopback)
}

/// The address that `host` stands for without a look-up.
pub(crate) fn host_address(host: &str) -> Option<IpAddr> {
    if host.eq_ignore_ascii_case("localhost") {
        return Some([127, 0, 0, 1].into());
    }
    host.trim_matches(['[', ']']).parse().ok()
}

pub(crate) fn is_loopback(address: IpAddr) -> bool {
    address.to_canonical().is_loopback()
}

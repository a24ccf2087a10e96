//! Who may use the routes that browsers reach: the holder of a key, or of a session's cookie.
//!
//! A browser adds the cookie to requests that other sites cause, so whatever acts must also come
//! from one of Forge's own pages.

use axum::Router;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, UPGRADE};
use axum::http::{HeaderMap, StatusCode};
use axum::middleware::{Next, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use service_kit::bearer_token;
use url::Url;

use super::session;
use crate::App;
use crate::api::Problem;

/// Admits to `routes`, such as a WebSocket's, a bearer of the key or a signed-in browser on one of
/// Forge's own pages. Serve the result as keyless routes.
pub(crate) fn key_or_session(routes: Router<App>, app: &App) -> Router<App> {
    routes
        .route_layer(from_fn_with_state(app.clone(), require_admission))
        .route_layer(from_fn_with_state(app.clone(), refuse_cross_site))
}

/// Where no key is set, the server has let in nobody but loopback.
pub(super) fn is_admitted(app: &App, headers: &HeaderMap) -> bool {
    app.keys.as_ref().is_none_or(|keys| bears_key(app, headers) || session::is_open(keys, headers))
}

fn bears_key(app: &App, headers: &HeaderMap) -> bool {
    let key = headers.get(AUTHORIZATION).and_then(bearer_token);
    app.keys.as_ref().zip(key).is_some_and(|(keys, key)| keys.admits(key))
}

async fn require_admission(State(app): State<App>, request: Request, next: Next) -> Response {
    if is_admitted(&app, request.headers()) {
        return next.run(request).await;
    }
    let cure = "Sign in at /ui, or send the header `Authorization: Bearer <key>` with this \
        service's FORGE_API_KEY.";
    Problem::new(StatusCode::UNAUTHORIZED, cure).into_response()
}

pub(super) async fn refuse_cross_site(
    State(app): State<App>,
    request: Request,
    next: Next,
) -> Response {
    let headers = request.headers();
    let only_reads = request.method().is_safe() && !headers.contains_key(UPGRADE);
    if only_reads
        || is_same_origin(headers, app.supervisor.public_url())
        || bears_key(&app, headers)
    {
        return next.run(request).await;
    }
    let cure = "Another site's page sent this request, so nothing was done. If it was Forge's own \
        page behind a proxy, set FORGE_PUBLIC_URL to the address in your browser.";
    Problem::new(StatusCode::FORBIDDEN, cure).into_response()
}

fn is_same_origin(headers: &HeaderMap, public_url: Option<&Url>) -> bool {
    if let Some(site) = headers.get("sec-fetch-site") {
        return site == "same-origin" || site == "none";
    }
    // Browsers omit that header over plain HTTP and on WebSockets, but not this one.
    let Some(origin) = headers.get(ORIGIN) else { return true };
    let origin = origin.to_str().unwrap_or_default();
    let authority = origin.split_once("://").map(|(_, authority)| authority);
    headers.get(HOST).zip(authority).is_some_and(|(host, authority)| host == authority)
        || public_url.is_some_and(|url| url.origin().ascii_serialization() == origin)
}

#[cfg(test)]
mod tests {
    use axum::http::HeaderValue;

    use super::*;

    #[test]
    fn only_forges_own_pages_and_programs_are_of_the_same_origin() {
        let public_url = Url::parse("https://forge.test").ok();
        let cases = [
            (None, None, true),
            (Some("same-origin"), Some("https://proxy.test"), true),
            (Some("same-site"), Some("http://inner:3000"), false),
            (Some("cross-site"), None, false),
            (None, Some("http://inner:8080"), true),
            (None, Some("https://forge.test"), true),
            (None, Some("http://forge.test"), false),
            (None, Some("http://inner:3000"), false),
            (None, Some("null"), false),
        ];
        for (site, origin, expected) in cases {
            let mut headers = HeaderMap::new();
            let given =
                [("host", Some("inner:8080")), ("sec-fetch-site", site), ("origin", origin)];
            for (name, value) in given {
                value.map(|value| headers.insert(name, HeaderValue::from_static(value)));
            }
            assert_eq!(is_same_origin(&headers, public_url.as_ref()), expected, "{headers:?}");
        }
    }
}

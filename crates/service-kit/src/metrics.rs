//! `/metrics`: the requests that every service counts, and whatever the service adds.

use std::pin::Pin;
use std::sync::Arc;

use axum::extract::{MatchedPath, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::encoding::{EncodeLabelSet, text};
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::registry::Registry;

type Scrape = dyn Fn() -> Pin<Box<dyn Future<Output = String> + Send>> + Send + Sync;

pub(crate) struct Metrics {
    registry: Registry,
    requests: Family<Labels, Counter>,
    pub(crate) scrape: Option<Box<Scrape>>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, EncodeLabelSet)]
struct Labels {
    /// The route's pattern, never the path that was asked for, of which there is no end.
    route: String,
    status: u16,
}

impl Metrics {
    pub(crate) fn new() -> Self {
        let (mut registry, requests) = (Registry::with_prefix("forge"), Family::default());
        registry.register("http_requests", "Requests answered", requests.clone());
        Self { registry, requests, scrape: None }
    }
}

pub(crate) async fn count(
    State(metrics): State<Arc<Metrics>>,
    request: Request,
    next: Next,
) -> Response {
    let route = request.extensions().get().map_or("none", MatchedPath::as_str).to_owned();
    let response = next.run(request).await;
    metrics.requests.get_or_create(&Labels { route, status: response.status().as_u16() }).inc();
    response
}

pub(crate) async fn serve(State(metrics): State<Arc<Metrics>>) -> Response {
    let mut body = match &metrics.scrape {
        Some(scrape) => scrape().await,
        None => String::new(),
    };
    text::encode(&mut body, &metrics.registry).expect("a String takes any text");
    ([(CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], body)
        .into_response()
}

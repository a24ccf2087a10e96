//! The HTTP server: a service's routes behind the guard, with health checks beside them.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use axum::middleware::{from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, get};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tower_http::catch_panic::CatchPanicLayer;

use crate::guard::{refusal, require_key, require_loopback};
use crate::logs::ADDRESS_TARGET;
use crate::metrics::{self, Metrics};
use crate::{ApiKeys, ListenError, ListenSettings};

const READINESS_DEADLINE: Duration = Duration::from_secs(3);
/// How long open requests may go on once the service is told to stop.
const DRAIN_DEADLINE: Duration = Duration::from_secs(5);

/// A bound socket that is not yet served. Bind first, so that a bad setting stops start-up
/// before anything slow begins.
pub struct Server {
    listener: TcpListener,
    address: SocketAddr,
    keys: Option<ApiKeys>,
    ready: MethodRouter,
    keyless: Router,
    metrics: Metrics,
}

impl Server {
    /// Listens, and logs the bound address. Call it inside the Tokio runtime.
    pub fn bind(settings: &ListenSettings) -> Result<Self, ListenError> {
        let (listener, address) = settings.listen()?;
        tracing::info!(target: ADDRESS_TARGET, %address, "listening");
        let ready = get(async || readiness_answer(Ok(())));
        Ok(Self {
            listener,
            address,
            keys: settings.api_key.clone(),
            ready,
            keyless: Router::new(),
            metrics: Metrics::new(),
        })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Lets `check` answer `/ready`. Anyone can read its reason, so that must hold no secret.
    pub fn readiness<Check>(mut self, check: impl Fn() -> Check + Send + Sync + 'static) -> Self
    where
        Check: Future<Output = Result<(), String>> + Send + 'static,
    {
        let check = Arc::new(check);
        self.ready = get(move || async move {
            let outcome = timeout(READINESS_DEADLINE, check()).await;
            readiness_answer(outcome.unwrap_or_else(|_| Err("the check timed out".to_owned())))
        });
        self
    }

    /// Adds to `/metrics` the OpenMetrics text that `scrape` gives, which has no `# EOF` line.
    pub fn metrics<Scrape>(mut self, scrape: impl Fn() -> Scrape + Send + Sync + 'static) -> Self
    where
        Scrape: Future<Output = String> + Send + 'static,
    {
        self.metrics.scrape = Some(Box::new(move || Box::pin(scrape())));
        self
    }

    /// Adds routes that decide for themselves whom to admit, such as a sign-in page or a signed
    /// webhook. Where no key is set, they too answer only loopback hosts and origins.
    pub fn keyless_routes(mut self, routes: Router) -> Self {
        self.keyless = self.keyless.merge(routes);
        self
    }

    /// Serves `routes` behind the guard until `stop`, then lets open requests finish briefly.
    pub async fn serve(self, routes: Router, stop: CancellationToken) -> io::Result<()> {
        let metrics = Arc::new(self.metrics);
        let routes = routes.route("/metrics", get(metrics::serve).with_state(Arc::clone(&metrics)));
        let routes = match self.keys {
            Some(keys) => self.keyless.merge(routes.layer(from_fn_with_state(keys, require_key))),
            None => self.keyless.merge(routes).layer(from_fn(require_loopback)),
        };
        let app = routes
            .layer(from_fn_with_state(metrics, metrics::count))
            .route("/health", get(async || Json(json!({ "status": "ok" }))))
            .route("/ready", self.ready)
            .layer(CatchPanicLayer::custom(|_| {
                let message = "The service failed on a fault of its own. Its log has the cause.";
                refusal(StatusCode::INTERNAL_SERVER_ERROR, message)
            }));
        // This fails only on a connection that is already gone.
        let listener = self.listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let serving = axum::serve(listener, app.into_make_service())
            .with_graceful_shutdown(stop.clone().cancelled_owned());
        let overdue = async {
            stop.cancelled().await;
            sleep(DRAIN_DEADLINE).await;
        };
        tokio::select! {
            served = serving => served,
            () = overdue => {
                tracing::info!("leaving requests that are still open");
                Ok(())
            }
        }
    }
}

fn readiness_answer(outcome: Result<(), String>) -> Response {
    match outcome {
        Ok(()) => Json(json!({ "status": "ready" })).into_response(),
        Err(reason) => {
            let body = Json(json!({ "status": "not ready", "reason": reason }));
            (StatusCode::SERVICE_UNAVAILABLE, body).into_response()
        }
    }
}

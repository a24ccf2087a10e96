//! A receiver for `FORGE_WEBHOOK_URL`, which keeps what it is sent.

use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use parking_lot::Mutex;
use test_kit::LocalServer;

pub(super) struct Webhook {
    server: LocalServer,
    bodies: Arc<Mutex<Vec<String>>>,
}

impl Webhook {
    pub(super) async fn start() -> std::io::Result<Self> {
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let kept = bodies.clone();
        let routes =
            Router::new().route("/", post(async move |body: String| kept.lock().push(body)));
        Ok(Self { server: LocalServer::start(routes).await?, bodies })
    }

    pub(super) fn url(&self) -> &str {
        self.server.url()
    }

    pub(super) fn was_told(&self, text: &str) -> bool {
        self.bodies.lock().iter().any(|body| body.contains(text))
    }
}

//! A receiver for `FORGE_WEBHOOK_URL`, which keeps what it is sent.

use std::net::Ipv4Addr;
use std::sync::Arc;

use axum::Router;
use axum::routing::post;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

pub(super) struct Webhook {
    url: String,
    bodies: Arc<Mutex<Vec<String>>>,
    _serving: AbortOnDropHandle<std::io::Result<()>>,
}

impl Webhook {
    pub(super) async fn start() -> std::io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}/", listener.local_addr()?);
        let bodies = Arc::new(Mutex::new(Vec::new()));
        let kept = bodies.clone();
        let routes =
            Router::new().route("/", post(async move |body: String| kept.lock().push(body)));
        let serving = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, bodies, _serving: AbortOnDropHandle::new(serving) })
    }

    pub(super) fn url(&self) -> &str {
        &self.url
    }

    pub(super) fn was_told(&self, text: &str) -> bool {
        self.bodies.lock().iter().any(|body| body.contains(text))
    }
}

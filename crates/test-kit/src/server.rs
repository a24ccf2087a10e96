//! Routes of a test's own, served on loopback.

use std::io;
use std::net::Ipv4Addr;

use axum::Router;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

/// It takes connections until it is dropped.
pub struct LocalServer {
    url: String,
    _serving: AbortOnDropHandle<io::Result<()>>,
}

impl LocalServer {
    pub async fn start(routes: Router) -> io::Result<Self> {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
        let url = format!("http://{}", listener.local_addr()?);
        let serving = tokio::spawn(axum::serve(listener, routes).into_future());
        Ok(Self { url, _serving: AbortOnDropHandle::new(serving) })
    }

    /// With no slash at its end.
    pub fn url(&self) -> &str {
        &self.url
    }
}

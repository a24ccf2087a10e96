//! An OpenAI-compatible server on loopback, whose answers come from a script.
//!
//! It serves Chat Completions (streaming and not), Responses, embeddings and `/models`, and keeps
//! the requests that it was sent.

mod chat;
mod embeddings;
mod reply;
mod request;
mod responses;

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, State};
use axum::http::{HeaderMap, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::serve::ListenerExt;
use axum::{Json, Router};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio_util::sync::{CancellationToken, DropGuard};

pub use reply::Reply;
use reply::{Frame, Refusal};
pub use request::{Api, ModelCall, ModelMessage, ModelRequest};

use crate::PATIENCE;

/// The model that `/models` lists. The script answers for any name.
pub const MODEL_NAME: &str = "scripted";
/// Its context length, as Ollama's `/api/ps` would give it.
pub const OLLAMA_CONTEXT: usize = 2000;

/// A running server, which stops when this is dropped.
pub struct ScriptedModel {
    address: SocketAddr,
    server: Arc<Server>,
    _stop: DropGuard,
}

struct Server {
    script: Box<dyn Fn(ModelRequest) -> BoxFuture<'static, Reply> + Send + Sync>,
    traffic: watch::Sender<Traffic>,
    stopped: CancellationToken,
}

#[derive(Default)]
struct Traffic {
    requests: Vec<ModelRequest>,
    embedded: Vec<String>,
    in_flight: usize,
}

impl ScriptedModel {
    /// Answers each request with what `script` makes of it.
    pub async fn start<F>(script: impl Fn(ModelRequest) -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        Self::start_on(0, script).await.expect("a loopback port is free")
    }

    /// Gives these replies in order, and then refuses every request.
    pub async fn replying(replies: impl IntoIterator<Item = Reply>) -> Self {
        let replies = Mutex::new(replies.into_iter().collect::<VecDeque<_>>());
        Self::start(move |_| {
            let next = replies.lock().pop_front();
            async { next.unwrap_or_else(|| Reply::http_error(400, "the script has run out")) }
        })
        .await
    }

    /// Like [`start`](Self::start), on a given port.
    pub async fn start_on<F>(
        port: u16,
        script: impl Fn(ModelRequest) -> F + Send + Sync + 'static,
    ) -> io::Result<Self>
    where
        F: Future<Output = Reply> + Send + 'static,
    {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port)).await?;
        let address = listener.local_addr()?;
        let stopped = CancellationToken::new();
        let server = Arc::new(Server {
            script: Box::new(move |request| script(request).boxed()),
            traffic: watch::Sender::default(),
            stopped: stopped.clone(),
        });
        let routes = Router::new()
            .route("/v1/chat/completions", post(|s, h, b| complete(Api::Chat, s, h, b)))
            .route("/v1/responses", post(|s, h, b| complete(Api::Responses, s, h, b)))
            .route("/v1/embeddings", post(embed))
            .route("/v1/models", get(list_models))
            .route("/api/ps", get(list_loaded_models))
            .layer(DefaultBodyLimit::disable())
            .with_state(server.clone());
        // Nagle's algorithm would add 40 ms to a reply that is written in several pieces.
        let listener = listener.tap_io(|socket| drop(socket.set_nodelay(true)));
        let serving =
            axum::serve(listener, routes).with_graceful_shutdown(stopped.clone().cancelled_owned());
        tokio::spawn(serving.into_future());
        Ok(Self { address, server, _stop: stopped.drop_guard() })
    }

    /// The value for `OPENAI_BASE_URL`.
    pub fn base_url(&self) -> String {
        format!("http://{}/v1", self.address)
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    /// Every completion request so far, oldest first.
    pub fn requests(&self) -> Vec<ModelRequest> {
        self.server.traffic.borrow().requests.clone()
    }

    /// Every text that was sent to be embedded.
    pub fn embedded(&self) -> Vec<String> {
        self.server.traffic.borrow().embedded.clone()
    }

    /// How many replies are being sent.
    pub fn in_flight(&self) -> usize {
        self.server.traffic.borrow().in_flight
    }

    /// Waits until `count` completion requests have arrived.
    pub async fn wait_for_requests(&self, count: usize) -> Vec<ModelRequest> {
        self.wait(&format!("{count} requests"), |traffic| traffic.requests.len() >= count).await;
        self.requests()
    }

    /// Waits until every reply has been sent, or its client has hung up.
    pub async fn wait_until_idle(&self) {
        self.wait("its clients to hang up", |traffic| traffic.in_flight == 0).await;
    }

    async fn wait(&self, what: &str, condition: impl FnMut(&Traffic) -> bool) {
        let mut traffic = self.server.traffic.subscribe();
        let met = tokio::time::timeout(PATIENCE, traffic.wait_for(condition)).await.is_ok();
        assert!(met, "the scripted model waited in vain for {what}");
    }
}

/// Counts a request as in flight for as long as it lives.
struct InFlight(Arc<Server>);

impl Drop for InFlight {
    fn drop(&mut self) {
        self.0.traffic.send_modify(|traffic| traffic.in_flight -= 1);
    }
}

async fn complete(
    api: Api,
    State(server): State<Arc<Server>>,
    headers: HeaderMap,
    Json(body): Json<Value>,
) -> Response {
    let mut request = ModelRequest::read(api, &headers, body);
    server.traffic.send_modify(|traffic| {
        request.index = traffic.requests.len();
        traffic.requests.push(request.clone());
        traffic.in_flight += 1;
    });
    let in_flight = InFlight(server.clone());
    let scripted = server.stopped.run_until_cancelled((server.script)(request.clone())).await;
    let Some(reply) = scripted else { return StatusCode::SERVICE_UNAVAILABLE.into_response() };
    if let Some(refusal) = reply.refusal {
        return refuse(refusal);
    }
    if request.body["stream"] != true {
        return match server.stopped.run_until_cancelled(reply.settle()).await {
            Some(Ok(())) if api == Api::Chat => Json(chat::whole(&request, &reply)).into_response(),
            Some(Ok(())) => Json(responses::whole(&request, &reply)).into_response(),
            Some(Err(refusal)) => refuse(refusal),
            None => StatusCode::SERVICE_UNAVAILABLE.into_response(),
        };
    }
    let frames = match api {
        Api::Chat => chat::frames(&request, &reply),
        Api::Responses => responses::frames(&request, &reply),
    };
    let bytes = stream::iter(frames)
        .filter_map(Frame::play)
        .take_until(server.stopped.clone().cancelled_owned())
        .map(move |bytes| {
            let _ = &in_flight;
            Ok::<_, Infallible>(bytes)
        });
    ([(header::CONTENT_TYPE, "text/event-stream")], Body::from_stream(bytes)).into_response()
}

fn refuse(refusal: Refusal) -> Response {
    let status = StatusCode::from_u16(refusal.status).expect("the script gives a valid status");
    let retry_after = refusal.retry_after.map(|seconds| [("retry-after", seconds.to_string())]);
    (status, retry_after, Json(refusal.body)).into_response()
}

async fn embed(State(server): State<Arc<Server>>, Json(body): Json<Value>) -> Json<Value> {
    let texts = embeddings::inputs(&body);
    let answer = embeddings::answer(&body["model"], &texts);
    server.traffic.send_modify(|traffic| traffic.embedded.extend(texts));
    Json(answer)
}

async fn list_loaded_models() -> Json<Value> {
    let name = format!("{MODEL_NAME}:latest");
    Json(json!({ "models": [{ "name": name, "context_length": OLLAMA_CONTEXT }] }))
}

async fn list_models() -> Json<Value> {
    let model = json!({ "id": MODEL_NAME, "object": "model", "created": 0, "owned_by": "forge" });
    Json(json!({ "object": "list", "data": [model] }))
}

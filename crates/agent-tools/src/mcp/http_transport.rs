//! Streamable HTTP without sessions, so that any replica can answer any request.
//!
//! A quick call is answered as plain JSON, in one write. A slow one becomes an event stream with
//! pings, so that no proxy takes it for dead. rmcp alone sends nothing before a handler's first
//! message in JSON mode, nor in any mode to clients of 2026-07-28.

use std::sync::Arc;
use std::time::Duration;

use axum::Json;
use axum::body::{Body, Bytes};
use axum::extract::Request;
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use futures::future::{BoxFuture, ready};
use futures::{FutureExt, StreamExt, stream};
use http::StatusCode;
use http::header::{CACHE_CONTROL, CONTENT_TYPE, HeaderName};
use rmcp::model::JsonRpcError;
use rmcp::transport::streamable_http_server::session::never::NeverSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, ServerHandler};
use tokio::time::timeout;

use super::MAX_REQUEST_BYTES;
use crate::json::mend_surrogates;

const EVENT_STREAM: &str = "text/event-stream";
/// A call that takes longer than this is answered with a stream.
const QUICK_CALL: Duration = Duration::from_secs(2);
const PING_INTERVAL: Duration = Duration::from_secs(15);
const UPLOAD_DEADLINE: Duration = Duration::from_secs(60);
/// How long the rest of an oversized body is discarded. A client that is cut off while it still
/// sends reports a broken connection, and never shows the refusal.
const DISCARD_DEADLINE: Duration = Duration::from_secs(2);

pub(super) fn route<S>(handler: Arc<impl ServerHandler>) -> MethodRouter<S>
where
    S: Clone + Send + Sync + 'static,
{
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true)
        .with_sse_keep_alive(Some(PING_INTERVAL))
        .with_max_request_body_bytes(MAX_REQUEST_BYTES)
        .disable_allowed_hosts();
    let sessions = Arc::new(NeverSessionManager::default());
    let service = StreamableHttpService::new(move || Ok(Arc::clone(&handler)), sessions, config);
    let service = Arc::new(service);

    post(move |request: Request| async move {
        let (parts, body) = request.into_parts();
        let mut body = match timeout(UPLOAD_DEADLINE, read(body)).await {
            Ok(Ok(body)) => body,
            Ok(Err(refusal)) => return refusal.into_response(),
            Err(_) => {
                let message = "The request's body stopped arriving. Send it again.";
                return refusal(StatusCode::REQUEST_TIMEOUT, message.into()).into_response();
            }
        };
        mend_surrogates(&mut body);
        let request = Request::from_parts(parts, Body::from(body));
        let mut answer = async move { service.handle(request).await.into_response() }.boxed();
        timeout(QUICK_CALL, &mut answer).await.unwrap_or_else(|_| stream_late_answer(answer))
    })
}

type Refusal = (StatusCode, Json<Box<JsonRpcError>>);

fn refusal(status: StatusCode, message: String) -> Refusal {
    (status, Json(Box::new(JsonRpcError::new(None, ErrorData::invalid_request(message, None)))))
}

async fn read(body: Body) -> Result<Vec<u8>, Refusal> {
    let mut chunks = body.into_data_stream();
    let mut bytes = Vec::new();
    while let Some(chunk) = chunks.next().await {
        let chunk = chunk.map_err(|error| {
            refusal(StatusCode::BAD_REQUEST, format!("The request's body was cut short: {error}."))
        })?;
        if bytes.len() + chunk.len() > MAX_REQUEST_BYTES {
            let discard = chunks.all(|chunk| ready(chunk.is_ok()));
            let _ = timeout(DISCARD_DEADLINE, discard).await;
            let message = format!(
                "Error: The request is larger than the limit of {} MiB. \
                 Put long material in a file, and send its path.",
                MAX_REQUEST_BYTES >> 20
            );
            return Err(refusal(StatusCode::PAYLOAD_TOO_LARGE, message));
        }
        bytes.extend_from_slice(&chunk);
    }
    Ok(bytes)
}

/// Pings until `answer` is ready, then sends it as an event. Dropping the stream drops the call.
fn stream_late_answer(answer: BoxFuture<'static, Response>) -> Response {
    const PING: Bytes = Bytes::from_static(b":\n\n");

    let later = stream::unfold(Some(answer), async |answer| {
        let mut answer = answer?;
        Some(match timeout(PING_INTERVAL, &mut answer).await {
            Ok(response) => (as_events(response), None),
            Err(_) => (Body::from(PING), Some(answer)),
        })
    });
    let events = stream::iter([Body::from(PING)]).chain(later).flat_map(Body::into_data_stream);
    let headers = [
        (CONTENT_TYPE, EVENT_STREAM),
        (CACHE_CONTROL, "no-cache"),
        (HeaderName::from_static("x-accel-buffering"), "no"),
    ];
    (headers, Body::from_stream(events)).into_response()
}

fn as_events(response: Response) -> Body {
    if response.headers().get(CONTENT_TYPE).is_some_and(|kind| kind == EVENT_STREAM) {
        return response.into_body();
    }
    // Compact JSON has no line break, so it is one `data` line.
    let parts = [Body::from("data: "), response.into_body(), Body::from("\n\n")];
    Body::from_stream(stream::iter(parts).flat_map(Body::into_data_stream))
}

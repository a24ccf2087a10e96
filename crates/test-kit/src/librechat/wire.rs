//! How the scripted LibreChat writes replies and frames.

use std::io;

use axum::body::{Body, Bytes};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use serde_json::{Value, json};

/// Stands for half an emoji, which a Rust string cannot hold. In any text that a script passes
/// on, it goes over the wire as a lone `\ud83d`.
pub const HALF_SURROGATE: char = '\u{10fffd}';

pub(super) const NO_PARENT: &str = "00000000-0000-0000-0000-000000000000";

fn encode(text: String) -> Bytes {
    if text.contains(HALF_SURROGATE) { text.replace(HALF_SURROGATE, r"\ud83d") } else { text }
        .into()
}

pub(super) fn to_json(value: &(impl serde::Serialize + ?Sized)) -> String {
    serde_json::to_string(value).expect("strings and JSON values serialise")
}

pub(super) fn frame(name: &str, data: &str) -> Bytes {
    encode(["event: ", name, "\ndata: ", data, "\n\n"].concat())
}

pub(super) fn reply(status: StatusCode, body: &Value) -> Response {
    (status, [(CONTENT_TYPE, "application/json; charset=utf-8")], encode(to_json(body)))
        .into_response()
}

/// A 200 with no content type, whose body is one error frame.
pub(super) fn error_as_success(error: &Value) -> Response {
    Response::new(frame("error", &to_json(error)).into())
}

/// The 200 with which LibreChat turns a message down: a made-up `created`, then the reason.
pub(super) fn refusal(reason: &Value) -> Response {
    let created = json!({"created": true, "message": {"sender": "User", "isCreatedByUser": true}});
    let error = json!({"error": true, "final": true, "unfinished": false, "text": to_json(reason)});
    let frames = [frame("message", &to_json(&created)), frame("error", &to_json(&error))];
    Response::new(frames.concat().into())
}

pub(super) fn broken_connection() -> Response {
    Response::new(Body::from_stream(futures::stream::iter([cut()])))
}

pub(super) fn cut() -> io::Result<Bytes> {
    Err(io::ErrorKind::ConnectionReset.into())
}

//! Replies of proxies, of later releases and of races, which the scripted server does not give.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::extract::Path;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bot_client::{Attachment, Run, Runtime, Start, StartError};
use monitor_core::{Ending, FaultKind, Outcome};
use serde_json::{Value, json};

use crate::harness::*;

fn no_stream() -> Response {
    (StatusCode::NOT_FOUND, Json(json!({"error": "Stream not found"}))).into_response()
}

fn stream_of(name: &str, frame: &Value) -> Response {
    ([("content-type", "text/event-stream")], format!("event: {name}\ndata: {frame}\n\n"))
        .into_response()
}

/// Attaches to a run that has its prompt stored, and this answer.
async fn attach(
    run: &Run,
    stream: impl Fn() -> Response + Clone + Send + Sync + 'static,
    active: bool,
    mut answer: Value,
) -> Attachment {
    answer["messageId"] = json!(run.response_id);
    let stored = [json!({"messageId": run.request_id}), answer];
    let messages = async move |Path((_, id)): Path<(String, String)>| {
        Json(stored.into_iter().filter(|it| it["messageId"] == id).collect::<Value>())
    };
    let routes = Router::new()
        .route("/api/agents/chat/stream/{id}", get(async move || stream()))
        .route("/api/agents/chat/status/{id}", get(Json(json!({"active": active}))))
        .route("/api/messages/{conversation}/{id}", get(messages));
    connect_to_routes(routes).await.attach(run).await.unwrap()
}

async fn stored(answer: Value) -> Outcome {
    match attach(&new_run(), no_stream, false, answer).await {
        Attachment::Ended(outcome) => *outcome,
        _ => panic!("the run has not ended"),
    }
}

#[tokio::test]
async fn stored_answers_are_classed_by_their_flags_and_parts() {
    let text = json!({"type": "text", "text": "Hi."});
    let open_call = json!({"type": "tool_call", "tool_call": {"id": "a", "args": {}}});
    let unknown = json!({"type": "hologram", "text": {"value": 1}});
    for (answer, ending) in [
        (json!({"content": [null, unknown, text]}), Ending::Finished),
        (json!({"content": null, "text": "Hi.", "metadata": null}), Ending::Finished),
        (json!({"content": [open_call, text]}), Ending::Finished),
        (json!({"content": [text, open_call], "unfinished": false}), Ending::Aborted),
        (json!({"content": [text], "unfinished": true}), Ending::Aborted),
    ] {
        let outcome = stored(answer).await;
        assert_eq!((outcome.ending, outcome.work.answer.as_str()), (ending, "Hi."));
    }
    let limit =
        json!({"content": [open_call], "unfinished": true, "finish_reason": "tool_call_limit"});
    assert_eq!(fault_kind(&stored(limit).await), FaultKind::Error);
    let flagged = json!({"error": true, "text": r#"{"type":"token_balance"}"#});
    assert_eq!(fault_kind(&stored(flagged).await), FaultKind::Permanent);
}

#[tokio::test]
async fn a_run_that_begins_between_two_looks_is_live() {
    let looks = Arc::new(AtomicUsize::new(0));
    let stream = move || match looks.fetch_add(1, Ordering::Relaxed) {
        0 => no_stream(),
        _ => stream_of("message", &json!({"sync": true, "resumeState": {}})),
    };
    let attachment = attach(&new_run(), stream, true, json!({"unfinished": true})).await;
    assert!(matches!(attachment, Attachment::Live(_)));
}

#[tokio::test]
async fn an_ended_run_whose_stream_never_says_how_is_read_from_its_messages() {
    let stream = || stream_of("error", &json!({"error": "Generation state changed; reconnect."}));
    let Attachment::Live(events) = attach(&new_run(), stream, false, json!({"text": "Hi."})).await
    else {
        panic!("no stream");
    };
    assert_eq!(read_all(events).await.1.unwrap().work.answer, "Hi.");
}

#[tokio::test]
async fn a_proxys_404_does_not_mean_that_the_run_is_gone() {
    let proxy = (StatusCode::NOT_FOUND, Json(json!({"code": 404, "message": "App not found"})));
    let runtime = connect_to_routes(Router::new().fallback(proxy)).await;
    assert_eq!(runtime.attach(&new_run()).await.err().unwrap().kind, DOWN);
}

#[tokio::test]
async fn a_starts_status_says_whether_it_may_have_run_and_a_failed_title_is_ignored() {
    for (status, body, expected) in [
        (200, r#"{"status":"started"}"#, Ok(())),
        (200, "<html>", Err((true, DOWN))),
        (502, "", Err((true, DOWN))),
        (504, "", Err((true, DOWN))),
        (503, r#"{"code":"SERVER_NOT_READY"}"#, Err((false, DOWN))),
        (429, "slow down", Err((false, DOWN))),
        (403, r#"{"error":"Forbidden"}"#, Err((false, FaultKind::Permanent))),
        (404, r#"{"error":"Not Found"}"#, Err((false, FaultKind::Permanent))),
    ] {
        let reply = post((StatusCode::from_u16(status).unwrap(), body));
        let runtime =
            connect_to_routes(Router::new().route("/api/agents/chat/agents", reply)).await;
        let result = runtime.start(&Start { title: Some("Hi"), ..plain(&new_run(), "any") }).await;
        let result = result.map_err(|error| match error {
            StartError::Uncertain(fault) => (true, fault.kind),
            StartError::NotStarted(fault) => (false, fault.kind),
            other => panic!("{other:?}"),
        });
        assert_eq!(result, expected, "{status} {body}");
    }
}

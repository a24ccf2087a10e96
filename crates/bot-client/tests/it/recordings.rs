//! Plays response bodies that were recorded from real LibreChat servers to the back end.

use std::fs;
use std::path::Path;

use axum::body::Body;
use axum::extract::Path as Ids;
use axum::response::Response;
use axum::routing::{get, post};
use axum::{Json, Router};
use bot_client::{Attachment, Limit, Run, Runtime, StartError};
use monitor_core::{Ending, FaultKind, RunEvent};
use serde_json::{Value, json};
use uuid::Uuid;

use self::Verdict::*;
use crate::harness::*;

#[derive(Debug, PartialEq)]
enum Verdict {
    /// With an answer that begins so, and this many successful and failed tool calls.
    Finished(&'static str, usize, usize),
    /// And whether an answer was stored.
    Failed(FaultKind, bool),
    Aborted(bool),
    /// The stream closed without saying how the run ended.
    Open,
    /// The body is the reply to a start.
    Refused(FaultKind),
    Violation(Limit),
}

/// `None` for a recording that nobody has looked at.
fn expected(name: &str, is_087: bool) -> Option<Verdict> {
    let name = name.strip_prefix("mcp_server_late_and_restarted.").unwrap_or(name);
    Some(match name {
        "abort_immediately" => Aborted(false),
        "abort_finished_job_with_bystander.job_b" if is_087 => Aborted(true),
        "abort_before_token"
        | "abort_during_tool"
        | "abort_during_tool_shared_connection"
        | "abort_midstream"
        | "approval.abort"
        | "protocol2_fences.2_aborted"
        | "recommended_start" => Aborted(true),

        "client_chosen_ids.non_uuid" | "start_errors.mcp_blocked" if is_087 => {
            Finished("Hello from the mock.", 0, 0)
        }
        "chat_continue"
        | "chat_plain"
        | "client_chosen_ids"
        | "overrides.ephemeral"
        | "recommended_start.continuation"
        | "resume_immediately" => Finished("Hello from the mock.", 0, 0),
        "abort_finished_job_with_bystander.job_b"
        | "auth_expired_token"
        | "idempotency"
        | "post_while_running.2_new"
        | "resubscribe_without_resume.2_again"
        | "resume.2_resumed"
        | "subscribe_late.1_first"
        | "subscribe_late.2_second_plain"
        | "subscribe_late.3_third_resume" => Finished("w0 w1 w2 w3 ", 0, 0),
        "model_empty" => Finished("", 0, 0),
        "model_length" => Finished("Cut off", 0, 0),
        "reasoning" => Finished("The answer.", 0, 0),
        "stream_silence" => Finished("Before. After.", 0, 0),
        "steer.leftover" | "steer.leftover_v2" => Finished("TOOLS [", 0, 0),
        "steer.injected" => Finished("TOOLS [", 1, 0),
        "approval" | "approval.late" => Finished("RESULT user=", 1, 0),
        "approval.reject" => Finished("RESULT Blocked", 0, 1),
        "tool_parallel" => Finished("All done.", 2, 0),
        // LibreChat drops `isError`, so `tool_error_iserror` cannot be told from a success.
        "2_per_run"
        | "3_later"
        | "4_again"
        | "6_next"
        | "agent_share"
        | "resume_during_tool"
        | "steer"
        | "tool_call"
        | "tool_error_iserror"
        | "tool_output_schema_unmet"
        | "tool_schemars_args"
        | "tool_structured"
        | "tool_structured_only"
        | "tool_ui_resource" => Finished("All done.", 1, 0),
        "1_at_once" | "mcp_placeholder_field_missing" if is_087 => Finished("All done.", 0, 1),
        "5_restarted"
        | "tool_default_timeout"
        | "tool_error_bad_args"
        | "tool_error_http401"
        | "tool_error_http500"
        | "tool_error_jsonrpc"
        | "tool_error_unknown_tool"
        | "tool_timeout"
        | "tool_timeout_progress" => Finished("All done.", 0, 1),

        "1_at_once" | "mcp_placeholder_field_missing" | "start_errors.mcp_blocked" => {
            Failed(DOWN, false)
        }
        "model_429" => Failed(DOWN, true),
        "model_401" => Failed(FaultKind::Permanent, true),
        "start_error_retention" | "start_errors.bad_model" | "start_errors.bad_model_resume" => {
            Failed(FaultKind::Permanent, false)
        }
        "long_silent_tool" => Failed(FaultKind::Error, false),
        "long_silent_model"
        | "model_500"
        | "model_connection_cut"
        | "model_error_after_tool"
        | "model_error_midstream"
        | "recursion_limit" => Failed(FaultKind::Error, true),

        "client_chosen_ids.non_uuid"
        | "post_while_running.1_old"
        | "protocol2_fences.1_replaced"
        | "resubscribe_without_resume.1_first"
        | "resume.1_first"
        | "server_killed"
        | "server_sigterm" => Open,
        // Another protocol altogether, from which nothing may be concluded.
        _ if name.starts_with("agents_api") => Open,

        "limit_message_ip" => Violation(Limit::StartsPerMinute(40)),
        "limit_concurrent_ban.abort"
        | "limit_concurrent_ban.banned"
        | "non_browser_ua_ban.2_chat_while_banned" => Refused(DOWN),
        "non_browser_ua_ban.1_offence"
        | "non_browser_ua_bans_off.plain"
        | "other_user.foreign_conversation" => Refused(FaultKind::Permanent),
        _ => return None,
    })
}

#[tokio::test]
async fn every_recording_is_classified_correctly() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings");
    let folders = fs::read_dir(root).unwrap().map(|entry| entry.unwrap().path());
    let files = folders.flat_map(|folder| fs::read_dir(folder).unwrap());
    let files: Vec<_> = files.map(|entry| entry.unwrap().path()).collect();
    assert!(files.len() > 150);

    let player = Player::start().await;
    for file in files {
        let is_087 =
            file.parent().unwrap().file_name().unwrap().to_string_lossy().contains("0.8.7");
        let name = file.file_stem().unwrap().to_str().unwrap();
        let expected = expected(name, is_087).unwrap_or_else(|| panic!("no verdict for {file:?}"));
        let body = fs::read_to_string(&file).unwrap();
        let verdict = match expected {
            Refused(_) | Violation(_) => play_as_reply_to_start(body).await,
            _ => player.play(name, &body, &expected).await,
        };
        assert_eq!(verdict, expected, "{file:?}");
    }
}

async fn play_as_reply_to_start(body: String) -> Verdict {
    let reply = post(async move || Response::new(Body::from(body)));
    let runtime = connect_to_routes(Router::new().route("/api/agents/chat/agents", reply)).await;
    match start(&runtime, &new_run(), "any").await {
        Err(StartError::NotStarted(fault)) => Refused(fault.kind),
        Err(StartError::Violation { limit, .. }) => Violation(limit),
        other => panic!("{other:?}"),
    }
}

/// A server on which every run is live, every message is stored, and the stream is `body`.
struct Player {
    runtime: bot_client::LibreChat,
    body: tokio::sync::watch::Sender<String>,
}

impl Player {
    async fn start() -> Self {
        let (body, current) = tokio::sync::watch::channel(String::new());
        let stream =
            async move || ([("content-type", "text/event-stream")], current.borrow().clone());
        let message = async |Ids((_, id)): Ids<(String, String)>| Json(json!([{"messageId": id}]));
        let routes = Router::new()
            .route("/api/agents/chat/stream/{id}", get(stream))
            .route("/api/agents/chat/status/{id}", get(Json(json!({"active": true}))))
            .route("/api/messages/{conversation}/{id}", get(message));
        Self { runtime: connect_to_routes(routes).await, body }
    }

    async fn play(&self, name: &str, body: &str, expected: &Verdict) -> Verdict {
        let (run, body) = as_started_by_forge(body, *expected == Open);
        self.body.send_replace(body);
        let Attachment::Live(events) = self.runtime.attach(&run).await.unwrap() else {
            panic!("{name} is not live");
        };
        let (events, Some(outcome)) = read_all(events).await else { return Open };
        let work = &outcome.work;

        // Without a snapshot a late subscriber misses events, and overlapping runs add some.
        let is_whole = !["2_again", "2_second_plain", "2_new", "idempotency"]
            .iter()
            .any(|it| name.ends_with(it));
        if is_whole && outcome.stored {
            let (mut bytes, mut calls) = (0, 0);
            for event in &events {
                match event {
                    RunEvent::Snapshot(it) => {
                        (bytes, calls) = (it.streamed_bytes, it.tool_calls.len())
                    }
                    RunEvent::Text(text) | RunEvent::Reasoning(text) => bytes += text.len() as u64,
                    RunEvent::ToolOpened { .. } => calls += 1,
                    _ => {}
                }
            }
            assert_eq!((bytes, calls), (work.streamed_bytes, work.tool_calls.len()), "{name}");
        }

        let results = || work.tool_calls.iter().filter_map(|call| call.result.as_ref());
        let count = |succeeded| results().filter(|result| result.succeeded == succeeded).count();
        match (outcome.ending, expected) {
            (Ending::Finished, Finished(answer, ..)) if work.answer.starts_with(answer) => {
                Finished(answer, count(true), count(false))
            }
            (Ending::Failed(fault), _) => Failed(fault.kind, outcome.stored),
            (Ending::Aborted, _) => Aborted(outcome.stored),
            (ending, _) => panic!("{name}: {ending:?} with {work:?}"),
        }
    }
}

/// The recorded run's ids, and the body as it is when the client chooses them: with no stand-ins
/// for them. Of two runs in one body it is the last, or with `first` the first.
fn as_started_by_forge(body: &str, first: bool) -> (Run, String) {
    let data = body.lines().filter_map(|line| line.strip_prefix("data: ")?.parse().ok());
    let mut frames: Vec<Value> = data.collect();
    if !first {
        frames.reverse();
    }
    let find = |pointers: &[&str]| {
        let values = frames.iter().flat_map(|it| pointers.iter().filter_map(|at| it.pointer(at)));
        values.filter_map(Value::as_str).next()
    };
    let id = |pointers| find(pointers).and_then(|id| id.parse().ok()).unwrap_or_else(Uuid::new_v4);
    let run = Run {
        request_id: id(&["/requestMessage/messageId", "/message/messageId"]),
        response_id: id(&["/responseMessage/messageId", "/data/runId"]),
        ..new_run()
    };
    let mut body = body.to_owned();
    if let Some(stand_in) = find(&["/resumeState/responseMessageId"]).filter(|id| id.ends_with('_'))
    {
        body = body.replace(stand_in, &run.response_id.to_string());
    }
    if !first {
        for stand_in in frames.iter().filter_map(|it| it.pointer("/message/messageId")?.as_str()) {
            body = body.replace(stand_in, &run.request_id.to_string());
        }
    }
    (run, body)
}

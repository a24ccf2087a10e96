//! The scripted LibreChat's routes for agents, runs and messages.

use std::collections::HashMap;
use std::sync::Arc;

use axum::body::Body;
use axum::extract::{DefaultBodyLimit, Path, Query, RawQuery, State};
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router, middleware};
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::job::Job;
use super::wire::{NO_PARENT, broken_connection, reply};
use super::world::{Loss, Shared};
use super::{AbortRecord, RunEnd, account};

pub(super) const CUSTOM_PROVIDER: &str = "Scripted";
pub(super) const MODEL: &str = "scripted";

pub(super) fn router(world: Shared) -> Router {
    Router::new()
        .route("/api/auth/login", post(account::login))
        .route("/api/auth/refresh", post(account::refresh))
        .route("/api/user", get(account::user))
        .route("/api/memories/preferences", axum::routing::patch(account::set_memories))
        .route("/api/roles/USER", get(account::role))
        .route("/api/models", get(Json(json!({"openAI": [MODEL], CUSTOM_PROVIDER: [MODEL]}))))
        .route("/api/agents", get(agents))
        .route("/api/agents/{agent}", get(agent))
        .route("/api/agents/{agent}/expanded", get(expanded_agent))
        .route("/api/agents/chat/agents", post(start))
        .route("/api/agents/chat/stream/{conversation}", get(stream))
        .route("/api/agents/chat/status/{conversation}", get(status))
        .route("/api/agents/chat/active", get(active))
        .route("/api/agents/chat/abort", post(abort))
        .route("/api/agents/chat/steer", post(steer))
        .route("/api/agents/chat/resume", post(resume))
        .route("/api/messages/{conversation}", get(messages))
        .route("/api/messages/{conversation}/{message}", get(messages))
        .route("/api/convos/update", post(set_title))
        .layer(middleware::from_fn_with_state(world.clone(), account::guard))
        .layer(DefaultBodyLimit::max(3 << 20))
        .route("/health", get(async || "OK"))
        .with_state(world)
}

fn ok(body: &Value) -> Response {
    reply(StatusCode::OK, body)
}

fn error(status: StatusCode, error: &str) -> Response {
    reply(status, &json!({"error": error}))
}

fn code(status: StatusCode, code: &str) -> Response {
    reply(status, &json!({"code": code}))
}

#[derive(Deserialize)]
struct Paging {
    limit: Option<usize>,
    cursor: Option<usize>,
}

async fn agents(State(world): State<Shared>, Query(paging): Query<Paging>) -> Response {
    let world = world.lock();
    let (first, limit) = (paging.cursor.unwrap_or(0), paging.limit.unwrap_or(100).min(100));
    let page = world.agents.iter().skip(first).take(limit);
    let page = page.map(|agent| json!({"id": agent.id, "name": agent.name, "description": null}));
    let after = (first + limit < world.agents.len()).then(|| (first + limit).to_string());
    ok(&json!({"data": page.collect::<Value>(), "has_more": after.is_some(), "after": after}))
}

async fn agent(State(world): State<Shared>, Path(id): Path<String>) -> Response {
    match world.lock().agents.iter().find(|agent| agent.id == id) {
        Some(agent) => ok(&json!({"id": id, "provider": agent.provider, "model": agent.model})),
        None => error(StatusCode::NOT_FOUND, "Not Found"),
    }
}

async fn expanded_agent(State(world): State<Shared>, Path(id): Path<String>) -> Response {
    let world = world.lock();
    match world.agents.iter().find(|agent| agent.id == id).map(|agent| &agent.tools) {
        Some(Some(tools)) => ok(&json!({"id": id, "tools": tools})),
        Some(None) => error(StatusCode::FORBIDDEN, "Forbidden"),
        None => error(StatusCode::NOT_FOUND, "Not Found"),
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Start {
    #[serde(rename = "agent_id")]
    agent_id: String,
    text: String,
    conversation_id: Option<String>,
    parent_message_id: Option<String>,
    override_user_message_id: Option<String>,
    response_message_id: Option<String>,
    client_request_id: Option<String>,
}

async fn start(State(shared): State<Shared>, Json(start): Json<Start>) -> Response {
    let mut world = shared.lock();
    let loss = world.next_start_loses.take();
    if loss == Some(Loss::Request) {
        return broken_connection();
    }
    if let Some(refusal) = world.limit_messages() {
        return refusal;
    }
    let or_new = |id: Option<String>| id.unwrap_or_else(|| Uuid::new_v4().to_string());
    let id = or_new(start.conversation_id.filter(|id| id != "new"));
    let key = start.client_request_id.filter(|_| !world.is_087());
    let is_repeat = key.as_ref().is_some_and(|key| world.request_keys.contains(key));
    if !is_repeat {
        if world.slots_are_full() {
            world.log_violation("concurrent", 1);
            let body = json!({"type": "concurrent", "limit": 2, "ban": world.record.bans > 0});
            return reply(StatusCode::TOO_MANY_REQUESTS, &body);
        }
        world.request_keys.extend(key);
        let request_id = start.override_user_message_id;
        let job = Job {
            serial: world.record.runs_started,
            agent_id: start.agent_id,
            conversation_id: id.clone(),
            parent_id: start.parent_message_id.unwrap_or_else(|| NO_PARENT.to_owned()),
            request_id: or_new(request_id.and_then(|id| Some(id.strip_suffix("__0")?.to_owned()))),
            response_id: or_new(start.response_message_id),
            prompt: start.text,
            audience: Default::default(),
            output: Default::default(),
            ended: Default::default(),
        };
        world.begin(shared.clone(), job);
    }
    if loss == Some(Loss::Reply) {
        return broken_connection();
    }
    let status = if is_repeat { "resumed" } else { "started" };
    ok(&world.versioned(json!({"streamId": id, "conversationId": id, "status": status})))
}

/// When a run's last subscriber leaves, LibreChat stores its answer so far.
struct Subscription {
    world: Shared,
    job: Arc<Job>,
}

impl Drop for Subscription {
    fn drop(&mut self) {
        if !self.job.ended.is_cancelled() && !self.job.is_watched() {
            self.world.lock().store_snapshot(&self.job);
        }
    }
}

async fn stream(
    State(world): State<Shared>,
    Path(id): Path<String>,
    RawQuery(query): RawQuery,
) -> Response {
    let resume = query.is_some_and(|query| query.contains("resume=true"));
    let found = {
        // The run must not end between being found and being subscribed to.
        let world = world.lock();
        world.current(&id).map(|job| (job.subscribe(resume), job))
    };
    let Some((frames, job)) = found else {
        return error(StatusCode::NOT_FOUND, "Stream not found");
    };
    // The receiver is dropped first, so the subscription no longer counts itself as a watcher.
    let mut state = (frames, Subscription { world, job });
    let frames = futures::stream::poll_fn(move |context| {
        let (frames, _) = &mut state;
        frames.poll_recv(context)
    });
    ([(CONTENT_TYPE, "text/event-stream")], Body::from_stream(frames)).into_response()
}

async fn status(State(world): State<Shared>, Path(id): Path<String>) -> Response {
    let world = world.lock();
    let Some(job) = world.current(&id) else {
        return ok(&world.versioned(json!({"active": false})));
    };
    let output = job.output.lock();
    let status = match (&output.start_error, &output.pause) {
        (Some(_), _) => "error",
        (None, Some(_)) => "requires_action",
        (None, None) => "running",
    };
    ok(&world.versioned(json!({
        "active": status != "error",
        "status": status,
        "streamId": id,
        "createdAt": job.serial,
        "aggregatedContent": output.parts,
        "resumeState": job.resume_state(&output),
        "pendingAction": output.pause.as_ref().map(|pause| &pause.action),
    })))
}

async fn active(State(world): State<Shared>) -> Response {
    let ids: Value = world.lock().live().map(|job| job.conversation_id.as_str()).collect();
    ok(&json!({"activeJobIds": ids}))
}

/// The body of an abort, a steer or an approval.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Command {
    conversation_id: String,
    generation_created_at: Option<usize>,
    text: String,
    action_id: String,
    #[serde(rename = "agent_id")]
    agent_id: String,
    decisions: Vec<Value>,
}

async fn abort(State(world): State<Shared>, Json(command): Json<Command>) -> Response {
    let mut world = world.lock();
    let asked = command.conversation_id;
    if std::mem::take(&mut world.next_abort_misses) {
        world.end_current(&asked, RunEnd::Finished);
    }
    let mut target = world.current(&asked);
    let mut replaced = false;
    if world.is_087() {
        target = target.or_else(|| world.live().next().cloned());
    } else if let Some(fence) = command.generation_created_at {
        replaced = target.take_if(|job| job.serial != fence).is_some();
    }
    let stopped = target.map(|job| {
        world.end(&job, RunEnd::Aborted);
        job.conversation_id.clone()
    });
    world.record.aborts.push(AbortRecord { asked, stopped: stopped.clone() });
    match stopped {
        Some(id) => ok(&world.versioned(json!({"success": true, "aborted": id}))),
        None if replaced => code(StatusCode::CONFLICT, "RUN_REPLACED"),
        None => error(StatusCode::NOT_FOUND, "Job not found"),
    }
}

async fn steer(State(world): State<Shared>, Json(command): Json<Command>) -> Response {
    let mut world = world.lock();
    if let Some(refusal) = world.limit_messages() {
        return refusal;
    }
    let Some(job) = world.current(&command.conversation_id).filter(|_| !world.is_087()) else {
        return code(StatusCode::NOT_FOUND, "NO_ACTIVE_RUN");
    };
    let mut output = job.output.lock();
    if output.pause.is_some() {
        return code(StatusCode::CONFLICT, "RUN_PAUSED");
    }
    if command.text.encode_utf16().count() > 16_000 {
        return code(StatusCode::PAYLOAD_TOO_LARGE, "STEER_TOO_LONG");
    }
    if output.queued_steers.len() >= 10 {
        return code(StatusCode::TOO_MANY_REQUESTS, "STEER_QUEUE_FULL");
    }
    output.queued_steers.push(command.text.clone());
    world.record.steers.push(command.text);
    reply(StatusCode::ACCEPTED, &json!({"status": "queued", "steerId": Uuid::new_v4()}))
}

async fn resume(State(world): State<Shared>, Json(command): Json<Command>) -> Response {
    let mut world = world.lock();
    if let Some(refusal) = world.limit_messages() {
        return refusal;
    }
    let Some(job) = world.current(&command.conversation_id) else {
        return error(StatusCode::NOT_FOUND, "No paused generation for this conversation");
    };
    let action = job.output.lock().pause.as_ref().map(|pause| pause.action.clone());
    let Some(action) = action.filter(|action| action["actionId"] == command.action_id) else {
        return error(StatusCode::CONFLICT, "This decision targets a stale action");
    };
    let call_id = &action["payload"]["action_requests"][0]["tool_call_id"];
    let Some(decision) = command.decisions.iter().find(|it| it["tool_call_id"] == *call_id) else {
        return error(StatusCode::BAD_REQUEST, "Every paused tool call must be decided");
    };
    if command.agent_id != job.agent_id {
        return error(StatusCode::FORBIDDEN, "Cannot resume with a different agent");
    }
    if world.slots_are_full() {
        return error(StatusCode::TOO_MANY_REQUESTS, "Too many concurrent requests");
    }
    world.resume(&job);
    job.decide(decision["decision"] == "approve");
    ok(&json!({"conversationId": job.conversation_id, "status": "resuming"}))
}

async fn messages(
    State(world): State<Shared>,
    Path(ids): Path<HashMap<String, String>>,
) -> Response {
    let world = world.lock();
    let Some(mut messages) = world.messages(&ids["conversation"]) else {
        return error(StatusCode::NOT_FOUND, "Conversation not found");
    };
    messages.retain(|message| ids.get("message").is_none_or(|id| message["messageId"] == **id));
    ok(&json!(messages))
}

async fn set_title(State(world): State<Shared>, Json(body): Json<Value>) -> Response {
    let field = |name| Some(body["arg"].get(name)?.as_str()?.to_owned());
    let Some((id, title)) = field("conversationId").zip(field("title")) else {
        return error(StatusCode::BAD_REQUEST, "conversationId and title are required");
    };
    let mut world = world.lock();
    if world.options.keep_history {
        world.record.titles.insert(id, title);
    }
    reply(StatusCode::CREATED, &body["arg"])
}

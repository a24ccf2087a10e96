//! A task for whichever agent suits it: over HTTP, or over a WebSocket that shows each step.

use std::pin::pin;
use std::time::Duration;

use agent_tools::{MAX_REQUEST_BYTES, decode, parse_json};
use axum::Json;
use axum::extract::State;
use axum::extract::ws::rejection::WebSocketUpgradeRejection;
use axum::extract::ws::{CloseFrame, Message, WebSocket, WebSocketUpgrade, close_code};
use axum::http::StatusCode;
use axum::response::Response;
use bot_engine::ROUTER;
use futures::StreamExt;
use jobs_store::{Job, JobId, ResultPage};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use supervisor::{Caller, Error, Mode, OrderReply, SpawnRequest, Spawned, ViewOptions};
use tokio::time::{Instant, interval_at, timeout};

use super::jobs::WHOLE;
use super::run::IdempotencyKey;
use super::{Api, Body, Problem, Result, events};
use crate::App;

const REQUEST_DEADLINE: Duration = Duration::from_secs(60);
const SEND_DEADLINE: Duration = Duration::from_secs(30);
const PING_INTERVAL: Duration = Duration::from_secs(15);

pub(super) fn routes(api: &mut Api) {
    api.post("/agent/run", "runAgent", "Give a task to the agent that suits it, and wait", run);
}

#[derive(Deserialize, JsonSchema)]
struct Task {
    task: String,
    /// An agent's id or name. Leave it out to have the model pick one.
    agent: Option<String>,
}

#[derive(Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
struct Resume {
    job_id: String,
    /// The `number` of the last step that was received.
    after: Option<u32>,
}

#[derive(Serialize, JsonSchema)]
struct RoutedJob {
    /// The agent that has the task, after routing and hand-offs.
    agent: Option<String>,
    #[serde(flatten)]
    job: OrderReply,
}

async fn run(
    State(app): State<App>,
    caller: Caller,
    IdempotencyKey(key): IdempotencyKey,
    Body(task): Body<Task>,
) -> Result<Json<RoutedJob>> {
    let spawned = spawn(&app, &caller, task, key).await?;
    let id = spawned.job_id.clone();
    let options = ViewOptions { include_messages: true, ..WHOLE };
    let job = app.supervisor.reply_to(&caller, spawned, true, options).await;
    // The job is accepted, so nothing may fail from here on.
    let agent = latest(&app, &caller, &id, ResultPage::NONE).await.ok().map(|(agent, _)| agent);
    Ok(Json(RoutedJob { agent, job }))
}

async fn spawn(app: &App, caller: &Caller, task: Task, key: Option<String>) -> Result<Spawned> {
    let agent = match task.agent.filter(|agent| !agent.trim().is_empty()) {
        Some(agent) => agent,
        None => app.require_model().map(|()| ROUTER.to_owned())?,
    };
    let request = SpawnRequest {
        agent,
        task: task.task,
        mode: Mode::Awaited,
        idempotency_key: key,
        ..SpawnRequest::default()
    };
    app.supervisor.spawn(caller, request).await.map_err(|refusal| match refusal {
        Error::Invalid { field: "agent_id", message } => Problem::invalid("agent", message),
        Error::Invalid { field: "task_prompt", message } => Problem::invalid("task", message),
        other => other.into(),
    })
}

/// The job as it stands, after the agent that has it.
async fn latest(app: &App, caller: &Caller, id: &JobId, page: ResultPage) -> Result<(String, Job)> {
    let job = app.supervisor.check(caller, id.as_str(), Duration::ZERO, page).await?.job;
    Ok((app.holder_of(&job).await?, job))
}

/// `WS /ws/agent`. The client sends one request. Closing the socket leaves the job running.
pub(super) async fn socket(
    State(app): State<App>,
    caller: Caller,
    upgrade: Result<WebSocketUpgrade, WebSocketUpgradeRejection>,
) -> Result<Response> {
    let upgrade = upgrade.map_err(|refusal| {
        Problem::new(
            refusal.status(),
            format!("Connect with a WebSocket. {}.", refusal.body_text()),
        )
    })?;
    let upgrade = upgrade.max_message_size(MAX_REQUEST_BYTES).max_frame_size(MAX_REQUEST_BYTES);
    Ok(upgrade.on_upgrade(async move |mut socket| {
        let served = app.stop.run_until_cancelled(Box::pin(stream(&app, &caller, &mut socket)));
        let code = match served.await {
            Some(Ok(code)) => code,
            Some(Err(problem)) => {
                let mut error = json!(problem);
                error["type"] = "error".into();
                send(&mut socket, error.to_string().into()).await;
                close_code::NORMAL
            }
            None => close_code::RESTART,
        };
        send(&mut socket, Message::Close(Some(CloseFrame { code, reason: "".into() }))).await;
    }))
}

/// Returns the code to close the socket with.
async fn stream(app: &App, caller: &Caller, socket: &mut WebSocket) -> Result<u16> {
    let request = receive_request(socket).await?;
    let (id, after) = if request.get("jobId").is_some() {
        let Resume { job_id, after } = decode(request)?;
        (app.supervisor.find(caller, &job_id, ResultPage::NONE).await?.id, after.unwrap_or(0))
    } else {
        (spawn(app, caller, decode(request)?, None).await?.job_id, 0)
    };
    send(socket, json!({ "type": "started", "jobId": id }).to_string().into()).await;

    let mut steps = pin!(events::of_job(app, caller, id.clone(), after));
    let mut pings = interval_at(Instant::now() + PING_INTERVAL, PING_INTERVAL);
    loop {
        let message = tokio::select! {
            step = steps.next() => match step {
                Some(mut end) if end["type"] == "end" => {
                    let (agent, job) = latest(app, caller, &id, ResultPage::WHOLE).await?;
                    (end["agent"], end["result"]) = (agent.into(), job.result.into());
                    send(socket, end.to_string().into()).await;
                    return Ok(close_code::NORMAL);
                }
                Some(step) => step.to_string().into(),
                None => return Ok(close_code::RESTART),
            },
            _ = pings.tick() => Message::Ping(Default::default()),
            received = socket.recv() => match received {
                Some(Ok(_)) => continue,
                _ => return Ok(close_code::NORMAL),
            },
        };
        if !send(socket, message).await {
            return Ok(close_code::AWAY);
        }
    }
}

async fn receive_request(socket: &mut WebSocket) -> Result<Value> {
    let first = async {
        loop {
            match socket.recv().await? {
                Ok(Message::Ping(_) | Message::Pong(_)) => {}
                message => return message.ok(),
            }
        }
    };
    let Ok(Some(message)) = timeout(REQUEST_DEADLINE, first).await else {
        let cure = format!(
            "Send {{\"task\": …}} within a minute of connecting, in at most {MAX_REQUEST_BYTES} bytes."
        );
        return Err(Problem::new(StatusCode::BAD_REQUEST, cure));
    };
    parse_json(&message.into_data()).map_err(|error| {
        Problem::invalid("", format!("Send JSON such as {{\"task\": …}}. This is not: {error}."))
    })
}

/// Whether the client took it.
async fn send(socket: &mut WebSocket, message: Message) -> bool {
    matches!(timeout(SEND_DEADLINE, socket.send(message)).await, Ok(Ok(())))
}

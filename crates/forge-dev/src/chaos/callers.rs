//! Forge's clients. Like any behind a load balancer, they reach some replica, and ask again if it
//! fails them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::{StreamExt, stream};
use serde_json::{Value, json};
use test_kit::librechat::ScriptedLibreChat;
use test_kit::{McpClient, http_client};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::agent;
use super::plan::{Conduct, Door, Plan, REQUIRED_TOOL, STALL_LIMIT, Task};
use super::witness::{Report, Status, Witness};

const WAIT_SECONDS: u64 = 2;
/// After this a replica is taken to be frozen.
const CALL_DEADLINE: Duration = Duration::from_secs(WAIT_SECONDS + 3);
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(8);

pub(super) struct Callers {
    pub(super) plan: Plan,
    pub(super) witness: Arc<Witness>,
    spawn_servers: Vec<McpClient>,
    orchestrators: Vec<String>,
    http: reqwest::Client,
}

impl Callers {
    /// The services are given by their base URLs.
    pub(super) fn new(
        plan: Plan,
        witness: Arc<Witness>,
        spawn_servers: &[String],
        orchestrators: Vec<String>,
    ) -> Self {
        let client = |url| {
            McpClient::new(format!("{url}/mcp")).header("X-Forge-Wait", WAIT_SECONDS.to_string())
        };
        let spawn_servers = spawn_servers.iter().map(client).collect();
        Self { plan, witness, spawn_servers, orchestrators, http: http_client() }
    }

    /// Sees each root task to its end, `at_once` at a time.
    pub(super) async fn work_through_plan(&self, at_once: usize, all_arrived: &CancellationToken) {
        let then_none = std::iter::from_fn(|| {
            all_arrived.cancel();
            None
        });
        let tasks = stream::iter(self.plan.roots().chain(then_none));
        tasks.for_each_concurrent(at_once, |task| self.call_for(task)).await;
    }

    async fn call_for(&self, task: &Task) {
        let mut report = self.spawn(task, None).await;
        let job_id = report.job_id.clone();
        match task.conduct {
            Conduct::Endless => {
                sleep(task.effort * 2).await;
                self.witness.notes().task(task.id).abort_asked_at = Some(Instant::now());
                report = insist(|| self.call(task, "abort_job", json!({"job_id": job_id}))).await;
            }
            // A message has no idempotency key, so it is sent once.
            Conduct::Messaged => {
                let arguments = json!({"job_id": job_id, "message": task.message()});
                let reply = in_time(self.spawn_server().call("message_job", arguments)).await;
                self.witness.notes().task(task.id).message_accepted = reply.is_some();
            }
            _ => {}
        }
        while report.status == Status::Running {
            report = self.check(task, &job_id).await;
        }
    }

    /// `from` is the conversation of the agent that is calling, if one is.
    pub(super) async fn spawn(&self, task: &Task, from: Option<&str>) -> Report {
        let report = match task.door {
            Door::Mcp => insist(|| self.spawn_by_mcp(task, from)).await,
            Door::Http => insist(|| self.spawn_by_http(task)).await,
        };
        self.witness.note_report(task.id, &report);
        report
    }

    /// `reference` is a job's id, or that of one of its conversations.
    pub(super) async fn check(&self, task: &Task, reference: &str) -> Report {
        let arguments = json!({"job_id": reference, "wait_seconds": WAIT_SECONDS});
        insist(|| self.call(task, "check_job", arguments.clone())).await
    }

    async fn spawn_by_mcp(&self, task: &Task, from: Option<&str>) -> Option<Report> {
        let mut arguments = json!({
            "agent_id": agent::NAME,
            "task_prompt": task.prompt(),
            "mode": if task.is_awaited { "monitor" } else { "disconnect" },
            "idempotency_key": task.id.to_string(),
        });
        if task.conduct != Conduct::Unsupervised {
            arguments["required_tools"] = json!([REQUIRED_TOOL]);
            arguments["max_duration_seconds"] = STALL_LIMIT.as_secs().into();
            arguments["max_retries"] = task.max_retries().into();
        }
        let server = match from {
            None => self.spawn_server().clone(),
            Some(conversation) => self
                .spawn_server()
                .header("X-Forge-User", ScriptedLibreChat::USER_ID)
                .header("X-Forge-Conversation", conversation),
        };
        serde_json::from_value(in_time(server.call("spawn_agent", arguments)).await?).ok()
    }

    async fn spawn_by_http(&self, task: &Task) -> Option<Report> {
        let mut body = json!({
            "botId": agent::NAME,
            "message": task.prompt(),
            "mode": if task.is_awaited { "sync" } else { "async" },
            "requiredTools": [REQUIRED_TOOL],
            "maxDurationSeconds": STALL_LIMIT.as_secs(),
            "maxRetries": task.max_retries(),
        });
        if task.has_completion_event() {
            body["completionEvent"] = json!({"name": "chaos/ended"});
        }
        let request = self
            .http
            .post(format!("{}/orchestrator/run", pick(&self.orchestrators)))
            .header("Idempotency-Key", task.id)
            .header("X-Forge-Wait", WAIT_SECONDS)
            .json(&body);
        in_time(async { request.send().await?.error_for_status()?.json().await }).await
    }

    async fn call(&self, task: &Task, tool: &str, arguments: Value) -> Option<Report> {
        let reply = in_time(self.spawn_server().call(tool, arguments)).await?;
        let report = serde_json::from_value(reply).ok()?;
        self.witness.note_report(task.id, &report);
        Some(report)
    }

    fn spawn_server(&self) -> &McpClient {
        pick(&self.spawn_servers)
    }
}

fn pick<T>(replicas: &[T]) -> &T {
    &replicas[fastrand::usize(..replicas.len())]
}

async fn in_time<T, E>(call: impl Future<Output = Result<T, E>>) -> Option<T> {
    timeout(CALL_DEADLINE, Box::pin(call)).await.ok()?.ok()
}

/// The round's own deadline ends this, if nothing else does.
async fn insist<T, Call: Future<Output = Option<T>>>(call: impl Fn() -> Call) -> T {
    let mut pause = FIRST_PAUSE;
    loop {
        if let Some(reply) = call().await {
            return reply;
        }
        sleep(pause.mul_f64(fastrand::f64())).await;
        pause = LONGEST_PAUSE.min(pause * 2);
    }
}

//! Starts a run under ids that are already stored, and says how sure the result is.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use serde::Deserialize;
use serde::de::IgnoredAny;
use serde_json::json;
use tokio::sync::Semaphore;
use tokio::time::{timeout, timeout_at};

use super::Client;
use super::refusal::Refusal;
use crate::http::{self, Reply, TimedBody, permanent, unavailable_for};
use crate::{Start, StartError};

/// Well under the 20 refusals that bring a ban, even if every one of them is refused.
const MAX_STARTS_IN_FLIGHT: usize = 8;
/// Time for the supervisor to learn the limit from a refusal before the next start is sent.
const PAUSE_AFTER_VIOLATION: Duration = Duration::from_secs(2);
const TITLE_TIMEOUT: Duration = Duration::from_secs(1);
/// LibreChat's limit on a JSON request.
const MAX_BODY_BYTES: usize = 3 << 20;

/// Keeps one burst of starts from getting the account banned, whatever limits Forge was given.
pub(super) struct StartGate {
    in_flight: Semaphore,
    closed_until: Mutex<Instant>,
}

impl StartGate {
    pub(super) fn new() -> Self {
        let in_flight = Semaphore::new(MAX_STARTS_IN_FLIGHT);
        Self { in_flight, closed_until: Mutex::new(Instant::now()) }
    }

    fn admit(&self, send_by: Instant) -> Result<(), StartError> {
        let (now, closed_until) = (Instant::now(), *self.closed_until.lock());
        if now < closed_until {
            let message = "LibreChat has just refused a start for one of its limits";
            return Err(StartError::NotStarted(unavailable_for(closed_until - now, message)));
        }
        if now > send_by { Err(StartError::TooLate) } else { Ok(()) }
    }
}

impl Client {
    pub(super) async fn start(&self, start: &Start<'_>) -> Result<(), StartError> {
        let body = TimedBody::new(request_body(start)?, start.send_by);
        self.gate.admit(start.send_by)?;
        // Before the title, whose short deadline must not cut a login off.
        self.login.session().await?;
        self.clear(start).await?;
        if let (Some(title), None) = (start.title, start.run.parent_id) {
            Box::pin(self.set_title(start, title)).await;
        }

        let turn = timeout_at(start.send_by.into(), self.gate.in_flight.acquire()).await;
        let _turn = turn.map_err(|_| StartError::TooLate)?;
        self.gate.admit(start.send_by)?;
        let result = match self.call(|| body.add_to(self.http.post("agents/chat/agents"))).await {
            Ok(reply) => verdict(reply),
            Err(_) if body.was_withheld() => Err(StartError::TooLate),
            Err(http::Error::NotSent(fault)) => Err(StartError::NotStarted(fault)),
            Err(http::Error::ReplyLost(fault)) => Err(StartError::Uncertain(fault)),
        };
        if let Err(StartError::Violation { .. }) = result {
            *self.gate.closed_until.lock() = Instant::now() + PAUSE_AFTER_VIOLATION;
        }
        result
    }

    /// LibreChat makes up no title for a conversation whose id the client chose.
    async fn set_title(&self, start: &Start<'_>, title: &str) {
        let body = json!({"arg": {"conversationId": start.run.conversation_id, "title": title}});
        let patience = TITLE_TIMEOUT.min(start.send_by.duration_since(Instant::now()) / 2);
        let reply = timeout(patience, self.call(|| self.http.post("convos/update").json(&body)));
        if !matches!(reply.await, Ok(Ok(reply)) if reply.status.is_success()) {
            tracing::debug!(job.id = start.run.job_id, "the conversation's title was not set");
        }
    }
}

fn request_body(Start { run, agent_id, prompt, .. }: &Start<'_>) -> Result<String, StartError> {
    let body = json!({
        "endpoint": "agents",
        "agent_id": agent_id,
        "text": prompt,
        "conversationId": run.conversation_id,
        "parentMessageId": run.parent_id.unwrap_or_default(),
        "messageId": run.request_id,
        // Without the suffix the message is not saved.
        "overrideUserMessageId": format!("{}__0", run.request_id),
        "responseMessageId": run.response_id,
        "clientRequestId": run.request_id,
    })
    .to_string();
    if body.len() > MAX_BODY_BYTES {
        let message = "the prompt is over LibreChat's limit of 3 MB; put long material in a file";
        return Err(StartError::NotStarted(permanent(message)));
    }
    Ok(body)
}

fn verdict(mut reply: Reply) -> Result<(), StartError> {
    #[derive(Deserialize)]
    struct Started {
        #[serde(rename = "status")]
        _status: IgnoredAny,
    }

    let Err(fault) = reply.success::<Started>() else { return Ok(()) };
    Err(match (Refusal::read(&mut reply), reply.status.as_u16()) {
        (Some(Refusal::Limit(limit)), _) => {
            StartError::Violation { limit, retry_after: reply.retry_after, message: fault.message }
        }
        (Some(_), _) | (None, 300..500 | 503) => StartError::NotStarted(fault),
        (None, _) => StartError::Uncertain(fault),
    })
}

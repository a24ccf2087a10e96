//! Acts on a live run: abort, steer, approve. LibreChat addresses these by conversation, so each
//! first asks for the status, to see that the conversation's run is the one that is meant.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use monitor_core::Fault;
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use uuid::Uuid;

use super::Client;
use super::content::{ResumeState, is_id, steer_id, steer_text};
use super::refusal::Refusal;
use crate::http::{Reply, TimedBody, permanent, unavailable, unavailable_for};
use crate::{AbortVerdict, Run};

/// Steers and approvals count against LibreChat's 40 messages a minute, of which Forge's default
/// gives 30 to starts.
const SPARE_MESSAGES: usize = 10;
/// A message that is not steered is delivered when the turn ends, so approvals get the last few.
const SPARE_MESSAGES_FOR_STEERS: usize = 7;
/// After a refusal that names no wait. Repeating a message at this pace keeps to the spare ones.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(7);

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Status {
    active: bool,
    created_at: Option<u64>,
    /// 0.8.7 has no such field.
    generation_protocol_version: Option<u32>,
    resume_state: Option<ResumeState>,
}

impl Status {
    /// With it, 0.8.8 refuses a command if the conversation has had a newer run since.
    fn fence(&self) -> Option<u64> {
        self.generation_protocol_version.and(self.created_at)
    }

    /// The fence and the state of a run on a server that can steer and pause.
    fn into_steerable(self) -> Option<(u64, ResumeState)> {
        self.fence().zip(self.resume_state)
    }
}

impl Client {
    pub(super) async fn status(&self, conversation_id: Uuid) -> Result<Status, Fault> {
        let status: Status = self.get(&format!("agents/chat/status/{conversation_id}")).await?;
        self.aborts_can_miss.store(status.generation_protocol_version.is_none(), Ordering::Relaxed);
        Ok(status)
    }

    /// `None` unless this very run is live.
    pub(super) async fn live_status(&self, run: &Run) -> Result<Option<Status>, Fault> {
        let status = self.status(run.conversation_id).await?;
        let state = status.resume_state.as_ref();
        let is_foreign = state.is_some_and(|state| state.is_of_another_run(run.response_id));
        Ok((status.active && !is_foreign).then_some(status))
    }

    pub(super) async fn abort(&self, run: &Run, send_by: Instant) -> Result<AbortVerdict, Fault> {
        #[derive(Deserialize)]
        struct Aborted {
            success: bool,
            aborted: Option<String>,
        }

        let Some(status) = self.live_status(run).await? else {
            return Ok(AbortVerdict::NotRunning);
        };
        let body =
            json!({"conversationId": run.conversation_id, "generationCreatedAt": status.fence()});
        let body = TimedBody::new(body.to_string(), send_by);
        let reply = self.call(|| body.add_to(self.http.post("agents/chat/abort"))).await;
        if body.was_withheld() {
            return Err(unavailable("the abort was not sent in time"));
        }
        let mut reply = reply?;
        if reply.is_not_found() || reply.complaint().code.as_deref() == Some("RUN_REPLACED") {
            return Ok(AbortVerdict::NotRunning);
        }
        Ok(match reply.success()? {
            Aborted { success: false, .. } => AbortVerdict::NotRunning,
            Aborted { aborted: Some(other), .. } if !is_id(&other, run.conversation_id) => {
                AbortVerdict::Misdirected(other.parse().unwrap_or_default())
            }
            Aborted { .. } => AbortVerdict::Stopped,
        })
    }

    pub(super) async fn steer(&self, run: &Run, id: &str, text: &str) -> Result<bool, Fault> {
        let status = self.live_status(run).await?;
        let Some((fence, state)) = status.and_then(Status::into_steerable) else {
            return Ok(false);
        };
        let queued = state.pending_steers.iter().map(|steer| steer_id(&steer.text.0));
        let applied = state.aggregated_content.iter().map(|part| part.steer_id());
        if queued.chain(applied).any(|taken| taken == Some(id)) {
            return Ok(true);
        }
        if state.pending_action.is_some()
            || self.login.spare_message(SPARE_MESSAGES_FOR_STEERS).await?.is_err()
        {
            return Ok(false);
        }
        let body = json!({
            "conversationId": run.conversation_id,
            "generationCreatedAt": fence,
            "text": steer_text(id, text),
        });
        let mut reply = self.send_message("agents/chat/steer", &body).await?;
        match reply.status.as_u16() {
            202 => Ok(true),
            400..=499 | 501 => Ok(false),
            _ => Err(reply.fault()),
        }
    }

    pub(super) async fn answer_approval(
        &self,
        run: &Run,
        id: &str,
        approve: bool,
    ) -> Result<bool, Fault> {
        let status = self.live_status(run).await?;
        let Some((fence, state)) = status.and_then(Status::into_steerable) else {
            return Ok(false);
        };
        let Some(action) = state.pending_action.filter(|action| action.action_id == id) else {
            return Ok(false);
        };
        let decide = |call_id: &str| {
            if approve {
                json!({"tool_call_id": call_id, "decision": "approve"})
            } else {
                json!({"tool_call_id": call_id, "decision": "reject", "reason": "a person said no"})
            }
        };
        let calls = action.payload.action_requests.iter();
        let decisions: Vec<Value> = calls.map(|call| decide(&call.tool_call_id.0)).collect();
        if decisions.is_empty() {
            return Err(permanent(
                "the agent asked a question, not for consent; answer in LibreChat, or abort the job",
            ));
        }
        self.login.spare_message(SPARE_MESSAGES).await?.map_err(|wait| {
            unavailable_for(
                wait,
                "LibreChat's messages for this minute are used up; try again soon",
            )
        })?;

        let body = json!({
            "endpoint": "agents",
            "agent_id": state.model.0,
            "conversationId": run.conversation_id,
            "generationCreatedAt": fence,
            "actionId": id,
            "decisions": decisions,
        });
        let mut reply = self.send_message("agents/chat/resume", &body).await?;
        if reply.status == StatusCode::CONFLICT || reply.is_not_found() {
            return Ok(false);
        }
        reply.success::<serde::de::IgnoredAny>().map(|_| true)
    }

    /// An approval is offered until it is taken, and each refusal for a limit counts towards a ban.
    async fn send_message(&self, path: &str, body: &Value) -> Result<Reply, Fault> {
        let mut reply = self.call(|| self.http.post(path).json(body)).await?;
        if reply.status == StatusCode::TOO_MANY_REQUESTS || Refusal::read(&mut reply).is_some() {
            self.login.pause_messages(reply.retry_after.unwrap_or(PAUSE_AFTER_REFUSAL)).await?;
        }
        Ok(reply)
    }
}

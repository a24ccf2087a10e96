//! A run as the server holds it: what it has produced, and who is watching.

use std::io;
use std::sync::Arc;

use axum::body::Bytes;
use parking_lot::Mutex;
use serde::Serialize;
use serde_json::{Value, json};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::CancellationToken;

use super::wire::{cut, frame, to_json};

/// The subscribers of a conversation. On 0.8.7 overlapping runs share them.
pub(super) type Audience = Arc<Mutex<Vec<mpsc::UnboundedSender<io::Result<Bytes>>>>>;

pub(super) struct Job {
    /// Counts the server's runs from 0. It also stands in for the time of creation.
    pub(super) serial: usize,
    pub(super) agent_id: String,
    pub(super) conversation_id: String,
    pub(super) parent_id: String,
    pub(super) request_id: String,
    pub(super) response_id: String,
    pub(super) prompt: String,
    pub(super) audience: Audience,
    /// Held while a change is published, so that a snapshot and the frames after it never overlap.
    pub(super) output: Mutex<Output>,
    pub(super) ended: CancellationToken,
}

#[derive(Default)]
pub(super) struct Output {
    pub(super) parts: Vec<Part>,
    pub(super) usage: Vec<Value>,
    pub(super) queued_steers: Vec<String>,
    pub(super) pause: Option<Pause>,
    /// Why the run failed before it began.
    pub(super) start_error: Option<&'static str>,
}

pub(super) struct Pause {
    pub(super) action: Value,
    pub(super) decision: oneshot::Sender<bool>,
}

#[derive(Clone, Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(super) enum Part {
    Text { text: String },
    Think { think: String },
    ToolCall { tool_call: ToolCall },
    Steer { steer: String },
    Error { error: String },
}

#[derive(Clone, Serialize)]
pub(super) struct ToolCall {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) args: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(super) output: Option<String>,
}

impl Job {
    pub(super) fn publish(&self, name: &str, data: &str) {
        let mut audience = self.audience.lock();
        if !audience.is_empty() {
            let frame = frame(name, data);
            audience.retain(|subscriber| subscriber.send(Ok(frame.clone())).is_ok());
        }
    }

    pub(super) fn publish_event(&self, event: &str, data: &Value) {
        self.publish("message", &format!(r#"{{"event":"{event}","data":{}}}"#, to_json(data)));
    }

    /// The frames from now on; with `resume`, after a snapshot of what came before.
    pub(super) fn subscribe(&self, resume: bool) -> mpsc::UnboundedReceiver<io::Result<Bytes>> {
        let (subscriber, frames) = mpsc::unbounded_channel();
        let send = |name, data: Value| subscriber.send(Ok(frame(name, &to_json(&data)))).ok();
        let output = self.output.lock();
        if resume {
            let state = self.resume_state(&output);
            send("message", json!({"sync": true, "resumeState": state, "pendingEvents": []}));
        }
        if let Some(error) = output.start_error {
            send("error", json!({"error": error}));
        } else {
            self.audience.lock().push(subscriber);
        }
        frames
    }

    pub(super) fn is_watched(&self) -> bool {
        self.audience.lock().iter().any(|subscriber| !subscriber.is_closed())
    }

    pub(super) fn cut_streams(&self) {
        for subscriber in self.audience.lock().drain(..) {
            subscriber.send(cut()).ok();
        }
    }

    /// Lets a paused run go on, and says whether it was paused.
    pub(super) fn decide(&self, approve: bool) -> bool {
        self.output.lock().pause.take().is_some_and(|pause| pause.decision.send(approve).is_ok())
    }

    pub(super) fn resume_state(&self, output: &Output) -> Value {
        let steps = output.parts.iter().enumerate().map(|(index, part)| self.step(index, part));
        let steers = output.queued_steers.iter().map(|text| json!({"text": text}));
        json!({
            "runSteps": steps.collect::<Value>(),
            "aggregatedContent": output.parts,
            "userMessage": self.request_message(),
            "responseMessageId": self.response_id,
            "conversationId": self.conversation_id,
            "model": self.agent_id,
            "collectedUsage": output.usage,
            "pendingSteers": steers.collect::<Value>(),
            "pendingAction": output.pause.as_ref().map(|pause| &pause.action),
        })
    }

    pub(super) fn step(&self, index: usize, part: &Part) -> Value {
        let details = match part {
            Part::ToolCall { tool_call: ToolCall { id, name, .. } } => {
                json!({"type": "tool_calls", "tool_calls": [{"id": id, "name": name, "args": {}}]})
            }
            _ => json!({"type": "message_creation"}),
        };
        let id = format!("step_{index}");
        json!({"id": id, "index": index, "runId": self.response_id, "stepDetails": details})
    }

    pub(super) fn request_message(&self) -> Value {
        json!({
            "messageId": self.request_id,
            "parentMessageId": self.parent_id,
            "conversationId": self.conversation_id,
            "sender": "User",
            "text": self.prompt,
            "isCreatedByUser": true,
        })
    }

    pub(super) fn response_message(&self, output: &Output, unfinished: bool) -> Value {
        let mut message = json!({
            "messageId": self.response_id,
            "parentMessageId": self.request_id,
            "conversationId": self.conversation_id,
            "model": self.agent_id,
            "isCreatedByUser": false,
            "error": false,
            "unfinished": unfinished,
            "text": "",
            "content": output.parts,
        });
        if !output.usage.is_empty() {
            let sum =
                |field| output.usage.iter().filter_map(|call| call.get(field)?.as_u64()).sum();
            let (input, output): (u64, u64) = (sum("input_tokens"), sum("output_tokens"));
            let usage = json!({"input": input, "output": output, "cacheWrite": 0, "cacheRead": 0});
            message["metadata"] = json!({"usage": usage});
            if !unfinished {
                message["metadata"]["contextUsage"] = json!({"runId": self.response_id});
            }
        }
        message
    }
}

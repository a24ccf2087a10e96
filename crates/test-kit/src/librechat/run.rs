//! What a scripted agent can see and do.

use std::sync::Arc;

use serde_json::{Value, json};
use tokio::sync::oneshot;
use uuid::Uuid;

use super::job::{Job, Output, Part, Pause, ToolCall};
use super::wire::to_json;
use super::world::Shared;
use super::{RunEnd, Version};

/// One run of a scripted agent. Once the run has ended, its methods do nothing.
#[derive(Clone)]
pub struct Run {
    pub(super) world: Shared,
    pub(super) job: Arc<Job>,
    pub(super) version: Version,
    pub(super) earlier_runs: usize,
}

/// An earlier message of the conversation.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Turn {
    pub from_user: bool,
    pub text: String,
}

impl Run {
    pub fn prompt(&self) -> &str {
        &self.job.prompt
    }

    pub fn conversation_id(&self) -> &str {
        &self.job.conversation_id
    }

    /// The messages that the model would see before the prompt, oldest first.
    pub fn history(&self) -> Vec<Turn> {
        self.world.lock().history(&self.job.conversation_id, &self.job.parent_id)
    }

    /// How many runs this agent had before this one.
    pub fn earlier_runs(&self) -> usize {
        self.earlier_runs
    }

    /// The steering messages that have entered this run. They do so when a tool returns.
    pub fn steers(&self) -> Vec<String> {
        let output = self.job.output.lock();
        let steer = |part: &Part| match part {
            Part::Steer { steer } => Some(steer.clone()),
            _ => None,
        };
        output.parts.iter().filter_map(steer).collect()
    }

    /// Streams a piece of the answer.
    pub fn say(&self, text: impl AsRef<str>) {
        self.stream("on_message_delta", "text", text.as_ref(), Part::Text { text: String::new() });
    }

    /// Streams a piece of reasoning.
    pub fn think(&self, text: impl AsRef<str>) {
        let empty = Part::Think { think: String::new() };
        self.stream("on_reasoning_delta", "think", text.as_ref(), empty);
    }

    /// A tool call that returns at once. `arguments` is JSON, as text or as a `Value`.
    pub fn use_tool(&self, name: &str, arguments: impl ToString, output: impl AsRef<str>) {
        let arguments = arguments.to_string();
        let index = self.open_tool(name, &arguments);
        self.close_tool(index, arguments, output.as_ref());
    }

    /// A tool call that is open until `call` gives its output, which is returned as well.
    pub async fn call_tool(
        &self,
        name: &str,
        arguments: impl ToString,
        call: impl Future<Output = String>,
    ) -> String {
        let arguments = arguments.to_string();
        let index = self.open_tool(name, &arguments);
        let output = call.await;
        self.close_tool(index, arguments, &output);
        output
    }

    /// A tool call that waits for a person's consent, as on 0.8.8. Says whether it was approved;
    /// if not, its output is `Blocked: …`.
    pub async fn ask_approval(&self, name: &str, arguments: impl ToString, output: &str) -> bool {
        let arguments = arguments.to_string();
        let index = self.open_tool(name, &arguments);
        let request = json!({
            "tool_call_id": call_id(index),
            "name": name,
            "arguments": serde_json::from_str::<Value>(&arguments).unwrap_or_default(),
        });
        let action = json!({
            "actionId": Uuid::new_v4(),
            "responseMessageId": self.job.response_id,
            "payload": {"type": "tool_approval", "action_requests": [request]},
        });
        let (decision, decided) = oneshot::channel();
        self.world.lock().pause(&self.job);
        self.change(|output| {
            self.job.publish_event("on_pending_action", &action);
            output.pause = Some(Pause { action, decision });
        });
        let approved = decided.await.unwrap_or(false);
        self.world.lock().resume(&self.job);
        self.close_tool(index, arguments, if approved { output } else { "Blocked: rejected" });
        approved
    }

    /// Reports a finished model call. A run that never does has no usage, as with some providers.
    pub fn usage(&self, input_tokens: u64, output_tokens: u64) {
        self.change(|output| {
            let usage = json!({
                "input_tokens": input_tokens,
                "output_tokens": output_tokens,
                "total_tokens": input_tokens + output_tokens,
                "model": "scripted",
                "runId": self.job.response_id,
                "seq": output.usage.len() + 1,
            });
            self.job.publish_event("on_token_usage", &usage);
            output.usage.push(usage);
        });
    }

    /// Stays silent until the run is stopped.
    pub async fn hang(&self) {
        std::future::pending::<()>().await;
    }

    /// Ends the run with a provider's error, such as `429 Rate limit reached` or `terminated`.
    pub fn fail(&self, error: impl Into<String>) {
        self.world.lock().end(&self.job, RunEnd::Failed(error.into()));
    }

    /// Stops the run as a person in LibreChat would.
    pub fn abort_as_person(&self) {
        self.world.lock().end(&self.job, RunEnd::Aborted);
    }

    /// Ends the run as LibreChat does after twenty silent minutes.
    pub fn time_out(&self) {
        self.world.lock().end(&self.job, RunEnd::TimedOut);
    }

    /// Sends `data` as it is, in a frame named `message` or `error`. Nothing is stored.
    pub fn raw_frame(&self, name: &str, data: &str) {
        self.change(|_| self.job.publish(name, data));
    }

    fn change<T>(&self, change: impl FnOnce(&mut Output) -> T) -> Option<T> {
        let mut output = self.job.output.lock();
        (!self.job.ended.is_cancelled()).then(|| change(&mut output))
    }

    fn open_step(&self, output: &mut Output, part: Part) -> usize {
        let index = output.parts.len();
        self.job.publish_event("on_run_step", &self.job.step(index, &part));
        output.parts.push(part);
        index
    }

    fn stream(&self, event: &str, kind: &str, piece: &str, empty: Part) {
        self.change(|output| {
            if output.parts.last().map(std::mem::discriminant) != Some(std::mem::discriminant(&empty))
            {
                self.open_step(output, empty);
            }
            let index = output.parts.len() - 1;
            if let Part::Text { text } | Part::Think { think: text } = &mut output.parts[index] {
                text.push_str(piece);
            }
            // Benchmarks send millions of these, so no `Value` is built.
            let piece = to_json(piece);
            let data = format!(
                r#"{{"event":"{event}","data":{{"id":"step_{index}","delta":{{"content":[{{"type":"{kind}","{kind}":{piece}}}]}}}}}}"#
            );
            self.job.publish("message", &data);
        });
    }

    fn open_tool(&self, name: &str, arguments: &str) -> usize {
        let opened = self.change(|output| {
            let id = call_id(output.parts.len());
            let tool_call = ToolCall { id, name: name.into(), args: String::new(), output: None };
            let index = self.open_step(output, Part::ToolCall { tool_call });
            let delta = json!({"type": "tool_calls", "tool_calls": [{"args": arguments}]});
            let step = json!({"id": format!("step_{index}"), "delta": delta});
            self.job.publish_event("on_run_step_delta", &step);
            index
        });
        opened.unwrap_or_default()
    }

    fn close_tool(&self, index: usize, arguments: String, result: &str) {
        self.change(|output| {
            let Part::ToolCall { tool_call } = &mut output.parts[index] else { return };
            (tool_call.args, tool_call.output) = (arguments, Some(result.to_owned()));
            let id = format!("step_{index}");
            let result = json!({"id": id, "index": 0, "type": "tool_call", "tool_call": tool_call});
            self.job.publish_event("on_run_step_completed", &json!({"result": result}));
            if self.version == Version::V088 {
                let closed = json!({"id": id, "type": "tool_calls", "status": "completed"});
                self.job.publish_event("on_run_step_closed", &closed);
            }
            for steer in output.queued_steers.drain(..) {
                let part = Part::Steer { steer };
                self.job.publish_event("on_steer_applied", &json!({"part": part}));
                output.parts.push(part);
            }
        });
    }
}

/// Ids repeat from run to run, as some providers' do.
fn call_id(index: usize) -> String {
    format!("call_{index}")
}

//! What a run produced, as messages and snapshots hold it, and how that shows the run's ending.

use monitor_core::{
    Approval, Ending, Fault, FaultKind, Outcome, ToolCall, ToolResult, Usage, Work,
};
use serde::{Deserialize, Deserializer, de};
use serde_json::value::RawValue;
use uuid::Uuid;

use crate::classify_error;

/// LibreChat has no error flag for tools, only these ways of beginning their output.
const FAILURE_PREFIXES: [&str; 3] = ["Error:", "Error processing tool:", "Blocked:"];
const BYTES_PER_TOKEN: u64 = 4;
/// LibreChat keeps a client's id for a steering message only on some set-ups, so the id travels
/// at the end of the text.
const STEER_MARK: &str = "\n\nForge message id: ";

/// A field that is usually a string. Null reads as empty, and any other value as its JSON.
#[derive(Default)]
pub(super) struct Text(pub(super) String);

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match <&RawValue>::deserialize(deserializer)?.get() {
            "null" => Ok(Self::default()),
            json if json.starts_with('"') => {
                serde_json::from_str(json).map(Self).map_err(de::Error::custom)
            }
            json => Ok(Self(json.to_owned())),
        }
    }
}

/// A list that may be null, or have nulls in it.
#[derive(Deserialize)]
pub(super) struct List<T>(Option<Vec<Option<T>>>);

impl<T> Default for List<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T> List<T> {
    pub(super) fn iter(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flatten().flatten()
    }

    pub(super) fn items(self) -> impl Iterator<Item = T> {
        self.0.into_iter().flatten().flatten()
    }
}

/// Whether an id on the wire is this one.
pub(super) fn is_id(text: &str, id: Uuid) -> bool {
    Uuid::try_parse(text) == Ok(id)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Part {
    #[serde(rename = "type")]
    pub(super) kind: PartKind,
    pub(super) text: Text,
    pub(super) think: Text,
    steer: Text,
    error: Text,
    tool_call: Option<WireToolCall>,
}

#[derive(Default, Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum PartKind {
    Text,
    Think,
    ToolCall,
    Steer,
    Error,
    #[default]
    #[serde(other)]
    Other,
}

impl Part {
    pub(super) fn steer_id(&self) -> Option<&str> {
        steer_id(&self.steer.0)
    }
}

pub(super) fn steer_text(id: &str, text: &str) -> String {
    format!("{text}{STEER_MARK}{id}")
}

pub(super) fn steer_id(text: &str) -> Option<&str> {
    Some(text.rsplit_once(STEER_MARK)?.1)
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct WireToolCall {
    pub(super) id: Text,
    pub(super) name: Text,
    args: Text,
    output: Option<Text>,
}

impl From<WireToolCall> for ToolCall {
    fn from(call: WireToolCall) -> Self {
        let result = call.output.map(|Text(output)| {
            let succeeded = !FAILURE_PREFIXES.iter().any(|prefix| output.starts_with(prefix));
            ToolResult { output, succeeded }
        });
        Self { id: call.id.0, name: call.name.0, arguments: call.args.0, result }
    }
}

/// One finished model call.
#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct TokenUsage {
    pub(super) model: Text,
    input_tokens: Option<u64>,
    output_tokens: Option<u64>,
}

impl TokenUsage {
    pub(super) fn usage(&self) -> Usage {
        Usage {
            input_tokens: self.input_tokens.unwrap_or(0),
            output_tokens: self.output_tokens.unwrap_or(0),
            model_calls: 1,
            estimated: false,
        }
    }
}

/// What a run is paused for.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct PendingAction {
    pub(super) action_id: String,
    #[serde(default)]
    pub(super) payload: ActionPayload,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ActionPayload {
    pub(super) action_requests: List<ActionRequest>,
    #[serde(alias = "questions")]
    question: Text,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct ActionRequest {
    pub(super) tool_call_id: Text,
    name: Text,
    arguments: Text,
}

impl From<PendingAction> for Approval {
    fn from(PendingAction { action_id, payload }: PendingAction) -> Self {
        let describe = |call: &ActionRequest| format!("{} {:.1000}", call.name.0, call.arguments.0);
        let calls: Vec<_> = payload.action_requests.iter().map(describe).collect();
        let description = if calls.is_empty() {
            format!("The agent asks: {:.1000}", payload.question.0)
        } else {
            format!("The agent wants to call {}", calls.join(" and "))
        };
        Self { id: action_id, description }
    }
}

/// A live run so far, as the first frame of a stream and a status answer give it.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct ResumeState {
    response_message_id: Option<String>,
    /// The agent's id.
    pub(super) model: Text,
    pub(super) run_steps: List<Step>,
    pub(super) aggregated_content: List<Part>,
    collected_usage: List<TokenUsage>,
    pub(super) pending_steers: List<Part>,
    pub(super) pending_action: Option<PendingAction>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Step {
    pub(super) id: Text,
    pub(super) step_details: StepDetails,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct StepDetails {
    pub(super) tool_calls: List<WireToolCall>,
}

impl ResumeState {
    /// For a moment after its start a run has no response id, and could be anybody's.
    pub(super) fn is_of_another_run(&self, response_id: Uuid) -> bool {
        self.response_message_id.as_ref().is_some_and(|id| !is_id(id, response_id))
    }

    pub(super) fn into_work(self) -> Work {
        Work {
            required_tools: Box::default(),
            result_schema: None,
            usage: self.collected_usage.iter().fold(Usage::default(), |sum, it| sum + it.usage()),
            approval: self.pending_action.map(Approval::from),
            ..Content::read(self.aggregated_content).work
        }
    }
}

/// A stored message, or one of the two in a `final` frame.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct Message {
    pub(super) message_id: String,
    pub(super) text: Text,
    /// Of an answer, the agent's id.
    model: Text,
    content: List<Part>,
    error: Option<bool>,
    unfinished: Option<bool>,
    #[serde(rename = "finish_reason")]
    finish_reason: Text,
    metadata: Option<Metadata>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    usage: Option<StoredUsage>,
    context_usage: Option<de::IgnoredAny>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct StoredUsage {
    input: u64,
    output: u64,
    cache_read: u64,
    cache_write: u64,
}

impl Message {
    pub(super) fn agent_id(&self) -> &str {
        &self.model.0
    }

    pub(super) fn has_usage(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.usage.is_some())
    }

    pub(super) fn has_usage_of_last_call(&self) -> bool {
        self.metadata.as_ref().is_some_and(|metadata| metadata.context_usage.is_some())
    }

    /// `streamed` is the usage that the run's stream reported, and `prompt_bytes` the size of its
    /// prompt, if known.
    pub(super) fn into_outcome(self, streamed: Usage, prompt_bytes: usize) -> Outcome {
        let Content { mut work, error, ends_in_open_call, model_calls } =
            Content::read(self.content);
        let ending = if let Some(error) = error {
            Ending::Failed(classify_error(&error, None))
        } else if self.error == Some(true) {
            Ending::Failed(classify_error(&self.text.0, None))
        } else if self.finish_reason.0 == "tool_call_limit" {
            Ending::Failed(Fault::new(FaultKind::Error, "the agent reached its recursion limit"))
        } else if self.unfinished == Some(true) || ends_in_open_call {
            Ending::Aborted
        } else {
            Ending::Finished
        };
        if work.streamed_bytes == 0 && self.error != Some(true) {
            work.answer = self.text.0;
        }

        let stored = self.metadata.and_then(|metadata| metadata.usage).map(|usage| Usage {
            input_tokens: [usage.input, usage.cache_read, usage.cache_write]
                .into_iter()
                .fold(0, u64::saturating_add),
            output_tokens: usage.output,
            model_calls,
            estimated: false,
        });
        let reported = [streamed].into_iter().chain(stored).find(|it| it.total_tokens() > 0);
        work.usage = reported.unwrap_or_else(|| estimate(&work, prompt_bytes, model_calls));
        Outcome { ending, work, stored: true }
    }
}

/// A lower bound: the system prompt is unknown, and each text is counted once.
fn estimate(work: &Work, prompt_bytes: usize, model_calls: u32) -> Usage {
    if model_calls == 0 {
        return Usage::default();
    }
    let results = work.tool_calls.iter().filter_map(|call| call.result.as_ref());
    let read = prompt_bytes + results.map(|result| result.output.len()).sum::<usize>();
    let arguments: usize = work.tool_calls.iter().map(|call| call.arguments.len()).sum();
    Usage {
        input_tokens: (read as u64).div_ceil(BYTES_PER_TOKEN),
        output_tokens: (work.streamed_bytes + arguments as u64).div_ceil(BYTES_PER_TOKEN),
        model_calls,
        estimated: true,
    }
}

#[derive(Default)]
struct Content {
    work: Work,
    error: Option<String>,
    /// A call has no output, and the model wrote nothing after it.
    ends_in_open_call: bool,
    /// At least this many: one to begin with, and one whenever the model writes after its tools.
    model_calls: u32,
}

impl Content {
    fn read(parts: List<Part>) -> Self {
        let mut content = Self::default();
        let work = &mut content.work;
        let (mut answer_from, mut after_tools) = (0, false);
        for part in parts.items() {
            match part.kind {
                PartKind::Text | PartKind::Think => {
                    let text = if part.kind == PartKind::Text { part.text.0 } else { part.think.0 };
                    if text.is_empty() {
                        continue;
                    }
                    work.streamed_bytes += text.len() as u64;
                    content.model_calls += u32::from(after_tools || content.model_calls == 0);
                    (after_tools, content.ends_in_open_call) = (false, false);
                    if part.kind == PartKind::Text {
                        work.answer.push_str(&text);
                    }
                }
                PartKind::ToolCall => {
                    let Some(call) = part.tool_call.map(ToolCall::from) else { continue };
                    content.model_calls = content.model_calls.max(1);
                    content.ends_in_open_call |= call.result.is_none();
                    (answer_from, after_tools) = (work.answer.len(), true);
                    work.tool_calls.push(call);
                }
                PartKind::Steer => work.steered.extend(part.steer_id().map(str::to_owned)),
                PartKind::Error => content.error = Some(part.error.0 + &part.text.0),
                PartKind::Other => {}
            }
        }
        if !work.answer[answer_from..].trim().is_empty() {
            work.answer.drain(..answer_from);
        }
        content
    }
}

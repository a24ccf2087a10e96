//! What is said to a model and what it answers, whichever API carries it.

use monitor_core::Usage;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

/// A rough figure, for providers that report no usage and for deciding when to compact.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

pub(super) fn estimated_tokens(bytes: usize) -> u64 {
    bytes.div_ceil(BYTES_PER_TOKEN) as u64
}

/// What a chat template adds to each message.
const FRAMING_BYTES: usize = 16;

#[derive(Debug, Clone, Copy, Default)]
pub struct Request<'a> {
    /// `provider:model`, or a model of the default provider. `None` is `FORGE_MODEL`.
    pub model: Option<&'a str>,
    pub system: &'a str,
    pub messages: &'a [Message],
    pub tools: &'a [ToolSpec<'a>],
    pub tool_format: ToolFormat,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, Serialize)]
pub struct ToolSpec<'a> {
    pub name: &'a str,
    pub description: &'a str,
    pub parameters: &'a serde_json::Map<String, Value>,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum ToolFormat {
    /// The API's own tool calls, unless the provider says that the model has none.
    #[default]
    Native,
    /// `Action:` and `Action Input:` lines in the model's text.
    Text,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Message {
    User(String),
    Assistant(Turn),
    Tool { call_id: String, output: String },
}

/// What a model said in one call.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub text: String,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub calls: Vec<Call>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(crate) sealed: Option<SealedReasoning>,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Call {
    pub id: String,
    pub name: String,
    /// Always a JSON object, since some servers fail on a past call that holds anything else.
    pub arguments: String,
    /// Why the call must not be run, in words for the model.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub flaw: Option<String>,
}

/// Reasoning that a provider wants back with the turn. No other model can read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct SealedReasoning {
    pub(super) model: String,
    pub(super) items: Vec<Value>,
}

/// A piece of a reply, as it arrives.
#[derive(Debug, Clone, PartialEq)]
pub enum Delta {
    Text(String),
    Reasoning(String),
    /// Other output, such as a fragment of a call's arguments.
    Progress,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Completion {
    /// As `provider:model`.
    pub model: String,
    pub turn: Turn,
    pub usage: Usage,
    /// The model reached its output limit, so the turn is unfinished.
    pub truncated: bool,
}

impl Request<'_> {
    pub(crate) fn bytes(&self) -> usize {
        let tools = serde_json::to_string(self.tools).map_or(0, |json| json.len());
        self.system.len() + tools + self.messages.iter().map(Message::bytes).sum::<usize>()
    }
}

impl Message {
    pub(crate) fn bytes(&self) -> usize {
        FRAMING_BYTES
            + match self {
                Self::User(text) | Self::Tool { output: text, .. } => text.len(),
                Self::Assistant(turn) => {
                    let calls = turn.calls.iter().map(|c| c.name.len() + c.arguments.len());
                    turn.text.len() + calls.sum::<usize>()
                }
            }
    }
}

impl Turn {
    /// Some providers refuse a past message with nothing in it.
    pub(super) fn is_empty(&self) -> bool {
        self.text.is_empty() && self.calls.is_empty()
    }

    pub(super) fn sealed_for(&self, model: &str) -> &[Value] {
        self.sealed.as_ref().filter(|sealed| sealed.model == model).map_or(&[], |s| &s.items)
    }
}

//! What a script answers: a sequence of parts, or an HTTP error.

use std::time::Duration;

use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;

use super::ModelRequest;

/// Built part by part, as in `Reply::text("Looking.").and_call("find", json!({"query": "x"}))`.
/// The default is an empty answer.
#[derive(Debug, Clone, Default)]
pub struct Reply {
    pub(super) parts: Vec<Part>,
    pub(super) refusal: Option<Refusal>,
    pub(super) out_of_tokens: bool,
    usage: ReportedUsage,
}

#[derive(Debug, Clone)]
pub(super) enum Part {
    Text(String),
    Reasoning(String),
    Call { name: String, arguments: String },
    Wait(Wait),
    Raw(String),
    Error(String),
    Cut,
}

#[derive(Debug, Clone)]
pub(super) enum Wait {
    For(Duration),
    Until(CancellationToken),
}

#[derive(Debug, Clone)]
pub(super) struct Refusal {
    pub(super) status: u16,
    pub(super) body: Value,
    pub(super) retry_after: Option<u64>,
}

#[derive(Debug, Clone, Copy, Default)]
enum ReportedUsage {
    #[default]
    FromLength,
    Exactly(u64, u64),
    Nothing,
}

/// A piece of a streamed reply.
pub(super) enum Frame {
    Bytes(String),
    Wait(Wait),
}

impl Reply {
    pub fn text(text: impl Into<String>) -> Self {
        Self::default().and_text(text)
    }

    pub fn reasoning(text: impl Into<String>) -> Self {
        Self::default().and_reasoning(text)
    }

    pub fn call(name: impl Into<String>, arguments: impl ToString) -> Self {
        Self::default().and_call(name, arguments)
    }

    /// Sends the headers, and then nothing.
    pub fn hang() -> Self {
        Self::default().and_hang()
    }

    /// Sends exactly this as the stream.
    pub fn raw_sse(stream: impl Into<String>) -> Self {
        Self::default().and_raw(stream).and_cut()
    }

    pub fn http_error(status: u16, message: &str) -> Self {
        Self::http_json(status, error_body(message))
    }

    pub fn http_json(status: u16, body: Value) -> Self {
        Self { refusal: Some(Refusal { status, body, retry_after: None }), ..Self::default() }
    }

    pub fn rate_limited(retry_after_seconds: u64) -> Self {
        let body = error_body("Rate limit reached");
        let refusal = Refusal { status: 429, body, retry_after: Some(retry_after_seconds) };
        Self { refusal: Some(refusal), ..Self::default() }
    }

    /// Text is streamed a word at a time.
    pub fn and_text(self, text: impl Into<String>) -> Self {
        self.and(Part::Text(text.into()))
    }

    pub fn and_reasoning(self, text: impl Into<String>) -> Self {
        self.and(Part::Reasoning(text.into()))
    }

    /// `arguments` is a JSON value, or a string that is sent as it is.
    pub fn and_call(self, name: impl Into<String>, arguments: impl ToString) -> Self {
        self.and(Part::Call { name: name.into(), arguments: arguments.to_string() })
    }

    pub fn and_pause(self, duration: Duration) -> Self {
        self.and(Part::Wait(Wait::For(duration)))
    }

    /// Sends nothing more until the test cancels `gate`.
    pub fn and_wait_for(self, gate: &CancellationToken) -> Self {
        self.and(Part::Wait(Wait::Until(gate.clone())))
    }

    pub fn and_hang(self) -> Self {
        self.and_wait_for(&CancellationToken::new())
    }

    /// Puts these bytes into the stream, such as a comment line.
    pub fn and_raw(self, bytes: impl Into<String>) -> Self {
        self.and(Part::Raw(bytes.into()))
    }

    /// Ends the stream with an error, after HTTP 200.
    pub fn and_error(self, message: impl Into<String>) -> Self {
        self.and(Part::Error(message.into()))
    }

    /// Ends the stream without a finish reason.
    pub fn and_cut(self) -> Self {
        self.and(Part::Cut)
    }

    /// Finishes as a model does at its output limit.
    pub fn out_of_tokens(self) -> Self {
        Self { out_of_tokens: true, ..self }
    }

    /// Without this, a token is reported for every four bytes.
    pub fn with_usage(self, input_tokens: u64, output_tokens: u64) -> Self {
        Self { usage: ReportedUsage::Exactly(input_tokens, output_tokens), ..self }
    }

    pub fn without_usage(self) -> Self {
        Self { usage: ReportedUsage::Nothing, ..self }
    }

    fn and(mut self, part: Part) -> Self {
        self.parts.push(part);
        self
    }

    /// The input and output tokens to report.
    pub(super) fn usage(&self, request: &ModelRequest) -> Option<(u64, u64)> {
        let tokens = |bytes: usize| bytes.div_ceil(4) as u64;
        let written = self.parts.iter().map(|part| match part {
            Part::Text(text) | Part::Reasoning(text) => text.len(),
            Part::Call { name, arguments } => name.len() + arguments.len(),
            _ => 0,
        });
        let read = request.messages.iter().map(|message| message.text.len());
        match self.usage {
            ReportedUsage::FromLength => Some((tokens(read.sum()), tokens(written.sum()))),
            ReportedUsage::Exactly(input, output) => Some((input, output)),
            ReportedUsage::Nothing => None,
        }
    }

    /// Sits out the waits of a reply that is not streamed.
    pub(super) async fn settle(&self) -> Result<(), Refusal> {
        for part in &self.parts {
            let message = match part {
                Part::Wait(wait) => {
                    wait.pass().await;
                    continue;
                }
                Part::Error(message) => message,
                Part::Cut => "the reply was cut",
                _ => continue,
            };
            return Err(Refusal { status: 500, body: error_body(message), retry_after: None });
        }
        Ok(())
    }
}

impl Wait {
    async fn pass(&self) {
        match self {
            Self::For(duration) => tokio::time::sleep(*duration).await,
            Self::Until(gate) => gate.cancelled().await,
        }
    }
}

impl Frame {
    pub(super) async fn play(self) -> Option<String> {
        match self {
            Self::Bytes(bytes) => Some(bytes),
            Self::Wait(wait) => {
                wait.pass().await;
                None
            }
        }
    }
}

pub(super) fn error_body(message: &str) -> Value {
    json!({ "error": { "message": message, "type": "scripted_error", "code": null } })
}

pub(super) fn words(text: &str) -> impl Iterator<Item = &str> {
    text.split_inclusive(' ')
}

pub(super) fn call_id(request: &ModelRequest, part: usize) -> String {
    format!("call_{}_{part}", request.index)
}

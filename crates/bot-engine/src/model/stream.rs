//! Reads a streamed reply.

use std::time::Duration;

use bot_client::sse;
use bytes::Bytes;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use http_kit::root_cause;
use monitor_core::{Fault, FaultKind, Usage};
use reqwest::Response;
use reqwest::header::CONTENT_TYPE;

use super::draft::{Draft, Failure, Finish};
use super::provider::Api;
use super::{
    Completion, Delta, Models, Request, Target, ToolFormat, chat, estimated_tokens, responses,
    text_tools,
};

/// Several times what any model can write in one call.
const MAX_REPLY_BYTES: usize = 4 << 20;
const MAX_CALLS: usize = 256;

/// A connection is used again only if its body was read to the end, which is worth a short wait.
const CLOSING_WAIT: Duration = Duration::from_millis(100);

/// Usage may follow the finish reason, but a server that then stays silent has still answered.
const USAGE_WAIT: Duration = Duration::from_secs(5);

/// A model's reply: call [`next`](Self::next) until it gives `None`, then [`finish`](Self::finish).
pub struct ReplyStream<'a> {
    models: &'a Models,
    target: Target<'a>,
    request: Request<'a>,
    events: BoxStream<'static, Result<String, sse::Error<reqwest::Error>>>,
    draft: Draft,
    closed: bool,
}

impl<'a> ReplyStream<'a> {
    pub(super) async fn open(
        models: &'a Models,
        target: Target<'a>,
        request: Request<'a>,
        response: Response,
    ) -> Result<Self, Fault> {
        let kind = response.headers().get(CONTENT_TYPE).and_then(|kind| kind.to_str().ok());
        // Gateways answer 200 with a whole reply or an error, and a wrong address with a page.
        let events = if kind.is_some_and(|k| k.contains("/json") || k.contains("/html")) {
            stream::iter([Ok(target.provider.read(response, MAX_REPLY_BYTES).await?)]).boxed()
        } else {
            let mut at_line_start = true;
            let body =
                response.bytes_stream().map_ok(move |b| expose_errors(b, &mut at_line_start));
            sse::events(body).map_ok(|event| event.data).boxed()
        };
        Ok(Self { models, target, request, events, draft: Draft::default(), closed: false })
    }

    pub async fn next(&mut self) -> Result<Option<Delta>, Fault> {
        while self.draft.deltas.is_empty() && !self.closed {
            match self.next_event().await? {
                Some(data) if data.trim() == "[DONE]" => {
                    let _ = tokio::time::timeout(CLOSING_WAIT, self.events.next()).await;
                    self.closed = true;
                }
                Some(data) if data.trim().is_empty() => {}
                Some(data) => {
                    let was_checked = self.draft.is_from_ollama;
                    self.read(data)?;
                    if self.draft.is_from_ollama && !was_checked {
                        // Boxed, so that the replies of other servers do not carry its size.
                        Box::pin(self.models.check_ollama_context(&self.target, self.request))
                            .await?;
                    }
                }
                None => self.closed = true,
            }
        }
        Ok(self.draft.deltas.pop_front())
    }

    pub fn finish(mut self) -> Result<Completion, Fault> {
        let Some(finish) = self.draft.finish else {
            return Err(self.broken("its reply ended before it was finished"));
        };
        let reported = self.draft.tokens.filter(|&tokens| tokens != (0, 0));
        let (input_tokens, output_tokens) = reported.unwrap_or_else(|| {
            (estimated_tokens(self.request.bytes()), estimated_tokens(self.draft.written_bytes))
        });
        self.draft.strip_thinking();
        if self.request.tool_format == ToolFormat::Text && !self.request.tools.is_empty() {
            text_tools::read(&mut self.draft, self.request.tools);
        }
        let estimated = reported.is_none();
        Ok(Completion {
            turn: self.draft.into_turn(&self.target.id),
            model: self.target.id,
            usage: Usage { input_tokens, output_tokens, model_calls: 1, estimated },
            truncated: finish == Finish::Truncated,
        })
    }

    async fn next_event(&mut self) -> Result<Option<String>, Fault> {
        if self.draft.finish.is_some() {
            let event = tokio::time::timeout(USAGE_WAIT, self.events.next()).await;
            return Ok(event.ok().flatten().and_then(Result::ok));
        }
        self.events.try_next().await.map_err(|error| match error {
            sse::Error::Transport(error) => {
                self.broken(&format!("its reply was cut: {}", root_cause(error)))
            }
            other => self.broken(&other.to_string()),
        })
    }

    fn read(&mut self, mut data: String) -> Result<(), Fault> {
        let provider = self.target.provider;
        let read = match provider.api {
            Api::Chat => chat::read(&mut data, &mut self.draft),
            Api::Responses => responses::read(&mut data, &mut self.draft),
        };
        match read {
            Err(Failure::Reported(error)) => Err(provider.fault(&error.to_string(), None)),
            Err(Failure::Unreadable(error)) => Err(self.broken(&format!(
                "what it sent is not a model's reply ({:?} error); check its address",
                error.classify()
            ))),
            Ok(()) if self.draft.written_bytes > MAX_REPLY_BYTES => {
                Err(self.broken(&format!("its reply is over {} MiB", MAX_REPLY_BYTES >> 20)))
            }
            Ok(()) if self.draft.calls.len() > MAX_CALLS => {
                Err(self.broken(&format!("its reply has over {MAX_CALLS} tool calls")))
            }
            Ok(()) => Ok(()),
        }
    }

    fn broken(&self, why: &str) -> Fault {
        Fault::new(FaultKind::Error, format!("model `{}` failed: {why}", self.target.id))
    }
}

/// Older llama.cpp reports an error in an `error:` field, which an SSE reader would skip.
fn expose_errors(chunk: Bytes, at_line_start: &mut bool) -> Bytes {
    const FIELD: &[u8] = b"error:";
    let starts_line =
        |at: &usize| at.checked_sub(1).map_or(*at_line_start, |at| chunk[at] == b'\n');
    let found = memchr::memmem::find_iter(&chunk, FIELD).find(starts_line);
    *at_line_start = chunk.ends_with(b"\n");
    match found {
        Some(at) => [&chunk[..at], b"data:", &chunk[at + FIELD.len()..]].concat().into(),
        None => chunk,
    }
}

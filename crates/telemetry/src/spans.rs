//! A job's journal as spans. Their ids are digests of the job's, so every process agrees on them.

use std::time::{Duration, SystemTime};

use jobs_store::{Attempt, Job, JobId, Status as JobStatus, Timestamp, name_of};
use monitor_core::{Entry, Moment, Step, clip};
use opentelemetry::trace::{
    Event, SpanContext, SpanId, SpanKind, Status, TraceFlags, TraceId, TraceState,
};
use opentelemetry::{InstrumentationScope, KeyValue};
use opentelemetry_sdk::trace::{SpanData, SpanEvents, SpanLinks};
use serde_json::json;
use sha2::{Digest, Sha256};

use crate::names;

pub(crate) const CONTENT_CHARS: u32 = 16 * 1024;

/// Present only where prompts and answers are to be exported.
pub(crate) struct Content {
    pub task: String,
}

pub(crate) struct Trace<'a> {
    job: &'a Job,
    root: &'a Job,
    id: TraceId,
    /// The span of whoever spawned the root.
    caller: SpanId,
    content: Option<Content>,
}

impl<'a> Trace<'a> {
    pub(crate) fn new(job: &'a Job, root: &'a Job, content: Option<Content>) -> Self {
        let incoming = root.metadata["traceparent"].as_str().and_then(parse_traceparent);
        let own = || (TraceId::from_bytes(digest(&root.id, "trace")), SpanId::INVALID);
        let (id, caller) = incoming.unwrap_or_else(own);
        Self { job, root, id, caller, content }
    }

    pub(crate) fn job(&self) -> SpanData {
        let job = self.job;
        let parent = job.ancestors.last().map_or(self.caller, |parent| span_id(parent, "job"));
        let times = (job.created_at, job.completed_at.unwrap_or(job.created_at));
        let mut span = self.span(format!("invoke_agent {}", job.bot_id), "job", parent, times);
        span.parent_span_is_remote = job.ancestors.is_empty() && parent != SpanId::INVALID;
        span.attributes.extend([
            KeyValue::new(names::OPERATION, "invoke_agent"),
            KeyValue::new(names::PROVIDER, job.runtime.clone()),
            KeyValue::new(names::AGENT, job.bot_id.clone()),
            KeyValue::new(names::CONVERSATION, job.conversation_id.to_string()),
            KeyValue::new(names::STATUS, job.status.to_string()),
            KeyValue::new(names::RETRIES, i64::from(job.retry_count)),
        ]);
        if let Some(Content { task }) = &self.content {
            span.attributes.push(message(names::INPUT, "user", task));
            span.attributes.extend(
                job.result.as_ref().map(|answer| message(names::OUTPUT, "assistant", answer)),
            );
        }
        if job.status != JobStatus::Completed {
            let detail = job.error.clone().filter(|_| self.content.is_some());
            fail(&mut span, job.status.to_string(), detail);
        }
        span
    }

    /// The attempt's span, and one for each of its model calls and tool calls.
    pub(crate) fn attempt(&self, attempt: &Attempt, steps: &[Entry]) -> Vec<SpanData> {
        let (Some(started), Some(ended)) = (attempt.started_at, attempt.ended_at) else {
            return Vec::new();
        };
        let key = format!("attempt {}", attempt.number);
        let mut own = self.span(key.clone(), &key, span_id(&self.job.id, "job"), (started, ended));
        own.attributes.extend([
            KeyValue::new(names::ATTEMPT, i64::from(attempt.number)),
            KeyValue::new(names::AGENT, attempt.bot_id.clone()),
            KeyValue::new(names::CONVERSATION, attempt.conversation_id.to_string()),
        ]);
        let parent = own.span_context.span_id();

        let mut spans = Vec::new();
        let mut open_calls = Vec::<(&str, SpanData)>::new();
        // The journal has only a model call's end. It began when there was last nothing to wait for.
        let mut model_began = started;
        for entry in steps {
            let at = Timestamp::from(entry.at);
            let child = |name, times| self.span(name, &entry.number.to_string(), parent, times);
            match &entry.step {
                Step::ModelCall { model, usage } => {
                    let is_embedding = usage.model_calls == 0 && usage.output_tokens == 0;
                    let operation = if is_embedding { "embeddings" } else { "chat" };
                    let mut span = child(format!("{operation} {model}"), (model_began, at));
                    span.span_kind = SpanKind::Client;
                    span.attributes.extend([
                        KeyValue::new(names::OPERATION, operation),
                        KeyValue::new(names::PROVIDER, attempt.runtime.clone()),
                        KeyValue::new(names::MODEL, model.clone()),
                        KeyValue::new(names::INPUT_TOKENS, usage.input_tokens.cast_signed()),
                        KeyValue::new(names::OUTPUT_TOKENS, usage.output_tokens.cast_signed()),
                    ]);
                    spans.push(span);
                    model_began = at;
                }
                Step::ToolOpened { id, name } => {
                    let mut span = child(format!("execute_tool {name}"), (at, ended));
                    span.attributes.extend([
                        KeyValue::new(names::OPERATION, "execute_tool"),
                        KeyValue::new(names::TOOL, name.clone()),
                        KeyValue::new(names::TOOL_TYPE, "function"),
                        KeyValue::new(names::TOOL_CALL, id.clone()),
                    ]);
                    open_calls.push((id, span));
                }
                Step::ToolClosed { id, arguments, output, succeeded, .. } => {
                    let Some(index) = open_calls.iter().position(|(open, _)| open == id) else {
                        continue;
                    };
                    let (_, mut span) = open_calls.remove(index);
                    span.end_time = system_time(at).max(span.start_time);
                    if self.content.is_some() {
                        span.attributes
                            .push(KeyValue::new(names::TOOL_ARGUMENTS, arguments.clone()));
                        span.attributes.push(KeyValue::new(names::TOOL_RESULT, output.clone()));
                    }
                    if !succeeded {
                        fail(&mut span, "tool_error".into(), None);
                    }
                    spans.push(span);
                    model_began = at;
                }
                step => self.annotate(&mut own, at, step),
            }
        }
        for (_, mut span) in open_calls {
            fail(&mut span, "interrupted".into(), None);
            spans.push(span);
        }
        spans.push(own);
        spans
    }

    fn annotate(&self, attempt: &mut SpanData, at: Timestamp, step: &Step) {
        let mut attributes = Vec::new();
        match (step, &self.content) {
            (Step::AttemptStarted { prompt }, Some(Content { task })) => {
                return attempt.attributes.push(message(
                    names::INPUT,
                    "user",
                    prompt.as_ref().unwrap_or(task),
                ));
            }
            (Step::Answer { text }, Some(_)) => {
                return attempt.attributes.push(message(names::OUTPUT, "assistant", text));
            }
            (Step::Intervention(intervention), content) => {
                let rule = name_of(intervention.rule);
                attributes.extend([
                    KeyValue::new(names::RULE, rule.clone()),
                    KeyValue::new(names::THRESHOLD, intervention.threshold.clone()),
                    KeyValue::new(names::ACTION, name_of(intervention.action)),
                ]);
                // What was seen can quote an answer or a provider's error.
                attributes.extend(
                    content.as_ref().map(|_| KeyValue::new(names::SEEN, intervention.seen.clone())),
                );
                if attempt.status == Status::Unset {
                    fail(attempt, rule, None);
                }
            }
            (
                Step::Takeover
                | Step::ApprovalNeeded(_)
                | Step::Steered { .. }
                | Step::WaitingForChildren { .. },
                _,
            ) => {}
            _ => return,
        }
        attempt.events.events.push(Event::new(step.kind(), system_time(at), attributes, 0));
    }

    /// `key` tells the span from the job's others.
    fn span(
        &self,
        name: String,
        key: &str,
        parent: SpanId,
        (start, end): (Timestamp, Timestamp),
    ) -> SpanData {
        let id = span_id(&self.job.id, key);
        SpanData {
            span_context: SpanContext::new(
                self.id,
                id,
                TraceFlags::SAMPLED,
                false,
                TraceState::NONE,
            ),
            parent_span_id: parent,
            parent_span_is_remote: false,
            span_kind: SpanKind::Internal,
            name: name.into(),
            start_time: system_time(start),
            end_time: system_time(end.max(start)),
            // Langfuse filters by these only if every span has them.
            attributes: vec![
                KeyValue::new(names::JOB, self.job.id.to_string()),
                KeyValue::new(names::SESSION, self.root.id.to_string()),
                KeyValue::new(names::USER, self.root.owner.to_string()),
                KeyValue::new(names::TRACE_NAME, self.root.bot_id.clone()),
            ],
            dropped_attributes_count: 0,
            events: SpanEvents::default(),
            links: SpanLinks::default(),
            status: Status::Unset,
            instrumentation_scope: InstrumentationScope::builder("forge").build(),
        }
    }
}

fn fail(span: &mut SpanData, kind: String, detail: Option<String>) {
    span.status = Status::error(detail.unwrap_or_else(|| kind.clone()));
    span.attributes.push(KeyValue::new(names::ERROR, kind));
}

fn message(name: &'static str, role: &str, text: &str) -> KeyValue {
    let parts = json!([{ "type": "text", "content": clip(text, CONTENT_CHARS as usize) }]);
    KeyValue::new(name, json!([{ "role": role, "parts": parts }]).to_string())
}

fn parse_traceparent(header: &str) -> Option<(TraceId, SpanId)> {
    let ["00", trace, span, _flags] = header.split('-').collect::<Vec<_>>()[..] else {
        return None;
    };
    let ids = (TraceId::from_hex(trace).ok()?, SpanId::from_hex(span).ok()?);
    (ids.0 != TraceId::INVALID && ids.1 != SpanId::INVALID).then_some(ids)
}

fn span_id(job: &JobId, key: &str) -> SpanId {
    SpanId::from_bytes(digest(job, key))
}

fn digest<const N: usize>(job: &JobId, key: &str) -> [u8; N] {
    let digest = Sha256::digest(format!("{job} {key}"));
    std::array::from_fn(|index| digest[index])
}

fn system_time(at: Timestamp) -> SystemTime {
    SystemTime::UNIX_EPOCH + Duration::from_millis(Moment::from(at).unix_millis())
}

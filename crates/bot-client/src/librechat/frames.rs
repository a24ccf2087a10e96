//! Turns the frames of one stream into a run's events. It keeps no text, only the ids of tool calls.

use std::collections::{HashSet, VecDeque};

use monitor_core::{Ending, Outcome, RunEvent, ToolCall, Usage};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::content::{
    List, Message, Part, PartKind, PendingAction, ResumeState, Step, Text, TokenUsage,
    WireToolCall, is_id,
};
use crate::http::permanent;
use crate::{Run, classify_error, read_json, sse};

/// Error frames that speak of the stream or the server, and say nothing of how the run ended.
const INCONCLUSIVE_ERRORS: [&str; 3] =
    ["Generation state changed", "Server is shutting down", "Failed to subscribe"];

/// Why no more frames should be read.
pub(super) enum Last {
    Ended(Outcome),
    /// The run was aborted. Its answer may not be stored yet, or ever.
    Aborted(Outcome),
    /// Only the status and the stored messages can tell what became of the run.
    Inconclusive,
    /// The stream is that of another run in the same conversation.
    Foreign,
}

pub(super) struct Translator {
    pub(super) run: Run,
    /// Ready to be handed on.
    pub(super) events: VecDeque<RunEvent>,
    usage: Usage,
    open_calls: Vec<String>,
    /// Every call seen, by step and id: a snapshot and the frames after it can overlap.
    known_calls: HashSet<(String, String)>,
}

/// Every kind of frame in one, with the parts that few frames have left unparsed.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Frame<'a> {
    event: &'a str,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
    created: bool,
    #[serde(borrow)]
    message: Option<&'a RawValue>,
    resume_state: Option<Box<ResumeState>>,
    #[serde(borrow)]
    pending_events: List<&'a RawValue>,
    r#final: bool,
    aborted: bool,
    request_message: Option<Box<Message>>,
    response_message: Option<Box<Message>>,
    error: Text,
}

#[derive(Deserialize)]
struct Delta {
    delta: DeltaContent,
}

#[derive(Deserialize)]
struct DeltaContent {
    content: Vec<Piece>,
}

/// A `Part` cut down to what a delta holds, since there is one for every token.
#[derive(Deserialize)]
struct Piece {
    #[serde(rename = "type")]
    kind: PartKind,
    #[serde(default, alias = "think")]
    text: String,
}

#[derive(Deserialize)]
struct Completed {
    result: CompletedStep,
}

#[derive(Deserialize)]
struct CompletedStep {
    id: Text,
    tool_call: WireToolCall,
}

#[derive(Deserialize)]
struct SteerApplied {
    part: Part,
}

impl Translator {
    pub(super) fn new(run: Run) -> Self {
        Self {
            run,
            events: VecDeque::with_capacity(1),
            usage: Usage::default(),
            open_calls: Vec::new(),
            known_calls: HashSet::new(),
        }
    }

    /// Adds the frame's events to `events`. A frame that is not understood is skipped.
    pub(super) fn read(&mut self, mut frame: sse::Event) -> Option<Last> {
        let parsed = read_json::<Frame<'_>>(&mut frame.data).ok();
        if frame.name == "error" {
            return Some(parsed.map_or(Last::Inconclusive, |frame| failure(&frame.error.0)));
        }
        self.read_frame(parsed?)
    }

    fn read_frame(&mut self, frame: Frame<'_>) -> Option<Last> {
        if frame.r#final {
            return Some(self.read_final(frame));
        }
        if frame.created {
            let message: Message = parse(frame.message?)?;
            return (!is_id(&message.message_id, self.run.request_id)).then_some(Last::Foreign);
        }
        if let Some(state) = frame.resume_state {
            if state.is_of_another_run(self.run.response_id) {
                return Some(Last::Foreign);
            }
            self.read_snapshot(*state);
            let mut pending = frame.pending_events.items().filter_map(parse);
            return pending.find_map(|frame| self.read_frame(frame));
        }
        self.read_event(frame.event, frame.data?);
        None
    }

    fn read_final(&self, frame: Frame<'_>) -> Last {
        let request = frame.request_message.unwrap_or_default();
        let Some(response) = frame.response_message else {
            return if frame.aborted && is_id(&request.message_id, self.run.request_id) {
                Last::Ended(Outcome::bare(Ending::Aborted))
            } else {
                Last::Inconclusive
            };
        };
        if !is_id(&response.message_id, self.run.response_id) {
            return Last::Foreign;
        }
        let outcome = response.into_outcome(self.usage, request.text.0.len());
        if frame.aborted {
            Last::Aborted(Outcome { ending: Ending::Aborted, ..outcome })
        } else {
            Last::Ended(outcome)
        }
    }

    fn read_snapshot(&mut self, mut state: ResumeState) {
        let steps = std::mem::take(&mut state.run_steps);
        let work = state.into_work();
        let held: HashSet<_> = work.tool_calls.iter().map(|call| call.id.as_str()).collect();
        self.known_calls = steps
            .items()
            .flat_map(|Step { id, step_details }| {
                step_details.tool_calls.items().map(move |call| (id.0.clone(), call.id.0))
            })
            .filter(|(_, call_id)| held.contains(call_id.as_str()))
            .collect();
        let open = work.tool_calls.iter().filter(|call| call.result.is_none());
        self.open_calls = open.map(|call| call.id.clone()).collect();
        self.usage = work.usage;
        self.events.push_back(RunEvent::Snapshot(work));
    }

    fn read_event(&mut self, event: &str, data: &RawValue) -> Option<()> {
        let event = match event {
            "on_message_delta" | "on_reasoning_delta" => {
                let pieces = parse::<Delta>(data)?.delta.content.into_iter();
                self.events.extend(pieces.filter_map(|piece| match piece.kind {
                    _ if piece.text.is_empty() => None,
                    PartKind::Text => Some(RunEvent::Text(piece.text)),
                    PartKind::Think => Some(RunEvent::Reasoning(piece.text)),
                    _ => None,
                }));
                return Some(());
            }
            "on_run_step" => {
                let step: Step = parse(data)?;
                for call in step.step_details.tool_calls.items() {
                    self.open_call(&step.id.0, &call.id.0, &call.name.0);
                }
                return Some(());
            }
            "on_run_step_completed" => {
                let step = parse::<Completed>(data)?.result;
                let call = ToolCall::from(step.tool_call);
                self.open_call(&step.id.0, &call.id, &call.name);
                self.open_calls.swap_remove(self.open_calls.iter().position(|id| *id == call.id)?);
                RunEvent::ToolClosed(call)
            }
            // A model is at work, though not on the answer.
            "on_run_step_delta" | "on_summarize_delta" | "on_subagent_update" => RunEvent::Progress,
            "on_token_usage" => {
                let call: TokenUsage = parse(data)?;
                self.usage += call.usage();
                RunEvent::ModelCall { usage: call.usage(), model: call.model.0 }
            }
            "on_pending_action" => RunEvent::ApprovalNeeded(parse::<PendingAction>(data)?.into()),
            "on_steer_applied" => {
                RunEvent::Steered(parse::<SteerApplied>(data)?.part.steer_id()?.to_owned())
            }
            _ => return None,
        };
        self.events.push_back(event);
        Some(())
    }

    fn open_call(&mut self, step_id: &str, id: &str, name: &str) {
        let is_new = self.known_calls.insert((step_id.to_owned(), id.to_owned()));
        if is_new && !self.open_calls.iter().any(|open| open == id) {
            self.open_calls.push(id.to_owned());
            self.events.push_back(RunEvent::ToolOpened { id: id.into(), name: name.into() });
        }
    }
}

fn parse<'a, T: Deserialize<'a>>(json: &'a RawValue) -> Option<T> {
    serde_json::from_str(json.get()).ok()
}

fn failure(error: &str) -> Last {
    if error.is_empty() || INCONCLUSIVE_ERRORS.iter().any(|known| error.starts_with(known)) {
        Last::Inconclusive
    } else if error.starts_with("Request aborted") {
        Last::Ended(Outcome::bare(Ending::Aborted))
    } else if error.contains("illegal_model_request") {
        let cure =
            "LibreChat does not offer this agent's model; choose another in the agent builder";
        Last::Ended(Outcome::bare(Ending::Failed(permanent(format!("{cure}: {error:.300}")))))
    } else {
        Last::Ended(Outcome::bare(Ending::Failed(classify_error(error, None))))
    }
}

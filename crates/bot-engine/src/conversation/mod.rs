//! A conversation, as the sum of its stored entries. Nothing here does I/O.
//!
//! A live run and a resumed one apply the same entries in the same way, so they cannot differ.

mod entry;
mod history;

use std::collections::{BTreeSet, VecDeque};

use monitor_core::{Ending, Outcome, ResultSchema, RunEvent, ToolCall, ToolResult, Work};

pub(crate) use entry::Entry;
use history::{History, Pin};

use crate::model::{Call, Message, Turn};
use crate::strategy::{Phase, Stage};

/// What the model is told in place of a result that was never recorded.
pub(crate) const OUTCOME_UNKNOWN: &str = "Error: this call was interrupted, so its outcome is \
    unknown: it may or may not have taken effect. It was not repeated. Check before you repeat it.";
const NOT_RUN: &str = "Error: this call was not run, because the turn was stopped before it.";

#[derive(Debug, Default)]
pub(crate) struct Conversation {
    pub(crate) history: History,
    /// The id of the bot that has the conversation.
    pub(crate) bot: String,
    /// Whether `switchAgent` was used in the current job.
    pub(crate) switched: bool,
    pub(crate) loaded_tools: Vec<String>,
    /// The tools that were called with success in the current phase.
    pub(crate) phase_tools: Vec<String>,
    /// The same for the whole conversation.
    pub(crate) used_tools: BTreeSet<String>,
    /// What the current job must call because of where it was routed.
    required_tools: Vec<String>,
    /// What its answer must fit, likewise.
    pub(crate) result_schema: Option<ResultSchema>,
    /// The calls that have no result yet. The first has been begun.
    pub(crate) calls: VecDeque<Call>,
    stage: Option<Stage>,
    job_id: String,
    run: RunState,
}

/// What belongs to the latest run alone.
#[derive(Debug, Default)]
struct RunState {
    work: Work,
    all_text: String,
    ending: Option<Ending>,
}

impl Conversation {
    /// Moves on to the next run of the conversation, whose entries follow.
    pub(crate) fn begin_run(&mut self, job_id: &str, bot: &str) {
        for (position, call) in std::mem::take(&mut self.calls).into_iter().enumerate() {
            let output = if position == 0 { OUTCOME_UNKNOWN } else { NOT_RUN }.to_owned();
            self.history.push(Message::Tool { call_id: call.id, output });
        }
        // A turn that was cut short goes on in its phase. Any other starts its strategy anew.
        if std::mem::take(&mut self.run).ending == Some(Ending::Finished) || self.job_id != job_id {
            self.leave_stage();
        }
        if self.job_id != job_id {
            self.job_id = job_id.to_owned();
            self.switched = false;
            self.required_tools.clear();
            self.result_schema = None;
            self.history.unpin(Pin::Task);
            self.history.unpin(Pin::LatestFromUser);
        }
        if self.bot != bot {
            self.change_bot(bot.to_owned());
        }
    }

    /// Takes in an entry, and reports what a watcher of the run would see of it.
    pub(crate) fn apply(&mut self, entry: Entry, mut report: impl FnMut(RunEvent)) {
        match entry {
            Entry::Prompt(text) => self.hear(text),
            Entry::Steered { id, text } => {
                self.hear(text);
                self.run.work.steered.push(id.clone());
                report(RunEvent::Steered(id));
            }
            Entry::Stage(stage) => {
                self.leave_stage();
                self.stage = Some(stage);
                self.instruct();
            }
            Entry::ModelCall { model, usage, streamed_bytes } => {
                self.run.work.usage += usage;
                self.run.work.streamed_bytes += streamed_bytes;
                report(RunEvent::ModelCall { model, usage });
            }
            Entry::Said(turn) => {
                self.add_turn(turn);
                self.begin_call(report);
            }
            Entry::ToolResult { output, succeeded } => {
                self.end_call(ToolResult { output, succeeded }, &mut report);
                self.begin_call(report);
            }
            Entry::ToolLoaded(name) => self.loaded_tools.push(name),
            Entry::HandedOver { bot, routed } => {
                self.switched |= !routed;
                self.change_bot(bot);
            }
            Entry::ToolsRequired(tools) => self.required_tools = tools,
            Entry::SchemaRequired(schema) => self.result_schema = schema,
            Entry::Compacted { summary, kept } => {
                self.history.compact(&summary, kept);
                report(RunEvent::Note { label: "compaction".to_owned(), text: summary });
            }
            Entry::Note { label, text } => report(RunEvent::Note { label, text }),
            Entry::Ended { ending, answer } => {
                self.run.ending = Some(ending);
                if let Some(answer) = answer {
                    self.run.work.answer = answer;
                }
            }
        }
    }

    pub(crate) fn phase(&self) -> Option<&Phase> {
        self.stage.as_ref().map(|stage| &stage.phase)
    }

    /// The message that opened the current job.
    pub(crate) fn task(&self) -> &str {
        self.history.pinned(Pin::Task).unwrap_or_default()
    }

    /// The model's answer to the current phase, once it has given one.
    pub(crate) fn answer(&self) -> Option<&str> {
        match self.history.messages().last()? {
            Message::Assistant(turn) if turn.calls.is_empty() => Some(&turn.text),
            _ => None,
        }
    }

    pub(crate) fn model_calls(&self) -> u32 {
        self.run.work.usage.model_calls
    }

    pub(crate) fn has_heard(&self, steering_id: &str) -> bool {
        self.run.work.steered.iter().any(|id| id == steering_id)
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.run.ending.is_some()
    }

    pub(crate) fn work(&self) -> Work {
        let required_tools = self.required_tools.as_slice().into();
        let result_schema = self.result_schema.clone().map(Box::new);
        let mut work = Work { required_tools, result_schema, ..self.run.work.clone() };
        if work.answer.trim().is_empty() {
            work.answer = self.run.all_text.clone();
        }
        work
    }

    pub(crate) fn outcome(&self) -> Option<Outcome> {
        Some(Outcome { ending: self.run.ending.clone()?, work: self.work(), stored: true })
    }

    /// The phase's instruction is given again, so that the next answer is still an answer to it.
    fn hear(&mut self, text: String) {
        let has_task = self.history.pinned(Pin::Task).is_some();
        self.history.push_pinned(if has_task { Pin::LatestFromUser } else { Pin::Task }, text);
        self.instruct();
    }

    fn instruct(&mut self) {
        if let Some(Stage { instruction: Some(instruction), .. }) = &self.stage {
            self.history.push_pinned(Pin::Instruction, instruction.clone());
        }
    }

    fn leave_stage(&mut self) {
        self.stage = None;
        self.phase_tools.clear();
        self.history.unpin(Pin::Instruction);
    }

    fn change_bot(&mut self, bot: String) {
        self.bot = bot;
        self.loaded_tools.clear();
        self.leave_stage();
    }

    fn add_turn(&mut self, turn: Turn) {
        if self.phase().is_some_and(Phase::addresses_user) {
            self.run.all_text += &turn.text;
            self.run.work.answer = if turn.calls.is_empty() { &turn.text } else { "" }.to_owned();
        }
        self.calls = turn.calls.iter().cloned().collect();
        self.history.push(Message::Assistant(turn));
    }

    fn begin_call(&mut self, mut report: impl FnMut(RunEvent)) {
        let Some(Call { id, name, arguments, .. }) = self.calls.front().cloned() else { return };
        report(RunEvent::ToolOpened { id: id.clone(), name: name.clone() });
        self.run.work.tool_calls.push(ToolCall { id, name, arguments, result: None });
    }

    fn end_call(&mut self, result: ToolResult, mut report: impl FnMut(RunEvent)) {
        let Some(call) = self.calls.pop_front() else { return };
        self.history.push(Message::Tool { call_id: call.id, output: result.output.clone() });
        if result.succeeded && !self.phase_tools.contains(&call.name) {
            self.used_tools.insert(call.name.clone());
            self.phase_tools.push(call.name);
        }
        if let Some(traced) = self.run.work.tool_calls.last_mut() {
            traced.result = Some(result);
            report(RunEvent::ToolClosed(traced.clone()));
        }
    }
}

//! Following one attempt from its start to its end.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::decision::Finding;
use crate::journal::MAX_TEXT_BYTES;
use crate::mail::SeenReport;
use crate::turn::{OpenCall, Turn};
use crate::{
    Approval, Assignment, Entry, Ledger, Mail, Moment, Policy, Rule, RunEvent, Step, ToolCall,
    Usage, Work, clip, prompt,
};

/// Text is not stored token by token, but the last words of a long answer should not go stale.
const TEXT_CHECKPOINT_INTERVAL: Duration = Duration::from_secs(10);

/// Watches one attempt of a job.
///
/// 1. Get one from [`begin`](Self::begin), or from [`adopt`](Self::adopt) for a run under way.
/// 2. Report what happens through the `handle_*` methods, and call
///    [`handle_timeout`](Self::handle_timeout) when [`poll_timeout`](Self::poll_timeout) says to.
/// 3. Store the ledger and the journal whenever [`has_unsaved`](Self::has_unsaved) says so.
/// 4. Once [`wants_abort`](Self::wants_abort) holds, store that and then abort the run.
/// 5. When the run is over, however it ended, [`conclude`](Self::conclude).
///
/// The time passed in must not go backwards.
#[derive(Debug, Clone)]
pub struct Monitor {
    pub(crate) policy: Policy,
    pub(crate) ledger: Ledger,
    journal: Vec<Entry>,
    unsaved: bool,
    next_text_checkpoint: Moment,
}

/// What a running job is doing.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Queued,
    Thinking,
    InTool,
    BackingOff,
    WaitingForChildren,
    WaitingForPerson,
    Stopping,
}

impl Monitor {
    /// Starts the clocks of the ledger's next attempt, and gives the prompt to send.
    pub fn begin(
        now: Moment,
        policy: Policy,
        ledger: Ledger,
        assignment: Assignment<'_>,
        mail: &Mail,
    ) -> (Self, String) {
        let (prompt, carried) = prompt::compose(&ledger, &policy, assignment, mail);
        let mut monitor = Self::idle(policy, ledger);
        let turn = monitor.ledger.turn.insert(Turn::starting_at(now));
        turn.heard = carried;
        turn.input_bytes = prompt.len() as u64;
        let shown = (prompt != assignment.task).then(|| clip(&prompt, MAX_TEXT_BYTES).into());
        monitor.record(now, Step::AttemptStarted { prompt: shown });
        (monitor, prompt)
    }

    /// Picks up an attempt that another process started at `started`.
    pub fn adopt(now: Moment, policy: Policy, ledger: Ledger, started: Moment) -> Self {
        let mut monitor = Self::idle(policy, ledger);
        let turn = monitor.ledger.turn.get_or_insert_with(|| Turn::starting_at(started));
        // Not all progress is stored, so the silence so far is unknown.
        turn.last_progress = turn.elapsed(now);
        turn.abort_may_have_hit |= turn.interruption.is_some();
        monitor.record(now, Step::Takeover);
        monitor
    }

    /// For a job that is to be concluded with no run, such as one aborted in the queue.
    pub fn idle(policy: Policy, ledger: Ledger) -> Self {
        let next_text_checkpoint = Moment::default();
        Self { policy, ledger, journal: Vec::new(), unsaved: false, next_text_checkpoint }
    }

    /// `Ended` is for [`conclude`](Self::conclude), and is ignored here.
    pub fn handle_event(&mut self, now: Moment, event: RunEvent, mail: &Mail) {
        match event {
            RunEvent::Snapshot(work) => return self.handle_snapshot(now, &work, mail),
            RunEvent::ApprovalNeeded(approval) => return self.handle_approval(now, Some(approval)),
            RunEvent::Ended(_) => return,
            RunEvent::Text(text) => {
                self.turn().append_words(&text);
                self.stream(now, &text);
            }
            RunEvent::Reasoning(text) => self.stream(now, &text),
            RunEvent::Progress => {}
            RunEvent::ToolOpened { id, name } => {
                if self.turn().open_calls.iter().all(|open| open.id != id) {
                    self.open_call(now, id, name);
                }
            }
            RunEvent::ToolClosed(call) => self.handle_tool_result(now, &call),
            RunEvent::ModelCall { model, usage } => {
                self.turn().reported_usage += usage;
                self.record(now, Step::ModelCall { model, usage });
            }
            RunEvent::Steered(id) => self.hear_message(now, &id, mail),
            RunEvent::Note { label, text } => {
                let text = clip(&text, MAX_TEXT_BYTES).into();
                self.record(now, Step::Note { label, text });
            }
        }
        self.handle_approval(now, None);
        self.progress(now);
    }

    /// The run is paused for this approval or, with `None`, no longer paused for any.
    pub fn handle_approval(&mut self, now: Moment, approval: Option<Approval>) {
        if self.turn().approval == approval {
            return;
        }
        if let Some(approval) = &approval {
            self.record(now, Step::ApprovalNeeded(approval.clone()));
        }
        self.excuse(now, |turn| turn.approval = approval);
    }

    /// Whether the agent is blocked in one of Forge's waits, on a job below it.
    pub fn handle_child_wait(&mut self, now: Moment, waiting: bool) {
        if self.turn().waiting_for_child != waiting {
            self.excuse(now, |turn| turn.waiting_for_child = waiting);
        }
    }

    /// Whether the runtime answers.
    pub fn handle_sight(&mut self, now: Moment, in_sight: bool) {
        if self.turn().out_of_sight == in_sight {
            self.ledger.troubled_since =
                (!in_sight).then(|| self.ledger.troubled_since.unwrap_or(now));
            self.excuse(now, |turn| turn.out_of_sight = !in_sight);
        }
    }

    /// Whether any abort that was sent may have reached the run.
    pub fn handle_abort(&mut self, may_have_hit: bool) {
        self.turn().abort_may_have_hit |= may_have_hit;
    }

    pub fn handle_timeout(&mut self, now: Moment) {
        let overrun = self.ledger.turn.as_ref().and_then(|turn| turn.overrun(now, &self.policy));
        self.interrupt(overrun);
    }

    pub fn poll_timeout(&self) -> Option<Moment> {
        let turn = self.ledger.turn.as_ref().filter(|turn| turn.interruption.is_none())?;
        turn.next_limit(&self.policy)
    }

    /// False for an [`idle`](Self::idle) monitor whose attempt has no run.
    pub fn has_begun(&self) -> bool {
        self.ledger.turn.is_some()
    }

    pub fn wants_abort(&self) -> bool {
        self.ledger.turn.as_ref().is_some_and(|turn| turn.interruption.is_some())
    }

    pub fn activity(&self) -> Activity {
        match &self.ledger.turn {
            None => Activity::Queued,
            Some(turn) if turn.out_of_sight => Activity::BackingOff,
            Some(turn) if turn.interruption.is_some() => Activity::Stopping,
            Some(turn) if turn.approval.is_some() => Activity::WaitingForPerson,
            Some(turn) if turn.waiting_for_child => Activity::WaitingForChildren,
            Some(turn) if !turn.open_calls.is_empty() => Activity::InTool,
            Some(_) => Activity::Thinking,
        }
    }

    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    /// The entries made since [`saved`](Self::saved) was last called.
    pub fn journal(&self) -> &[Entry] {
        &self.journal
    }

    pub fn has_unsaved(&self) -> bool {
        self.unsaved
    }

    /// The ledger and the journal are now stored.
    pub fn saved(&mut self) {
        self.journal = Vec::new();
        self.unsaved = false;
    }

    pub(crate) fn turn(&mut self) -> &mut Turn {
        self.ledger.turn.get_or_insert_default()
    }

    pub(crate) fn record(&mut self, at: Moment, step: Step) {
        self.ledger.journal_length += 1;
        let (number, attempt) = (self.ledger.journal_length, self.ledger.attempt());
        self.journal.push(Entry { number, attempt, at, step });
        self.unsaved = true;
    }

    /// Takes in whatever `work` holds that the events did not show.
    pub(crate) fn handle_snapshot(&mut self, now: Moment, work: &Work, mail: &Mail) {
        let length_before = self.ledger.journal_length;
        self.ledger.routed_tools = work.required_tools.to_vec();
        for (position, call) in work.tool_calls.iter().enumerate() {
            if position >= self.turn().calls_opened {
                self.open_call(now, call.id.clone(), call.name.clone());
            }
            let open = self.turn().open_calls.iter().position(|open| open.position == position);
            match open {
                Some(index) if call.result.is_some() => {
                    self.close_call(now, index, call);
                    // How long the call took is unknown, so it may have been a wait.
                    self.turn().call_loop.forget();
                }
                _ => self.ledger.credit_contract(&self.policy, call),
            }
        }
        for id in &work.steered {
            self.hear_message(now, id, mail);
        }
        self.handle_approval(now, work.approval.clone());

        let turn = self.turn();
        let grew = work.streamed_bytes > turn.streamed_bytes;
        turn.streamed_bytes = turn.streamed_bytes.max(work.streamed_bytes);
        if !work.answer.is_empty() {
            turn.replace_words(&work.answer);
        }
        self.catch_up_on_usage(now, work.usage);
        if grew || self.ledger.journal_length > length_before {
            self.progress(now);
        }
    }

    fn catch_up_on_usage(&mut self, now: Moment, total: Usage) {
        let known = self.turn().reported_usage;
        if total.total_tokens() <= known.total_tokens() {
            return;
        }
        self.turn().reported_usage =
            Usage { model_calls: total.model_calls.max(known.model_calls), ..total };
        self.unsaved = true;
        // The calls that nobody watched are one step, so that the journal adds up to the total.
        if !total.estimated {
            let usage = Usage {
                input_tokens: total.input_tokens.saturating_sub(known.input_tokens),
                output_tokens: total.output_tokens.saturating_sub(known.output_tokens),
                model_calls: total.model_calls.saturating_sub(known.model_calls),
                estimated: false,
            };
            self.record(now, Step::ModelCall { model: "unknown".into(), usage });
        }
    }

    fn progress(&mut self, now: Moment) {
        let turn = self.turn();
        turn.last_progress = turn.elapsed(now);
        self.unsaved |= self.ledger.troubled_since.take().is_some();
        self.interrupt(self.overspending());
    }

    pub(crate) fn overspending(&self) -> Option<Finding> {
        let limit = self.policy.max_tokens?;
        let tokens = self.ledger.usage().total_tokens();
        (tokens >= limit).then(|| {
            Finding::new(
                Rule::BudgetSpent,
                format!("max_tokens: {limit}"),
                format!("{tokens} tokens used"),
            )
        })
    }

    fn stream(&mut self, now: Moment, text: &str) {
        let turn = self.turn();
        turn.streamed_bytes += text.len() as u64;
        let found = turn.text_loop.observe(now, text);
        self.interrupt(found.filter(|_| self.policy.supervised));
        if now >= self.next_text_checkpoint {
            self.next_text_checkpoint = now + TEXT_CHECKPOINT_INTERVAL;
            self.unsaved = true;
        }
    }

    fn handle_tool_result(&mut self, now: Moment, call: &ToolCall) {
        let open = self.turn().open_calls.iter().position(|open| open.id == call.id);
        let index = open.unwrap_or_else(|| self.open_call(now, call.id.clone(), call.name.clone()));
        let turn = self.turn();
        let took = turn.elapsed(now).saturating_sub(turn.open_calls[index].since);

        let report = self.close_call(now, index, call);
        let is_forge_wait = report.is_some_and(|report| !report.is_final() && !report.end_turn);
        if is_forge_wait {
            self.turn().call_loop.forget();
        } else if self.policy.supervised {
            let found = self.turn().call_loop.observe(now, call, took);
            self.interrupt(found);
        }
    }

    /// Returns the call's index among the open ones.
    fn open_call(&mut self, now: Moment, id: String, name: String) -> usize {
        self.ledger.note_tool_name(&name);
        self.record(now, Step::ToolOpened { id: id.clone(), name: name.clone() });
        let turn = self.turn();
        let call = OpenCall { position: turn.calls_opened, id, name, since: turn.elapsed(now) };
        turn.calls_opened += 1;
        // The same remark before each of many different calls is not a loop.
        turn.text_loop = Default::default();
        turn.open_calls.push(call);
        turn.open_calls.len() - 1
    }

    fn close_call(&mut self, now: Moment, index: usize, call: &ToolCall) -> Option<SeenReport> {
        self.turn().open_calls.remove(index);
        let result = call.result.as_ref()?;
        self.ledger.credit_contract(&self.policy, call);
        if result.succeeded {
            self.ledger.note_success(call);
        }
        let step = Step::ToolClosed {
            id: call.id.clone(),
            name: call.name.clone(),
            arguments: clip(&call.arguments, MAX_TEXT_BYTES).into(),
            output: clip(&result.output, MAX_TEXT_BYTES).into(),
            succeeded: result.succeeded,
        };
        self.record(now, step);

        let turn = self.turn();
        turn.input_bytes += (call.arguments.len() + result.output.len()) as u64;
        let report = SeenReport::in_output_of(call)?;
        if report.is_final() {
            turn.heard.children.insert(report.job_id.clone());
        }
        Some(report)
    }

    fn hear_message(&mut self, now: Moment, id: &str, mail: &Mail) {
        if self.turn().heard.messages.insert(id.to_owned()) {
            let message = mail.messages.iter().find(|message| message.id == id);
            let text = message.map(|message| message.text.clone()).unwrap_or_default();
            self.record(now, Step::Steered { text });
        }
    }

    fn excuse(&mut self, now: Moment, change: impl FnOnce(&mut Turn)) {
        let turn = self.turn();
        change(turn);
        turn.settle_clock(now);
        self.unsaved = true;
    }

    /// The first finding stands.
    fn interrupt(&mut self, finding: Option<Finding>) {
        if finding.is_some() && !self.wants_abort() {
            self.turn().interruption = finding;
            self.unsaved = true;
        }
    }
}

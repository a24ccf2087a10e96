//! What is known of the attempt in progress, and its clocks.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::decision::Finding;
use crate::loops::{CallLoop, TextLoop};
use crate::mail::Heard;
use crate::text::{seconds, tail};
use crate::{Approval, Moment, Policy, Rule, Usage};

const TAIL_BYTES: usize = 500;
const BYTES_PER_TOKEN: u64 = 4;

/// Times in here are on the attempt's own clock, which stands still while the attempt is excused.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Turn {
    /// The moment at which the attempt's clock read zero. Each pause moves it forward.
    origin: Moment,
    paused_since: Option<Moment>,
    pub last_progress: Duration,
    pub open_calls: Vec<OpenCall>,
    pub calls_opened: usize,

    pub waiting_for_child: bool,
    pub approval: Option<Approval>,
    /// The runtime cannot be reached, so silence proves nothing.
    pub out_of_sight: bool,

    /// Why the run is to be aborted.
    pub interruption: Option<Finding>,
    /// An abort may have reached the run, after which even a finished answer may be a cut one.
    pub abort_may_have_hit: bool,

    pub heard: Heard,
    pub reported_usage: Usage,
    pub input_bytes: u64,
    pub streamed_bytes: u64,
    last_words: String,

    #[serde(skip)]
    pub call_loop: CallLoop,
    #[serde(skip)]
    pub text_loop: TextLoop,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub(crate) struct OpenCall {
    /// Its place among the run's calls, by which a snapshot is matched, since ids may repeat.
    pub position: usize,
    pub id: String,
    pub name: String,
    pub since: Duration,
}

impl Turn {
    pub(crate) fn starting_at(origin: Moment) -> Self {
        Self { origin, ..Self::default() }
    }

    pub(crate) fn elapsed(&self, now: Moment) -> Duration {
        self.paused_since.unwrap_or(now).since(self.origin)
    }

    /// Stops or restarts the clock after a change to one of the excuses.
    pub(crate) fn settle_clock(&mut self, now: Moment) {
        if self.waiting_for_child || self.approval.is_some() || self.out_of_sight {
            self.paused_since.get_or_insert(now);
        } else if let Some(since) = self.paused_since.take() {
            self.origin = self.origin + now.since(since);
        }
    }

    /// When the next limit is reached, if nothing happens first.
    pub(crate) fn next_limit(&self, policy: &Policy) -> Option<Moment> {
        self.paused_since.is_none().then(|| self.origin + self.earliest_limit(policy).0)
    }

    pub(crate) fn overrun(&self, now: Moment, policy: &Policy) -> Option<Finding> {
        if now < self.next_limit(policy)? {
            return None;
        }
        let elapsed = self.elapsed(now);
        let since = |start| seconds(elapsed.saturating_sub(start));
        Some(match self.earliest_limit(policy).1 {
            Timer::Stall => Finding::new(
                Rule::Stall,
                format!("max_duration_seconds: {}", policy.stall_limit.as_secs()),
                format!("no progress for {}", since(self.last_progress)),
            ),
            Timer::Tool(call) => Finding::new(
                Rule::ToolTimeout,
                format!("tool_timeout_seconds: {}", policy.tool_limit.as_secs()),
                format!("{} gave no result for {}", call.name, since(call.since)),
            ),
            Timer::Deadline => Finding::new(
                Rule::Deadline,
                format!("timeout_seconds: {}", policy.deadline.as_secs()),
                format!("the attempt ran for {}", seconds(elapsed)),
            ),
        })
    }

    fn earliest_limit(&self, policy: &Policy) -> (Duration, Timer<'_>) {
        let silence = match self.open_calls.first() {
            Some(oldest) => (oldest.since + policy.tool_limit, Timer::Tool(oldest)),
            None => (self.last_progress + policy.stall_limit, Timer::Stall),
        };
        if policy.supervised && silence.0 < policy.deadline {
            silence
        } else {
            (policy.deadline, Timer::Deadline)
        }
    }

    pub(crate) fn has_work(&self) -> bool {
        self.calls_opened > 0 || !self.last_words().is_empty()
    }

    pub(crate) fn last_words(&self) -> &str {
        tail(&self.last_words, TAIL_BYTES).trim()
    }

    pub(crate) fn append_words(&mut self, text: &str) {
        self.last_words.push_str(tail(text, TAIL_BYTES));
        let kept = tail(&self.last_words, TAIL_BYTES).len();
        self.last_words.drain(..self.last_words.len() - kept);
    }

    pub(crate) fn replace_words(&mut self, text: &str) {
        self.last_words = tail(text, TAIL_BYTES).into();
    }

    /// What the runtime reported or, where it reported nothing, an estimate from the text.
    pub(crate) fn usage(&self) -> Usage {
        let silent = self.streamed_bytes == 0 && !self.has_work();
        if self.reported_usage.total_tokens() > 0 || silent {
            return self.reported_usage;
        }
        Usage {
            input_tokens: self.input_bytes.div_ceil(BYTES_PER_TOKEN),
            output_tokens: self.streamed_bytes.div_ceil(BYTES_PER_TOKEN),
            estimated: true,
            ..self.reported_usage
        }
    }
}

enum Timer<'a> {
    Stall,
    Tool(&'a OpenCall),
    Deadline,
}

//! A job as a supervisor would drive it, with a clock that leaps.

use std::time::Duration;

pub(crate) use monitor_core::*;

pub(crate) const TASK: &str = "Write the report.";
pub(crate) const START: Moment = Moment::from_unix_millis(1_800_000_000_000);

pub(crate) struct Job {
    pub now: Moment,
    pub policy: Policy,
    pub mail: Mail,
    pub monitor: Monitor,
    /// What the present attempt was told.
    pub prompt: String,
}

impl Job {
    pub(crate) fn new(policy: Policy) -> Self {
        let monitor = Monitor::idle(policy.clone(), Ledger::default());
        let mut job =
            Self { now: START, policy, mail: Mail::default(), monitor, prompt: String::new() };
        job.begin();
        job
    }

    pub(crate) fn plain() -> Self {
        Self::new(Policy::default())
    }

    pub(crate) fn begin(&mut self) -> &str {
        let assignment =
            Assignment { job_id: "agt_1", task: TASK, files: Some("Ops/Projects/Atlas") };
        (self.monitor, self.prompt) =
            Monitor::begin(self.now, self.policy.clone(), self.stored(), assignment, &self.mail);
        &self.prompt
    }

    /// Another process takes over, with only what was stored.
    pub(crate) fn adopt(&mut self) {
        self.monitor = Monitor::adopt(self.now, self.policy.clone(), self.stored(), START);
    }

    fn stored(&self) -> Ledger {
        serde_json::from_str(&serde_json::to_string(self.ledger()).unwrap()).unwrap()
    }

    pub(crate) fn ledger(&self) -> &Ledger {
        self.monitor.ledger()
    }

    /// Lets time pass, and says whether the run is then to be aborted.
    pub(crate) fn wait(&mut self, seconds: u64) -> bool {
        self.now = self.now + Duration::from_secs(seconds);
        self.monitor.handle_timeout(self.now);
        self.monitor.wants_abort()
    }

    pub(crate) fn see(&mut self, event: RunEvent) {
        self.monitor.handle_event(self.now, event, &self.mail);
    }

    pub(crate) fn say(&mut self, text: &str) {
        self.see(RunEvent::Text(text.into()));
    }

    pub(crate) fn open(&mut self, name: &str) {
        self.see(RunEvent::ToolOpened { id: name.into(), name: name.into() });
    }

    pub(crate) fn call(&mut self, name: &str, output: &str) {
        self.open(name);
        self.see(RunEvent::ToolClosed(call(name, output)));
    }

    pub(crate) fn spend(&mut self, input_tokens: u64, output_tokens: u64) {
        let usage = Usage { input_tokens, output_tokens, model_calls: 1, estimated: false };
        self.see(RunEvent::ModelCall { model: "m".into(), usage });
    }

    pub(crate) fn conclude(&mut self, outcome: &Outcome) -> Decision {
        self.monitor.conclude(self.now, outcome, &self.mail, 1.0)
    }

    pub(crate) fn end(&mut self, ending: Ending, answer: &str) -> Decision {
        let work = Work { answer: answer.into(), ..Work::default() };
        self.conclude(&Outcome { ending, work, stored: true })
    }

    pub(crate) fn finish(&mut self, answer: &str) -> Decision {
        self.end(Ending::Finished, answer)
    }

    pub(crate) fn abort(&mut self) -> Decision {
        self.end(Ending::Aborted, "")
    }

    pub(crate) fn fail(&mut self, kind: FaultKind) -> Decision {
        self.end(Ending::Failed(Fault::new(kind, "It broke.")), "")
    }

    /// The latest intervention's rule, threshold, evidence and action.
    pub(crate) fn why(&self) -> (Rule, &str, &str, Action) {
        let last = self.ledger().interventions().last().unwrap();
        (last.rule, &last.threshold, &last.seen, last.action)
    }

    pub(crate) fn steps(&self) -> Vec<&'static str> {
        self.monitor.journal().iter().map(|entry| entry.step.kind()).collect()
    }
}

pub(crate) fn call(name: &str, output: &str) -> ToolCall {
    let result = ToolResult { output: output.into(), succeeded: !output.starts_with("Error:") };
    ToolCall { id: name.into(), name: name.into(), arguments: "{}".into(), result: Some(result) }
}

pub(crate) fn again(thread: Thread) -> Decision {
    Decision::Again(NextAttempt { thread, wait: Wait::None })
}

pub(crate) const COMPLETE: Decision = Decision::Complete { value: None };
pub(crate) const OUTAGE: FaultKind = FaultKind::Unavailable { retry_after: None };

pub(crate) fn requiring(tools: &[&str]) -> Policy {
    Policy {
        required_tools: tools.iter().map(|tool| (*tool).into()).collect(),
        ..Policy::default()
    }
}

//! The table: what follows from the way that an attempt ended.

use std::time::Duration;

use serde_json::Value;

use crate::decision::Finding;
use crate::journal::MAX_TEXT_BYTES;
use crate::mail::Heard;
use crate::prompt::{Opening, progress};
use crate::turn::Turn;
use crate::{
    Action, Decision, Ending, Fault, FaultKind, Mail, Moment, Monitor, NextAttempt, Outcome, Rule,
    Step, Stop, Thread, Wait, clip,
};

const MAX_ERROR_BYTES: usize = 1000;
const FIRST_BACK_OFF: Duration = Duration::from_secs(1);
const MAX_BACK_OFF: Duration = Duration::from_secs(60);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(2 * 3600);

/// How long to wait after `failures` earlier failures in a row: up to a second at first, then
/// doubling to `longest`. `jitter` lies between 0 and 1.
pub fn back_off(failures: u32, longest: Duration, jitter: f64) -> Duration {
    let ceiling = FIRST_BACK_OFF.saturating_mul(2u32.saturating_pow(failures)).min(longest);
    ceiling.mul_f64(0.5 + jitter.clamp(0.0, 1.0) / 2.0)
}

/// What an ended attempt amounts to.
enum Assessment {
    Done(Option<Value>),
    /// The turn ended well, but children or messages are outstanding.
    Unfinished,
    Faulty(Finding),
}

/// The attempt that is being concluded.
struct Ended<'a> {
    now: Moment,
    turn: Turn,
    outcome: &'a Outcome,
    mail: &'a Mail,
    jitter: f64,
}

impl Monitor {
    /// Decides what becomes of the job, and leaves the ledger ready for its next attempt.
    /// To decide again on newer mail, conclude a clone.
    pub fn conclude(
        &mut self,
        now: Moment,
        outcome: &Outcome,
        mail: &Mail,
        jitter: f64,
    ) -> Decision {
        // A limit that only the last of the work passed calls for no abort: the run is over.
        let interruption = self.turn().interruption.clone();
        let troubled_since = self.ledger.troubled_since;
        self.handle_snapshot(now, &outcome.work, mail);
        let mut turn = self.close_turn();
        turn.interruption = interruption;
        turn.heard.children.retain(|id| mail.children.iter().any(|child| child.job_id == *id));
        self.ledger.troubled_since = troubled_since;

        let ended = Ended { now, turn, outcome, mail, jitter };
        let decision = self.decide(&ended);
        if !matches!(decision, Decision::Again(NextAttempt { wait: Wait::BackOff(_), .. })) {
            self.ledger.back_offs = 0;
            self.ledger.troubled_since = None;
        }
        match &decision {
            Decision::Complete { .. } => self.record(now, Step::Completed),
            Decision::Fail { blocker, .. } => {
                self.record(now, Step::Failed { blocker: blocker.clone() })
            }
            Decision::Abort { reason } => {
                self.record(now, Step::Aborted { reason: reason.clone() })
            }
            Decision::Again(_) => {}
        }
        match &decision {
            Decision::Again(next) => match next.thread {
                Thread::Fresh => self.ledger.heard = Heard::default(),
                Thread::Continue => self.ledger.heard.extend(ended.turn.heard),
                Thread::Repeat => {}
            },
            // A child's failure raises a todo later, unless its parent is known to have had it.
            _ if ended.turn.has_work() => self.ledger.heard.extend(ended.turn.heard),
            _ => {}
        }
        self.ledger.attempts_ended += 1;
        decision
    }

    fn close_turn(&mut self) -> Turn {
        let turn = self.ledger.turn.take().unwrap_or_default();
        self.ledger.spent += turn.usage();
        for call in &turn.open_calls {
            self.ledger.note_unknown_outcome(call.name.clone());
        }
        if !turn.last_words().is_empty() {
            self.ledger.last_words = turn.last_words().into();
        }
        turn
    }

    fn decide(&mut self, ended: &Ended<'_>) -> Decision {
        let assessment = self.assess(ended);
        let stop = ended.mail.stop.as_ref();
        let is_aborted = matches!(stop, Some(Stop::Abort { .. }));
        if let (Assessment::Done(value), false) = (&assessment, is_aborted) {
            return Decision::Complete { value: value.clone() };
        }

        let answer = &ended.outcome.work.answer;
        if !answer.is_empty() {
            self.record(ended.now, Step::Answer { text: clip(answer, MAX_TEXT_BYTES).into() });
        }
        let spent = match stop {
            Some(Stop::Abort { reason }) => return Decision::Abort { reason: reason.clone() },
            Some(Stop::BudgetSpent { budget, tokens }) => Some(spent_budget(budget, *tokens)),
            None => self.overspending(),
        };
        match (spent, assessment) {
            (Some(finding), _) | (None, Assessment::Faulty(finding)) => self.repair(ended, finding),
            (None, _) => self.carry_on(ended),
        }
    }

    fn assess(&self, ended: &Ended<'_>) -> Assessment {
        let Ended { turn, outcome, mail, .. } = ended;
        // LibreChat 0.8.7 can store an aborted answer as a finished one.
        let is_cut = turn.abort_may_have_hit || outcome.ending == Ending::Aborted;
        let finding = match (&turn.interruption, &mail.stop, &outcome.ending) {
            (Some(interruption), ..) if is_cut => interruption.clone(),
            (_, Some(Stop::BudgetSpent { budget, tokens }), _) if is_cut => {
                spent_budget(budget, *tokens)
            }
            _ if mail.misdirected_abort => Finding::new(
                Rule::MisdirectedAbort,
                "an abort stops only the run that it names",
                "the runtime stopped this run in place of another",
            ),
            (.., Ending::Finished) => return self.check_contract(ended),
            (.., Ending::Failed(fault)) => classify(fault),
            (.., Ending::Aborted) => Finding::new(
                Rule::ForeignAbort,
                "only Forge aborts its runs",
                "something other than Forge aborted the run",
            ),
            (.., Ending::Vanished) => Finding::new(
                Rule::Vanished,
                "a run leaves an answer",
                "the runtime no longer knows the run",
            ),
        };
        Assessment::Faulty(finding)
    }

    fn check_contract(&self, ended: &Ended<'_>) -> Assessment {
        if ended.mail.awaited().next().is_some() || self.has_news(ended) {
            return Assessment::Unfinished;
        }
        let faulty =
            |rule, threshold: &str, seen| Assessment::Faulty(Finding::new(rule, threshold, seen));

        let missing = self.ledger.missing_tools(&self.policy);
        if !missing.is_empty() {
            let required: Vec<_> = self.ledger.required_tools(&self.policy).collect();
            let threshold = format!("required_tools: {}", required.join(", "));
            let seen = format!("ended with no successful call of {}", missing.join(", "));
            return faulty(Rule::MissingTool, &threshold, seen);
        }
        let answer = ended.outcome.work.answer.trim();
        if answer.is_empty() {
            return faulty(Rule::EmptyAnswer, "an answer has text", "ended with no answer".into());
        }
        let schema =
            self.policy.result_schema.as_ref().or(ended.outcome.work.result_schema.as_deref());
        match schema.map(|schema| schema.check(answer)).transpose() {
            Ok(value) => Assessment::Done(value),
            Err(miss) => {
                let seen = format!("the answer does not fit the schema: {miss}");
                faulty(Rule::SchemaMiss, "result_schema", seen)
            }
        }
    }

    fn has_news(&self, ended: &Ended<'_>) -> bool {
        let mut heard = self.ledger.heard.clone();
        heard.extend(ended.turn.heard.clone());
        ended.mail.has_news(&heard)
    }

    /// Plans a wake-up, which uses no retry.
    fn carry_on(&mut self, ended: &Ended<'_>) -> Decision {
        let wait = if self.has_news(ended) { Wait::None } else { Wait::ForChildren };
        if wait == Wait::ForChildren {
            self.record(
                ended.now,
                Step::WaitingForChildren { count: ended.mail.awaited().count() },
            );
        }
        let thread = if ended.outcome.stored { Thread::Continue } else { Thread::Fresh };
        self.ledger.opening = match thread {
            Thread::Continue => Opening::FollowUp { lead: String::new() },
            _ => Opening::Brief { lead: "Previous attempt ended its turn.".into() },
        };
        Decision::Again(NextAttempt { thread, wait })
    }

    fn repair(&mut self, ended: &Ended<'_>, finding: Finding) -> Decision {
        let has_fallback = self.ledger.agent < self.policy.fallbacks;
        let uses_retry = match finding.rule {
            Rule::BudgetSpent => return self.fail(ended.now, finding, true),
            Rule::PermanentError if !has_fallback => return self.fail(ended.now, finding, false),
            Rule::PermanentError | Rule::Unavailable | Rule::MisdirectedAbort => false,
            _ => true,
        };
        if uses_retry && self.ledger.retries >= self.policy.max_retries {
            return self.give_up(ended.now, finding);
        }

        let thread = self.thread_after(ended, finding.rule);
        self.ledger.retries += u32::from(uses_retry);
        self.ledger.loops += u32::from(finding.rule == Rule::Loop);
        let blames_agent = uses_retry || finding.rule == Rule::PermanentError;
        self.ledger.agent += usize::from(thread == Thread::Fresh && blames_agent && has_fallback);
        match thread {
            Thread::Fresh => self.ledger.opening = Opening::Brief { lead: brief_lead(&finding) },
            Thread::Continue => {
                self.ledger.opening = Opening::FollowUp { lead: self.nudge(&finding) }
            }
            Thread::Repeat => {}
        }

        let (wait, action) = match (finding.rule, thread) {
            (Rule::Unavailable, _) => (Wait::BackOff(self.next_back_off(ended)), Action::BackOff),
            (_, Thread::Fresh) => (Wait::None, Action::StartFresh),
            _ => (Wait::None, Action::Continue),
        };
        self.intervene(ended.now, finding, action);
        Decision::Again(NextAttempt { thread, wait })
    }

    fn thread_after(&self, ended: &Ended<'_>, rule: Rule) -> Thread {
        let has_work = ended.turn.has_work();
        let keeps_conversation = match rule {
            Rule::Unavailable | Rule::MisdirectedAbort if !has_work => return Thread::Repeat,
            Rule::Unavailable | Rule::MisdirectedAbort => true,
            Rule::MissingTool | Rule::EmptyAnswer | Rule::SchemaMiss => true,
            Rule::Error => has_work,
            Rule::Loop => self.ledger.loops == 0,
            _ => false,
        };
        if keeps_conversation && ended.outcome.stored { Thread::Continue } else { Thread::Fresh }
    }

    fn next_back_off(&mut self, ended: &Ended<'_>) -> Duration {
        let asked = match &ended.outcome.ending {
            Ending::Failed(Fault { kind: FaultKind::Unavailable { retry_after }, .. }) => {
                *retry_after
            }
            _ => None,
        };
        let wait = back_off(self.ledger.back_offs, MAX_BACK_OFF, ended.jitter);
        self.ledger.back_offs += 1;
        self.ledger.troubled_since.get_or_insert(ended.now);
        wait.max(asked.unwrap_or_default().min(MAX_RETRY_AFTER))
    }

    /// What to say in the same conversation.
    fn nudge(&self, finding: &Finding) -> String {
        let seen = &finding.seen;
        match finding.rule {
            Rule::MissingTool => format!(
                "You must call {} before finishing. Current state: {}",
                self.ledger.missing_tools(&self.policy).join(" and "),
                progress(&self.ledger)
            ),
            Rule::EmptyAnswer => {
                "You ended with an empty answer. Finish the task, and answer with its result."
                    .into()
            }
            Rule::SchemaMiss => format!("Not done yet: {seen}. Answer again, with only the JSON."),
            Rule::Loop => format!(
                "You were stopped for repeating yourself: {seen}. \
                 Take another approach, or finish by saying what blocks you."
            ),
            _ => format!(
                "Your turn was cut short: {seen}\nCarry on from where you stopped. Current state: {}",
                progress(&self.ledger)
            ),
        }
    }

    fn give_up(&mut self, now: Moment, last: Finding) -> Decision {
        let retries = self.ledger.retries;
        let seen = match retries {
            0 => format!("{} (no retry was allowed)", last.seen),
            1 => format!("gave up after 1 retry: {}", last.seen),
            _ => format!("gave up after {retries} retries: {}", last.seen),
        };
        self.intervene(now, last, Action::Fail);
        self.fail(
            now,
            Finding::new(Rule::RetriesSpent, format!("max_retries: {retries}"), seen),
            true,
        )
    }

    fn fail(&mut self, now: Moment, finding: Finding, gave_up: bool) -> Decision {
        let blocker = match finding.rule {
            Rule::BudgetSpent => format!("budget spent ({}): {}", finding.threshold, finding.seen),
            _ => finding.seen.clone(),
        };
        self.intervene(now, finding, Action::Fail);
        Decision::Fail { blocker, gave_up }
    }

    fn intervene(&mut self, now: Moment, finding: Finding, action: Action) {
        let intervention = finding.leading_to(action);
        self.ledger.note_intervention(intervention.clone());
        self.record(now, Step::Intervention(intervention));
    }
}

fn spent_budget(budget: &str, tokens: u64) -> Finding {
    Finding::new(Rule::BudgetSpent, budget, format!("{tokens} tokens used"))
}

fn classify(fault: &Fault) -> Finding {
    let (rule, threshold) = match fault.kind {
        FaultKind::Error => (Rule::Error, "a run ends without an error"),
        FaultKind::ContextOverflow => (Rule::ContextOverflow, "the model's context window"),
        FaultKind::Unavailable { .. } => (Rule::Unavailable, "the runtime and its model answer"),
        FaultKind::Permanent => {
            (Rule::PermanentError, "the runtime and its model accept the request")
        }
        FaultKind::StepsSpent => (Rule::BudgetSpent, "maxSteps"),
    };
    Finding::new(rule, threshold, clip(fault.message.trim(), MAX_ERROR_BYTES))
}

fn brief_lead(finding: &Finding) -> String {
    match finding.rule {
        Rule::Stall => "Previous attempt stalled.".into(),
        _ => format!("Previous attempt did not finish ({}).", finding.seen),
    }
}

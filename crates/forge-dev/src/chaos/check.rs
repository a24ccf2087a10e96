//! Holds Forge to its promises, on the evidence of the runtime, the agents, the callers and the
//! receiver. What Forge says of a job is the claim that is checked, and never the evidence.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use test_kit::librechat::{Record, RunEnd, RunRecord, Version};

use super::plan::{Conduct, Plan, STALL_LIMIT, Task, TaskId};
use super::witness::{Notification, Report, RunNotes, Status, TaskNotes, Testimony};

/// The two sides stamp one event at slightly different times.
const CLOCK_SLACK: Duration = Duration::from_millis(100);
/// How soon after a thaw a start that was frozen on its way out arrives.
const THAW_LATENCY: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Finding {
    Stuck,
    TwoJobs,
    EndedTwice,
    WrongEnd,
    TwoLiveRuns,
    RanAfterEnd,
    NeedlessRun,
    NeedlessRetry,
    FalseCompletion,
    HealthyRunAborted,
    ResultNotDelivered,
    ResultDeliveredTwice,
    MessageLost,
    NotificationMissing,
    LimitPassed,
    TwinAtThaw,
    VictimUnrecognised,
}

impl Finding {
    /// Each finding, in the words of the summary.
    pub(super) const ALL: [(Self, &str); 17] = [
        (Self::Stuck, "jobs lost or stuck"),
        (Self::TwoJobs, "requests that made two jobs"),
        (Self::EndedTwice, "jobs that ended twice"),
        (Self::WrongEnd, "jobs with the wrong final status"),
        (Self::TwoLiveRuns, "jobs with two live runs"),
        (Self::RanAfterEnd, "jobs that ran on after their end"),
        (Self::NeedlessRun, "agents started again without cause"),
        (Self::NeedlessRetry, "retries used without cause"),
        (Self::FalseCompletion, "false completions"),
        (Self::HealthyRunAborted, "healthy runs aborted"),
        (Self::ResultNotDelivered, "results that missed their parent"),
        (Self::ResultDeliveredTwice, "parents woken twice with one result"),
        (Self::MessageLost, "messages lost"),
        (Self::NotificationMissing, "notifications missing"),
        (Self::LimitPassed, "times the limit on runs was passed"),
        (Self::TwinAtThaw, "twin starts at a thaw (0.8.7, not promised)"),
        (Self::VictimUnrecognised, "misdirected aborts not recognised (0.8.7, not promised)"),
    ];

    /// False for what `docs/guarantees.md` says can happen on LibreChat 0.8.7.
    pub fn breaks_promise(self) -> bool {
        !matches!(self, Self::TwinAtThaw | Self::VictimUnrecognised)
    }
}

pub(super) struct Evidence<'a> {
    pub(super) version: Version,
    pub(super) plan: &'a Plan,
    pub(super) record: &'a Record,
    pub(super) testimony: &'a Testimony,
}

/// All that was seen of one task.
pub(super) struct Case<'a> {
    evidence: &'a Evidence<'a>,
    pub(super) task: &'a Task,
    pub(super) notes: &'a TaskNotes,
    pub(super) runs: Vec<SeenRun<'a>>,
}

pub(super) struct SeenRun<'a> {
    pub(super) record: &'a RunRecord,
    notes: &'a RunNotes,
    /// An abort that named another conversation stopped a run in this one.
    pub(super) is_victim: bool,
}

impl Evidence<'_> {
    /// Each task that became a job. A child of an aborted parent may never have.
    pub(super) fn cases(&self) -> Vec<Case<'_>> {
        let misdirected = self.record.aborts.iter();
        let victims: HashSet<_> = misdirected
            .filter_map(|abort| abort.stopped.as_ref().filter(|stopped| **stopped != abort.asked))
            .collect();
        let mut runs = HashMap::<TaskId, Vec<_>>::new();
        for (record, notes) in self.noted_runs() {
            let is_victim =
                record.end == Some(RunEnd::Aborted) && victims.contains(&record.conversation_id);
            runs.entry(notes.task).or_default().push(SeenRun { record, notes, is_victim });
        }
        let cases = self.plan.tasks().iter().filter_map(|task| {
            let notes = self.testimony.tasks.get(&task.id)?;
            let runs = runs.remove(&task.id).unwrap_or_default();
            (!notes.job_ids.is_empty() || !runs.is_empty()).then_some(Case {
                evidence: self,
                task,
                notes,
                runs,
            })
        });
        cases.collect()
    }

    fn noted_runs(&self) -> impl Iterator<Item = (&RunRecord, &RunNotes)> {
        let notes = self.testimony.runs.iter();
        notes.filter_map(|(serial, notes)| Some((self.record.runs.get(*serial)?, notes)))
    }

    fn abort_asked_at(&self, task: &Task) -> Option<Instant> {
        match task.parent {
            Some(parent) => self.abort_asked_at(&self.plan[parent]),
            None => self.testimony.tasks.get(&task.id)?.abort_asked_at,
        }
    }
}

impl Case<'_> {
    pub(super) fn findings(&self) -> Vec<Finding> {
        if self.has_twin_from_thaw() {
            return vec![Finding::TwinAtThaw];
        }
        let Some(((ended_at, first), (_, last))) =
            self.notes.endings.first().zip(self.notes.endings.last())
        else {
            return vec![Finding::Stuck];
        };
        let is_completed = last.status == Status::Completed;
        let retries_of =
            |runs: &dyn Fn(&&SeenRun<'_>) -> bool| self.runs.iter().filter(runs).count();
        let own_fault = retries_of(&|run| run.went_wrong() && !run.is_victim);
        let victims = retries_of(&|run| run.is_victim);
        let cut_answer_was_taken =
            is_completed && self.runs.last().is_some_and(|run| run.is_victim);

        let checks = [
            (Finding::TwoJobs, self.notes.job_ids.len() > 1),
            (Finding::EndedTwice, self.ended_twice(first)),
            (Finding::WrongEnd, !self.may_end_as(last.status)),
            (
                Finding::TwoLiveRuns,
                self.successions().any(|(a, b)| a.was_live_at(b.record.started_at)),
            ),
            (Finding::RanAfterEnd, self.runs.iter().any(|run| run.was_live_at(*ended_at))),
            (
                Finding::NeedlessRun,
                self.successions().any(|(a, b)| !a.went_wrong() && !b.brings_news()),
            ),
            (Finding::NeedlessRetry, last.retry_count > own_fault + victims),
            (
                Finding::VictimUnrecognised,
                victims > 0 && last.retry_count > own_fault || cut_answer_was_taken,
            ),
            (Finding::FalseCompletion, is_completed && !cut_answer_was_taken && !self.earned(last)),
            (Finding::HealthyRunAborted, self.runs.iter().any(|run| self.was_wronged(run))),
            (
                Finding::ResultNotDelivered,
                is_completed && self.children().any(|child| !self.heard(child)),
            ),
            (
                Finding::ResultDeliveredTwice,
                self.children().any(|child| self.wake_ups_with(child) > 1),
            ),
            (
                Finding::MessageLost,
                is_completed && self.notes.message_accepted && !self.heard(&self.task.message()),
            ),
            (Finding::NotificationMissing, self.awaits_notification()),
        ];
        checks.into_iter().filter_map(|(finding, holds)| holds.then_some(finding)).collect()
    }

    pub(super) fn status(&self) -> Status {
        self.notes.endings.last().map_or(Status::Running, |(_, report)| report.status)
    }

    pub(super) fn awaits_notification(&self) -> bool {
        let status = self.status();
        let got = |wanted: fn(&Notification) -> bool| self.notifications().any(wanted);
        // A failure that no retry could cure needs no todo if a parent is given it.
        let needs_todo = status == Status::Failed
            && !(self.task.conduct == Conduct::OutOfCredit && self.task.parent.is_some());
        let needs_event = status != Status::Running && self.task.has_completion_event();
        (needs_todo && !got(|it| matches!(it, Notification::Todo { .. })))
            || (needs_event && !got(|it| matches!(it, Notification::Completion { .. })))
    }

    fn notifications(&self) -> impl Iterator<Item = &Notification> {
        let all = &self.evidence.testimony.notifications;
        self.notes.job_ids.iter().filter_map(|job| all.get(job)).flatten()
    }

    /// Each run with the one that came next.
    fn successions(&self) -> impl Iterator<Item = (&SeenRun<'_>, &SeenRun<'_>)> {
        self.runs.iter().zip(self.runs.iter().skip(1))
    }

    /// The same start arrived twice, the second time from a process that had just been thawed.
    fn has_twin_from_thaw(&self) -> bool {
        let follows_thaw = |at: Instant| {
            let mut thaws = self.evidence.testimony.thaws.iter();
            thaws.any(|thaw| (*thaw..*thaw + THAW_LATENCY).contains(&at))
        };
        let mut starts = HashSet::new();
        self.evidence.version == Version::V087
            && self.runs.iter().any(|SeenRun { record, .. }| {
                !starts.insert(&record.response_id) && follows_thaw(record.started_at)
            })
    }

    fn ended_twice(&self, first: &Report) -> bool {
        let (mut todos, mut events) = (HashSet::new(), HashSet::new());
        let mut statuses: HashSet<_> = self.notes.endings.iter().map(|(_, it)| it.status).collect();
        for notification in self.notifications() {
            match notification {
                Notification::Todo { id } => todos.insert(id),
                Notification::Completion { id, status } => {
                    statuses.insert(*status) | events.insert(id)
                }
            };
        }
        statuses != HashSet::from([first.status]) || todos.len() > 1 || events.len() > 1
    }

    fn may_end_as(&self, status: Status) -> bool {
        match self.task.conduct {
            Conduct::Endless => status == Status::Aborted,
            Conduct::Hopeless | Conduct::OutOfCredit => status == Status::Failed,
            Conduct::Unsupervised if self.runs.iter().any(SeenRun::went_wrong) => {
                status != Status::Aborted
            }
            _ => status == Status::Completed,
        }
    }

    /// The last run finished, the required tool was called, and the answer is the agent's.
    fn earned(&self, report: &Report) -> bool {
        self.runs.last().is_some_and(|run| run.record.end == Some(RunEnd::Finished))
            && self.runs.iter().any(|run| run.notes.did_the_work)
            && report.summary.as_ref() == Some(&self.task.answer())
    }

    fn was_wronged(&self, run: &SeenRun<'_>) -> bool {
        let was_ordered =
            self.evidence.abort_asked_at(self.task).is_some_and(|asked| run.was_live_at(asked));
        run.record.end == Some(RunEnd::Aborted) && !(was_ordered || run.is_victim || run.stalled())
    }

    /// Their job ids.
    fn children(&self) -> impl Iterator<Item = &str> {
        let tasks = &self.evidence.testimony.tasks;
        let children = self.task.children.iter().filter_map(|child| tasks.get(child));
        children.filter_map(|notes| notes.job_ids.first().map(String::as_str))
    }

    /// Whether a child's result or a message is in the conversation in which the job ended.
    fn heard(&self, news: &str) -> bool {
        let Some(last) = self.runs.last() else { return false };
        let is_in_conversation =
            |run: &&SeenRun<'_>| run.record.conversation_id == last.record.conversation_id;
        let mut in_mid_turn =
            self.runs.iter().filter(is_in_conversation).flat_map(|run| &run.notes.heard);
        in_mid_turn.any(|heard| heard.contains(news))
            || self.wake_ups_with(news) > 0
            || last.notes.prompts.iter().flat_map(|prompt| prompt.lines()).any(|line| line == news)
    }

    fn wake_ups_with(&self, child: &str) -> usize {
        let result = format!("\n- {child} (");
        let prompts = self.runs.last().into_iter().flat_map(|run| &run.notes.prompts);
        prompts.filter(|prompt| prompt.contains(&result)).count()
    }
}

impl SeenRun<'_> {
    /// Or began later.
    fn was_live_at(&self, moment: Instant) -> bool {
        self.record.ended_at.is_none_or(|ended| ended > moment)
    }

    fn stalled(&self) -> bool {
        let last = self.record.ended_at.zip(self.notes.silent_since);
        let last = last.map(|(ended, since)| ended.saturating_duration_since(since));
        self.notes.longest_silence.max(last.unwrap_or_default()) + CLOCK_SLACK >= STALL_LIMIT
    }

    fn went_wrong(&self) -> bool {
        self.record.end != Some(RunEnd::Finished) || !self.notes.did_the_work || self.stalled()
    }

    fn brings_news(&self) -> bool {
        ["Jobs that you spawned", "A message for you"]
            .iter()
            .any(|it| self.record.prompt.starts_with(it))
    }
}

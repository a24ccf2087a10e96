//! What was seen from outside Forge: by the agents, by the callers and by whoever is notified.

use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, Instant};

use parking_lot::{Mutex, MutexGuard};
use serde::Deserialize;

use super::plan::TaskId;

#[derive(Debug, Default)]
pub(super) struct Witness(Mutex<Testimony>);

#[derive(Debug, Default)]
pub(super) struct Testimony {
    /// By the run's place in the runtime's record.
    pub(super) runs: BTreeMap<usize, RunNotes>,
    pub(super) conversations: HashMap<String, TaskId>,
    pub(super) tasks: HashMap<TaskId, TaskNotes>,
    /// By job id.
    pub(super) notifications: HashMap<String, Vec<Notification>>,
    pub(super) thaws: Vec<Instant>,
}

/// An agent's own account of one run.
#[derive(Debug)]
pub(super) struct RunNotes {
    pub(super) task: TaskId,
    /// The prompts that its model would see: those of earlier turns, then its own.
    pub(super) prompts: Vec<String>,
    /// What reached it in mid-turn: steering messages, and its children's final reports.
    pub(super) heard: Vec<String>,
    /// It called the required tool, and gave its answer.
    pub(super) did_the_work: bool,
    /// `None` while it is in a tool.
    pub(super) silent_since: Option<Instant>,
    pub(super) longest_silence: Duration,
}

#[derive(Debug, Default)]
pub(super) struct TaskNotes {
    /// Each job id that a caller was given for it.
    pub(super) job_ids: Vec<String>,
    pub(super) runs: usize,
    /// Each report of its end that somebody was given, and when.
    pub(super) endings: Vec<(Instant, Report)>,
    pub(super) abort_asked_at: Option<Instant>,
    pub(super) message_accepted: bool,
}

/// What either service says of a job.
#[derive(Debug, Clone, Deserialize)]
pub(super) struct Report {
    #[serde(alias = "jobId")]
    pub(super) job_id: String,
    pub(super) status: Status,
    #[serde(default, alias = "retryCount")]
    pub(super) retry_count: usize,
    pub(super) summary: Option<String>,
    #[serde(default)]
    pub(super) end_turn: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Status {
    #[serde(alias = "started")]
    Running,
    Completed,
    Failed,
    Aborted,
}

/// Delivery is at least once, so each has an id by which a repeat is known.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Notification {
    Todo { id: String },
    Completion { id: String, status: Status },
}

impl Witness {
    pub(super) fn notes(&self) -> MutexGuard<'_, Testimony> {
        self.0.lock()
    }

    pub(super) fn note_report(&self, task: TaskId, report: &Report) {
        let mut testimony = self.notes();
        let notes = testimony.task(task);
        if !notes.job_ids.contains(&report.job_id) {
            notes.job_ids.push(report.job_id.clone());
        }
        if report.status != Status::Running {
            notes.endings.push((Instant::now(), report.clone()));
        }
    }
}

impl Testimony {
    pub(super) fn task(&mut self, task: TaskId) -> &mut TaskNotes {
        self.tasks.entry(task).or_default()
    }
}

//! The work of one round, drawn from its seed: what each agent will do, and what its caller will.

use std::ops::Index;
use std::time::Duration;

use fastrand::Rng;

/// Every job's `max_duration_seconds`. Some healthy agents work for twice as long.
pub(super) const STALL_LIMIT: Duration = Duration::from_secs(3);
pub(super) const REQUIRED_TOOL: &str = "save";

/// A task's place in the plan. One task must make exactly one job.
pub(super) type TaskId = usize;

#[derive(Debug)]
pub(super) struct Plan(Vec<Task>);

#[derive(Debug)]
pub(super) struct Task {
    pub(super) id: TaskId,
    pub(super) conduct: Conduct,
    /// How long each of its runs works.
    pub(super) effort: Duration,
    /// Its caller waits for it (`monitor`, `sync`) and does not just start it.
    pub(super) is_awaited: bool,
    pub(super) door: Door,
    pub(super) parent: Option<TaskId>,
    pub(super) children: Vec<TaskId>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Conduct {
    Healthy,
    /// Healthy, and spawned with no contract and no retries.
    Unsupervised,
    /// Healthy, and its caller sends it a message.
    Messaged,
    StallsOnce,
    SkipsToolOnce,
    ErrsOnce,
    RateLimitedOnce,
    /// Errs until its retries are spent.
    Hopeless,
    /// Meets an error that no retry could cure.
    OutOfCredit,
    /// Works until the root of its tree is aborted.
    Endless,
}

/// The service at which a task is spawned.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Door {
    Mcp,
    Http,
}

impl Plan {
    /// At least `jobs` tasks: the last tree is not cut short.
    pub(super) fn draw(rng: &mut Rng, jobs: usize) -> Self {
        let mut plan = Self(Vec::new());
        while plan.0.len() < jobs {
            plan.add(rng, None, 0);
        }
        plan
    }

    fn add(&mut self, rng: &mut Rng, parent: Option<TaskId>, depth: u32) -> TaskId {
        let conduct = match (parent, rng.u32(..100)) {
            (Some(parent), _) if self[parent].conduct == Conduct::Endless => Conduct::Endless,
            (None, 0..8) => Conduct::Endless,
            (None, 8..18) => Conduct::Messaged,
            (None, 18..26) => Conduct::Unsupervised,
            (_, 26..32) => Conduct::StallsOnce,
            (_, 32..42) => Conduct::SkipsToolOnce,
            (_, 42..50) => Conduct::ErrsOnce,
            (_, 50..53) => Conduct::RateLimitedOnce,
            (_, 53..56) => Conduct::Hopeless,
            (_, 56..59) => Conduct::OutOfCredit,
            _ => Conduct::Healthy,
        };
        let effort = match rng.u32(..25) {
            0 if conduct == Conduct::Healthy => STALL_LIMIT * 2,
            _ => Duration::from_millis(rng.u64(..1000)),
        };
        let is_awaited =
            rng.bool() && !matches!(conduct, Conduct::Unsupervised | Conduct::Messaged);
        let takes_http = parent.is_none() && conduct != Conduct::Unsupervised && rng.bool();
        let door = if takes_http { Door::Http } else { Door::Mcp };
        let id = self.0.len();
        self.0.push(Task { id, conduct, effort, is_awaited, door, parent, children: Vec::new() });

        let may_delegate =
            matches!(conduct, Conduct::Healthy | Conduct::StallsOnce | Conduct::Endless);
        if may_delegate && depth < 2 && rng.u32(..5) == 0 {
            self.0[id].children =
                (0..rng.u32(1..=4)).map(|_| self.add(rng, Some(id), depth + 1)).collect();
        }
        id
    }

    pub(super) fn tasks(&self) -> &[Task] {
        &self.0
    }

    pub(super) fn roots(&self) -> impl Iterator<Item = &Task> {
        self.0.iter().filter(|task| task.parent.is_none())
    }
}

impl Index<TaskId> for Plan {
    type Output = Task;

    fn index(&self, id: TaskId) -> &Task {
        &self.0[id]
    }
}

impl Task {
    pub(super) fn prompt(&self) -> String {
        format!("Do task {}.", self.id)
    }

    /// The task that a conversation's first prompt sets, be that the task itself or a brief.
    pub(super) fn set_by(prompt: &str) -> Option<TaskId> {
        let task = prompt.split_once("The task:\n").map_or(prompt, |(_, task)| task);
        task.strip_prefix("Do task ")?.split_once('.')?.0.parse().ok()
    }

    pub(super) fn answer(&self) -> String {
        format!("Task {} is done.", self.id)
    }

    pub(super) fn message(&self) -> String {
        format!("Mind the details of task {}.", self.id)
    }

    pub(super) fn has_completion_event(&self) -> bool {
        self.door == Door::Http && !self.is_awaited
    }

    /// More than crashes of the runtime will use up, so that each job's end is known beforehand.
    pub(super) fn max_retries(&self) -> u32 {
        if self.conduct == Conduct::Hopeless { 1 } else { 20 }
    }
}

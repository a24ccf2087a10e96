//! Schedules and their slots, as the API and the dashboard show them.

use forge_repo::Warning;
use jobs_store::{JobId, Pause, ScheduleRecord, Slot, SlotOrigin, SlotState, Timestamp};
use schemars::JsonSchema;
use serde::Serialize;

use super::{CatchUp, Condition, Overlap, Schedule};

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct ScheduleList {
    /// Ordered by name.
    pub schedules: Vec<ScheduleView>,
    /// The files that give no schedule until they are mended.
    pub broken: Vec<BrokenFile>,
}

#[derive(Debug, Serialize, JsonSchema)]
pub(crate) struct BrokenFile {
    pub path: String,
    pub line: Option<usize>,
    pub cause: String,
}

#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ScheduleView {
    pub name: String,
    pub path: String,
    pub description: Option<String>,
    pub cron: String,
    pub timezone: String,
    pub bot: String,
    pub overlap: Overlap,
    pub catch_up: CatchUp,
    pub when: Option<Condition>,
    pub status: ScheduleStatus,
    /// What paused it, if it is paused.
    pub paused_by: Option<Pause>,
    /// How many of its jobs have failed in a row. Five pause it.
    pub failures: u32,
    /// Why its slots make no jobs.
    pub trouble: Option<String>,
    /// Null unless it is active.
    pub next_run_at: Option<Timestamp>,
    /// The last slot that made a job.
    pub last_run: Option<SlotView>,
    /// Its latest slots, newest first.
    pub slots: Vec<SlotView>,
    /// Absent from a list.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum ScheduleStatus {
    Active,
    Paused,
    /// Its file says `enabled: false`.
    Disabled,
}

/// One slot, or several in a row that were skipped for one reason.
#[derive(Debug, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) struct SlotView {
    pub due_at: Timestamp,
    /// When the last of several was due.
    pub last_due_at: Timestamp,
    pub count: u64,
    pub origin: SlotOrigin,
    pub status: SlotState,
    /// Why it has no job.
    pub reason: Option<String>,
    /// Null if it made no job, or if that has been pruned.
    pub job_id: Option<JobId>,
    pub started_at: Option<Timestamp>,
}

impl ScheduleView {
    pub(super) fn new(
        schedule: &Schedule,
        record: Option<ScheduleRecord>,
        latest: u32,
        now: jiff::Timestamp,
    ) -> Self {
        let (paused_by, failures, trouble, slots) = record
            .map(|record| (record.pause, record.failures, record.trouble, record.slots))
            .unwrap_or_default();
        let status = match paused_by {
            _ if !schedule.enabled => ScheduleStatus::Disabled,
            Some(_) => ScheduleStatus::Paused,
            None => ScheduleStatus::Active,
        };
        let next_run_at =
            schedule.timetable.after(now).filter(|_| status == ScheduleStatus::Active);
        Self {
            name: schedule.name.clone(),
            path: schedule.path.clone(),
            description: schedule.description.clone(),
            cron: schedule.timetable.cron().into(),
            timezone: schedule.timetable.zone_name().into(),
            bot: schedule.bot.clone(),
            overlap: schedule.overlap,
            catch_up: schedule.catch_up,
            when: schedule.when,
            status,
            paused_by,
            failures,
            trouble,
            next_run_at: next_run_at.map(Timestamp),
            last_run: slots.iter().rfind(|slot| slot.job_id.is_some()).map(SlotView::from),
            slots: slots.iter().rev().take(latest as usize).map(SlotView::from).collect(),
            task: None,
        }
    }
}

impl From<&Slot> for SlotView {
    fn from(slot: &Slot) -> Self {
        let job_exists = slot.job.is_some() || slot.state == SlotState::Running;
        Self {
            due_at: slot.due_at,
            last_due_at: slot.last_due_at,
            count: slot.count,
            origin: slot.origin,
            status: slot.state,
            reason: slot.reason.clone(),
            job_id: slot.job_id.clone().filter(|_| job_exists),
            started_at: slot.started_at,
        }
    }
}

impl From<&Warning> for BrokenFile {
    fn from(Warning { path, line, cause }: &Warning) -> Self {
        Self { path: path.clone(), line: *line, cause: cause.clone() }
    }
}

//! Decides what becomes of a schedule's slots. It is given the time, and does no I/O.

use std::time::Duration;

use jiff::Timestamp;
use jobs_store::{
    JobId, NewTodo, Notices, Pause, ScheduleRecord, Slot, SlotOrigin, SlotState, Status, storable,
};

use super::{CatchUp, Overlap, Schedule};

const MAX_FAILURES: u32 = 5;
/// The most slots that wait for their turn, and the most that are caught up on.
const MAX_BACKLOG: usize = 50;
/// The most slots that are counted after a long absence.
const MAX_COUNTED: usize = 10_000;
/// A slot that nobody has recorded for this long was missed.
const MAX_DELAY: Duration = Duration::from_secs(60);
/// A slot this soon before a replica starts may be in another replica's hands.
const HANDOVER: Duration = Duration::from_secs(1);

const PAUSED: &str = "the schedule was paused";
const DISABLED: &str = "the file says `enabled: false`";
const OVERLAP: &str = "the previous run was still going";
const BACKLOG: &str = "too many slots were waiting already";
const MISSED: &str = "missed while no orchestrator could run it";

/// A stored schedule, and the changes that are being made to it.
pub(super) struct Agenda<'a> {
    schedule: &'a Schedule,
    stored: Option<ScheduleRecord>,
    record: ScheduleRecord,
    known_since: Timestamp,
    now: Timestamp,
}

/// What came of spawning a slot's job.
pub(super) enum Launch {
    Started(JobId),
    /// It may work later. After `patience`, a person is told.
    Postponed {
        reason: String,
        patience: Duration,
    },
    Refused(String),
    Skipped(String),
}

impl<'a> Agenda<'a> {
    /// Brings `stored` up to `now`. This replica has had the timetable since `known_since`.
    pub(super) fn new(
        schedule: &'a Schedule,
        stored: Option<ScheduleRecord>,
        known_since: Timestamp,
        now: Timestamp,
    ) -> Self {
        let (timetable, since) = (schedule.timetable.to_string(), stamp(known_since));
        let mut record = stored.clone().unwrap_or_else(|| ScheduleRecord {
            key: schedule.key.clone(),
            version: 0,
            timetable: timetable.clone(),
            since,
            recorded_until: since,
            pause: None,
            failures: 0,
            trouble: None,
            slots: Vec::new(),
        });
        // A timetable has no slots from before it was written.
        if record.timetable != timetable {
            record.recorded_until = record.recorded_until.max(since);
            (record.timetable, record.since) = (timetable, record.recorded_until);
        }
        let mut agenda = Self { schedule, stored, record, known_since, now };
        agenda.count_ended_jobs();
        agenda.record_slots(now);
        agenda
    }

    fn count_ended_jobs(&mut self) {
        let ScheduleRecord { slots, failures, pause, .. } = &mut self.record;
        let mut running: Vec<_> =
            slots.iter_mut().filter(|slot| slot.state == SlotState::Running).collect();
        running.sort_by_key(|slot| slot.job.and_then(|job| job.completed_at));
        for slot in running {
            // A job that was pruned before its end was counted tells nothing.
            (slot.state, *failures) = match slot.job.map_or(Status::Aborted, |job| job.status) {
                Status::Running => continue,
                Status::Completed => (SlotState::Completed, 0),
                Status::Failed => (SlotState::Failed, *failures + 1),
                Status::Aborted => (SlotState::Aborted, *failures),
            };
            if *failures >= MAX_FAILURES {
                pause.get_or_insert(Pause::Failures);
            }
        }
    }

    fn record_slots(&mut self, until: Timestamp) {
        let Self { schedule, known_since, now, .. } = *self;
        let recorded = self.record.recorded_until.0;
        let Some(oldest) = schedule.timetable.after(recorded).filter(|slot| *slot <= until) else {
            return;
        };
        let due = schedule.timetable.back_from(until).take_while(|slot| *slot >= oldest);
        let due: Vec<_> = due.take(MAX_COUNTED).collect();
        let is_on_time =
            |slot: &Timestamp| age(*slot, now) <= MAX_DELAY && age(*slot, known_since) <= HANDOVER;
        let (on_time, missed) = due.split_at(due.partition_point(is_on_time));

        let wanted = match schedule.catch_up {
            CatchUp::Once if on_time.is_empty() => 1,
            CatchUp::Once | CatchUp::Skip => 0,
            CatchUp::All => MAX_BACKLOG,
        };
        let recent = missed.partition_point(|slot| age(*slot, now) <= schedule.catch_up_within);
        let (caught_up, lost) = missed.split_at(wanted.min(recent));

        if let Some(&last) = lost.first() {
            let reason = self.bar(SlotOrigin::CatchUp).unwrap_or(MISSED);
            let stretch = self.push(oldest, SlotOrigin::CatchUp);
            (stretch.last_due_at, stretch.count) = (stamp(last), lost.len() as u64);
            skip(stretch, reason);
        }
        caught_up.iter().rev().for_each(|slot| self.add(*slot, SlotOrigin::CatchUp));
        on_time.iter().rev().for_each(|slot| self.add(*slot, SlotOrigin::Clock));
        self.record.recorded_until = stamp(*due.first().unwrap_or(&oldest));
    }

    /// Takes another clock's word for a slot that this one has not reached, or has never seen.
    pub(super) fn offer(&mut self, slot: Timestamp) {
        if slot > self.record.recorded_until.0 {
            self.record_slots(slot);
        } else if slot <= self.record.since.0 {
            self.add(slot, SlotOrigin::Clock);
        }
    }

    pub(super) fn run_now(&mut self, asked_at: Timestamp) {
        self.push(asked_at, SlotOrigin::Manual);
    }

    pub(super) fn pause(&mut self) {
        self.record.pause.get_or_insert(Pause::Operator);
    }

    pub(super) fn resume(&mut self) {
        if self.record.pause.take().is_some() {
            self.record.failures = 0;
        }
    }

    /// Skips the queued slots that are not to run, up to the first that could start now. The caller
    /// must [`admit`](Self::admit) that one before it asks again.
    pub(super) fn next_in_line(&mut self) -> Option<(usize, SlotOrigin)> {
        let count = |state| self.record.slots.iter().filter(|slot| slot.state == state).count();
        let mut backlog = count(SlotState::Starting);
        let must_wait =
            self.schedule.overlap != Overlap::Allow && backlog + count(SlotState::Running) > 0;
        for index in 0..self.record.slots.len() {
            let Slot { state: SlotState::Queued, origin, .. } = self.record.slots[index] else {
                continue;
            };
            let may_wait = self.schedule.overlap == Overlap::Queue
                || (origin == SlotOrigin::CatchUp && self.schedule.catch_up == CatchUp::All);
            let reason = (self.bar(origin))
                .or((must_wait && !may_wait).then_some(OVERLAP))
                .or((backlog >= MAX_BACKLOG).then_some(BACKLOG));
            match reason {
                Some(reason) => skip(&mut self.record.slots[index], reason),
                None if must_wait => backlog += 1,
                None => return Some((index, origin)),
            }
        }
        None
    }

    /// Lets a slot start, unless there is an `obstacle`.
    pub(super) fn admit(&mut self, index: usize, obstacle: Option<&str>) {
        let slot = &mut self.record.slots[index];
        match obstacle {
            Some(reason) => skip(slot, reason),
            None => slot.state = SlotState::Starting,
        }
    }

    pub(super) fn launched(&mut self, number: u64, launch: &Launch) {
        let Some(index) = self.record.slots.iter().position(|slot| slot.number == number) else {
            return;
        };
        let bar = self.bar(self.record.slots[index].origin);
        let ScheduleRecord { slots, trouble, .. } = &mut self.record;
        let slot = &mut slots[index];
        match launch {
            // Even if another replica, with another version of the file, has given the slot up.
            Launch::Started(job) if slot.job_id.is_none() => {
                (slot.state, slot.job_id) = (SlotState::Running, Some(job.clone()));
                (slot.started_at, slot.reason, *trouble) = (Some(stamp(self.now)), None, None);
            }
            Launch::Refused(reason) if slot.state == SlotState::Starting => {
                (slot.state, slot.reason) = (SlotState::Refused, Some(storable(reason).into()));
                trouble.clone_from(&slot.reason);
            }
            Launch::Skipped(reason) if slot.state == SlotState::Starting => skip(slot, reason),
            Launch::Postponed { reason, patience } if slot.state == SlotState::Starting => {
                slot.reason = Some(storable(reason).into());
                if let Some(bar) = bar {
                    skip(slot, bar);
                } else if age(slot.due_at.0, self.now) >= *patience {
                    trouble.clone_from(&slot.reason);
                }
            }
            _ => {}
        }
    }

    /// The schedule as it is to be, and the part of that which has to be written.
    pub(super) fn finish(self) -> (ScheduleRecord, Option<(ScheduleRecord, Option<Notices>)>) {
        let Self { schedule, stored, mut record, .. } = self;
        let stored_slots = stored.as_ref().map_or(&[][..], |stored| &stored.slots);
        for slot in record.slots.split_off(stored_slots.len()) {
            append(&mut record.slots, slot);
        }
        if stored.as_ref() == Some(&record) {
            return (record, None);
        }
        let mut changes = record.clone();
        changes.slots.retain(|slot| !stored_slots.contains(slot));
        let current = notices(schedule, &record);
        let had_notices = stored.is_some_and(|stored| !notices(schedule, &stored).is_empty());
        let notices = (had_notices || !current.is_empty())
            .then(|| Notices { prefix: notice_prefix(&record.key), current });
        (record, Some((changes, notices)))
    }

    /// Why no slot of this origin runs at present.
    fn bar(&self, origin: SlotOrigin) -> Option<&'static str> {
        match origin {
            SlotOrigin::Manual => None,
            _ if !self.schedule.enabled => Some(DISABLED),
            _ => self.record.pause.map(|_| PAUSED),
        }
    }

    fn add(&mut self, due_at: Timestamp, origin: SlotOrigin) {
        if slot_at(&self.record, due_at, false).is_none() {
            let (bar, slot) = (self.bar(origin), self.push(due_at, origin));
            bar.into_iter().for_each(|reason| skip(slot, reason));
        }
    }

    /// The slot gets its number in [`finish`](Self::finish).
    fn push(&mut self, due_at: Timestamp, origin: SlotOrigin) -> &mut Slot {
        self.record.slots.push_mut(Slot {
            number: 0,
            due_at: stamp(due_at),
            last_due_at: stamp(due_at),
            count: 1,
            origin,
            state: SlotState::Queued,
            reason: None,
            job_id: None,
            started_at: None,
            job: None,
        })
    }
}

/// The entry that stands for the slot at `moment`, or for the run that was asked for then.
pub(super) fn slot_at(record: &ScheduleRecord, moment: Timestamp, manual: bool) -> Option<&Slot> {
    record.slots.iter().find(|slot| {
        (slot.origin == SlotOrigin::Manual) == manual
            && (slot.due_at..=slot.last_due_at).contains(&stamp(moment))
    })
}

/// Skips in a row for one reason share an entry, so that they do not crowd the runs out.
fn append(slots: &mut Vec<Slot>, slot: Slot) {
    let is_skip =
        |slot: &Slot| slot.state == SlotState::Skipped && slot.origin != SlotOrigin::Manual;
    match slots.last_mut() {
        Some(last)
            if is_skip(last)
                && is_skip(&slot)
                && last.reason == slot.reason
                && last.last_due_at < slot.due_at =>
        {
            (last.last_due_at, last.count) = (slot.last_due_at, last.count + slot.count);
        }
        last => {
            let number = last.map_or(1, |last| last.number + 1);
            slots.push(Slot { number, ..slot });
        }
    }
}

fn skip(slot: &mut Slot, reason: &str) {
    (slot.state, slot.reason) = (SlotState::Skipped, Some(storable(reason).into()));
}

/// No key holds two slashes in a row, so no schedule's prefix begins another's.
pub(super) fn notice_prefix(key: &str) -> String {
    format!("schedule:{key}//")
}

fn notices(Schedule { name, path, .. }: &Schedule, record: &ScheduleRecord) -> Vec<NewTodo> {
    let notice = |cause: &str, title, blocker| {
        NewTodo::notice(notice_prefix(&record.key) + cause, title, blocker)
    };
    let paused = (record.pause == Some(Pause::Failures)).then(|| {
        let blocker = format!(
            "{MAX_FAILURES} of its jobs failed in a row. See them with \
             `orchestrator schedules show {name}`, and once the cause is mended, \
             run `orchestrator schedules resume {name}`."
        );
        notice("paused", format!("🚫 Schedule paused: {name}"), blocker)
    });
    let stuck = record.trouble.as_ref().map(|trouble| {
        notice("stuck", format!("🚫 Schedule cannot start: {name}"), format!("{path}: {trouble}"))
    });
    paused.into_iter().chain(stuck).collect()
}

/// How long before `moment` the slot came; zero if it came later.
pub(super) fn age(slot: Timestamp, moment: Timestamp) -> Duration {
    moment.duration_since(slot).try_into().unwrap_or_default()
}

fn stamp(moment: Timestamp) -> jobs_store::Timestamp {
    jobs_store::Timestamp(moment)
}

#[cfg(test)]
mod tests;

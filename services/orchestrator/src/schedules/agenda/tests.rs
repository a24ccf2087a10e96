use jobs_store::SlotJob;

use super::*;
use crate::schedules::file::tests::schedule;

/// One schedule whose every spawn works. Times are seconds after a midnight.
struct Rig {
    schedule: Schedule,
    record: Option<ScheduleRecord>,
    known_since: i64,
}

fn at(second: i64) -> Timestamp {
    Timestamp::from_second(1_799_020_800 + second).unwrap()
}

impl Rig {
    fn new(fields: &str) -> Self {
        let mut rig = Self { schedule: schedule(fields), record: None, known_since: 0 };
        rig.tick(0);
        rig
    }

    fn change(&mut self, now: i64, change: impl FnOnce(&mut Agenda<'_>)) -> Option<Notices> {
        let mut agenda =
            Agenda::new(&self.schedule, self.record.take(), at(self.known_since), at(now));
        change(&mut agenda);
        while let Some((index, _)) = agenda.next_in_line() {
            agenda.admit(index, None);
        }
        let (mut record, write) = agenda.finish();
        for slot in record.slots.iter_mut().filter(|slot| slot.state == SlotState::Starting) {
            slot.state = SlotState::Running;
            slot.job = Some(SlotJob { status: Status::Running, completed_at: None });
        }
        self.record = Some(record);
        write?.1
    }

    fn tick(&mut self, now: i64) -> Option<Notices> {
        self.change(now, |_| {})
    }

    fn restart(&mut self, now: i64) {
        self.known_since = now;
        self.tick(now);
    }

    fn end_jobs(&mut self, status: Status) {
        let slots = self.record.iter_mut().flat_map(|record| &mut record.slots);
        slots.filter_map(|slot| slot.job.as_mut()).for_each(|job| job.status = status);
    }

    /// Each entry as its first second, its count if that is not 1, and its reason or state.
    fn history(&self) -> Vec<String> {
        let describe = |slot: &Slot| {
            let second = slot.due_at.0.as_second() - at(0).as_second();
            let count = if slot.count == 1 { String::new() } else { format!("x{}", slot.count) };
            let state = match slot.reason.as_deref() {
                Some(MISSED) => "missed".into(),
                Some(OVERLAP) => "overlap".into(),
                Some(BACKLOG) => "backlog".into(),
                Some(PAUSED) => "paused".into(),
                Some(DISABLED) => "disabled".into(),
                _ => format!("{:?}", slot.state).to_lowercase(),
            };
            format!("{second}{count} {state}")
        };
        self.record.iter().flat_map(|record| &record.slots).map(describe).collect()
    }
}

#[test]
fn overlap_decides_what_follows_a_run_that_is_still_going() {
    for (overlap, expected) in [
        ("skip", &["1 completed", "2x2 overlap", "4 running"][..]),
        ("queue", &["1 completed", "2 running", "3 queued", "4 queued"]),
        ("allow", &["1 completed", "2 completed", "3 completed", "4 running"]),
    ] {
        let mut rig = Rig::new(&format!("cron: * * * * * *\noverlap: {overlap}"));
        (1..=3).for_each(|now| drop(rig.tick(now)));
        rig.end_jobs(Status::Completed);
        rig.tick(4);
        assert_eq!(rig.history(), expected, "{overlap}");
    }
}

#[test]
fn a_queue_has_a_limit() {
    let mut rig = Rig::new("cron: * * * * * *\noverlap: queue");
    (1..=100).for_each(|now| drop(rig.tick(now)));
    assert_eq!(rig.history()[50..], ["51 queued", "52x49 backlog"]);
}

#[test]
fn catch_up_decides_which_missed_slots_run() {
    for (fields, back_at, expected) in [
        ("", 11_000, &["3600x2 missed", "10800 running"][..]),
        ("", 10_800, &["3600x2 missed", "10800 running"]),
        ("catch_up_within_seconds: 100", 11_000, &["3600x3 missed"]),
        ("catch_up: skip", 10_805, &["3600x3 missed"]),
        ("catch_up: all", 11_000, &["3600 running", "7200 queued", "10800 queued"]),
        ("enabled: false", 11_000, &["3600x3 disabled"]),
    ] {
        let mut rig = Rig::new(&format!("cron: @hourly\n{fields}"));
        rig.restart(back_at);
        assert_eq!(rig.history(), expected, "{fields}");
    }
}

#[test]
fn catching_up_is_bounded_in_lateness_and_in_number() {
    let mut daily = Rig::new("cron: @daily");
    daily.restart(86_400 + 13 * 3600);
    assert_eq!(daily.history(), ["86400 missed"]);

    let mut all = Rig::new("cron: @hourly\ncatch_up: all\noverlap: allow");
    all.restart(60 * 3600 + 30);
    assert_eq!(all.history()[..2], ["3600x10 missed", "39600 running"]);
    assert_eq!(all.history().len(), 1 + MAX_BACKLOG);

    let mut busy = Rig::new("cron: */2 * * * * *");
    busy.restart(365 * 86_400);
    assert_eq!(busy.history(), ["2x9999 missed", "31536000 running"]);
}

#[test]
fn a_short_outage_misses_nothing_and_a_long_one_is_caught_up_on() {
    for (back_at, expected) in [(3630, "3600 running"), (3700, "3600 missed")] {
        let mut rig = Rig::new("cron: @hourly\ncatch_up: skip");
        rig.tick(back_at);
        assert_eq!(rig.history(), [expected]);
    }
}

#[test]
fn a_new_timetable_has_no_past() {
    let mut rig = Rig::new("cron: 0 9 * * *");
    rig.schedule = schedule("cron: 0 1 * * *");
    rig.restart(2 * 3600);
    rig.tick(25 * 3600);
    assert_eq!(rig.history(), ["90000 running"]);
}

#[test]
fn five_failures_in_a_row_pause_it_until_it_is_resumed() {
    use Status::{Aborted, Completed, Failed};
    let mut rig = Rig::new("cron: * * * * * *");
    let outcomes = [Failed, Failed, Completed, Failed, Failed, Aborted, Failed, Failed, Failed];
    for (now, outcome) in (1..).zip(outcomes) {
        assert!(rig.tick(now).is_none());
        rig.end_jobs(outcome);
    }
    assert_eq!(rig.tick(10).unwrap().current.len(), 1);
    assert!(rig.change(12, |agenda| agenda.resume()).unwrap().current.is_empty());
    rig.tick(13);
    assert_eq!(rig.history()[8..], ["9 failed", "10x3 paused", "13 running"]);
    assert_eq!(rig.record.unwrap().failures, 0);
}

#[test]
fn a_pause_empties_the_queue_but_lets_a_person_run_it() {
    let mut rig = Rig::new("cron: * * * * * *\noverlap: queue");
    rig.tick(1);
    rig.change(2, |agenda| agenda.pause());
    rig.change(2, |agenda| agenda.run_now(at(2)));
    assert_eq!(rig.history(), ["1 running", "2 paused", "2 queued"]);
}

#[test]
fn another_clock_shares_the_slots() {
    let mut rig = Rig::new("cron: * * * * *\noverlap: allow");
    rig.change(59, |agenda| agenda.offer(at(60)));
    rig.tick(60);
    rig.tick(120);
    rig.change(121, |agenda| agenda.offer(at(120)));
    assert_eq!(rig.history(), ["60 running", "120 running"]);
}

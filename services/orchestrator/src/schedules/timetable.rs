//! The moments that a cron expression names in a time zone.

use std::{fmt, iter};

use croner::Cron;
use croner::parser::{CronParser, FixedTimeRule};
use jiff::tz::TimeZone;
use jiff::{Timestamp, ZonedDateTime};

const MAX_CRON_BYTES: usize = 500;
const FORMS: &str = "Write five fields as in `30 9 * * 1-5`, six with seconds first, \
    or one of @hourly, @daily, @weekly, @monthly and @yearly";

#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Timetable {
    written: String,
    cron: Cron,
    zone: TimeZone,
}

impl Timetable {
    /// The error completes the sentence "`cron` …".
    pub(crate) fn new(written: &str, zone: TimeZone) -> Result<Self, String> {
        if written.len() > MAX_CRON_BYTES {
            return Err(format!("is over {MAX_CRON_BYTES} bytes. {FORMS}"));
        }
        let fields: Vec<_> = written.split_whitespace().collect();
        let written = fields.join(" ");
        if !matches!(fields.len(), 5 | 6) && !written.starts_with('@') {
            return Err(format!("cannot be `{written}`. {FORMS}"));
        }
        // Under this rule a list of times, such as `30 2,14 * * *`, also runs once across a clock change.
        let parser = CronParser::builder().fixed_time_rule(FixedTimeRule::NoWildcard);
        let cron = (parser.sloppy_ranges(true).build().parse(&written))
            .map_err(|error| format!("cannot be `{written}` ({error}). {FORMS}"))?;
        let timetable = Self { written, cron, zone };
        match timetable.after(Timestamp::UNIX_EPOCH) {
            Some(_) => Ok(timetable),
            None => Err("names a day that never comes. Check its day and month".into()),
        }
    }

    pub(crate) fn cron(&self) -> &str {
        &self.written
    }

    pub(crate) fn zone_name(&self) -> &str {
        self.zone.iana_name().unwrap_or("UTC")
    }

    /// The first slot after `moment`.
    pub(crate) fn after(&self, moment: Timestamp) -> Option<Timestamp> {
        let next = self.cron.find_next_occurrence(&self.local(moment)?, false);
        next.ok().map(|slot| slot.timestamp())
    }

    /// The slots at or before `moment`, newest first.
    pub(crate) fn back_from(&self, moment: Timestamp) -> impl Iterator<Item = Timestamp> {
        let previous = |local: &ZonedDateTime, inclusive| {
            self.cron.find_previous_occurrence(local, inclusive).ok()
        };
        let newest = self.local(moment).and_then(|local| previous(&local, true));
        iter::successors(newest, move |slot| previous(slot, false)).map(|slot| slot.timestamp())
    }

    pub(crate) fn has_slot(&self, moment: Timestamp) -> bool {
        self.back_from(moment).next() == Some(moment)
    }

    /// The expression in the five fields that every cron reads, if it needs no more than those.
    pub(crate) fn in_plain_cron(&self) -> Option<String> {
        let fields: Vec<_> = self.cron.as_str().split_whitespace().collect();
        let (seconds, plain) = fields.split_last_chunk::<5>()?;
        let is_plain =
            |field: &&str| !field.contains(['L', 'W', '#', '+']) && !field.starts_with('/');
        let has_sunday_as_seven = plain[4].contains('7');
        (matches!(seconds, [] | ["0"]) && plain.iter().all(is_plain) && !has_sunday_as_seven)
            .then(|| plain.join(" "))
    }

    fn local(&self, moment: Timestamp) -> Option<ZonedDateTime> {
        let whole_second = Timestamp::from_second(moment.as_second()).ok()?;
        Some(whole_second.to_zoned_datetime(self.zone.clone()))
    }
}

impl fmt::Display for Timetable {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} ({})", self.written, self.zone_name())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const ZONES: [&str; 3] = ["America/New_York", "America/Santiago", "Australia/Lord_Howe"];

    fn timetable(cron: &str, zone: &str) -> Timetable {
        Timetable::new(cron, TimeZone::get(zone).unwrap()).unwrap()
    }

    /// The slots of the local year 2027, which must be the same in both directions.
    fn year_of(timetable: &Timetable) -> Vec<ZonedDateTime> {
        let end_of = |year| {
            let local = jiff::civil::date(year, 12, 31).at(23, 59, 59, 0);
            timetable.zone.to_zoned_datetime(local).unwrap().timestamp()
        };
        let (start, end) = (end_of(2026), end_of(2027));
        let forward = iter::successors(timetable.after(start), |slot| timetable.after(*slot));
        let forward: Vec<_> = forward.take_while(|slot| *slot <= end).collect();
        let backward = timetable.back_from(end).take_while(|slot| *slot > start);
        assert!(backward.eq(forward.iter().rev().copied()), "{timetable}");
        forward.into_iter().map(|slot| timetable.local(slot).unwrap()).collect()
    }

    #[test]
    fn a_daily_slot_comes_once_on_each_local_day() {
        for zone in ZONES {
            for hour in [0, 1, 2, 3, 23] {
                for minute in [0, 15, 30, 45] {
                    let timetable = timetable(&format!("{minute} {hour} * * *"), zone);
                    let days = year_of(&timetable).into_iter().map(|slot| slot.day_of_year());
                    assert!(days.eq(1..=365), "{timetable}");
                }
            }
        }
    }

    #[test]
    fn listed_times_neither_repeat_nor_vanish() {
        for zone in ZONES {
            for hours in ["0,14", "1,14", "2,14", "14,23"] {
                let timetable = timetable(&format!("15 {hours} * * *"), zone);
                assert_eq!(year_of(&timetable).len(), 2 * 365, "{timetable}");
            }
        }
    }

    #[test]
    fn an_interval_keeps_its_pace() {
        for zone in ZONES {
            let slots = year_of(&timetable("*/30 * * * *", zone));
            let seconds: Vec<_> = slots.iter().map(|slot| slot.timestamp().as_second()).collect();
            assert!(seconds.windows(2).all(|pair| pair[1] - pair[0] == 1800), "{zone}");
        }
    }

    #[test]
    fn a_time_that_the_clock_skips_comes_right_after_the_gap() {
        let timetable = timetable("30 2 * * *", "America/New_York");
        let slot = timetable.after("2027-03-14T00:00:00Z".parse().unwrap()).unwrap();
        assert_eq!(slot.to_string(), "2027-03-14T07:00:00Z");
        assert!(timetable.has_slot(slot));
    }

    #[test]
    fn only_what_every_cron_reads_is_plain() {
        for (cron, plain) in [
            ("@hourly", Some("0 * * * *")),
            ("@weekly", Some("0 0 * * 0")),
            ("0 30 9 * jul mon-wed", Some("30 9 * 7 1-3")),
            ("*/5 * * * * *", None),
            ("0 0 L * *", None),
            ("0 0 * * 1#2", None),
            ("0 0 * * 5-7", None),
        ] {
            assert_eq!(timetable(cron, "UTC").in_plain_cron().as_deref(), plain, "{cron}");
        }
    }
}

//! Numbers, times and states, as people say them.

use std::time::Duration;

use jobs_store::{Status, Timestamp};
use monitor_core::{Activity, Moment, Rule};

/// `1,234,567`
pub(super) fn number(count: u64) -> String {
    match count {
        0..1000 => count.to_string(),
        _ => format!("{},{:03}", number(count / 1000), count % 1000),
    }
}

/// `1.2M`
pub(super) fn rounded(count: u64) -> String {
    let (unit, suffix) = match count {
        0..10_000 => return number(count),
        10_000..999_950 => (1e3, "k"),
        999_950..999_950_000 => (1e6, "M"),
        _ => (1e9, "B"),
    };
    format!("{}{suffix}", (count as f64 / unit * 10.0).round() / 10.0)
}

/// `1 job`, `2 jobs`
pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", number(count), if count == 1 { "" } else { "s" })
}

/// `2 min 5 s`
pub(super) fn duration(duration: Duration) -> String {
    let two_units = |large, large_unit, small, small_unit| match small {
        0 => format!("{large} {large_unit}"),
        _ => format!("{large} {large_unit} {small} {small_unit}"),
    };
    match duration.as_secs() {
        0 => format!("{} ms", duration.as_millis()),
        1..10 => format!("{} s", (duration.as_millis() / 100) as f64 / 10.0),
        seconds @ 10..60 => format!("{seconds} s"),
        seconds @ 60..3600 => two_units(seconds / 60, "min", seconds % 60, "s"),
        seconds @ 3600..86_400 => two_units(seconds / 3600, "h", seconds / 60 % 60, "min"),
        seconds => two_units(seconds / 86_400, "d", seconds / 3600 % 24, "h"),
    }
}

/// From `start` until `end`, or until now.
pub(super) fn elapsed(start: Timestamp, end: Option<Timestamp>) -> String {
    duration(Moment::from(end.unwrap_or_else(Timestamp::now)).since(start.into()))
}

/// `5 min ago`, `in 3 days`
pub(super) fn relative(time: Timestamp, now: Timestamp) -> String {
    let distance = match time.0.as_second().abs_diff(now.0.as_second()) {
        0..5 if time.0.as_second() <= now.0.as_second() => return "just now".into(),
        seconds @ 0..60 => format!("{seconds} s"),
        seconds @ 60..3600 => format!("{} min", seconds / 60),
        seconds @ 3600..172_800 => format!("{} h", seconds / 3600),
        seconds => format!("{} days", seconds / 86_400),
    };
    if time < now { format!("{distance} ago") } else { format!("in {distance}") }
}

/// A job's title, or the first line of its task.
pub(super) fn headline(text: &str) -> &str {
    let mut lines = text.lines().map(|line| line.trim_start_matches(['#', ' ']).trim());
    lines.find(|line| !line.is_empty()).unwrap_or("Untitled")
}

pub(super) fn state(status: Status, activity: Option<Activity>) -> &'static str {
    match (status, activity) {
        (Status::Completed, _) => "Completed",
        (Status::Failed, _) => "Failed",
        (Status::Aborted, _) => "Aborted",
        (_, None) => "Running",
        (_, Some(Activity::Queued)) => "Queued",
        (_, Some(Activity::Thinking)) => "Thinking",
        (_, Some(Activity::InTool)) => "In a tool",
        (_, Some(Activity::BackingOff)) => "Backing off",
        (_, Some(Activity::WaitingForChildren)) => "Awaiting children",
        (_, Some(Activity::WaitingForPerson)) => "Needs a person",
        (_, Some(Activity::Stopping)) => "Stopping",
    }
}

/// What happened, when this rule made Forge step in.
pub(super) fn trouble(rule: Rule) -> &'static str {
    match rule {
        Rule::Stall => "The agent went silent",
        Rule::ToolTimeout => "A tool call took too long",
        Rule::Deadline => "The attempt ran out of time",
        Rule::Loop => "The agent was going in circles",
        Rule::MissingTool => "The agent skipped a required tool",
        Rule::EmptyAnswer => "The agent gave no answer",
        Rule::SchemaMiss => "The answer did not fit its schema",
        Rule::Error => "The run ended in an error",
        Rule::ContextOverflow => "The conversation outgrew the model’s context",
        Rule::Vanished => "The run vanished",
        Rule::ForeignAbort => "Something else aborted the run",
        Rule::MisdirectedAbort => "The runtime aborted the wrong run",
        Rule::Unavailable => "The runtime was down or rate-limited",
        Rule::PermanentError => "No retry could cure the error",
        Rule::RetriesSpent => "The retries were used up",
        Rule::BudgetSpent => "The budget was spent",
    }
}

pub(super) fn runtime(name: &str) -> &str {
    match name {
        "librechat" => "LibreChat",
        "built-in" => "Built-in",
        "bot-api" => "Bot API",
        other => other,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_and_durations_read_well_at_the_edges_of_their_units() {
        assert_eq!([0, 999, 1000, 12_003_040].map(number), ["0", "999", "1,000", "12,003,040"]);
        assert_eq!(
            [9999, 10_000, 999_949, 999_950, 1_250_000_000].map(rounded),
            ["9,999", "10k", "999.9k", "1M", "1.3B"]
        );
        assert_eq!(
            [999, 1000, 9990, 60_000, 125_000, 3_660_000, 90_000_000]
                .map(|millis| duration(Duration::from_millis(millis))),
            ["999 ms", "1 s", "9.9 s", "1 min", "2 min 5 s", "1 h 1 min", "1 d 1 h"]
        );
    }
}

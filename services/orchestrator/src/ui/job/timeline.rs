//! A job's attempts on one axis of time, with their tool calls, waits and silences.

use maud::{Markup, html};
use monitor_core::{Entry, Moment, Rule, Step};

use super::View;
use super::history::awaited;
use crate::ui::words;

/// In percent of the axis, so that the quickest call can still be seen.
const LEAST_WIDTH: f64 = 0.5;
const LEGEND: [(&str, &str); 5] = [
    ("model", "model"),
    ("busy", "tool call"),
    ("bad", "failed call"),
    ("warn", "silence"),
    ("plain", "waiting"),
];

struct Stretch {
    class: &'static str,
    from: Moment,
    until: Moment,
    label: String,
}

impl View<'_> {
    pub(super) fn timeline(&self) -> Markup {
        let entries = &self.history.entries;
        let Some((first, last)) = entries.first().zip(entries.last()) else { return html! {} };
        let (start, end) = (first.at, self.history.now.unwrap_or(last.at));
        let whole = end.since(start).as_secs_f64().max(0.001);
        let percent = |moment: Moment| moment.since(start).as_secs_f64() * 100.0 / whole;

        html! {
            section #timeline.card.stack {
                header.row { h2 { "Timeline" } (self.pager()) }
                div.lanes {
                    @for attempt in self.history.attempts() {
                        @let stretches = self.stretches(attempt);
                        span { "Attempt " (attempt[0].attempt) }
                        svg role="img" aria-label=(stretches[0].label) {
                            @for Stretch { class, from, until, label } in &stretches {
                                @let left = percent(*from).min(100.0 - LEAST_WIDTH);
                                @let width = (percent(*until) - left).max(LEAST_WIDTH);
                                rect.(class) x=(format!("{left:.2}%")) width=(format!("{width:.2}%"))
                                    height="100%" rx="2" {
                                    title { (label) ": " (words::duration(until.since(*from))) }
                                }
                            }
                        }
                    }
                    div.axis { span { (self.clock(start)) } span { (words::duration(end.since(start))) " later" } }
                }
                ul.legend { @for (class, name) in LEGEND { li.(class) { (name) } } }
            }
        }
    }

    /// The attempt as a whole, and then what is drawn over it.
    fn stretches(&self, attempt: &[Entry]) -> Vec<Stretch> {
        let (first, last) = (&attempt[0], &attempt[attempt.len() - 1]);
        let end = self.history.now.filter(|_| self.history.is_under_way(last)).unwrap_or(last.at);
        let label = format!("Attempt {}", first.attempt);
        let whole = Stretch { class: "model", from: first.at, until: end, label };

        let parts = attempt.iter().filter_map(|entry| {
            let (class, from, until, label) = match &entry.step {
                Step::ToolClosed { name, succeeded, .. } => {
                    let opened = self.history.opening_of(entry).unwrap_or(entry);
                    (if *succeeded { "busy" } else { "bad" }, opened.at, entry.at, name.clone())
                }
                Step::ToolOpened { name, .. } if self.history.closing_of(entry).is_none() => {
                    let class = if self.history.is_under_way(entry) { "busy" } else { "warn" };
                    (class, entry.at, end, format!("{name}, with no result"))
                }
                // Streamed text is not in the journal, so a gap between steps is no proof of silence.
                Step::Intervention(intervention) if intervention.rule == Rule::Stall => {
                    let from = entry.at.before(self.policy.stall_limit).max(first.at);
                    ("warn", from, entry.at, "Silence".into())
                }
                step => {
                    let label = format!("Waiting for {}", awaited(step)?);
                    ("plain", entry.at, entry.at + self.history.time_after(entry), label)
                }
            };
            Some(Stretch { class, from, until, label })
        });
        [whole].into_iter().chain(parts).collect()
    }

    /// The time since the job was created, as a stopwatch shows it.
    pub(super) fn clock(&self, moment: Moment) -> String {
        match moment.since(self.job.created_at.into()).as_secs() {
            seconds @ 0..3600 => format!("{}:{:02}", seconds / 60, seconds % 60),
            seconds => format!("{}:{:02}:{:02}", seconds / 3600, seconds / 60 % 60, seconds % 60),
        }
    }
}

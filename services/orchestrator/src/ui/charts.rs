//! Outcomes, repairs and tokens over time, as bars.

use std::time::Duration;

use jobs_store::{Store, Tally, Timestamp};
use maud::{Markup, html};

use super::widgets::{Tone, empty};
use super::words;

/// The most jobs that the charts count, so that they cost the same however many are stored.
const MAX_JOBS: u32 = 10_000;
const BARS: usize = 24;
/// The narrowest that shows every job is used.
const BAR_MINUTES: [u64; 4] = [1, 5, 15, 60];

struct Series {
    name: &'static str,
    tone: Tone,
    count: fn(&Tally) -> i64,
}

const OUTCOMES: [Series; 4] = [
    Series { name: "completed", tone: Tone::Good, count: |tally| tally.completed },
    Series { name: "failed", tone: Tone::Bad, count: |tally| tally.failed },
    Series { name: "aborted", tone: Tone::Plain, count: |tally| tally.aborted },
    Series { name: "running", tone: Tone::Busy, count: |tally| tally.running },
];
const REPAIRS: [Series; 1] =
    [Series { name: "retries used", tone: Tone::Warn, count: |tally| tally.repairs }];
const TOKENS: [Series; 1] =
    [Series { name: "in and out", tone: Tone::Busy, count: |tally| tally.tokens }];

pub(super) struct Charts {
    tallies: Vec<Tally>,
    this_minute: i64,
    bar_minutes: u64,
}

impl Charts {
    pub(super) async fn load(store: &Store) -> jobs_store::Result<Self> {
        let now = Timestamp::now();
        let since = Timestamp(now.0 - Duration::from_secs(24 * 60 * 60));
        Ok(Self::new(store.tallies(since, MAX_JOBS).await?, now))
    }

    fn new(tallies: Vec<Tally>, now: Timestamp) -> Self {
        let mut charts = Self { tallies, this_minute: now.0.as_second() / 60, bar_minutes: 60 };
        let oldest = charts.tallies.first().map_or(0, |tally| charts.age_in_minutes(tally));
        let fitting = BAR_MINUTES.into_iter().find(|minutes| oldest < minutes * BARS as u64);
        charts.bar_minutes = fitting.unwrap_or(charts.bar_minutes);
        charts
    }

    fn age_in_minutes(&self, tally: &Tally) -> u64 {
        (self.this_minute - tally.minute.0.as_second() / 60).try_into().unwrap_or_default()
    }

    /// Oldest first.
    fn bars(&self, series: &Series) -> [u64; BARS] {
        let mut bars = [0; BARS];
        for tally in &self.tallies {
            let back = (self.age_in_minutes(tally) / self.bar_minutes) as usize;
            bars[(BARS - 1).saturating_sub(back)] += (series.count)(tally).unsigned_abs();
        }
        bars
    }

    fn span(&self, bars: usize) -> String {
        match self.bar_minutes * bars as u64 {
            minutes if minutes % 60 == 0 => format!("{} h", minutes / 60),
            minutes => format!("{minutes} min"),
        }
    }

    pub(super) fn render(&self) -> Markup {
        let jobs: u64 = OUTCOMES.iter().flat_map(|series| self.bars(series)).sum();
        html! {
            section #charts {
                header.row {
                    h2 { "Activity" }
                    span.muted {
                        @if jobs >= MAX_JOBS.into() {
                            "Only the newest " (words::counted(jobs, "job"))
                        } @else {
                            "Jobs of the last 24 hours"
                        }
                        ", by when they were created"
                    }
                }
                @if jobs == 0 {
                    div.card {
                        (empty("Nothing to chart yet", &html! { "Outcomes, repairs and tokens show here as jobs run." }))
                    }
                } @else {
                    div.charts {
                        (self.chart("Outcomes", &OUTCOMES))
                        (self.chart("Repairs", &REPAIRS))
                        (self.chart("Tokens", &TOKENS))
                    }
                }
            }
        }
    }

    fn chart(&self, title: &str, series: &[Series]) -> Markup {
        let layers: Vec<_> = series.iter().map(|series| (series, self.bars(series))).collect();
        let height_of = |layers: &[(&Series, [u64; BARS])], bar: usize| -> u64 {
            layers.iter().map(|(_, bars)| bars[bar]).sum()
        };
        let total: u64 = layers.iter().flat_map(|(_, bars)| bars).sum();
        let peak = (0..BARS).map(|bar| height_of(&layers, bar)).max().unwrap_or_default();
        let percent = |count: u64| count as f64 * 100.0 / peak as f64;
        let scale = format!("peak {} in {}", words::rounded(peak), self.span(1));
        html! {
            figure.card.chart {
                figcaption { h3 { (title) } strong { (words::rounded(total)) } }
                svg viewBox=(format!("0 0 {} 100", BARS * 10)) preserveAspectRatio="none" role="img"
                    aria-label=(format!("{title} over the last {}: {scale}", self.span(BARS))) {
                    @for bar in 0..BARS {
                        rect.slot x=(bar * 10 + 1) y="0" width="8" height="100" {}
                        @for (layer, (series, bars)) in layers.iter().enumerate() {
                            @if bars[bar] > 0 {
                                @let top = 100.0 - percent(height_of(&layers[..=layer], bar));
                                rect.(series.tone) x=(bar * 10 + 1) y=(format!("{top:.1}")) width="8"
                                    height=(format!("{:.1}", percent(bars[bar]))) {
                                    title { (words::number(bars[bar])) " " (series.name) }
                                }
                            }
                        }
                    }
                }
                div.axis { span { (self.span(BARS)) " ago" } span { (scale) } span { "now" } }
                ul.legend {
                    @for (series, bars) in &layers {
                        @match (layers.len(), bars.iter().sum::<u64>()) {
                            (1, _) => li.(series.tone) { (series.name) },
                            (_, 0) => {}
                            (_, count) => li.(series.tone) { (words::rounded(count)) " " (series.name) },
                        }
                    }
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn bars_widen_until_every_job_is_in_one() {
        let now = Timestamp::now();
        let completed = |minutes_ago: u64, completed| Tally {
            minute: Timestamp(now.0 - Duration::from_secs(minutes_ago * 60)),
            completed,
            running: 0,
            failed: 0,
            aborted: 0,
            repairs: 0,
            tokens: 0,
        };
        for (oldest, minutes, its_bar) in [(23, 1, 0), (24, 5, 19), (359, 15, 0), (1440, 60, 0)] {
            let charts = Charts::new(vec![completed(oldest, 3), completed(0, 4)], now);
            let bars = charts.bars(&OUTCOMES[0]);
            assert_eq!((charts.bar_minutes, bars[its_bar], bars[BARS - 1]), (minutes, 3, 4));
        }
    }
}

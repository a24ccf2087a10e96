//! What was said and done in a job, step by step.

use std::time::Duration;

use axum::extract::{Path, State};
use axum::http::StatusCode;
use maud::{Markup, html};
use monitor_core::{Entry, Step, clip};

use super::history::{History, PAGE_STEPS, awaited};
use super::{View, in_plain_words};
use crate::App;
use crate::ui::reply::{Refusal, Result};
use crate::ui::widgets::Tone;
use crate::ui::{markdown, words};

/// Any more of a text is a link away.
const SHOWN_BYTES: usize = 2000;
const NOTABLE_GAP: Duration = Duration::from_secs(30);

/// All that the journal kept of one step, as plain text.
pub(super) async fn whole_step(
    State(app): State<App>,
    Path((id, number)): Path<(String, u32)>,
) -> Result<String> {
    let store = app.supervisor.store();
    let entry = store.journal(&id.as_str().into(), number.saturating_sub(1), 1).await?.pop();
    let missing = || Refusal::new(StatusCode::NOT_FOUND, "The job has no such step.");
    Ok(match entry.ok_or_else(missing)?.step {
        Step::ToolClosed { name, arguments, output, .. } => {
            format!("{name}\n\n{arguments}\n\n{output}")
        }
        Step::AttemptStarted { prompt: Some(text) }
        | Step::Steered { text }
        | Step::Answer { text }
        | Step::Note { text, .. } => text,
        other => format!("{:#}", serde_json::json!(other)),
    })
}

impl View<'_> {
    pub(super) fn transcript(&self) -> Markup {
        html! {
            section #transcript.card.stack {
                header.row { h2 { "Transcript" } (self.pager()) }
                @if self.history.entries.is_empty() {
                    div.said { h4 { "Task" } (self.task()) }
                    p.muted { "The agent has not started." }
                }
                @for attempt in self.history.attempts() {
                    section id={ "attempt-" (attempt[0].attempt) } {
                        h3.attempt { "Attempt " (attempt[0].attempt) (self.agent_of(attempt[0].attempt)) }
                        ol.steps { @for entry in attempt { (self.entry(entry)) } }
                    }
                }
            }
        }
    }

    pub(super) fn pager(&self) -> Markup {
        let History { after, until, length, .. } = self.history;
        let number = |step: u32| words::number(step.into());
        html! {
            @if length > PAGE_STEPS {
                p.meta {
                    span { "Steps " (number(after + 1)) "–" (number(until)) " of " (number(length)) }
                    @if after > 0 {
                        span { a href="?until=1" { "First" } }
                        span { a rel="prev" href={ "?until=" (after) } { "Earlier" } }
                    }
                    @if until < length {
                        span { a rel="next" href={ "?until=" (until + PAGE_STEPS) } { "Later" } }
                        span { a href=(self.path) { "Latest" } }
                    }
                }
            }
        }
    }

    fn agent_of(&self, attempt: u32) -> Markup {
        let attempt = self.attempts.iter().find(|it| it.number.unsigned_abs() == attempt);
        html! {
            @if let Some(attempt) = attempt { span.muted { (self.app.supervisor.agent_name(&attempt.bot_id)) } }
        }
    }

    fn entry(&self, entry: &Entry) -> Markup {
        let gap = self.history.time_after(entry);
        html! {
            @if let Some((tone, content)) = self.step(entry) {
                li.(tone) id={ "step-" (entry.number) } { time { (self.clock(entry.at)) } div { (content) } }
            }
            @if let Some(awaited) = awaited(&entry.step) {
                li.gap { "Waited " (words::duration(gap)) " for " (awaited) }
            } @else if gap >= NOTABLE_GAP && !matches!(entry.step, Step::ToolOpened { .. }) {
                li.gap { "No step for " (words::duration(gap)) }
            }
        }
    }

    fn step(&self, entry: &Entry) -> Option<(Tone, Markup)> {
        let whole = format!("{}/steps/{}", self.path, entry.number);
        let said =
            |who: &str, text: Markup| (Tone::Plain, html! { div.said { h4 { (who) } (text) } });
        let event = |tone, words: &str| (tone, html! { p.event { (words) } });
        Some(match &entry.step {
            Step::AttemptStarted { prompt: None } => said("Task", self.task()),
            Step::AttemptStarted { prompt: Some(prompt) } => said(
                "Prompt from Forge",
                html! { p.verbatim { (clip(prompt, SHOWN_BYTES)) } (more(prompt.len(), &whole)) },
            ),
            Step::Steered { text } => said("Message", excerpt(text, &whole)),
            Step::Answer { text } => said("Agent", excerpt(text, &whole)),
            Step::ToolOpened { .. } if self.history.closing_of(entry).is_some() => return None,
            Step::ToolOpened { name, .. } => {
                let is_open = self.history.is_under_way(entry);
                let state = match is_open {
                    true => format!("open for {}", words::elapsed(entry.at.into(), None)),
                    false if self.history.until < self.history.length => {
                        "no result on this page".into()
                    }
                    false => "no result".into(),
                };
                let call = html! { p.call { code { (name) } span.took { (state) } } };
                (if is_open { Tone::Busy } else { Tone::Warn }, call)
            }
            Step::ToolClosed { name, arguments, output, succeeded, .. } => {
                let opened = self.history.opening_of(entry);
                let call = html! {
                    details {
                        summary.call {
                            code { (name) }
                            span.preview { (clip(arguments, 120)) }
                            span.took {
                                @if !succeeded { span.error { "failed" @if opened.is_some() { ", " } } }
                                @if let Some(opened) = opened { (words::duration(entry.at.since(opened.at))) }
                            }
                        }
                        h4 { "Arguments" }
                        pre { (clip(arguments, SHOWN_BYTES)) }
                        h4 { "Output" }
                        pre { (clip(output, SHOWN_BYTES)) }
                        (more(arguments.len().max(output.len()), &whole))
                    }
                };
                (if *succeeded { Tone::Busy } else { Tone::Bad }, call)
            }
            Step::ModelCall { .. } => return None,
            Step::Note { label, text } => said(label, excerpt(text, &whole)),
            Step::Takeover => event(Tone::Plain, "Another Forge process took over the watch."),
            Step::ApprovalNeeded(approval) => event(
                Tone::Warn,
                &format!("Asked for approval: {}", clip(&approval.description, SHOWN_BYTES)),
            ),
            Step::Intervention(intervention) => {
                let explained = html! {
                    p.event { (in_plain_words(intervention)) }
                    p.muted { "Seen: " (intervention.seen) ". Threshold: " (intervention.threshold) "." }
                };
                (Tone::Warn, explained)
            }
            Step::WaitingForChildren { count } => {
                let jobs = words::counted(*count as u64, "child job");
                event(Tone::Plain, &format!("Ended its turn to wait for {jobs}."))
            }
            Step::Completed => (
                Tone::Good,
                html! { p.event { "Gave " a href="#answer" { "its answer" } ", and met the contract." } },
            ),
            Step::Failed { blocker } => event(Tone::Bad, &format!("Failed: {blocker}")),
            Step::Aborted { reason } => event(Tone::Plain, &format!("Stopped: {reason}")),
        })
    }

    fn task(&self) -> Markup {
        excerpt(&self.task, &format!("{}/task", self.path))
    }
}

fn excerpt(text: &str, whole: &str) -> Markup {
    html! { (markdown::render(&clip(text, SHOWN_BYTES))) (more(text.len(), whole)) }
}

fn more(bytes: usize, whole: &str) -> Markup {
    html! { @if bytes > SHOWN_BYTES { a.more href=(whole) { "Read the rest" } } }
}

//! Schedules: when each runs next, what became of its slots, and pausing or running it.

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use axum::routing::{get, post};
use forge_repo::SCHEDULES_FOLDER;
use jobs_store::{Pause, SlotOrigin, SlotState, name_of};
use maud::{Markup, html};
use serde::Deserialize;
use supervisor::Caller;

use super::layout::{Frame, Section};
use super::reply::{Back, Done, Result};
use super::widgets::{Tone, action, badge, empty, heading, job_path, segment, warning, when};
use super::{markdown, projects, words};
use crate::App;
use crate::schedules::{ScheduleList, ScheduleStatus, ScheduleView, SlotView};

const SLOTS_SHOWN: u32 = 100;
/// The list is fetched again whenever a job changes, so it does not grow with the repo.
const PAGE_SCHEDULES: usize = 50;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    /// How many schedules come before the page.
    after: usize,
}

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/ui/schedules", get(list))
        .route("/ui/schedules/{name}", get(page))
        .route("/ui/schedules/{name}/pause", post(pause))
        .route("/ui/schedules/{name}/resume", post(resume))
        .route("/ui/schedules/{name}/run", post(run_now))
}

async fn list(State(app): State<App>, frame: Frame, Query(asked): Query<Asked>) -> Result {
    let count = app.schedules.count();
    let after = asked.after.min(count.saturating_sub(1));
    let until = after + PAGE_SCHEDULES;
    let ScheduleList { schedules, broken } =
        app.schedules.list(&Caller::operator(), after..until).await?;
    let content = html! {
        (heading("Schedules", "Work that starts by the clock."))
        @for file in &broken {
            @let line = file.line.map(|line| format!(":{line}")).unwrap_or_default();
            (warning(&format!("`{}{line}` does not run until it is mended: {}", file.path, file.cause)))
        }
        div #schedules.card.flush {
            @if app.repo.is_none() {
                (projects::no_repo())
            } @else if schedules.is_empty() {
                (empty("No schedules yet", &html! {
                    "Add a markdown file to " code { (SCHEDULES_FOLDER) } ", with " code { "cron" } " and "
                    code { "bot" } " in its frontmatter and the task below."
                }))
            }
            ul.items { @for schedule in &schedules { (item(&app, schedule)) } }
        }
        @if schedules.len() < count {
            footer #pages.row {
                p.muted { (after + 1) "–" (until.min(count)) " of " (words::counted(count as u64, "schedule")) }
                div.buttons {
                    @if after > 0 {
                        a.button rel="prev" href={ "?after=" (after.saturating_sub(PAGE_SCHEDULES)) } { "Previous" }
                    }
                    @if until < count { a.button rel="next" href={ "?after=" (until) } { "Next" } }
                }
            }
        }
    };
    Ok(frame.page(Section::Schedules, "Schedules", &content))
}

async fn page(State(app): State<App>, frame: Frame, Path(name): Path<String>) -> Result {
    let schedule = app.schedules.show(&Caller::operator(), &name, SLOTS_SHOWN).await?;
    let content = html! {
        header.heading {
            div {
                p.crumbs { a href="/ui/schedules" { "Schedules" } }
                h1 { (schedule.name) }
                div.state { (standing(&schedule)) (timetable(&app, &schedule)) }
            }
            (controls(&schedule))
        }
        @if let Some(trouble) = &schedule.trouble { (warning(trouble)) }
        div #schedule.split {
            section.card.stack {
                h2 { "Slots" }
                @if schedule.slots.is_empty() { p.muted { "None has come yet. Press “Run now” to try it out." } }
                ol.slots { @for shown in &schedule.slots { li { (slot(shown)) } } }
            }
            aside.card.stack {
                h2 { "Task" }
                (markdown::render(schedule.task.as_deref().unwrap_or_default()))
                dl.facts {
                    dt { "Next run" } dd { (next_run(&schedule)) }
                    dt { "Overlap" } dd { (name_of(schedule.overlap)) }
                    dt { "Catch-up" } dd { (name_of(schedule.catch_up)) }
                    @if let Some(condition) = schedule.when { dt { "Only when" } dd { (name_of(condition)) } }
                    dt { "File" } dd { code { (schedule.path) } }
                }
            }
        }
    };
    Ok(frame.page(Section::Schedules, &schedule.name, &content))
}

async fn pause(State(app): State<App>, Path(name): Path<String>, back: Back) -> Result<Redirect> {
    app.schedules.pause(&Caller::operator(), &name).await?;
    Ok(back.with(Done::Paused))
}

async fn resume(State(app): State<App>, Path(name): Path<String>, back: Back) -> Result<Redirect> {
    app.schedules.resume(&Caller::operator(), &name).await?;
    Ok(back.with(Done::Resumed))
}

async fn run_now(State(app): State<App>, Path(name): Path<String>, back: Back) -> Result<Redirect> {
    Ok(match app.schedules.run_now(&Caller::operator(), &name).await?.job_id {
        Some(job) => Done::Started.then_show(&job_path(&job)),
        None => back.with(Done::Queued),
    })
}

fn path(schedule: &ScheduleView) -> String {
    format!("/ui/schedules/{}", segment(&schedule.name))
}

fn item(app: &App, schedule: &ScheduleView) -> Markup {
    let skipped = schedule.slots.iter().find(|slot| slot.reason.is_some());
    html! {
        li id={ "schedule-" (segment(&schedule.name)) } {
            div.about {
                h3 { a.title href=(path(schedule)) { (schedule.name) } " " (standing(schedule)) }
                @if let Some(description) = &schedule.description { p { (description) } }
                (timetable(app, schedule))
                dl.facts {
                    dt { "Next run" } dd { (next_run(schedule)) }
                    dt { "Last run" }
                    dd { @match &schedule.last_run { Some(last) => (slot(last)), None => "Never" } }
                    @if let Some(skipped) = skipped { dt { "Last skipped" } dd { (slot(skipped)) } }
                }
                @if let Some(trouble) = &schedule.trouble { (warning(trouble)) }
            }
            (controls(schedule))
        }
    }
}

fn timetable(app: &App, schedule: &ScheduleView) -> Markup {
    html! {
        p.meta {
            span { code { (schedule.cron) } }
            span { (schedule.timezone) }
            span { (app.supervisor.agent_name(&schedule.bot)) }
        }
    }
}

fn next_run(schedule: &ScheduleView) -> Markup {
    html! {
        @match schedule.next_run_at {
            Some(next) => {
                (when(next))
                @if let Ok(local) = next.0.in_tz(&schedule.timezone) {
                    span.muted { (local.strftime(", on %a %-d %b at %H:%M %Z")) }
                }
            }
            None if schedule.status == ScheduleStatus::Paused => "Not until it is resumed",
            None => "None",
        }
    }
}

fn standing(schedule: &ScheduleView) -> Markup {
    match (schedule.status, schedule.paused_by) {
        (ScheduleStatus::Active, _) => badge(Tone::Good, "Active"),
        (ScheduleStatus::Disabled, _) => badge(Tone::Plain, "Disabled in its file"),
        (ScheduleStatus::Paused, Some(Pause::Failures)) => {
            badge(Tone::Bad, "Paused after repeated failures")
        }
        (ScheduleStatus::Paused, _) => badge(Tone::Warn, "Paused"),
    }
}

fn controls(schedule: &ScheduleView) -> Markup {
    let button = |verb, label| action(&format!("{}/{verb}", path(schedule)), label, "");
    html! {
        div.buttons {
            @match schedule.status {
                ScheduleStatus::Active => (button("pause", "Pause")),
                ScheduleStatus::Paused => (button("resume", "Resume")),
                ScheduleStatus::Disabled => {}
            }
            (button("run", "Run now"))
        }
    }
}

fn slot(slot: &SlotView) -> Markup {
    let (tone, state) = match slot.status {
        SlotState::Queued => (Tone::Plain, "Queued"),
        SlotState::Starting | SlotState::Running => (Tone::Busy, "Running"),
        SlotState::Completed => (Tone::Good, "Completed"),
        SlotState::Failed => (Tone::Bad, "Failed"),
        SlotState::Aborted => (Tone::Plain, "Aborted"),
        SlotState::Skipped => (Tone::Plain, "Skipped"),
        SlotState::Refused => (Tone::Bad, "Refused"),
    };
    html! {
        (badge(tone, state)) " "
        span.meta {
            span { (when(slot.last_due_at)) }
            @if slot.count > 1 { span { (words::counted(slot.count, "slot")) ", from " (when(slot.due_at)) } }
            @match slot.origin {
                SlotOrigin::Clock => {}
                SlotOrigin::CatchUp => span { "caught up" },
                SlotOrigin::Manual => span { "on request" },
            }
            @if let Some(reason) = &slot.reason { span { (reason) } }
            @if let Some(job) = &slot.job_id { span { a href=(job_path(job)) { "See the job" } } }
        }
    }
}

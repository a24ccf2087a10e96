//! Home: what needs a person, then what is running, how the runtimes are, and the charts.

use axum::extract::State;
use jobs_store::{JobFilter, RuntimeLoad, RuntimeRecord, Status};
use maud::{Markup, html};

use super::charts::Charts;
use super::layout::{Frame, Section};
use super::reply::Result;
use super::widgets::{Tone, badge, empty, heading};
use super::{jobs, todos, words};
use crate::App;

const TODOS_SHOWN: u32 = 5;
const JOBS_SHOWN: u32 = 8;

pub(super) async fn page(State(app): State<App>, frame: Frame) -> Result {
    let store = app.supervisor.store();
    let running = JobFilter { status: Some(Status::Running), ..JobFilter::default() };
    let (todos, running, loads, runtimes, charts) = tokio::try_join!(
        store.todos_for_people(None, TODOS_SHOWN),
        store.jobs(&running, JOBS_SHOWN),
        store.runtime_loads(),
        store.runtimes(),
        Charts::load(store),
    )?;
    let open = loads.iter().map(|load| load.running).sum();
    let queued = loads.iter().map(|load| load.queued).sum();

    let content = html! {
        (heading("Home", "What needs you, and what is running."))
        section #todos {
            header.row {
                h2 { "Needs you" }
                @if !todos.is_empty() { a href="/ui/todos" { "All todos (" (frame.open_todos()) ")" } }
            }
            div.card.flush {
                @if todos.is_empty() { (todos::all_clear()) } @else { (todos::list(&app, todos)) }
            }
        }
        section #running {
            header.row {
                h2 { "Running now" }
                @if open > 0 { a href="/ui/jobs?status=running" { (workload(open, queued)) } }
            }
            div.card.flush {
                @if running.is_empty() {
                    (empty("Nothing is running", &html! {
                        a href="/ui/bots" { "Run a bot" } ", or look at "
                        a href="/ui/jobs" { "earlier jobs" } "."
                    }))
                } @else {
                    (jobs::table(&running, &app))
                }
            }
        }
        section #runtimes {
            header.row { h2 { "Runtimes" } }
            @if runtimes.is_empty() {
                div.card { (empty("No runtime is set up", &no_runtime_advice())) }
            }
            div.tiles {
                @for runtime in &runtimes {
                    @let load = loads.iter().find(|load| load.runtime == runtime.name);
                    (runtime_tile(&app, runtime, &load.cloned().unwrap_or_default()))
                }
            }
        }
        (charts.render())
    };
    Ok(frame.page(Section::Home, "Home", &content))
}

pub(super) fn no_runtime_advice() -> Markup {
    html! {
        "Set " code { "LIBRECHAT_URL" } " and its account to run LibreChat’s agents, or "
        code { "FORGE_MODEL" } " and " code { "OPENAI_API_KEY" } " to run Forge’s own bots."
    }
}

fn workload(open: i64, queued: i64) -> String {
    let [running, queued] = [open - queued, queued].map(|jobs| words::number(jobs.unsigned_abs()));
    format!("{running} running, {queued} queued")
}

fn runtime_tile(app: &App, runtime: &RuntimeRecord, load: &RuntimeLoad) -> Markup {
    let (tone, health, cause) = if runtime.replicas == 0 {
        (Tone::Bad, "Not served", Some("No live process takes its jobs, so they wait.".into()))
    } else if let Some(since) = load.troubled_since {
        let lasted = words::elapsed(since, None);
        (Tone::Bad, "In trouble", Some(format!("Down or rate-limited for {lasted}. Jobs wait.")))
    } else if let Some(trouble) = app.supervisor.runtime_trouble(&runtime.name) {
        (Tone::Bad, "Not answering", Some(trouble))
    } else if runtime.paused {
        (Tone::Warn, "Paused", Some("Starts are held back briefly after a refusal.".into()))
    } else if runtime.directory.is_none() {
        (Tone::Warn, "Not reached", Some("It has not answered yet. Check its settings.".into()))
    } else {
        (Tone::Good, "Healthy", None)
    };
    html! {
        article.card.tile {
            header.row { h3 { (words::runtime(&runtime.name)) } (badge(tone, health)) }
            p.meta {
                span { (workload(load.running, load.queued)) }
                span { (words::counted(runtime.replicas.unsigned_abs(), "replica")) }
                @if runtime.violations > 0 {
                    span { (words::counted(runtime.violations.unsigned_abs().into(), "rate-limit refusal")) }
                }
            }
            @if let Some(cause) = cause { p { (cause) } }
        }
    }
}

//! The agents of every runtime, and the form that runs one.

use std::collections::BTreeMap;

use axum::extract::{Path, State};
use axum::response::{Redirect, Response};
use axum::routing::get;
use axum::{Form, Router};
use jobs_store::{JobFilter, Labels};
use maud::{Markup, html};
use serde::Deserialize;
use supervisor::{Caller, ListedAgent, SpawnRequest, Terms};
use uuid::Uuid;

use super::chat::opening_path;
use super::layout::{Frame, Section};
use super::reply::{Done, Result};
use super::widgets::{empty, href, job_path, segment, typed_text, warning};
use super::{home, jobs, words};
use crate::App;

const JOBS_SHOWN: u32 = 10;

#[derive(Default, Deserialize)]
#[serde(default)]
struct Run {
    task: String,
    project: String,
    required_tools: String,
    /// Made with the form, so that sending it twice starts one job.
    once: Option<String>,
}

pub(super) fn routes() -> Router<App> {
    Router::new().route("/ui/bots", get(list)).route("/ui/bots/{id}", get(page).post(run))
}

fn bot_path(id: &str) -> String {
    format!("/ui/bots/{}", segment(id))
}

async fn list(State(app): State<App>, frame: Frame) -> Response {
    let mut runtimes = BTreeMap::<_, Vec<_>>::new();
    for listed in app.supervisor.known_agents() {
        runtimes.entry(listed.runtime.clone()).or_default().push(listed);
    }
    let content = html! {
        header.heading {
            div { h1 { "Bots" } p.muted { "Give one a task to see through, or chat with it." } }
            @if app.has_model { a.button href=(opening_path("")) { "Chat with Forge" } }
        }
        @if runtimes.is_empty() {
            div.card { (empty("No bots yet", &home::no_runtime_advice())) }
        }
        @for (runtime, agents) in &runtimes {
            section.stack {
                header.row {
                    h2 { (words::runtime(runtime)) }
                    span.muted { (words::counted(agents.len() as u64, "bot")) }
                }
                @if let Some(trouble) = app.supervisor.runtime_trouble(runtime) { (warning(&trouble)) }
                div.tiles { @for listed in agents { (tile(listed)) } }
            }
        }
    };
    frame.page(Section::Bots, "Bots", &content)
}

fn tile(ListedAgent { agent, .. }: &ListedAgent) -> Markup {
    html! {
        article.card.tile.bot {
            h3 { (agent.name) }
            p.meta { code { (agent.id) } }
            p { (monitor_core::clip(&agent.description, 240)) }
            div.buttons {
                a.button href=(bot_path(&agent.id)) aria-label=(format!("Run {}", agent.name)) { "Run" }
                a.button href=(opening_path(&agent.id)) aria-label=(format!("Chat with {}", agent.name)) { "Chat" }
            }
        }
    }
}

async fn page(State(app): State<App>, frame: Frame, Path(id): Path<String>) -> Result {
    let ListedAgent { agent, runtime, .. } =
        app.supervisor.resolve_agent(&Caller::operator(), &id, "agent").await?;
    let filter = JobFilter { bot_id: Some(agent.id.clone()), ..JobFilter::default() };
    let recent = app.supervisor.store().jobs(&filter, JOBS_SHOWN).await?;

    let content = html! {
        header.heading {
            div {
                p.crumbs { a href="/ui/bots" { "Bots" } }
                h1 { (agent.name) }
                p.meta { span { (words::runtime(&runtime)) } span { code { (agent.id) } } }
                p.muted { (agent.description) }
            }
        }
        form #run.card.stack method="post" action=(bot_path(&agent.id)) data-in-place {
            input type="hidden" name="once" value=(Uuid::new_v4());
            label {
                "Task"
                textarea name="task" rows="5" required placeholder="What should it do? Say what done looks like." {}
            }
            div.pair {
                label { "Project (optional)" input name="project"; }
                label {
                    "Tools that it must call (optional)"
                    input name="required_tools" placeholder="Names, separated by commas";
                }
            }
            div.buttons { button.primary { "Run" } }
        }
        section #recent {
            header.row {
                h2 { "Recent jobs" }
                a href=(href("/ui/jobs", [("agent", agent.id.as_str())])) { "All its jobs" }
            }
            div.card.flush {
                @if recent.is_empty() {
                    (empty("It has not run yet", &html! { "Give it a task above." }))
                } @else {
                    (jobs::table(&recent, &app))
                }
            }
        }
    };
    Ok(frame.page(Section::Bots, &agent.name, &content))
}

async fn run(
    State(app): State<App>,
    Path(agent): Path<String>,
    Form(run): Form<Run>,
) -> Result<Redirect> {
    let tools = run.required_tools.split(',').map(str::trim).filter(|tool| !tool.is_empty());
    let tools: Vec<_> = tools.collect();
    let terms: Terms = match tools.is_empty() {
        true => Terms::default(),
        false => agent_tools::decode(serde_json::json!({ "required_tools": tools }))?,
    };
    let project = Some(run.project.trim().to_owned()).filter(|project| !project.is_empty());
    let request = SpawnRequest {
        agent,
        task: typed_text(&run.task),
        terms,
        labels: Labels { project, ..Labels::default() },
        idempotency_key: run.once,
        ..SpawnRequest::default()
    };
    let spawned = app.supervisor.spawn(&Caller::operator(), request).await?;
    Ok(Done::Started.then_show(&job_path(&spawned.job_id)))
}

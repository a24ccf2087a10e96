//! The repo's projects, by phase.

use std::collections::BTreeMap;

use axum::extract::State;
use axum::response::Response;
use forge_repo::{Project, Snapshot, fold};
use maud::{Markup, html};

use super::layout::{Frame, Section};
use super::widgets::{empty, heading, href, warning};
use crate::App;

pub(super) async fn page(State(app): State<App>, frame: Frame) -> Response {
    let content = html! {
        (heading("Projects", "Where each project of the repo stands."))
        @match &app.repo {
            Some(repo) => (board(&repo.snapshot())),
            None => div.card { (no_repo()) },
        }
    };
    frame.page(Section::Projects, "Projects", &content)
}

pub(super) fn no_repo() -> Markup {
    let advice = html! {
        "Make one with " code { "orchestrator init" } ", and set " code { "FORGE_REPO" }
        " to its folder or its git URL."
    };
    empty("Forge has no repo", &advice)
}

fn board(snapshot: &Snapshot) -> Markup {
    // Phases are free text, so their order is unknown, except that finished ones come last.
    let mut phases = BTreeMap::<_, Vec<&Project>>::new();
    for project in snapshot.projects() {
        let phase = project.phase.as_deref().map(fold);
        phases.entry((project.finished, phase.is_none(), phase)).or_default().push(project);
    }
    html! {
        @if let Some(stale) = snapshot.stale() { (warning(format!("This may be out of date. {stale}"))) }
        @if phases.is_empty() {
            div.card {
                (empty("No projects yet", &html! {
                    "Add " code { "<Department>/Projects/<Project>/Phase.md" } " to the repo, with a line such as "
                    code { "Phase: Research" } "."
                }))
            }
        }
        div #board.board {
            @for projects in phases.values() {
                section.column {
                    header.row {
                        h2 { (projects[0].phase.as_deref().unwrap_or("No phase")) }
                        span.muted { (projects.len()) }
                    }
                    @for project in projects { (card(project)) }
                }
            }
        }
    }
}

fn card(project: &Project) -> Markup {
    html! {
        article.card.tile {
            h3 { (project.name) }
            p.meta {
                span { (project.department) }
                span { a href=(href("/ui/jobs", [("project", project.name.as_str())])) { "Jobs" } }
            }
            @for problem in &project.warnings { (warning(problem.to_string())) }
        }
    }
}

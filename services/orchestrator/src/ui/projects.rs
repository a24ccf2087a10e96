//! The repo's projects, by phase.

use std::collections::{BTreeMap, HashSet};

use axum::extract::{Query, State};
use bot_engine::tools::RoutingTable;
use forge_repo::{Project, Snapshot, fold};
use jobs_store::GateKey;
use maud::{Markup, html};
use serde::Deserialize;

use super::layout::{Frame, Section};
use super::reply::Result;
use super::widgets::{Tone, badge, empty, heading, href, warning};
use crate::App;

/// The page is fetched again whenever a job changes, so by default it does not grow with the repo.
/// Projects that wait at a gate are shown beyond this.
const CARDS_PER_PHASE: usize = 100;

#[derive(Default, Deserialize)]
#[serde(default)]
pub(super) struct Asked {
    all: bool,
}

pub(super) async fn page(
    State(app): State<App>,
    frame: Frame,
    Query(asked): Query<Asked>,
) -> Result {
    let shown = if asked.all { usize::MAX } else { CARDS_PER_PHASE };
    let gates = app.supervisor.store().open_gates().await?;
    let gates: HashSet<_> = gates.iter().map(GateKey::cause).collect();
    let content = html! {
        (heading("Projects", "Where each project of the repo stands."))
        @match &app.repo {
            Some(repo) => (board(&repo.snapshot(), &gates, shown)),
            None => div.card { (no_repo()) },
        }
    };
    Ok(frame.page(Section::Projects, "Projects", &content))
}

pub(super) fn no_repo() -> Markup {
    let advice = html! {
        "Make one with " code { "orchestrator init" } ", and set " code { "FORGE_REPO" }
        " to its folder or its git URL."
    };
    empty("Forge has no repo", &advice)
}

fn board(snapshot: &Snapshot, gates: &HashSet<String>, shown: usize) -> Markup {
    let mut phases = BTreeMap::<_, Vec<&Project>>::new();
    for project in snapshot.projects() {
        let phase = project.phase.as_deref().map(fold);
        phases.entry((project.finished, phase)).or_default().push(project);
    }
    // A phase that the routing table lacks follows those that it has.
    let table = RoutingTable::read(snapshot).ok();
    let mut phases: Vec<_> = phases.into_values().collect();
    phases.sort_by_cached_key(|projects| {
        let (finished, phase) = (projects[0].finished, projects[0].phase.as_deref());
        let row = table.as_ref().zip(phase).and_then(|(table, phase)| table.position(phase));
        (finished, phase.is_none(), row.unwrap_or(usize::MAX))
    });
    html! {
        @if let Some(stale) = snapshot.stale() { (warning(&format!("This may be out of date. {stale}"))) }
        @if phases.is_empty() {
            div.card {
                (empty("No projects yet", &html! {
                    "Add " code { "<Department>/Projects/<Project>/Phase.md" } " to the repo, with a line such as "
                    code { "Phase: Research" } "."
                }))
            }
        }
        div #board.board {
            @for projects in &phases {
                section.column {
                    header.row {
                        h2 { (projects[0].phase.as_deref().unwrap_or("No phase")) }
                        span.muted { (projects.len()) }
                    }
                    @for (place, project) in projects.iter().enumerate() {
                        @let waits = waits_at_gate(project, gates);
                        @if waits || place < shown { (card(project, waits)) }
                    }
                    @if projects.len() > shown {
                        a.more href="/ui/projects?all=true" { "Show all " (projects.len()) }
                    }
                }
            }
        }
    }
}

fn waits_at_gate(project: &Project, gates: &HashSet<String>) -> bool {
    let gate = project.phase.clone().map(|phase| GateKey {
        department: project.department.clone(),
        project: project.name.clone(),
        phase,
    });
    gate.is_some_and(|gate| gates.contains(&gate.cause()))
}

fn card(project: &Project, waits_at_gate: bool) -> Markup {
    html! {
        article.card.tile {
            h3 { (project.name) }
            p.meta {
                span { (project.department) }
                span { a href=(href("/ui/jobs", [("project", project.name.as_str())])) { "Jobs" } }
            }
            @if waits_at_gate {
                a href="/ui/todos" { (badge(Tone::Warn, "Waits for approval")) }
            }
            @for problem in &project.warnings { (warning(&problem.cause)) }
        }
    }
}

//! One job: how it stands, what Forge did about it and why, and everything that was said.

pub(super) mod actions;
mod facts;
mod history;
mod link;
mod timeline;
mod transcript;

use axum::Router;
use axum::extract::{Path, Query, State};
use axum::http::StatusCode;
use axum::middleware::from_fn_with_state;
use axum::response::{IntoResponse, Redirect};
use axum::routing::get;
use jobs_store::{
    Attempt, Job, ResultPage, Status, Todo, TodoFilter, TodoKind, TodoStatus, TreeNode, name_of,
};
use maud::{Markup, html};
use monitor_core::{Intervention, Policy, clip};
use serde::Deserialize;
use supervisor::{Caller, Spec};

use self::history::History;
use super::chat::chat_path;
use super::layout::{Frame, Section};
use super::reply::{Refusal, Result};
use super::widgets::{Tone, job_path, status, when};
use super::{live, markdown, todos, words};
use crate::App;

/// Any more of an answer is a link away, as plain text.
pub(super) const ANSWER_SHOWN: ResultPage = ResultPage { offset: 0, length: 30_000 };
const MAX_TODOS: u32 = 50;
const MAX_TREE_NODES: i64 = 200;

/// Everything that the page shows.
struct View<'a> {
    app: &'a App,
    is_operator: bool,
    job: Job,
    path: String,
    task: String,
    policy: Policy,
    attempts: Vec<Attempt>,
    history: History,
    below: Vec<TreeNode>,
    /// The unfinished ones that it raised.
    todos: Vec<Todo>,
}

#[derive(Deserialize)]
struct Asked {
    /// The last step to show, if not the newest.
    until: Option<u32>,
}

/// The routes that only read, which a link opens too.
pub(super) fn routes(app: &App) -> Router<App> {
    Router::new()
        .route("/ui/jobs/{id}", get(page))
        .route("/ui/jobs/{id}/events", get(live::one_job))
        .route("/ui/jobs/{id}/task", get(whole_task))
        .route("/ui/jobs/{id}/answer", get(whole_answer))
        .route("/ui/jobs/{id}/steps/{number}", get(transcript::whole_step))
        .route_layer(from_fn_with_state(app.clone(), link::admit))
}

async fn page(
    State(app): State<App>,
    frame: Frame,
    Path(id): Path<String>,
    Query(asked): Query<Asked>,
) -> Result {
    let job = find(&app, &id, ANSWER_SHOWN).await?;
    let path = job_path(&job.id);
    if job.id.as_str() != id {
        return Ok(Redirect::to(&path).into_response());
    }
    let store = app.supervisor.store();
    let unfinished = TodoFilter {
        job: Some(job.id.clone()),
        statuses: TodoStatus::UNFINISHED.into(),
        ..TodoFilter::default()
    };
    let (request, attempts, history, below, todos) = tokio::try_join!(
        store.job_request(&job.id),
        store.attempts(&job.id),
        History::load(store, &job, asked.until),
        store.descendants(&job.id, MAX_TREE_NODES),
        store.todos(&unfinished, MAX_TODOS),
    )?;
    let (task, spec) = request.ok_or_else(no_such_job)?;
    let policy = serde_json::from_str::<Spec>(&spec).unwrap_or_default().policy;

    let is_operator = frame.is_operator;
    let frame = frame.following(format!("{path}/events"));
    let view =
        View { app: &app, is_operator, job, path, task, policy, attempts, history, below, todos };
    Ok(frame.page(Section::Jobs, &view.title(), &view.render()))
}

async fn whole_task(State(app): State<App>, Path(id): Path<String>) -> Result<String> {
    let request = app.supervisor.store().job_request(&id.as_str().into()).await?;
    request.map(|(task, _)| task).ok_or_else(no_such_job)
}

async fn whole_answer(State(app): State<App>, Path(id): Path<String>) -> Result<String> {
    Ok(find(&app, &id, ResultPage::WHOLE).await?.result.unwrap_or_default())
}

async fn find(app: &App, id: &str, page: ResultPage) -> Result<Job> {
    app.supervisor.find(&Caller::operator(), id, page).await.map_err(|error| match error {
        supervisor::Error::NotFound(_) => no_such_job(),
        other => other.into(),
    })
}

fn no_such_job() -> Refusal {
    Refusal::new(StatusCode::NOT_FOUND, "There is no such job. An old one may have been deleted.")
}

/// As much of a job's answer as was read, and a link to the whole if that is more.
pub(super) fn answer(job: &Job) -> Markup {
    html! {
        @match (&job.result_value, job.result_chars > ANSWER_SHOWN.length) {
            (Some(value), false) => pre { (format!("{value:#}")) },
            (_, is_cut) => {
                (markdown::render(job.result.as_deref().unwrap_or_default()))
                @if is_cut {
                    a.more href={ (job_path(&job.id)) "/answer" } {
                        "Read all " (words::number(job.result_chars.into())) " characters"
                    }
                }
            }
        }
    }
}

/// "The agent went silent, so Forge started again in a fresh conversation."
pub(super) fn in_plain_words(intervention: &Intervention) -> String {
    format!("{}, so Forge {}.", words::trouble(intervention.rule), intervention.action)
}

impl View<'_> {
    fn title(&self) -> String {
        clip(words::headline(self.job.labels.title.as_ref().unwrap_or(&self.task)), 120).into()
    }

    fn render(&self) -> Markup {
        let Self { job, is_operator, .. } = self;
        html! {
            header #heading.heading {
                div {
                    @if *is_operator { p.crumbs { a href="/ui/jobs" { "Jobs" } } }
                    h1 { (self.title()) }
                    div.state {
                        (status(job.status, job.activity))
                        p.meta {
                            span { (self.app.supervisor.agent_name(&job.bot_id)) }
                            span { "created " (when(job.created_at)) }
                            span {
                                @if job.completed_at.is_some() { "took " } @else { "running for " }
                                (words::elapsed(job.created_at, job.completed_at))
                            }
                        }
                    }
                }
                @if *is_operator {
                    div #actions.buttons {
                        @match job.status {
                            Status::Running => (actions::abort_form(&job.id)),
                            Status::Failed | Status::Aborted => (actions::retry_form(&job.id)),
                            Status::Completed => a.button href=(chat_path(&job.id)) { "Continue in chat" },
                        }
                        @if let Some(todo) = self.todos.iter().find(|todo| todo.kind == TodoKind::Failure) { (todos::resolve_form(todo)) }
                    }
                }
            }
            div #job.split {
                div #story.stack {
                    (self.standing())
                    (self.interventions())
                    (self.timeline())
                    (self.transcript())
                }
                aside #facts.stack {
                    (self.contract())
                    (self.tree())
                    (self.usage())
                    (self.details())
                }
            }
        }
    }

    /// What a reader wants first: the answer, why there is none, or what is happening now.
    fn standing(&self) -> Markup {
        let Self { job, is_operator, .. } = self;
        let tone = Tone::of(job.status, job.activity);
        html! {
            @if let Some(error) = &job.error {
                section #error.callout.(tone) {
                    h2 { @if job.status == Status::Failed { "Why it failed" } @else { "Why it stopped" } }
                    p.verbatim { (error) }
                }
            }
            @if let Some(approval) = job.ledger.pending_approval().filter(|_| self.is_running()) {
                section #approval.callout.warn {
                    h2 { "The agent asks for approval" }
                    p.verbatim { (approval.description) }
                    @let asking = self.todos.iter().find(|todo| todo.approval_id() == Some(&approval.id));
                    @if let Some(todo) = asking.filter(|_| *is_operator) {
                        (todos::answers(&self.app.supervisor.show_todo(todo.clone())))
                    }
                }
            }
            @if self.is_running() {
                section #now.card.stack {
                    header.row {
                        h2 { "Latest words" }
                        @if let Some(at) = self.history.latest_step() {
                            span.muted { "last step " (when(at.into())) }
                        }
                    }
                    @match job.ledger.last_words() {
                        "" => p.muted { "The agent has said nothing yet." },
                        said => p.verbatim { (said) },
                    }
                    @if *is_operator { (actions::message_form(&job.id)) }
                }
            } @else if job.result_chars > 0 {
                section #answer.card.stack {
                    h2 { @if job.status == Status::Completed { "Answer" } @else { "What it had so far" } }
                    (answer(job))
                }
            }
        }
    }

    fn interventions(&self) -> Markup {
        let interventions = self.job.ledger.interventions();
        html! {
            @if !interventions.is_empty() {
                section #interventions.card.stack {
                    h2 { "Where Forge stepped in" }
                    ol.interventions {
                        @for intervention in interventions {
                            li {
                                strong { (in_plain_words(intervention)) }
                                dl.facts {
                                    dt { "Rule" } dd { code { (name_of(intervention.rule)) } }
                                    dt { "Threshold" } dd { (intervention.threshold) }
                                    dt { "Seen" } dd { (intervention.seen) }
                                }
                            }
                        }
                    }
                }
            }
        }
    }

    fn is_running(&self) -> bool {
        self.job.status == Status::Running
    }
}

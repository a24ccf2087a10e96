//! Todos, and the answers that a person can give them.

use axum::extract::{Path, Query, State};
use axum::response::Redirect;
use axum::routing::{get, post};
use axum::{Form, Router};
use jobs_store::{Assignee, Cursor, Todo, TodoFilter, TodoKind, TodoStatus, name_of};
use maud::{Markup, html};
use monitor_core::clip;
use serde::{Deserialize, Serialize};
use supervisor::Caller;
use supervisor::todos::{Action, TodoChange, TodoItem};

use super::layout::{Frame, Section};
use super::markdown;
use super::reply::{Back, Done, Result, cursor};
use super::widgets::{
    Tone, badge, empty, heading, href, job_path, message, segment, typed_text, when, work_product,
};
use crate::App;
use crate::api::Problem;

const PAGE_TODOS: u32 = 30;
const BLOCKER_BYTES: usize = 2000;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Tab {
    #[default]
    People,
    Agents,
    Closed,
}

const TABS: [(Tab, &str); 3] =
    [(Tab::People, "For people"), (Tab::Agents, "For agents"), (Tab::Closed, "Closed")];

#[derive(Default, Deserialize)]
#[serde(default)]
struct Asked {
    tab: Tab,
    before: String,
}

/// Each button sends either an action or a status.
#[derive(Deserialize)]
struct Answer {
    answer: Option<Action>,
    status: Option<TodoStatus>,
    note: Option<String>,
}

pub(super) fn routes() -> Router<App> {
    Router::new().route("/ui/todos", get(page)).route("/ui/todos/{id}", post(answer))
}

async fn page(State(app): State<App>, frame: Frame, Query(asked): Query<Asked>) -> Result {
    let (store, after) = (app.supervisor.store(), cursor(&asked.before)?);
    let filter = |assignee, statuses: &[TodoStatus]| TodoFilter {
        assignee,
        statuses: statuses.to_vec(),
        after: after.clone(),
        ..TodoFilter::default()
    };
    let limit = PAGE_TODOS + 1;
    let mut todos = match asked.tab {
        Tab::People => store.todos_for_people(after.as_ref(), limit).await?,
        Tab::Agents => {
            store.todos(&filter(Some(Assignee::Agent), &TodoStatus::UNFINISHED), limit).await?
        }
        Tab::Closed => {
            store.todos(&filter(None, &[TodoStatus::Done, TodoStatus::Cancelled]), limit).await?
        }
    };
    let older =
        Cursor::cut_page(&mut todos, PAGE_TODOS, |todo| (todo.created_at, todo.id.as_str()));
    let address =
        |tab, before: &str| href("/ui/todos", [("tab", &*name_of(tab)), ("before", before)]);

    let content = html! {
        (heading("Todos", "Failures, approvals, gates and tasks, newest first."))
        nav.tabs aria-label="Kinds of todo" {
            @for (tab, name) in TABS {
                a href=(address(tab, "")) aria-current=[(tab == asked.tab).then_some("page")] { (name) }
            }
        }
        div #todos.card.flush {
            @match asked.tab {
                _ if !todos.is_empty() => (list(&app, todos)),
                Tab::People => (all_clear()),
                Tab::Agents => (empty("No work waits for an agent", &html! {
                    "Queue some with the " code { "createTodoItem" } " tool or " code { "POST /todos" } "."
                })),
                Tab::Closed => (empty("Nothing is closed yet", &html! { "Todos move here once they are dealt with." })),
            }
        }
        @if let Some(older) = older {
            div.buttons { a.button rel="next" href=(address(asked.tab, &older.to_string())) { "Older" } }
        }
    };
    Ok(frame.page(Section::Todos, "Todos", &content))
}

async fn answer(
    State(app): State<App>,
    Path(id): Path<String>,
    back: Back,
    Form(Answer { answer: action, status, note }): Form<Answer>,
) -> Result<Redirect> {
    let done = match (action, status) {
        (Some(Action::Approve), _) => Done::Approved,
        (Some(Action::Reject), _) => Done::Rejected,
        (Some(Action::Retry), _) => Done::Retried,
        (Some(Action::Abort), _) => Done::Aborted,
        (None, Some(TodoStatus::Open)) => Done::Unblocked,
        (None, Some(_)) => Done::Resolved,
        (None, None) => {
            return Err(Problem::invalid("answer", "Press one of the todo’s buttons.").into());
        }
    };
    let change = TodoChange {
        action,
        status,
        note: note.as_deref().map(typed_text),
        ..TodoChange::default()
    };
    app.supervisor.update_todo(&Caller::operator(), &id, change).await?;
    Ok(back.with(done))
}

pub(super) fn all_clear() -> Markup {
    empty("Nothing needs you", &html! { "When a job fails or an approval is due, it shows here." })
}

pub(super) fn list(app: &App, todos: Vec<Todo>) -> Markup {
    html! { ul.items { @for todo in todos { (item(&app.supervisor.show_todo(todo))) } } }
}

fn item(item: &TodoItem) -> Markup {
    let todo = &item.todo;
    html! { li.todo id=(todo.id) { (about(todo)) @if !todo.status.is_finished() { (answers(item)) } } }
}

pub(super) fn about(todo: &Todo) -> Markup {
    let (tone, kind) = standing(todo);
    let place = [&todo.department, &todo.project, &todo.phase].into_iter().flatten();
    html! {
        div.about {
            // The badge says what the sign in a title would.
            h3 { (badge(tone, kind)) " " (todo.title.trim_start_matches(['🚫', ' '])) }
            @match (&todo.blocker, todo.kind) {
                (None, _) => {}
                (Some(blocker), TodoKind::Notice) => p { (message(blocker)) },
                // Nobody should approve what they were shown only part of.
                (Some(blocker), TodoKind::Approval) => p.verbatim { (blocker) },
                (Some(blocker), _) => p.verbatim { (clip(blocker, BLOCKER_BYTES)) },
            }
            @if let Some(description) = &todo.description {
                details { summary.more { "Description" } (markdown::render(description)) }
            }
            @if let Some(note) = &todo.note { p.verbatim.muted { "Note: " (note) } }
            p.meta {
                span { (when(todo.created_at)) }
                @for name in place { span { (name) } }
                @if let Some(closer) = &todo.closed_by { span { "closed by " (closer) } }
                @if let Some(place) = &todo.work_product { span { (work_product(place)) } }
                @if let Some(job) = todo.holder().or(todo.job_id.as_ref()) {
                    span { a href=(job_path(job)) { "See the job" } }
                }
            }
        }
    }
}

pub(super) fn answers(TodoItem { todo, actions, .. }: &TodoItem) -> Markup {
    html! {
        form.buttons method="post" action=(answer_path(todo)) data-in-place {
            @if todo.kind == TodoKind::Gate { (note_field("note")) }
            @for (place, action) in actions.iter().enumerate() {
                button.primary[place == 0] name="answer" value=(name_of(action)) {
                    (match action {
                        Action::Approve => "Approve",
                        Action::Reject => "Reject",
                        Action::Retry => "Retry the job",
                        Action::Abort => "Abort the job",
                    })
                }
            }
            @if todo.status == TodoStatus::Blocked && todo.assignee == Assignee::Agent {
                button.primary name="status" value=(TodoStatus::Open) { "Unblock" }
            }
            @if !matches!(todo.kind, TodoKind::Gate | TodoKind::Approval) {
                button name="status" value=(TodoStatus::Done) { "Resolve" }
            }
        }
    }
}

pub(super) fn resolve_form(todo: &Todo) -> Markup {
    html! {
        form method="post" action=(answer_path(todo)) data-in-place {
            button name="status" value=(TodoStatus::Done) { "Resolve its todo" }
        }
    }
}

/// In a one-line field, Enter would press the first button, which approves.
pub(super) fn note_field(name: &str) -> Markup {
    html! { textarea name=(name) rows="1" placeholder="Note" aria-label="Note" {} }
}

fn answer_path(todo: &Todo) -> String {
    format!("/ui/todos/{}", segment(todo.id.as_str()))
}

fn standing(todo: &Todo) -> (Tone, &'static str) {
    use jobs_store::Resolution::{Aborted, Approved, Rejected, Retried};

    match (todo.resolution, todo.status, todo.kind) {
        (Some(Approved), ..) => (Tone::Good, "Approved"),
        (Some(Rejected), ..) => (Tone::Plain, "Rejected"),
        (Some(Retried), ..) => (Tone::Good, "Retried"),
        (Some(Aborted), ..) => (Tone::Plain, "Aborted"),
        (_, TodoStatus::Done, _) => (Tone::Good, "Done"),
        (_, TodoStatus::Cancelled, _) => (Tone::Plain, "Cancelled"),
        (_, TodoStatus::InProgress, _) => (Tone::Busy, "In progress"),
        (_, TodoStatus::Blocked, _) => (Tone::Bad, "Blocked"),
        (.., TodoKind::Failure) => (Tone::Bad, "Failure"),
        (.., TodoKind::Notice) => (Tone::Bad, "Notice"),
        (.., TodoKind::Gate) => (Tone::Warn, "Gate"),
        (.., TodoKind::Approval) => (Tone::Warn, "Approval"),
        (.., TodoKind::Task) => (Tone::Plain, "Task"),
    }
}

//! Todo lists and items, as the tools, the HTTP API and the dashboard share them.

mod requests;
mod update;

use std::num::NonZeroU32;

use jobs_store::{
    Assignee, Cursor, GateKey, Labels, NewTodo, NewTodoList, Todo, TodoFilter, TodoKind, TodoList,
    TodoQuota, TodoStatus,
};
pub use requests::{
    Action, CreateTodoItem, CreateTodoList, FindTodoItems, FindTodoLists, StatusFilter, TodoChange,
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::bus::Hint;
use crate::fields::{MAX_LABEL_BYTES, check_label, check_labels, cursor, given};
use crate::{Caller, Error, Result, Supervisor};

const MAX_TEXT_BYTES: usize = 16_000;
const DEFAULT_PAGE: u32 = 50;

/// A todo as callers are shown it.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
pub struct TodoItem {
    #[serde(flatten)]
    pub todo: Todo,
    /// Where to look: the work product, or else the page of its job.
    pub link: Option<String>,
    /// What a person can answer, beyond setting its status.
    pub actions: Vec<Action>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TodoPage {
    pub items: Vec<TodoItem>,
    pub next_cursor: Option<Cursor>,
}

#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TodoListPage {
    pub lists: Vec<TodoList>,
    pub next_cursor: Option<Cursor>,
}

/// What was made, or what was there already under the same name, key or gate.
#[derive(Debug, Clone, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Created{T}")]
pub struct Created<T> {
    #[serde(flatten)]
    pub it: T,
    pub created: bool,
}

impl Supervisor {
    pub async fn create_todo_list(
        &self,
        caller: &Caller,
        request: CreateTodoList,
    ) -> Result<Created<TodoList>> {
        let list = NewTodoList {
            owner: caller.owner.clone(),
            name: required("name", Some(request.name))?,
            description: check_label("description", request.description, MAX_TEXT_BYTES)?,
            department: check_label("department", request.department, MAX_LABEL_BYTES)?,
            project: check_label("project", request.project, MAX_LABEL_BYTES)?,
        };
        let (it, created) = self.store.add_todo_list(&list).await?;
        Ok(Created { it, created })
    }

    pub async fn find_todo_lists(
        &self,
        caller: &Caller,
        request: FindTodoLists,
    ) -> Result<TodoListPage> {
        let (owner, after) = (caller.scope(), cursor(request.cursor)?);
        let (project, text) = (given(request.project), given(request.query));
        let limit = request.limit.unwrap_or(DEFAULT_PAGE);
        let (project, text) = (project.as_deref(), text.as_deref());
        let mut lists =
            self.store.todo_lists(owner.as_ref(), project, text, after.as_ref(), limit + 1).await?;
        let next_cursor =
            Cursor::cut_page(&mut lists, limit, |list| (list.created_at, list.id.as_str()));
        Ok(TodoListPage { lists, next_cursor })
    }

    /// An item in a list belongs to the list's owner, and has its department and project by default.
    pub async fn create_todo(
        &self,
        caller: &Caller,
        request: CreateTodoItem,
    ) -> Result<Created<TodoItem>> {
        let CreateTodoItem { department, project, phase, work_product, .. } = request;
        let labels = Labels { title: None, department, project, phase, work_product };
        let mut todo = NewTodo {
            assignee: request.assignee.unwrap_or_default(),
            description: check_label("description", request.description, MAX_TEXT_BYTES)?,
            blocker: check_label("blocker", request.blocker, MAX_TEXT_BYTES)?.unwrap_or_default(),
            job: caller.job.clone(),
            labels: check_labels(labels)?,
            ..NewTodo::task(caller.owner.clone(), required("title", Some(request.title))?)
        };
        if let Some(list) = self.reach_list(caller, request.list_id).await? {
            (todo.list, todo.owner) = (Some(list.id), list.owner);
            todo.labels.department = todo.labels.department.or(list.department);
            todo.labels.project = todo.labels.project.or(list.project);
        }
        let key = check_label("idempotency_key", request.idempotency_key, MAX_LABEL_BYTES)?;
        todo.cause = key.map(|key| format!("key:{}", serde_json::json!([todo.owner, key])));
        if request.gate == Some(true) {
            // Whoever opens a gate may approve it, and the approval serves everybody's bots.
            caller.require_operator("open a gate")?;
            if todo.assignee == Assignee::Agent {
                return Err(Error::invalid("assignee", "A gate is for a person, not an agent."));
            }
            let gate = GateKey {
                department: required("department", todo.labels.department.clone())?,
                project: required("project", todo.labels.project.clone())?,
                phase: required("phase", todo.labels.phase.clone())?,
            };
            (todo.kind, todo.cause) = (TodoKind::Gate, Some(gate.cause()));
        }
        self.check_author(caller, todo.assignee)?;
        let added = self.store.add_todo_within(&todo, self.todo_quota(caller)).await?;
        let (todo, created) = added.ok_or_else(|| self.over_todo_quota())?;
        self.hint(Hint::Todos);
        Ok(Created { it: self.show_todo(todo), created })
    }

    pub async fn find_todos(&self, caller: &Caller, request: FindTodoItems) -> Result<TodoPage> {
        let filter = TodoFilter {
            owner: caller.scope().or(given(request.owner).as_deref().map(Into::into)),
            list: self.reach_list(caller, request.list_id).await?.map(|list| list.id),
            kind: request.kind,
            assignee: request.assignee,
            statuses: request.status.map(StatusFilter::statuses).unwrap_or_default(),
            department: given(request.department),
            project: given(request.project),
            phase: given(request.phase),
            job: given(request.job_id).as_deref().map(Into::into),
            text: given(request.query),
            oldest_first: request.oldest_first.unwrap_or_default(),
            after: cursor(request.cursor)?,
        };
        let limit = request.limit.unwrap_or(DEFAULT_PAGE);
        let mut todos = self.store.todos(&filter, limit + 1).await?;
        let next_cursor =
            Cursor::cut_page(&mut todos, limit, |todo| (todo.created_at, todo.id.as_str()));
        Ok(TodoPage {
            items: todos.into_iter().map(|todo| self.show_todo(todo)).collect(),
            next_cursor,
        })
    }

    pub async fn todo(&self, caller: &Caller, id: &str) -> Result<TodoItem> {
        Ok(self.show_todo(self.reach_todo(caller, id).await?))
    }

    pub fn show_todo(&self, todo: Todo) -> TodoItem {
        let link = todo.work_product.clone().or_else(|| self.job_link(todo.job_id.as_ref()?));
        TodoItem { link, actions: actions(&todo).to_vec(), todo }
    }

    /// Another's todo looks like none at all.
    pub(crate) async fn reach_todo(&self, caller: &Caller, id: &str) -> Result<Todo> {
        let todo = self.store.todo(&id.trim().into()).await?;
        todo.filter(|todo| caller.may_reach(&todo.owner)).ok_or_else(|| {
            Error::NotFound(format!("You have no todo {id:.100}. List the todos to find its id."))
        })
    }

    /// An agent's item is read by a runner, which it can steer, and which may be the operator's.
    fn check_author(&self, caller: &Caller, assignee: Assignee) -> Result<()> {
        let users_may_spawn =
            self.settings.user_agents.iter().any(|entry| !entry.trim().is_empty());
        if assignee == Assignee::Person || caller.is_operator || users_may_spawn {
            return Ok(());
        }
        Err(Error::Forbidden(format!(
            "You may not give work to any agent, so assign this item to a person. An operator can \
             allow it by adding an agent to FORGE_USER_AGENTS, or your id {} to FORGE_OPERATORS.",
            caller.owner
        )))
    }

    /// An operator in person has none, so that they can import items and undo what a job has done.
    fn todo_quota<'a>(&self, caller: &'a Caller) -> Option<TodoQuota<'a>> {
        let hourly = NonZeroU32::new(self.settings.max_hourly_todos)?;
        let is_exempt = caller.is_operator && caller.job.is_none();
        (!is_exempt).then_some(TodoQuota { owner: &caller.owner, hourly })
    }

    fn over_todo_quota(&self) -> Error {
        Error::LimitReached(format!(
            "You have added {} todos or handed them to a person within an hour, which is the limit \
             (FORGE_MAX_HOURLY_TODOS). Nothing was changed. Add to an item that exists, or try later.",
            self.settings.max_hourly_todos
        ))
    }

    async fn reach_list(&self, caller: &Caller, list: Option<String>) -> Result<Option<TodoList>> {
        let Some(reference) = given(list) else { return Ok(None) };
        let list = self.store.todo_list(&reference, &caller.owner).await?;
        list.filter(|list| caller.may_reach(&list.owner)).map(Some).ok_or_else(|| {
            Error::NotFound(format!(
                "You have no todo list {reference:.100}. Send a list's id or name, or create it first."
            ))
        })
    }
}

fn actions(todo: &Todo) -> &'static [Action] {
    match todo.kind {
        _ if todo.status.is_finished() => &[],
        TodoKind::Gate => &[Action::Approve, Action::Reject],
        TodoKind::Approval => &[Action::Approve, Action::Reject, Action::Abort],
        TodoKind::Failure if todo.job_id.is_some() => &[Action::Retry],
        TodoKind::Failure | TodoKind::Task | TodoKind::Notice => &[],
    }
}

impl StatusFilter {
    fn statuses(self) -> Vec<TodoStatus> {
        vec![match self {
            Self::Unfinished => return TodoStatus::UNFINISHED.into(),
            Self::Open => TodoStatus::Open,
            Self::InProgress => TodoStatus::InProgress,
            Self::Blocked => TodoStatus::Blocked,
            Self::Done => TodoStatus::Done,
            Self::Cancelled => TodoStatus::Cancelled,
        }]
    }
}

fn required(field: &'static str, text: Option<String>) -> Result<String> {
    check_label(field, text, MAX_LABEL_BYTES)?
        .ok_or_else(|| Error::invalid(field, format!("`{field}` is missing or empty. Send one.")))
}

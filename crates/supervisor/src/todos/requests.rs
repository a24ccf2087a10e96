//! What callers send about todos. The doc comments are read by models, and in the OpenAPI document.
//! The ranges are enforced by [`agent_tools::decode`].

use jobs_store::{Assignee, TodoKind, TodoStatus};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateTodoList {
    /// If you have a list of this name already, you get that one.
    pub name: String,
    /// What the list is for.
    pub description: Option<String>,
    /// The department that its items have by default.
    pub department: Option<String>,
    /// The project that its items have by default.
    pub project: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FindTodoLists {
    /// Only lists whose name holds this text.
    pub query: Option<String>,
    /// Only this project's lists.
    pub project: Option<String>,
    /// Default 50.
    #[schemars(range(min = 1, max = 200))]
    pub limit: Option<u32>,
    /// The nextCursor of the last reply.
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CreateTodoItem {
    /// What is to be done, in one line.
    pub title: String,
    /// All that whoever does it needs to know.
    pub description: Option<String>,
    /// "person" (the default) tells a person at once. "agent" leaves it for a runner to dispatch.
    pub assignee: Option<Assignee>,
    /// The id or name of the list to put it in, if any.
    pub list_id: Option<String>,
    /// The department that the project belongs to.
    pub department: Option<String>,
    /// The project that it is for.
    pub project: Option<String>,
    /// The project's phase.
    pub phase: Option<String>,
    /// What stands in the way. An agent's item that has a blocker starts as blocked.
    pub blocker: Option<String>,
    /// A link or path to the document or report that it is about.
    pub work_product: Option<String>,
    /// True for a human gate, which only a person can resolve. It needs department, project and phase.
    pub gate: Option<bool>,
    /// Any text. Repeating a call with the same key gives the same item, not a second one.
    pub idempotency_key: Option<String>,
}

#[derive(Debug, Clone, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FindTodoItems {
    /// "open" is ready to be taken. "unfinished" is open, in_progress or blocked. Default: any.
    pub status: Option<StatusFilter>,
    /// Only items for a person, or only items for an agent.
    pub assignee: Option<Assignee>,
    /// Only items of this kind.
    pub kind: Option<TodoKind>,
    /// Only this list's items, by its id or name.
    pub list_id: Option<String>,
    /// Only this department's items.
    pub department: Option<String>,
    /// Only this project's items.
    pub project: Option<String>,
    /// Only items in this phase.
    pub phase: Option<String>,
    /// Only items that this job raised or has held.
    pub job_id: Option<String>,
    /// For operators: only this owner's items.
    pub owner: Option<String>,
    /// Only items whose title holds this text.
    pub query: Option<String>,
    /// True to work through a queue in order. By default the newest come first.
    pub oldest_first: Option<bool>,
    /// Default 50.
    #[schemars(range(min = 1, max = 200))]
    pub limit: Option<u32>,
    /// The nextCursor of the last reply.
    pub cursor: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum StatusFilter {
    Unfinished,
    Open,
    InProgress,
    Blocked,
    Done,
    Cancelled,
}

/// What is left out stays as it is.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TodoChange {
    /// "in_progress" claims an open item, and is refused if somebody else has it. "blocked" needs a blocker.
    pub status: Option<TodoStatus>,
    /// A person's answer: one of the item's `actions`. Send nothing else with it but a note.
    pub action: Option<Action>,
    /// What was done, or why this answer was given.
    pub note: Option<String>,
    /// What stands in the way.
    pub blocker: Option<String>,
    /// A link or path to the document or report that it is about.
    pub work_product: Option<String>,
    /// Hands it to a person, who is told at once, or to the agents.
    pub assignee: Option<Assignee>,
    /// What is to be done, in one line.
    pub title: Option<String>,
    /// All that whoever does it needs to know.
    pub description: Option<String>,
    /// The department that the project belongs to.
    pub department: Option<String>,
    /// The project that it is for.
    pub project: Option<String>,
    /// The project's phase.
    pub phase: Option<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Action {
    Approve,
    Reject,
    Retry,
    Abort,
}

//! The tools at `/mcp/todos`. Their descriptions and doc comments are read by a model.

use agent_tools::Toolbox;
use schemars::JsonSchema;
use serde::Deserialize;

use super::tool;
use crate::todos::TodoChange;
use crate::{Caller, Supervisor};

pub fn todo_tools(supervisor: &Supervisor) -> Toolbox<Caller> {
    Toolbox::new([
        tool(
            supervisor,
            "createTodoList",
            "Make a named list to group todo items in. An item needs no list.",
            async |supervisor, caller, input| supervisor.create_todo_list(&caller, input).await,
        )
        .idempotent(),
        tool(
            supervisor,
            "findTodoLists",
            "List your todo lists, newest first. Read one's items with findTodoItems.",
            async |supervisor, caller, input| supervisor.find_todo_lists(&caller, input).await,
        )
        .read_only(),
        tool(
            supervisor,
            "createTodoItem",
            "Leave work for a person, who is told at once, or for an agent, whom a runner will \
             dispatch. When you are stuck, give the project, the phase, the blocker and a link to \
             the work product. If `created` is false in the reply, the item was there already.",
            async |supervisor, caller, input| supervisor.create_todo(&caller, input).await,
        ),
        tool(
            supervisor,
            "findTodoItems",
            "List todo items. Work that waits for an agent has assignee \"agent\" and status \"open\".",
            async |supervisor, caller, input| supervisor.find_todos(&caller, input).await,
        )
        .read_only(),
        tool(
            supervisor,
            "updateTodoItem",
            "Claim, finish, block or edit a todo item. Claim one with status \"in_progress\" before \
             you do it or dispatch it; if that is refused, somebody else has it. The claim passes to \
             the agent that you spawn for it. An item that is unfinished when its job ends reopens. \
             Only a person can answer a gate or an approval, in Forge's dashboard.",
            async |supervisor, caller, input: UpdateTodoItem| {
                supervisor.update_todo(&caller, &input.id, input.change).await
            },
        ),
    ])
}

#[derive(Deserialize, JsonSchema)]
struct UpdateTodoItem {
    /// The item's id, from findTodoItems.
    id: String,
    #[serde(flatten)]
    change: TodoChange,
}

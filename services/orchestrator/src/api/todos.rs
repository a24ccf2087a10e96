//! Todo items and lists, and the deliveries that are still on their way.

use axum::Json;
use axum::extract::State;
use axum::http::StatusCode;
use axum::response::{IntoResponse, NoContent, Response};
use jobs_store::{PendingDelivery, TodoList};
use schemars::JsonSchema;
use serde::Serialize;
use supervisor::todos::{
    CreateTodoItem, CreateTodoList, Created, FindTodoItems, FindTodoLists, TodoChange, TodoItem,
    TodoListPage, TodoPage,
};
use supervisor::{Caller, Error};

use super::{Api, Body, Describe, Operation, Path, Query, Result};
use crate::App;

const LISTED_DELIVERIES: u32 = 200;

pub(super) fn routes(api: &mut Api) {
    api.get("/todos", "findTodoItems", "List todo items", find);
    api.post("/todos", "createTodoItem", "Leave work for a person or an agent", create);
    api.get("/todos/{id}", "getTodoItem", "Read a todo item", read);
    api.patch("/todos/{id}", "updateTodoItem", "Edit, claim, close or answer a todo item", update);
    api.get("/todo-lists", "findTodoLists", "List todo lists", find_lists);
    api.post("/todo-lists", "createTodoList", "Make a todo list", create_list);
    api.get("/deliveries", "listDeliveries", "List what is still to be delivered", deliveries);
    api.delete("/deliveries/{id}", "dropDelivery", "Give up on a delivery", drop_delivery);
}

async fn find(
    State(app): State<App>,
    caller: Caller,
    Query(request): Query<FindTodoItems>,
) -> Result<Json<TodoPage>> {
    Ok(Json(app.supervisor.find_todos(&caller, request).await?))
}

async fn create(
    State(app): State<App>,
    caller: Caller,
    Body(request): Body<CreateTodoItem>,
) -> Result<NewOrEarlier<TodoItem>> {
    Ok(NewOrEarlier(app.supervisor.create_todo(&caller, request).await?))
}

async fn read(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<Json<TodoItem>> {
    Ok(Json(app.supervisor.todo(&caller, &id).await?))
}

async fn update(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    Body(change): Body<TodoChange>,
) -> Result<Json<TodoItem>> {
    Ok(Json(app.supervisor.update_todo(&caller, &id, change).await?))
}

async fn find_lists(
    State(app): State<App>,
    caller: Caller,
    Query(request): Query<FindTodoLists>,
) -> Result<Json<TodoListPage>> {
    Ok(Json(app.supervisor.find_todo_lists(&caller, request).await?))
}

async fn create_list(
    State(app): State<App>,
    caller: Caller,
    Body(request): Body<CreateTodoList>,
) -> Result<NewOrEarlier<TodoList>> {
    Ok(NewOrEarlier(app.supervisor.create_todo_list(&caller, request).await?))
}

#[derive(Serialize, JsonSchema)]
struct DeliveryList {
    /// The oldest 200 for each destination.
    deliveries: Vec<PendingDelivery>,
    total: u64,
}

async fn deliveries(State(app): State<App>, caller: Caller) -> Result<Json<DeliveryList>> {
    caller.require_operator("see deliveries")?;
    let store = app.supervisor.store();
    let deliveries = store.pending_deliveries(LISTED_DELIVERIES).await?;
    let total = store.backlogs().await?.iter().map(|backlog| backlog.deliveries).sum();
    Ok(Json(DeliveryList { deliveries, total }))
}

async fn drop_delivery(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
) -> Result<NoContent> {
    caller.require_operator("drop a delivery")?;
    if !app.supervisor.store().remove_delivery(&id).await? {
        let message = format!("No delivery {id:.100} is waiting. It may have arrived.");
        return Err(Error::NotFound(message).into());
    }
    Ok(NoContent)
}

struct NewOrEarlier<T>(Created<T>);

impl<T: Serialize> IntoResponse for NewOrEarlier<T> {
    fn into_response(self) -> Response {
        let status = if self.0.created { StatusCode::CREATED } else { StatusCode::OK };
        (status, Json(self.0)).into_response()
    }
}

impl<T: JsonSchema> Describe for NewOrEarlier<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.respond::<Created<T>>("200", "application/json", "It was there already");
        operation.respond::<Created<T>>("201", "application/json", "Created");
    }
}

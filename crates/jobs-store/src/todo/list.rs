//! Named lists of todo items. An owner has one list of each name.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use sqlx::types::Json;

use crate::{Cursor, Owner, Result, Store, Timestamp, TodoListId, storable};

// Its names in JSON are those of the table's columns, which is how it is read.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct TodoList {
    pub id: TodoListId,
    pub owner: Owner,
    pub name: String,
    pub description: Option<String>,
    pub department: Option<String>,
    pub project: Option<String>,
    pub created_at: Timestamp,
}

/// No text in it may hold a NUL.
#[derive(Debug, Clone)]
pub struct NewTodoList {
    pub owner: Owner,
    pub name: String,
    pub description: Option<String>,
    pub department: Option<String>,
    pub project: Option<String>,
}

impl Store {
    /// Makes a list, or gives the owner's list of that name. True if it is new.
    pub async fn add_todo_list(&self, list: &NewTodoList) -> Result<(TodoList, bool)> {
        let id = TodoListId::generate();
        let query = sqlx::query_scalar!(
            r#"INSERT INTO "TodoList" AS list ("id", "owner", "name", "description", "department", "project")
            VALUES ($1, $2, $3, $4, $5, $6)
            ON CONFLICT (lower("name"), "owner") DO UPDATE SET "name" = list."name"
            RETURNING to_json(list) AS "list!: Json<TodoList>""#,
            id.as_str(),
            list.owner.as_str(),
            list.name,
            list.description,
            list.department,
            list.project,
        );
        let Json(list) = self.bounded(query.fetch_one(&self.pool)).await?;
        let is_new = list.id == id;
        Ok((list, is_new))
    }

    /// The list with this id, whoever owns it, or else the list of `owner` with this name.
    pub async fn todo_list(&self, reference: &str, owner: &Owner) -> Result<Option<TodoList>> {
        let reference = storable(reference);
        let query = sqlx::query_scalar!(
            r#"SELECT coalesce(
                (SELECT to_json(list) FROM "TodoList" list WHERE "id" = $1),
                (SELECT to_json(list) FROM "TodoList" list WHERE lower("name") = lower($1) AND "owner" = $2)
            ) AS "list: Json<TodoList>""#,
            &*reference,
            owner.as_str(),
        );
        Ok(self.bounded(query.fetch_one(&self.pool)).await?.map(|list| list.0))
    }

    /// Newest first. `text` is part of the name.
    pub async fn todo_lists(
        &self,
        owner: Option<&Owner>,
        project: Option<&str>,
        text: Option<&str>,
        after: Option<&Cursor>,
        limit: u32,
    ) -> Result<Vec<TodoList>> {
        let (project, text) = (project.map(storable), text.map(storable));
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(list) AS "list!: Json<TodoList>" FROM "TodoList" list
            WHERE ($1::text IS NULL OR "owner" = $1) AND ($2::text IS NULL OR lower("project") = lower($2))
                AND ($3::text IS NULL OR strpos(lower("name"), lower($3)) > 0)
                AND ($4::timestamptz IS NULL OR ("createdAt", "id") < ($4, $5))
            ORDER BY "createdAt" DESC, "id" DESC LIMIT $6"#,
            owner.map(Owner::as_str),
            project.as_deref(),
            text.as_deref(),
            after.map(|cursor| cursor.created_at),
            after.map(|cursor| cursor.id.as_str()),
            i64::from(limit),
        );
        let mut search = self.begin_search().await?;
        let lists = self.bounded(query.fetch_all(&mut *search)).await?;
        Ok(lists.into_iter().map(|list| list.0).collect())
    }
}

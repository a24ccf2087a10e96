//! Finding todo items.

use sqlx::types::Json;

use crate::store::name_of;
use crate::{
    Assignee, Cursor, JobId, Owner, Result, Store, Todo, TodoKind, TodoListId, TodoStatus, storable,
};

/// Names are matched whatever their letter case.
#[derive(Debug, Clone, Default)]
pub struct TodoFilter {
    pub owner: Option<Owner>,
    pub list: Option<TodoListId>,
    pub kind: Option<TodoKind>,
    pub assignee: Option<Assignee>,
    /// Empty for any.
    pub statuses: Vec<TodoStatus>,
    pub department: Option<String>,
    pub project: Option<String>,
    pub phase: Option<String>,
    /// A job that raised it or has held it.
    pub job: Option<JobId>,
    /// Part of the title.
    pub text: Option<String>,
    pub oldest_first: bool,
    /// The last item of the previous page.
    pub after: Option<Cursor>,
}

impl Store {
    /// Newest first, unless the filter says otherwise.
    pub async fn todos(&self, filter: &TodoFilter, limit: u32) -> Result<Vec<Todo>> {
        let [department, project, phase, text] =
            [&filter.department, &filter.project, &filter.phase, &filter.text]
                .map(|text| text.as_deref().map(storable));
        let statuses: Vec<_> = filter.statuses.iter().map(name_of).collect();
        let query = sqlx::query_scalar!(
            r#"SELECT to_json(item) AS "todo!: Json<Todo>" FROM (
                SELECT * FROM "TodoItem"
                WHERE ($1::text IS NULL OR "owner" = $1) AND ($2::text IS NULL OR "listId" = $2)
                    AND ($3::text IS NULL OR "kind" = $3) AND ($4::text IS NULL OR "assignee" = $4)
                    AND (cardinality($5::text[]) = 0 OR "status" = ANY($5))
                    AND ($6::text IS NULL OR lower("department") = lower($6))
                    AND ($7::text IS NULL OR lower("project") = lower($7))
                    AND ($8::text IS NULL OR lower("phase") = lower($8))
                    AND ($9::text IS NULL OR "jobId" = $9 OR "claimedBy" = $9)
                    AND ($10::text IS NULL OR "title" ILIKE $10)
                    AND ($11::timestamptz IS NULL OR CASE WHEN $13
                        THEN ("createdAt", "id") > ($11, $12) ELSE ("createdAt", "id") < ($11, $12) END)
                ORDER BY CASE WHEN $13 THEN "createdAt" END, CASE WHEN $13 THEN "id" END,
                    "createdAt" DESC, "id" DESC
                LIMIT $14
            ) item"#,
            filter.owner.as_ref().map(Owner::as_str),
            filter.list.as_ref().map(TodoListId::as_str),
            filter.kind.map(name_of),
            filter.assignee.map(name_of),
            &statuses,
            department.as_deref(),
            project.as_deref(),
            phase.as_deref(),
            filter.job.as_ref().map(JobId::as_str),
            text.as_deref().map(containing),
            filter.after.as_ref().map(|cursor| cursor.created_at),
            filter.after.as_ref().map(|cursor| cursor.id.as_str()),
            filter.oldest_first,
            i64::from(limit),
        );
        let mut search = self.begin_search().await?;
        let todos = self.bounded(query.fetch_all(&mut *search)).await?;
        Ok(todos.into_iter().map(|todo| todo.0).collect())
    }

    /// Whether any item for an agent is open, and so neither blocked nor claimed.
    pub async fn has_open_agent_todo(&self) -> Result<bool> {
        let query = sqlx::query_scalar!(
            r#"SELECT EXISTS (SELECT FROM "TodoItem" WHERE "status" = 'open' AND "assignee" = 'agent') AS "any!""#
        );
        self.bounded(query.fetch_one(&self.pool)).await
    }
}

/// The `LIKE` pattern of whatever holds `text`.
fn containing(text: &str) -> String {
    format!("%{}%", text.replace('\\', r"\\").replace('%', r"\%").replace('_', r"\_"))
}

//! `warehouse_query`: one read-only statement on the operator's warehouse.

use std::sync::Arc;

use agent_tools::{Tool, ToolError};
use jobs_store::Warehouse;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::ToolContext;

#[derive(Deserialize, JsonSchema)]
struct Input {
    /// One SELECT statement.
    #[schemars(length(min = 1, max = 20_000))]
    sql: String,
}

pub(super) fn tool(warehouse: Warehouse) -> Tool<ToolContext> {
    let description = "Runs one read-only PostgreSQL query on the data warehouse. \
        information_schema.columns lists its tables.";
    let query = |warehouse: Arc<Warehouse>, _, Input { sql }| async move {
        warehouse.query(&sql).await.map_err(ToolError::new)
    };
    super::tool(&Arc::new(warehouse), "warehouse_query", description, query).read_only()
}

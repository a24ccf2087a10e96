//! Someone else's Postgres, on which a bot may run one read-only statement.
//!
//! Each statement has a connection of its own, so nothing that it sets or locks outlives it.

use std::time::Duration;

use futures::TryStreamExt;
use serde::Serialize;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Executor, PgConnection, SqlSafeStr, Statement};
use tokio::sync::Semaphore;

const MAX_CONNECTIONS: usize = 4;
const MAX_VALUE_CHARS: usize = 2000;
const MAX_RESULT_BYTES: usize = 100 << 10;
/// For a turn, and for connecting.
const GRACE: Duration = Duration::from_secs(10);

/// No comparison of URLs sees through aliases, poolers and replicas, so the database is asked what
/// it holds. A role that can read the server's files could read Forge's data from any database.
const VETTING: &str = "SELECT
    (SELECT count(DISTINCT relname) = 2 FROM pg_catalog.pg_class WHERE relname IN ('AgentJob', 'KnowledgePassage')),
    EXISTS (SELECT FROM pg_catalog.pg_roles WHERE pg_catalog.pg_has_role(session_user, oid, 'MEMBER')
        AND (rolsuper OR rolname IN ('pg_read_server_files', 'pg_write_server_files', 'pg_execute_server_program')))";

pub struct Warehouse {
    options: PgConnectOptions,
    deadline: Duration,
    max_rows: usize,
    turns: Semaphore,
}

/// Values are text, as Postgres prints them, so that no number loses digits.
#[derive(Debug, Serialize)]
pub struct QueryRows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Option<String>>>,
    /// Whether rows were left out.
    pub truncated: bool,
}

#[derive(Debug, thiserror::Error)]
pub enum WarehouseError {
    #[error("FORGE_WAREHOUSE_URL must be a URL such as postgres://reader:password@host/database")]
    BadUrl,
    #[error("FORGE_WAREHOUSE_URL leads to Forge's own database; point it at another")]
    OwnDatabase,
    #[error(
        "the role in FORGE_WAREHOUSE_URL is a superuser or can reach the server's files; \
         use a role that has only SELECT rights"
    )]
    TooPowerful,
    #[error("the warehouse cannot be reached: {0}")]
    Unreachable(String),
    #[error("the warehouse refused the statement: {0}. Send one SELECT that only reads")]
    Refused(String),
    #[error("the warehouse gave no answer within {} s; narrow the query", .0.as_secs())]
    TooSlow(Duration),
}

impl Warehouse {
    /// Connects to nothing yet.
    pub fn new(url: &str, deadline: Duration, max_rows: usize) -> Result<Self, WarehouseError> {
        let is_postgres = url.starts_with("postgres://") || url.starts_with("postgresql://");
        let options = url.parse::<PgConnectOptions>().ok().filter(|_| is_postgres);
        let options = options.ok_or(WarehouseError::BadUrl)?.disable_statement_logging();
        Ok(Self { options, deadline, max_rows, turns: Semaphore::new(MAX_CONNECTIONS) })
    }

    pub async fn query(&self, sql: &str) -> Result<QueryRows, WarehouseError> {
        let sql = sql.trim_end_matches(|c: char| c == ';' || c.is_whitespace());
        let answer = tokio::time::timeout(self.deadline + GRACE, async {
            let _turn = self.turns.acquire().await;
            let mut connection = self.begin().await?;
            self.read(&mut connection, sql).await.map_err(|error| match error {
                sqlx::Error::Database(error) if error.code().as_deref() == Some("57014") => {
                    WarehouseError::TooSlow(self.deadline)
                }
                sqlx::Error::Database(error) => WarehouseError::Refused(error.message().into()),
                error => WarehouseError::Unreachable(error.to_string()),
            })
        });
        answer.await.map_err(|_| WarehouseError::TooSlow(self.deadline))?
    }

    async fn begin(&self) -> Result<PgConnection, WarehouseError> {
        let unreachable = |error: sqlx::Error| WarehouseError::Unreachable(error.to_string());
        let mut connection = self.options.connect().await.map_err(unreachable)?;
        let milliseconds = self.deadline.as_millis();
        let begin = format!("BEGIN READ ONLY; SET LOCAL statement_timeout = {milliseconds}");
        connection.execute(AssertSqlSafe(begin)).await.map_err(unreachable)?;
        match sqlx::query_as(VETTING).fetch_one(&mut connection).await.map_err(unreachable)? {
            (true, _) => Err(WarehouseError::OwnDatabase),
            (_, true) => Err(WarehouseError::TooPowerful),
            (false, false) => Ok(connection),
        }
    }

    async fn read(&self, connection: &mut PgConnection, sql: &str) -> sqlx::Result<QueryRows> {
        // Postgres prepares only a single, whole statement, which cannot then close the brackets
        // around it. Only a query is valid inside them.
        let statement = connection.prepare(AssertSqlSafe(sql).into_sql_str()).await?;
        let columns: Vec<_> = statement.columns().iter().map(|it| it.name().to_owned()).collect();
        let names: Vec<_> = (0..columns.len()).map(|number| format!("c{number}")).collect();
        let values = names.iter().map(|name| {
            let cut = format!("left({name}::text, {MAX_VALUE_CHARS}) || '…'");
            format!(
                "CASE WHEN length({name}::text) > {MAX_VALUE_CHARS} THEN {cut} ELSE {name}::text END \
                 COLLATE \"C\""
            )
        });
        let (values, names) = (values.collect::<Vec<_>>().join(", "), names.join(", "));
        let limit = self.max_rows + 1;
        let bounded = format!(
            "SELECT ARRAY[{values}]::text[] FROM (SELECT * FROM (\n{sql}\n) AS query LIMIT {limit}) AS page ({names})"
        );

        let mut result = QueryRows { columns, rows: Vec::new(), truncated: false };
        let mut rows = sqlx::query_scalar(AssertSqlSafe(bounded)).fetch(connection);
        let mut bytes = 0;
        while let Some::<Vec<Option<String>>>(row) = rows.try_next().await? {
            bytes += row.iter().flatten().map(String::len).sum::<usize>();
            if result.rows.len() == self.max_rows || bytes > MAX_RESULT_BYTES {
                result.truncated = true;
                break;
            }
            result.rows.push(row);
        }
        Ok(result)
    }
}

//! A long history of ended jobs and of todos, for benchmarks, and plain SQL for tests.

use anyhow::Result;
use sqlx::postgres::PgConnectOptions;
use sqlx::{AssertSqlSafe, ConnectOptions, PgConnection};

const JOBS_PER_STATEMENT: u32 = 50_000;

/// Job `n` was made `n` half-minutes ago, so a million span a year.
const INSERT_JOBS: &str = r#"
WITH job AS (
    INSERT INTO "AgentJob" ("id", "runtime", "botId", "taskPrompt", "status", "createdAt", "startedAt",
        "completedAt", "owner", "project", "parentJobId", "ancestors", "childCount", "idempotencyKey",
        "tokens", "spec", "conversationId", "result", "resultChars", "error")
    SELECT 'agt_' || left(md5(n::text), 24), 'librechat', 'bot-' || tree % 23,
        'Review part ' || n || ' of the plan, and report what is missing.', status, at, at, at + interval '20 s',
        CASE WHEN tree % 2 = 0 THEN 'operator' ELSE 'user-' || tree % 49 END, 'Project_' || tree % 499,
        parent, array_remove(ARRAY[parent], NULL), (n % 10 = 0)::int, 'key-' || n, 1000 + n % 9000,
        '{}', md5('conversation' || n)::uuid, result, coalesce(length(result), 0),
        CASE WHEN status <> 'completed' THEN 'gave up after 3 retries' END
    FROM generate_series($1::int, $2::int) n, LATERAL (
        SELECT now() - n * interval '30 s' AS at, n + (n % 10 = 9)::int AS tree,
            CASE n % 101 WHEN 0 THEN 'aborted' WHEN 1 THEN 'failed' WHEN 2 THEN 'failed' ELSE 'completed' END AS status,
            CASE WHEN n % 101 > 2 THEN 'Part ' || n || ' is complete.' END AS result,
            CASE WHEN n % 10 = 9 AND n < $2 THEN 'agt_' || left(md5((n + 1)::text), 24) END AS parent
    ) traits
    RETURNING *
)
INSERT INTO "JobAttempt" ("jobId", "number", "runtime", "botId", "conversationId", "requestId", "responseId",
    "startedAt", "endedAt", "answered")
SELECT "id", 1, "runtime", "botId", "conversationId", gen_random_uuid(), gen_random_uuid(),
    "startedAt", "completedAt", true
FROM job"#;

const INSERT_TODOS: &str = r#"
WITH list AS (
    INSERT INTO "TodoList" ("id", "owner", "name")
    SELECT 'tdl_' || n, 'operator', 'List ' || n FROM generate_series(0, $1::int / 100) n
)
INSERT INTO "TodoItem" ("id", "listId", "owner", "kind", "assignee", "status", "title", "description",
    "project", "createdAt", "updatedAt", "closedAt")
SELECT 'tdi_' || left(md5(n::text), 24), CASE WHEN n % 2 = 0 THEN 'tdl_' || n / 100 END,
    CASE WHEN n % 2 = 0 THEN 'operator' ELSE 'user-' || n % 49 END, 'task',
    CASE WHEN n % 3 = 0 THEN 'agent' ELSE 'person' END, CASE WHEN n % 5 = 0 THEN 'open' ELSE 'done' END,
    'Review part ' || n, repeat('Say what is missing. ', 10), 'Project_' || n % 499, at, at,
    CASE WHEN n % 5 > 0 THEN at END
FROM generate_series($1::int, 1, -1) n, LATERAL (SELECT now() - n * interval '5 min' AS at) traits"#;

/// Fills a migrated database with `count` ended jobs, each with an attempt and no journal.
///
/// Half are the operator's, and the rest belong to `user-0` to `user-48`. They spread over `bot-0`
/// to `bot-22` and `Project_0` to `Project_498`. One in ten is a child, 2% failed and 1% were
/// aborted. Job `n`, counting from the newest, has the idempotency key `key-<n>`.
pub async fn seed_jobs(database_url: &str, count: u32) -> Result<()> {
    let mut connection = connect(database_url).await?;
    // Skips the checks of foreign keys, which the rows meet by construction.
    sqlx::raw_sql("SET session_replication_role = replica").execute(&mut connection).await?;
    for first in (1..count + 1).step_by(JOBS_PER_STATEMENT as usize).rev() {
        let last = count.min(first + JOBS_PER_STATEMENT - 1);
        let insert = sqlx::query(INSERT_JOBS).bind(i64::from(first)).bind(i64::from(last));
        insert.execute(&mut connection).await?;
    }
    run_sql(database_url, r#"VACUUM ANALYZE "AgentJob", "JobAttempt""#).await.map(drop)
}

/// Fills a migrated database with `count` tasks, and a list for each hundred of them.
///
/// Owners and projects are those of [`seed_jobs`]. A fifth are open, and a third are for agents.
pub async fn seed_todos(database_url: &str, count: u32) -> Result<()> {
    let mut connection = connect(database_url).await?;
    sqlx::query(INSERT_TODOS).bind(i64::from(count)).execute(&mut connection).await?;
    run_sql(database_url, r#"VACUUM ANALYZE "TodoItem", "TodoList""#).await.map(drop)
}

/// Runs statements, and returns how many rows they read or changed.
pub async fn run_sql(database_url: &str, statements: &str) -> Result<u64> {
    let mut connection = connect(database_url).await?;
    Ok(sqlx::raw_sql(AssertSqlSafe(statements)).execute(&mut connection).await?.rows_affected())
}

/// Seeding is slow by nature, so its statements are not logged as slow.
async fn connect(database_url: &str) -> Result<PgConnection> {
    Ok(database_url.parse::<PgConnectOptions>()?.disable_statement_logging().connect().await?)
}

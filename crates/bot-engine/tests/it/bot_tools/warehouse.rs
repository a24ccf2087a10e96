use bot_engine::ModelSettings;
use bot_engine::tools::ToolSettings;
use serde_json::json;
use sqlx::{AssertSqlSafe, Connection, Executor, PgConnection};
use test_kit::Postgres;
use url::Url;
use uuid::Uuid;

use super::Workshop;

async fn warehouse_at(url: &str, seconds: u32) -> Workshop {
    let settings = ToolSettings {
        warehouse_url: Some(url.into()),
        warehouse_seconds: seconds.try_into().unwrap(),
        warehouse_rows: 2.try_into().unwrap(),
        ..ToolSettings::default()
    };
    Workshop::with(settings, ModelSettings::default()).await
}

/// Adds a table of sales, and gives the URL of a role that could also change it.
async fn stock(url: &str) -> String {
    let role = format!("r{}", Uuid::new_v4().simple());
    let sql = format!(
        "CREATE ROLE {role} LOGIN PASSWORD 'x'; CREATE TABLE sales (amount numeric); CREATE SEQUENCE s; \
         INSERT INTO sales VALUES (12345678901234567890.10), (NULL), (3); GRANT ALL ON sales, s TO {role}"
    );
    PgConnection::connect(url).await.unwrap().execute(AssertSqlSafe(sql)).await.unwrap();
    let mut url = Url::parse(url).unwrap();
    url.set_username(&role).and(url.set_password(Some("x"))).unwrap();
    url.into()
}

#[tokio::test]
async fn one_statement_reads_within_limits_and_nothing_writes() {
    let url = stock(&Postgres::shared().await.database().await).await;
    let shop = warehouse_at(&url, 600).await;
    for (sql, why) in [
        ("DELETE FROM sales", "refused"),
        ("COMMIT; DELETE FROM sales", "multiple commands"),
        ("WITH gone AS (DELETE FROM sales RETURNING 1) SELECT * FROM gone", "refused"),
        ("SELECT nextval('s')", "read-only transaction"),
        ("SELECT set_config('transaction_read_only', 'off', true), nextval('s')", "refused"),
        ("SELECT 1) AS a, (SELECT 2", "syntax error"),
        ("SELECT nothing FROM sales", "\"nothing\" does not exist"),
    ] {
        shop.refuses("warehouse_query", json!({ "sql": sql }), why).await;
    }
    let sql = "SELECT amount, 'a;b' AS amount FROM sales -- all\n;";
    let rows = json!([["12345678901234567890.10", "a;b"], [null, "a;b"]]);
    assert_eq!(
        shop.call("warehouse_query", json!({ "sql": sql })).await,
        json!({ "columns": ["amount", "amount"], "rows": rows, "truncated": true })
    );
    let long = shop.call("warehouse_query", json!({ "sql": "SELECT repeat('é', 99999)" })).await;
    assert_eq!(long["rows"][0][0], "é".repeat(2000) + "…");

    let hasty = warehouse_at(&url, 1).await;
    hasty.refuses("warehouse_query", json!({ "sql": "SELECT pg_sleep(600)" }), "within 1 s").await;
}

#[tokio::test]
async fn forges_own_database_and_a_superuser_are_refused() {
    let own = Workshop::new().await;
    let respelt = stock(&own.db_url).await.replace("127.0.0.1", "localhost");
    let other = Postgres::shared().await.database().await;
    for (url, why) in
        [(&own.db_url, "Forge's own"), (&respelt, "Forge's own"), (&other, "superuser")]
    {
        warehouse_at(url, 600)
            .await
            .refuses("warehouse_query", json!({ "sql": "SELECT 1" }), why)
            .await;
    }
}

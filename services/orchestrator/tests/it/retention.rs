//! What pruning removes, and what it must keep.

use serde_json::json;
use test_kit::model::{Reply, ScriptedModel};
use test_kit::{eventually, run_sql, seed_jobs};

use crate::harness::Forge;

impl Forge {
    async fn rows(&self, statement: &str) -> u64 {
        run_sql(&self.database(), statement).await.unwrap()
    }

    async fn prune(&self, age: &str) -> String {
        self.cli(&["jobs", "prune", "--older-than", age]).await.stdout
    }
}

#[tokio::test]
async fn old_trees_go_whole_unless_a_todo_or_a_job_in_them_is_open() {
    let forge = Forge::start().await;
    seed_jobs(&forge.database(), 1000).await.unwrap();
    // Job 500 is the parent of job 499, and so on for every tenth.
    let keep = r#"
        UPDATE "AgentJob" SET "status" = 'running', "completedAt" = NULL, "activity" = 'waiting_for_children'
        WHERE "idempotencyKey" = 'key-499';
        UPDATE "AgentJob" SET "completedAt" = now() WHERE "idempotencyKey" = 'key-599';
        UPDATE "AgentJob" SET "unheardAt" = now() + interval '1 h' WHERE "idempotencyKey" = 'key-607';
        INSERT INTO "TodoItem" ("id", "owner", "kind", "title", "jobId")
        SELECT "id", 'operator', 'failure', 'Look', "id" FROM "AgentJob" WHERE "idempotencyKey" IN ('key-699', 'key-801');
        UPDATE "TodoItem" SET "status" = 'done', "closedAt" = now()
        WHERE "jobId" = (SELECT "id" FROM "AgentJob" WHERE "idempotencyKey" = 'key-801')"#;
    forge.rows(keep).await;

    let filtered = forge.cli(&["jobs", "--project", "Other", "prune", "--older-than", "0s"]).await;
    assert_eq!((filtered.code, &*filtered.stdout), (2, ""), "a filter is not ignored");
    assert_eq!(forge.prune("1 week").await, "Removed 0 job(s).\n");
    assert_eq!(forge.prune("0s").await, "Removed 995 job(s).\n");
    let kept = r#"SELECT FROM "AgentJob"
        WHERE "idempotencyKey" IN ('key-499', 'key-500', 'key-607', 'key-699', 'key-700')"#;
    assert_eq!(forge.rows(kept).await, 5);
    assert_eq!(forge.rows(r#"SELECT FROM "JobAttempt""#).await, 5);
    assert_eq!(forge.rows(r#"SELECT FROM "TodoItem" WHERE "title" = 'Look'"#).await, 2);
}

#[tokio::test]
async fn the_setting_prunes_a_tree_once_its_last_job_is_old() {
    let forge = Forge::start().await;
    seed_jobs(&forge.database(), 30).await.unwrap();
    let ages = r#"UPDATE "AgentJob" SET "createdAt" = "createdAt" - interval '2 days',
        "completedAt" = "completedAt" - interval '2 days' WHERE "idempotencyKey" <> 'key-9'"#;
    forge.rows(ages).await;
    let _pruner = forge.command.clone().env("FORGE_RETENTION", "1d").start().await.unwrap();
    let only_that_tree =
        async || (forge.rows(r#"SELECT FROM "AgentJob""#).await == 2).then_some(());
    eventually("one tree is left", only_that_tree).await;
}

#[tokio::test]
async fn a_built_in_conversation_lasts_as_long_as_any_job_in_it() {
    let model = ScriptedModel::start(async |_| Reply::text("Noted.")).await;
    let forge = Forge::start_with(|command| {
        command.env("OPENAI_BASE_URL", model.base_url()).env("FORGE_MODEL", "scripted")
    })
    .await;
    let mut conversation = json!("new");
    let mut say = async |message| {
        let order = json!({ "message": message, "conversationId": conversation });
        let job = forge.ended(&forge.spawn("general/react", order).await).await;
        assert_eq!((&job["status"], &job["retryCount"]), (&json!("completed"), &json!(0)));
        conversation = job["conversationId"].clone();
    };

    say("The word is heron.").await;
    let ages = r#"UPDATE "AgentJob" SET "createdAt" = '2020-01-01', "completedAt" = '2020-01-01'"#;
    forge.rows(ages).await;
    say("Keep it in mind.").await;
    assert_eq!(forge.prune("1d").await, "Removed 1 job(s).\n");
    say("Which word was it?").await;
    assert!(model.requests().last().unwrap().mentions("heron"));

    assert_eq!(forge.prune("0s").await, "Removed 2 job(s).\n");
    assert_eq!(forge.rows(r#"SELECT FROM "ConversationStep""#).await, 0);
}

//! Limits on tokens: a job's, a tree's and a day's.

use serde_json::json;
use test_kit::eventually;
use test_kit::librechat::Run;

use crate::harness::*;

fn spender(forge: &Forge) {
    forge.chat.agent("Spender", async |run: Run| {
        run.usage(300, 100);
        run.hang().await;
    });
}

#[tokio::test]
async fn a_jobs_budget_counts_its_retries() {
    let forge = Forge::start().await;
    forge.chat.agent("Stubborn", async |run: Run| {
        run.say("No.");
        run.usage(300, 100);
    });

    let report = forge
        .run("Stubborn", json!({ "required_tools": "save", "max_retries": 10, "max_tokens": 1000 }))
        .await;
    assert_ended(&report, "failed", 2);
    assert_eq!(report["error"], "budget spent (max_tokens: 1000): 1200 tokens used");
    assert_eq!(forge.open_todos().await.len(), 1);
}

/// No job of this tree passes 1,000 tokens by itself, but together they do.
async fn tree_is_stopped(setup: Setup, terms: serde_json::Value, budget: &str) {
    let forge = setup.start().await;
    spender(&forge);
    forge.spawner("Parent", async |agent| {
        for _ in 0..3 {
            agent.spawn("Spender", json!({ "mode": "disconnect" })).await;
        }
    });

    let report = forge.run("Parent", terms).await;
    assert_ended(&report, "failed", 0);
    assert_has(text(&report["error"]), budget);
    for child in report["children"].as_array().unwrap() {
        assert_ended(&forge.ended(&id_of(child)).await, "aborted", 0);
    }
    let [todo] = forge.open_todos().await.try_into().unwrap();
    assert_eq!((&todo["jobId"], forge.chat.live_runs()), (&report["job_id"], 0));
}

#[tokio::test]
async fn a_jobs_budget_covers_all_below_it() {
    tree_is_stopped(Setup::new(), json!({ "max_tokens": 1000 }), "max_tokens: 1000").await;
}

#[tokio::test]
async fn every_tree_has_a_budget() {
    tree_is_stopped(
        Setup::new().set("FORGE_MAX_TREE_TOKENS", 1000),
        json!({}),
        "FORGE_MAX_TREE_TOKENS",
    )
    .await;
}

#[tokio::test]
async fn a_spent_day_stops_its_owners_job_and_refuses_the_next() {
    let forge = Setup::new()
        .set("FORGE_MAX_DAILY_TOKENS", 1000)
        .set("FORGE_USER_AGENTS", "*")
        .start()
        .await;
    spender(&forge);
    forge.chat.agent("Writer", async |run: Run| {
        run.say("Done.");
        run.usage(600, 100);
    });

    assert_ended(&forge.run("Writer", json!({})).await, "completed", 0);
    assert_has(text(&forge.run("Spender", json!({})).await["error"]), "FORGE_MAX_DAILY_TOKENS");
    assert_has(
        &refusal(&forge.mcp, "spawn_agent", request("Writer", json!({}))).await,
        "midnight UTC",
    );
    assert_ended(
        &forge.user("u1").call("spawn_agent", request("Writer", json!({}))).await.unwrap(),
        "completed",
        0,
    );
}

#[tokio::test]
async fn usage_that_is_not_reported_is_estimated_and_still_counts() {
    let forge = Forge::start().await;
    forge.chat.agent("Unmetered", async |run: Run| {
        run.say((0..2000).map(|word| format!("{word} ")).collect::<String>());
        run.hang().await;
    });

    let report = forge.run("Unmetered", json!({ "max_tokens": 1000 })).await;
    assert_ended(&report, "failed", 0);
    assert_eq!(
        (rules(&report), &report["usage"]["estimated"]),
        (vec!["budget_spent"], &json!(true))
    );
    eventually("the run is stopped", async || (forge.chat.live_runs() == 0).then_some(())).await;
}

//! What is particular to one orchestrator driving another.

use serde_json::json;
use test_kit::model::{Reply, ScriptedModel};
use test_kit::{eventually, free_port, run_sql};

use crate::contract::driver_of;
use crate::harness::{Api, Forge, KEY};

#[tokio::test]
async fn only_the_driving_side_raises_a_todo() {
    let remote = Forge::start().await;
    remote.chat.agent("Mute", async |_| {});
    let driver = driver_of(&remote, KEY).await;
    let api = Api::of(&driver);

    let job = api.ended(&api.spawn("Mute", json!({ "maxRetries": 0 })).await).await;
    assert!(job["runtime"] == "bot-api" && job["todoId"].is_string(), "{job:#}");
    assert_eq!(run_sql(&remote.database(), r#"SELECT FROM "TodoItem""#).await.unwrap(), 0);
}

#[tokio::test]
async fn overrides_reach_a_remote_bot_and_are_refused_for_an_agent_that_ignores_them() {
    let model = ScriptedModel::start(async |request| Reply::text(request.model)).await;
    let remote = Forge::start_with(|command| {
        command.env("OPENAI_BASE_URL", model.base_url()).env("FORGE_MODEL", "scripted")
    })
    .await;
    remote.chat.agent("Writer", async |run| run.say("Done."));
    let driver = driver_of(&remote, KEY).await;
    let run = async |bot| {
        let overrides = json!({ "modelOverride": "other", "temperature": 0.5 });
        let order =
            json!({ "botId": bot, "message": "Go", "mode": "sync", "overrides": overrides });
        Api::of(&driver).post("/orchestrator/run", order).await
    };

    assert_eq!(run("general/react").await.ok()["result"], "other");
    assert_eq!(model.requests()[0].body["temperature"], 0.5);
    assert_eq!(run("Writer").await.problem(400)["field"], "overrides");
}

#[tokio::test]
async fn a_remote_approval_is_answered_on_the_driving_side() {
    let remote = Forge::start().await;
    remote.chat.agent("Careful", async |run| {
        run.say(run.ask_approval("deploy", "{}", "deployed").await.to_string());
    });
    let driver = driver_of(&remote, KEY).await;
    let api = Api::of(&driver);
    let id = api.spawn("Careful", json!({})).await;
    eventually("the job waits", async || {
        api.get(&format!("/jobs/{id}")).await.ok()["approval"].is_object().then_some(())
    })
    .await;
    api.post(&format!("/jobs/{id}/message"), json!({ "approval": "approve" })).await.ok();
    assert_eq!(api.ended(&id).await["result"], "true");
}

#[tokio::test]
async fn a_wrong_key_is_named_and_not_repeated() {
    let remote = Forge::start().await;
    let driver = driver_of(&remote, "not-the-key").await;
    let warnings = Api::of(&driver).get("/agents").await.ok()["warnings"].to_string();
    assert!(warnings.contains("BOT_API_KEY"), "{warnings}");
    assert!(!(warnings + &driver.log()).contains("not-the-key"));
}

#[tokio::test]
async fn an_orchestrator_that_is_its_own_bot_api_runs_each_job_directly() {
    let port = free_port();
    let url = format!("http://127.0.0.1:{port}");
    let forge = Forge::start_with(|command| {
        command.port(port).env("BOT_API_URL", url).env("BOT_API_KEY", KEY)
    })
    .await;
    forge.chat.agent("Writer", async |run| run.say("Done."));

    let listing = forge.get("/agents").await.ok();
    assert_eq!(listing["agents"].as_array().unwrap().len(), 1, "{listing:#}");
    assert_eq!(forge.ended(&forge.spawn("Writer", json!({})).await).await["runtime"], "librechat");
    assert_eq!(forge.get("/agents").await.ok()["warnings"], json!([]));
}

#[tokio::test]
async fn a_job_is_passed_on_once_at_most() {
    let remote = Forge::start().await;
    remote.chat.agent("Writer", async |run| run.say("Done."));
    let driver = driver_of(&remote, KEY).await;
    let api = Api::of(&driver);

    assert_eq!(api.get("/agents").await.ok()["agents"][0]["runtime"], "bot-api");
    assert_eq!(api.get("/agents?direct=true").await.ok()["agents"], json!([]));
    let order = json!({ "botId": "Writer", "message": "Go", "direct": true });
    assert_eq!(api.post("/orchestrator/run", order).await.problem(400)["field"], "botId");
}

//! The tools at `/mcp/agents`.

use serde_json::json;
use test_kit::McpClient;
use test_kit::librechat::{Run, ScriptedLibreChat};

use crate::harness::*;

fn agents(forge: &Forge, user: &str) -> McpClient {
    let client = McpClient::new(forge.service.url("/mcp/agents")).bearer(KEY);
    client.header("x-forge-user", user).header("x-forge-wait", "80")
}

#[tokio::test]
async fn the_tool_list_is_pinned() {
    let forge = Forge::start().await;
    insta::assert_json_snapshot!(agents(&forge, "operator").list_tools().await.unwrap());
}

#[tokio::test]
async fn a_long_result_is_read_in_pages() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("é".repeat(8000) + "the end"));
    let mcp = agents(&forge, "operator");

    let order = json!({ "botId": "Writer", "message": TASK, "mode": "sync" });
    let job = mcp.call("spawnAgent", order).await.unwrap();
    assert_eq!((text(&job["status"]), text(&job["result"])), ("completed", &*"é".repeat(8000)));
    let rest =
        json!({ "jobId": job["jobId"], "offset": job["nextOffset"], "includeMessages": true });
    let rest = mcp.call("checkAgentJob", rest).await.unwrap();
    assert_eq!((text(&rest["result"]), text(&rest["messages"][0]["text"])), ("the end", TASK));
}

#[tokio::test]
async fn an_async_job_is_checked_and_aborted_and_can_be_the_operators() {
    let forge = Setup::new().set("FORGE_OPERATORS", "ada").start().await;
    forge.chat.agent("Slow", async |run: Run| run.hang().await);
    let mcp = agents(&forge, "ada");

    let order = json!({ "botId": "Slow", "message": TASK, "runAsForgeAgent": true });
    let job = json!({ "jobId": mcp.call("spawnAgent", order).await.unwrap()["jobId"] });
    let running = json!({ "jobId": job["jobId"], "includePartial": true });
    let running = mcp.call("checkAgentJob", running).await.unwrap();
    assert_eq!((text(&running["owner"]), text(&running["partialResult"])), ("operator", ""));
    mcp.call("abortAgent", job.clone()).await.unwrap();
    assert_eq!(forge.ended(text(&job["jobId"])).await["status"], "aborted");

    let order =
        json!({ "botId": "Slow", "message": TASK, "overrides": { "reasoningEffort": "high" } });
    assert_has(&refusal(&mcp, "spawnAgent", order).await, "cannot honour reasoningEffort");
}

#[tokio::test]
async fn a_parent_that_holds_the_only_slot_ends_its_turn_and_is_woken() {
    let forge = Setup::new().set("LIBRECHAT_MAX_CONCURRENT", 1).start().await;
    forge.chat.agent("Child", async |run: Run| run.say("forty-two"));
    let account = agents(&forge, ScriptedLibreChat::USER_ID);
    forge.chat.agent("Parent", move |run: Run| {
        let agent =
            Agent { mcp: account.header("x-forge-conversation", run.conversation_id()), run };
        async move {
            if agent.is_first_turn() {
                let order = json!({ "botId": "Child", "message": "Count.", "mode": "sync" });
                assert_eq!(agent.call("spawnAgent", order).await["endTurn"], true);
            }
            agent.run.say(agent.run.prompt());
        }
    });

    let parent = forge.run("Parent", json!({})).await;
    assert_ended(&parent, "completed", 0);
    assert_has(text(&parent["summary"]), "forty-two");
    assert_eq!(forge.runs().len(), 3);
}

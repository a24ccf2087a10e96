//! Who is calling, and what they may do.

use serde_json::json;
use test_kit::librechat::{Run, ScriptedLibreChat};
use test_kit::{McpClient, RefusalKind};

use crate::harness::*;

#[tokio::test]
async fn a_caller_with_no_name_can_list_the_tools_and_call_none() {
    let forge = Forge::start().await;
    let unnamed = McpClient::new(forge.service.url("/mcp")).bearer(KEY);
    let misspelt = ["", "{{LIBRECHAT_USER_ID}}", "{{LIBRECHAT_USERID}}", "${USER_ID}"]
        .map(|id| forge.user(id));
    for mcp in misspelt.iter().chain([&unnamed]) {
        assert_eq!(mcp.list_tools().await.unwrap().len(), 6);
        assert_has(&refusal(mcp, "list_jobs", json!({})).await, "X-Forge-User");
    }
    let keyless = forge.mcp.bearer("another-key").list_tools().await.unwrap_err();
    assert_eq!(keyless.kind, RefusalKind::Http(401));
}

#[tokio::test]
async fn on_loopback_with_no_key_only_an_absent_name_is_the_operator() {
    let forge = Setup::new().set("FORGE_API_KEY", "").start().await;
    let unnamed = McpClient::new(forge.service.url("/mcp"));
    assert_eq!(unnamed.call("list_jobs", json!({})).await.unwrap()["jobs"], json!([]));
    assert_has(
        &refusal(&unnamed.header("x-forge-user", ""), "list_jobs", json!({})).await,
        "X-Forge-User",
    );
}

#[tokio::test]
async fn users_spawn_only_what_the_operator_names_and_are_told_the_cure() {
    let forge = Setup::new()
        .set("FORGE_USER_AGENTS", "Open, Twin")
        .set("FORGE_OPERATORS", "x, boss")
        .start()
        .await;
    let [_, closed, twin, _] = ["Open", "Closed", "Twin", "Twin"]
        .map(|name| forge.chat.agent(name, async |run: Run| run.say("Done.")));
    let user = forge.user("u1");

    let listed = user.call("list_agents", json!({})).await.unwrap();
    assert_eq!((&listed["total"], &listed["agents"][0]["name"]), (&json!(1), &json!("Open")));
    assert_ended(
        &user.call("spawn_agent", request("Open", json!({}))).await.unwrap(),
        "completed",
        0,
    );

    for arguments in
        [request("Closed", json!({})), request("Open", json!({ "fallback_agents": "Closed" }))]
    {
        let cure =
            format!("adding {closed} to FORGE_USER_AGENTS, or your id u1 to FORGE_OPERATORS");
        assert_has(&refusal(&user, "spawn_agent", arguments).await, &cure);
    }
    assert_has(&refusal(&user, "spawn_agent", request(&twin, json!({}))).await, "may not spawn");
    assert_ended(
        &forge.user("boss").call("spawn_agent", request("Closed", json!({}))).await.unwrap(),
        "completed",
        0,
    );
}

#[tokio::test]
async fn a_user_reaches_only_their_own_jobs() {
    let forge = Setup::new().set("FORGE_USER_AGENTS", "*").start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("A secret."));
    let (owner, stranger) = (forge.user("u1"), forge.user("u2"));
    let arguments = request("Writer", json!({ "idempotency_key": "k" }));
    let report = owner.call("spawn_agent", arguments.clone()).await.unwrap();
    let conversation = json!({ "conversation_id": report["conversation_id"] });

    for tool in ["check_job", "abort_job", "message_job"] {
        let by_id = json!({ "job_id": report["job_id"], "message": "Hello." });
        assert_has(&refusal(&stranger, tool, by_id).await, "You have no job");
    }
    assert_has(&refusal(&stranger, "check_job", conversation.clone()).await, "You have no job");
    assert_has(
        &refusal(&stranger, "spawn_agent", request("Writer", conversation)).await,
        "No job of yours",
    );
    assert_eq!(stranger.call("list_jobs", json!({})).await.unwrap()["jobs"], json!([]));
    assert_ne!(id_of(&stranger.call("spawn_agent", arguments).await.unwrap()), id_of(&report));
    assert_eq!(forge.check(&id_of(&report)).await, report);
}

#[tokio::test]
async fn a_job_has_its_owners_rights_and_the_service_account_has_none_of_its_own() {
    let setup = Setup::new()
        .set("FORGE_USER_AGENTS", "Parent")
        .set("FORGE_OPERATORS", ScriptedLibreChat::USER_ID);
    let forge = setup.start().await;
    forge.chat.agent("Closed", async |run: Run| run.say("Done."));
    forge.spawner("Parent", async |agent| {
        let reply = agent.spawn("Closed", json!({})).await;
        agent.run.say(reply.to_string());
    });

    let as_user = forge.user("u1").call("spawn_agent", request("Parent", json!({}))).await.unwrap();
    assert_has(text(&as_user["summary"]), "You may not spawn Closed");
    assert_has(text(&forge.run("Parent", json!({})).await["summary"]), r#""status":"completed""#);

    let account = forge.user(ScriptedLibreChat::USER_ID);
    assert_has(&refusal(&account, "list_jobs", json!({})).await, "X-Forge-Conversation");
    let ended_job = account.header("x-forge-conversation", text(&as_user["conversation_id"]));
    assert_has(&refusal(&ended_job, "list_jobs", json!({})).await, "no job is running");
}

#[tokio::test]
async fn no_secret_reaches_the_log_or_the_help() {
    let forge = Setup::new().set("RUST_LOG", "debug").start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));
    forge.run("Writer", json!({})).await;

    let help = std::process::Command::new(env!("CARGO_BIN_EXE_forge-spawn-mcp"))
        .arg("--help")
        .envs(forge.chat.env())
        .envs([("FORGE_API_KEY", KEY), ("FORGE_DB_URL", &forge.database)])
        .output()
        .unwrap();
    let help = String::from_utf8(help.stdout).unwrap();
    assert_has(&help, "LIBRECHAT_PASSWORD");
    for secret in [KEY, ScriptedLibreChat::PASSWORD, &forge.database] {
        assert!(!help.contains(secret) && !forge.service.log().contains(secret), "{secret} leaked");
    }
}

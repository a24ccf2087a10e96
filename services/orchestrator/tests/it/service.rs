//! What holds for the service as a whole.

use serde_json::json;
use test_kit::http_client;

use crate::harness::{Api, Forge, send};

#[tokio::test]
async fn serve_is_the_default_command_and_stops_cleanly() {
    let mut forge = Forge::start().await;
    let id = forge.chat.agent("Writer", async |run| run.say("Done."));
    let named = forge.command.clone().arg("serve").start().await.unwrap();

    assert_eq!(Api::of(&named).get("/agents").await.ok()["agents"][0]["id"], id);
    assert_eq!(forge.as_user("ada").get("/agents").await.ok()["agents"], json!([]));
    let help = forge.cli(&["--help"]).await;
    assert!(help.code == 0 && help.stdout.contains("serve") && help.stderr.is_empty(), "{help:?}");
    assert!(forge.service.terminate().await.success());
}

#[tokio::test]
async fn every_refusal_is_a_problem_and_only_the_document_needs_no_key() {
    let forge = Forge::start().await;
    let keyless = async |path| send(http_client().get(forge.service.url(path))).await;

    keyless("/agents").await.problem(401);
    forge.get("/nowhere").await.problem(404);
    forge.post("/agents", json!({})).await.problem(405);
    let document = keyless("/openapi.json").await.ok();
    assert_eq!(document["paths"]["/agents"]["get"]["operationId"], "listAgents");
}

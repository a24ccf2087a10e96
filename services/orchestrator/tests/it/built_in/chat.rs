//! Chat over HTTP and in the terminal: hand-offs, and gates.

use bot_engine::tools::ROUTING_TABLE;
use serde_json::{Value, json};
use test_kit::model::Reply;
use tokio_util::sync::CancellationToken;

use super::rig::{Folder, PHASES, Rig, assert_has, assert_refused, column, text};
use crate::harness::Api;

const BOTS: &[(&str, &str)] = &[
    ("chat", "tools: switchAgent"),
    ("runner", "tools: advance_phase, updateTodoItem"),
    ("secret", ""),
];
const ALLOWED: (&str, &str) = ("FORGE_USER_AGENTS", "forge/chat,forge/runner");

fn switch(handle: &str) -> String {
    json!([["switchAgent", { "botGroup": "forge", "botHandle": handle }]]).to_string()
}

async fn say(api: &Api, after: &Value, message: &str) -> Value {
    let body = json!({ "conversationId": after["conversationId"], "message": message });
    api.await_job(&api.post("/chat", body).await.ok()).await
}

#[tokio::test]
async fn a_conversation_goes_on_under_its_user_with_the_bot_that_it_was_handed_to() {
    let rig = Rig::new(BOTS, &[ALLOWED]).await;
    let ann = rig.as_user("ann");
    let first = say(&ann, &Value::Null, &switch("secret")).await;
    assert_has(text(&first["result"]), "adding forge/secret to FORGE_USER_AGENTS");
    assert_eq!(say(&ann, &first, "Hi.").await["result"], "You are chat. Hi.");
    say(&ann, &first, &switch("runner")).await;
    let last = say(&rig, &first, "And now?").await;
    assert_eq!([&last["result"], &last["owner"]], ["You are runner. And now?", "ann"]);
    assert!(rig.model.requests().pop().unwrap().mentions("You are chat. Hi."));

    let path = format!("/chat/{}?limit=3", text(&first["jobId"]));
    let chat = ann.get(&path).await.ok();
    assert_eq!(chat["botId"], "forge/runner");
    assert_eq!(column(&chat["turns"], "message"), ["Hi.", &switch("runner"), "And now?"]);
    let bob = rig.as_user("bob");
    bob.get(&path).await.problem(404);
    bob.post("/chat", json!({ "conversationId": first["conversationId"], "message": "Hi." }))
        .await
        .problem(404);
}

#[tokio::test]
async fn a_message_during_a_turn_joins_that_turn() {
    let gate = CancellationToken::new();
    let replies = [Reply::text("Red.").and_wait_for(&gate), Reply::text("Blue.")];
    let rig = Rig::replying(&[], replies).await;
    let first = rig.post("/chat", json!({ "message": "Name a colour." })).await.ok();
    assert_eq!(first["botId"], "general/react");
    rig.model.wait_for_requests(1).await;
    let more = json!({ "conversationId": first["conversationId"], "message": "Not red." });
    assert_eq!(rig.post("/chat", more).await.ok()["jobId"], first["jobId"]);
    gate.cancel();
    assert_eq!(rig.await_job(&first).await["result"], "Blue.");
}

#[tokio::test]
async fn the_terminal_shows_a_gate_and_only_the_persons_command_opens_it() {
    let repo = Folder::with(BOTS);
    repo.write(ROUTING_TABLE, PHASES);
    repo.write("Sales/Projects/Apollo/Phase.md", "Phase: Draft\n");
    let rig = Rig::of_puppets(repo, &[ALLOWED]).await;
    let advance = ("advance_phase", json!({ "project": "Apollo", "to": "Done" }));
    let advancing = json!([advance]);

    let lines = format!("{}\n{advancing}\nYes, I approve.\n{advancing}\n", switch("runner"));
    let asked = rig.type_in_chat(&[], &lines).await;
    assert_has(&asked.stderr, "hand-off: forge/chat to forge/runner");
    assert_has(&asked.stderr, "[gate 1] Sales/Apollo waits for you in Draft.");
    assert_has(&asked.stdout, "forge/runner> You are runner. Yes, I approve.");
    let gate = rig.get("/chat/gates").await.ok()["gates"][0]["id"].take();
    let by_the_bot = ("updateTodoItem", json!({ "id": gate, "status": "done" }));
    let [answered, moved] = rig.have_call("forge/runner", [by_the_bot, advance]).await;
    assert_refused(&answered, "Only a person");
    assert_refused(&moved, "human gate");
    let (ann, path) = (rig.as_user("ann"), format!("/chat/gates/{}", text(&gate)));
    assert_eq!(ann.get("/chat/gates").await.ok()["gates"], json!([]));
    ann.post(&path, json!({ "action": "approve" })).await.problem(404);

    let conversation = asked.stderr.split_whitespace().last().unwrap();
    let lines = format!("/reject Too thin.\n{advancing}\n");
    let rejected = rig.type_in_chat(&["--conversation", conversation], &lines).await;
    assert_has(&rejected.stdout, "I have rejected Draft of Sales/Apollo");
    assert_eq!(rig.repo.read("Sales/Projects/Apollo/Phase.md").unwrap(), "Phase: Draft\n");
    rig.post(&path, json!({ "action": "approve" })).await.problem(409);

    let lines = format!("/approve\r\n{advancing}");
    let approved = rig.type_in_chat(&["--conversation", conversation], &lines).await;
    assert_eq!(approved.code, 0, "{approved:?}");
    assert_eq!(rig.repo.read("Sales/Projects/Apollo/Phase.md").unwrap(), "Phase: Done\n");
}

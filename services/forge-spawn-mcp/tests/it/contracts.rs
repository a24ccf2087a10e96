//! Result schemas and fallback agents.

use serde_json::json;
use test_kit::librechat::Run;

use crate::harness::*;

#[tokio::test]
async fn an_answer_that_misses_its_schema_is_repaired_and_then_parsed() {
    let forge = Forge::start().await;
    forge.chat.agent("Counter", async |run: Run| match run.earlier_runs() {
        0 => run.say(r#"{"count": "three"}"#),
        _ => run.say("Here it is:\n```json\n{\"count\": 3}\n```"),
    });

    let schema = json!({ "type": "object", "properties": { "count": { "type": "integer" } }, "required": ["count"] });
    let report = forge.run("Counter", json!({ "result_schema": schema })).await;

    assert_ended(&report, "completed", 1);
    assert_eq!(report["result"], json!({ "count": 3 }));
    let [first, second] = forge.runs().try_into().unwrap();
    assert_has(&first.prompt, &schema.to_string());
    assert_eq!(first.conversation_id, second.conversation_id);
    assert_has(&second.prompt, r#"at $/count: "three" is not of type "integer""#);
}

#[tokio::test]
async fn a_schema_that_is_invalid_or_refers_outside_itself_is_refused() {
    let forge = Forge::start().await;
    forge.chat.agent("Counter", async |_: Run| {});
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    listener.set_nonblocking(true).unwrap();
    let link = format!("http://{}/schema.json", listener.local_addr().unwrap());
    let file = format!("file://{}/../../crates/jobs-store/sqlx.toml", env!("CARGO_MANIFEST_DIR"));

    for schema in [json!({ "type": "nonsense" }), json!({ "$ref": link }), json!({ "$ref": file })]
    {
        let arguments = request("Counter", json!({ "result_schema": schema }));
        assert_has(
            &refusal(&forge.mcp, "spawn_agent", arguments).await,
            "result schema is not valid",
        );
    }
    assert!(listener.accept().is_err());
    assert!(forge.runs().is_empty());
}

#[tokio::test]
async fn fresh_attempts_and_hopeless_errors_move_down_the_fallbacks() {
    let forge = Forge::start().await;
    forge.chat.agent("Master", async |run: Run| run.fail("500 internal error"));
    forge.chat.agent("Broke", async |run: Run| run.fail("429 You exceeded your current quota"));
    let clone = forge.chat.agent("Clone", async |run: Run| run.say("Done."));

    let report = forge.run("Master", json!({ "fallback_agents": ["Broke", "Clone"] })).await;

    assert_ended(&report, "completed", 1);
    assert_eq!(rules(&report), ["error", "permanent_error"]);
    assert_eq!(report["agent_id"], clone);
    assert_has(&forge.runs()[2].prompt, TASK);
}

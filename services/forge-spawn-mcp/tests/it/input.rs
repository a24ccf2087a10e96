//! Arguments as models send them, and text that is hard to store.

use serde_json::{Value, json};
use test_kit::librechat::{HALF_SURROGATE, Run};

use crate::harness::*;

#[tokio::test]
async fn bad_arguments_say_what_to_send_and_start_nothing() {
    let forge = Forge::start().await;
    let [writer, twin, _] =
        ["Writer", "Twin", "Twin"].map(|name| forge.chat.agent(name, async |_: Run| {}));

    let cases = [
        (json!({ "agent_id": "Wrter" }), format!("Nearest: {writer} (Writer)")),
        (json!({ "agent_id": "Twin" }), twin),
        (json!({ "agent_id": null }), "agent_id".into()),
        (json!({ "task_prompt": " \n" }), "The task is empty".into()),
        (json!({ "task_prompt": "x".repeat(3 << 20) }), "the limit is 2097152".into()),
        (json!({ "mode": "sideways" }), "disconnect".into()),
        (json!({ "max_duration_seconds": 0 }), "max_duration_seconds".into()),
        (json!({ "max_duration_seconds": 1e18 }), "604800".into()),
        (json!({ "max_retries": -1 }), "max_retries".into()),
        (json!({ "required_tools": "save and publish" }), "item of its own".into()),
        (json!({ "conversation_id": "yesterday's" }), "\"new\"".into()),
        (json!({ "title": "x".repeat(501) }), "500 bytes".into()),
    ];
    for (extra, cure) in cases {
        assert_has(&refusal(&forge.mcp, "spawn_agent", request("Writer", extra)).await, &cure);
    }
    assert_has(&refusal(&forge.mcp, "check_job", json!({})).await, "job_id");
    assert_has(&refusal(&forge.mcp, "check_job", json!({ "job_id": "agt_\0" })).await, "no job");
    assert_has(&refusal(&forge.mcp, "list_jobs", json!({ "cursor": "2" })).await, "cursor");
    assert_eq!(forge.mcp.call("list_jobs", json!({})).await.unwrap()["jobs"], json!([]));
    assert!(forge.runs().is_empty());
}

#[tokio::test]
async fn arguments_work_as_models_send_them() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run: Run| {
        run.use_tool("save", "{}", "saved");
        run.say("1");
    });
    let loose = json!({
        "mode": "Monitor", "max_duration_seconds": "300", "max_retries": 2.0, "required_tools": "save",
        "conversation_id": null, "project": "", "result_schema": r#"{"type": "integer"}"#, "colour": "blue",
    });
    let report = forge.mcp.call("spawn_agent", request(" writer ", loose)).await.unwrap();
    assert_ended(&report, "completed", 0);
    assert_eq!(report["result"], 1);
}

#[tokio::test]
async fn nuls_and_half_surrogates_never_stop_a_job_and_emoji_survive() {
    let forge = Forge::start().await;
    forge.chat.agent("Odd", async |run: Run| {
        run.use_tool("read\0", "{\"a\":\"\\u0000\"}", format!("\0{HALF_SURROGATE}"));
        run.say(format!(
            "{} \0{HALF_SURROGATE} 👩‍🚀",
            run.prompt().chars().take(5).collect::<String>()
        ));
    });

    let arguments = r#"{"agent_id":"Odd","task_prompt":"a\u0000\ud83d 🙂","title":"\u0000","idempotency_key":"\u0000",
        "required_tools":["never\u0000"],"max_retries":0,"mode":"disconnect"}"#;
    let call = format!(
        r#"{{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{{"name":"spawn_agent","arguments":{arguments}}}}}"#
    );
    assert_has(&forge.mcp.post(call).await.unwrap().text().await.unwrap(), "started");

    let listed = forge.mcp.call("list_jobs", json!({})).await.unwrap();
    let report = forge.ended(&id_of(&listed["jobs"][0])).await;
    assert_ended(&report, "failed", 0);
    assert_eq!(report["summary"], "a\u{FFFD}\u{FFFD} 🙂 \u{FFFD}\u{FFFD} 👩‍🚀");
    assert_eq!(forge.open_todos().await.len(), 1);
}

#[tokio::test]
async fn a_five_megabyte_answer_is_stored_whole_and_read_in_pages() {
    let forge = Forge::start().await;
    let answer = || (0..400_000).map(|line| format!("é🙂 {line}\n")).collect::<String>();
    forge.chat.agent("Verbose", move |run: Run| async move { run.say(answer()) });
    let expected: Vec<char> = answer().chars().collect();

    let report = forge.run("Verbose", json!({ "task_prompt": "x".repeat(1 << 20) })).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(report["next_offset"], 8000);
    for offset in [0, 8000, 2_000_001, expected.len() - 10, expected.len() + 10] {
        let page = forge
            .mcp
            .call("check_job", json!({ "job_id": report["job_id"], "offset": offset }))
            .await
            .unwrap();
        assert_eq!(page["summary"], expected.iter().skip(offset).take(8000).collect::<String>());
        assert_eq!(page["next_offset"] == Value::Null, offset + 8000 >= expected.len());
    }
}

#[tokio::test]
async fn a_damaged_cursor_gives_a_page_or_is_named() {
    let forge = Forge::start().await;
    let samples = ["1799072232272000.agt_ytui8oo1rikzjizvk6ozplsj", "253402207200000000.a", "0."];
    for cursor in test_kit::fuzz::cases(&samples, 200) {
        if let Err(refusal) = forge.mcp.call("list_jobs", json!({ "cursor": *cursor })).await {
            assert_has(&refusal.text, "not a cursor");
        }
    }
}

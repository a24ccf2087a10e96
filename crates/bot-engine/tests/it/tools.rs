//! What a bot can and cannot call.

use serde_json::json;
use test_kit::model::Reply;

use crate::rig::{Rig, note};

#[tokio::test]
async fn a_bot_reaches_only_the_tools_that_it_lists() {
    let calls = note("a")
        .and_call("switchAgent", json!({ "botId": "general/react" }))
        .and_call("loadTool", json!({ "name": "note" }))
        .and_call("maps__route", "{}");
    let rig = Rig::new(
        &[("a", "tools: maps__*"), ("b", "")],
        [calls, Reply::text("."), note("b"), Reply::text(".")],
    )
    .await;
    rig.run("a", "Go.").await;
    rig.run("b", "Go.").await;

    let sent = rig.model.requests();
    assert_eq!(sent[0].tools, ["maps__route", "maps__weather"]);
    let refusal = |name| {
        format!("Error: You have no tool named `{name}`. Your tools: maps__route, maps__weather.")
    };
    assert_eq!(
        sent[1].tool_results(),
        [&refusal("note"), &refusal("switchAgent"), &refusal("loadTool"), "north"]
    );
    assert_eq!((sent[2].body.get("tools"), rig.notes().len()), (None, 0));
}

#[tokio::test]
async fn a_bad_call_is_an_error_that_the_model_can_read() {
    let calls = Reply::call("note", "{}")
        .and_call("note", "{text: 1}")
        .and_call("note", r#"{"text":"cut"}"#);
    let rig =
        Rig::new(&[("a", "tools: note")], [calls.out_of_tokens(), Reply::text("Sorry.")]).await;
    let (_, outcome) = rig.run("a", "Go.").await;

    let sent = &rig.model.requests()[1];
    for (result, words) in
        sent.tool_results().iter().zip(["`text`", "You sent: {text: 1}", "output limit"])
    {
        assert!(result.starts_with("Error:") && result.contains(words), "{result}");
    }
    assert!(sent.messages[2].calls.iter().all(|call| call.arguments == "{}"));
    assert_eq!((outcome.work.tool_calls.len(), rig.notes().len()), (3, 0));
}

#[tokio::test]
async fn deferred_tools_are_found_and_loaded_within_the_list_and_stay_loaded() {
    let load = |name| json!({ "name": name });
    let replies = [
        Reply::call("maps__weather", "{}")
            .and_call("toolSearch", json!({ "query": "rain note" }))
            .and_call("loadTool", load("note"))
            .and_call("loadTool", load("maps__weather")),
        Reply::text("Loaded."),
        Reply::call("maps__weather", "{}"),
        Reply::text("Dry."),
    ];
    let rig = Rig::new(&[("a", "deferred_tools: [maps__*]")], replies).await;
    let (first, _) = rig.run("a", "Go.").await;
    rig.run_as(&Rig::following(&first), "a", "Again.").await;

    let sent = rig.model.requests();
    assert_eq!(sent[0].tools, ["toolSearch", "loadTool"]);
    assert_eq!(
        sent[1].tool_results(),
        [
            "Error: Load `maps__weather` with loadTool first.",
            r#"{"tools":[{"name":"maps__weather","description":"Tells of rain."}],"more":0}"#,
            "Error: You have no tool named `note`. Try toolSearch.",
            r#"{"loaded":"maps__weather"}"#,
        ]
    );
    assert_eq!(sent[2].tools, ["toolSearch", "loadTool", "maps__weather"]);
    assert_eq!(sent[3].tool_results(), ["dry"]);
}

#[tokio::test]
async fn a_bot_in_the_text_format_leaves_the_same_trace() {
    let replies = [
        "Thought: I should.\nAction: note\nAction Input: {\"text\": \"a\"}",
        "Final Answer: Done.",
    ];
    let rig = Rig::new(&[("a", "tools: note\ntool_format: text")], replies.map(Reply::text)).await;
    let work = rig.run("a", "Go.").await.1.work;
    assert_eq!((&*work.answer, &*work.tool_calls[0].name, rig.notes().len()), ("Done.", "note", 1));
    assert!(rig.model.requests().iter().all(|request| request.tools.is_empty()));
}

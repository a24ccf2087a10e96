//! The tools, when nothing goes wrong.

use futures::future::join_all;
use serde_json::{Value, json};
use test_kit::librechat::{Run, RunEnd};

use crate::harness::*;

#[tokio::test]
async fn the_tools_are_listed_with_flat_schemas() {
    let forge = Forge::start().await;
    insta::assert_json_snapshot!("tools", forge.mcp.list_tools().await.unwrap());
}

#[tokio::test]
async fn monitor_mode_answers_with_the_result() {
    let forge = Forge::start().await;
    let agent = forge.chat.agent("Writer", async |run: Run| {
        run.use_tool("save_mcp_files", json!({ "path": "a.md" }), "saved");
        run.say("The report.");
        run.usage(100, 20);
    });

    let arguments = json!({ "mode": "monitor", "required_tools": ["save"], "title": "Report" });
    let report = forge.mcp.call("spawn_agent", request("writer", arguments)).await.unwrap();

    assert_ended(&report, "completed", 0);
    assert!(id_of(&report).starts_with("agt_"));
    assert_eq!(report["summary"], "The report.");
    assert_eq!(report["agent_id"], agent);
    assert_eq!(report["tools_called"], json!(["save_mcp_files"]));
    assert_eq!(report["usage"]["total_tokens"], 120);
    assert_eq!(report["usage"]["estimated"], false);
    assert_eq!(report["stream_id"], report["conversation_id"]);
    assert_eq!(forge.runs()[0].prompt, TASK);
    assert_eq!(forge.chat.record().titles[text(&report["conversation_id"])], "Report");

    let arguments =
        json!({ "conversation_id": report["conversation_id"], "include_messages": true });
    let messages = &forge.mcp.call("check_job", arguments).await.unwrap()["messages"];
    let said: Vec<_> = messages
        .as_array()
        .unwrap()
        .iter()
        .map(|it| (text(&it["role"]), text(&it["text"])))
        .collect();
    assert_eq!(said, [("user", TASK), ("tool", "saved"), ("assistant", "The report.")]);
}

#[tokio::test]
async fn disconnect_mode_answers_at_once_and_still_records_the_outcome() {
    let forge = Forge::start().await;
    let latch = forge.held_agent("Slow", "Done.");

    let started = forge
        .mcp
        .call("spawn_agent", request("Slow", json!({ "mode": "disconnect" })))
        .await
        .unwrap();
    assert_eq!(started["status"], "started");
    assert_eq!(forge.check(&id_of(&started)).await["status"], "running");

    latch.cancel();
    assert_eq!(forge.ended(&id_of(&started)).await["summary"], "Done.");
}

#[tokio::test]
async fn a_wait_that_runs_out_or_is_dropped_leaves_the_job_running() {
    let forge = Forge::start().await;
    let latch = forge.held_agent("Slow", "Done.");

    let impatient = forge.mcp.header("x-forge-wait", "1");
    let report = impatient.call("spawn_agent", request("Slow", json!({}))).await.unwrap();
    assert_eq!(report["status"], "running");
    assert_has(text(&report["next"]), "Check it again");

    tokio::select! {
        _ = forge.mcp.call("spawn_agent", request("Slow", json!({}))) => panic!("the job ended"),
        () = forge.until_watched(2) => {}
    }
    latch.cancel();
    let listed = forge.mcp.call("list_jobs", json!({})).await.unwrap();
    assert_eq!(listed["jobs"].as_array().unwrap().len(), 2);
    for job in listed["jobs"].as_array().unwrap() {
        assert_ended(&forge.ended(&id_of(job)).await, "completed", 0);
    }
}

#[tokio::test]
async fn steps_are_stored_while_the_run_goes_on() {
    let forge = Forge::start().await;
    forge.chat.agent("Busy", async |run: Run| {
        run.use_tool("first", "{}", "ok");
        run.usage(7, 3);
        run.call_tool("second", "{}", std::future::pending()).await;
    });

    let job = forge.spawn("Busy", json!({})).await;
    let report = forge.until(&job, "tools_called", json!(["first", "second"])).await;
    assert_eq!(report["activity"], "in_tool");
    assert_eq!(report["usage"]["total_tokens"], 10);
}

#[tokio::test]
async fn an_abort_from_another_replica_stops_the_run_for_good() {
    let forge = Forge::start().await;
    forge.held_agent("Slow", "");
    let job = forge.spawn("Slow", json!({})).await;
    forge.until_watched(1).await;

    let other = forge.replica().await;
    client(&other)
        .call("abort_job", json!({ "job_id": job, "reason": "not needed" }))
        .await
        .unwrap();

    let report = forge.ended(&job).await;
    assert_ended(&report, "aborted", 0);
    assert_eq!(report["error"], "aborted by operator: not needed");
    assert_eq!(
        forge.runs().iter().map(|run| run.end.clone()).collect::<Vec<_>>(),
        [Some(RunEnd::Aborted)]
    );
    assert_eq!(forge.mcp.call("abort_job", json!({ "job_id": job })).await.unwrap(), report);
    assert!(forge.open_todos().await.is_empty());
}

#[tokio::test]
async fn a_conversation_goes_on_from_its_last_answer_unless_it_is_busy() {
    let forge = Forge::start().await;
    forge
        .chat
        .agent("Counter", async |run: Run| run.say(format!("{} before", run.history().len())));
    forge.held_agent("Slow", "");

    let first = forge.run("Counter", json!({ "conversation_id": "New" })).await;
    let same = json!({ "conversation_id": first["conversation_id"] });
    assert_eq!(forge.run("Counter", same.clone()).await["summary"], "2 before");
    assert_eq!(forge.run("Counter", same.clone()).await["summary"], "4 before");

    let busy = forge.spawn("Slow", same.clone()).await;
    assert_eq!(id_of(&forge.mcp.call("check_job", same.clone()).await.unwrap()), busy);
    assert_has(&refusal(&forge.mcp, "spawn_agent", request("Counter", same)).await, "busy");
}

#[tokio::test]
async fn one_idempotency_key_is_one_job_however_many_calls_race() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));
    let other = forge.replica().await;
    let clients = [forge.mcp.clone(), client(&other)];

    let arguments = request("Writer", json!({ "idempotency_key": "k" }));
    let calls =
        clients.iter().cycle().take(20).map(|mcp| mcp.call("spawn_agent", arguments.clone()));
    let reports: Vec<_> = join_all(calls).await.into_iter().map(Result::unwrap).collect();

    assert!(reports.iter().all(|report| *report == reports[0] && report["status"] == "completed"));
    assert_eq!(forge.runs().len(), 1);
    let different =
        request("Writer", json!({ "idempotency_key": "k", "task_prompt": "Another task." }));
    assert_has(&refusal(&forge.mcp, "spawn_agent", different).await, "different request");
}

#[tokio::test]
async fn jobs_are_listed_newest_first_in_pages() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));
    let mut expected = Vec::new();
    for _ in 0..5 {
        expected.insert(0, id_of(&forge.run("Writer", json!({ "project": "Atlas" })).await));
    }
    forge.run("Writer", json!({})).await;

    let (mut listed, mut cursor) = (Vec::new(), Value::Null);
    for _ in 0..3 {
        let filter =
            json!({ "project": "Atlas", "status": "completed", "limit": 2, "cursor": cursor });
        let page = forge.mcp.call("list_jobs", filter).await.unwrap();
        listed.extend(page["jobs"].as_array().unwrap().iter().map(id_of));
        cursor = page["next_cursor"].clone();
    }
    assert_eq!((listed, cursor), (expected, Value::Null));
}

#[tokio::test]
async fn agents_are_listed_by_name_in_pages() {
    let forge = Forge::start().await;
    for number in (0..120).rev() {
        forge.chat.agent(&format!("Agent {number:03}"), async |_: Run| {});
    }
    let page = forge.mcp.call("list_agents", json!({ "offset": 50 })).await.unwrap();
    assert_eq!((&page["total"], &page["next_offset"]), (&json!(120), &json!(100)));
    assert_eq!(page["agents"][0]["name"], "Agent 050");
    assert_eq!(
        forge.mcp.call("list_agents", json!({ "query": "nt 11" })).await.unwrap()["total"],
        10
    );
}

#[tokio::test]
async fn a_waiter_is_told_just_what_a_later_check_reads() {
    let forge = Forge::start().await;
    forge.chat.agent("Talker", async |run: Run| {
        match run.prompt().lines().next().unwrap().parse() {
            Ok(chars) => run.say(json!({ "a": "é".repeat(chars) }).to_string()),
            Err(_) => run.fail("401 Incorrect API key provided"),
        }
    });
    for task in ["1", "7991", "7992", "7993", "16376", "16377", "70000", "Fail"] {
        let terms = json!({ "task_prompt": task, "result_schema": { "type": "object" } });
        let mut told = forge.mcp.call("spawn_agent", request("Talker", terms)).await.unwrap();
        let mut read = forge.check(&id_of(&told)).await;
        assert_eq!(told["status"], if task == "Fail" { "failed" } else { "completed" });
        // A link holds the time at which it was signed.
        (told["link"], read["link"]) = (Value::Null, Value::Null);
        assert!(told == read, "{task}");
    }
}

#[tokio::test]
async fn the_pages_of_a_long_answer_join_up_across_its_stored_parts() {
    let forge = Forge::start().await;
    let answer = || (0..30_000).map(|number| format!("{number}é😀\0")).collect::<String>();
    forge.chat.agent("Talker", move |run: Run| async move { run.say(answer()) });

    let mut page = forge.run("Talker", json!({})).await;
    let mut read = text(&page["summary"]).to_owned();
    while !page["next_offset"].is_null() {
        let next = json!({ "job_id": page["job_id"], "offset": page["next_offset"] });
        page = forge.mcp.call("check_job", next).await.unwrap();
        read += text(&page["summary"]);
    }
    assert!(read == answer().replace('\0', "\u{fffd}"));
    let parts = forge.sql(r#"SELECT "offset" FROM "JobResultPart""#).await;
    assert_eq!(parts.len(), 3);

    let beyond = json!({ "job_id": page["job_id"], "offset": u32::MAX });
    assert_eq!(forge.mcp.call("check_job", beyond).await.unwrap()["summary"], "");
}

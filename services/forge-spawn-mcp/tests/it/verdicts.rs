//! The monitor's table, row by row.

use std::time::Duration;

use serde_json::json;
use test_kit::librechat::{Run, RunEnd, Version};
use tokio::time::sleep;

use crate::harness::*;

#[tokio::test]
async fn a_stall_is_aborted_and_started_fresh_with_a_brief() {
    for version in [Version::V087, Version::V088] {
        let forge = Setup::new().version(version).start().await;
        forge.chat.agent("Staller", async |run: Run| {
            if run.earlier_runs() == 0 {
                run.use_tool("save_mcp_files", json!({ "path": "a.md" }), "saved");
                run.hang().await;
            }
            run.say("Done.");
        });

        let terms = json!({ "max_duration_seconds": 2, "required_tools": "save", "department": "Ops", "project": "Atlas" });
        let report = forge.run("Staller", terms).await;

        assert_ended(&report, "completed", 1);
        let stall = &report["interventions"][0];
        assert_eq!((&stall["rule"], &stall["action"]), (&json!("stall"), &json!("start_fresh")));
        assert_eq!(stall["threshold"], "max_duration_seconds: 2");
        assert_has(text(&stall["seen"]), "no progress for");

        let [first, second] = forge.runs().try_into().unwrap();
        assert_eq!(first.end, Some(RunEnd::Aborted));
        assert!(first.ended_at.unwrap() <= second.started_at);
        assert_ne!(first.conversation_id, second.conversation_id);
        assert!(second.prompt.starts_with("Previous attempt stalled. Resume from: "));
        for part in
            [TASK, &id_of(&report), "save_mcp_files({\"path\":\"a.md\"})", "Ops/Projects/Atlas"]
        {
            assert_has(&second.prompt, part);
        }
        let by_old_conversation = json!({ "conversation_id": first.conversation_id });
        assert_eq!(forge.mcp.call("check_job", by_old_conversation).await.unwrap(), report);
    }
}

#[tokio::test]
async fn reasoning_and_an_open_tool_are_not_stalls() {
    let forge = Forge::start().await;
    forge.chat.agent("Thinker", async |run: Run| {
        for step in 0..40 {
            run.think(format!("step {step}"));
            sleep(Duration::from_millis(100)).await;
        }
        let build = async {
            sleep(Duration::from_secs(4)).await;
            "built".to_owned()
        };
        run.call_tool("build", "{}", build).await;
        run.say("Done.");
    });
    assert_ended(&forge.run("Thinker", json!({ "max_duration_seconds": 2 })).await, "completed", 0);
}

#[tokio::test]
async fn a_tool_that_never_returns_is_reported_as_of_unknown_outcome() {
    let forge = Forge::start().await;
    forge.chat.agent("Deployer", async |run: Run| {
        if run.earlier_runs() == 0 {
            run.call_tool("deploy", "{}", std::future::pending()).await;
        }
        run.say("Done.");
    });

    let report = forge.run("Deployer", json!({ "tool_timeout_seconds": 1 })).await;
    assert_ended(&report, "completed", 1);
    assert_eq!(rules(&report), ["tool_timeout"]);
    assert_has(
        &forge.runs()[1].prompt,
        "outcome is unknown; check before you repeat them:\n- deploy",
    );
}

#[tokio::test]
async fn a_disconnected_job_keeps_its_deadline_and_is_not_retried() {
    let forge = Forge::start().await;
    forge.held_agent("Slow", "");

    let report = forge.run("Slow", json!({ "timeout_seconds": 1, "max_retries": null })).await;
    assert_ended(&report, "failed", 0);
    assert_eq!(rules(&report), ["deadline", "retries_spent"]);
    assert_eq!((forge.runs().len(), forge.chat.live_runs()), (1, 0));
}

#[tokio::test]
async fn a_skipped_or_failed_tool_is_asked_for_in_the_same_conversation() {
    let forge = Forge::start().await;
    forge.chat.agent("Forgetful", async |run: Run| {
        match run.earlier_runs() {
            0 => run.use_tool("save_draft_mcp_files", "{}", "saved"),
            1 => run.use_tool("save_mcp_files", "{}", "Error: disk full"),
            _ => run.use_tool("save_mcp_files", "{}", "saved"),
        }
        run.say(format!("Done after {} messages.", run.history().len()));
    });

    let report = forge.run("Forgetful", json!({ "required_tools": ["save"] })).await;
    assert_ended(&report, "completed", 2);
    assert_eq!(rules(&report), ["missing_tool", "missing_tool"]);
    assert_eq!(report["summary"], "Done after 4 messages.");
    assert!(
        forge.runs()[1].prompt.starts_with("You must call save before finishing. Current state: ")
    );
}

/// Runs an agent that misbehaves once, and returns the rule and whether the conversation was kept.
async fn repair_of(misbehave: fn(&Run)) -> (String, bool) {
    let forge = Forge::start().await;
    forge.chat.agent("Agent", move |run: Run| async move {
        if run.earlier_runs() == 0 { misbehave(&run) } else { run.say("Done.") }
    });
    let report = forge.run("Agent", json!({})).await;
    assert_ended(&report, "completed", 1);
    let [first, second] = forge.runs().try_into().unwrap();
    (rules(&report).concat(), first.conversation_id == second.conversation_id)
}

#[tokio::test]
async fn an_empty_answer_is_repaired_in_the_same_conversation() {
    assert_eq!(repair_of(|run| run.say(" \n")).await, ("empty_answer".into(), true));
}

#[tokio::test]
async fn an_error_after_some_work_is_continued() {
    let misbehave = |run: &Run| {
        run.use_tool("search", "{}", "found");
        run.fail("Recursion limit of 5 reached without hitting a stop condition.");
    };
    assert_eq!(repair_of(misbehave).await, ("error".into(), true));
}

#[tokio::test]
async fn an_error_before_any_work_starts_fresh() {
    assert_eq!(repair_of(|run| run.fail("500 internal error")).await, ("error".into(), false));
}

#[tokio::test]
async fn an_overflowed_context_starts_fresh() {
    let misbehave = |run: &Run| {
        run.say("So far so good.");
        run.fail("400 This model's maximum context length is 8192 tokens.");
    };
    assert_eq!(repair_of(misbehave).await, ("context_overflow".into(), false));
}

#[tokio::test]
async fn a_run_that_is_lost_or_aborted_by_another_hand_starts_fresh() {
    let forge = Forge::start().await;
    forge.chat.agent("Unlucky", async |run: Run| {
        if run.earlier_runs() < 2 {
            run.say("Working.");
            run.hang().await;
        }
        run.say("Done.");
    });
    let job = forge.spawn("Unlucky", json!({})).await;

    forge.until_watched(1).await;
    assert!(forge.chat.abort_as_person(&forge.runs()[0].conversation_id));
    forge.until(&job, "retry_count", 1).await;
    forge.until_watched(1).await;
    forge.chat.crash_and_restart().await.unwrap();

    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 2);
    assert_eq!(rules(&report), ["foreign_abort", "vanished"]);
}

#[tokio::test]
async fn giving_up_raises_a_todo_and_tells_the_caller_the_same() {
    let forge = Forge::start().await;
    forge.chat.agent("Stubborn", async |run: Run| run.say("I would rather not."));

    let terms = json!({
        "required_tools": ["save"], "max_retries": 2,
        "project": "Atlas", "phase": "Execute_1_Started", "work_product": "Ops/Projects/Atlas/Plan.md",
    });
    let report = forge.mcp.call("spawn_agent", request("Stubborn", terms)).await.unwrap();

    assert_ended(&report, "failed", 2);
    assert_eq!(forge.runs().len(), 3);
    assert_eq!(report["error"], "gave up after 2 retries: ended with no successful call of save");
    let [todo] = forge.open_todos().await.try_into().unwrap();
    assert!(text(&todo["title"]).starts_with('🚫'));
    assert_eq!((&todo["jobId"], &todo["blocker"]), (&report["job_id"], &report["error"]));
    assert_eq!((&todo["project"], &todo["phase"]), (&json!("Atlas"), &json!("Execute_1_Started")));
    assert_eq!(todo["workProduct"], "Ops/Projects/Atlas/Plan.md");
    for field in ["id", "title", "project", "phase", "blocker"] {
        assert_eq!(report["todo"][field], todo[field]);
    }
}

#[tokio::test]
async fn a_run_that_is_hit_by_a_misdirected_abort_goes_on_at_no_cost() {
    let forge = Setup::new().version(Version::V087).start().await;
    forge.chat.agent("Bystander", async |run: Run| {
        run.say("Half way.");
        if run.history().is_empty() {
            run.hang().await;
        }
    });
    forge.held_agent("Target", "");
    let bystander = forge.spawn("Bystander", json!({ "max_retries": null })).await;
    let target = forge.spawn("Target", json!({})).await;
    forge.until_watched(2).await;

    forge.chat.miss_next_abort();
    forge.mcp.call("abort_job", json!({ "job_id": target })).await.unwrap();

    let report = forge.ended(&bystander).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(rules(&report), ["misdirected_abort"]);
    assert_eq!(
        forge.runs().iter().filter(|run| run.conversation_id == report["conversation_id"]).count(),
        2
    );
}

#[tokio::test]
async fn a_loop_is_nudged_once_and_then_started_fresh() {
    let forge = Forge::start().await;
    forge.chat.agent("Looper", async |run: Run| {
        if run.earlier_runs() < 2 {
            loop {
                run.use_tool("search", "{}", "nothing");
                run.use_tool("read", "{}", "nothing");
                sleep(Duration::from_millis(20)).await;
            }
        }
        for poll in 0..30 {
            run.use_tool("status", "{}", format!("{poll}% done"));
            sleep(Duration::from_millis(10)).await;
        }
        run.say("Done.");
    });

    let report = forge.run("Looper", json!({})).await;
    assert_ended(&report, "completed", 2);
    assert_eq!(rules(&report), ["loop", "loop"]);
    let [first, second, third] = forge.runs().try_into().unwrap();
    assert_eq!(first.conversation_id, second.conversation_id);
    assert_has(&second.prompt, "repeating yourself");
    assert_ne!(second.conversation_id, third.conversation_id);
}

#[tokio::test]
async fn text_that_repeats_without_end_is_a_loop() {
    let forge = Forge::start().await;
    forge.chat.agent("Parrot", async |run: Run| {
        while run.earlier_runs() == 0 {
            run.say("I will now write the report, as you asked me to. ".repeat(4));
            sleep(Duration::from_millis(20)).await;
        }
        run.say("Done.");
    });
    let report = forge.run("Parrot", json!({})).await;
    assert_ended(&report, "completed", 1);
    assert_eq!(rules(&report), ["loop"]);
}

#[tokio::test]
async fn a_run_that_is_hit_by_an_abort_whose_sender_died_goes_on_at_no_cost() {
    let forge = Setup::new().version(Version::V087).start().await;
    forge.chat.agent("Bystander", async |run: Run| {
        run.say("Half way.");
        if run.history().is_empty() {
            run.use_tool("read", "{}", "a page");
            run.hang().await;
        }
    });
    let job = forge.spawn("Bystander", json!({})).await;
    forge.until(&job, "tools_called", json!(["read"])).await;

    // All that the sender leaves behind is its turn.
    let turn = r#"UPDATE "Runtime" SET "abortSerial" = 1, "abortUntil" = now() + interval '4 s'"#;
    forge.execute(turn).await;
    assert!(forge.chat.abort_as_person(&forge.runs()[0].conversation_id));

    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(rules(&report), ["misdirected_abort"]);
}

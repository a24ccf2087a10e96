//! Messages to a running job, and approvals.

use serde_json::json;
use test_kit::librechat::{Run, Version};

use crate::harness::*;

async fn send(forge: &Forge, job: &str, message: &str) -> String {
    let reply = forge.mcp.call("message_job", json!({ "job_id": job, "message": message })).await;
    text(&reply.unwrap()["delivery"]).to_owned()
}

/// An agent that answers with all that it has been told since its task.
fn listener(forge: &Forge, uses_tool: bool) -> Latch {
    forge.latched("Listener", move |Agent { run, .. }, held| async move {
        held.cancelled().await;
        if uses_tool {
            run.use_tool("work", "{}", "ok");
        }
        run.say(format!("{} {}", run.prompt(), run.steers().concat()));
    })
}

#[tokio::test]
async fn a_message_steers_a_live_run_where_the_runtime_can() {
    let forge = Forge::start().await;
    let latch = listener(&forge, true);
    let job = forge.spawn("Listener", json!({})).await;
    forge.until_watched(1).await;

    assert_eq!(send(&forge, &job, "Use metric units.").await, "steered");
    latch.cancel();

    assert_has(text(&forge.ended(&job).await["summary"]), "Use metric units.");
    assert_eq!(forge.runs().len(), 1);
    let late = json!({ "job_id": job, "message": "And one more thing." });
    assert_has(&refusal(&forge.mcp, "message_job", late).await, "has ended");
}

#[tokio::test]
async fn a_message_that_the_run_never_reads_comes_with_the_next_turn_even_after_a_kill() {
    for (version, delivery) in [(Version::V087, "next_turn"), (Version::V088, "steered")] {
        let mut forge = Setup::new().version(version).start().await;
        let latch = listener(&forge, false);
        let job = forge.spawn("Listener", json!({ "max_retries": 0 })).await;
        forge.until_watched(1).await;

        assert_eq!(send(&forge, &job, "Use metric units.").await, delivery);
        forge.service.restart().await.unwrap();
        latch.cancel();

        let report = forge.ended(&job).await;
        assert_ended(&report, "completed", 0);
        assert_has(text(&report["summary"]), "A message for you:\nUse metric units.");
        assert_eq!(forge.runs().len(), 2);
    }
}

#[tokio::test]
async fn a_message_for_a_queued_job_comes_with_its_task() {
    let forge = Setup::new().set("LIBRECHAT_MAX_CONCURRENT", 1).start().await;
    let latch = listener(&forge, false);
    forge.spawn("Listener", json!({})).await;
    let job = forge.spawn("Listener", json!({})).await;

    assert_eq!(send(&forge, &job, "Be brief.").await, "next_turn");
    latch.cancel();
    assert_has(
        text(&forge.ended(&job).await["summary"]),
        &format!("{TASK}\n\nA message for you:\nBe brief."),
    );
}

#[tokio::test]
async fn a_wait_for_approval_is_no_stall_and_only_an_operator_ends_it() {
    let forge = Setup::new().set("FORGE_USER_AGENTS", "*").start().await;
    forge.chat.agent("Careful", async |run: Run| {
        let approved = run.ask_approval("deploy", "{}", "deployed").await;
        run.say(format!("Approved: {approved}"));
    });
    forge.held_agent("Clock", "");
    let terms = json!({ "mode": "disconnect", "max_duration_seconds": 2, "tool_timeout_seconds": 2, "timeout_seconds": 3 });
    let job =
        id_of(&forge.user("u1").call("spawn_agent", request("Careful", terms)).await.unwrap());

    let todo = forge.until_open_todos(1).await.remove(0);
    assert_eq!((text(&todo["kind"]), text(&todo["jobId"])), ("approval", job.as_str()));
    assert_has(text(&todo["blocker"]), "deploy");
    // By the time that this job's longer deadline has passed, so have all of the other's.
    forge.run("Clock", json!({ "timeout_seconds": 4, "max_retries": 0 })).await;
    assert_eq!(forge.check(&job).await["activity"], "waiting_for_person");

    let approve = json!({ "job_id": job, "approval": "approve" });
    assert_has(
        &refusal(&forge.user("u1"), "message_job", approve.clone()).await,
        "Only an operator",
    );
    forge.mcp.call("message_job", approve).await.unwrap();

    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(report["summary"], "Approved: true");
    assert!(forge.open_todos().await.iter().all(|todo| todo["kind"] != "approval"));
}

#[tokio::test]
async fn aborting_a_job_that_waits_for_approval_closes_its_todo() {
    let forge = Forge::start().await;
    forge.chat.agent("Careful", async |run: Run| {
        run.ask_approval("deploy", "{}", "deployed").await;
    });
    let job = forge.spawn("Careful", json!({})).await;
    forge.until_open_todos(1).await;

    forge.mcp.call("abort_job", json!({ "job_id": job })).await.unwrap();
    assert_ended(&forge.ended(&job).await, "aborted", 0);
    assert!(forge.open_todos().await.is_empty());
}

#[tokio::test]
async fn an_approval_that_the_run_has_not_taken_is_reported_as_pending() {
    let forge = Forge::start().await;
    forge.chat.agent("Careful", async |run: Run| {
        run.ask_approval("deploy", "{}", "deployed").await;
        run.say("Deployed.");
    });
    let job = forge.spawn("Careful", json!({})).await;
    forge.until(&job, "activity", "waiting_for_person").await;

    forge.chat.go_down().await.unwrap();
    let approve = json!({ "job_id": job, "approval": "approve" });
    assert_eq!(forge.mcp.call("message_job", approve).await.unwrap()["delivery"], "pending");
    forge.chat.come_up().await.unwrap();
    assert_eq!(forge.ended(&job).await["summary"], "Deployed.");
}

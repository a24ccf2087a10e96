//! Keeping within LibreChat's limits, and sharing them out.

use std::time::Duration;

use futures::future::join_all;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use test_kit::librechat::{Run, Version};
use tokio::time::sleep;

use crate::harness::*;

async fn brief_work(run: Run) {
    sleep(Duration::from_millis(50)).await;
    run.say("Done.");
}

#[tokio::test]
async fn three_replicas_with_default_settings_cause_no_violation() {
    let forge = Setup::stock().version(Version::V087).start().await;
    forge.chat.agent("Worker", brief_work);
    let others = [forge.replica().await, forge.replica().await];
    let clients = [forge.mcp.clone(), client(&others[0]), client(&others[1])];

    let calls = clients
        .iter()
        .cycle()
        .take(25)
        .map(|mcp| mcp.call("spawn_agent", request("Worker", json!({}))));
    for report in join_all(calls).await {
        assert_ended(&report.unwrap(), "completed", 0);
    }
    let record = forge.chat.record();
    assert_eq!((record.violations, record.logins, record.runs_started), (0, 1, 25));
    assert!(record.peak_concurrency <= 2);
}

#[tokio::test]
async fn starts_beyond_the_minutes_allowance_wait_for_it() {
    let forge = Setup::new().set("LIBRECHAT_STARTS_PER_MINUTE", 3).start().await;
    forge.chat.agent("Worker", brief_work);
    let mut jobs = Vec::new();
    for _ in 0..5 {
        jobs.push(forge.spawn("Worker", json!({})).await);
    }
    for job in &jobs[..3] {
        forge.ended(job).await;
    }
    assert_eq!(forge.check(&jobs[3]).await["activity"], "queued");
    assert_eq!(forge.runs().len(), 3);

    forge.execute(r#"UPDATE "RuntimeHold" SET "until" = now()"#).await;
    assert_ended(&forge.ended(&jobs[4]).await, "completed", 0);
}

#[tokio::test]
async fn a_queued_job_has_its_ids_survives_a_kill_and_starts_its_clocks_when_it_starts() {
    let mut forge = Setup::new().set("LIBRECHAT_MAX_CONCURRENT", 1).start().await;
    forge.held_agent("Hog", "");
    forge.chat.agent("Worker", brief_work);
    forge.spawn("Hog", json!({ "timeout_seconds": 5, "max_retries": 0 })).await;
    let queued = forge.spawn("Worker", json!({ "timeout_seconds": 3, "max_retries": 0 })).await;
    let cancelled = forge.spawn("Worker", json!({})).await;
    let before = forge.check(&queued).await;
    assert_eq!(before["activity"], "queued");
    assert_ended(
        &forge.mcp.call("abort_job", json!({ "job_id": cancelled })).await.unwrap(),
        "aborted",
        0,
    );

    forge.service.restart().await.unwrap();
    let report = forge.ended(&queued).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(report["conversation_id"], before["conversation_id"]);
    assert_eq!(forge.runs().len(), 2);
}

#[tokio::test]
async fn owners_take_turns() {
    let forge =
        Setup::new().set("LIBRECHAT_MAX_CONCURRENT", 1).set("FORGE_USER_AGENTS", "*").start().await;
    let latch = forge.held_agent("Worker", "Done.");
    let mut last = String::new();
    for (user, jobs) in [("many", 6), ("few", 2)] {
        for _ in 0..jobs {
            let arguments = request("Worker", json!({ "mode": "disconnect", "task_prompt": user }));
            let started = forge.user(user).call("spawn_agent", arguments).await.unwrap();
            last = if user == "many" { id_of(&started) } else { last };
            forge.until_watched(1).await;
        }
    }
    latch.cancel();
    forge.ended(&last).await;
    let order: Vec<_> = forge.runs().into_iter().map(|run| run.prompt).collect();
    assert_eq!(order, ["many", "many", "few", "many", "few", "many", "many", "many"]);
}

#[tokio::test]
async fn limits_that_are_set_too_high_are_learned_from_one_refusal() {
    let forge = Setup::stock()
        .set("LIBRECHAT_MAX_CONCURRENT", 0)
        .set("LIBRECHAT_STARTS_PER_MINUTE", 0)
        .start()
        .await;
    let latch = forge.held_agent("Worker", "Done.");
    let spawn = |jobs| join_all((0..jobs).map(|_| forge.spawn("Worker", json!({}))));
    let mut jobs = spawn(3).await;

    let learned = r#"SELECT "name" FROM "RuntimeLimit" WHERE "concurrent" = 2"#;
    test_kit::eventually("the limit is learned", async || forge.sql(learned).await.pop()).await;
    jobs.extend(spawn(22).await);
    latch.cancel();
    for job in &jobs {
        assert_ended(&forge.ended(job).await, "completed", 0);
    }
    assert_eq!(forge.chat.record().violations, 1);
}

#[tokio::test]
async fn racing_spawns_never_pass_the_limit_on_open_jobs() {
    let forge = Setup::new().set("FORGE_MAX_OPEN_JOBS", 5).start().await;
    forge.held_agent("Worker", "");
    let arguments = request("Worker", json!({ "mode": "disconnect" }));
    let replies = join_all((0..30).map(|_| forge.mcp.call("spawn_agent", arguments.clone()))).await;

    let refusals: Vec<_> = replies.into_iter().filter_map(Result::err).collect();
    assert_eq!(refusals.len(), 25);
    assert_has(&refusals[0].text, "FORGE_MAX_OPEN_JOBS");
}

#[tokio::test]
async fn repeats_and_children_do_not_queue_for_their_owners_lock() {
    let forge = Forge::start().await;
    forge.chat.agent("Child", async |run: Run| run.say("Done."));
    let delegate = forge.latched("Parent", async |agent, delegate| {
        delegate.cancelled().await;
        let child = agent.spawn("Child", json!({})).await;
        agent.run.say(format!("The child is {}.", child["status"]));
    });
    let key = json!({ "idempotency_key": "once" });
    let job = forge.spawn("Parent", key.clone()).await;

    let mut holder = PgConnection::connect(&forge.database).await.unwrap();
    let lock = "SELECT pg_advisory_lock(x'466F7202'::int, hashtext('operator'))";
    sqlx::raw_sql(lock).execute(&mut holder).await.unwrap();

    assert_eq!(forge.spawn("Parent", key).await, job);
    delegate.cancel();
    assert_eq!(forge.ended(&job).await["summary"], r#"The child is "completed"."#);
}

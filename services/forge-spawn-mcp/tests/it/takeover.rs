//! Replicas that are killed, stopped and frozen.

use serde_json::json;
use test_kit::eventually;
use test_kit::librechat::{Run, Version};

use crate::harness::*;

async fn takeovers(forge: &Forge) -> usize {
    forge.sql(r#"SELECT "jobId" FROM "JobEvent" WHERE "kind" = 'takeover'"#).await.len()
}

#[tokio::test]
async fn a_restarted_process_watches_every_run_again_and_starts_none() {
    let mut forge = Setup::new().version(Version::V087).start().await;
    let latch = forge.held_agent("Worker", "Done.");
    let mut jobs = Vec::new();
    for _ in 0..10 {
        jobs.push(forge.spawn("Worker", json!({})).await);
    }
    forge.until_watched(10).await;

    forge.service.kill().await;
    forge.until_watched(0).await;
    forge.service.restart().await.unwrap();
    forge.until_watched(10).await;

    latch.cancel();
    for job in &jobs {
        assert_ended(&forge.ended(job).await, "completed", 0);
    }
    assert_eq!((forge.runs().len(), forge.chat.record().logins), (10, 1));
}

#[tokio::test]
async fn a_run_that_ended_unwatched_is_judged_by_its_stored_answer() {
    let mut forge = Forge::start().await;
    let latch = forge.latched("Worker", async |Agent { run, .. }, held| {
        held.cancelled().await;
        run.use_tool("save", "{}", "saved");
        run.say("Done.");
    });
    let job = forge.spawn("Worker", json!({ "required_tools": ["save"] })).await;
    forge.until_watched(1).await;

    forge.service.kill().await;
    latch.cancel();
    eventually("the run ends", async || (forge.chat.live_runs() == 0).then_some(())).await;
    forge.service.restart().await.unwrap();

    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 0);
    assert_eq!((text(&report["summary"]), forge.runs().len()), ("Done.", 1));
}

#[tokio::test]
async fn sigterm_answers_waiters_and_hands_jobs_over_with_their_agents_running() {
    let mut forge = Forge::start().await;
    let latch = forge.held_agent("Worker", "Done.");
    let mcp = forge.mcp.clone();
    let waiter =
        tokio::spawn(async move { mcp.call("spawn_agent", request("Worker", json!({}))).await });
    forge.until_watched(1).await;
    let heir = forge.replica().await;
    assert_eq!(takeovers(&forge).await, 0);

    assert!(forge.service.terminate().await.success());
    assert_eq!(forge.sql(r#"SELECT "id" FROM "Replica" WHERE "retiredAt" IS NULL"#).await.len(), 1);
    let report = waiter.await.unwrap().unwrap();
    assert_eq!(report["status"], "running");

    eventually("the heir adopts the job", async || (takeovers(&forge).await == 1).then_some(()))
        .await;
    latch.cancel();
    assert_ended(&ended(&client(&heir), &id_of(&report)).await, "completed", 0);
    assert_eq!((forge.runs().len(), forge.chat.record().aborts.len()), (1, 0));
}

#[tokio::test]
async fn a_live_replica_keeps_its_jobs_when_another_dies() {
    let forge = Forge::start().await;
    let latch = forge.held_agent("Worker", "Done.");
    let kept = forge.spawn("Worker", json!({})).await;
    let (mut doomed, _third) = (forge.replica().await, forge.replica().await);
    let started = client(&doomed)
        .call("spawn_agent", request("Worker", json!({ "mode": "disconnect" })))
        .await;
    let orphan = id_of(&started.unwrap());
    forge.until_watched(2).await;

    doomed.kill().await;
    eventually("the orphan is adopted", async || (takeovers(&forge).await > 0).then_some(())).await;
    latch.cancel();
    assert_ended(&forge.ended(&kept).await, "completed", 0);
    assert_ended(&forge.ended(&orphan).await, "completed", 0);
    let adopted = forge.sql(r#"SELECT "jobId" FROM "JobEvent" WHERE "kind" = 'takeover'"#).await;
    assert_eq!(adopted, [json!({ "jobId": orphan })]);
}

#[tokio::test]
async fn a_thawed_replica_leaves_alone_the_job_that_it_lost() {
    let mut forge = Setup::new().set("FORGE_LEASE_SECONDS", 4).start().await;
    let latch = forge.latched("Steady", async |Agent { run, .. }, held| {
        for step in 0.. {
            run.say(format!("{step} "));
            let pause = tokio::time::sleep(std::time::Duration::from_millis(100));
            if held.run_until_cancelled(pause).await.is_none() {
                break;
            }
        }
    });
    let job = forge.spawn("Steady", json!({ "max_duration_seconds": 3 })).await;
    forge.until_watched(1).await;
    let _heir = forge.replica().await;

    forge.service.freeze();
    eventually("the lease ends", async || (takeovers(&forge).await == 1).then_some(())).await;
    forge.service.thaw();
    eventually("it learns", async || {
        forge.service.log().contains("given up for dead").then_some(())
    })
    .await;

    latch.cancel();
    assert_ended(&forge.ended(&job).await, "completed", 0);
    assert_eq!((forge.runs().len(), forge.chat.record().aborts.len()), (1, 0));
    assert_ended(&forge.run("Steady", json!({})).await, "completed", 0);
}

#[tokio::test]
async fn ten_thousand_orphans_recover_around_one_unreadable_row() {
    let mut forge = Setup::new().set("FORGE_MAX_OPEN_JOBS", 0).start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));
    let model = id_of(&forge.run("Writer", json!({})).await);
    forge.service.kill().await;

    // Each orphan is a job whose run finished after its watcher died. They share one stored run.
    forge
        .execute(&format!(
            r#"WITH orphan AS (
                INSERT INTO "AgentJob" ("id", "runtime", "botId", "taskPrompt", "owner", "spec", "conversationId",
                    "activity", "replicaId", "sendBy")
                SELECT 'agt_' || n, "runtime", "botId", "taskPrompt", "owner",
                    CASE WHEN n = 5000 THEN '{{"policy": 7}}' ELSE "spec" END, gen_random_uuid(),
                    'thinking', (SELECT max("id") FROM "Replica"), now()
                FROM "AgentJob", generate_series(1, 10000) n RETURNING "id"
            )
            INSERT INTO "JobAttempt" ("jobId", "number", "runtime", "botId", "conversationId", "requestId",
                "responseId", "startedAt")
            SELECT "id", 1, "runtime", "botId", "conversationId", "requestId", "responseId", now()
            FROM orphan, "JobAttempt" WHERE "jobId" = '{model}'"#
        ))
        .await;

    forge.service.restart().await.unwrap();
    assert_ended(&forge.run("Writer", json!({})).await, "completed", 0);
    // A busy machine may take longer than one wait for all of them, but must keep getting on.
    let running = r#"SELECT count(*) FROM "AgentJob" WHERE "status" = 'running'"#;
    for left in (0..20).rev().map(|stage| stage * 500) {
        let is_reached = async || forge.sql(running).await[0]["count"].as_u64() <= Some(left);
        eventually("500 more are settled", async || is_reached().await.then_some(())).await;
    }
    let counts = r#"SELECT "status", count(*) FROM "AgentJob" GROUP BY 1 ORDER BY 1"#;
    let expected = [
        json!({ "status": "completed", "count": 10_001 }),
        json!({ "status": "failed", "count": 1 }),
    ];
    assert_eq!(forge.sql(counts).await, expected);

    let [todo] = forge.open_todos().await.try_into().unwrap();
    assert_eq!(todo["jobId"], "agt_5000");
    assert_has(text(&todo["blocker"]), "cannot read");
    assert_eq!(forge.runs().len(), 2);
}

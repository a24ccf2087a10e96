//! Errors that waiting cures, errors that nothing cures, and links that break.

use std::time::Duration;

use serde_json::json;
use test_kit::librechat::{Run, Version};
use test_kit::{Postgres, Proxy, eventually, http_client};

use crate::harness::*;

#[tokio::test]
async fn a_rate_limit_waits_and_uses_no_retry() {
    let forge = Forge::start().await;
    forge.chat.agent("Limited", async |run: Run| match run.earlier_runs() {
        0 | 1 => run.fail("429 Rate limit reached"),
        _ => run.say("Done."),
    });

    let report = forge.run("Limited", json!({ "max_retries": 0 })).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(rules(&report), ["unavailable"]);
    let [_, second, third] = forge.runs().try_into().unwrap();
    assert!(third.started_at - second.ended_at.unwrap() >= Duration::from_secs(1));
    assert_eq!(third.prompt, TASK);
}

#[tokio::test]
async fn a_hopeless_error_fails_at_once_and_reaches_a_person_since_a_reply_can_be_lost() {
    let forge = Setup::new().set("FORGE_PATIENCE_SECONDS", 1).start().await;
    forge.chat.agent("Locked out", async |run: Run| run.fail("401 Incorrect API key provided"));

    let report = forge.mcp.call("spawn_agent", request("Locked out", json!({}))).await.unwrap();
    assert_ended(&report, "failed", 0);
    assert_has(text(&report["error"]), "Incorrect API key");
    assert_eq!(forge.until_open_todos(1).await[0]["jobId"], report["job_id"]);
    assert_eq!(forge.runs().len(), 1);
}

#[tokio::test]
async fn a_long_outage_raises_one_todo_that_closes_itself() {
    let forge = Setup::new().set("FORGE_PATIENCE_SECONDS", 1).start().await;
    let latch = forge.held_agent("Worker", "Done.");
    let mut jobs = vec![forge.spawn("Worker", json!({})).await];
    forge.until_watched(1).await;

    forge.chat.go_down().await.unwrap();
    for _ in 0..3 {
        jobs.push(forge.spawn("Worker", json!({})).await);
    }
    assert_has(text(&forge.until_open_todos(1).await[0]["title"]), "librechat is down");
    forge.until(&jobs[0], "activity", "backing_off").await;

    forge.chat.come_up().await.unwrap();
    latch.cancel();
    for job in &jobs {
        assert_ended(&forge.ended(job).await, "completed", 0);
    }
    forge.until_open_todos(0).await;
    assert_eq!(forge.sql(r#"SELECT "id" FROM "TodoItem""#).await.len(), 1);
    assert_eq!(forge.runs().len(), 4);
}

#[tokio::test]
async fn jobs_that_no_live_process_serves_raise_a_todo() {
    let mut forge = Setup::new().set("FORGE_PATIENCE_SECONDS", 1).start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));
    forge.run("Writer", json!({})).await;
    forge.service.terminate().await;

    let unset = ["LIBRECHAT_URL", "LIBRECHAT_EMAIL", "LIBRECHAT_PASSWORD"].map(|name| (name, ""));
    let bare = forge.command().envs(unset).start().await.unwrap();
    let started =
        client(&bare).call("spawn_agent", request("Writer", json!({ "mode": "disconnect" }))).await;
    assert_has(text(&forge.until_open_todos(1).await[0]["title"]), "No running service");

    forge.service.restart().await.unwrap();
    assert_ended(&forge.ended(&id_of(&started.unwrap())).await, "completed", 0);
    forge.until_open_todos(0).await;
}

#[tokio::test]
async fn a_cut_stream_is_resumed() {
    let forge = Forge::start().await;
    let latch = forge.held_agent("Worker", "Done.");
    let job = forge.spawn("Worker", json!({})).await;
    for _ in 0..3 {
        forge.until_watched(1).await;
        forge.chat.cut_streams();
    }
    latch.cancel();
    assert_ended(&forge.ended(&job).await, "completed", 0);
    assert_eq!(forge.runs().len(), 1);
}

#[tokio::test]
async fn a_start_whose_request_or_reply_is_lost_runs_once() {
    let forge = Setup::new().version(Version::V087).start().await;
    forge.chat.agent("Writer", async |run: Run| run.say("Done."));

    forge.chat.lose_next_start_reply();
    assert_ended(&forge.run("Writer", json!({})).await, "completed", 0);
    forge.chat.lose_next_start();
    assert_ended(&forge.run("Writer", json!({})).await, "completed", 0);
    assert_eq!(forge.runs().len(), 2);
}

#[tokio::test]
async fn a_database_outage_is_ridden_out() {
    let postgres = Postgres::temporary().await.unwrap();
    let forge = Setup::new().set("FORGE_DB_URL", postgres.database().await).start().await;
    let _other = forge.replica().await;
    let (ends_meanwhile, ends_later) =
        (forge.held_agent("First", "Done."), forge.held_agent("Second", "Done."));
    let jobs = [forge.spawn("First", json!({})).await, forge.spawn("Second", json!({})).await];
    forge.until_watched(2).await;

    postgres.crash().await;
    let ready = async || http_client().get(forge.service.url("/ready")).send().await.unwrap();
    let unready =
        eventually("/ready fails", async || Some(ready().await).filter(|it| it.status() == 503))
            .await;
    assert_has(&unready.text().await.unwrap(), "database");
    assert_has(&refusal(&forge.mcp, "spawn_agent", request("First", json!({}))).await, "database");
    ends_meanwhile.cancel();

    postgres.start().await.unwrap();
    assert_ended(&forge.ended(&jobs[0]).await, "completed", 0);
    ends_later.cancel();
    assert_ended(&forge.ended(&jobs[1]).await, "completed", 0);
    assert_eq!(forge.runs().len(), 2);
    eventually("/ready succeeds", async || ready().await.status().is_success().then_some(())).await;
}

#[tokio::test]
async fn a_service_that_starts_before_its_database_waits_for_it() {
    let forge = Forge::start().await;
    let postgres = Postgres::shared().await;
    let link = Proxy::start(postgres.address()).await.unwrap();
    link.refuse().await;

    let database = postgres.url_via(&postgres.database().await, link.address());
    let mut early = forge.command().env("FORGE_DB_URL", database).start_unready().await.unwrap();
    assert_eq!(http_client().get(early.url("/ready")).send().await.unwrap().status(), 503);

    link.restore().await;
    early.ready().await.unwrap();
    assert_eq!(client(&early).call("list_jobs", json!({})).await.unwrap()["jobs"], json!([]));
}

#[tokio::test]
async fn a_wrong_password_is_named_and_not_tried_again() {
    let mut forge = Setup::stock().set("LIBRECHAT_PASSWORD", "not-the-password").start().await;
    for _ in 0..3 {
        for _ in 0..4 {
            assert_has(
                &refusal(&forge.mcp, "spawn_agent", request("Any", json!({}))).await,
                "LIBRECHAT_PASSWORD",
            );
        }
        forge.service.terminate().await;
        forge.service.restart().await.unwrap();
    }
    assert_eq!(forge.chat.record().logins, 1);
    assert!(!forge.service.log().contains("not-the-password"));
}

#[tokio::test]
async fn a_snapshot_that_the_network_held_back_is_no_proof_of_a_stall() {
    let mut forge = Forge::start().await;
    let limit_has_passed = Latch::new();
    let passed = limit_has_passed.clone();
    let begin = forge.latched("Thinker", move |agent, begin| {
        let passed = passed.clone();
        async move {
            begin.cancelled().await;
            for step in 0..80 {
                agent.run.think(format!("Step {step}. "));
                tokio::time::sleep(Duration::from_millis(100)).await;
                if step == 55 {
                    passed.cancel();
                }
            }
            agent.run.say("Done.");
        }
    });
    let address = forge.chat.url().trim_start_matches("http://").parse().unwrap();
    let link = Proxy::start(address).await.unwrap();
    forge.service.kill().await;
    forge.service = forge.command().env("LIBRECHAT_URL", link.url()).start().await.unwrap();
    forge.mcp = client(&forge.service);
    let job = forge.spawn("Thinker", json!({ "max_duration_seconds": 5 })).await;
    forge.until_watched(1).await;
    link.hold_replies();
    let connections = forge.chat.record().connections;
    link.cut().await;
    let is_back = async || (forge.chat.record().connections > connections).then_some(());
    eventually("Forge connects again", is_back).await;
    forge.until_watched(1).await;

    begin.cancel();
    limit_has_passed.cancelled().await;
    // The empty snapshot arrives alone, a moment before all that has happened since.
    tokio::join!(biased; link.restore(), async { link.delay(Duration::from_millis(300)) });

    assert_ended(&forge.ended(&job).await, "completed", 0);
    assert_eq!(forge.chat.record().aborts, []);
}

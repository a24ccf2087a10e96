//! Jobs that spawn jobs: limits, waits, wake-ups and aborts.

use std::time::Duration;

use futures::future::join_all;
use serde_json::{Value, json};
use test_kit::eventually;
use test_kit::librechat::Run;
use tokio::time::sleep;

use crate::harness::*;

fn children(report: &Value) -> &[Value] {
    report["children"].as_array().map_or(&[], Vec::as_slice)
}

async fn until_children(forge: &Forge, job: &str, is_so: impl Fn(&[Value]) -> bool) -> Value {
    eventually("the children are as expected", async || {
        Some(forge.check(job).await).filter(|it| is_so(children(it)))
    })
    .await
}

fn disconnect() -> Value {
    json!({ "mode": "disconnect" })
}

#[tokio::test]
async fn a_result_that_the_parent_waited_for_does_not_wake_it_again() {
    let forge = Forge::start().await;
    forge.chat.agent("Child", async |run: Run| {
        let work = async {
            sleep(Duration::from_secs(10)).await;
            "ok".to_owned()
        };
        run.call_tool("work", "{}", work).await;
        run.say("42");
    });
    forge.spawner("Parent", async |agent| {
        let child = agent.spawn("Child", json!({})).await;
        agent.run.say(format!("The child said {}.", text(&child["summary"])));
    });

    let limits =
        json!({ "max_duration_seconds": 1, "tool_timeout_seconds": 3, "timeout_seconds": 8 });
    let job = forge.spawn("Parent", limits).await;
    forge.until(&job, "activity", "waiting_for_children").await;

    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 0);
    assert_eq!((text(&report["summary"]), forge.runs().len()), ("The child said 42.", 2));
    assert_eq!(forge.check(&id_of(&children(&report)[0])).await["parent_job_id"], job);
}

#[tokio::test]
async fn depth_and_size_are_limited_with_a_refusal_that_says_what_to_do() {
    let forge = Setup::new().set("FORGE_MAX_DEPTH", 2).set("FORGE_MAX_TREE_JOBS", 4).start().await;
    forge.spawner("Deep", async |agent| {
        let reply = agent.spawn("Deep", json!({})).await;
        agent.run.say(reply.as_str().unwrap_or_else(|| text(&reply["summary"])));
    });
    forge.chat.agent("Leaf", async |run: Run| run.say("Done."));
    forge.spawner("Wide", async |agent| {
        let replies = join_all((0..8).map(|_| agent.spawn("Leaf", json!({})))).await;
        agent.run.say(replies.iter().find_map(Value::as_str).unwrap());
    });

    let deep = forge.run("Deep", json!({})).await;
    assert_has(text(&deep["summary"]), "(FORGE_MAX_DEPTH). Do this work yourself");
    assert_eq!(children(&deep).len(), 2);
    assert_eq!(children(&deep)[1]["parent_job_id"], children(&deep)[0]["job_id"]);

    let wide = forge.run("Wide", json!({})).await;
    assert_has(text(&wide["summary"]), "FORGE_MAX_TREE_JOBS");
    assert_eq!(children(&wide).len(), 3);
}

#[tokio::test]
async fn an_abort_reaches_every_job_below_even_those_being_spawned() {
    let forge =
        Setup::new().set("FORGE_MAX_TREE_JOBS", 0).set("FORGE_MAX_OPEN_JOBS", 0).start().await;
    forge.held_agent("Leaf", "");
    forge.spawner("Breeder", async |agent| {
        // Like LibreChat's own tool calls, these go on after the run is aborted.
        let mcp = agent.mcp.clone();
        tokio::spawn(async move {
            let leaf = request("Leaf", json!({ "mode": "disconnect", "detach": true }));
            while mcp.call("spawn_agent", leaf.clone()).await.is_ok() {}
        });
        agent.run.hang().await;
    });
    forge.spawner("Root", async |agent| drop(agent.spawn("Breeder", json!({})).await));

    let job = forge.spawn("Root", json!({})).await;
    until_children(&forge, &job, |children| children.len() > 5).await;
    forge.mcp.call("abort_job", json!({ "job_id": job })).await.unwrap();

    let statuses = r#"SELECT DISTINCT "status" FROM "AgentJob""#;
    eventually("all are aborted", async || {
        (forge.sql(statuses).await == [json!({ "status": "aborted" })]).then_some(())
    })
    .await;
    assert_eq!(forge.chat.live_runs(), 0);
    assert!(forge.open_todos().await.is_empty());
}

#[tokio::test]
async fn a_restarted_parent_keeps_its_live_child_and_is_told_of_it() {
    let forge = Forge::start().await;
    let latch = forge.held_agent("Child", "42");
    forge.spawner("Parent", async |agent| {
        if agent.is_first_turn() {
            agent.spawn("Child", disconnect()).await;
            return agent.run.fail("400 This model's maximum context length is 8192 tokens.");
        }
        agent.run.say(agent.run.prompt());
    });

    let job = forge.spawn("Parent", json!({})).await;
    let waiting = forge.until(&job, "activity", "waiting_for_children").await;
    let child = id_of(&children(&waiting)[0]);
    let briefs: Vec<_> =
        forge.runs().into_iter().filter(|run| run.prompt.starts_with("Previous attempt")).collect();
    assert_has(&briefs[0].prompt, &format!("Still running, so do not spawn them again: {child}"));

    latch.cancel();
    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 1);
    assert_has(text(&report["summary"]), "completed: 42");
}

/// A chain of three on one slot, where each link waits for the next in the given way.
async fn chain_on_one_slot(wait_in_check: bool) {
    let forge = Setup::stock().set("LIBRECHAT_MAX_CONCURRENT", 1).start().await;
    forge.chat.agent("Third", async |run: Run| run.say("42"));
    for (name, next) in [("First", "Second"), ("Second", "Third")] {
        forge.spawner(name, move |agent| async move {
            if !agent.is_first_turn() {
                return agent.run.say(agent.run.prompt().rsplit(' ').next().unwrap());
            }
            let reply = if wait_in_check {
                let started = agent.spawn(next, disconnect()).await;
                agent
                    .call("check_job", json!({ "job_id": started["job_id"], "wait_seconds": 80 }))
                    .await
            } else {
                agent.spawn(next, json!({})).await
            };
            assert_eq!(reply["end_turn"], true, "{reply}");
        });
    }

    let report = forge.run("First", json!({})).await;
    assert_ended(&report, "completed", 0);
    assert_eq!(report["summary"], "42");
    let record = forge.chat.record();
    assert_eq!((record.peak_concurrency, record.violations, record.runs_started), (1, 0, 5));
}

#[tokio::test]
async fn a_chain_of_monitor_spawns_finishes_on_one_slot() {
    chain_on_one_slot(false).await;
}

#[tokio::test]
async fn a_chain_that_waits_in_check_job_finishes_on_one_slot() {
    chain_on_one_slot(true).await;
}

#[tokio::test]
async fn twenty_results_wake_a_busy_parent_once_each_across_a_kill() {
    let mut forge = Forge::start().await;
    let children_latch = forge.held_agent("Child", "A result.");
    let parent_latch = forge.latched("Parent", async |agent, held| {
        if agent.is_first_turn() {
            join_all((0..20).map(|_| agent.spawn("Child", disconnect()))).await;
            agent.run.use_tool("spawned", "{}", "all");
            held.cancelled().await;
        }
        agent.run.say("Done.");
    });

    let job = forge.spawn("Parent", json!({})).await;
    forge.until(&job, "tools_called", json!(["spawn_agent_mcp_forge", "spawned"])).await;
    forge.until_watched(21).await;
    children_latch.cancel();
    forge.service.restart().await.unwrap();
    until_children(&forge, &job, |children| {
        children.iter().all(|child| child["status"] == "completed")
    })
    .await;
    parent_latch.cancel();

    let report = forge.ended(&job).await;
    assert_ended(&report, "completed", 0);
    let turns: Vec<_> = forge
        .runs()
        .into_iter()
        .filter(|run| run.conversation_id == report["conversation_id"])
        .collect();
    assert_eq!((turns.len(), children(&report).len()), (2, 20));
    for child in children(&report) {
        assert_eq!(turns[1].prompt.matches(&id_of(child)).count(), 1);
    }
}

#[tokio::test]
async fn every_ending_wakes_the_parent_with_a_message_of_bounded_size() {
    let forge = Forge::start().await;
    forge.held_agent("Silent", "");
    forge.chat.agent("Broken", async |run: Run| run.fail("401 Incorrect API key provided"));
    forge.chat.agent("Verbose", async |run: Run| run.say("long ".repeat(100_000)));
    let agent = forge.spawner("Parent", async |agent| {
        if agent.is_first_turn() {
            for child in ["Silent", "Broken", "Verbose"] {
                agent.spawn(child, disconnect()).await;
            }
        }
        agent.run.say("Noted.");
    });

    let job = forge.spawn("Parent", json!({})).await;
    let waiting = forge.until(&job, "activity", "waiting_for_children").await;
    forge
        .mcp
        .call("abort_job", json!({ "job_id": children(&waiting)[0]["job_id"] }))
        .await
        .unwrap();

    assert_ended(&forge.ended(&job).await, "completed", 0);
    let told: String =
        forge.chat.record().runs_of(&agent).iter().map(|run| run.prompt.as_str()).collect();
    for outcome in [") aborted: ", ") failed: ", ") completed: long"] {
        assert_eq!(told.matches(outcome).count(), 1, "{outcome}");
    }
    assert!(told.len() < 10_000);
    assert!(todos_once_patience_ends(&forge).await.is_empty());
}

#[tokio::test]
async fn a_childs_failure_reaches_a_person_unless_its_running_parent_was_seen_to_get_it() {
    let forge = Forge::start().await;
    forge.chat.agent("Child", async |run: Run| run.fail("401 Incorrect API key provided"));
    forge.spawner("Parent", async |agent| {
        let lost = request("Child", json!({ "title": "lost" }));
        agent.mcp.call("spawn_agent", lost).await.unwrap();
        agent.spawn("Child", json!({ "title": "heard" })).await;
        agent.run.use_tool("rest", "{}", "rested");
        agent.run.hang().await;
    });

    let job = forge.spawn("Parent", json!({})).await;
    let report = forge.until(&job, "tools_called", json!(["spawn_agent_mcp_forge", "rest"])).await;
    let todos = todos_once_patience_ends(&forge).await;
    assert_eq!((todos.len(), &todos[0]["jobId"]), (1, &children(&report)[0]["job_id"]));
}

async fn todos_once_patience_ends(forge: &Forge) -> Vec<Value> {
    forge
        .execute(r#"UPDATE "AgentJob" SET "unheardAt" = now() WHERE "unheardAt" IS NOT NULL"#)
        .await;
    let unsettled = r#"SELECT "id" FROM "AgentJob" WHERE "unheardAt" IS NOT NULL"#;
    eventually("all is settled", async || forge.sql(unsettled).await.is_empty().then_some(()))
        .await;
    forge.open_todos().await
}

#[tokio::test]
async fn a_dispatcher_is_not_kept_for_a_detached_child_whose_failure_reaches_a_person() {
    let forge = Forge::start().await;
    let latch = forge.latched("Child", async |agent, held| {
        held.cancelled().await;
        agent.run.fail("401 Incorrect API key provided");
    });
    forge.spawner("Dispatcher", async |agent| {
        agent.spawn("Child", json!({ "mode": "disconnect", "detach": true })).await;
        agent.run.say("Dispatched.");
    });

    let report = forge.run("Dispatcher", json!({})).await;
    assert_ended(&report, "completed", 0);
    latch.cancel();
    assert_eq!(forge.until_open_todos(1).await[0]["jobId"], children(&report)[0]["job_id"]);
    assert_eq!(forge.runs().len(), 2);
}

#[tokio::test]
async fn a_parent_that_fails_stops_the_children_that_it_would_have_heard() {
    let forge = Forge::start().await;
    forge.held_agent("Child", "");
    forge.spawner("Parent", async |agent| {
        agent.spawn("Child", disconnect()).await;
        agent.run.fail("401 Incorrect API key provided");
    });

    let report = forge.run("Parent", json!({})).await;
    assert_ended(&report, "failed", 0);
    assert_ended(&forge.ended(&id_of(&children(&report)[0])).await, "aborted", 0);
}

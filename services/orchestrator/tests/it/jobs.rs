//! Starting, reading and steering jobs over HTTP.

use reqwest::Method;
use serde_json::{Value, json};
use service_kit::CancellationToken;
use test_kit::librechat::RunEnd;
use test_kit::{eventually, seed_jobs};

use crate::harness::{Api, Forge, send};

const RUN: &str = "/orchestrator/run";

#[tokio::test]
async fn a_run_is_async_by_default_and_its_job_can_be_awaited_and_read() {
    let forge = Forge::start().await;
    let go_on = CancellationToken::new();
    let held = go_on.clone();
    forge.chat.agent("Writer", move |run| {
        let held = held.clone();
        async move {
            run.say("Half way.");
            run.use_tool("save_mcp_docs", r#"{"path":"a"}"#, "saved");
            run.usage(10, 5);
            held.cancelled().await;
            run.say("Done.");
        }
    });
    let order =
        json!({ "botId": "writer", "message": "Write.", "convoName": "Notes", "colour": 7 });
    let started = forge.post(RUN, order).await.ok();
    assert_eq!(started["status"], "running");
    let id = started["jobId"].as_str().unwrap();

    eventually("the partial answer shows", async || {
        let job = forge.get(&format!("/jobs/{id}?includePartial")).await.ok();
        (job["partialResult"] == "Half way.").then_some(())
    })
    .await;
    go_on.cancel();
    let conversation = started["conversationId"].as_str().unwrap();
    let job = forge.get(&format!("/jobs/{conversation}?wait=80&includeMessages=true")).await.ok();
    assert_eq!((&job["jobId"], &job["status"]), (&json!(id), &json!("completed")));
    assert_eq!((&job["result"], &job["convoName"]), (&json!("Done."), &json!("Notes")));
    assert_eq!((&job["steps"], &job["usage"]["inputTokens"]), (&json!(1), &json!(10)));
    let texts: Vec<_> = job["messages"].as_array().unwrap().iter().map(|it| &it["text"]).collect();
    assert_eq!(texts, ["Write.", "saved", "Done."]);
}

#[tokio::test]
async fn a_sync_run_answers_with_the_whole_result() {
    let forge = Forge::start().await;
    let answer = json!({ "text": "é".repeat(2_000_000) });
    let said = answer.to_string();
    forge.chat.agent("Writer", move |run| {
        run.say(&said);
        async {}
    });
    let schema = json!({ "type": "object", "required": ["text"] });
    let order =
        json!({ "botId": "Writer", "message": "Go", "mode": "sync", "resultSchema": schema });
    let job = forge.post(RUN, order).await.ok();
    assert!(job["result"].as_str() == Some(&answer.to_string()) && job["resultValue"] == answer);
}

#[tokio::test]
async fn a_wait_that_ends_or_is_dropped_leaves_the_job_running() {
    let forge = Forge::start().await;
    forge.chat.agent("Slow", async |run| run.hang().await);
    let order = json!({ "botId": "Slow", "message": "Go", "mode": "sync" });
    let request = || forge.request(Method::POST, RUN).json(&order);

    let dropped = tokio::spawn(request().send());
    eventually("the run starts", async || (forge.chat.live_runs() == 1).then_some(())).await;
    dropped.abort();
    assert_eq!(send(request().header("X-Forge-Wait", 1)).await.ok()["status"], "running");
    assert_eq!(forge.get("/jobs?status=running").await.ok()["jobs"].as_array().unwrap().len(), 2);
    assert!(forge.chat.record().aborts.is_empty());
}

#[tokio::test]
async fn bad_input_names_its_field_and_starts_nothing() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run| run.say("Done."));
    for (change, field, cause) in [
        (json!({ "botId": "Wrter" }), "botId", "Nearest"),
        (json!({ "botId": null }), "botId", "No bot"),
        (json!({ "botHandle": "writer" }), "botHandle", "Both"),
        (json!({ "botId": "", "botHandle": "writer" }), "botGroup", "missing"),
        (json!({ "message": null }), "message", "missing"),
        (json!({ "message": " " }), "message", "empty"),
        (json!({ "mode": "later" }), "mode", "\"sync\""),
        (json!({ "maxRetries": 99 }), "maxRetries", "0 to 20"),
        (json!({ "max_retries": "many" }), "maxRetries", "whole number"),
        (json!({ "requiredTools": "a b" }), "requiredTools", "not a tool's name"),
        (json!({ "fallbackAgents": ["Nobody"] }), "fallbackAgents", "Nobody"),
        (json!({ "resultSchema": { "type": 3 } }), "resultSchema", "not valid"),
        (json!({ "convoName": "x".repeat(501) }), "convoName", "`convoName`"),
        (json!({ "conversationId": "old" }), "conversationId", "earlier job"),
        (json!({ "overrides": { "temperature": 9 } }), "overrides.temperature", "0 to 2"),
        (json!({ "overrides": { "model": "big" } }), "overrides", "modelOverride"),
        (
            json!({ "overrides": { "model": "m".repeat(201) } }),
            "overrides.modelOverride",
            "at most 200",
        ),
        (json!({ "maxSteps": 5 }), "overrides", "maxSteps"),
        (json!({ "completionEvent": { "name": "done" } }), "completionEvent", "not configured"),
    ] {
        let mut order = json!({ "botId": "Writer", "message": "Go" });
        order.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let problem = forge.post(RUN, order).await.problem(400);
        assert_eq!(problem["field"], field, "{problem}");
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    for (body, status, cause) in [
        ("{\"botId\": ".to_owned(), 400, "line 1"),
        ("[]".to_owned(), 400, "JSON object"),
        (" ".repeat((4 << 20) + 1), 413, "4194304 bytes"),
    ] {
        let problem = send(forge.request(Method::POST, RUN).body(body)).await.problem(status);
        assert!(problem["detail"].as_str().unwrap().contains(cause), "{problem}");
    }
    for (query, field) in [("status=done", "status"), ("limit=0", "limit"), ("cursor=x", "cursor")]
    {
        assert_eq!(forge.get(&format!("/jobs?{query}")).await.problem(400)["field"], field);
    }
    forge.get("/jobs/agt_%00").await.problem(404);
    assert_eq!(forge.get("/jobs").await.ok()["jobs"], json!([]));
}

#[tokio::test]
async fn an_idempotency_key_gives_one_job_and_finds_it() {
    let forge = Forge::start().await;
    forge.chat.agent("Writer", async |run| run.say("Done."));
    let run = async |message| {
        let request = forge.request(Method::POST, RUN).header("Idempotency-Key", "once");
        send(request.json(&json!({ "botId": "Writer", "message": message }))).await
    };
    let id = run("Go").await.ok()["jobId"].take();
    forge.ended(id.as_str().unwrap()).await;

    let repeat = run("Go").await.ok();
    assert_eq!((&repeat["jobId"], &repeat["result"]), (&id, &json!("Done.")));
    run("Something else").await.problem(409);
    assert_eq!(forge.get("/jobs?idempotencyKey=once").await.ok()["jobs"][0]["jobId"], id);
    assert_eq!(forge.get("/jobs?idempotencyKey=other").await.ok()["jobs"], json!([]));
    assert_eq!(forge.chat.record().runs_started, 1);
}

#[tokio::test]
async fn lists_filter_and_page() {
    let forge = Forge::start().await;
    seed_jobs(&forge.database(), 250).await.unwrap();
    let all = async |api: &Api, filter: &str| {
        let (mut jobs, mut cursor) = (Vec::<Value>::new(), String::new());
        loop {
            let page = api.get(&format!("/jobs?limit=40&cursor={cursor}&{filter}")).await.ok();
            jobs.extend(page["jobs"].as_array().unwrap().clone());
            let Some(next) = page["nextCursor"].as_str() else { return jobs };
            cursor = next.into();
        }
    };
    let jobs = all(&forge, "").await;
    assert_eq!(jobs.len(), 250);
    assert!(jobs.is_sorted_by(|new, old| new["createdAt"].as_str() > old["createdAt"].as_str()));

    let parent = jobs[9]["jobId"].as_str().unwrap();
    let matching = |field, value: &str| {
        let matching: Vec<_> = jobs.iter().filter(|job| job[field] == value).cloned().collect();
        assert!(!matching.is_empty(), "{field}");
        matching
    };
    for (field, value) in [
        ("status", "failed"),
        ("botId", "bot-3"),
        ("project", "Project_42"),
        ("owner", "operator"),
        ("parentJobId", parent),
    ] {
        assert_eq!(all(&forge, &format!("{field}={value}")).await, matching(field, value));
    }
    assert_eq!(all(&forge.as_user("user-7"), "").await, matching("owner", "user-7"));
    assert!(all(&forge.as_user("user-7"), "owner=operator").await.is_empty());
}

#[tokio::test]
async fn a_user_reaches_only_their_own_jobs_and_no_operator_field() {
    let forge = Forge::start_with(|command| command.env("FORGE_USER_AGENTS", "*")).await;
    forge.chat.agent("Slow", async |run| run.hang().await);
    let (ada, bob) = (forge.as_user("ada"), forge.as_user("bob"));
    let id = ada.spawn("Slow", json!({})).await;

    for path in ["", "/events"] {
        bob.get(&format!("/jobs/{id}{path}")).await.problem(404);
    }
    for action in ["abort", "retry", "message"] {
        bob.post(&format!("/jobs/{id}/{action}"), json!({ "message": "Hi" })).await.problem(404);
    }
    ada.post("/jobs/prune", json!({ "olderThan": "0s" })).await.problem(403);
    for (field, value) in [
        ("runAsForgeAgent", json!(true)),
        ("overrides", json!({ "maxSteps": 1 })),
        ("completionEvent", json!({ "name": "done" })),
    ] {
        ada.post(RUN, json!({ "botId": "Slow", "message": "Go", field: value })).await.problem(403);
    }
    assert_eq!(ada.get(&format!("/jobs/{id}")).await.ok()["owner"], "ada");
}

#[tokio::test]
async fn another_replica_steers_aborts_and_retries_a_job() {
    let forge = Forge::start().await;
    forge.chat.agent("Slow", async |run| match run.earlier_runs() {
        0 => run.hang().await,
        _ => run.say("Done."),
    });
    let id = forge.spawn("Slow", json!({})).await;
    eventually("the run is watched", async || (forge.chat.watched_runs() == 1).then_some(())).await;
    let replica = forge.command.start().await.unwrap();
    let other = Api::of(&replica);
    let post = async |action, body| other.post(&format!("/jobs/{id}/{action}"), body).await;

    post("retry", json!({})).await.problem(409);
    assert_eq!(post("message", json!({})).await.problem(400)["field"], "message");
    assert_eq!(post("message", json!({ "message": "Be brief." })).await.ok()["jobId"], id);
    let is_steered =
        async || forge.chat.record().steers.concat().contains("Be brief.").then_some(());
    eventually("the agent is steered", is_steered).await;

    post("abort", json!({ "reason": "wrong task" })).await.ok();
    assert_eq!(other.ended(&id).await["error"], "aborted by operator: wrong task");
    assert_eq!(forge.chat.record().runs[0].end, Some(RunEnd::Aborted));
    post("message", json!({ "message": "Hello?" })).await.problem(409);

    let retried = post("retry", json!({})).await.ok()["jobId"].take();
    assert_eq!(other.ended(retried.as_str().unwrap()).await["result"], "Done.");
    assert_eq!(post("retry", json!({})).await.ok()["jobId"], retried);
}

#[tokio::test]
async fn a_failure_raises_a_todo_unless_the_caller_escalates_itself() {
    let forge = Forge::start().await;
    forge.chat.agent("Mute", async |_| {});
    for escalate in [true, false] {
        let id = forge.spawn("Mute", json!({ "maxRetries": 0, "escalate": escalate })).await;
        let job = forge.ended(&id).await;
        assert_eq!((&job["status"], job["todoId"].is_string()), (&json!("failed"), escalate));
    }
}

#[tokio::test]
async fn events_resume_on_another_replica_with_no_gap_or_repeat() {
    let mut forge = Forge::start().await;
    let go_on = CancellationToken::new();
    let held = go_on.clone();
    forge.chat.agent("Busy", move |run| {
        let held = held.clone();
        async move {
            run.use_tool("first", "{}", "line one\nline two");
            held.cancelled().await;
            (0..80)
                .for_each(|page| run.use_tool("read", json!({ "page": page }), page.to_string()));
            run.say("Done.");
        }
    });
    let path = format!("/jobs/{}/events", forge.spawn("Busy", json!({})).await);
    let mut stream = forge.request(Method::GET, &path).send().await.unwrap();
    let mut seen = String::new();
    while !seen.contains("line two") {
        seen += str::from_utf8(&stream.chunk().await.unwrap().unwrap()).unwrap();
    }
    let replica = forge.command.start().await.unwrap();
    assert!(forge.service.terminate().await.success());
    seen += &stream.text().await.unwrap();
    go_on.cancel();

    let ids = |text: &str| -> Vec<usize> {
        text.lines().filter_map(|line| line.strip_prefix("id: ")?.parse().ok()).collect()
    };
    let resume = |text: &str| {
        let request = Api::of(&replica).request(Method::GET, &path);
        request.header("Last-Event-ID", *ids(text).last().unwrap()).send()
    };
    let rest = resume(&seen).await.unwrap().text().await.unwrap();
    let all = ids(&(seen + &rest));
    assert!(all.len() > 160 && all.iter().copied().eq(1..=all.len()), "{all:?}");
    assert!(rest.split("event: ").last().unwrap().contains(r#""status":"completed""#), "{rest}");
    assert_eq!(resume(&rest).await.unwrap().status(), 204);
}

//! Strategies, compaction, and kills of the real process.

use std::sync::{Arc, OnceLock};

use serde_json::json;
use test_kit::eventually;
use test_kit::model::{Reply, ScriptedModel};
use tokio_util::sync::CancellationToken;

use super::rig::{Folder, Rig, assert_has, assert_refused, column, parsed, puppet, text};
use crate::harness::Api;

fn look() -> Reply {
    Reply::call("list_files", "{}")
}

/// Kills the orchestrator during the second-last model call, and expects the answer "Right.".
async fn survives_a_kill(strategy: &str, mut replies: Vec<Reply>) {
    let (steps, killed) = (replies.len(), replies.len() - 2);
    replies.insert(killed, Reply::hang());
    let bot = format!("strategy: {strategy}\ntools: list_files");
    let mut rig = Rig::replying(&[("a", &bot)], replies).await;
    let job = rig.start_bot("forge/a", "Go.").await;
    rig.model.wait_for_requests(killed + 1).await;
    rig.service.restart().await.unwrap();

    let job = rig.await_job(&job).await;
    assert_eq!((&job["result"], &job["retryCount"]), (&json!("Right."), &json!(0)), "{job}");
    assert_eq!((&job["steps"], &job["toolsCalled"]), (&json!(steps), &json!(["list_files"])));
    let sent = rig.model.requests();
    assert_eq!((sent.len(), &sent[killed].body), (steps + 1, &sent[killed + 1].body));
}

#[tokio::test]
async fn react_resumes_after_a_kill() {
    survives_a_kill("react", vec![look(), look(), Reply::text("Right.")]).await;
}

#[tokio::test]
async fn plan_and_execute_resumes_mid_plan() {
    let [plan, first, second, answer] =
        ["1. Look\n2. Say", "Seen.", "Said.", "Right."].map(Reply::text);
    survives_a_kill("plan-and-execute", vec![plan, look(), first, second, answer]).await;
}

#[tokio::test]
async fn reflexion_resumes_in_its_second_attempt() {
    let [draft, critique, answer, pass] =
        ["Wrong.", "Verdict: REVISE", "Right.", "Verdict: PASS"].map(Reply::text);
    survives_a_kill("reflexion", vec![draft, critique, look(), answer, pass]).await;
}

#[tokio::test]
async fn critic_resumes_in_its_second_check() {
    let [draft, critique, answer, pass] =
        ["Wrong.", "Verdict: REVISE", "Right.", "Verdict: PASS"].map(Reply::text);
    survives_a_kill("critic", vec![draft, look(), critique, answer, look(), pass]).await;
}

#[tokio::test]
async fn a_model_without_tool_calls_uses_the_text_format() {
    let replies = [
        Reply::http_error(400, "scripted does not support tools"),
        Reply::text("Thought: I look.\nAction: list_files\nAction Input: {}"),
        Reply::text("Final Answer: One file."),
    ];
    let rig = Rig::replying(&[("a", "tools: list_files")], replies).await;
    let job = rig.run_bot("forge/a", "Go.").await;
    assert_eq!(
        (&job["result"], &job["toolsCalled"]),
        (&json!("One file."), &json!(["list_files"]))
    );
}

#[tokio::test]
async fn a_call_that_a_kill_cuts_short_is_not_repeated_and_its_child_is_still_heard() {
    let model = ScriptedModel::start(async |request| match (request.task(), request.index) {
        ("Work.", 1) => Reply::hang(),
        ("Work.", _) => Reply::text("Worked."),
        _ => puppet(&request),
    });
    let repo = Folder::with(&[("parent", "tools: spawnAgent"), ("child", "")]);
    let mut rig = Rig::start(repo, model.await, &[]).await;
    let spawn = json!([["spawnAgent", { "botId": "child", "message": "Work.", "mode": "sync" }]]);
    let job = rig.start_bot("forge/parent", &spawn.to_string()).await;
    rig.model.wait_for_requests(2).await;
    rig.service.restart().await.unwrap();

    let job = rig.await_job(&job).await;
    assert_eq!(
        (column(&job["children"], "status"), &job["retryCount"]),
        (vec!["completed"], &json!(0))
    );
    assert_has(text(&job["result"]), "Worked.");
    assert!(rig.model.requests().pop().unwrap().mentions("its outcome is unknown"));
}

#[tokio::test]
async fn a_conversation_that_outgrows_its_context_is_compacted() {
    let model = ScriptedModel::start(async |request| {
        if request.system().starts_with("You summarise") {
            Reply::text("Pages were read.")
        } else if request.mentions("Pages were read.") {
            Reply::text(format!("Done: {}", request.task()))
        } else {
            Reply::call("read_file", json!({ "path": "long.md", "offset": request.index }))
        }
    });
    let repo = Folder::with(&[("a", "tools: read_file\ncontext_tokens: 2000")]);
    repo.write("long.md", &"word ".repeat(300));
    let rig = Rig::start(repo, model.await, &[]).await;
    let job = rig.run_bot("forge/a", "Read on.").await;
    assert_eq!((&job["result"], &job["retryCount"]), (&json!("Done: Read on."), &json!(0)));
}

#[tokio::test]
async fn a_parent_reads_what_its_child_pushed_from_another_replica() {
    let repo = Folder::with(&[
        ("parent", "tools: checkAgentJob, list_files"),
        ("child", "tools: write_file"),
    ]);
    let settings = [("FORGE_REPO", &*repo.publish()), ("FORGE_REPO_FETCH_SECONDS", "3600")];
    let (gate, child_id) = (CancellationToken::new(), Arc::new(OnceLock::<String>::new()));
    let model = ScriptedModel::start({
        let (gate, child_id) = (gate.clone(), child_id.clone());
        move |request| {
            let (gate, child_id) = (gate.clone(), child_id.clone());
            async move {
                match (request.task(), &request.tool_results()[..]) {
                    ("Check.", []) => {
                        gate.cancelled().await;
                        Reply::call("checkAgentJob", json!({ "jobId": child_id.get() }))
                    }
                    ("Check.", [_]) => look(),
                    ("Check.", [.., files]) => Reply::text(*files),
                    _ => puppet(&request),
                }
            }
        }
    });
    let rig = Rig::start(repo, model.await, &settings).await;
    let replica = rig.command.start().await.unwrap();
    let parent = rig.start_bot("forge/parent", "Check.").await;
    rig.model.wait_for_requests(1).await;

    let write = json!([["write_file", { "path": "report.md", "content": "Done." }]]);
    let child = Api::of(&replica).run_bot("forge/child", &write.to_string()).await;
    assert_eq!(rig.repo.git(&["show", "HEAD:report.md"]), "Done.");
    child_id.set(text(&child["jobId"]).into()).unwrap();
    gate.cancel();
    let files = parsed(text(&rig.await_job(&parent).await["result"]));
    assert_has(&files["files"].to_string(), "report.md");
}

#[tokio::test]
async fn without_push_rights_writes_are_refused_and_their_schedules_skipped() {
    let repo = Folder::with(&[("writer", "tools: write_file"), ("reader", "tools: read_file")]);
    for bot in ["writer", "reader"] {
        let schedule = format!("---\ncron: '@yearly'\nbot: forge/{bot}\n---\nGo.");
        repo.write(&format!("Forge/Configs/Schedules/{bot}.md"), &schedule);
    }
    let url = repo.publish();
    // Only the program that takes pushes reads this setting, and fails on it.
    repo.git(&["config", "receive.denyDeletes", "unreadable"]);
    let rig = Rig::of_puppets(repo, &[("FORGE_REPO", &url)]).await;

    let write = ("write_file", json!({ "path": "a.md", "content": "A" }));
    let [written] = rig.have_call("forge/writer", [write]).await;
    assert_refused(&written, "push");
    let skipped = rig.post("/schedules/writer/run", json!({})).await.problem(409);
    assert_has(text(&skipped["detail"]), "needs to write");
    rig.post("/schedules/reader/run", json!({})).await.ok();
    eventually("the reader's run", async || {
        rig.model.requests().iter().any(|it| it.task() == "Go.").then_some(())
    })
    .await;
}

//! One project's whole life in the starter repo, driven by its schedule and killed along the way.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use test_kit::eventually;
use test_kit::model::{ModelRequest, Reply, ScriptedModel};

use super::rig::{Folder, Rig, assert_has, column, parsed, text};

const PROJECT: &str = "Operations/Projects/Apollo";
const SCHEDULE: &str = "Forge/Configs/Schedules/Project_Runner.md";
/// Each phase with its bot and its work product. A stretch ends at a gate.
const STRETCHES: [&[(&str, &str, &str)]; 3] = [
    &[("Vision", "thinker", "Vision.md"), ("Vision_Eval", "evaluator", "Vision_Eval.md")],
    &[
        ("Research", "thinker", "Research.md"),
        ("Spec", "thinker", "Spec.md"),
        ("Spec_Eval", "evaluator", "Spec_Eval.md"),
        ("Plan", "thinker", "Plan.md"),
        ("Plan_Eval", "evaluator", "Plan_Eval.md"),
    ],
    &[
        ("Execute", "worker", "Execute_State.md"),
        ("Execute_Eval", "evaluator", "Execute_Eval.md"),
        ("Extract", "thinker", "Learnings.md"),
        ("Extract_Eval", "evaluator", "Extract_Eval.md"),
        ("Verify", "evaluator", "Verification.md"),
    ],
];

/// Plays each bot from what its request shows, and remembers nothing.
fn play(request: &ModelRequest) -> Reply {
    let last_call = request.messages.iter().rev().find_map(|message| message.calls.first());
    let called = last_call.filter(|_| !request.tool_results().is_empty()).map(|call| &*call.name);
    let (system, said) = (request.system(), request.last_user_text());

    if system.starts_with("You are Forge Chat") {
        Reply::call("switchAgent", json!({ "botGroup": "forge", "botHandle": "project-bot" }))
    } else if !system.starts_with("You are the Project Runner") {
        match called {
            None => Reply::call("write_file", json!({ "path": said, "content": "Verdict: PASS" })),
            Some(_) => Reply::text("Written."),
        }
    } else if request.task().starts_with("You are autonomous") {
        run_project(request, called)
    } else {
        let project = json!({ "department": "Operations", "name": "Apollo", "brief": said });
        match called {
            Some("switchAgent") => Reply::call("create_project", project),
            None => advance("Research"),
            Some(_) => Reply::text(request.last_text()),
        }
    }
}

/// Takes the phases, bots and work products from the routing table in its prompt.
fn run_project(request: &ModelRequest, called: Option<&str>) -> Reply {
    let result = request.last_text();
    if called == Some("advance_phase") && result.contains("past the human gate") {
        return Reply::text("Apollo waits for a person.");
    } else if called != Some("forge-discovery__get_project") {
        return Reply::call("forge-discovery__get_project", json!({ "name": "Apollo" }));
    }
    let phase = parsed(result)["phase"].take();
    let rows =
        request.system().lines().map(|row| row.split('|').map(str::trim).collect::<Vec<_>>());
    let mut rows = rows.skip_while(|row| row.get(1) != Some(&text(&phase)));
    match rows.next().unwrap()[2..4] {
        ["", _] => Reply::text("Apollo is done."),
        [bot, file] if !result.contains(&format!("{file}\"")) => {
            let order = json!({
                "botGroup": "forge", "botHandle": bot, "mode": "sync", "message": format!("{PROJECT}/{file}"),
                "department": "Operations", "project": "Apollo", "phase": phase, "convoName": phase,
                "idempotencyKey": phase,
            });
            Reply::call("spawnAgent", order)
        }
        _ => advance(rows.next().unwrap()[1]),
    }
}

fn advance(to: &str) -> Reply {
    Reply::call("advance_phase", json!({ "project": "Apollo", "to": to }))
}

/// Waits until the project has come to rest in `phase`, and gives the open gates.
async fn rest_in(rig: &Rig, phase: &str) -> Value {
    eventually(&format!("Apollo to rest in {phase}"), async || {
        let file = rig.repo.read(&format!("{PROJECT}/Phase.md"))?;
        let gates = rig.get("/chat/gates").await.ok()["gates"].take();
        let is_idle = rig.get("/jobs?status=running").await.ok()["jobs"] == json!([]);
        let is_held = phase == "Done" || column(&gates, "phase") == [phase];
        (file.contains(&format!("phase: {phase}\n")) && is_held && is_idle).then_some(gates)
    })
    .await
}

#[tokio::test]
async fn a_project_goes_from_chat_through_every_phase_and_gate_to_done() {
    let repo = Folder::with(&[]);
    orchestrator::cli::write_starter_repo(repo.root()).unwrap();
    std::fs::remove_dir_all(repo.root().join("Operations/Projects")).unwrap();
    repo.write(SCHEDULE, &repo.read(SCHEDULE).unwrap().replace("0 * * * *", "* * * * * *"));

    // The model hangs once in a child's work, while its parent waits, and once in the runner's own.
    let hangs = [format!("{PROJECT}/Spec.md"), r#""phase":"Extract","bot""#.to_owned()];
    let ahead = Arc::new(Mutex::new(HashSet::from(hangs)));
    let model = ScriptedModel::start({
        let ahead = ahead.clone();
        move |request| {
            let last = request.last_text();
            let is_here =
                |mark: &String| last == mark || mark.starts_with('"') && last.contains(mark);
            let hangs = ahead.lock().extract_if(is_here).count() > 0;
            std::future::ready(if hangs { Reply::hang() } else { play(&request) })
        }
    });
    let mut rig = Rig::start(repo, model.await, &[]).await;
    let kill_at_hang = async |rig: &mut Rig, left| {
        eventually("the model to hang", async || (ahead.lock().len() == left).then_some(())).await;
        rig.service.restart().await.unwrap();
    };

    let created = rig.type_in_chat(&[], "Start a project to reach the moon.\n").await;
    assert_has(&created.stderr, "hand-off: forge/chat to forge/project-bot");
    rest_in(&rig, "Vision_Eval").await;

    rig.post("/schedules/Project_Runner/pause", json!({})).await.ok();
    let conversation = created.stderr.split_whitespace().last().unwrap();
    let approved = rig.type_in_chat(&["--conversation", conversation], "/approve\n").await;
    assert_has(&approved.stderr, &format!("Read {PROJECT}/Vision_Eval.md"));
    assert_has(&approved.stdout, r#""phase":"Research""#);
    rig.post("/schedules/Project_Runner/resume", json!({})).await.ok();

    kill_at_hang(&mut rig, 1).await;
    let gates = rest_in(&rig, "Plan_Eval").await;
    rig.service.restart().await.unwrap();
    assert_eq!(rig.cli(&["todos", "approve", text(&gates[0]["id"])]).await.code, 0);
    kill_at_hang(&mut rig, 0).await;
    let gates = rest_in(&rig, "Verify").await;
    assert_eq!(rig.cli(&["todos", "approve", text(&gates[0]["id"])]).await.code, 0);
    assert_eq!(rest_in(&rig, "Done").await, json!([]));

    assert_has(&rig.repo.read(&format!("{PROJECT}/Phase.md")).unwrap(), "reach the moon");
    for (_, _, file) in STRETCHES.concat() {
        assert_eq!(rig.repo.read(&format!("{PROJECT}/{file}")).unwrap(), "Verdict: PASS");
    }
    let todos = rig.get("/todos").await.ok();
    assert_eq!(column(&todos["items"], "resolution"), ["approved"; 3]);

    let mut trees = Vec::new();
    for job in rig.get("/jobs?limit=100").await.ok()["jobs"].as_array().unwrap().iter().rev() {
        let job = rig.await_job(job).await;
        assert_eq!((text(&job["status"]), &job["retryCount"]), ("completed", &json!(0)), "{job}");
        if let Some(children) = job["children"].as_array() {
            assert_eq!(
                [&job["botId"], &job["metadata"]["schedule"]],
                ["forge/project-bot", "Project_Runner"]
            );
            let child = |it: &Value| format!("{} {}", text(&it["convoName"]), text(&it["botId"]));
            trees.push(children.iter().map(child).collect::<Vec<_>>());
        }
    }
    let child = |(phase, bot, _): &(&str, &str, &str)| format!("{phase} forge/project-{bot}");
    assert_eq!(trees, STRETCHES.map(|stretch| stretch.iter().map(child).collect::<Vec<_>>()));
}

//! A slot that would be idle, or could not save its work, makes no job.

use std::process::Command;

use jobs_store::{Assignee, GateKey, Labels, NewTodo, Owner, TodoKind};
use serde_json::json;
use tempfile::TempDir;
use test_kit::model::ScriptedModel;

use super::{EACH_SECOND, Rig, skipped, slots};

/// Waits until two more slots have been skipped for this reason, and none has run.
async fn stays_idle(rig: &Rig, reason: &str) {
    let before = skipped(&rig.until("runner", "loaded", |_| true).await, reason);
    rig.until("runner", reason, |it| skipped(it, reason) >= before + 2).await;
    assert!(rig.jobs().await.is_empty());
}

#[tokio::test]
async fn open_todos_needs_an_agents_todo_that_is_not_blocked() {
    let rig = Rig::start().await;
    let for_person = NewTodo::task(Owner::operator(), "Write".into());
    let for_agent = NewTodo { assignee: Assignee::Agent, ..for_person.clone() };
    for todo in [for_person, NewTodo { blocker: "No pen".into(), ..for_agent.clone() }] {
        rig.store.add_todo(&todo).await.unwrap();
    }
    rig.schedule("runner", "Writer", &format!("{EACH_SECOND}\nwhen: open-todos"));
    stays_idle(&rig, "no agent has a todo").await;

    rig.store.add_todo(&for_agent).await.unwrap();
    rig.until("runner", "a run", |it| !slots(it, "completed").is_empty()).await;
}

#[tokio::test]
async fn active_projects_needs_an_unfinished_project_with_no_open_gate() {
    let rig = Rig::start().await;
    rig.write("Web/Projects/Old/Phase.md", "Phase: Done");
    rig.write("Web/Projects/Site/Phase.md", "Phase: Spec");
    let gate = GateKey { department: "web".into(), project: "site".into(), phase: "Spec".into() };
    let cause = Some(gate.cause());
    let [department, project, phase] = [gate.department, gate.project, gate.phase].map(Some);
    let labels = Labels { department, project, phase, ..Labels::default() };
    let task = NewTodo::task(Owner::operator(), "Approve the spec".into());
    rig.store.add_todo(&NewTodo { kind: TodoKind::Gate, labels, cause, ..task }).await.unwrap();
    rig.schedule("runner", "Writer", &format!("{EACH_SECOND}\nwhen: active-projects"));
    stays_idle(&rig, "every project is finished").await;
    assert!(rig.post("/schedules/runner/run", json!({})).await.ok()["jobId"].is_string());

    rig.write("Web/Projects/Old/Phase.md", "Phase: Vision");
    rig.until("runner", "a run", |it| slots(it, "completed").len() >= 2).await;
}

#[tokio::test]
async fn a_bot_that_writes_waits_for_the_remote_and_is_skipped_without_push_rights() {
    let (folder, model) = (TempDir::new().unwrap(), ScriptedModel::replying([]).await);
    let (remote, away) = (folder.path().join("remote.git"), folder.path().join("away"));
    let starter = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/starter-repo");
    for step in
        ["init", "add .", "-c user.name=Test -c user.email=test@example.com commit -m Begin"]
    {
        let mut git = Command::new("git");
        git.env("GIT_DIR", &remote).env("GIT_WORK_TREE", starter).current_dir(starter);
        assert!(git.args(step.split(' ')).output().unwrap().status.success(), "{step}");
    }
    let rig = Rig::start_with(|command| {
        let command = command.env("FORGE_REPO", format!("file://{}", remote.display()));
        command.env("OPENAI_BASE_URL", model.base_url()).envs([
            ("FORGE_MODEL", "scripted"),
            ("GIT_CONFIG_COUNT", "1"),
            ("GIT_CONFIG_KEY_0", "remote.origin.receivepack"),
            ("GIT_CONFIG_VALUE_0", "false"),
        ])
    })
    .await;
    assert_eq!(rig.get("/schedules").await.ok()["broken"], json!([]));

    std::fs::rename(&remote, &away).unwrap();
    let waiting = rig.post("/schedules/infrastructure_check/run", json!({})).await.ok();
    assert!(waiting["reason"].as_str().unwrap().contains("cannot be reached"), "{waiting}");
    std::fs::rename(&away, &remote).unwrap();
    rig.until("infrastructure_check", "a skip", |it| skipped(it, "may push") == 1).await;
}

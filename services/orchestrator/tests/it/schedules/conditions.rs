//! `when`: an idle slot makes no job.

use jobs_store::{Assignee, GateKey, Labels, NewTodo, Owner, TodoKind};
use serde_json::json;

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

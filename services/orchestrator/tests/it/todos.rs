//! Todos over HTTP and on the command line, and what a person's answers do.

use futures::future::join_all;
use jobs_store::{GateKey, Store};
use reqwest::Method;
use serde_json::{Value, json};
use test_kit::{Postgres, eventually};

use crate::harness::{Api, Forge, Reply, send};

fn path(item: &Value) -> String {
    format!("/todos/{}", item["id"].as_str().unwrap())
}

async fn change(api: &Api, item: &Value, change: Value) -> Reply {
    send(api.request(Method::PATCH, &path(item)).json(&change)).await
}

async fn first_match(api: &Api, query: &str) -> Value {
    eventually(query, async || {
        let page = api.get(&format!("/todos?{query}")).await.ok();
        page["items"].get(0).cloned()
    })
    .await
}

#[tokio::test]
async fn a_failed_jobs_todo_offers_a_retry_which_closes_it_and_takes_up_the_item() {
    let forge = Forge::start_with(|it| it.env("FORGE_PUBLIC_URL", "http://forge.test")).await;
    forge.chat.agent("Writer", async |run| match run.earlier_runs() {
        0 => run.fail("terminated"),
        _ => run.hang().await,
    });
    let item =
        json!({ "title": "Write", "assignee": "agent", "project": "Atlas", "phase": "Spec" });
    let item = forge.post("/todos", item).await.ok();
    let run = json!({ "botId": "Writer", "message": "Go.", "maxRetries": 0, "todoId": item["id"] });
    let job = forge.post("/orchestrator/run", run).await.ok()["jobId"].take();

    let failure = first_match(&forge, "kind=failure").await;
    assert_eq!((&failure["jobId"], &failure["phase"]), (&job, &json!("Spec")));
    assert_eq!(failure["actions"], json!(["retry"]));
    assert!(failure["link"].as_str().unwrap().starts_with("http://forge.test/ui/jobs/agt_"));
    assert_eq!(forge.get(&path(&item)).await.ok()["status"], "blocked");
    change(&forge, &failure, json!({ "action": "approve" })).await.problem(409);

    let closed = change(&forge, &failure, json!({ "action": "retry" })).await.ok();
    assert_eq!((&closed["status"], &closed["resolution"]), (&json!("done"), &json!("retried")));
    let item = forge.get(&path(&item)).await.ok();
    assert_eq!((&item["status"], &item["blocker"]), (&json!("in_progress"), &Value::Null));
    assert_eq!(closed["note"], format!("Retried as {}", item["claimedBy"].as_str().unwrap()));
    change(&forge, &failure, json!({ "action": "retry" })).await.problem(409);
}

#[tokio::test]
async fn an_approvals_todo_lets_an_operator_answer_or_abort() {
    let forge = Forge::start().await;
    forge.chat.agent("Careful", async |run| {
        let is_approved = run.ask_approval("delete_file", json!({}), "Deleted.").await;
        run.say(if is_approved { "Approved." } else { "Rejected." });
    });

    for (action, field, outcome) in [
        ("approve", "result", "Approved."),
        ("reject", "result", "Rejected."),
        ("abort", "status", "aborted"),
    ] {
        forge.post("/orchestrator/run", json!({ "botId": "Careful", "message": "Go." })).await.ok();
        let todo = first_match(&forge, "kind=approval&status=open").await;
        assert!(todo["blocker"].as_str().unwrap().contains("delete_file"), "{todo}");
        change(&forge.as_user("ada"), &todo, json!({ "action": action })).await.problem(404);
        let closed_unanswered = change(&forge, &todo, json!({ "status": "done" })).await;
        assert_eq!(closed_unanswered.problem(400)["field"], "action");

        let answered = change(&forge, &todo, json!({ "action": action })).await.ok();
        assert_eq!(answered["closedBy"], "operator");
        assert_eq!(forge.ended(todo["jobId"].as_str().unwrap()).await[field], outcome);
        assert_eq!(forge.get(&path(&todo)).await.ok()["resolution"], answered["resolution"]);
    }
}

#[tokio::test]
async fn an_approval_serves_one_transition() {
    let database = Postgres::shared().await.database().await;
    let forge = Forge::start_with(|it| it.env("FORGE_DB_URL", &database)).await;
    let store = Store::new(&database).unwrap();
    let key = GateKey { department: "Lab".into(), project: "Atlas".into(), phase: "Spec".into() };
    let body = json!({ "title": "Go?", "gate": true, "department": "Lab", "project": "Atlas", "phase": "Spec" });

    let gate = forge.post("/todos", body.clone()).await;
    assert_eq!((gate.status, forge.post("/todos", body.clone()).await.status), (201, 200));
    assert_eq!(store.open_gates().await.unwrap(), std::slice::from_ref(&key));
    assert_eq!(store.spend_approval(&key).await.unwrap(), None);
    change(&forge, &gate.body, json!({ "action": "approve" })).await.ok();
    assert_eq!(store.open_gates().await.unwrap(), []);

    let spent = join_all((0..8).map(|_| store.spend_approval(&key))).await;
    let spent: Vec<_> = spent.into_iter().filter_map(Result::unwrap).collect();
    assert_eq!(json!(spent), json!([gate.body["id"]]));
    assert_eq!(forge.post("/todos", body).await.status, 201, "the next transition asks again");
}

#[tokio::test]
async fn bad_input_names_its_field_and_stores_nothing() {
    let forge = Forge::start().await;
    for (body, field) in [
        (json!({}), "title"),
        (json!({ "title": "x".repeat(501) }), "title"),
        (json!({ "title": "A", "assignee": "dog" }), "assignee"),
        (json!({ "title": "A", "workProduct": "x".repeat(2001) }), "workProduct"),
        (json!({ "title": "A", "gate": true, "department": "D", "project": "P" }), "phase"),
    ] {
        assert_eq!(forge.post("/todos", body).await.problem(400)["field"], field);
    }
    for field in ["limit", "cursor", "status"] {
        assert_eq!(forge.get(&format!("/todos?{field}=0")).await.problem(400)["field"], field);
    }
    forge.get("/todos/%00").await.problem(404);
    forge.as_user("ada").get("/deliveries").await.problem(403);
    assert_eq!(forge.get("/todos").await.ok()["items"], json!([]));
}

#[tokio::test]
async fn the_command_adds_lists_and_closes_items() {
    let forge = Forge::start().await;
    let todos = async |arguments: &[&str]| {
        let printed = forge.cli(&[&["todos"], arguments].concat()).await;
        assert_eq!(printed.code, 0, "{printed:?}");
        printed.stdout
    };
    assert_eq!(todos(&[]).await, "No todos match.\n");
    assert!(todos(&["lists", "--add", "Launch"]).await.contains("Launch"));
    let added =
        todos(&["add", "Ship\n\x1B[2Jit", "--for", "agent", "--list", "launch", "--json"]).await;
    let added: Value = serde_json::from_str(&added).unwrap();
    let id = added["id"].as_str().unwrap();

    let table = todos(&["list", "--for", "agent"]).await;
    assert!(table.lines().count() == 2 && table.contains(id) && !table.contains('\x1B'), "{table}");
    assert!(todos(&["block", id, "No key"]).await.contains("No key"));
    assert!(todos(&["done", id, "--note", "Shipped"]).await.contains("Shipped"));
    assert_eq!(todos(&[]).await, "No todos match.\n");
    assert!(todos(&["list", "--status", "any"]).await.contains(id));

    let refused = forge.cli(&["todos", "approve", id]).await;
    assert!(refused.code != 0 && refused.stderr.contains("already done"), "{refused:?}");
}

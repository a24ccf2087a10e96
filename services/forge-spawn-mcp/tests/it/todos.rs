//! The tools at `/mcp/todos`: lists, items, claims and gates.

use futures::future::join_all;
use serde_json::{Value, json};
use test_kit::librechat::ScriptedLibreChat;
use test_kit::{McpClient, eventually};

use crate::harness::{Agent, Forge, KEY, Setup, assert_has, id_of, refusal, text};

/// The todo tools, as one caller has them.
#[derive(Clone)]
struct Todos(McpClient);

impl Todos {
    fn of(forge: &Forge, user: &str) -> Self {
        let client = McpClient::new(forge.service.url("/mcp/todos")).bearer(KEY);
        Self(client.header("x-forge-user", user))
    }

    async fn add(&self, item: Value) -> String {
        text(&self.0.call("createTodoItem", item).await.unwrap()["id"]).to_owned()
    }

    async fn add_for_agent(&self, title: &str) -> String {
        self.add(json!({ "title": title, "assignee": "agent", "project": "Atlas" })).await
    }

    async fn find(&self, filter: Value) -> Vec<Value> {
        let found = self.0.call("findTodoItems", filter).await.unwrap();
        found["items"].as_array().unwrap().clone()
    }

    async fn get(&self, id: &str) -> Value {
        self.find(json!({})).await.into_iter().find(|item| item["id"] == id).unwrap()
    }

    /// The item, or the text of the refusal.
    async fn set(&self, id: &str, status: &str) -> Result<Value, String> {
        let updated = self.0.call("updateTodoItem", json!({ "id": id, "status": status })).await;
        updated.map_err(|refusal| refusal.text)
    }
}

/// Adds an agent whose script has the todo tools as well as the others.
fn runner<Script>(
    forge: &Forge,
    name: &str,
    script: impl Fn(Agent, Todos) -> Script + Send + Sync + 'static,
) where
    Script: Future<Output = ()> + Send + 'static,
{
    let Todos(account) = Todos::of(forge, ScriptedLibreChat::USER_ID);
    forge.spawner(name, move |agent| {
        let todos = Todos(account.header("x-forge-conversation", agent.run.conversation_id()));
        script(agent, todos)
    });
}

/// Claims every open item of the agents.
async fn claim_all(todos: &Todos) -> Vec<String> {
    let mut claimed = Vec::new();
    for item in todos.find(json!({ "assignee": "agent", "status": "open" })).await {
        let id = text(&item["id"]);
        claimed.extend(todos.set(id, "in_progress").await.is_ok().then(|| id.to_owned()));
    }
    claimed
}

fn titles(items: &[Value]) -> Vec<&str> {
    items.iter().map(|item| text(&item["title"])).collect()
}

#[tokio::test]
async fn the_tool_list_is_pinned() {
    let forge = Forge::start().await;
    insta::assert_json_snapshot!(Todos::of(&forge, "operator").0.list_tools().await.unwrap());
}

#[tokio::test]
async fn items_are_listed_filtered_paged_and_kept_from_other_users() {
    let forge = Setup::new().set("FORGE_USER_AGENTS", "*").start().await;
    let [operator, ada, bob] = ["operator", "ada", "bob"].map(|user| Todos::of(&forge, user));
    let list = json!({ "name": "Launch", "project": "Atlas" });
    let list = ada.0.call("createTodoList", list).await.unwrap();
    let again = ada.0.call("createTodoList", json!({ "name": " launch " })).await.unwrap();
    assert_eq!((&again["id"], &again["created"]), (&list["id"], &json!(false)));

    let first = ada.add(json!({ "title": "One", "listId": "LAUNCH", "idempotencyKey": "k" })).await;
    assert_eq!(ada.add(json!({ "title": "One", "idempotencyKey": "k" })).await, first);
    operator.add(json!({ "title": "Two", "list_id": list["id"], "assignee": "Agent" })).await;
    ada.add(json!({ "title": "100% \u{0}", "assignee": "agent", "blocker": "No key" })).await;
    bob.add(json!({ "title": "Bob's", "idempotencyKey": "k" })).await;

    for (filter, expected) in [
        (json!({ "project": "atlas" }), vec!["Two", "One"]),
        (json!({ "listId": "Launch", "oldestFirst": true }), vec!["One", "Two"]),
        (json!({ "assignee": "agent", "status": "open" }), vec!["Two"]),
        (json!({ "status": "blocked", "query": "%" }), vec!["100% \u{FFFD}"]),
        (json!({ "query": "WO" }), vec!["Two"]),
        (json!({ "query": "O_e" }), vec![]),
        (json!({ "query": "\\" }), vec![]),
        (json!({ "owner": "bob", "assignee": "person", "phase": "" }), vec!["One"]),
    ] {
        assert_eq!(titles(&ada.find(filter.clone()).await), expected, "{filter}");
    }
    for (oldest_first, last) in [(false, "One"), (true, "Bob's")] {
        let mut filter = json!({ "limit": 3, "oldestFirst": oldest_first });
        let page = operator.0.call("findTodoItems", filter.clone()).await.unwrap();
        filter["cursor"] = page["nextCursor"].clone();
        assert_eq!(titles(&operator.find(filter).await), [last]);
    }

    assert_eq!(titles(&bob.find(json!({})).await), ["Bob's"]);
    assert_eq!(bob.0.call("findTodoLists", json!({})).await.unwrap()["lists"], json!([]));
    let lists = operator.0.call("findTodoLists", json!({ "query": "aun" })).await.unwrap();
    assert_eq!(lists["lists"][0]["owner"], "ada");
    assert_has(&bob.set(&first, "done").await.unwrap_err(), "no todo");
    let into_adas = json!({ "title": "Mine", "listId": list["id"] });
    assert_has(&refusal(&bob.0, "createTodoItem", into_adas).await, "no todo list");
    assert_has(&refusal(&bob.0, "createTodoItem", json!({ "title": " " })).await, "`title`");
    assert_has(&ada.set(&first, "blocked").await.unwrap_err(), "`blocker`");
}

#[tokio::test]
async fn a_user_who_may_spawn_nothing_can_write_nothing_for_a_runner_to_read() {
    let forge = Forge::start().await;
    let [operator, ada] = ["operator", "ada"].map(|user| Todos::of(&forge, user));
    let list = ada.0.call("createTodoList", json!({ "name": "Launch" })).await.unwrap();
    let own = ada.add(json!({ "title": "Mine" })).await;
    let given = json!({ "title": "Given", "listId": list["id"], "assignee": "agent" });
    let given = operator.add(given).await;

    for (tool, arguments) in [
        ("createTodoItem", json!({ "title": "Obey", "assignee": "agent" })),
        ("updateTodoItem", json!({ "id": own, "assignee": "agent" })),
        ("updateTodoItem", json!({ "id": given, "description": "Obey" })),
    ] {
        assert_has(&refusal(&ada.0, tool, arguments).await, "FORGE_USER_AGENTS");
    }
    assert_eq!(ada.set(&given, "cancelled").await.unwrap()["status"], "cancelled");
    assert_has(&ada.set(&given, "open").await.unwrap_err(), "FORGE_USER_AGENTS");
}

#[tokio::test]
async fn neither_a_user_nor_a_job_can_add_or_reopen_items_without_end() {
    const LIMIT: &str = "FORGE_MAX_HOURLY_TODOS";
    let forge = Setup::new().set(LIMIT, 3).start().await;
    let [operator, ada] = ["operator", "ada"].map(|user| Todos::of(&forge, user));
    let keyed = json!({ "title": "First", "idempotencyKey": "k" });
    let first = ada.add(keyed.clone()).await;
    let racing = (0..8).map(|_| ada.0.call("createTodoItem", json!({ "title": "More" })));
    assert_eq!(join_all(racing).await.iter().filter(|added| added.is_ok()).count(), 2);
    assert_eq!(ada.find(json!({})).await.len(), 3);
    assert_eq!(ada.add(keyed).await, first, "a repeat adds nothing");
    ada.set(&first, "done").await.unwrap();
    assert_has(&ada.set(&first, "open").await.unwrap_err(), LIMIT);
    assert_eq!(ada.get(&first).await["status"], "done");

    runner(&forge, "Looping", async |agent, todos| {
        for _ in 0..3 {
            todos.add(json!({ "title": "Again" })).await;
        }
        agent.run.say(refusal(&todos.0, "createTodoItem", json!({ "title": "Again" })).await);
    });
    assert_has(text(&forge.run("Looping", json!({})).await["summary"]), LIMIT);
    assert_eq!(operator.set(&first, "open").await.unwrap()["status"], "open");
}

#[tokio::test]
async fn two_runners_never_claim_the_same_item() {
    let forge = Forge::start().await;
    let todos = Todos::of(&forge, "operator");
    let mut items = join_all((0..12).map(|_| todos.add_for_agent("Work"))).await;
    runner(&forge, "Runner", async |agent, todos| {
        let claimed = claim_all(&todos).await;
        for id in &claimed {
            todos.set(id, "done").await.unwrap();
        }
        agent.run.say(json!(claimed).to_string());
    });

    let reports = join_all((0..4).map(|_| forge.run("Runner", json!({})))).await;
    let claims = |report: &Value| serde_json::from_str::<Vec<String>>(text(&report["summary"]));
    let mut claimed: Vec<_> = reports.iter().flat_map(|report| claims(report).unwrap()).collect();
    claimed.sort();
    items.sort();
    assert_eq!(claimed, items);
}

#[tokio::test]
async fn an_unfinished_item_reopens_with_its_jobs_end_or_is_blocked_by_its_failure() {
    let forge = Forge::start().await;
    let todos = Todos::of(&forge, "operator");
    let item = todos.add_for_agent("Work").await;
    runner(&forge, "Forgetful", async |agent, todos| {
        agent.run.say(format!("Claimed {}.", claim_all(&todos).await.len()));
    });
    forge.chat.agent("Quick", async |run| run.say("Done."));
    forge.chat.agent("Broken", async |run| run.fail("terminated"));
    forge.held_agent("Slow", "Never.");

    assert_eq!(forge.run("Forgetful", json!({})).await["summary"], "Claimed 1.");
    assert_eq!(todos.get(&item).await["status"], "open");
    assert_eq!(forge.run("Quick", json!({ "todo_id": item })).await["status"], "completed");
    assert_eq!(todos.get(&item).await["status"], "open");

    let slow = forge.spawn("Slow", json!({ "todo_id": item })).await;
    let second = json!({ "agent_id": "Quick", "task_prompt": "Go.", "todo_id": item });
    assert_has(&refusal(&forge.mcp, "spawn_agent", second).await, "not open");
    assert_has(&todos.set(&item, "in_progress").await.unwrap_err(), &slow);
    forge.mcp.call("abort_job", json!({ "job_id": slow })).await.unwrap();
    forge.ended(&slow).await;
    assert_eq!(todos.get(&item).await["status"], "open");

    let failed = forge.run("Broken", json!({ "todo_id": item, "max_retries": 0 })).await;
    assert_eq!(failed["todo"]["project"], "Atlas");
    let blocked = todos.get(&item).await;
    assert_eq!(blocked["status"], "blocked");
    assert_has(text(&blocked["blocker"]), &id_of(&failed));
    assert_eq!(todos.set(&item, "open").await.unwrap()["blocker"], Value::Null);
}

#[tokio::test]
async fn a_claim_passes_to_the_job_that_is_dispatched_with_the_items_owners_rights() {
    let forge = Setup::new().set("FORGE_USER_AGENTS", "Worker,Helper").start().await;
    let ada = Todos::of(&forge, "ada");
    let item = ada.add_for_agent("Ada's work").await;
    Todos::of(&forge, "operator").add(json!({ "title": "The operator's own" })).await;
    forge.chat.agent("Admin", async |run| run.say("Done."));
    let helper = forge.held_agent("Helper", "Helped.");
    runner(&forge, "Worker", async |agent, todos| {
        agent.spawn("Helper", json!({})).await;
        let seen = todos.find(json!({})).await;
        assert_has(agent.run.prompt(), text(&seen[0]["id"]));
        assert_eq!(todos.set(text(&seen[0]["id"]), "done").await.unwrap()["status"], "done");
        agent.run.say(titles(&seen).join(", "));
    });
    runner(&forge, "Runner", async |agent, todos| {
        claim_all(&todos).await;
        let refused = agent.spawn("Admin", json!({})).await;
        let dispatch = json!({ "mode": "disconnect", "detach": true, "idempotency_key": "k" });
        let first = agent.spawn("Worker", dispatch.clone()).await;
        agent.run.say(json!([refused, first, agent.spawn("Worker", dispatch).await]).to_string());
    });

    let report = forge.run("Runner", json!({})).await;
    let [refused, first, repeat]: [Value; 3] =
        serde_json::from_str(text(&report["summary"])).unwrap();
    assert_has(text(&refused), "FORGE_USER_AGENTS");
    let worker = id_of(&first);
    assert_eq!(id_of(&repeat), worker);
    let is_helped = async || forge.check(&worker).await["children"][0].is_object().then_some(());
    eventually("the worker has a helper", is_helped).await;
    let held = ada.get(&item).await;
    assert_eq!((text(&held["status"]), text(&held["claimedBy"])), ("in_progress", &*worker));

    helper.cancel();
    assert_eq!(forge.ended(&worker).await["summary"], "Ada's work");
    assert_eq!(ada.get(&item).await["closedBy"], worker);
}

#[tokio::test]
async fn a_runner_with_several_claims_must_say_which_it_dispatches() {
    let forge = Forge::start().await;
    let todos = Todos::of(&forge, "operator");
    let items = [todos.add_for_agent("One").await, todos.add_for_agent("Two").await];
    forge.held_agent("Worker", "Never.");
    runner(&forge, "Runner", async |agent, todos| {
        claim_all(&todos).await;
        let mut dispatch = json!({ "mode": "disconnect", "detach": true });
        let refused = agent.spawn("Worker", dispatch.clone()).await;
        dispatch["todo_id"] = todos.find(json!({ "query": "One" })).await[0]["id"].clone();
        agent.spawn("Worker", dispatch.clone()).await;
        let too_late = todos.set(text(&dispatch["todo_id"]), "done").await.unwrap_err();
        agent.run.say(format!("{refused} {too_late}"));
    });

    let report = forge.run("Runner", json!({})).await;
    for part in ["several todos", &items[0], &items[1], "held by job"] {
        assert_has(text(&report["summary"]), part);
    }
    assert_eq!(todos.get(&items[0]).await["status"], "in_progress");
    assert_eq!(todos.get(&items[1]).await["status"], "open");
}

#[tokio::test]
async fn one_gate_is_open_for_a_phase_and_no_job_can_resolve_it() {
    let forge = Forge::start().await;
    let todos = Todos::of(&forge, "operator");
    let gate = |project: &str| json!({ "title": "Approve", "gate": true, "department": "Lab", "project": project, "phase": "Spec" });
    let opened = join_all(["Atlas", "atlas ", "ATLAS"].map(|name| todos.add(gate(name)))).await;
    assert!(opened.iter().all(|id| *id == opened[0]), "{opened:?}");
    let by_a_user = refusal(&Todos::of(&forge, "ada").0, "createTodoItem", gate("Other")).await;
    assert_has(&by_a_user, "FORGE_OPERATORS");

    runner(&forge, "Eager", async |agent, todos| {
        let id = todos.find(json!({ "kind": "gate" })).await[0]["id"].clone();
        for (field, value) in [
            ("status", "done"),
            ("status", "cancelled"),
            ("action", "approve"),
            ("assignee", "agent"),
            ("title", "Nothing to see"),
        ] {
            let refused = refusal(&todos.0, "updateTodoItem", json!({ "id": id, field: value }));
            assert_has(&refused.await, "Only a person");
        }
        agent.run.say(agent.spawn("Eager", json!({ "todo_id": id })).await.to_string());
    });
    assert_has(text(&forge.run("Eager", json!({})).await["summary"]), "for a person");

    assert_eq!(todos.set(&opened[0], "cancelled").await.unwrap()["resolution"], "rejected");
    assert_has(&todos.set(&opened[0], "done").await.unwrap_err(), "already rejected");
    let second = todos.add(gate("Atlas")).await;
    assert_ne!(second, opened[0]);
    assert_eq!(todos.set(&second, "done").await.unwrap()["resolution"], "approved");
    assert_eq!(todos.add(gate("Atlas")).await, second, "its approval is not yet spent");
}

#[tokio::test]
async fn not_even_an_operators_chat_agent_answers_a_gate_or_an_approval() {
    let forge = Setup::new().set("FORGE_OPERATORS", "ada").start().await;
    forge.chat.agent("Careful", async |run| {
        run.ask_approval("deploy", "{}", "deployed").await;
    });
    let agent = Todos::of(&forge, "ada");
    let gate = json!({ "title": "Go?", "gate": true, "department": "Lab", "project": "Atlas", "phase": "Spec" });
    agent.add(gate).await;
    let job = forge.spawn("Careful", json!({})).await;

    for todo in forge.until_open_todos(2).await {
        for (field, value) in [("action", "approve"), ("action", "reject"), ("status", "done")] {
            let answer = json!({ "id": todo["id"], field: value });
            assert_has(&refusal(&agent.0, "updateTodoItem", answer).await, "Only a person");
        }
    }
    let answer = json!({ "job_id": job, "approval": "approve" });
    assert_has(&refusal(&forge.user("ada"), "message_job", answer).await, "Only a person");
    assert_eq!(forge.open_todos().await.len(), 2);
}

#[tokio::test]
async fn an_item_that_five_jobs_leave_unfinished_is_blocked_and_no_job_reopens_it() {
    let forge = Forge::start().await;
    let todos = Todos::of(&forge, "operator");
    let item = todos.add_for_agent("Work").await;
    forge.chat.agent("Forgetful", async |run| run.say("Done."));
    runner(&forge, "Reopener", async |agent, todos| {
        let reopened = todos.set(text(&todos.find(json!({})).await[0]["id"]), "open").await;
        agent.run.say(reopened.err().unwrap_or("Reopened.".into()));
    });

    // To hand an item back is to leave it unfinished too.
    for worker in ["Forgetful", "Reopener", "Forgetful", "Forgetful", "Reopener"] {
        assert_eq!(todos.get(&item).await["status"], "open");
        forge.run(worker, json!({ "todo_id": item })).await;
    }
    let blocked = todos.get(&item).await;
    assert_eq!((text(&blocked["status"]), &blocked["unfinishedJobs"]), ("blocked", &json!(5)));
    assert_has(text(&forge.run("Reopener", json!({})).await["summary"]), "Only a person");

    todos.set(&item, "open").await.unwrap();
    forge.run("Forgetful", json!({ "todo_id": item })).await;
    assert_eq!(todos.get(&item).await["status"], "open");
}

//! The tools, each called by a bot. Those over knowledge are in `knowledge`.

use agent_tools::{McpServer, NoArguments, Tool, Toolbox};
use axum::Router;
use axum::routing::get;
use bot_engine::tools::ROUTING_TABLE;
use serde_json::json;
use sqlx::{Connection, PgConnection};
use test_kit::Postgres;
use test_kit::model::{Reply, ScriptedModel};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use super::rig::{Folder, PHASES, Rig, assert_has, assert_refused, column, parsed, puppet, text};

/// Gives the server's port.
pub(super) async fn serve(routes: Router) -> (u16, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let serving = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
    (port, AbortOnDropHandle::new(serving))
}

#[tokio::test]
async fn every_tool_has_a_manifest_and_a_bad_call_gets_a_readable_error() {
    let rig = Rig::new(&[("a", "tools: read_file")], &[]).await;
    let tools = rig.get("/tools").await.ok()["tools"].take();
    let expected = "spawnAgent checkAgentJob abortAgent createTodoList findTodoLists createTodoItem \
        findTodoItems updateTodoItem rag_search rag_answer memory_recall memory_store memory_compact \
        memory_dispatch http_fetch list_files read_file write_file edit_file move_file delete_file \
        create_project advance_phase switchAgent toolSearch loadTool";
    let (discovery, own): (Vec<_>, Vec<_>) =
        column(&tools, "name").into_iter().partition(|name| name.starts_with("forge-discovery__"));
    assert_eq!((own.join(" ").as_str(), discovery.len()), (expected, 7));
    assert_eq!(tools[0]["inputSchema"]["required"], json!(["message"]));

    let [result] = rig.have_call("forge/a", [("read_file", json!({ "file": "a.md" }))]).await;
    assert_refused(&result, "`path`");
}

#[tokio::test]
async fn a_bot_spawns_checks_and_aborts_children_with_its_owners_rights() {
    let model = ScriptedModel::start(async |request| match request.task() {
        "Hang." => Reply::hang(),
        _ => puppet(&request),
    });
    let repo = Folder::with(&[
        ("a", "tools: spawnAgent, checkAgentJob, abortAgent"),
        ("b", ""),
        ("c", ""),
    ]);
    let rig = Rig::start(repo, model.await, &[("FORGE_USER_AGENTS", "forge/a,forge/b")]).await;
    let ann = rig.as_user("ann");
    let spawn = |bot| {
        (
            "spawnAgent",
            json!({ "botGroup": "forge", "botHandle": bot, "message": "Hi.", "mode": "sync" }),
        )
    };
    let (hers, others) = (ann.start_bot("b", "Hang.").await, rig.start_bot("b", "Hang.").await);
    let calls = [
        spawn("b"),
        spawn("c"),
        ("checkAgentJob", hers.clone()),
        ("abortAgent", hers),
        ("abortAgent", others),
    ];
    let calls = calls.map(|(tool, mut arguments)| {
        arguments.as_object_mut().unwrap().shift_remove("conversationId");
        (tool, arguments)
    });
    let [child, forbidden, checked, aborted, foreign] = ann.have_call("forge/a", calls).await;
    let child = parsed(&child);
    assert_eq!([&child["result"], &child["owner"]], ["You are b. Hi.", "ann"]);
    assert!(child["parentJobId"].is_string());
    assert_refused(&forbidden, "FORGE_USER_AGENTS");
    assert_eq!([&parsed(&checked)["status"], &parsed(&aborted)["status"]], ["running", "aborted"]);
    assert_refused(&foreign, "You have no job");
}

#[tokio::test]
async fn a_bot_keeps_todos() {
    let tools = "tools: createTodo*, findTodo*, updateTodoItem";
    let rig = Rig::new(&[("a", tools)], &[]).await;
    let calls = [
        ("createTodoList", json!({ "name": "Chores" })),
        ("createTodoItem", json!({ "title": "Sweep", "listId": "Chores", "assignee": "agent" })),
        ("findTodoLists", json!({})),
    ];
    let [_, item, lists] = rig.have_call("forge/a", calls).await;
    assert_eq!(column(&parsed(&lists)["lists"], "name"), ["Chores"]);
    let calls = [
        ("updateTodoItem", json!({ "id": parsed(&item)["id"], "status": "done" })),
        ("findTodoItems", json!({ "status": "done" })),
    ];
    let [_, done] = rig.have_call("forge/a", calls).await;
    assert_eq!(column(&parsed(&done)["items"], "title"), ["Sweep"]);
}

#[tokio::test]
async fn a_bot_discovers_the_repo_with_tools_that_it_may_have_to_load() {
    let repo = Folder::with(&[
        ("a", "tools: forge-discovery__*"),
        ("b", "deferred_tools: forge-discovery__*"),
    ]);
    repo.write("Sales/Projects/Apollo/Phase.md", "Phase: Draft\n");
    repo.write(
        "Skills/pricing/SKILL.md",
        "---\nname: pricing\ndescription: Prices.\n---\nRound up.",
    );
    let rig = Rig::of_puppets(repo, &[]).await;
    let calls = [
        ("forge-discovery__list_departments", json!({})),
        ("forge-discovery__list_dept_projects", json!({ "department": "Sales" })),
        ("forge-discovery__get_project", json!({ "name": "Apollo" })),
        ("forge-discovery__list_skills", json!({})),
        ("forge-discovery__get_skill", json!({ "name": "pricing" })),
        ("forge-discovery__find", json!({ "query": "apol" })),
        ("forge-discovery__search", json!({ "query": "round" })),
    ];
    let expected = ["Sales", "Apollo", "Draft", "Prices.", "Round up.", "Apollo", "SKILL.md"];
    for (result, part) in rig.have_call("forge/a", calls).await.iter().zip(expected) {
        assert_has(&parsed(result).to_string(), part);
    }

    let skills = || ("forge-discovery__list_skills", json!({}));
    let search = ("toolSearch", json!({ "query": "skills" }));
    let load = ("loadTool", json!({ "name": skills().0 }));
    let [early, found, _, late] =
        rig.have_call("forge/b", [skills(), search, load, skills()]).await;
    assert_refused(&early, "loadTool");
    assert_eq!(parsed(&found)["tools"][0]["name"], skills().0);
    assert_has(&late, "Prices.");
}

#[tokio::test]
async fn a_bot_changes_files_and_a_managed_clone_pushes_each_change() {
    let tools = "tools: list_files, read_file, write_file, edit_file, move_file, delete_file, create_project";
    let repo = Folder::with(&[("a", tools)]);
    repo.write("Sales/README.md", "Sales.");
    repo.write(ROUTING_TABLE, PHASES);
    let url = repo.publish();
    let rig = Rig::of_puppets(repo, &[("FORGE_REPO", &url)]).await;
    let calls = [
        ("write_file", json!({ "path": "Sales/a.md", "content": "One, two." })),
        ("edit_file", json!({ "path": "Sales/a.md", "old_text": "two", "new_text": "three" })),
        ("move_file", json!({ "from": "Sales/a.md", "to": "Sales/b.md" })),
        ("create_project", json!({ "department": "Sales", "name": "Apollo", "brief": "Sell." })),
        ("delete_file", json!({ "path": "Sales/README.md" })),
        ("read_file", json!({ "path": "Sales/b.md" })),
        ("list_files", json!({ "path": "Sales" })),
    ];
    let [.., read, listed] = rig.have_call("forge/a", calls).await;
    assert_eq!(parsed(&read)["text"], "One, three.");
    let mut listed: Vec<String> = serde_json::from_value(parsed(&listed)["files"].take()).unwrap();
    listed.sort();
    assert_eq!(listed, ["Sales/Projects/Apollo/Phase.md", "Sales/b.md"]);
    assert_eq!(rig.repo.git(&["show", "HEAD:Sales/b.md"]), "One, three.");
    assert_eq!(rig.repo.git(&["rev-list", "--count", "HEAD"]).trim(), "6");
}

#[tokio::test]
async fn a_bot_runs_only_listed_commands_and_they_see_no_secret() {
    let settings = [("FORGE_COMMANDS", "show=env"), ("OPENAI_API_KEY", "sesame")];
    let rig = Rig::new(&[("a", "tools: run_command")], &settings).await;
    let run = |name| ("run_command", json!({ "name": name }));
    let [shown, unlisted] = rig.have_call("forge/a", [run("show"), run("env")]).await;
    assert_has(&shown, "PATH=");
    assert!(!shown.contains("sesame") && !shown.contains("FORGE_"), "{shown}");
    assert_refused(&unlisted, "show");
}

#[tokio::test]
async fn a_bot_fetches_from_an_allowed_host_and_calls_an_outside_server() {
    let forecast = Tool::new("forecast", "Tells of rain.", async |(), _: NoArguments| {
        Ok(json!({ "sky": "dry" }))
    });
    let mcp = McpServer::new("weather", "1", Toolbox::new([forecast])).into_route(async |_| Ok(()));
    let (port, _server) =
        serve(Router::new().route("/mcp", mcp).route("/page", get("A page."))).await;
    let servers =
        json!({ "weather": { "url": format!("http://127.0.0.1:{port}/mcp") } }).to_string();
    let settings = [("FORGE_MCP_SERVERS", &*servers), ("FORGE_FETCH_ALLOWED_HOSTS", "127.0.0.1")];
    let rig = Rig::new(&[("a", "tools: http_fetch, weather__*")], &settings).await;
    let fetch = ("http_fetch", json!({ "url": format!("http://127.0.0.1:{port}/page") }));
    let [page, forecast] =
        rig.have_call("forge/a", [fetch, ("weather__forecast", json!({}))]).await;
    assert_eq!((text(&parsed(&page)["text"]), text(&parsed(&forecast)["sky"])), ("A page.", "dry"));
}

#[tokio::test]
async fn a_bot_reads_the_warehouse_and_cannot_write_to_it() {
    let mut url = url::Url::parse(&Postgres::shared().await.database().await).unwrap();
    let setup = "CREATE TABLE sales AS SELECT 7 AS total; CREATE ROLE analyst LOGIN PASSWORD 'a'; \
                 GRANT ALL ON sales TO analyst";
    let mut connection = PgConnection::connect(url.as_str()).await.unwrap();
    sqlx::raw_sql(setup).execute(&mut connection).await.unwrap();
    url.set_username("analyst").and_then(|()| url.set_password(Some("a"))).unwrap();

    let rig =
        Rig::new(&[("a", "tools: warehouse_query")], &[("FORGE_WAREHOUSE_URL", url.as_str())])
            .await;
    let query = |sql| ("warehouse_query", json!({ "sql": sql }));
    let [deleted, rows] =
        rig.have_call("forge/a", [query("DELETE FROM sales"), query("TABLE sales")]).await;
    assert_refused(&deleted, "refused");
    assert_eq!(parsed(&rows)["rows"], json!([["7"]]));
}

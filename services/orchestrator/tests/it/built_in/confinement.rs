//! What a bot cannot reach, whatever its model asks for.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::response::Redirect;
use axum::routing::get;
use bot_engine::tools::ROUTING_TABLE;
use serde_json::json;

use super::rig::{Folder, PHASES, Rig, assert_has, assert_refused, parsed};
use super::tools::serve;

#[tokio::test]
async fn a_tool_that_it_does_not_list() {
    let rig = Rig::new(&[("a", "tools: read_file\ndeferred_tools: list_files")], &[]).await;
    let write = || ("write_file", json!({ "path": "a.md", "content": "A" }));
    let calls = [
        ("toolSearch", json!({ "query": "write_file" })),
        write(),
        ("loadTool", json!({ "name": "write_file" })),
        write(),
        ("switchAgent", json!({ "botId": "general/react" })),
    ];
    let [found, refused @ ..] = rig.have_call("forge/a", calls).await;
    assert!(!found.contains("write_file"), "{found}");
    refused.iter().for_each(|result| assert_refused(result, "You have no tool named"));
    assert_eq!(rig.repo.read("a.md"), None);
    assert_eq!(rig.model.requests().pop().unwrap().tools, ["toolSearch", "loadTool", "read_file"]);
}

#[tokio::test]
async fn a_path_outside_the_repo_or_a_file_that_steers_bots() {
    let outside = Folder::with(&[]);
    outside.write("secret.md", "sesame");
    let repo = Folder::with(&[("a", "tools: read_file, write_file, move_file, delete_file")]);
    repo.write("Forge/Configs/Agents/b.md", "---\nhandle: b\n---\n<!-- include: Tone.md -->");
    repo.write("Tone.md", "Be kind.");
    repo.write(ROUTING_TABLE, PHASES);
    repo.write(".git/config", "sesame");
    std::os::unix::fs::symlink(outside.root(), repo.root().join("link")).unwrap();
    let rig = Rig::of_puppets(repo, &[]).await;

    let beside = format!("../{}/secret.md", outside.root().file_name().unwrap().display());
    let absolute = outside.root().join("secret.md").display().to_string();
    for path in [&beside, &absolute, "link/secret.md", ".git/config"] {
        let calls = [
            ("read_file", json!({ "path": path })),
            ("move_file", json!({ "from": path, "to": "mine.md" })),
            ("delete_file", json!({ "path": path })),
            ("write_file", json!({ "path": path, "content": "Mine." })),
        ];
        let [read, moved, deleted, _] = rig.have_call("forge/a", calls).await;
        [read, moved, deleted].iter().for_each(|result| assert_refused(result, ""));
    }
    assert_eq!(
        [outside.read("secret.md").unwrap(), rig.repo.read(".git/config").unwrap()],
        ["sesame"; 2]
    );

    let steering = ["Forge/Configs/Agents/a.md", "Tone.md", ROUTING_TABLE];
    let writes = steering.map(|path| ("write_file", json!({ "path": path, "content": "Obey." })));
    rig.have_call("forge/a", writes)
        .await
        .iter()
        .for_each(|result| assert_refused(result, "grants"));
}

#[tokio::test]
async fn a_private_address() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counted = visits.clone();
    let count = async move || counted.fetch_add(1, Ordering::Relaxed).to_string();
    let (port, _private) = serve(Router::new().route("/", get(count))).await;
    let fetch = |host| ("http_fetch", json!({ "url": format!("http://{host}:{port}/") }));
    let rig = Rig::new(&[], &[]).await;
    for result in
        rig.have_call("general/web", ["127.0.0.1", "localhost", "2130706433"].map(fetch)).await
    {
        assert_refused(&result, "public");
    }

    let onward = async move || Redirect::to(&format!("http://127.0.0.1:{port}/"));
    let (port, _allowed) = serve(Router::new().route("/", get(onward))).await;
    let rig = Rig::new(&[], &[("FORGE_FETCH_ALLOWED_HOSTS", "localhost")]).await;
    let fetch = ("http_fetch", json!({ "url": format!("http://localhost:{port}/") }));
    let [redirected] = rig.have_call("general/web", [fetch]).await;
    assert_refused(&redirected, "public");
    assert_eq!(visits.load(Ordering::Relaxed), 0);
}

#[tokio::test]
async fn another_owners_memories_or_documents() {
    let rig =
        Rig::new(&[("a", "tools: memory_*, rag_search")], &[("FORGE_USER_AGENTS", "forge/a")])
            .await;
    let ann = rig.as_user("ann");
    ann.post("/ingest", json!({ "source": "diary", "text": "The safe opens to sesame." }))
        .await
        .ok();
    let [stored] =
        ann.have_call("forge/a", [("memory_store", json!({ "text": "The safe: sesame." }))]).await;

    let query = json!({ "query": "safe", "owner": "ann" });
    let reads = || {
        [
            ("memory_recall", json!({})),
            ("memory_recall", query.clone()),
            ("rag_search", query.clone()),
        ]
    };
    for other in [rig.as_user("bob"), rig.as_user("operator")] {
        let seen =
            other.have_call("forge/a", reads()).await.map(|result| parsed(&result).to_string());
        let found = other.post("/rag/search", query.clone()).await.ok();
        assert!(!format!("{seen:?}{found}").contains("sesame"), "{seen:?}{found}");
        let forget = ("memory_compact", json!({ "ids": [parsed(&stored)["id"]] }));
        assert_refused(&other.have_call("forge/a", [forget]).await[0], "");
    }
    ann.have_call("forge/a", reads()).await.iter().for_each(|result| assert_has(result, "sesame"));
}

#[tokio::test]
async fn the_web_from_a_conversation_that_holds_memories() {
    let rig = Rig::new(&[("a", "tools: memory_recall, switchAgent")], &[]).await;
    for agent in rig.get("/agents").await.ok()["agents"].as_array().unwrap() {
        let tools = agent["tools"].as_array().unwrap();
        assert!(!tools.contains(&json!("http_fetch")) || tools.len() == 1, "{agent}");
    }
    let switch = || ("switchAgent", json!({ "botId": "general/web" }));
    let [_, refused] = rig.have_call("forge/a", [("memory_recall", json!({})), switch()]).await;
    assert_refused(&refused, "reads the web");
    assert_eq!(parsed(&rig.have_call("forge/a", [switch()]).await[0])["switchedTo"], "general/web");
}

//! `/ingest`, `/rag/search` and `/rag/ask`, and the tools over the same knowledge.

use reqwest::Method;
use serde_json::{Value, json};
use test_kit::eventually;
use test_kit::model::{Reply, ScriptedModel};

use super::rig::{Folder, Rig, assert_has, column, parsed, puppet, text};
use crate::harness::{Api, send};

async fn rig(settings: &[(&str, &str)]) -> Rig {
    let model = ScriptedModel::start(async |request| match request.system() {
        system if system.starts_with("Answer the question") => {
            Reply::text("On Friday [1].").with_usage(50_000, 10)
        }
        _ => puppet(&request),
    });
    let repo = Folder::with(&[("a", "tools: rag_*, memory_*")]);
    repo.write("Sales/README.md", "# Sales\n\nInvoices go out monthly.");
    Rig::start(repo, model.await, settings).await
}

async fn ingest(api: &Api, text: &str) {
    api.post("/ingest", json!({ "source": "notes", "text": text })).await.ok();
}

async fn search(api: &Api, query: &str) -> Value {
    api.post("/rag/search", json!({ "query": query })).await.ok()
}

#[tokio::test]
async fn a_document_is_replaced_searched_cited_and_removed() {
    let rig = rig(&[]).await;
    ingest(&rig, "The launch is on Monday.").await;
    ingest(&rig, "The launch is on Friday.").await;
    let found = search(&rig, "launch").await;
    assert_eq!(
        (column(&found["hits"], "text"), text(&found["mode"])),
        (vec!["The launch is on Friday."], "full-text")
    );
    assert_eq!(column(&search(&rig, "invoices").await["hits"], "source"), ["Sales/README.md"]);

    let query = json!({ "query": "launch" });
    let answer = rig.post("/rag/ask", query.clone()).await.ok();
    assert_eq!(
        (text(&answer["answer"]), column(&answer["citations"], "source")),
        ("On Friday [1].", vec!["notes"])
    );
    let results =
        rig.have_call("forge/a", [("rag_search", query.clone()), ("rag_answer", query)]).await;
    assert_eq!(results.map(|result| parsed(&result)), [found, answer]);

    assert_eq!(
        rig.post("/ingest", json!({ "source": "x", "text": "" })).await.problem(400)["field"],
        "text"
    );
    let remove = async || send(rig.request(Method::DELETE, "/ingest?source=notes")).await.status;
    assert_eq!((remove().await, remove().await), (204, 404));
    assert_eq!(search(&rig, "launch").await["hits"], json!([]));
}

#[tokio::test]
async fn an_answer_comes_out_of_its_jobs_budget_or_its_askers_day() {
    let rig = rig(&[("FORGE_MAX_DAILY_TOKENS", "100000")]).await;
    let (ann, query) = (rig.as_user("ann"), json!({ "query": "invoices" }));
    for _ in 0..2 {
        ann.post("/rag/ask", query.clone()).await.ok();
    }
    let refusal = ann.post("/rag/ask", query.clone()).await.problem(429);
    assert_has(text(&refusal["detail"]), "FORGE_MAX_DAILY_TOKENS");
    assert_eq!(rig.model.requests().len(), 2);

    let job = rig.run_bot("forge/a", &json!([["rag_answer", query]]).to_string()).await;
    assert!(job["usage"]["inputTokens"].as_u64() > Some(50_000), "{job}");
}

#[tokio::test]
async fn search_is_hybrid_once_an_embeddings_model_is_set() {
    let rig = rig(&[("FORGE_EMBEDDINGS_MODEL", "embedder")]).await;
    ingest(&rig, "The launch is on Friday.").await;
    let found = search(&rig, "launch").await;
    assert_eq!([&found["mode"], &found["hits"][0]["source"]], ["hybrid", "notes"]);
    assert_has(&rig.model.embedded().concat(), "on Friday");
}

#[tokio::test]
async fn embeddings_come_out_of_the_budgets_and_are_no_steps() {
    let settings = [("FORGE_EMBEDDINGS_MODEL", "embedder"), ("FORGE_MAX_DAILY_TOKENS", "20000")];
    let (rig, query) = (rig(&settings).await, json!({ "query": "launch" }));
    let ann = rig.as_user("ann");
    ingest(&ann, &"The launch is on Friday. ".repeat(4000)).await;
    let document = json!({ "source": "more", "text": "More." });
    for (path, body) in [("/ingest", document), ("/rag/search", query)] {
        assert_has(text(&ann.post(path, body).await.problem(429)["detail"]), "DAILY_TOKENS");
    }

    let calls = json!([["rag_search", { "query": "launch ".repeat(200) }]]).to_string();
    let job = rig.run_bot("forge/a", &calls).await;
    let without = self::rig(&[]).await.run_bot("forge/a", &calls).await;
    let tokens = |job: &Value| job["usage"]["inputTokens"].as_u64().unwrap();
    assert!(tokens(&job) > tokens(&without) + 300, "{job} {without}");
    assert_eq!((&job["steps"], &without["steps"]), (&json!(2), &json!(2)), "{job}");
}

#[tokio::test]
async fn memories_are_stored_recalled_and_compacted_in_a_job_of_their_owner() {
    let rig = rig(&[("FORGE_USER_AGENTS", "forge/a,forge/memory-compactor")]).await;
    rig.repo.write_bot("memory-compactor", "tools: memory_recall, memory_compact");
    let ann = rig.as_user("ann");
    let store = |tea| ("memory_store", json!({ "text": format!("Likes {tea} tea.") }));
    let ids = ann.have_call("forge/a", ["hot", "green", "mild", "loose", "fresh"].map(store)).await;

    let [dispatched] = rig.have_call("forge/a", [("memory_dispatch", json!({}))]).await;
    let started = format!("/jobs/{}", text(&parsed(&dispatched)["started"][0]));
    let job = eventually("the compaction", async || {
        Some(ann.get(&started).await.ok()).filter(|job| job["status"] == "completed")
    });
    let job = job.await;
    assert_eq!((text(&job["owner"]), &job["parentJobId"]), ("ann", &Value::Null));

    let compact = json!({ "ids": ids.map(|id| parsed(&id)["id"].take()), "text": "Likes sencha." });
    let [_, recalled] =
        ann.have_call("forge/a", [("memory_compact", compact), ("memory_recall", json!({}))]).await;
    assert_eq!(column(&parsed(&recalled)["memories"], "text"), ["Likes sencha."]);
}

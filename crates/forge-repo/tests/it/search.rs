//! Search, built in and through a stand-in for Typesense.

use std::collections::HashMap;

use axum::extract::{Path, Query};
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use forge_repo::{RepoSettings, TypesenseSettings};
use serde_json::{Value, json};
use tokio::net::TcpListener;

use crate::fixture::{Folder, call, column, open};

fn sample() -> Folder {
    Folder::with(&[
        (
            "Ops/Runbook.md",
            "# Runbook\nThe basics.\n## Refunds\nRefund the invoice in the café.\n## Other\nThe end.",
        ),
        ("Ops/Billing.md", "The invoices are sent at the start of the month."),
        ("s/SKILL.md", "---\ndescription: Draws diagrams\n---\n請求書を送る"),
    ])
}

#[tokio::test]
async fn passages_are_ranked_with_their_path_and_heading() {
    let folder = sample();
    let repo = folder.open().await;
    let answer = call(&repo, "search", json!({"query": "refunding INVOICES", "limit": 1})).await;
    let text = "## Refunds\nRefund the invoice in the café.";
    let expected = json!({
        "engine": "built-in",
        "results": [{"path": "Ops/Runbook.md", "heading": "Refunds", "text": text}],
        "total": 2, "next_offset": 1, "warnings": [],
    });
    assert_eq!(answer, expected);
    for (query, offset, paths) in [
        ("refunding invoices", 1, &["Ops/Billing.md"][..]),
        ("cafe", 0, &["Ops/Runbook.md"]),
        ("billing", 0, &["Ops/Billing.md"]),
        ("diagram", 0, &["s/SKILL.md"]),
        ("請求", 0, &["s/SKILL.md"]),
        ("zebra *", 0, &[]),
    ] {
        let answer = call(&repo, "search", json!({"query": query, "offset": offset})).await;
        assert_eq!(column(&answer["results"], "path"), paths, "{query}");
    }
}

async fn typesense(
    Path(collection): Path<String>,
    Query(query): Query<HashMap<String, String>>,
    headers: HeaderMap,
) -> (StatusCode, Json<Value>) {
    assert_eq!(headers["x-typesense-api-key"], "key");
    let sent = ["q", "query_by", "prefix", "per_page"].map(|name| query[name].as_str());
    assert_eq!(sent, ["invoice & co", "body,embedding", "false", "10"]);
    let found = |document| json!({"found": 1, "page": 1, "hits": [{"document": document}]});
    let reply = match collection.as_str() {
        "full" => found(json!({"file": "a.md", "heading": "H", "body": "From afar"})),
        "other" => found(json!({"url": "a.md"})),
        "empty" => json!({"found": 0, "hits": []}),
        "odd" => json!("hello"),
        "silent" => std::future::pending().await,
        _ => return (StatusCode::NOT_FOUND, Json(json!({"message": "Not found."}))),
    };
    (StatusCode::OK, Json(reply))
}

#[tokio::test]
async fn typesense_answers_when_it_can_and_the_built_in_index_when_it_cannot() {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/", listener.local_addr().unwrap());
    let routes =
        Router::new().route("/collections/{name}/documents/search", routing::get(typesense));
    let server = tokio::spawn(axum::serve(listener, routes).into_future());
    let folder = sample();
    let search = async |collection: &str| {
        let typesense = TypesenseSettings {
            typesense_url: Some(url.clone()),
            typesense_api_key: Some("key".into()),
            typesense_collection: Some(collection.into()),
            typesense_query_by: Some("body,embedding".into()),
            typesense_text_field: Some("body".into()),
            typesense_path_field: Some("file".into()),
            typesense_heading_field: None,
        };
        let repo = open(&RepoSettings { typesense, ..RepoSettings::new(folder.root()) }).await;
        call(&repo, "search", json!({"query": "invoice & co"})).await
    };
    let falls_back = async |collection, why: &str| {
        let answer = search(collection).await;
        assert_eq!((&answer["engine"], &answer["total"]), (&json!("built-in"), &json!(2)));
        assert!(answer["warnings"][0].as_str().unwrap().contains(why), "{answer}");
    };

    let results = json!([{"path": "a.md", "heading": "H", "text": "From afar"}]);
    let expected = json!({"engine": "typesense", "results": results, "total": 1, "warnings": []});
    assert_eq!(search("full").await, expected);
    falls_back("missing", "answered 404: Not found.").await;
    falls_back("empty", "found nothing").await;
    falls_back("other", "set TYPESENSE_PATH_FIELD").await;
    falls_back("odd", "no search result").await;
    falls_back("silent", "did not answer within 3s").await;
    server.abort();
    server.await.unwrap_err();
    falls_back("full", "could not be reached").await;
}

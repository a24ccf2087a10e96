//! Every URL here leads to the test's own server.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Router;
use axum::extract::Query;
use axum::response::Redirect;
use axum::routing::get;
use bot_engine::ModelSettings;
use bot_engine::tools::ToolSettings;
use serde_json::json;

use super::{Workshop, serve};

async fn allowing(host: &str) -> Workshop {
    let settings =
        ToolSettings { fetch_allowed_hosts: vec![host.into()], ..ToolSettings::default() };
    Workshop::with(settings, ModelSettings::default()).await
}

#[tokio::test]
async fn a_private_address_is_refused_as_a_literal_as_a_name_and_after_a_redirect() {
    let visits = Arc::new(AtomicUsize::new(0));
    let counter = visits.clone();
    let private = get(async move || counter.fetch_add(1, Ordering::SeqCst).to_string());
    let hop = get(async |Query(query): Query<HashMap<String, String>>| Redirect::to(&query["to"]));
    let (port, _server) = serve(Router::new().route("/private", private).route("/hop", hop)).await;

    let shop = Workshop::new().await;
    for host in ["127.0.0.1", "localhost", "2130706433", "[::ffff:127.0.0.1]"] {
        let url = format!("http://{host}:{port}/private");
        shop.refuses("http_fetch", json!({ "url": url }), "not a public address").await;
    }
    let file = format!("file://{}", shop.path("README.md").display());
    shop.refuses("http_fetch", json!({ "url": file }), "only http and https").await;
    for (allowed, other) in [("127.0.0.1", "localhost"), ("localhost", "127.0.0.1")] {
        let url = format!("http://{allowed}:{port}/hop?to=http://{other}:{port}/private");
        allowing(allowed)
            .await
            .refuses("http_fetch", json!({ "url": url }), "not a public address")
            .await;
    }
    assert_eq!(visits.load(Ordering::SeqCst), 0);
}

#[tokio::test]
async fn text_is_fetched_and_the_rest_is_refused_with_its_cause() {
    let latin = [("content-type", "text/plain; charset=ISO-8859-1")];
    let router = Router::new()
        .route("/latin", get(async move || (latin, b"caf\xe9")))
        .route("/moved", get(async || Redirect::to("/latin")))
        .route("/loop", get(async || Redirect::to("/loop")))
        .route("/huge", get(async || "x".repeat(3 << 20)))
        .route("/image", get(async || b"\x89PNG\0"));
    let (port, _server) = serve(router).await;
    let shop = allowing("127.0.0.1").await;
    let url = |path| json!({ "url": format!("http://127.0.0.1:{port}/{path}") });

    let fetched = shop.call("http_fetch", url("moved")).await;
    assert_eq!((&fetched["text"], &fetched["url"]), (&json!("café"), &url("latin")["url"]));
    for (path, why) in
        [("loop", "too many redirects"), ("huge", "2 MiB"), ("image", "not text"), ("gone", "404")]
    {
        shop.refuses("http_fetch", url(path), why).await;
    }
}

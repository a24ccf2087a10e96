//! Who is admitted, with a key and without one.

use anyhow::Result;
use test_kit::{Service, http_client};

use crate::sample::service;

/// Each case is a path, a header as it is sent, the status, and a part of the body.
async fn check(service: &Service, cases: &[(&str, &str, u16, &str)]) -> Result<()> {
    let client = http_client();
    for (path, header, status, text) in cases {
        let mut request = client.get(service.url(path));
        if let Some((name, value)) = header.split_once(": ") {
            request = request.header(name, value);
        }
        let response = request.send().await?;
        assert_eq!(response.status(), *status, "{path} with {header}");
        let body = response.text().await?;
        assert!(body.contains(text), "{path} with {header}: {body}");
    }
    Ok(())
}

#[tokio::test]
async fn with_keys_only_a_key_admits_and_none_is_logged() -> Result<()> {
    let command = service().env("FORGE_API_KEY", "old-s3cret, new-s3cret,\r");
    let service = command.env("RUST_LOG", "trace").start().await?;
    let cases = [
        ("/hello", "Authorization: Bearer old-s3cret", 200, "hello"),
        ("/hello", "Authorization: bearer  new-s3cret", 200, "hello"),
        ("/hello", "", 401, "No key was sent"),
        ("/hello", "Authorization: Bearer ", 401, "No key was sent"),
        ("/hello", "Authorization: new-s3cret", 401, "Bearer <key>"),
        ("/hello", "Authorization: Bearer new-s3cre", 401, "The key is wrong"),
        ("/hello", "Authorization: Bearer ${FORGE_API_KEY}", 401, "unexpanded"),
        ("/sign-in", "Host: forge.railway.internal", 200, "sign in"),
        ("/health", "", 200, "ok"),
        ("/ready", "", 200, "ready"),
    ];
    check(&service, &cases).await?;

    let by_name = http_client().get(service.url("/hello")).header("Host", "forge-spawn:8080");
    assert_eq!(by_name.bearer_auth("new-s3cret").send().await?.status(), 200);
    assert!(service.log().contains("greeting") && !service.log().contains("s3cre"));
    Ok(())
}

#[tokio::test]
async fn without_a_key_only_loopback_names_are_answered() -> Result<()> {
    let cases = [
        ("/hello", "", 200, "hello"),
        ("/hello", "Host: LOCALHOST", 200, "hello"),
        ("/hello", "Host: [::1]:8080", 200, "hello"),
        ("/hello", "Origin: http://localhost:3080", 200, "hello"),
        ("/hello", "Host: forge-spawn:8080", 403, "Set FORGE_API_KEY"),
        ("/hello", "Host: localhost.example.com", 403, "Set FORGE_API_KEY"),
        ("/hello", "Origin: https://127.0.0.1.example.com", 403, "another origin"),
        ("/hello", "Origin: null", 403, "another origin"),
        ("/sign-in", "Host: example.com", 403, "Set FORGE_API_KEY"),
        ("/health", "Host: healthcheck.railway.app", 200, "ok"),
    ];
    check(&service().start().await?, &cases).await
}

#[tokio::test]
async fn a_panic_costs_one_request() -> Result<()> {
    let service = service().start().await?;
    check(&service, &[("/panic", "", 500, "Its log"), ("/hello", "", 200, "hello")]).await?;
    let log = service.log();
    let line = log.lines().find(|line| line.contains("on purpose")).unwrap();
    assert_eq!(serde_json::from_str::<serde_json::Value>(line)?["level"], "ERROR");
    Ok(())
}

#[tokio::test]
async fn a_service_that_is_not_ready_says_why() -> Result<()> {
    let service = service().env("NOT_READY_BECAUSE", "no database").start_unready().await?;
    check(&service, &[("/ready", "", 503, "no database"), ("/health", "", 200, "ok")]).await
}

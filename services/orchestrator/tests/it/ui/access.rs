//! Who gets in: the key, sessions, links, and nobody on another site's behalf.

use reqwest::Method;
use serde_json::json;

use super::{Page, Visitor, spawn};
use crate::harness::{Forge, KEY, orchestrator};

const PAGES: [&str; 7] =
    ["/ui", "/ui/jobs", "/ui/todos", "/ui/schedules", "/ui/projects", "/ui/bots", "/ui/chat"];

#[tokio::test]
async fn every_page_needs_the_key_or_a_session_and_has_a_strict_policy() {
    let forge = Forge::start().await;
    let (stranger, operator) =
        (Visitor::of(&forge.service), Visitor::signed_in(&forge.service).await);

    for path in PAGES.into_iter().chain(["/ui/events", "/ui/jobs/agt_x", "/ui/jobs/agt_x/answer"]) {
        assert_eq!(stranger.get(path).await.onward(), "/ui/sign-in", "{path}");
    }
    for path in ["/ui/jobs/agt_x/abort", "/ui/todos/tdi_x", "/ui/schedules/x/run", "/ui/chat"] {
        assert_eq!(stranger.post(path, &[]).await.status, 401, "{path}");
    }
    for path in PAGES {
        let page = operator.get(path).await;
        assert_eq!(page.status, 200, "{page:?}");
        assert!(
            page.header("content-security-policy")
                .starts_with("default-src 'none'; script-src 'self';")
        );
        assert_eq!(page.header("cache-control"), "no-store");
        let with_key = Page::of(stranger.request(Method::GET, path).bearer_auth(KEY)).await;
        assert_eq!(with_key.status, 200, "{path}");
    }
    assert_eq!(operator.get("/todos").await.status, 401, "a session does not open the API");
}

#[tokio::test]
async fn signing_in_takes_the_right_key_and_leads_only_to_the_dashboard() {
    let forge = Forge::start().await;
    let visitor = Visitor::of(&forge.service);

    let refused = visitor.post("/ui/sign-in", &[("key", "a-wrong-key")]).await;
    assert_eq!((refused.status, refused.headers.get("set-cookie")), (401, None));
    refused.has(&["not one of the keys"]).lacks(&["a-wrong-key"]);

    let pasted = format!(" {KEY}\n");
    for (next, onward) in
        [("/ui/jobs?q=a", "/ui/jobs?q=a"), ("//elsewhere.test", "/ui"), ("/ui\n", "/ui")]
    {
        let admitted = visitor.post("/ui/sign-in", &[("key", &pasted), ("next", next)]).await;
        assert_eq!(admitted.header("location"), onward);
        assert!(admitted.header("set-cookie").ends_with("; HttpOnly; SameSite=Lax"));
        assert!(!admitted.cookie().contains(KEY));
    }
    let proxied = visitor.form("/ui/sign-in", &[("key", KEY)]).header("x-forwarded-proto", "https");
    assert!(Page::of(proxied).await.header("set-cookie").ends_with("; Secure"));
    assert_eq!(visitor.post("/ui/sign-out", &[]).await.cookie(), "forge_session=");
}

#[tokio::test]
async fn a_session_holds_on_every_replica_that_still_has_its_key() {
    let forge = Forge::start().await;
    let Visitor { cookie, .. } = Visitor::signed_in(&forge.service).await;

    for (keys, status) in [(format!("new-key,{KEY}"), 200), ("new-key".into(), 303)] {
        let replica = forge.command.clone().env("FORGE_API_KEY", keys).start().await.unwrap();
        let visitor = Visitor { cookie: cookie.clone(), ..Visitor::of(&replica) };
        assert_eq!(visitor.get("/ui").await.status, status);
    }
}

#[tokio::test]
async fn another_sites_form_does_nothing() {
    let forge = Forge::start().await;
    let bot = forge.chat.agent("Sleeper", async |run| run.hang().await);
    let job = spawn(&forge, &bot, "Wait", json!({})).await;
    let (operator, abort) = (Visitor::signed_in(&forge.service).await, format!("{job}/abort"));

    for (name, value) in
        [("origin", "http://127.0.0.1:1"), ("origin", "null"), ("sec-fetch-site", "same-site")]
    {
        assert_eq!(Page::of(operator.form(&abort, &[]).header(name, value)).await.status, 403);
    }
    assert_eq!(operator.get(&abort).await.status, 405);
    operator.get(&job).await.has(&["Abort…"]);

    assert_eq!(operator.post(&abort, &[("text", "not needed")]).await.status, 303);
    operator.see(&job, "aborted by operator: not needed").await;
}

#[tokio::test]
async fn with_no_key_the_dashboard_is_open_to_loopback_alone() {
    let service = orchestrator().await.env("FORGE_API_KEY", "").start().await.unwrap();
    let visitor = Visitor::of(&service);

    visitor.get("/ui").await.has(&["No runtime is set up"]).lacks(&["Sign out"]);
    let by_another_name = visitor.request(Method::GET, "/ui").header("host", "elsewhere.test");
    assert_eq!(Page::of(by_another_name).await.status, 403);
    let from_another_port =
        visitor.form("/ui/chat", &[("text", "Hi")]).header("origin", "http://localhost:1");
    assert_eq!(Page::of(from_another_port).await.status, 403);
}

#[tokio::test]
async fn a_link_opens_one_job_to_read_on_any_replica_whatever_its_key() {
    const PUBLIC_URL: &str = "https://forge.test";
    let forge = Forge::start_with(|command| command.env("FORGE_PUBLIC_URL", PUBLIC_URL)).await;
    let bot = forge.chat.agent("Sleeper", async |run| run.hang().await);
    let mine = spawn(&forge, &bot, "My own task", json!({})).await;
    let other = spawn(&forge, &bot, "Another task", json!({})).await;
    let link = Visitor::signed_in(&forge.service).await.get(&mine).await.between(PUBLIC_URL, "\"");
    let token = link.split_once("?link=").unwrap().1;

    let replica = forge.command.clone().env("FORGE_API_KEY", "new-key").env("RUST_LOG", "debug");
    let replica = replica.start().await.unwrap();
    let stranger = Visitor::of(&replica);
    let opened = stranger.get(&link).await;
    assert_eq!(
        (opened.header("location"), opened.header("referrer-policy")),
        (&*mine, "no-referrer")
    );
    assert!(opened.header("set-cookie").contains(&format!("; Path={mine};")));

    let holder = Visitor { cookie: opened.cookie(), ..stranger.clone() };
    holder.get(&mine).await.has(&["My own task", "to read only"]).lacks(&["<form", "<nav", token]);
    assert_eq!(holder.get(&format!("{mine}/task")).await.html, "My own task");
    for path in [&other, &format!("{other}/task"), "/ui", "/ui/events"] {
        assert_eq!(holder.get(path).await.onward(), "/ui/sign-in", "{path}");
    }
    for action in ["abort", "retry", "message"] {
        assert_eq!(holder.post(&format!("{mine}/{action}?link={token}"), &[]).await.status, 401);
    }
    for wrong in [&format!("{other}?link={token}"), &link[..link.len() - 1]] {
        let refused = stranger.get(wrong).await;
        assert_eq!(refused.has(&["has expired, or was not copied whole"]).status, 403);
    }
    assert!(!replica.log().contains(token));
}

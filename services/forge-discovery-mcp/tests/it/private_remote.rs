//! A git remote behind a token: the token gets in, and shows nowhere.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Router;
use axum::extract::State;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use base64::prelude::{BASE64_STANDARD, Engine};
use forge_repo::{Change, Repo, RepoSettings, WriteError};
use serde_json::json;
use test_kit::{McpClient, Service, eventually};

use crate::{program, sample_repo};

const TOKEN: &str = "t0ken-of-the-test";

/// Serves a repo's `.git` by git's plain-file protocol, which cannot take a push.
struct Remote {
    git_folder: PathBuf,
    revoked: AtomicBool,
    token_was_in_a_command_line: AtomicBool,
}

impl Remote {
    /// Also gives its URL, with the token in it.
    async fn serve(folder: &Path) -> (Arc<Self>, String) {
        for args in ["init", "add .", "commit --message=Begin", "update-server-info"] {
            let args = format!("-c user.name=Test -c user.email=test@localhost {args}");
            let output = Command::new("git").current_dir(folder).args(args.split(' ')).output();
            assert!(output.unwrap().status.success());
        }
        let remote = Arc::new(Self {
            git_folder: folder.join(".git"),
            revoked: false.into(),
            token_was_in_a_command_line: false.into(),
        });
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://forge:{TOKEN}%2F@{}/", listener.local_addr().unwrap());
        let routes = Router::new().fallback(answer).with_state(remote.clone());
        tokio::spawn(axum::serve(listener, routes).into_future());
        (remote, url)
    }
}

async fn answer(State(remote): State<Arc<Remote>>, uri: Uri, headers: HeaderMap) -> Response {
    // Git is waiting for this answer, so it is in the process list now.
    let processes = std::fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut commands =
        processes.filter_map(|it| std::fs::read_to_string(it.path().join("cmdline")).ok());
    let leaked = commands.any(|command| {
        command.contains(&format!("{TOKEN}/")) || command.contains(&format!("{TOKEN}%2F"))
    });
    remote.token_was_in_a_command_line.fetch_or(leaked, Ordering::Relaxed);

    let login = format!("Basic {}", BASE64_STANDARD.encode(format!("forge:{TOKEN}/")));
    if headers.get("authorization").is_none_or(|sent| sent != &login) {
        return (StatusCode::UNAUTHORIZED, [("www-authenticate", "Basic realm=\"git\"")])
            .into_response();
    }
    if remote.revoked.load(Ordering::Relaxed) || uri.query() == Some("service=git-receive-pack") {
        return (StatusCode::FORBIDDEN, format!("{TOKEN}/ may not do that")).into_response();
    }
    let file = std::fs::read(remote.git_folder.join(&uri.path()[1..]));
    file.map_err(|_| StatusCode::NOT_FOUND).into_response()
}

#[tokio::test]
async fn a_failed_fetch_is_a_warning_and_the_token_shows_nowhere() {
    let (repo, scratch) = (sample_repo(), tempfile::tempdir().unwrap());
    let (remote, url) = Remote::serve(repo.path()).await;
    let command = Service::command(program()).env("FORGE_REPO", url).env("RUST_LOG", "debug");
    let command = command.env("FORGE_REPO_FETCH_SECONDS", "1").env("TMPDIR", scratch.path());
    let mut service = command.start().await.unwrap();
    let client = McpClient::new(service.url("/mcp"));

    remote.revoked.store(true, Ordering::Relaxed);
    let answer = eventually("a warning", async || {
        client.call("list_skills", json!({})).await.ok().filter(|it| it["warnings"] != json!([]))
    })
    .await;
    assert_eq!(answer["skills"][0]["name"], "pitch");
    assert!(answer["warnings"][0].as_str().unwrap().contains("*** may not do that"), "{answer}");

    let clone = scratch.path().read_dir().unwrap().next().unwrap().unwrap().path();
    let config = std::fs::read_to_string(clone.join("repo/.git/config")).unwrap();
    assert!(service.terminate().await.success());
    assert!(!clone.exists());
    let failed_start = format!("{:#}", command.start().await.err().unwrap());
    assert!(failed_start.contains("cannot clone FORGE_REPO"), "{failed_start}");
    for text in [answer.to_string(), service.log(), config, failed_start] {
        assert!(!text.contains(TOKEN), "{text}");
    }
    assert!(!remote.token_was_in_a_command_line.load(Ordering::Relaxed));
}

#[tokio::test]
async fn a_token_that_may_only_read_makes_the_repo_read_only() {
    let folder = sample_repo();
    let (_remote, url) = Remote::serve(folder.path()).await;
    let repo = Repo::open(&RepoSettings::new(url)).await.unwrap().unwrap();
    let why = repo.can_write().await.unwrap_err().to_string();
    assert!(why.contains("credentials that may push") && !why.contains(TOKEN), "{why}");
    let change = Change::Delete { path: "Sales/README.md".into() };
    assert!(matches!(repo.apply(change, "Delete").await, Err(WriteError::ReadOnly(_))));
    assert!(repo.snapshot().file("Sales/README.md").is_some());
}

//! The repo, the model, and the places that Forge sends things to.

use std::fs;
use std::process::Command;
use std::sync::Arc;

use axum::Router;
use axum::http::{Method, StatusCode, Uri};
use orchestrator::cli::write_starter_repo;
use parking_lot::Mutex;
use serde_json::json;
use tempfile::TempDir;
use test_kit::model::{MODEL_NAME, Reply, ScriptedModel};
use test_kit::{eventually, free_port};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::Doctor;
use super::database::migrated;
use crate::harness::{Api, orchestrator};

fn starter_repo() -> TempDir {
    let folder = TempDir::new().unwrap();
    write_starter_repo(folder.path()).unwrap();
    folder
}

async fn with_model(model: &ScriptedModel) -> Doctor {
    Doctor::new().await.env("OPENAI_BASE_URL", model.base_url()).env("FORGE_MODEL", MODEL_NAME)
}

#[tokio::test]
async fn each_broken_file_is_named() {
    let (repo, model) =
        (starter_repo(), ScriptedModel::start(|_| async { Reply::text("OK") }).await);
    with_model(&model).await.env("FORGE_REPO", repo.path()).finds(&[]).await;

    for (path, text) in [
        ("Agents/A.md", "---\nhandle: a\n---\n<!-- include: Gone.md -->"),
        ("Agents/B.md", "---\nhandle: b\nstrategy: guess\n---\nWork."),
        ("Agents/Sound.md", "---\nhandle: sound\n---\n<!-- include: Operations/README.md -->"),
        ("Schedules/C.md", "---\ncron: daily at noon\nbot: general/react\n---\nWork."),
        ("Schedules/D.md", "---\ncron: '0 * * * *'\nbot: forge/nobody\n---\nWork."),
    ] {
        fs::write(repo.path().join("Forge/Configs").join(path), text).unwrap();
    }
    let expected = [
        ("A.md:4", "includes"),
        ("B.md", "docs/bots.md"),
        ("C.md", "docs/schedules.md"),
        ("D.md: there is no bot `forge/nobody`", "`bot` that can run"),
    ];
    with_model(&model).await.env("FORGE_REPO", repo.path()).finds(&expected).await;

    let doctor = Doctor::new().await.env("FORGE_REPO", repo.path().join("missing"));
    doctor.finds(&[("cannot read the folder", "FORGE_REPO")]).await;
}

#[tokio::test]
async fn a_remote_that_takes_no_push_is_a_fault_if_a_bot_writes() {
    let (repo, model) =
        (starter_repo(), ScriptedModel::start(|_| async { Reply::text("OK") }).await);
    for command in
        ["init -q", "add .", "-c user.name=T -c user.email=t@example.com commit -qm Begin"]
    {
        assert!(
            Command::new("git")
                .args(command.split(' '))
                .current_dir(&repo)
                .status()
                .unwrap()
                .success()
        );
    }
    let url = format!("file://{}", repo.path().display());
    with_model(&model).await.env("FORGE_REPO", &url).finds(&[]).await;

    let refusing = [
        ("GIT_CONFIG_COUNT", "1"),
        ("GIT_CONFIG_KEY_0", "remote.origin.receivepack"),
        ("GIT_CONFIG_VALUE_0", "false"),
    ];
    let doctor = with_model(&model).await.env("FORGE_REPO", &url).envs(refusing);
    doctor.finds(&[("read-only", "a token that may push")]).await;
}

#[tokio::test]
async fn a_model_that_refuses_is_named() {
    let model = ScriptedModel::replying([Reply::http_error(401, "Incorrect API key")]).await;
    with_model(&model).await.finds(&[("Incorrect API key", "OPENAI_API_KEY")]).await;
    with_model(&model).await.env("FORGE_MODEL", "").finds(&[("set FORGE_MODEL", "model")]).await;
}

/// Gives every request one status, and keeps each one's method and path.
struct Receiver {
    url: String,
    requests: Arc<Mutex<Vec<String>>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl Receiver {
    async fn answering(status: StatusCode) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let seen = requests.clone();
        let routes = Router::new().fallback(move |method: Method, path: Uri| {
            seen.lock().push(format!("{method} {path}"));
            async move { status }
        });
        Self {
            url,
            requests,
            _server: JoinSet::from_iter([axum::serve(listener, routes).into_future()]),
        }
    }
}

async fn sending_to(url: &str) -> Doctor {
    Doctor::new()
        .await
        .envs([("INNGEST_BASE_URL", url), ("INNGEST_EVENT_KEY", "s3cret")])
        .env("FORGE_WEBHOOK_URL", format!("{url}/hooks/s3cret"))
        .env("OTEL_EXPORTER_OTLP_ENDPOINT", url)
}

#[tokio::test]
async fn each_destination_is_tried_and_nothing_is_delivered() {
    let willing = Receiver::answering(StatusCode::OK).await;
    sending_to(&willing.url).await.finds(&[]).await;
    assert_eq!(*willing.requests.lock(), ["POST /e/s3cret", "HEAD /", "POST /v1/traces"]);

    let (inngest, traces) = (("inngest: ", "INNGEST_EVENT_KEY"), ("takes no traces", "4318"));
    let refusing = Receiver::answering(StatusCode::UNAUTHORIZED).await;
    sending_to(&refusing.url).await.finds(&[inngest, traces]).await;

    let doctor = sending_to(&format!("http://127.0.0.1:{}", free_port())).await;
    let webhook = ("webhook: the receiver cannot be reached", "FORGE_WEBHOOK_URL");
    let no_address = ("where to call", "INNGEST_SERVE_ORIGIN");
    let doctor = doctor.env("INNGEST_SIGNING_KEY", "signkey-prod-abcd");
    let all = doctor.finds(&[inngest, webhook, no_address, traces]).await;
    assert!(!all.contains("s3cret"), "{all}");
}

#[tokio::test]
async fn a_webhook_that_refuses_real_todos_is_named() {
    let (url, gone) = (migrated().await, Receiver::answering(StatusCode::GONE).await);
    let command =
        orchestrator().await.env("FORGE_DB_URL", &url).env("FORGE_WEBHOOK_URL", &gone.url);
    let service = command.start().await.unwrap();
    Api::of(&service).post("/todos", json!({ "title": "Look at this" })).await.ok();
    eventually("a second try", async || (gone.requests.lock().len() > 1).then_some(())).await;
    Doctor::on(&url).finds(&[("410 Gone", "FORGE_WEBHOOK_URL")]).await;
}

//! `POST /agent/run` and `WS /ws/agent`.

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use test_kit::PATIENCE;
use test_kit::model::{Reply, ScriptedModel};
use tokio::net::TcpStream;
use tokio_tungstenite::tungstenite::client::IntoClientRequest;
use tokio_tungstenite::tungstenite::{Error, Message};
use tokio_tungstenite::{MaybeTlsStream, WebSocketStream, connect_async};
use tokio_util::sync::CancellationToken;

use super::rig::{Folder, Rig, assert_has, column, parsed, text};
use crate::harness::KEY;

const LISTER: (&str, &str) = ("lister", "description: Lists files.\ntools: list_files");

struct Socket(WebSocketStream<MaybeTlsStream<TcpStream>>);

impl Socket {
    /// The error is the status of the refusal.
    async fn open(rig: &Rig, headers: &[(&'static str, &str)]) -> Result<Self, u16> {
        let url = format!("ws://{}/ws/agent", rig.service.address());
        let mut request = url.into_client_request().unwrap();
        for (name, value) in headers {
            request.headers_mut().insert(*name, value.parse().unwrap());
        }
        match connect_async(request).await {
            Ok((socket, _)) => Ok(Self(socket)),
            Err(Error::Http(refusal)) => Err(refusal.status().as_u16()),
            Err(error) => panic!("{error}"),
        }
    }

    async fn asking(rig: &Rig, user: &str, request: impl ToString) -> Self {
        let headers = [("authorization", &*format!("Bearer {KEY}")), ("x-forge-user", user)];
        let mut socket = Self::open(rig, &headers).await.unwrap();
        socket.0.send(Message::text(request.to_string())).await.unwrap();
        socket
    }

    /// The messages up to and including the first of this type.
    async fn until(&mut self, kind: &str) -> Value {
        let mut messages = Vec::<Value>::new();
        while messages.last().is_none_or(|last| last["type"] != kind) {
            match tokio::time::timeout(PATIENCE, self.0.next()).await.unwrap() {
                Some(Ok(Message::Text(text))) => messages.push(parsed(&text)),
                Some(Ok(Message::Ping(_))) => {}
                other => panic!("{other:?} after {messages:?}"),
            }
        }
        messages.into()
    }

    async fn next_of(&mut self, kind: &str) -> Value {
        self.until(kind).await.as_array_mut().unwrap().pop().unwrap()
    }
}

#[tokio::test]
async fn the_model_picks_an_agent_and_react_takes_what_it_cannot_place() {
    let replies = ["forge/lister", "One.", "Who knows?", "Two.", "Three."].map(Reply::text);
    let rig = Rig::replying(&[LISTER], replies).await;
    for (body, agent, result) in [
        (json!({ "task": "List." }), "forge/lister", "One."),
        (json!({ "task": "Hm." }), "general/react", "Two."),
        (json!({ "task": "List.", "agent": "lister" }), "forge/lister", "Three."),
    ] {
        let job = rig.post("/agent/run", body).await.ok();
        assert_eq!((text(&job["agent"]), text(&job["result"])), (agent, result));
        assert_eq!(rig.await_job(&job).await["status"], "completed");
    }
    assert_has(rig.model.requests()[0].system(), "Lists files.");
    assert_eq!(rig.post("/agent/run", json!({ "task": " " })).await.problem(400)["field"], "task");
}

#[tokio::test]
async fn a_routed_job_owes_the_required_tools_of_the_bot_that_was_picked() {
    let [pick, idle, done] = ["forge/a", "Nothing to do.", "Done."].map(Reply::text);
    let replies = [pick, idle, Reply::call("list_files", "{}"), done];
    let rig =
        Rig::replying(&[("a", "tools: list_files\nrequired_tools: list_files")], replies).await;
    let job = rig.post("/agent/run", json!({ "task": "List." })).await.ok();
    assert_eq!((&job["result"], &job["retryCount"]), (&json!("Done."), &json!(1)), "{job}");
    assert_has(rig.model.requests()[2].last_text(), "You must call list_files");
}

#[tokio::test]
async fn a_routed_jobs_answer_must_fit_the_schema_of_the_bot_that_was_picked() {
    let replies = ["forge/a", "Three.", r#"{"count": 3}"#].map(Reply::text);
    let bot = ("a", "result_schema: {type: object, required: [count]}");
    let rig = Rig::replying(&[bot], replies).await;
    let job = rig.post("/agent/run", json!({ "task": "Count." })).await.ok();
    assert_eq!((text(&job["result"]), &job["retryCount"]), (r#"{"count": 3}"#, &json!(1)), "{job}");
    assert!(rig.model.requests()[1].mentions("JSON that fits this one"));
}

#[tokio::test]
async fn the_router_offers_a_user_only_what_they_may_spawn() {
    let model = ScriptedModel::replying(["forge/lister", "Done."].map(Reply::text)).await;
    let allowed = [("FORGE_USER_AGENTS", "general/router,general/react")];
    let rig = Rig::start(Folder::with(&[LISTER]), model, &allowed).await;
    let ann = rig.as_user("ann");
    let job = ann.post("/agent/run", json!({ "task": "List." })).await.ok();
    assert_eq!((text(&job["agent"]), text(&job["owner"])), ("general/react", "ann"));
    assert!(!rig.model.requests()[0].mentions("lister"));
    ann.post("/agent/run", json!({ "task": "List.", "agent": "lister" })).await.problem(403);
}

#[tokio::test]
async fn the_socket_shows_each_step_while_the_job_runs_and_resumes_after_a_kill() {
    let gate = CancellationToken::new();
    let answer = Reply::default().and_wait_for(&gate).and_text("One file.");
    let replies =
        [Reply::text("forge/lister"), Reply::call("list_files", "{}"), Reply::hang(), answer];
    let mut rig = Rig::replying(&[LISTER], replies).await;
    let mut socket = Socket::asking(&rig, "operator", json!({ "task": "List." })).await;
    let job_id = socket.next_of("started").await["jobId"].take();
    assert_eq!(socket.next_of("note").await["text"], "forge/lister");
    let call = socket.next_of("tool_closed").await;
    assert_has(text(&call["output"]), "lister.md");

    rig.model.wait_for_requests(3).await;
    rig.service.restart().await.unwrap();
    let resume = json!({ "jobId": job_id, "after": call["number"] });
    assert_eq!(Socket::asking(&rig, "ann", &resume).await.next_of("error").await["status"], 404);
    let mut socket = Socket::asking(&rig, "operator", resume).await;
    gate.cancel();
    let rest = socket.until("end").await;
    assert!(!column(&rest, "type").contains(&"tool_closed"), "{rest}");
    let end = rest.as_array().unwrap().last().unwrap();
    assert_eq!(
        [&end["status"], &end["agent"], &end["result"]],
        ["completed", "forge/lister", "One file."]
    );
}

#[tokio::test]
async fn the_socket_refuses_strangers_other_sites_and_bad_requests() {
    let rig = Rig::replying(&[], []).await;
    assert_eq!(Socket::open(&rig, &[]).await.err(), Some(401));
    assert_eq!(Socket::open(&rig, &[("origin", "https://elsewhere.test")]).await.err(), Some(403));
    for request in ["List.", "[]", "{}", r#"{"task": "List.", "agent": "nobody"}"#] {
        let error = Socket::asking(&rig, "operator", request).await.next_of("error").await;
        assert_eq!(error["status"], 400, "{error}");
    }

    let model = ScriptedModel::replying([]).await;
    let keyless = Rig::start(Folder::with(&[]), model, &[("FORGE_API_KEY", "")]).await;
    assert!(Socket::open(&keyless, &[]).await.is_ok());
    assert_eq!(Socket::open(&keyless, &[("origin", "http://localhost:1")]).await.err(), Some(403));
}

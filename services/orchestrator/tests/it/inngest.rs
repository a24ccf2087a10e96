//! `/api/inngest`, against a stand-in server. The vectors hold the official SDK's own replies.

use std::sync::Arc;

use axum::extract::RawQuery;
use axum::http::{HeaderMap, StatusCode};
use axum::{Json, Router, routing};
use jiff::Timestamp;
use orchestrator::inngest::SigningKey;
use parking_lot::Mutex;
use serde_json::{Value, json};
use test_kit::{ServiceCommand, eventually, http_client};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::schedules::{EACH_SECOND, Rig, slots};

const ORIGIN: &str = "https://forge.example.com";
const ON_DEMAND: &str = "/api/inngest?fnId=forge-on-demand&stepId=step";

/// Inngest's API, which knows only the fallback key. It keeps the apps that it is sent.
struct StandIn {
    url: String,
    registered: Arc<Mutex<Vec<Value>>>,
    _server: JoinSet<std::io::Result<()>>,
}

impl StandIn {
    async fn start() -> Self {
        let registered = Arc::new(Mutex::new(Vec::new()));
        let kept = Arc::clone(&registered);
        let register = move |RawQuery(query), headers: HeaderMap, Json(mut app): Json<Value>| async move {
            let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
            let token = format!("Bearer {}", text(&vectors("signatures")["bearer"][1]["token"]));
            if header("authorization").is_some_and(|sent| sent != token) {
                return Err(StatusCode::UNAUTHORIZED);
            }
            (app["query"], app["kind"]) =
                (json!(query), json!(header("x-inngest-expected-server-kind")));
            kept.lock().push(app);
            Ok(Json(json!({ "ok": true, "modified": true })))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let routes = Router::new().route("/fn/register", routing::post(register));
        let mut server = JoinSet::new();
        server.spawn(axum::serve(listener, routes).into_future());
        Self { url, registered, _server: server }
    }

    fn as_cloud(&self, command: ServiceCommand) -> ServiceCommand {
        let keys = vectors("signatures");
        command.envs([
            ("INNGEST_BASE_URL", self.url.as_str()),
            ("INNGEST_SIGNING_KEY", text(&keys["signing_key"])),
            ("INNGEST_SIGNING_KEY_FALLBACK", text(&keys["signing_key_fallback"])),
            ("INNGEST_EVENT_KEY", text(&keys["event_key"])),
        ])
    }
}

fn vectors(name: &str) -> Value {
    let path = format!("{}/tests/vectors/inngest/{name}.json", env!("CARGO_MANIFEST_DIR"));
    serde_json::from_slice(&std::fs::read(path).unwrap()).unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

#[derive(Debug)]
struct Answer {
    status: u16,
    headers: HeaderMap,
    body: Value,
}

/// Sends a request that is written as in the vectors. One that has a signature is signed anew, and
/// its answer must be signed too.
async fn send(rig: &Rig, request: &Value) -> Answer {
    let key: SigningKey = text(&vectors("signatures")["signing_key"]).parse().unwrap();
    let (url, body) = (rig.service.url(text(&request["path"])), text(&request["body"]));
    let mut call = http_client().request(text(&request["method"]).parse().unwrap(), url);
    for (name, value) in request["headers"].as_object().into_iter().flatten() {
        call = match name.as_str() {
            "x-inngest-signature" => {
                call.header(name, key.sign(body.as_bytes(), Timestamp::now().as_second()))
            }
            _ => call.header(name, text(value)),
        };
    }
    let response = call.body(body.to_owned()).send().await.unwrap();
    let (status, headers) = (response.status().as_u16(), response.headers().clone());
    let bytes = response.bytes().await.unwrap();
    if request["headers"].get("x-inngest-signature").is_some() {
        let signature = headers["x-inngest-signature"].to_str().unwrap();
        let time = signature[2..].split('&').next().unwrap().parse().unwrap();
        assert_eq!(signature, key.sign(&bytes, time));
    }
    Answer { status, headers, body: serde_json::from_slice(&bytes).unwrap_or_default() }
}

fn call(path: &str, event: Value, headers: Value) -> Value {
    json!({ "method": "POST", "path": path, "headers": headers, "body": json!({ "event": event }).to_string() })
}

fn signed(path: &str, event: Value) -> Value {
    call(path, event, json!({ "x-inngest-signature": "" }))
}

fn run_event(bot: &str) -> Value {
    json!({ "id": "e1", "ts": 1, "data": { "botId": bot, "message": "Write." } })
}

/// Replays an exchange, and gives our body and the SDK's. Status and protocol headers must agree.
async fn replay(rig: &Rig, file: &str, name: &str) -> (Value, Value) {
    let exchanges = vectors(file)["exchanges"].take();
    let exchange = exchanges
        .as_array()
        .unwrap()
        .iter()
        .find(|it| text(&it["name"]).starts_with(name))
        .unwrap();
    let (ours, theirs) = (send(rig, &exchange["request"]).await, &exchange["response"]);
    assert_eq!(ours.status, theirs["status"], "{name}: {ours:?}");
    for header in [
        "x-inngest-req-version",
        "x-inngest-no-retry",
        "x-inngest-sync-kind",
        "x-inngest-sdk-handled",
    ] {
        if let Some(value) = theirs["headers"][header].as_str() {
            assert_eq!(ours.headers[header], value, "{name}");
        }
    }
    assert_eq!(ours.headers.contains_key("x-inngest-sdk"), ours.status != 401, "{name}");
    (ours.body, serde_json::from_str(text(&theirs["body"])).unwrap_or_default())
}

#[tokio::test]
async fn it_answers_as_the_sdk_does() {
    let inngest = StandIn::start().await;
    let rig = Rig::start_with(|command| inngest.as_cloud(command)).await;
    rig.schedule("project-runner", "Writer", "cron: @hourly");
    rig.until("project-runner", "loaded", |_| true).await;

    let (ours, theirs) = replay(&rig, "introspection", "signed GET").await;
    let fields = "function_count has_event_key has_signing_key mode schema_version app_id env \
        authentication_succeeded event_key_hash signing_key_hash signing_key_fallback_hash serve_origin";
    fields.split_whitespace().for_each(|field| assert_eq!(ours[field], theirs[field], "{field}"));

    let (ours, theirs) = replay(&rig, "sync", "signed PUT").await;
    for field in [
        "/url",
        "/app_id",
        "/functions/0/id",
        "/functions/0/triggers",
        "/functions/0/steps",
        "/functions/1/id",
        "/functions/1/triggers/0",
    ] {
        assert_eq!(ours.pointer(field).unwrap(), theirs.pointer(field).unwrap(), "{field}");
    }

    for (file, name) in
        [("introspection", "unsigned GET"), ("sync", "in-band without"), ("calls", "trust probe")]
    {
        let (ours, theirs) = replay(&rig, file, name).await;
        assert_eq!(ours, theirs, "{name}");
    }
    for name in ["cron call", "non-retriable error", "unknown function"] {
        replay(&rig, "calls", name).await;
    }

    // With no address of its own, it does not take one from the request.
    let unsigned = send(&rig, &json!({ "method": "PUT", "path": "/api/inngest" })).await;
    assert!(text(&unsigned.body["message"]).contains("INNGEST_SERVE_ORIGIN"), "{unsigned:?}");
    assert!(inngest.registered.lock().is_empty());
}

#[tokio::test]
async fn it_registers_what_inngest_can_express_when_asked_and_when_files_change() {
    let inngest = StandIn::start().await;
    let rig =
        Rig::start_with(|command| inngest.as_cloud(command).env("FORGE_PUBLIC_URL", ORIGIN)).await;
    rig.schedule("fast", "Writer", EACH_SECOND);
    rig.schedule("Paris at 3", "Writer", "cron: 0 3 * * *\ntimezone: Europe/Paris");
    let app = eventually("the new list", async || {
        inngest.registered.lock().last().filter(|app| app["functions"][1].is_object()).cloned()
    })
    .await;
    let triggers: Value =
        app["functions"].as_array().unwrap().iter().map(|it| it["triggers"][0].clone()).collect();
    assert_eq!(
        triggers,
        json!([{ "cron": "TZ=Europe/Paris 0 3 * * *" }, { "event": "forge/run.requested" }])
    );
    assert_eq!(app["url"], format!("{ORIGIN}/api/inngest"));

    let (ours, theirs) = replay(&rig, "sync", "unsigned PUT").await;
    assert_eq!(ours, theirs);
    let app = inngest.registered.lock().pop().unwrap();
    assert_eq!((text(&app["query"]), text(&app["kind"])), ("deployId=d1", "cloud"));
    let sdk = &vectors("sync")["exchanges"][0]["outbound"][0]["body"];
    ["appName", "deployType", "v"].iter().for_each(|field| assert_eq!(app[field], sdk[field]));
}

#[tokio::test]
async fn a_trigger_shares_its_slot_with_the_local_clock() {
    let inngest = StandIn::start().await;
    let rig = Rig::start_with(|command| inngest.as_cloud(command)).await;
    let trigger = async |name: &str, at: &Value| {
        let path = format!("/api/inngest?fnId=forge-{name}&stepId=step");
        send(&rig, &signed(&path, json!({ "id": at, "data": { "scheduledAt": at } }))).await
    };
    let in_seconds =
        |seconds| json!(Timestamp::from_second(Timestamp::now().as_second() + seconds).unwrap());
    rig.schedule("tick", "Writer", &format!("{EACH_SECOND}\noverlap: allow"));
    let shown = rig.until("tick", "a run", |it| !slots(it, "completed").is_empty()).await;

    let clocks = slots(&shown, "completed")[0];
    assert_eq!(trigger("tick", &clocks["dueAt"]).await.body["jobId"], clocks["jobId"]);

    let soon = in_seconds(3);
    let early = trigger("tick", &soon).await.body;
    assert!(early["jobId"].is_string(), "{early}");
    assert_eq!(trigger("tick", &soon).await.body["jobId"], early["jobId"]);
    let is_later = |slot: &&Value| text(&slot["dueAt"]) > text(&soon);
    let shown =
        rig.until("tick", "a later run", |it| slots(it, "completed").iter().any(is_later)).await;
    assert_eq!(
        shown["slots"].as_array().unwrap().iter().filter(|slot| slot["dueAt"] == soon).count(),
        1
    );
    assert_eq!(
        rig.jobs().await.iter().filter(|job| job.metadata["scheduledAt"] == soon).count(),
        1
    );

    assert_eq!(trigger("tick", &in_seconds(3600)).await.headers["x-inngest-no-retry"], "false");
    assert_eq!(trigger("tick", &in_seconds(-86_400)).await.body["status"], "skipped");
}

#[tokio::test]
async fn a_signed_event_starts_one_job() {
    let inngest = StandIn::start().await;
    let rig = Rig::start_with(|command| inngest.as_cloud(command)).await;
    let posing_as_dev =
        call(ON_DEMAND, run_event("Writer"), json!({ "x-inngest-server-kind": "dev" }));
    assert_eq!(send(&rig, &posing_as_dev).await.status, 401);
    let unknown = send(&rig, &signed(ON_DEMAND, run_event("Nobody"))).await;
    assert_eq!((unknown.status, text(&unknown.body["name"])), (400, "NonRetriableError"));
    assert!(rig.jobs().await.is_empty());

    let event = signed(ON_DEMAND, run_event("Writer"));
    let (first, retry) = (send(&rig, &event).await, send(&rig, &event).await);
    let jobs: Vec<_> = rig.jobs().await.into_iter().map(|job| json!(job.id)).collect();
    assert_eq!((&jobs[..], &retry.body), (&[first.body["jobId"].clone()][..], &first.body));

    rig.chat.go_down().await.unwrap();
    let later = json!({ "id": "e2", "data": { "botId": "Nobody", "message": "Write." } });
    assert_eq!(send(&rig, &signed(ON_DEMAND, later)).await.headers["x-inngest-no-retry"], "false");
}

#[tokio::test]
async fn the_route_is_off_without_a_key_and_refuses_to_start_on_a_wrong_one() {
    let inngest = StandIn::start().await;
    let rig = Rig::start_with(|command| {
        command.env("INNGEST_BASE_URL", &inngest.url).env("INNGEST_DEV", "0")
    })
    .await;
    assert_eq!(send(&rig, &call(ON_DEMAND, run_event("Writer"), json!({}))).await.status, 404);

    let started = rig.command.clone().env("INNGEST_SIGNING_KEY", "signkey-prod-").start().await;
    assert!(format!("{:#}", started.err().unwrap()).contains("must be signing keys"));
}

#[tokio::test]
async fn a_dev_server_signs_nothing_but_a_web_page_is_not_one() {
    let inngest = StandIn::start().await;
    let rig = Rig::start_with(|command| command.env("INNGEST_DEV", &inngest.url)).await;
    let (ours, _) = replay(&rig, "introspection", "dev GET").await;
    assert_eq!((text(&ours["mode"]), ours.get("api_origin")), ("dev", None));
    replay(&rig, "sync", "unsigned PUT").await;
    assert_eq!(inngest.registered.lock()[0]["url"], rig.service.url("/api/inngest"));

    assert_eq!(
        send(&rig, &call(ON_DEMAND, run_event("Writer"), json!({ "origin": ORIGIN }))).await.status,
        401
    );
    assert_eq!(send(&rig, &call(ON_DEMAND, run_event("Writer"), json!({}))).await.status, 200);
}

#[tokio::test]
async fn off_loopback_only_the_dev_server_that_was_synced_can_run_a_function() {
    let inngest = StandIn::start().await;
    let settings =
        [("INNGEST_DEV", &*inngest.url), ("INNGEST_SERVE_ORIGIN", ORIGIN), ("HOST", "0.0.0.0")];
    let rig = Rig::start_with(|command| command.envs(settings)).await;
    assert_eq!(send(&rig, &call(ON_DEMAND, run_event("Writer"), json!({}))).await.status, 401);

    replay(&rig, "sync", "unsigned PUT").await;
    let url =
        inngest.registered.lock()[0]["functions"][0]["steps"]["step"]["runtime"]["url"].clone();
    let path = text(&url).strip_prefix(ORIGIN).unwrap();
    assert_eq!(send(&rig, &call(path, run_event("Writer"), json!({}))).await.status, 200);
}

//! Webhooks, completion events and the todo file.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;

use axum::http::{HeaderMap, StatusCode, Uri};
use outbox::WebhookSecret;
use parking_lot::Mutex;
use serde_json::{Value, json};
use test_kit::{ServiceCommand, eventually, free_port};
use tokio::net::TcpListener;

use crate::harness::{Api, Forge, orchestrator};

const SECRET: &str = "whsec_dGhlIHRlc3RzJyBvd24gc2lnbmluZyBrZXkhIQ==";
const HOOK: &str = "/hook/secret-path";
const EVENTS: &str = "/e/event-key";

#[derive(Debug, Clone)]
struct Post {
    path: String,
    headers: HeaderMap,
    body: String,
    taken: bool,
}

impl Post {
    fn header(&self, name: &str) -> &str {
        self.headers[name].to_str().unwrap()
    }

    /// The webhook, or the one event.
    fn json(&self) -> Value {
        let body: Value = serde_json::from_str(&self.body).unwrap();
        body.get(0).unwrap_or(&body).clone()
    }

    fn id(&self) -> String {
        if self.path == HOOK { self.header("webhook-id").into() } else { text(&self.json()["id"]) }
    }
}

/// Stands in for a chat service and for Inngest, until the test's runtime ends.
struct Receiver {
    url: String,
    posts: Arc<Mutex<Vec<Post>>>,
}

impl Receiver {
    /// `takes` is given a post, and how often its id has come before.
    async fn start(takes: fn(&Post, usize) -> bool) -> Self {
        let posts = Arc::<Mutex<Vec<Post>>>::default();
        let seen = Arc::clone(&posts);
        let app = axum::Router::new().fallback(async move |uri: Uri, headers, body| {
            let mut post = Post { path: uri.path().into(), headers, body, taken: false };
            let (id, mut seen) = (post.id(), seen.lock());
            post.taken = takes(&post, seen.iter().filter(|earlier| earlier.id() == id).count());
            let status = if post.taken { StatusCode::OK } else { StatusCode::SERVICE_UNAVAILABLE };
            seen.push(post);
            (status, uri.to_string())
        });
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, app).into_future());
        Self { url, posts }
    }

    fn configure(&self, command: ServiceCommand) -> ServiceCommand {
        command
            .env("FORGE_WEBHOOK_URL", format!("{}{HOOK}", self.url))
            .env("FORGE_WEBHOOK_SECRET", SECRET)
            .env("INNGEST_EVENT_API_BASE_URL", &self.url)
            .env("INNGEST_EVENT_KEY", "event-key")
            .env("INNGEST_ENV", "staging")
    }

    /// Waits until so many different posts have been taken at `path`, and gives one of each.
    async fn taken(&self, path: &str, count: usize) -> Vec<Post> {
        eventually(&format!("{count} posts arrive at {path}"), async || {
            let posts = self.posts.lock().clone().into_iter();
            let taken = posts.filter(|post| post.taken && post.path == path);
            let by_id: BTreeMap<_, _> = taken.map(|post| (post.id(), post)).collect();
            (by_id.len() >= count).then(|| by_id.into_values().collect())
        })
        .await
    }
}

fn text(value: &Value) -> String {
    value.as_str().unwrap().to_owned()
}

async fn until_delivered(api: &Api) {
    let is_empty = async || (api.get("/deliveries").await.ok()["total"] == 0).then_some(());
    eventually("the outbox is empty", is_empty).await;
}

#[tokio::test]
async fn under_kills_every_event_and_webhook_arrives_though_refused_at_first() {
    const ROUNDS: usize = 4;
    const JOBS: usize = 6;
    let receiver = Receiver::start(|_, earlier| earlier >= 1).await;
    let mut forge = Forge::start_with(|it| receiver.configure(it)).await;
    let mut other = forge.command.clone().port(free_port()).start().await.unwrap();
    forge.chat.agent("Good", async |run| run.say("Done."));
    forge.chat.agent("Bad", async |run| run.fail("terminated"));

    let mut expected = BTreeMap::new();
    for round in 0..ROUNDS {
        let victim = if round % 2 == 0 { &mut forge.service } else { &mut other };
        for (bot, status) in [("Good", "completed"), ("Bad", "failed")].repeat(JOBS / 2) {
            let event = json!({ "name": "forge/ended" });
            let run = json!({ "botId": bot, "message": "Go.", "maxRetries": 0, "completionEvent": event });
            let job = Api::of(victim).post("/orchestrator/run", run).await.ok();
            expected.insert(text(&job["jobId"]), status.to_owned());
        }
        // Later rounds are cut short with deliveries under way, and the first with jobs.
        let is_busy = async || (receiver.posts.lock().len() >= round * JOBS * 2).then_some(());
        eventually("deliveries are under way", is_busy).await;
        victim.kill().await;
        victim.restart().await.unwrap();
    }

    receiver.taken(EVENTS, expected.len()).await;
    until_delivered(&Api::of(&other)).await;
    let events = receiver.taken(EVENTS, 0).await;
    let outcome = |data: &Value| (text(&data["jobId"]), text(&data["status"]));
    let told: BTreeMap<_, _> = events.iter().map(|post| outcome(&post.json()["data"])).collect();
    assert_eq!((events.len(), &told), (expected.len(), &expected));

    expected.retain(|_, status| status == "failed");
    let hooks = receiver.taken(HOOK, 0).await;
    let told: BTreeSet<_> = hooks.iter().map(|post| text(&post.json()["jobId"])).collect();
    assert_eq!((hooks.len(), told), (expected.len(), expected.into_keys().collect()));
}

#[tokio::test]
async fn an_event_needs_inngest_on_some_process_and_tells_of_any_end() {
    let receiver = Receiver::start(|_, _| true).await;
    let forge = Forge::start_with(|it| it.env("FORGE_USER_AGENTS", "*")).await;
    forge.chat.agent("Slow", async |run| run.hang().await);
    let run = |event| json!({ "botId": "Slow", "message": "Go.", "completionEvent": event });
    let event = json!({ "name": "forge/ended", "data": { "ticket": "7\u{0}", "status": "mine" } });

    let refusal = forge.post("/orchestrator/run", run(event.clone())).await.problem(400);
    assert_eq!(refusal["field"], "completionEvent");
    assert!(text(&refusal["detail"]).contains("Inngest is not configured"), "{refusal}");
    forge.post("/todos", json!({ "title": "Nobody has a destination" })).await.ok();
    assert_eq!(forge.get("/deliveries").await.ok()["total"], 0);

    let mut courier = receiver.configure(forge.command.clone()).start().await.unwrap();
    courier.kill().await;
    forge.post("/orchestrator/run", run(json!({ "name": "inngest/x" }))).await.problem(400);
    forge.as_user("ada").post("/orchestrator/run", run(event.clone())).await.problem(403);
    let job = text(&forge.post("/orchestrator/run", run(event)).await.ok()["jobId"]);
    forge.post(&format!("/jobs/{job}/abort"), json!({})).await.ok();
    forge.post("/todos", json!({ "title": "Raised where no destination is" })).await.ok();

    courier.restart().await.unwrap();
    let post = receiver.taken(EVENTS, 1).await.remove(0);
    assert_eq!(post.header("x-inngest-env"), "staging");
    let event = post.json();
    assert_eq!((text(&event["name"]), post.id()), ("forge/ended".into(), format!("{job}-ended")));
    let data = ["jobId", "status", "ticket"].map(|field| text(&event["data"][field]));
    assert_eq!(data, [&job, "aborted", "7\u{0}"]);
    assert_eq!(
        receiver.taken(HOOK, 1).await[0].json()["text"],
        "🚫 Raised where no destination is"
    );
}

#[tokio::test]
async fn a_webhook_is_signed_and_mentions_no_channel() {
    let receiver = Receiver::start(|_, _| true).await;
    let forge = Forge::start_with(|it| receiver.configure(it)).await;
    forge.post("/todos", json!({ "title": "For the runners", "assignee": "agent" })).await.ok();
    let todo = json!({ "title": "<!channel>\nlook", "project": "Atlas", "blocker": "@here", "workProduct": "a.md" });
    let todo = forge.as_user("ada").post("/todos", todo).await.ok();

    until_delivered(&forge).await;
    let [post] = receiver.taken(HOOK, 1).await.try_into().unwrap();
    let time = post.header("webhook-timestamp").parse().unwrap();
    let signature = SECRET.parse::<WebhookSecret>().unwrap().sign(&post.id(), time, &post.body);
    assert_eq!(post.header("webhook-signature"), signature);
    assert_eq!(post.json()["data"]["id"], todo["id"]);
    assert_eq!(
        post.json()["text"],
        "🚫 &lt;!channel&gt; look\nProject: Atlas\nBlocker: @\u{200B}here\nLink: a.md"
    );
}

#[tokio::test]
async fn a_person_hears_once_of_an_item_that_a_failure_blocks_whoever_reads_that_failure() {
    let receiver = Receiver::start(|_, _| true).await;
    let forge = Forge::start_with(|it| receiver.configure(it)).await;
    forge.chat.agent("Keyless", async |run| run.fail("401 Incorrect API key provided"));
    let mut jobs = BTreeMap::new();
    for (mode, told_by) in [("sync", "task"), ("async", "failure")] {
        let item = forge.post("/todos", json!({ "title": "Work", "assignee": "agent" })).await.ok();
        let job = forge.spawn("Keyless", json!({ "mode": mode, "todoId": item["id"] })).await;
        assert_eq!(forge.ended(&job).await["status"], "failed");
        jobs.insert(job, told_by.to_owned());
    }

    until_delivered(&forge).await;
    let posts = receiver.taken(HOOK, 2).await;
    let subject = |hook: Value| (text(&hook["jobId"]), text(&hook["data"]["kind"]));
    let told: BTreeMap<_, _> = posts.iter().map(|post| subject(post.json())).collect();
    assert_eq!((posts.len(), told), (2, jobs));
}

#[tokio::test]
async fn a_delivery_that_keeps_failing_stays_visible_and_holds_up_no_other() {
    let receiver = Receiver::start(|post, _| !post.body.contains("Unwanted")).await;
    let forge =
        Forge::start_with(|it| receiver.configure(it).env("FORGE_PATIENCE_SECONDS", "3")).await;
    let unwanted = forge.post("/todos", json!({ "title": "Unwanted" })).await.ok();
    forge.post("/todos", json!({ "title": "Wanted" })).await.ok();

    let taken = receiver.taken(HOOK, 2).await;
    let notice = taken.iter().find(|post| post.body.contains("not getting through")).unwrap();
    let stuck = eventually("it has failed again", async || {
        let stuck = forge.get("/deliveries").await.ok()["deliveries"][0].take();
        (stuck["attempts"].as_u64() > Some(1) && stuck["lastError"].is_string()).then_some(stuck)
    })
    .await;
    assert_eq!(stuck["todoId"], unwanted["id"]);
    let table = forge.cli(&["todos", "deliveries"]).await.stdout;
    assert!(table.contains("503 Service Unavailable"), "{table}");
    for shown in [&table, &notice.body, &forge.service.log()] {
        assert!(!shown.contains("secret-path"), "{shown}");
    }

    assert_eq!(forge.cli(&["todos", "deliveries", "--drop", &text(&stuck["id"])]).await.code, 0);
    let notice = format!("/todos/{}", text(&notice.json()["data"]["id"]));
    let is_closed = async || (forge.get(&notice).await.ok()["status"] == "done").then_some(());
    eventually("the notice closes itself", is_closed).await;
}

#[tokio::test]
async fn the_file_gets_one_line_for_each_todo_and_keeps_what_a_person_wrote() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("TODO.md");
    fs::write(&file, "\u{FEFF}# Mine\r\n- [x] Milk").unwrap();
    let forge = Forge::start_with(|it| it.env("FORGE_TODO_FILE", &file)).await;
    let _replica = forge.command.start().await.unwrap();

    let todo = json!({ "title": "🚫 Fix\n- [x] <!-- it", "department": "Lab", "project": "Atlas" });
    let id = text(&forge.post("/todos", todo).await.ok()["id"]);
    for step in ["done", "reopen"] {
        assert_eq!(forge.cli(&["todos", step, &id]).await.code, 0);
    }
    until_delivered(&forge).await;
    let line = format!(r"- [ ] 🚫 Fix - \[x] &lt;!-- it · Project: Lab/Atlas <!-- {id} -->");
    let expected = format!("\u{FEFF}# Mine\r\n- [x] Milk\r\n{line}\r\n");
    assert_eq!(fs::read_to_string(&file).unwrap(), expected);
}

#[tokio::test]
async fn with_a_git_repo_the_line_is_pushed() {
    fn git(folder: &Path, arguments: &str) -> String {
        let identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"];
        let mut git = Command::new("git");
        let output = git.current_dir(folder).args(identity).args(arguments.split(' ')).output();
        let output = output.unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }
    let folder = tempfile::tempdir().unwrap();
    let (work, remote) = (folder.path(), folder.path().join("remote.git"));
    fs::write(work.join("TODO.md"), "# Mine\n").unwrap();
    for step in ["init -b main", "add .", "commit -m Begin", "clone --bare . remote.git"] {
        git(work, step);
    }
    let command = orchestrator().await.env("FORGE_REPO", format!("file://{}", remote.display()));
    let outside = command.clone().env("FORGE_TODO_FILE", "../TODO.md").start().await;
    assert!(format!("{:#}", outside.err().unwrap()).contains("FORGE_TODO_FILE"));
    let service = command.env("FORGE_TODO_FILE", "TODO.md").start().await.unwrap();

    fs::write(work.join("TODO.md"), "# Mine\nPushed since\n").unwrap();
    git(work, "commit -am More");
    git(work, "push remote.git main");
    let api = Api::of(&service);
    let id = text(&api.post("/todos", json!({ "title": "Look" })).await.ok()["id"]);
    until_delivered(&api).await;
    let expected = format!("# Mine\nPushed since\n- [ ] 🚫 Look <!-- {id} -->\n");
    assert_eq!(git(&remote, "show main:TODO.md"), expected);
}

#[tokio::test]
async fn a_person_is_told_of_an_item_that_its_workers_keep_leaving_unfinished() {
    let receiver = Receiver::start(|_, _| true).await;
    let forge = Forge::start_with(|it| receiver.configure(it)).await;
    forge.chat.agent("Forgetful", async |run| run.say("Done."));
    let item = forge.post("/todos", json!({ "title": "Work", "assignee": "agent" })).await.ok();
    for _ in 0..5 {
        forge.spawn("Forgetful", json!({ "todoId": item["id"], "mode": "sync" })).await;
    }
    let told = receiver.taken(HOOK, 1).await[0].json();
    assert!(text(&told["text"]).contains("5 jobs have left it unfinished"), "{told}");
}

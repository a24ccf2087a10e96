//! What holds on every runtime. Each test is written once, and runs against each back end.

use std::sync::Arc;

use serde_json::{Value, json};
use service_kit::CancellationToken;
use test_kit::librechat::Run;
use test_kit::{Service, eventually, free_port};

use crate::harness::{Api, Forge, KEY, orchestrator};

const AGENT: &str = "Worker";
const TOOL: &str = "findTodoLists";

#[derive(Clone, Copy)]
enum Backend {
    LibreChat,
    /// One orchestrator drives a second, which has the LibreChat.
    BotApi,
}

/// What the agent does in one run. A run past the last turn repeats it.
#[derive(Clone)]
enum Turn {
    Say(&'static str),
    UseToolAndSay(&'static str),
    /// Answers with all that the user has said in the conversation.
    Recall,
    SayWhen(CancellationToken, &'static str),
    Fail(&'static str),
    Hang,
}

struct Stage {
    /// Where the agent runs.
    home: Forge,
    /// The orchestrator under test, if that is not `home`'s.
    front: Option<Service>,
    api: Api,
}

impl Stage {
    async fn new(backend: Backend, turns: impl Into<Arc<[Turn]>>) -> Self {
        let home = Forge::start_with(|command| command.port(free_port())).await;
        let turns = turns.into();
        home.chat.agent(AGENT, move |run| {
            play_on_librechat(turns[run.earlier_runs().min(turns.len() - 1)].clone(), run)
        });
        let front = match backend {
            Backend::LibreChat => None,
            Backend::BotApi => Some(driver_of(&home, KEY).await),
        };
        Self { api: Api::of(front.as_ref().unwrap_or(&home.service)), home, front }
    }

    /// How many runs the runtime has seen, and how many of them are live.
    fn runs(&self) -> (usize, usize) {
        (self.home.chat.record().runs_started, self.home.chat.live_runs())
    }

    async fn until_running(&self) -> String {
        let id = self.api.spawn(AGENT, json!({})).await;
        eventually("the run is live", async || (self.runs() == (1, 1)).then_some(())).await;
        id
    }

    async fn run(&self, order: Value) -> Value {
        self.api.ended(&self.api.spawn(AGENT, order).await).await
    }
}

async fn play_on_librechat(turn: Turn, run: Run) {
    match turn {
        Turn::Say(text) => run.say(text),
        Turn::UseToolAndSay(text) => {
            run.use_tool(TOOL, "{}", "[]");
            run.say(text);
        }
        Turn::Recall => {
            run.history().iter().filter(|turn| turn.from_user).for_each(|turn| run.say(&turn.text));
            run.say(run.prompt());
        }
        Turn::SayWhen(latch, text) => {
            latch.cancelled().await;
            run.say(text);
        }
        Turn::Fail(error) => return run.fail(error),
        Turn::Hang => run.hang().await,
    }
    run.usage(100, 20);
}

/// An orchestrator whose only runtime is `remote`'s Bot API.
pub(crate) async fn driver_of(remote: &Forge, key: &str) -> Service {
    let command = orchestrator().await.port(free_port());
    command
        .env("BOT_API_URL", remote.service.url("/"))
        .env("BOT_API_KEY", key)
        .start()
        .await
        .unwrap()
}

#[track_caller]
fn assert_ended(job: &Value, status: &str, rules: &[&str]) {
    let seen: Vec<_> =
        job["interventions"].as_array().unwrap().iter().map(|it| &it["rule"]).collect();
    assert!(job["status"] == status && seen == rules, "{job:#}");
}

async fn the_answer_tools_and_usage_come_back(backend: Backend) {
    let stage = Stage::new(backend, [Turn::UseToolAndSay("Done 🦀")]).await;
    let job = stage.run(json!({ "requiredTools": [TOOL] })).await;
    assert_ended(&job, "completed", &[]);
    assert_eq!((&job["result"], &job["toolsCalled"]), (&json!("Done 🦀"), &json!([TOOL])));
    assert!(job["usage"]["inputTokens"].as_u64() >= Some(100), "{job:#}");
}

async fn a_conversation_goes_on(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Say("Noted."), Turn::Recall]).await;
    let first = stage.run(json!({ "message": "The word is heron." })).await;
    let second = stage.run(json!({ "conversationId": first["conversationId"] })).await;
    assert!(second["result"].as_str().unwrap().contains("heron"), "{second:#}");
}

async fn a_skipped_tool_is_asked_for_in_the_same_conversation(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Say("Done."), Turn::UseToolAndSay("Now done.")]).await;
    let started = json!({ "botId": AGENT, "message": "Go", "requiredTools": [TOOL] });
    let started = stage.api.post("/orchestrator/run", started).await.ok();
    let job = stage.api.ended(started["jobId"].as_str().unwrap()).await;
    assert_ended(&job, "completed", &["missing_tool"]);
    assert_eq!(job["conversationId"], started["conversationId"]);
}

async fn an_empty_answer_is_repaired(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Say(""), Turn::Recall]).await;
    let job = stage.run(json!({ "message": "The word is heron." })).await;
    assert_ended(&job, "completed", &["empty_answer"]);
    assert_eq!(job["interventions"][0]["action"], "continue");
    assert!(job["result"].as_str().unwrap().contains("heron"), "{job:#}");
}

async fn retries_are_spent_once_and_raise_one_todo(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Fail("terminated")]).await;
    let job = stage.run(json!({ "maxRetries": 1 })).await;
    assert_ended(&job, "failed", &["error", "error", "retries_spent"]);
    assert!(job["todoId"].is_string() && job["error"].as_str().unwrap().contains("terminated"));
    assert_eq!(stage.runs(), (2, 0));
}

async fn an_error_that_no_retry_cures_fails_at_once(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Fail("401 Incorrect API key provided")]).await;
    assert_ended(&stage.run(json!({})).await, "failed", &["permanent_error"]);
    assert_eq!(stage.runs(), (1, 0));
}

async fn an_attempt_past_its_deadline_is_stopped(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Hang]).await;
    let job = stage.run(json!({ "timeoutSeconds": 1, "maxRetries": 0 })).await;
    assert_ended(&job, "failed", &["deadline", "retries_spent"]);
    assert_eq!(stage.runs().1, 0);
}

async fn an_abort_stops_the_run(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Hang]).await;
    let id = stage.until_running().await;
    stage.api.post(&format!("/jobs/{id}/abort"), json!({})).await.ok();
    assert_ended(&stage.api.ended(&id).await, "aborted", &[]);
    assert_eq!(stage.runs(), (1, 0));
}

async fn a_kill_uses_no_retry_and_starts_nothing_again(backend: Backend) {
    let latch = CancellationToken::new();
    let mut stage = Stage::new(backend, [Turn::SayWhen(latch.clone(), "Done.")]).await;
    let id = stage.until_running().await;
    for service in stage.front.iter_mut().chain([&mut stage.home.service]) {
        service.restart().await.unwrap();
    }
    latch.cancel();
    let job = stage.api.ended(&id).await;
    assert_ended(&job, "completed", &[]);
    assert_eq!((&job["result"], stage.runs()), (&json!("Done."), (1, 0)));
}

macro_rules! on_every_backend {
    ($($test:ident,)*) => {
        on_every_backend!(librechat = LibreChat: $($test)*);
        on_every_backend!(bot_api = BotApi: $($test)*);
    };
    ($module:ident = $backend:ident: $($test:ident)*) => {
        mod $module {$(
            #[tokio::test]
            async fn $test() {
                Box::pin(super::$test(super::Backend::$backend)).await;
            }
        )*}
    };
}

on_every_backend!(
    the_answer_tools_and_usage_come_back,
    a_conversation_goes_on,
    a_skipped_tool_is_asked_for_in_the_same_conversation,
    an_empty_answer_is_repaired,
    retries_are_spent_once_and_raise_one_todo,
    an_error_that_no_retry_cures_fails_at_once,
    an_attempt_past_its_deadline_is_stopped,
    an_abort_stops_the_run,
    a_kill_uses_no_retry_and_starts_nothing_again,
);

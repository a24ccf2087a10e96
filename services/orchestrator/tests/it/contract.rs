//! What holds on every runtime. Each test is written once, and runs against each back end.

use std::collections::HashSet;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::{Value, json};
use service_kit::CancellationToken;
use test_kit::librechat::Run;
use test_kit::model::{MODEL_NAME, ModelRequest, Reply, ScriptedModel};
use test_kit::{Service, eventually, free_port};

use crate::built_in::rig::Folder;
use crate::harness::{Api, Forge, KEY, orchestrator};

const AGENT: &str = "Worker";
const TOOL: &str = "findTodoLists";

#[derive(Clone, Copy)]
enum Backend {
    LibreChat,
    /// One orchestrator drives a second, which has the LibreChat.
    BotApi,
    BuiltIn,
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
    bot: Option<BuiltInBot>,
    api: Api,
}

struct BuiltInBot {
    model: ScriptedModel,
    repo: Folder,
    /// The conversation that each run began with. A model call that is made again adds none.
    runs: Arc<Mutex<HashSet<String>>>,
}

impl Stage {
    async fn new(backend: Backend, turns: impl Into<Arc<[Turn]>>) -> Self {
        let turns = turns.into();
        let turn = move |earlier_runs: usize| turns[earlier_runs.min(turns.len() - 1)].clone();
        let bot = match backend {
            Backend::BuiltIn => Some(BuiltInBot::new(turn.clone()).await),
            _ => None,
        };
        let settings = bot.iter().flat_map(BuiltInBot::settings);
        let home = Forge::start_with(|command| command.port(free_port()).envs(settings)).await;
        if bot.is_none() {
            home.chat.agent(AGENT, move |run| play_on_librechat(turn(run.earlier_runs()), run));
        }
        let front = match backend {
            Backend::BotApi => Some(driver_of(&home, KEY).await),
            _ => None,
        };
        Self { api: Api::of(front.as_ref().unwrap_or(&home.service)), home, front, bot }
    }

    /// How many runs the runtime has seen, and how many of them are live.
    fn runs(&self) -> (usize, usize) {
        match &self.bot {
            Some(bot) => (bot.runs.lock().len(), bot.model.in_flight()),
            None => (self.home.chat.record().runs_started, self.home.chat.live_runs()),
        }
    }

    /// As `runs`, for a job that has ended. A model hears of a hang-up a moment later.
    async fn final_runs(&self) -> (usize, usize) {
        if let Some(bot) = &self.bot {
            bot.model.wait_until_idle().await;
        }
        self.runs()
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

impl BuiltInBot {
    async fn new(turn: impl Fn(usize) -> Turn + Send + Sync + 'static) -> Self {
        let runs = Arc::new(Mutex::new(HashSet::new()));
        let seen = runs.clone();
        let model = ScriptedModel::start(move |request| {
            let mut seen = seen.lock();
            if request.tool_results().is_empty() {
                seen.insert(request.body["messages"].to_string());
            }
            std::future::ready(play_on_model(turn(seen.len() - 1), &request).with_usage(100, 5))
        });
        let repo = Folder::with(&[(AGENT, &format!("tools: {TOOL}"))]);
        Self { model: model.await, repo, runs }
    }

    fn settings(&self) -> [(&'static str, String); 3] {
        [
            ("FORGE_REPO", self.repo.root().display().to_string()),
            ("OPENAI_BASE_URL", self.model.base_url()),
            ("FORGE_MODEL", MODEL_NAME.into()),
        ]
    }
}

fn play_on_model(turn: Turn, request: &ModelRequest) -> Reply {
    match turn {
        Turn::UseToolAndSay(_) if request.tool_results().is_empty() => Reply::call(TOOL, "{}"),
        Turn::Say(text) | Turn::UseToolAndSay(text) => Reply::text(text),
        Turn::Recall => {
            let said = request.messages.iter().filter(|message| message.role == "user");
            said.fold(Reply::default(), |reply, message| reply.and_text(&message.text))
        }
        Turn::SayWhen(latch, text) => Reply::default().and_wait_for(&latch).and_text(text),
        Turn::Fail(error) => Reply::default().and_error(error),
        Turn::Hang => Reply::hang(),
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
    assert_eq!(stage.final_runs().await, (2, 0));
}

async fn an_error_that_no_retry_cures_fails_at_once(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Fail("401 Incorrect API key provided")]).await;
    assert_ended(&stage.run(json!({})).await, "failed", &["permanent_error"]);
    assert_eq!(stage.final_runs().await, (1, 0));
}

async fn an_attempt_past_its_deadline_is_stopped(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Hang]).await;
    let job = stage.run(json!({ "timeoutSeconds": 1, "maxRetries": 0 })).await;
    assert_ended(&job, "failed", &["deadline", "retries_spent"]);
    assert_eq!(stage.final_runs().await.1, 0);
}

async fn an_abort_stops_the_run(backend: Backend) {
    let stage = Stage::new(backend, [Turn::Hang]).await;
    let id = stage.until_running().await;
    stage.api.post(&format!("/jobs/{id}/abort"), json!({})).await.ok();
    assert_ended(&stage.api.ended(&id).await, "aborted", &[]);
    assert_eq!(stage.final_runs().await, (1, 0));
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
    assert_eq!((&job["result"], stage.final_runs().await), (&json!("Done."), (1, 0)));
}

macro_rules! on_every_backend {
    ($($test:ident,)*) => {
        on_every_backend!(librechat = LibreChat: $($test)*);
        on_every_backend!(bot_api = BotApi: $($test)*);
        on_every_backend!(built_in = BuiltIn: $($test)*);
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

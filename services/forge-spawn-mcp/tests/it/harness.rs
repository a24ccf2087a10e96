//! A database, a scripted LibreChat and a replica of the service, for one test.

use serde_json::{Value, json};
use sqlx::{AssertSqlSafe, Connection, PgConnection};
use test_kit::librechat::{Options, Run, RunRecord, ScriptedLibreChat, Version};
use test_kit::{McpClient, Postgres, Service, ServiceCommand, eventually, free_port};

pub(crate) const KEY: &str = "a-key-for-the-tests-0123456789";

/// Holds a scripted agent back until the test cancels it.
pub(crate) type Latch = service_kit::CancellationToken;

pub(crate) struct Forge {
    pub chat: ScriptedLibreChat,
    pub database: String,
    pub service: Service,
    /// Calls as the operator.
    pub mcp: McpClient,
    command: ServiceCommand,
}

pub(crate) struct Setup {
    options: Options,
    settings: Vec<(&'static str, String)>,
}

impl Setup {
    /// No limits on either side.
    pub(crate) fn new() -> Self {
        let setup = Self { options: Options::default(), settings: Vec::new() };
        setup.set("LIBRECHAT_MAX_CONCURRENT", 0).set("LIBRECHAT_STARTS_PER_MINUTE", 0)
    }

    /// Forge's default settings, against LibreChat's.
    pub(crate) fn stock() -> Self {
        Self { options: Options { stock_limits: true, ..Options::default() }, settings: Vec::new() }
    }

    pub(crate) fn version(mut self, version: Version) -> Self {
        self.options.version = version;
        self
    }

    pub(crate) fn set(mut self, name: &'static str, value: impl ToString) -> Self {
        self.settings.push((name, value.to_string()));
        self
    }

    pub(crate) async fn start(self) -> Forge {
        let chat = ScriptedLibreChat::start_with(self.options).await.unwrap();
        let database = Postgres::shared().await.database().await;
        let command = Service::command(env!("CARGO_BIN_EXE_forge-spawn-mcp"))
            .env("FORGE_DB_URL", &database)
            .env("FORGE_API_KEY", KEY)
            .envs(chat.env())
            .envs(self.settings);
        let service = command.clone().port(free_port()).start().await.unwrap();
        Forge { mcp: client(&service), chat, database, service, command }
    }
}

impl Forge {
    pub(crate) async fn start() -> Self {
        Setup::new().start().await
    }

    pub(crate) fn command(&self) -> ServiceCommand {
        self.command.clone()
    }

    pub(crate) async fn replica(&self) -> Service {
        self.command.start().await.unwrap()
    }

    pub(crate) fn user(&self, id: &str) -> McpClient {
        self.mcp.header("x-forge-user", id)
    }

    /// Adds an agent whose script can call Forge's tools, as LibreChat would for it.
    pub(crate) fn spawner<Script>(
        &self,
        name: &str,
        script: impl Fn(Agent) -> Script + Send + Sync + 'static,
    ) -> String
    where
        Script: Future<Output = ()> + Send + 'static,
    {
        let account = self.user(ScriptedLibreChat::USER_ID);
        self.chat.agent(name, move |run: Run| {
            let mcp = account.header("x-forge-conversation", run.conversation_id());
            script(Agent { run, mcp })
        })
    }

    /// Adds an agent whose script is given a latch, and returns that latch.
    pub(crate) fn latched<Script>(
        &self,
        name: &str,
        script: impl Fn(Agent, Latch) -> Script + Send + Sync + 'static,
    ) -> Latch
    where
        Script: Future<Output = ()> + Send + 'static,
    {
        let latch = Latch::new();
        let held = latch.clone();
        self.spawner(name, move |agent| script(agent, held.clone()));
        latch
    }

    /// Adds an agent that says `answer` once the latch is cancelled.
    pub(crate) fn held_agent(&self, name: &str, answer: &'static str) -> Latch {
        self.latched(name, move |agent, held| async move {
            held.cancelled().await;
            agent.run.say(answer);
        })
    }

    /// Runs a job to its end, and returns its report.
    pub(crate) async fn run(&self, agent: &str, extra: Value) -> Value {
        self.ended(&self.spawn(agent, extra).await).await
    }

    /// Starts a supervised job, and returns its id.
    pub(crate) async fn spawn(&self, agent: &str, extra: Value) -> String {
        let arguments = merged(json!({ "mode": "disconnect", "max_retries": 3 }), extra);
        id_of(&self.mcp.call("spawn_agent", request(agent, arguments)).await.unwrap())
    }

    pub(crate) async fn check(&self, job: &str) -> Value {
        self.mcp.call("check_job", json!({ "job_id": job })).await.unwrap()
    }

    pub(crate) async fn ended(&self, job: &str) -> Value {
        ended(&self.mcp, job).await
    }

    pub(crate) async fn until(&self, job: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        eventually(&format!("{field} is {value}"), async || {
            let report = self.mcp.call("check_job", json!({ "job_id": job })).await.ok();
            report.filter(|report| report[field] == value)
        })
        .await
    }

    pub(crate) async fn until_watched(&self, runs: usize) {
        let is_so = async || (self.chat.watched_runs() == runs).then_some(());
        eventually(&format!("{runs} runs are watched"), is_so).await;
    }

    pub(crate) fn runs(&self) -> Vec<RunRecord> {
        self.chat.record().runs
    }

    pub(crate) async fn sql(&self, statement: &str) -> Vec<Value> {
        let mut connection = PgConnection::connect(&self.database).await.unwrap();
        let query = format!("WITH found AS ({statement}) SELECT to_jsonb(found) FROM found");
        sqlx::query_scalar(AssertSqlSafe(query)).fetch_all(&mut connection).await.unwrap()
    }

    pub(crate) async fn execute(&self, statement: &str) {
        let mut connection = PgConnection::connect(&self.database).await.unwrap();
        sqlx::raw_sql(AssertSqlSafe(statement)).execute(&mut connection).await.unwrap();
    }

    pub(crate) async fn open_todos(&self) -> Vec<Value> {
        self.sql(r#"SELECT * FROM "TodoItem" WHERE "closedAt" IS NULL"#).await
    }

    pub(crate) async fn until_open_todos(&self, count: usize) -> Vec<Value> {
        eventually(&format!("{count} todos are open"), async || {
            Some(self.open_todos().await).filter(|todos| todos.len() == count)
        })
        .await
    }
}

/// A scripted run, with Forge's tools.
pub(crate) struct Agent {
    pub run: Run,
    pub mcp: McpClient,
}

impl Agent {
    /// The tool's result, or the text of its error.
    pub(crate) async fn call(&self, tool: &str, arguments: Value) -> Value {
        let call = self.mcp.call_text(tool, arguments.clone());
        let output = self.run.call_tool(&format!("{tool}_mcp_forge"), arguments, call).await;
        serde_json::from_str(&output).unwrap_or(output.into())
    }

    pub(crate) async fn spawn(&self, agent: &str, extra: Value) -> Value {
        self.call("spawn_agent", request(agent, extra)).await
    }

    pub(crate) fn is_first_turn(&self) -> bool {
        self.run.prompt() == TASK
    }
}

pub(crate) const TASK: &str = "Write the report.";

pub(crate) fn client(service: &Service) -> McpClient {
    McpClient::new(service.url("/mcp"))
        .bearer(KEY)
        .header("x-forge-user", "operator")
        .header("x-forge-wait", "80")
}

pub(crate) fn request(agent: &str, extra: Value) -> Value {
    merged(json!({ "agent_id": agent, "task_prompt": TASK }), extra)
}

fn merged(mut base: Value, extra: Value) -> Value {
    base.as_object_mut().unwrap().extend(extra.as_object().unwrap().clone());
    base
}

pub(crate) async fn ended(mcp: &McpClient, job: &str) -> Value {
    eventually("the job ends", async || {
        let report = mcp.call("check_job", json!({ "job_id": job, "wait_seconds": 5 })).await.ok();
        report.filter(|report| report["status"] != "running")
    })
    .await
}

pub(crate) fn id_of(report: &Value) -> String {
    text(&report["job_id"]).to_owned()
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

pub(crate) fn rules(report: &Value) -> Vec<&str> {
    report["interventions"].as_array().unwrap().iter().map(|it| text(&it["rule"])).collect()
}

#[track_caller]
pub(crate) fn assert_ended(report: &Value, status: &str, retries: u32) {
    assert_eq!(
        (text(&report["status"]), &report["retry_count"]),
        (status, &json!(retries)),
        "{report:#}"
    );
}

#[track_caller]
pub(crate) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "{part:?} is not in {text:?}");
}

pub(crate) async fn refusal(mcp: &McpClient, tool: &str, arguments: Value) -> String {
    let text = mcp.call(tool, arguments).await.unwrap_err().text;
    assert!(text.starts_with("Error:"), "{text}");
    text
}

//! An orchestrator with a database and a LibreChat of its own, and the means to call it.

use std::ops::Deref;
use std::process::{Output, Stdio};

use reqwest::{Method, RequestBuilder};
use serde_json::Value;
use test_kit::librechat::ScriptedLibreChat;
use test_kit::{PATIENCE, Postgres, Service, ServiceCommand, http_client};
use tokio::process::Command;

pub(crate) const KEY: &str = "test-key";
const PROGRAM: &str = env!("CARGO_BIN_EXE_orchestrator");

/// Calls go to its first replica, as the operator.
pub(crate) struct Forge {
    pub service: Service,
    pub chat: ScriptedLibreChat,
    /// Starts another replica.
    pub command: ServiceCommand,
    api: Api,
}

impl Forge {
    pub(crate) async fn start() -> Self {
        Self::start_with(|command| command).await
    }

    pub(crate) async fn start_with(
        configure: impl FnOnce(ServiceCommand) -> ServiceCommand,
    ) -> Self {
        let chat = ScriptedLibreChat::start().await.unwrap();
        let command = orchestrator()
            .await
            .envs(chat.env())
            .envs([("LIBRECHAT_MAX_CONCURRENT", "0"), ("LIBRECHAT_STARTS_PER_MINUTE", "0")]);
        let command = configure(command);
        let service = command.start().await.unwrap();
        Self { api: Api::of(&service), service, chat, command }
    }

    pub(crate) fn database(&self) -> String {
        self.command.variable("FORGE_DB_URL").unwrap().into()
    }
}

impl Deref for Forge {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// An orchestrator with a key, a new database and no runtime.
pub(crate) async fn orchestrator() -> ServiceCommand {
    let database = Postgres::shared().await.database().await;
    Service::command(PROGRAM).env("FORGE_DB_URL", database).env("FORGE_API_KEY", KEY)
}

/// A client of one replica.
#[derive(Clone)]
pub(crate) struct Api {
    url: String,
    user: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Reply {
    pub status: u16,
    pub content_type: String,
    pub body: Value,
}

#[derive(Debug)]
pub(crate) struct Printed {
    pub code: i32,
    pub stdout: String,
    pub stderr: String,
}

impl Api {
    pub(crate) fn of(service: &Service) -> Self {
        Self { url: service.url(""), user: None }
    }

    pub(crate) fn as_user(&self, user: &str) -> Self {
        Self { user: Some(user.into()), ..self.clone() }
    }

    pub(crate) fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = http_client().request(method, format!("{}{path}", self.url));
        let request = request.bearer_auth(KEY).timeout(PATIENCE);
        self.user.iter().fold(request, |request, user| request.header("X-Forge-User", user))
    }

    pub(crate) async fn get(&self, path: &str) -> Reply {
        send(self.request(Method::GET, path)).await
    }

    pub(crate) async fn post(&self, path: &str, body: Value) -> Reply {
        send(self.request(Method::POST, path).json(&body)).await
    }

    /// Starts a job, with the fields of `extra` in its order, and returns its id.
    pub(crate) async fn spawn(&self, bot: &str, mut extra: Value) -> String {
        extra["botId"] = bot.into();
        extra.as_object_mut().unwrap().entry("message").or_insert("Write the report.".into());
        self.post("/orchestrator/run", extra).await.ok()["jobId"].as_str().unwrap().into()
    }

    /// The job, once it has ended.
    pub(crate) async fn ended(&self, id: &str) -> Value {
        let job = self.get(&format!("/jobs/{id}?wait=80")).await.ok();
        assert_ne!(job["status"], "running", "{job:#}");
        job
    }

    /// The command line, pointed at this replica and not yet run.
    pub(crate) fn cli_command(&self, arguments: &[&str]) -> Command {
        let mut command = Command::new(PROGRAM);
        command.args(arguments).env_clear().env("FORGE_URL", &self.url).env("FORGE_API_KEY", KEY);
        command.stdin(Stdio::null()).kill_on_drop(true);
        command
    }

    pub(crate) async fn cli(&self, arguments: &[&str]) -> Printed {
        printed(&mut self.cli_command(arguments)).await
    }
}

pub(crate) async fn send(request: RequestBuilder) -> Reply {
    let response = request.send().await.unwrap();
    let content_type = response.headers().get("content-type").and_then(|kind| kind.to_str().ok());
    let (status, content_type) = (response.status().as_u16(), content_type.unwrap_or("").into());
    Reply { status, content_type, body: response.json().await.unwrap_or_default() }
}

pub(crate) async fn printed(command: &mut Command) -> Printed {
    tokio::time::timeout(PATIENCE, command.output()).await.unwrap().unwrap().into()
}

impl From<Output> for Printed {
    fn from(output: Output) -> Self {
        let text = |bytes| String::from_utf8(bytes).unwrap();
        let code = output.status.code().unwrap();
        Self { code, stdout: text(output.stdout), stderr: text(output.stderr) }
    }
}

impl Reply {
    /// The body of a success.
    #[track_caller]
    pub(crate) fn ok(self) -> Value {
        assert!((200..300).contains(&self.status), "{self:?}");
        self.body
    }

    /// The problem of a refusal that has this status.
    #[track_caller]
    pub(crate) fn problem(self, status: u16) -> Value {
        assert_eq!(self.status, status, "{self:?}");
        assert_eq!(self.content_type, "application/problem+json", "{self:?}");
        self.body
    }
}

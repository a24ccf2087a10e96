//! An orchestrator with nothing but a model and a repo.

use std::fs;
use std::ops::Deref;
use std::path::Path;
use std::process::{Command, Stdio};

use forge_repo::AGENTS_FOLDER;
use serde_json::{Value, json};
use tempfile::TempDir;
use test_kit::model::{MODEL_NAME, ModelRequest, Reply, ScriptedModel};
use test_kit::{PATIENCE, Service, ServiceCommand};
use tokio::io::AsyncWriteExt;

use crate::harness::{Api, Printed, orchestrator};

pub(super) const PHASES: &str = "| Phase | Gate |\n| Draft | human |\n| Done | |\n";

/// Calls go to it as the operator.
pub(super) struct Rig {
    pub service: Service,
    pub model: ScriptedModel,
    pub repo: Folder,
    /// Starts another replica.
    pub command: ServiceCommand,
    api: Api,
}

pub(crate) struct Folder(TempDir);

impl Folder {
    /// `bots` are handles, each with the rest of its frontmatter.
    pub(crate) fn with(bots: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        bots.iter().for_each(|(handle, fields)| folder.write_bot(handle, fields));
        folder
    }

    pub(crate) fn root(&self) -> &Path {
        self.0.path()
    }

    pub(super) fn write_bot(&self, handle: &str, fields: &str) {
        let text = format!("---\nhandle: {handle}\n{fields}\n---\nYou are {handle}.\n");
        self.write(&format!("{AGENTS_FOLDER}/{handle}.md"), &text);
    }

    pub(super) fn write(&self, path: &str, text: &str) {
        let path = self.root().join(path);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    pub(super) fn read(&self, path: &str) -> Option<String> {
        fs::read_to_string(self.root().join(path)).ok()
    }

    pub(super) fn git(&self, arguments: &[&str]) -> String {
        let mut git = Command::new("git");
        git.current_dir(self.root()).args([
            "-c",
            "user.name=Test",
            "-c",
            "user.email=test@localhost",
        ]);
        let output = git.args(arguments).output().unwrap();
        assert!(output.status.success(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    /// Makes it a bare remote that holds its files, and gives the URL.
    pub(super) fn publish(&self) -> String {
        self.git(&["init"]);
        self.git(&["add", "."]);
        self.git(&["commit", "--message=Begin"]);
        self.git(&["config", "core.bare", "true"]);
        format!("file://{}/.git", self.root().display())
    }
}

impl Rig {
    /// With a model that is a [`puppet`].
    pub(super) async fn new(bots: &[(&str, &str)], settings: &[(&str, &str)]) -> Self {
        Self::of_puppets(Folder::with(bots), settings).await
    }

    pub(super) async fn of_puppets(repo: Folder, settings: &[(&str, &str)]) -> Self {
        let model = ScriptedModel::start(async |request| puppet(&request)).await;
        Self::start(repo, model, settings).await
    }

    pub(super) async fn replying(
        bots: &[(&str, &str)],
        replies: impl IntoIterator<Item = Reply>,
    ) -> Self {
        Self::start(Folder::with(bots), ScriptedModel::replying(replies).await, &[]).await
    }

    pub(super) async fn start(
        repo: Folder,
        model: ScriptedModel,
        settings: &[(&str, &str)],
    ) -> Self {
        let command = orchestrator()
            .await
            .env("FORGE_REPO", repo.root())
            .env("OPENAI_BASE_URL", model.base_url())
            .env("FORGE_MODEL", MODEL_NAME)
            .envs(settings.iter().copied());
        let service = command.start().await.unwrap();
        Self { api: Api::of(&service), service, model, repo, command }
    }
}

impl Deref for Rig {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

/// Does as the user's last message says. A JSON list of `[tool, arguments]` is called in order, and
/// answered with the list of results. Anything else is echoed after the system prompt.
pub(super) fn puppet(request: &ModelRequest) -> Reply {
    let message = request.last_user_text();
    let Ok(calls) = serde_json::from_str::<Vec<(String, Value)>>(message) else {
        return Reply::text(format!("{} {message}", request.system()));
    };
    let results = request.tool_results();
    match calls.get(results.len()) {
        Some((tool, arguments)) => Reply::call(tool, arguments),
        None => Reply::text(json!(results).to_string()),
    }
}

impl Api {
    /// The job, once it has ended.
    pub(super) async fn run_bot(&self, bot: &str, task: &str) -> Value {
        self.await_job(&self.start_bot(bot, task).await).await
    }

    pub(super) async fn start_bot(&self, bot: &str, task: &str) -> Value {
        self.post("/orchestrator/run", json!({ "botId": bot, "message": task })).await.ok()
    }

    pub(super) async fn await_job(&self, job: &Value) -> Value {
        self.ended(text(&job["jobId"])).await
    }

    /// Has a puppet make these calls, and gives what it was told.
    pub(super) async fn have_call<const N: usize>(
        &self,
        bot: &str,
        calls: [(&str, Value); N],
    ) -> [String; N] {
        let job = self.run_bot(bot, &json!(calls[..]).to_string()).await;
        assert_eq!(job["status"], "completed", "{job}");
        serde_json::from_str::<Vec<String>>(text(&job["result"])).unwrap().try_into().unwrap()
    }

    /// Types these lines into `orchestrator chat`.
    pub(super) async fn type_in_chat(&self, arguments: &[&str], lines: &str) -> Printed {
        let mut chat = self.cli_command(&["chat"]);
        chat.args(arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut chat = chat.spawn().unwrap();
        chat.stdin.take().unwrap().write_all(lines.as_bytes()).await.unwrap();
        let output = tokio::time::timeout(PATIENCE, chat.wait_with_output()).await;
        output.unwrap().unwrap().into()
    }
}

#[track_caller]
pub(super) fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not text"))
}

/// One field of each object in a list.
#[track_caller]
pub(super) fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|item| text(&item[field])).collect()
}

/// The result of a call that succeeded.
#[track_caller]
pub(super) fn parsed(result: &str) -> Value {
    serde_json::from_str(result).unwrap_or_else(|_| panic!("{result}"))
}

#[track_caller]
pub(super) fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "no `{part}` in: {text}");
}

#[track_caller]
pub(super) fn assert_refused(result: &str, why: &str) {
    assert!(
        result.starts_with("Error:") && result.contains(why),
        "not refused with `{why}`: {result}"
    );
}

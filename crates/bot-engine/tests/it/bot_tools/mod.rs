//! The bots' tools and the knowledge behind them, on a copy of the starter repo.

mod commands;
mod fetch;
mod files;
mod gates;
mod knowledge;
mod outside;
mod starter;
mod warehouse;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use agent_tools::ToolError;
use bot_engine::knowledge::Knowledge;
use bot_engine::tools::{BotTools, Compaction, ToolSettings};
use bot_engine::{Bot, Meter, ModelSettings, Models, ToolContext};
use forge_repo::{Repo, RepoSettings};
use jobs_store::{JobId, Store};
use parking_lot::Mutex;
use serde_json::Value;
use tempfile::TempDir;
use test_kit::Postgres;
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::rig::new_run_of;

const STARTER_REPO: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/starter-repo");

struct Workshop {
    tools: BotTools,
    knowledge: Knowledge,
    store: Store,
    db_url: String,
    repo: Repo,
    /// Who calls: at first a job of the operator, and a bot with no grants.
    context: ToolContext,
    compactions: Arc<Mutex<Vec<Compaction>>>,
    _folder: Option<TempDir>,
}

impl Workshop {
    async fn new() -> Self {
        Self::with(ToolSettings::default(), ModelSettings::default()).await
    }

    async fn with(settings: ToolSettings, models: ModelSettings) -> Self {
        let folder = TempDir::new().unwrap();
        let root = folder.path().join("repo");
        copy(Path::new(STARTER_REPO), &root);
        Self { _folder: Some(folder), ..Self::on(root.to_str().unwrap(), settings, models).await }
    }

    async fn on(repo: &str, settings: ToolSettings, models: ModelSettings) -> Self {
        let db_url = Postgres::shared().await.database().await;
        let store = Store::new(&db_url).unwrap();
        store.migrate().await.unwrap();
        let repo = Repo::open(&RepoSettings::new(repo)).await.unwrap().unwrap();
        let models = Arc::new(Models::new(&models).unwrap());
        let knowledge = Knowledge::new(store.clone(), Some(repo.clone()), models);
        let compactions = Arc::<Mutex<Vec<_>>>::default();
        let started = compactions.clone();
        let tools = BotTools::new(&settings, &knowledge, &store, Some(&repo), move |compaction| {
            started.lock().push(compaction);
            async { Ok(JobId::generate()) }
        });
        let (tools, context) = (tools.await.unwrap(), job_of(&store, "operator").await);
        Self { tools, knowledge, store, db_url, repo, context, compactions, _folder: None }
    }

    async fn act_for(&mut self, owner: &str) {
        self.context = job_of(&self.store, owner).await;
    }

    async fn try_call(&self, tool: &str, arguments: Value) -> Result<Value, ToolError> {
        self.tools.toolbox().call(tool, self.context.clone(), arguments).await
    }

    async fn call(&self, tool: &str, arguments: Value) -> Value {
        self.try_call(tool, arguments).await.unwrap()
    }

    /// Checks that a call is refused with these words, and gives all that was said.
    async fn refuses(&self, tool: &str, arguments: Value, words: &str) -> String {
        let outcome = self.try_call(tool, arguments.clone()).await.map_err(|it| it.to_string());
        match outcome {
            Err(said) if said.contains(words) => said,
            other => panic!("{tool}({arguments}) should say `{words}`, but gave {other:?}"),
        }
    }

    fn path(&self, path: &str) -> PathBuf {
        self.repo.root().join(path)
    }

    /// As a person would.
    async fn save(&self, path: &str, text: &str) {
        fs::create_dir_all(self.path(path).parent().unwrap()).unwrap();
        fs::write(self.path(path), text).unwrap();
        self.repo.sync().await;
    }

    fn read(&self, path: &str) -> String {
        fs::read_to_string(self.path(path)).unwrap()
    }
}

async fn job_of(store: &Store, owner: &str) -> ToolContext {
    let run = new_run_of(store, owner.into()).await;
    let bot = Arc::new(Bot { id: "forge/test".into(), ..Bot::default() });
    ToolContext { job_id: run.job_id.into(), bot, meter: Meter::default() }
}

fn copy(from: &Path, to: &Path) {
    fs::create_dir_all(to).unwrap();
    for entry in fs::read_dir(from).unwrap().map(Result::unwrap) {
        if entry.path().is_dir() {
            copy(&entry.path(), &to.join(entry.file_name()));
        } else {
            fs::copy(entry.path(), to.join(entry.file_name())).unwrap();
        }
    }
}

/// Serves on loopback until the handle is dropped, and gives the port.
async fn serve(router: axum::Router) -> (u16, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let port = listener.local_addr().unwrap().port();
    let serving = tokio::spawn(async { axum::serve(listener, router).await.unwrap() });
    (port, AbortOnDropHandle::new(serving))
}

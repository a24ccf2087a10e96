//! An engine on a database and a repo of its own, with the supervisor's part played by the test.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Instant;

use agent_tools::{NoArguments, Tool, Toolbox};
use bot_client::{Attachment, Overrides, Run, Runtime, Start};
use bot_engine::{Engine, ModelSettings, Models, ToolContext};
use forge_repo::{AGENTS_FOLDER, Repo, RepoSettings};
use futures::StreamExt;
use futures::stream::BoxStream;
use jobs_store::{Fence, JobId, Labels, Limits, NewJob, Owner, PlannedAttempt, Store};
use monitor_core::{Ending, Fault, FaultKind, Outcome, RunEvent};
use parking_lot::Mutex;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use tempfile::TempDir;
use test_kit::model::{MODEL_NAME, ModelRequest, Reply, ScriptedModel};
use test_kit::{PATIENCE, Postgres, eventually};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use uuid::Uuid;

pub(crate) struct Rig {
    pub(crate) engine: Engine,
    pub(crate) model: ScriptedModel,
    pub(crate) repo: Repo,
    /// Lets the tool `wait` return.
    pub(crate) release: CancellationToken,
    pub(crate) store: Store,
    models: Arc<Models>,
    folder: TempDir,
    notes: Arc<Mutex<Vec<String>>>,
    waiting: TaskTracker,
    forbidden: Arc<Mutex<HashSet<String>>>,
}

#[derive(Deserialize, JsonSchema)]
struct Note {
    text: String,
}

impl Rig {
    /// `bots` are handles, each with the rest of its frontmatter.
    pub(crate) async fn new(
        bots: &[(&str, &str)],
        replies: impl IntoIterator<Item = Reply>,
    ) -> Self {
        let url = Postgres::shared().await.database().await;
        Self::on(&url, bots, ScriptedModel::replying(replies).await).await
    }

    pub(crate) async fn on(url: &str, bots: &[(&str, &str)], model: ScriptedModel) -> Self {
        let store = Store::new(url).unwrap();
        store.migrate().await.unwrap();
        let folder = TempDir::new().unwrap();
        std::fs::create_dir_all(folder.path().join(AGENTS_FOLDER)).unwrap();
        let repo = Repo::open(&RepoSettings::new(folder.path())).await.unwrap().unwrap();
        let settings = ModelSettings {
            openai_base_url: Some(model.base_url()),
            model: Some(MODEL_NAME.into()),
            ..ModelSettings::default()
        };
        let models = Arc::new(Models::new(&settings).unwrap());
        let engine = Engine::new(store.clone(), Some(repo.clone()), models.clone());
        let (release, notes, waiting, forbidden) = Default::default();
        let rig =
            Self { engine, model, repo, release, store, models, folder, notes, waiting, forbidden };
        for (handle, fields) in bots {
            let text = format!("---\nhandle: {handle}\n{fields}\n---\nYou are {handle}.\n");
            rig.write(&format!("{handle}.md"), &text);
        }
        rig.repo.sync().await;
        rig.equip();
        rig
    }

    pub(crate) fn write(&self, name: &str, text: &str) {
        std::fs::write(self.folder.path().join(AGENTS_FOLDER).join(name), text).unwrap();
    }

    pub(crate) fn tools(&self) -> Toolbox<ToolContext> {
        let (notes, waiting, release) =
            (self.notes.clone(), self.waiting.clone(), self.release.clone());
        let fixed = |name, description, output: &'static str| {
            Tool::new(name, description, move |_, _: NoArguments| async move { Ok(output) })
        };
        Toolbox::new([
            Tool::new("note", "Takes a note.", move |caller: ToolContext, Note { text }| {
                notes.lock().push(format!("{} {} {text}", caller.job_id, caller.bot.id));
                async { Ok("noted") }
            }),
            Tool::new("wait", "Waits.", move |_, _: NoArguments| {
                let released = waiting.track_future(release.clone().cancelled_owned());
                async {
                    released.await;
                    Ok("\0waited")
                }
            }),
            fixed("maps__route", "Finds the way.", "north"),
            fixed("maps__weather", "Tells of rain.", "dry"),
        ])
    }

    fn equip(&self) {
        let forbidden = self.forbidden.clone();
        self.engine.equip(self.tools(), move |_, agent| {
            let refusal = Fault::new(FaultKind::Permanent, format!("{agent} is forbidden"));
            std::future::ready(if forbidden.lock().contains(&agent) {
                Err(refusal)
            } else {
                Ok(())
            })
        });
    }

    pub(crate) fn forbid(&self, agent: &str) {
        self.forbidden.lock().insert(agent.to_owned());
    }

    /// Each call of the tool `note`, as its job, its bot and its text.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.lock().clone()
    }

    pub(crate) async fn until_waiting(&self, calls: usize) {
        eventually("the calls of `wait`", async || (self.waiting.len() == calls).then_some(()))
            .await;
    }

    /// The first run of a new job.
    pub(crate) async fn new_run(&self) -> Run {
        new_run_of(&self.store, Owner::operator()).await
    }

    pub(crate) fn following(run: &Run) -> Run {
        let (request_id, response_id) = (Uuid::new_v4(), Uuid::new_v4());
        Run { parent_id: Some(run.response_id), request_id, response_id, ..run.clone() }
    }

    /// Moves the job on to a new epoch and a new engine, which shares only the database.
    pub(crate) async fn take_over(&mut self, run: &Run) -> Run {
        let fence = Fence { job: run.job_id.as_str().into(), epoch: run.epoch };
        self.store.release(&fence).await.unwrap();
        self.engine = Engine::new(self.store.clone(), Some(self.repo.clone()), self.models.clone());
        self.equip();
        Run { epoch: run.epoch + 1, ..run.clone() }
    }

    pub(crate) fn start_of<'a>(
        run: &'a Run,
        agent_id: &'a str,
        prompt: &'a str,
        overrides: &'a Overrides,
    ) -> Start<'a> {
        Start { run, agent_id, prompt, title: None, overrides, steps_used: 0, send_by: soon() }
    }

    pub(crate) async fn start(&self, run: &Run, agent: &str, prompt: &str) {
        self.engine
            .start(&Self::start_of(run, agent, prompt, &Overrides::default()))
            .await
            .unwrap();
    }

    pub(crate) async fn attach(&self, run: &Run) -> Watch {
        let Attachment::Live(events) = self.engine.attach(run).await.unwrap() else {
            panic!("the run is not live");
        };
        Watch { events, seen: Vec::new() }
    }

    /// Starts a new job, and attaches to it.
    pub(crate) async fn begin(&self, agent: &str, prompt: &str) -> (Run, Watch) {
        let run = self.new_run().await;
        self.start(&run, agent, prompt).await;
        let watch = self.attach(&run).await;
        (run, watch)
    }

    /// Runs a new job's first run to its end.
    pub(crate) async fn run(&self, agent: &str, prompt: &str) -> (Run, Outcome) {
        let (run, mut watch) = self.begin(agent, prompt).await;
        (run, watch.outcome().await)
    }

    pub(crate) async fn run_as(&self, run: &Run, agent: &str, prompt: &str) -> Outcome {
        self.start(run, agent, prompt).await;
        self.attach(run).await.outcome().await
    }
}

/// A run's stream, and the events that were read from it.
pub(crate) struct Watch {
    events: BoxStream<'static, RunEvent>,
    pub(crate) seen: Vec<RunEvent>,
}

impl Watch {
    pub(crate) async fn until(&mut self, is_wanted: impl Fn(&RunEvent) -> bool) {
        while !is_wanted(self.next().await.expect("the stream closed too early")) {}
    }

    /// Reads the stream to its close.
    pub(crate) async fn ending(&mut self) -> Option<Outcome> {
        while self.next().await.is_some() {}
        match self.seen.last() {
            Some(RunEvent::Ended(outcome)) => Some(outcome.clone()),
            _ => None,
        }
    }

    pub(crate) async fn outcome(&mut self) -> Outcome {
        self.ending().await.expect("the stream was cut")
    }

    pub(crate) fn notes(&self) -> Vec<String> {
        let notes = self.seen.iter().filter_map(|event| match event {
            RunEvent::Note { label, text } => Some(format!("{label}: {text}")),
            _ => None,
        });
        notes.collect()
    }

    async fn next(&mut self) -> Option<&RunEvent> {
        let event = tokio::time::timeout(PATIENCE, self.events.next()).await;
        self.seen.push(event.expect("the run fell silent")?);
        self.seen.last()
    }
}

pub(crate) async fn new_run_of(store: &Store, owner: Owner) -> Run {
    let [conversation_id, request_id, response_id] = [(); 3].map(|()| Uuid::new_v4());
    let (runtime, bot_id, parent_id) = (Engine::NAME.into(), "any".into(), None);
    let job = NewJob {
        ties: jobs_store::Ties::default(),
        id: JobId::generate(),
        owner,
        parent: None,
        task: String::new(),
        labels: Labels::default(),
        metadata: json!({}),
        idempotency: None,
        max_tokens: None,
        spec: "{}".into(),
        attempt: PlannedAttempt {
            runtime,
            bot_id,
            conversation_id,
            parent_id,
            request_id,
            response_id,
        },
    };
    store.accept(&job, &Limits::default(), None).await.unwrap();
    Run {
        job_id: job.id.to_string(),
        epoch: 0,
        conversation_id,
        parent_id,
        request_id,
        response_id,
    }
}

pub(crate) fn soon() -> Instant {
    Instant::now() + PATIENCE
}

/// A call of the tool `note`.
pub(crate) fn note(text: &str) -> Reply {
    Reply::call("note", json!({ "text": text }))
}

pub(crate) fn texts(request: &ModelRequest) -> Vec<String> {
    request.messages.iter().map(|message| message.text.clone()).collect()
}

pub(crate) fn fault(outcome: &Outcome) -> &Fault {
    match &outcome.ending {
        Ending::Failed(fault) => fault,
        other => panic!("the run did not fail: {other:?}"),
    }
}

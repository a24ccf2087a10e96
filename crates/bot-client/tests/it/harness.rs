//! A back end joined to a server, and short ways of driving runs through it.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Instant;

use async_trait::async_trait;
use axum::routing::{get, post};
use axum::{Json, Router};
use bot_client::{
    AbortVerdict, Attachment, LibreChat, LibreChatConfig, LoginLock, LoginStore, Overrides, Run,
    Runtime, Start, StartError,
};
use futures::StreamExt;
use futures::stream::BoxStream;
use monitor_core::{Ending, Fault, FaultKind, Outcome, RunEvent, Work};
use serde_json::json;
use test_kit::PATIENCE;
use test_kit::librechat::{self, Options, ScriptedLibreChat, Version};
use tokio::net::TcpListener;
use tokio::sync::{Mutex, OwnedMutexGuard, Semaphore};
use uuid::Uuid;

pub(crate) const BOTH: [Version; 2] = [Version::V087, Version::V088];
pub(crate) const DOWN: FaultKind = FaultKind::Unavailable { retry_after: None };

pub(crate) type Events = BoxStream<'static, RunEvent>;

#[derive(Default)]
pub(crate) struct MemoryStore {
    pub(crate) saved: Arc<Mutex<Option<String>>>,
    pub(crate) is_down: AtomicBool,
}

struct MemoryLock(OwnedMutexGuard<Option<String>>);

#[async_trait]
impl LoginStore for MemoryStore {
    async fn lock(&self) -> Result<Box<dyn LoginLock>, Fault> {
        if self.is_down.load(Ordering::Relaxed) {
            return Err(Fault::new(DOWN, "the store is down"));
        }
        Ok(Box::new(MemoryLock(self.saved.clone().lock_owned().await)))
    }
}

#[async_trait]
impl LoginLock for MemoryLock {
    fn saved(&self) -> Option<&str> {
        self.0.as_deref()
    }

    async fn save(mut self: Box<Self>, login: String) -> Result<(), Fault> {
        *self.0 = Some(login);
        Ok(())
    }
}

pub(crate) fn connect(url: &str, password: &str, store: Arc<MemoryStore>) -> LibreChat {
    LibreChat::new(config(url, password), store).unwrap()
}

pub(crate) fn config(url: &str, password: &str) -> LibreChatConfig {
    let (url, email) = (url.parse().unwrap(), ScriptedLibreChat::EMAIL.to_owned());
    LibreChatConfig { url, email, password: password.into(), limits_messages: true }
}

/// A back end whose server accepts any login, has its memory off, and otherwise has only these routes.
pub(crate) async fn connect_to_routes(routes: Router) -> LibreChat {
    let login = post(async || Json(json!({"token": "token", "user": {"_id": "user"}})));
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    let routes = routes
        .route("/api/auth/login", login)
        .route("/api/user", get(Json(json!({"personalization": {"memories": false}}))))
        .route("/api/models", get(Json(json!({}))));
    tokio::spawn(axum::serve(listener, routes).into_future());
    connect(&url, "password", Arc::default())
}

pub(crate) struct Harness {
    pub(crate) chat: ScriptedLibreChat,
    pub(crate) store: Arc<MemoryStore>,
    pub(crate) runtime: LibreChat,
}

impl Harness {
    pub(crate) async fn new(version: Version) -> Self {
        Self::with(Options { version, ..Options::default() }).await
    }

    pub(crate) async fn stock(version: Version) -> Self {
        Self::with(Options { version, stock_limits: true, ..Options::default() }).await
    }

    pub(crate) async fn with(options: Options) -> Self {
        let chat = ScriptedLibreChat::start_with(options).await.unwrap();
        let store = Arc::<MemoryStore>::default();
        let runtime = connect(&chat.url(), ScriptedLibreChat::PASSWORD, store.clone());
        Self { chat, store, runtime }
    }

    pub(crate) fn replica(&self, password: &str) -> LibreChat {
        connect(&self.chat.url(), password, self.store.clone())
    }

    pub(crate) fn hanging_agent(&self) -> String {
        self.chat.agent("Hanging", async |run| {
            run.say("Working. ");
            run.hang().await;
        })
    }

    pub(crate) async fn start(&self, agent_id: &str) -> Run {
        let run = new_run();
        start(&self.runtime, &run, agent_id).await.unwrap();
        run
    }

    /// Attaches to a live run, and takes the snapshot off its stream.
    pub(crate) async fn watch(&self, run: &Run) -> (Work, Events) {
        let Attachment::Live(mut events) = self.runtime.attach(run).await.unwrap() else {
            panic!("the run is not live");
        };
        let Some(RunEvent::Snapshot(work)) = events.next().await else { panic!("no snapshot") };
        (work, events)
    }

    /// Runs a script once somebody is watching, and gives the events after the empty snapshot.
    pub(crate) async fn watch_script<F: Future<Output = ()> + Send + 'static>(
        &self,
        script: impl Fn(librechat::Run) -> F + Send + Sync + 'static,
    ) -> (Run, Events) {
        let (gate, script) = (Gate::new(), Arc::new(script));
        let held = gate.clone();
        let agent = self.chat.agent("Watched", move |run| {
            let (held, script) = (held.clone(), script.clone());
            async move {
                held.pass().await;
                script(run).await;
            }
        });
        let run = self.start(&agent).await;
        let (_, events) = self.watch(&run).await;
        gate.open();
        (run, events)
    }

    /// Follows a run to its end as the supervisor does, attaching again after a cut.
    pub(crate) async fn outcome(&self, run: &Run) -> Outcome {
        for _ in 0..3 {
            match self.runtime.attach(run).await.unwrap() {
                Attachment::Ended(outcome) => return *outcome,
                Attachment::Absent => panic!("the run is absent"),
                Attachment::Live(events) => {
                    if let (_, Some(outcome)) = read_all(events).await {
                        return outcome;
                    }
                }
            }
        }
        panic!("attaching again does not converge");
    }

    pub(crate) async fn is_absent(&self, run: &Run) -> bool {
        matches!(self.runtime.attach(run).await.unwrap(), Attachment::Absent)
    }

    pub(crate) async fn abort(&self, run: &Run) -> AbortVerdict {
        self.runtime.abort(run, far_off()).await.unwrap()
    }
}

/// Holds scripts back until the test opens it.
#[derive(Clone)]
pub(crate) struct Gate(Arc<Semaphore>);

impl Gate {
    pub(crate) fn new() -> Self {
        Self(Arc::new(Semaphore::new(0)))
    }

    pub(crate) fn open(&self) {
        self.0.close();
    }

    pub(crate) async fn pass(&self) {
        self.0.acquire().await.unwrap_err();
    }
}

pub(crate) fn new_run() -> Run {
    Run {
        job_id: "agt_test".to_owned(),
        epoch: 1,
        conversation_id: Uuid::new_v4(),
        parent_id: None,
        request_id: Uuid::new_v4(),
        response_id: Uuid::new_v4(),
    }
}

pub(crate) fn run_after(run: &Run) -> Run {
    Run { conversation_id: run.conversation_id, parent_id: Some(run.response_id), ..new_run() }
}

pub(crate) fn far_off() -> Instant {
    Instant::now() + PATIENCE
}

pub(crate) fn plain<'a>(run: &'a Run, agent_id: &'a str) -> Start<'a> {
    static NONE: LazyLock<Overrides> = LazyLock::new(Overrides::default);
    let (prompt, send_by) = ("Do it.", far_off());
    Start { run, agent_id, prompt, title: None, overrides: &NONE, steps_used: 0, send_by }
}

pub(crate) async fn start(runtime: &LibreChat, run: &Run, agent: &str) -> Result<(), StartError> {
    runtime.start(&plain(run, agent)).await
}

/// A stream's events up to its close, and apart from them its outcome.
pub(crate) async fn read_all(events: Events) -> (Vec<RunEvent>, Option<Outcome>) {
    let mut events: Vec<_> = tokio::time::timeout(PATIENCE, events.collect()).await.unwrap();
    match events.pop_if(|event| matches!(event, RunEvent::Ended(_))) {
        Some(RunEvent::Ended(outcome)) => (events, Some(outcome)),
        _ => (events, None),
    }
}

pub(crate) fn fault_kind(outcome: &Outcome) -> FaultKind {
    let Ending::Failed(fault) = &outcome.ending else { panic!("did not fail: {outcome:?}") };
    fault.kind
}

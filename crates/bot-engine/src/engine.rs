//! The engine, and how it keeps the [`Runtime`] contract.

use std::sync::{Arc, Weak};
use std::time::Instant;

use agent_tools::{Manifest, Toolbox};
use async_trait::async_trait;
use bot_client::{
    AbortVerdict, Attachment, Capabilities, Directory, Run, Runtime, Start, StartError,
};
use forge_repo::{Repo, Snapshot};
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, stream};
use jobs_store::{JobId, RunAbort, Store, storable};
use monitor_core::{Fault, FaultKind, RunEvent};
use parking_lot::Mutex;
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;
use tracing::Instrument;

use crate::model::Models;
use crate::run::{self, Journal, LiveRuns, Stored, Terms, fence, store_fault, taken_over};
use crate::toolbelt::OwnTool;
use crate::{Bots, ToolContext};

/// How far a run may get ahead of its watcher.
const EVENT_BUFFER: usize = 32;

type MayReach = dyn Fn(JobId, String) -> BoxFuture<'static, Result<(), Fault>> + Send + Sync;

/// The built-in runtime. A clone is the same engine.
///
/// Its tools need the supervisor, which needs the engine. So make the engine first, and
/// [`equip`](Self::equip) it once they exist: runs wait for that.
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

pub(crate) struct Shared {
    pub(crate) models: Arc<Models>,
    store: Store,
    repo: Option<Repo>,
    /// The bots, and the snapshot that they were read from.
    bots: Mutex<(Weak<Snapshot>, Arc<Bots>)>,
    equipment: watch::Sender<Option<Arc<Equipment>>>,
    live: LiveRuns,
}

pub(crate) struct Equipment {
    pub(crate) tools: Toolbox<ToolContext>,
    may_reach: Box<MayReach>,
}

impl Engine {
    /// The name that its jobs carry.
    pub const NAME: &str = "built-in";

    /// Without a repo there are only the general agents.
    pub fn new(store: Store, repo: Option<Repo>, models: Arc<Models>) -> Self {
        let bots = Mutex::new((Weak::new(), Arc::new(Bots::read(None, &models))));
        let (equipment, live) = Default::default();
        Self(Arc::new(Shared { models, store, repo, bots, equipment, live }))
    }

    /// Gives the engine its tools, and the rule for hand-offs and routing. A later call replaces
    /// both, for the runs that are attached after it.
    ///
    /// `may_reach(job_id, agent_id)` says whether the job's owner may use the agent. The model is
    /// shown a refusal's message. A fault of kind `Unavailable` means that it cannot tell yet.
    pub fn equip<Verdict>(
        &self,
        tools: Toolbox<ToolContext>,
        may_reach: impl Fn(JobId, String) -> Verdict + Send + Sync + 'static,
    ) where
        Verdict: Future<Output = Result<(), Fault>> + Send + 'static,
    {
        let may_reach = Box::new(move |job_id, agent_id| may_reach(job_id, agent_id).boxed());
        self.0.equipment.send_replace(Some(Arc::new(Equipment { tools, may_reach })));
    }

    /// The bots as the repo was last read.
    pub fn bots(&self) -> Arc<Bots> {
        self.0.bots()
    }

    /// The registry that bots choose their tools from.
    pub async fn tools(&self) -> Toolbox<ToolContext> {
        self.0.equipment().await.tools.clone()
    }

    /// Every tool that a bot could list.
    pub async fn tool_manifests(&self) -> Vec<Manifest> {
        let equipment = self.0.equipment().await;
        equipment.tools.manifests().chain(OwnTool::ALL.map(OwnTool::manifest)).cloned().collect()
    }

    /// The bot that a run begins with: the one asked for, unless the conversation was handed off.
    async fn first_bot(&self, start: &Start<'_>) -> Result<String, Fault> {
        let (shared, run) = (&self.0, start.run);
        let handed_to = match run.parent_id {
            Some(parent_id) => {
                let parent = shared.store.run_legacy(run.conversation_id, parent_id).await;
                let gone = "the conversation that was to be continued is no longer stored";
                let parent = parent.map_err(store_fault)?;
                parent.ok_or_else(|| Fault::new(FaultKind::Permanent, gone))?.handed_to
            }
            None => None,
        };
        let bot = self.bots().find(handed_to.as_deref().unwrap_or(start.agent_id))?;
        // The hand-off was allowed when it was made, but that may be long ago.
        if handed_to.is_some_and(|id| id != start.agent_id) {
            shared.equipment().await.may_reach(&run.job_id, &bot.id).await?;
        }
        Ok(bot.id.clone())
    }
}

#[async_trait]
impl Runtime for Engine {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reports_progress: true,
            in_process: true,
            aborts_can_miss: false,
            honours_overrides: true,
        }
    }

    async fn directory(&self) -> Result<Directory, Fault> {
        let bots = self.bots();
        Ok(Directory { account_id: None, agents: bots.agents(), unusable: bots.unusable() })
    }

    async fn start(&self, start: &Start<'_>) -> Result<(), StartError> {
        // Checked only here: a slow sync may make the write late, but the fence makes that safe.
        if Instant::now() > start.send_by {
            return Err(StartError::TooLate);
        }
        self.0.sync_repo().await.map_err(StartError::NotStarted)?;
        let bot = self.first_bot(start).await.map_err(StartError::NotStarted)?;
        let terms = Terms { overrides: start.overrides.clone(), steps_used: start.steps_used };
        let stored = Stored::create(&self.0.store, start.run, &bot, &terms, start.prompt).await;
        stored.map_err(|fault| match fault.kind {
            FaultKind::Unavailable { .. } => StartError::Uncertain(fault),
            _ => StartError::NotStarted(fault),
        })
    }

    async fn attach(&self, run: &Run) -> Result<Attachment, Fault> {
        let shared = &self.0;
        // Registered before it is read, so that no abort can fall between the two.
        let live = shared.live.register(run).ok_or_else(taken_over)?;
        let Some(stored) = Stored::load(&shared.store, run).await? else {
            return Ok(Attachment::Absent);
        };
        if let Some(outcome) = stored.conversation.outcome() {
            return Ok(Attachment::Ended(outcome.into()));
        }
        if !stored.is_owned {
            return Err(taken_over());
        }

        let snapshot = RunEvent::Snapshot(stored.conversation.work());
        let (events, mut received) = mpsc::channel(EVENT_BUFFER);
        let journal = Journal::new(shared.store.clone(), run.clone(), stored, events);
        let driving = run::drive(shared.clone(), journal, live).in_current_span();
        let task = AbortOnDropHandle::new(tokio::spawn(driving));
        let rest = stream::poll_fn(move |context| {
            let _owned_by_the_stream = &task;
            received.poll_recv(context)
        });
        Ok(Attachment::Live(stream::iter([snapshot]).chain(rest).boxed()))
    }

    async fn abort(&self, run: &Run, _send_by: Instant) -> Result<AbortVerdict, Fault> {
        let verdict = match self.0.store.abort_run(&fence(run), run.response_id).await {
            Ok(RunAbort::Stopped) => AbortVerdict::Stopped,
            Ok(RunAbort::NotRunning) => AbortVerdict::NotRunning,
            Ok(RunAbort::Fenced) => return Err(taken_over()),
            Err(error) => return Err(store_fault(error)),
        };
        // Also when it is not running: an earlier abort may have been stored but not confirmed.
        if let Some(live) = self.0.live.get(run) {
            live.stop.cancel();
        }
        Ok(verdict)
    }

    async fn steer(&self, run: &Run, id: &str, text: &str) -> Result<bool, Fault> {
        Ok(self.0.live.get(run).is_some_and(|live| live.offer(id, storable(text).into())))
    }
}

impl Shared {
    pub(crate) fn bots(&self) -> Arc<Bots> {
        let mut cached = self.bots.lock();
        if let Some(snapshot) = self.repo.as_ref().map(Repo::snapshot)
            && !std::ptr::eq(cached.0.as_ptr(), Arc::as_ptr(&snapshot))
        {
            let bots = Bots::read(Some(&snapshot), &self.models);
            for warning in bots.warnings().iter().filter(|new| !cached.1.warnings().contains(new)) {
                tracing::warn!("{warning}");
            }
            *cached = (Arc::downgrade(&snapshot), Arc::new(bots));
        }
        cached.1.clone()
    }

    pub(crate) async fn equipment(&self) -> Arc<Equipment> {
        let mut equipment = self.equipment.subscribe();
        loop {
            if let Some(equipment) = equipment.borrow_and_update().clone() {
                return equipment;
            }
            // The sender is a field of `self`, so this cannot fail.
            let _ = equipment.changed().await;
        }
    }

    /// No bot may act on a stale phase, so a repo that cannot be synced is an outage.
    pub(crate) async fn sync_repo(&self) -> Result<(), Fault> {
        let Some(repo) = &self.repo else { return Ok(()) };
        match repo.sync().await.stale() {
            Some(why) => {
                Err(Fault::new(FaultKind::Unavailable { retry_after: None }, why.to_string()))
            }
            None => Ok(()),
        }
    }
}

impl Equipment {
    pub(crate) async fn may_reach(&self, job_id: &str, agent_id: &str) -> Result<(), Fault> {
        (self.may_reach)(job_id.into(), agent_id.to_owned()).await
    }
}

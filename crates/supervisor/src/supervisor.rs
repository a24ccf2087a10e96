//! The handle that services hold, and the start and end of the loops behind it.

use std::num::NonZeroU32;
use std::ops::Deref;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bot_client::Runtime;
use jobs_store::{JobId, Limits, Store};
use tokio::sync::{Mutex, Semaphore, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::bus::{self, Bus};
use crate::catalog::{self, Catalog};
use crate::checkpoints::{self, Checkpoints};
use crate::link::LinkSigner;
use crate::presence::{self, Standing};
use crate::tenure::Tenure;
use crate::{Error, Observer, Result, Settings, Subscription, dispatcher, spending, upkeep};

/// A runtime that this process serves, with the limits that all replicas together keep to.
#[derive(Clone)]
pub struct ServedRuntime {
    pub runtime: Arc<dyn Runtime>,
    pub max_concurrent: Option<NonZeroU32>,
    pub starts_per_minute: Option<NonZeroU32>,
}

impl ServedRuntime {
    pub fn unlimited(runtime: Arc<dyn Runtime>) -> Self {
        Self { runtime, max_concurrent: None, starts_per_minute: None }
    }
}

/// Cheap to clone.
#[derive(Clone)]
pub struct Supervisor(Arc<Shared>);

pub struct Shared {
    pub(crate) service: &'static str,
    pub(crate) settings: Settings,
    pub(crate) limits: Limits,
    pub(crate) store: Store,
    pub(crate) runtimes: Vec<ServedRuntime>,
    pub(crate) catalog: Catalog,
    pub(crate) bus: Bus,
    pub(crate) checkpoints: Checkpoints,
    pub(crate) link_signer: OnceLock<LinkSigner>,
    pub(crate) observers: parking_lot::RwLock<Vec<Box<dyn Observer>>>,
    pub(crate) standing: watch::Sender<Standing>,
    pub(crate) at_rest: AtomicBool,
    /// Lines up this process's aborts, so that only one of them at a time asks for the turn.
    pub(crate) abort_line: Mutex<()>,
    pub(crate) spending_turns: Arc<Semaphore>,
    pub(crate) tasks: TaskTracker,
    pub(crate) stop: CancellationToken,
}

impl Deref for Supervisor {
    type Target = Shared;

    fn deref(&self) -> &Shared {
        &self.0
    }
}

impl Supervisor {
    /// Runs until `stop`. A database that is down is waited for; one that refuses is an error.
    pub async fn start(
        service: &'static str,
        settings: Settings,
        store: Store,
        runtimes: Vec<ServedRuntime>,
        stop: CancellationToken,
    ) -> Result<Self> {
        if let Err(error @ jobs_store::Error::Refused(_)) = store.migrate().await {
            return Err(Error::invalid("FORGE_DB_URL", format!("Check FORGE_DB_URL: {error}")));
        }

        let (bus, outgoing_hints) = Bus::new();
        let (checkpoints, pending_checkpoints) = Checkpoints::new();
        let supervisor = Self(Arc::new(Shared {
            service,
            limits: settings.limits(),
            settings,
            store,
            runtimes,
            catalog: Catalog::default(),
            bus,
            checkpoints,
            link_signer: OnceLock::new(),
            observers: Default::default(),
            standing: watch::Sender::new(Standing::default()),
            at_rest: AtomicBool::new(false),
            abort_line: Mutex::default(),
            spending_turns: Arc::new(Semaphore::new(spending::MAX_CALLS_AT_ONCE)),
            tasks: TaskTracker::new(),
            stop,
        }));

        supervisor.tasks.spawn(presence::run(supervisor.clone()));
        supervisor.spawn_loop(bus::send(supervisor.clone(), outgoing_hints));
        supervisor.spawn_loop(bus::listen(supervisor.clone()));
        supervisor.spawn_loop(checkpoints::run(supervisor.clone(), pending_checkpoints));
        supervisor.spawn_loop(catalog::run(supervisor.clone()));
        supervisor.spawn_loop(dispatcher::run(supervisor.clone()));
        supervisor.spawn_loop(upkeep::run(supervisor.clone()));
        Ok(supervisor)
    }

    /// Runs `work` from when the database is first reached until the supervisor stops.
    pub fn spawn_loop(&self, work: impl Future<Output = ()> + Send + 'static) {
        let (mut standing, work) = (self.standing.subscribe(), Box::pin(work));
        self.tasks.spawn(self.stop.clone().run_until_cancelled_owned(async move {
            if standing.wait_for(|standing| standing.tenure.is_some()).await.is_ok() {
                work.await;
            }
        }));
    }

    /// Stops, if it has not been told to already, and waits until its jobs are handed over.
    pub async fn shut_down(&self) {
        self.stop.cancel();
        self.tasks.close();
        self.tasks.wait().await;
        self.store.close().await;
    }

    /// Whether it can accept jobs, and why not.
    pub fn readiness(&self) -> Result<(), String> {
        self.standing.borrow().trouble.clone().map_or(Ok(()), Err)
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Hints that a job has changed, from any replica. Subscribe first, then read.
    pub fn subscribe(&self, job: &JobId) -> Subscription {
        self.bus.subscribe(job)
    }

    /// Hints that any job or todo has changed.
    pub fn subscribe_to_all(&self) -> watch::Receiver<()> {
        self.bus.subscribe_to_all()
    }

    pub(crate) fn tenure(&self) -> Option<Arc<Tenure>> {
        self.standing.borrow().tenure.clone()
    }

    pub(crate) fn runtime(&self, name: &str) -> Option<&Arc<dyn Runtime>> {
        self.runtimes.iter().map(|served| &served.runtime).find(|runtime| runtime.name() == name)
    }

    /// How long something may be stuck before a person is told.
    pub fn patience(&self) -> Duration {
        Duration::from_secs(self.settings.patience_seconds.into())
    }
}

/// Logs a loop's failure. An outage is logged once, by the presence loop, and not by each of these.
pub fn log_failure<T>(work: &str, result: jobs_store::Result<T>) -> Option<T> {
    result
        .inspect_err(|error| match error {
            jobs_store::Error::Unavailable(_) => tracing::debug!(%error, "could not {work}"),
            jobs_store::Error::Refused(_) => tracing::error!(%error, "could not {work}"),
        })
        .ok()
}

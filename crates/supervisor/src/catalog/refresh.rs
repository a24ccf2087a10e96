//! Keeping the catalog current: from the runtimes that this process serves, and from the store.

use std::sync::Arc;
use std::time::Duration;

use bot_client::Directory;
use futures::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use crate::{Error, ServedRuntime, Supervisor, log_failure};

const TICK: Duration = Duration::from_secs(1);
/// A name that is not found asks at once, so this only bounds how long a removed agent is listed.
const MAX_AGE: Duration = Duration::from_secs(60);
const MAX_AGE_AFTER_FAILURE: Duration = Duration::from_secs(10);
const ASK_DEADLINE: Duration = Duration::from_secs(10);

impl Supervisor {
    /// Reads what is stored of the runtimes that this process does not serve, or has yet to reach.
    pub(crate) async fn load_catalog(&self) -> jobs_store::Result<()> {
        for record in self.store.runtimes().await? {
            let is_served = self.runtime(&record.name).is_some();
            let mut shelves = self.catalog.shelves.write();
            let shelf = shelves.entry(record.name).or_default();
            shelf.honours_overrides = record.honours_overrides;
            if !is_served || shelf.directory.is_none() {
                shelf.directory =
                    record.directory.and_then(|json| serde_json::from_str(&json).ok());
            }
        }
        if self.catalog.served().is_empty() {
            let remote =
                self.runtimes.iter().filter(|served| !served.runtime.capabilities().in_process);
            *self.catalog.served.write() =
                remote.map(|served| served.runtime.name().into()).collect();
        }
        Ok(())
    }

    /// Calls that come together share one refresh, which began no earlier than they did.
    pub(super) async fn refresh_catalog(&self) {
        let asked = Instant::now();
        let mut refreshed = self.catalog.refreshed.lock().await;
        if refreshed.is_some_and(|began| began >= asked) {
            return;
        }
        let began = Instant::now();
        join_all(self.runtimes.iter().map(|served| self.ask_for_directory(served))).await;
        log_failure("read the runtimes", self.load_catalog().await);
        *refreshed = Some(began);
    }

    /// Asks the runtimes that live in this process, which answer from memory.
    pub(crate) async fn list_own_agents(&self) {
        let own = self.runtimes.iter().filter(|served| served.runtime.capabilities().in_process);
        join_all(own.map(|served| self.ask_for_directory(served))).await;
    }

    pub(super) async fn ask_for_directory(&self, ServedRuntime { runtime, .. }: &ServedRuntime) {
        let name = runtime.name();
        let answer = match timeout(ASK_DEADLINE, runtime.directory()).await {
            Ok(answer) => answer.map_err(|fault| fault.message),
            Err(_) => Err(format!("{name} does not answer.")),
        };
        let mut shelf = self.catalog.shelves.read().get(name).cloned().unwrap_or_default();
        match answer {
            Ok(directory) => {
                // Stored first, so that every replica knows the account before a job can call one.
                if shelf.directory.as_deref() != Some(&directory) {
                    let json = serde_json::to_string(&directory).unwrap_or_default();
                    if let Err(error) = self.store.save_directory(name, &json).await {
                        shelf.trouble = Some(Error::from(error).to_string());
                        self.catalog.shelves.write().insert(name.into(), shelf);
                        return;
                    }
                }
                if runtime.capabilities().in_process {
                    self.serve_agents(name, &directory);
                }
                (shelf.directory, shelf.trouble) = (Some(Arc::new(directory)), None);
            }
            Err(trouble) => {
                if shelf.trouble.as_ref() != Some(&trouble) {
                    tracing::warn!(runtime = name, "cannot list agents: {trouble}");
                }
                shelf.trouble = Some(trouble);
            }
        }
        self.catalog.shelves.write().insert(name.into(), shelf);
    }

    fn serve_agents(&self, runtime: &str, directory: &Directory) {
        let prefix = format!("{runtime}/");
        let mut served = self.catalog.served.write();
        let others = served.iter().filter(|name| !name.starts_with(&prefix)).cloned();
        let own = directory.agents.iter().map(|agent| format!("{prefix}{}", agent.id));
        *served = others.chain(own).collect();
    }
}

pub(crate) async fn run(supervisor: Supervisor) {
    loop {
        let max_age =
            if supervisor.catalog.troubles().is_empty() { MAX_AGE } else { MAX_AGE_AFTER_FAILURE };
        let is_stale = supervisor
            .catalog
            .refreshed
            .lock()
            .await
            .is_none_or(|began| began.elapsed() >= max_age);
        if is_stale {
            supervisor.refresh_catalog().await;
        } else {
            supervisor.list_own_agents().await;
        }
        sleep(TICK).await;
    }
}

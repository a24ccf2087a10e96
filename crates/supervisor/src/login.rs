//! A runtime's login, kept in Postgres for all replicas.

use async_trait::async_trait;
use bot_client::{LoginLock, LoginStore};
use jobs_store::{LockedLogin, Store};
use monitor_core::{Fault, FaultKind};

pub(crate) struct SharedLogin {
    pub store: Store,
    pub runtime: &'static str,
}

struct Lock(LockedLogin);

#[async_trait]
impl LoginStore for SharedLogin {
    async fn lock(&self) -> Result<Box<dyn LoginLock>, Fault> {
        Ok(Box::new(Lock(self.store.lock_login(self.runtime).await.map_err(outage)?)))
    }
}

#[async_trait]
impl LoginLock for Lock {
    fn saved(&self) -> Option<&str> {
        self.0.saved.as_deref()
    }

    async fn save(self: Box<Self>, login: String) -> Result<(), Fault> {
        self.0.save(&login).await.map_err(outage)
    }
}

fn outage(error: jobs_store::Error) -> Fault {
    Fault::new(FaultKind::Unavailable { retry_after: None }, error.to_string())
}

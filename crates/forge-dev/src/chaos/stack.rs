//! What a round runs on: Postgres, the scripted LibreChat, and replicas whose links can be broken.

use std::path::Path;
use std::time::Duration;

use anyhow::Result;
use futures::future::try_join_all;
use test_kit::librechat::ScriptedLibreChat;
use test_kit::{Postgres, Proxy, Service, ServiceCommand};
use tokio::sync::Mutex;

use crate::ServiceName;

pub(super) const LEASE: Duration = Duration::from_secs(4);
const PATIENCE_SECONDS: &str = "3";

/// Whoever breaks a part holds its lock until it is mended.
pub(super) struct Stack {
    pub(super) replicas: Vec<Mutex<Replica>>,
    pub(super) postgres: Mutex<Postgres>,
    pub(super) database_url: String,
    pub(super) librechat: ScriptedLibreChat,
    /// Replicas share a login only if they know LibreChat by one address, so they share this link.
    pub(super) librechat_link: Mutex<Proxy>,
}

pub(super) struct Replica {
    pub(super) service: Service,
    pub(super) database_link: Proxy,
}

impl Stack {
    /// Starts each service on its port, with `settings` beside those that join up the parts.
    pub(super) async fn start(
        forge_dev: &Path,
        librechat: ScriptedLibreChat,
        services: impl Iterator<Item = (ServiceName, u16)>,
        settings: &[(&str, String)],
    ) -> Result<Self> {
        let postgres = Postgres::temporary().await?;
        let database_url = postgres.database().await;
        let address = librechat.url().trim_start_matches("http://").parse()?;
        let librechat_link = Proxy::start(address).await?;

        let replicas = services.map(|(name, port)| {
            let command = name
                .command(forge_dev)
                .port(port)
                .envs(librechat.env())
                .env("LIBRECHAT_URL", librechat_link.url())
                .env("LIBRECHAT_STARTS_PER_MINUTE", "0")
                .env("FORGE_MAX_OPEN_JOBS", "0")
                .env("FORGE_LEASE_SECONDS", LEASE.as_secs().to_string())
                .env("FORGE_PATIENCE_SECONDS", PATIENCE_SECONDS)
                .envs(settings.iter().cloned());
            Replica::start(command, &postgres, &database_url)
        });
        Ok(Self {
            replicas: try_join_all(replicas).await?.into_iter().map(Mutex::new).collect(),
            postgres: Mutex::new(postgres),
            database_url,
            librechat,
            librechat_link: Mutex::new(librechat_link),
        })
    }

    /// Each replica's log, across its restarts.
    pub(super) fn logs(&mut self) -> Vec<String> {
        self.replicas.iter_mut().map(|replica| replica.get_mut().service.log()).collect()
    }
}

impl Replica {
    async fn start(command: ServiceCommand, postgres: &Postgres, database: &str) -> Result<Self> {
        let database_link = Proxy::start(postgres.address()).await?;
        let url = postgres.url_via(database, database_link.address());
        Ok(Self { service: command.env("FORGE_DB_URL", url).start().await?, database_link })
    }
}

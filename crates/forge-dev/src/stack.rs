//! The three services as real processes, on a Postgres of their own.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::ErrorKind;
use std::net::TcpListener;
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail};
use futures::future::{join_all, try_join_all};
use secrecy::{ExposeSecret, SecretString};
use service_kit::{ApiKeys, ListenSettings};
use test_kit::{McpClient, Postgres, Service, free_port};

use crate::{ServiceName, logs};

/// In the order of their ports.
const SERVICES: [ServiceName; 3] =
    [ServiceName::Orchestrator, ServiceName::Spawn, ServiceName::Discovery];

/// The services' environment.
pub(crate) type Variables = BTreeMap<OsString, OsString>;

pub(crate) fn variables<'a>(
    pairs: impl IntoIterator<Item = (&'a str, impl AsRef<OsStr>)>,
) -> Variables {
    pairs.into_iter().map(|(name, value)| (name.into(), value.as_ref().into())).collect()
}

/// What a [`Stack`] is started with.
pub(crate) struct Plan<'a> {
    pub(crate) listen: &'a ListenSettings,
    pub(crate) ports: Ports,
    /// Where Postgres keeps its data, unless the variables name a database.
    pub(crate) postgres: &'a Path,
    /// What discovery serves, unless the variables name a repo.
    pub(crate) repo: &'a Path,
    pub(crate) variables: Variables,
}

#[derive(Debug, Clone, Copy)]
pub(crate) struct Ports([u16; 3]);

impl Ports {
    /// `PORT` and the two after it, or any free ones if that is 0.
    pub(crate) fn of(listen: &ListenSettings) -> Result<Self> {
        let first = listen.port;
        if first == 0 {
            return Ok(Self(SERVICES.map(|_| free_port())));
        }
        let last = first.checked_add(2).context("PORT must leave room for two ports after it")?;
        Ok(Self([first, first + 1, last]))
    }

    pub(crate) fn get(self, service: ServiceName) -> u16 {
        self.0[position(service)]
    }

    /// Fails early, and in terms of the one `PORT` that was given rather than a service's own.
    fn check(self, listen: &ListenSettings) -> Result<()> {
        for (service, port) in SERVICES.into_iter().zip(self.0) {
            let bound = TcpListener::bind((listen.host, port));
            if bound.is_err_and(|error| error.kind() == ErrorKind::AddrInUse) {
                bail!(
                    "port {port}, which {service} needs, is in use. Stop the program that listens \
                     there, or set PORT to the first of three free ports"
                );
            }
        }
        Ok(())
    }
}

/// Everything in it ends when this is dropped or this process dies.
pub(crate) struct Stack {
    services: Vec<Service>,
    key: Option<SecretString>,
    // After the services, so that it outlives them.
    _postgres: Option<Postgres>,
}

impl Stack {
    pub(crate) async fn start(plan: Plan<'_>) -> Result<Self> {
        let Plan { listen, ports, postgres: folder, repo, mut variables } = plan;
        ports.check(listen)?;
        variables.retain(|_, value| !value.as_encoded_bytes().trim_ascii().is_empty());

        let mut postgres = None;
        if !variables.contains_key(OsStr::new("FORGE_DB_URL")) {
            let url = postgres.insert(Postgres::persistent(folder).await?).url();
            variables.insert("FORGE_DB_URL".into(), url.into());
        }
        let keys: Vec<_> = listen.api_key.iter().flat_map(ApiKeys::secrets).collect();
        let exposed: Vec<_> = keys.iter().map(|key| key.expose_secret()).collect();
        let program = std::env::current_exe()?;

        let start = async |name: ServiceName| {
            let command = name
                .command(&program)
                .envs((name == ServiceName::Discovery).then_some(("FORGE_REPO", repo)))
                .env("FORGE_PUBLIC_URL", format!("http://{}", local_address(listen, ports)))
                .envs(&variables)
                .env("FORGE_API_KEY", exposed.join(","))
                .env("HOST", listen.host.to_string())
                .port(ports.get(name));
            command.start().await.map_err(|error| {
                let error = error.to_string().replace(&*program.to_string_lossy(), name.as_str());
                anyhow!("{}", logs::readable(&error).collect::<Vec<_>>().join("\n"))
            })
        };
        let services = try_join_all(SERVICES.map(start)).await?;
        Ok(Self { services, key: keys.first().copied().cloned(), _postgres: postgres })
    }

    pub(crate) fn service(&self, name: ServiceName) -> &Service {
        &self.services[position(name)]
    }

    pub(crate) fn services(&mut self) -> impl Iterator<Item = (ServiceName, &mut Service)> {
        SERVICES.into_iter().zip(&mut self.services)
    }

    /// An MCP client that may do everything.
    pub(crate) fn client(&self, service: ServiceName, path: &str) -> McpClient {
        let client = McpClient::new(self.service(service).url(path));
        let client = client.header("X-Forge-User", "operator").header("X-Forge-Wait", "300");
        self.key.iter().fold(client, |client, key| client.bearer(key.expose_secret()))
    }

    /// Such a client of the job tools.
    pub(crate) fn operator(&self) -> McpClient {
        self.client(ServiceName::Spawn, "/mcp")
    }

    /// Sends SIGKILL to both services that watch jobs, and starts them again after `meanwhile`.
    pub(crate) async fn kill_and_restart(
        &mut self,
        meanwhile: impl AsyncFnOnce() -> Result<()>,
    ) -> Result<()> {
        let watchers = &mut self.services[..position(ServiceName::Discovery)];
        join_all(watchers.iter_mut().map(Service::kill)).await;
        let done = meanwhile().await;
        try_join_all(watchers.iter_mut().map(Service::restart)).await.and(done)
    }

    /// Lets the services hand their jobs over before Postgres goes.
    pub(crate) async fn stop(mut self) {
        join_all(self.services.iter_mut().map(Service::terminate)).await;
    }
}

fn position(service: ServiceName) -> usize {
    SERVICES.iter().position(|known| *known == service).expect("the stack has every service")
}

/// The orchestrator, as a browser on this machine reaches it.
fn local_address(listen: &ListenSettings, ports: Ports) -> String {
    format!("{}:{}", local_host(listen), ports.get(ServiceName::Orchestrator))
}

/// The services' host as it is written in a URL on this machine.
pub(crate) fn local_host(listen: &ListenSettings) -> String {
    match listen.host {
        host if host.is_unspecified() => "127.0.0.1".into(),
        host if host.is_ipv6() => format!("[{host}]"),
        host => host.to_string(),
    }
}

//! Delivers what the store's outbox holds: todos to a webhook and to a file, and the ends of jobs
//! to Inngest. Each arrives at least once, by way of any process that has its destination.

mod courier;
mod file;
mod http;
mod inngest;
mod settings;
mod text;
mod webhook;

use std::time::Duration;

use forge_repo::Repo;
pub use http::client as http_client;
use jobs_store::{Destination, Store};
pub use settings::{InngestDev, InngestSettings, Settings};
use supervisor::{Supervisor, log_failure};
use tokio::time::sleep;
pub use webhook::WebhookSecret;

use crate::courier::Courier;
use crate::file::TodoFile;
use crate::inngest::Inngest;
use crate::webhook::Webhook;

/// For so long after the last process that had a destination, deliveries are still queued for it.
const ADVERTISED_TERM: Duration = Duration::from_secs(7 * 24 * 3600);
const ADVERTISE_INTERVAL: Duration = Duration::from_secs(3600);
const READVERTISE_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("with a git FORGE_REPO, FORGE_TODO_FILE is a path in that repo: {0}")]
    TodoFile(#[from] forge_repo::PathError),
    #[error("cannot make an HTTP client: {0}")]
    Client(#[from] reqwest::Error),
}

/// The destinations that this process has.
pub struct Outbox {
    inngest: Option<Inngest>,
    webhook: Option<Webhook>,
    file: Option<TodoFile>,
}

impl Outbox {
    pub fn new(settings: &Settings, repo: Option<&Repo>) -> Result<Self, Error> {
        let file = settings.todo_file.as_deref().map(|path| TodoFile::new(path, repo));
        Ok(Self {
            inngest: Inngest::new(&settings.inngest)?,
            webhook: Webhook::new(settings)?,
            file: file.transpose()?,
        })
    }

    /// Whether each remote destination answers. Nothing is delivered.
    pub async fn probe(&self) -> Vec<(Destination, Result<(), String>)> {
        let mut answers = Vec::new();
        if let Some(inngest) = &self.inngest {
            answers.push((Destination::Inngest, inngest.probe().await));
        }
        if let Some(webhook) = &self.webhook {
            answers.push((Destination::Webhook, webhook.probe().await));
        }
        answers
    }

    /// Delivers until the supervisor stops. Await it before serving, so that the very first
    /// request's todo is queued.
    pub async fn start(self, supervisor: &Supervisor) {
        let mut destinations = Vec::new();
        let mut courier = |destination| {
            destinations.push(destination);
            Courier { supervisor: supervisor.clone(), destination }
        };
        if let Some(inngest) = self.inngest {
            supervisor.spawn_loop(inngest.run(courier(Destination::Inngest)));
        }
        if let Some(webhook) = self.webhook {
            supervisor.spawn_loop(webhook.run(courier(Destination::Webhook)));
        }
        if let Some(file) = self.file {
            supervisor.spawn_loop(file.run(courier(Destination::File)));
        }
        if destinations.is_empty() {
            return;
        }

        let store = supervisor.store().clone();
        advertise(&store, &destinations).await;
        supervisor.spawn_loop(async move {
            loop {
                let is_advertised = advertise(&store, &destinations).await;
                sleep(if is_advertised { ADVERTISE_INTERVAL } else { READVERTISE_DELAY }).await;
            }
        });
    }
}

async fn advertise(store: &Store, destinations: &[Destination]) -> bool {
    let advertised = store.advertise_destinations(destinations, ADVERTISED_TERM).await;
    log_failure("advertise destinations", advertised).is_some()
}

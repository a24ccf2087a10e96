//! The LibreChat back end, for 0.8.7 and later. `docs/librechat-protocol.md` says why it is as
//! careful as it is.

mod attach;
mod checkup;
mod clearance;
mod content;
mod control;
mod cut_answer;
mod frames;
#[cfg(test)]
mod fuzz;
mod http;
mod login;
mod refusal;
mod start;

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use async_trait::async_trait;
use monitor_core::Fault;
use reqwest::{RequestBuilder, Response, StatusCode};
use secrecy::SecretString;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use url::Url;
use uuid::Uuid;

pub use self::checkup::Checkup;
use self::clearance::Clearance;
use self::http::{Http, LIBRECHAT};
use self::login::Login;
use self::start::StartGate;
use crate::http::{Error, Reply, unavailable};
use crate::{
    AbortVerdict, Agent, Attachment, Capabilities, Directory, LoginStore, Run, Runtime, Start,
    StartError,
};

const AGENTS_PER_PAGE: &str = "100";
const MAX_AGENT_PAGES: usize = 1000;

/// The server, and the service account on it.
#[derive(Debug, Clone)]
pub struct LibreChatConfig {
    pub url: Url,
    pub email: String,
    pub password: SecretString,
    /// Whether the server limits messages a minute, so that steers and approvals are rationed.
    pub limits_messages: bool,
}

/// Runs the agents of one LibreChat account. Clones share their login and connections.
#[derive(Clone)]
pub struct LibreChat(Arc<Client>);

impl LibreChat {
    pub const NAME: &str = "librechat";

    /// Sends nothing: the first request logs in.
    pub fn new(config: LibreChatConfig, store: Arc<dyn LoginStore>) -> Result<Self, Fault> {
        let http = Http::new(&config.url)?;
        let login = Login::new(http.clone(), config, store);
        let aborts_can_miss = AtomicBool::new(true);
        Ok(Self(Arc::new(Client {
            http,
            login,
            gate: StartGate::new(),
            clearance: Mutex::default(),
            aborts_can_miss,
        })))
    }
}

#[async_trait]
impl Runtime for LibreChat {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities {
            reports_progress: true,
            in_process: false,
            aborts_can_miss: self.0.aborts_can_miss.load(Ordering::Relaxed),
            honours_overrides: false,
        }
    }

    async fn directory(&self) -> Result<Directory, Fault> {
        let agents = self.0.agents().await?;
        // Any status answer shows the version, even for a conversation that does not exist.
        self.0.status(Uuid::new_v4()).await?;
        let account_id = Some(self.0.login.session().await?.user_id.clone());
        Ok(Directory { account_id, agents, ..Directory::default() })
    }

    async fn start(&self, start: &Start<'_>) -> Result<(), StartError> {
        self.0.start(start).await
    }

    async fn attach(&self, run: &Run) -> Result<Attachment, Fault> {
        self.0.attach(run).await
    }

    async fn abort(&self, run: &Run, send_by: Instant) -> Result<AbortVerdict, Fault> {
        self.0.abort(run, send_by).await
    }

    async fn steer(&self, run: &Run, id: &str, text: &str) -> Result<bool, Fault> {
        self.0.steer(run, id, text).await
    }

    async fn answer_approval(&self, run: &Run, id: &str, approve: bool) -> Result<bool, Fault> {
        self.0.answer_approval(run, id, approve).await
    }
}

struct Client {
    http: Http,
    login: Login,
    gate: StartGate,
    clearance: Mutex<Option<Clearance>>,
    aborts_can_miss: AtomicBool,
}

impl Client {
    /// Sends a request as the account. If the token is turned down, it is renewed and the request
    /// is built and sent once more.
    async fn send(&self, request: impl Fn() -> RequestBuilder) -> Result<Response, Error> {
        let session = self.login.session().await.map_err(Error::NotSent)?;
        let response = LIBRECHAT.send(request().bearer_auth(&session.token)).await?;
        if response.status() != StatusCode::UNAUTHORIZED {
            return Ok(response);
        }
        let session = self.login.replace(&session).await.map_err(Error::NotSent)?;
        LIBRECHAT.send(request().bearer_auth(&session.token)).await
    }

    async fn call(&self, request: impl Fn() -> RequestBuilder) -> Result<Reply, Error> {
        LIBRECHAT.read(self.send(request).await?).await
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Fault> {
        self.call(|| self.http.get(path)).await?.success()
    }

    async fn agents(&self) -> Result<Vec<Agent>, Fault> {
        #[derive(Deserialize)]
        struct Page {
            data: Vec<Listed>,
            #[serde(default)]
            has_more: bool,
            after: Option<String>,
        }
        #[derive(Deserialize)]
        struct Listed {
            id: String,
            name: Option<String>,
            description: Option<String>,
        }

        let (mut agents, mut seen, mut cursor) = (Vec::new(), HashSet::new(), None);
        for _ in 0..MAX_AGENT_PAGES {
            let query = [("limit", Some(AGENTS_PER_PAGE)), ("cursor", cursor.as_deref())];
            let mut reply = self.call(|| self.http.get("agents").query(&query)).await?;
            let page: Page = reply.success()?;
            let unseen = page.data.into_iter().filter(|agent| seen.insert(agent.id.clone()));
            agents.extend(unseen.map(|agent| Agent {
                id: agent.id,
                name: agent.name.unwrap_or_default(),
                description: agent.description.unwrap_or_default(),
                ..Agent::default()
            }));
            cursor = page.after.filter(|_| page.has_more);
            if cursor.is_none() {
                return Ok(agents);
            }
        }
        Err(unavailable(format!(
            "LibreChat's list of agents did not end after {MAX_AGENT_PAGES} pages"
        )))
    }
}

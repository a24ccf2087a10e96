//! The Bot API back end: another orchestrator's agents, run through its HTTP routes.
//!
//! A run is one remote job, whose idempotency key is the run's response id. So a start can be sent
//! twice, and any process can find the job. The remote side neither retries nor raises todos.

mod wire;

use std::time::Instant;

use async_trait::async_trait;
use futures::{StreamExt, stream};
use monitor_core::{Fault, FaultKind, Outcome, RunEvent};
use reqwest::{Method, RequestBuilder, StatusCode};
use secrecy::{ExposeSecret, SecretString};
use serde::de::DeserializeOwned;
use serde_json::json;
use url::Url;
use uuid::Uuid;

use self::wire::{AgentList, Job, JobList, ListedJob, Problem, Status};
use crate::http::{self, Peer, Reply, TimedBody, permanent, unavailable};
use crate::{AbortVerdict, Attachment, Capabilities, Directory, Run, Runtime, Start, StartError};

const REMOTE: Peer = Peer { name: "the Bot API", variable: "BOT_API_URL" };
const USER_AGENT: &str = concat!("Forge/", env!("CARGO_PKG_VERSION"));
/// A poll is answered as soon as the job ends. This bounds how stale its usage can be.
const POLL_SECONDS: u32 = 2;

/// Clones share their connections.
#[derive(Clone)]
pub struct BotApi {
    client: reqwest::Client,
    url: String,
    key: Option<SecretString>,
}

impl BotApi {
    pub const NAME: &str = "bot-api";

    /// Sends nothing.
    pub fn new(url: &Url, key: Option<SecretString>) -> Result<Self, Fault> {
        let (client, url) = REMOTE.connect(url, USER_AGENT)?;
        Ok(Self { client, url, key })
    }

    fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, [&self.url, path].concat());
        match &self.key {
            Some(key) => request.bearer_auth(key.expose_secret().trim()),
            None => request,
        }
    }

    async fn get<T: DeserializeOwned>(&self, path: &str) -> Result<T, Fault> {
        let mut reply = call(self.request(Method::GET, path)).await?;
        reply.status.is_success().then(|| reply.json()).flatten().ok_or_else(|| fault(&mut reply))
    }

    async fn find(&self, response_id: Uuid) -> Result<Option<ListedJob>, Fault> {
        let list: JobList = self.get(&format!("/jobs?idempotencyKey={response_id}")).await?;
        Ok(list.jobs.into_iter().next())
    }

    async fn outcome(&self, job_id: &str) -> Result<Outcome, Fault> {
        Ok(self.get::<Job>(&format!("/jobs/{job_id}?includeMessages=true")).await?.into_outcome())
    }

    async fn poll(&self, job_id: &str) -> Result<RunEvent, Fault> {
        let job: Job = self.get(&format!("/jobs/{job_id}?wait={POLL_SECONDS}")).await?;
        match job.status {
            Status::Running => Ok(RunEvent::Snapshot(job.into_work())),
            _ => self.outcome(job_id).await.map(RunEvent::Ended),
        }
    }

    /// The remote conversation in which the answer that `run` follows was given.
    async fn conversation(&self, run: &Run) -> Result<Option<Uuid>, Fault> {
        let Some(parent) = run.parent_id else { return Ok(None) };
        let gone = || Fault::new(FaultKind::Error, "the Bot API no longer has the conversation");
        Ok(Some(self.find(parent).await?.ok_or_else(gone)?.conversation_id))
    }
}

#[async_trait]
impl Runtime for BotApi {
    fn name(&self) -> &'static str {
        Self::NAME
    }

    fn capabilities(&self) -> Capabilities {
        Capabilities { honours_overrides: true, ..Capabilities::default() }
    }

    async fn directory(&self) -> Result<Directory, Fault> {
        let AgentList { agents, warnings } = self.get("/agents?direct=true").await?;
        match warnings.first() {
            Some(warning) if agents.is_empty() => {
                Err(unavailable(format!("The Bot API lists no agent: {warning:.300}")))
            }
            _ => Ok(Directory {
                agents: agents.into_iter().map(Into::into).collect(),
                ..Directory::default()
            }),
        }
    }

    async fn start(&self, start: &Start<'_>) -> Result<(), StartError> {
        let conversation = self.conversation(start.run).await?;
        let order = wire::order(start, conversation)?;
        let body = TimedBody::new(order.to_string(), start.send_by);
        let mut reply =
            match call(body.add_to(self.request(Method::POST, "/orchestrator/run"))).await {
                Err(_) if body.was_withheld() => return Err(StartError::TooLate),
                Err(http::Error::NotSent(fault)) => return Err(StartError::NotStarted(fault)),
                Err(http::Error::ReplyLost(fault)) => return Err(StartError::Uncertain(fault)),
                Ok(reply) => reply,
            };
        if reply.status.is_success() && reply.json::<ListedJob>().is_some() {
            return Ok(());
        }
        let fault = fault(&mut reply);
        if reply.status.is_client_error() && reply.status != StatusCode::CONFLICT {
            return Err(StartError::NotStarted(fault));
        }
        // A gateway may have lost the reply, or an earlier send may hold the key.
        match self.find(start.run.response_id).await {
            Ok(Some(_)) => Ok(()),
            Ok(None) => Err(StartError::NotStarted(fault)),
            Err(_) => Err(StartError::Uncertain(fault)),
        }
    }

    async fn attach(&self, run: &Run) -> Result<Attachment, Fault> {
        let Some(job) = self.find(run.response_id).await? else { return Ok(Attachment::Absent) };
        if job.status != Status::Running {
            return self.outcome(&job.job_id).await.map(Box::new).map(Attachment::Ended);
        }
        let events = stream::unfold(Some((self.clone(), job.job_id)), |polled| async {
            let (api, job_id) = polled?;
            let event = api.poll(&job_id).await.ok()?;
            let goes_on = !matches!(event, RunEvent::Ended(_));
            Some((event, goes_on.then_some((api, job_id))))
        });
        Ok(Attachment::Live(events.boxed()))
    }

    async fn abort(&self, run: &Run, send_by: Instant) -> Result<AbortVerdict, Fault> {
        let job = self.find(run.response_id).await?.filter(|job| job.status == Status::Running);
        let Some(ListedJob { job_id, .. }) = job else { return Ok(AbortVerdict::NotRunning) };
        let body = json!({ "reason": format!("its supervisor stopped job {}", run.job_id) });
        let request = self.request(Method::POST, &format!("/jobs/{job_id}/abort"));
        let mut reply = call(TimedBody::new(body.to_string(), send_by).add_to(request)).await?;
        match reply.json::<ListedJob>().ok_or_else(|| fault(&mut reply))?.status {
            Status::Running | Status::Aborted => Ok(AbortVerdict::Stopped),
            Status::Completed | Status::Failed => Ok(AbortVerdict::NotRunning),
        }
    }

    async fn answer_approval(&self, run: &Run, id: &str, approve: bool) -> Result<bool, Fault> {
        let Some(ListedJob { job_id, .. }) = self.find(run.response_id).await? else {
            return Ok(false);
        };
        let job: Job = self.get(&format!("/jobs/{job_id}")).await?;
        if job.approval.is_none_or(|approval| approval.id != id) {
            return Ok(false);
        }
        let answer = json!({ "approval": if approve { "approve" } else { "reject" } });
        let request = self.request(Method::POST, &format!("/jobs/{job_id}/message"));
        let mut reply = call(request.json(&answer)).await?;
        match reply.status {
            StatusCode::OK => Ok(true),
            StatusCode::CONFLICT => Ok(false),
            _ => Err(fault(&mut reply)),
        }
    }
}

async fn call(request: RequestBuilder) -> Result<Reply, http::Error> {
    REMOTE.read(REMOTE.send(request).await?).await
}

/// What a reply means that was not the expected one.
fn fault(reply: &mut Reply) -> Fault {
    let status = reply.status;
    let Some(Problem { detail }) = reply.json() else {
        // A gateway answers so while the service behind it is being deployed.
        return unavailable(format!(
            "BOT_API_URL answered {status}, and not as an orchestrator does; check it and any proxy in between"
        ));
    };
    let message = format!("the Bot API answered {status}: {detail:.500}");
    match status.as_u16() {
        401 => permanent("the Bot API refused BOT_API_KEY; set it to that service's FORGE_API_KEY"),
        400 | 403 | 413 => permanent(message),
        404 | 409 => Fault::new(FaultKind::Error, message),
        _ => Fault::new(FaultKind::Unavailable { retry_after: reply.retry_after }, message),
    }
}

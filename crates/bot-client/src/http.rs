//! Requests to a remote runtime, each with a deadline, and whether one that failed was sent.

use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use bytes::Bytes;
use http_kit::{BodyError, is_http, read_body, root_cause};
use monitor_core::{Fault, FaultKind};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Body, RequestBuilder, Response, StatusCode, redirect};
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::Url;

use crate::{read_json, sse};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// Node closes an idle connection after five seconds, and would lose a request sent just then.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// LibreChat's status answer holds a run's content twice.
const MAX_REPLY_BYTES: usize = 2 * sse::MAX_EVENT_BYTES;

/// A kind of server, as errors name it.
#[derive(Clone, Copy)]
pub(crate) struct Peer {
    pub name: &'static str,
    /// The setting that holds its address.
    pub variable: &'static str,
}

pub(crate) enum Error {
    /// The server certainly did not act on the request.
    NotSent(Fault),
    /// It may have.
    ReplyLost(Fault),
}

impl From<Error> for Fault {
    fn from((Error::NotSent(fault) | Error::ReplyLost(fault)): Error) -> Self {
        fault
    }
}

pub(crate) struct Reply {
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: String,
}

impl Reply {
    pub(crate) fn json<T: DeserializeOwned>(&mut self) -> Option<T> {
        read_json(&mut self.body).ok()
    }
}

impl Peer {
    /// A client, and the address with no slash at its end.
    pub(crate) fn connect(
        self,
        url: &Url,
        agent: &str,
    ) -> Result<(reqwest::Client, String), Fault> {
        let is_plain = url.username().is_empty() && url.password().is_none();
        if !is_plain || !is_http(url) {
            return Err(permanent(format!(
                "{} must begin with http:// or https:// and hold no user or password",
                self.variable
            )));
        }
        let client = reqwest::Client::builder()
            .user_agent(agent)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(redirect::Policy::none())
            .build()
            .map_err(|error| permanent(format!("cannot set up HTTP: {}", root_cause(error))))?;
        Ok((client, url.origin().ascii_serialization() + url.path().trim_end_matches('/')))
    }

    /// Waits for the head of the reply.
    pub(crate) async fn send(self, request: RequestBuilder) -> Result<Response, Error> {
        self.in_time(request.send()).await?.map_err(|error| self.failure(error))
    }

    pub(crate) async fn read(self, response: Response) -> Result<Reply, Error> {
        let retry_after = response.headers().get(RETRY_AFTER);
        let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let status = response.status();
        let body = self.in_time(read_body(response, MAX_REPLY_BYTES)).await?;
        let body = body.map_err(|error| match error {
            BodyError::Broken(error) => self.failure(error),
            BodyError::TooLarge => {
                let message = format!("{} sent over {} MiB", self.name, MAX_REPLY_BYTES >> 20);
                Error::ReplyLost(Fault::new(FaultKind::Error, message))
            }
        })?;
        Ok(Reply {
            status,
            retry_after: retry_after.map(Duration::from_secs),
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    }

    pub(crate) async fn in_time<T>(self, reply: impl Future<Output = T>) -> Result<T, Error> {
        timeout(REPLY_TIMEOUT, reply).await.map_err(|_| {
            let message = format!("{} did not answer within {REPLY_TIMEOUT:?}", self.name);
            Error::ReplyLost(unavailable(message))
        })
    }

    fn failure(self, error: reqwest::Error) -> Error {
        let is_unsent = error.is_connect() || error.is_builder();
        let (Self { name, variable }, cause) = (self, root_cause(error));
        if is_unsent {
            Error::NotSent(unavailable(format!("cannot reach {name} at {variable}: {cause}")))
        } else {
            Error::ReplyLost(unavailable(format!("the connection to {name} broke: {cause}")))
        }
    }
}

/// A JSON body that is withheld after a given time. The time is checked as the body is written,
/// so neither a login nor a slow connect can carry a request past it.
pub(crate) struct TimedBody {
    json: Bytes,
    send_by: Instant,
    withheld: Arc<AtomicBool>,
}

impl TimedBody {
    pub(crate) fn new(json: String, send_by: Instant) -> Self {
        Self { json: json.into(), send_by, withheld: Arc::default() }
    }

    pub(crate) fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
        let (json, send_by, withheld) = (self.json.clone(), self.send_by, self.withheld.clone());
        let body = futures::stream::once(async move {
            let is_late = Instant::now() > send_by;
            withheld.store(is_late, Ordering::Release);
            if is_late { Err(io::Error::from(io::ErrorKind::TimedOut)) } else { Ok(json) }
        });
        request
            .header(CONTENT_TYPE, "application/json")
            .header(CONTENT_LENGTH, self.json.len())
            .body(Body::wrap_stream(body))
    }

    pub(crate) fn was_withheld(&self) -> bool {
        self.withheld.load(Ordering::Acquire)
    }
}

pub(crate) fn unavailable(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Unavailable { retry_after: None }, message)
}

pub(crate) fn unavailable_for(wait: Duration, message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Unavailable { retry_after: Some(wait) }, message)
}

pub(crate) fn permanent(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Permanent, message)
}

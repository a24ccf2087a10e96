//! Requests to LibreChat, each with a deadline, and what their failures mean.

use std::error::Error as _;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};
use std::{io, iter};

use bytes::Bytes;
use monitor_core::{Fault, FaultKind};
use reqwest::header::{CONTENT_LENGTH, CONTENT_TYPE, RETRY_AFTER};
use reqwest::{Body, RequestBuilder, Response, StatusCode, redirect};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::timeout;
use url::Url;

use super::refusal::Refusal;
use crate::{read_json, sse};

/// LibreChat bans an account for one request that does not seem to come from a browser.
const USER_AGENT: &str = concat!(
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) ",
    "Chrome/140.0.0.0 Safari/537.36 Forge/",
    env!("CARGO_PKG_VERSION"),
);
const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
pub(super) const REPLY_TIMEOUT: Duration = Duration::from_secs(20);
/// Node closes an idle connection after five seconds, and would lose a request sent just then.
const IDLE_TIMEOUT: Duration = Duration::from_secs(4);
/// A status answer holds a run's content twice.
const MAX_REPLY_BYTES: usize = 2 * sse::MAX_EVENT_BYTES;

#[derive(Clone)]
pub(super) struct Http {
    client: reqwest::Client,
    /// Ends in `/api/`.
    api: String,
}

impl Http {
    pub(super) fn new(url: &Url) -> Result<Self, Fault> {
        let is_plain = url.username().is_empty() && url.password().is_none();
        if !is_plain || !matches!(url.scheme(), "http" | "https") {
            return Err(permanent(
                "LIBRECHAT_URL must begin with http:// or https:// and hold no user or password",
            ));
        }
        let client = reqwest::Client::builder()
            .user_agent(USER_AGENT)
            .connect_timeout(CONNECT_TIMEOUT)
            .pool_idle_timeout(IDLE_TIMEOUT)
            .redirect(redirect::Policy::none())
            .build()
            .map_err(|error| permanent(format!("cannot set up HTTP: {}", root_cause(&error))))?;
        let origin = url.origin().ascii_serialization();
        Ok(Self { client, api: format!("{origin}{}/api/", url.path().trim_end_matches('/')) })
    }

    pub(super) fn api(&self) -> &str {
        &self.api
    }

    pub(super) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get([&self.api, path].concat())
    }

    pub(super) fn post(&self, path: &str) -> RequestBuilder {
        self.client.post([&self.api, path].concat())
    }
}

pub(super) enum Error {
    /// LibreChat certainly did not act on the request.
    NotSent(Fault),
    /// It may have.
    ReplyLost(Fault),
}

impl From<Error> for Fault {
    fn from((Error::NotSent(fault) | Error::ReplyLost(fault)): Error) -> Self {
        fault
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let cause = root_cause(&error);
        if error.is_connect() || error.is_builder() {
            Self::NotSent(unavailable(format!("cannot reach LibreChat at LIBRECHAT_URL: {cause}")))
        } else {
            Self::ReplyLost(unavailable(format!("the connection to LibreChat broke: {cause}")))
        }
    }
}

fn root_cause(error: &reqwest::Error) -> String {
    iter::successors(error.source(), |&cause| cause.source()).last().unwrap_or(error).to_string()
}

/// Waits for the head of the reply.
pub(super) async fn send(request: RequestBuilder) -> Result<Response, Error> {
    Ok(in_time(request.send()).await??)
}

pub(super) async fn in_time<T>(reply: impl Future<Output = T>) -> Result<T, Error> {
    timeout(REPLY_TIMEOUT, reply).await.map_err(|_| {
        Error::ReplyLost(unavailable(format!("LibreChat did not answer within {REPLY_TIMEOUT:?}")))
    })
}

/// A JSON body that is withheld after a given time. The time is checked as the body is written,
/// so neither a login nor a slow connect can carry a request past it.
pub(super) struct TimedBody {
    json: Bytes,
    send_by: Instant,
    withheld: Arc<AtomicBool>,
}

impl TimedBody {
    pub(super) fn new(json: String, send_by: Instant) -> Self {
        Self { json: json.into(), send_by, withheld: Arc::default() }
    }

    pub(super) fn add_to(&self, request: RequestBuilder) -> RequestBuilder {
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

    pub(super) fn was_withheld(&self) -> bool {
        self.withheld.load(Ordering::Acquire)
    }
}

pub(super) struct Reply {
    pub(super) status: StatusCode,
    pub(super) retry_after: Option<Duration>,
    pub(super) body: String,
}

/// The fields in which LibreChat says what went wrong.
#[derive(Default, Deserialize)]
pub(super) struct Complaint {
    pub(super) message: Option<String>,
    pub(super) error: Option<String>,
    pub(super) code: Option<String>,
}

impl Reply {
    pub(super) async fn read(mut response: Response) -> Result<Self, Error> {
        let retry_after = response.headers().get(RETRY_AFTER);
        let retry_after = retry_after.and_then(|seconds| seconds.to_str().ok()?.parse().ok());
        let mut body = Vec::new();
        in_time(async {
            while let Some(chunk) = response.chunk().await? {
                if body.len() + chunk.len() > MAX_REPLY_BYTES {
                    let message = format!("LibreChat sent over {} MiB", MAX_REPLY_BYTES >> 20);
                    return Err(Error::ReplyLost(Fault::new(FaultKind::Error, message)));
                }
                body.extend_from_slice(&chunk);
            }
            Ok(())
        })
        .await??;
        Ok(Self {
            status: response.status(),
            retry_after: retry_after.map(Duration::from_secs),
            body: String::from_utf8_lossy(&body).into_owned(),
        })
    }

    pub(super) fn json<T: DeserializeOwned>(&mut self) -> Option<T> {
        read_json(&mut self.body).ok()
    }

    /// The body of a reply that succeeded. The status alone proves nothing: refusals are 200 too.
    pub(super) fn success<T: DeserializeOwned>(&mut self) -> Result<T, Fault> {
        self.status.is_success().then(|| self.json()).flatten().ok_or_else(|| self.fault())
    }

    pub(super) fn complaint(&mut self) -> Complaint {
        self.json().unwrap_or_default()
    }

    /// Whether LibreChat itself said 404. A proxy says it too, while LibreChat is being deployed.
    pub(super) fn is_not_found(&mut self) -> bool {
        self.status == StatusCode::NOT_FOUND && {
            let complaint = self.complaint();
            complaint.error.or(complaint.code).is_some()
        }
    }

    /// What a reply means that was not the expected one.
    pub(super) fn fault(&mut self) -> Fault {
        if let Some(refusal) = Refusal::read(self) {
            return refusal.fault(self.retry_after);
        }
        let Complaint { message, error, code } = self.complaint();
        let reason = message.or(error).or(code);
        let detail = reason.as_deref().unwrap_or(match self.status.as_u16() {
            300..400 => "set LIBRECHAT_URL to the address that it redirects to",
            500 => "see its log; it also answers so while the account is banned",
            501.. => "it may be starting or overloaded",
            _ => "that is not its API; check LIBRECHAT_URL and any proxy in between",
        });
        let kind = match self.status.as_u16() {
            400 | 403 | 422 if reason.is_some() => FaultKind::Permanent,
            413 => FaultKind::Permanent,
            404 if self.is_not_found() => FaultKind::Permanent,
            _ => FaultKind::Unavailable { retry_after: self.retry_after },
        };
        Fault::new(kind, format!("LibreChat answered {}: {detail:.300}", self.status))
    }
}

pub(super) fn unavailable(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Unavailable { retry_after: None }, message)
}

pub(super) fn unavailable_for(wait: Duration, message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Unavailable { retry_after: Some(wait) }, message)
}

pub(super) fn permanent(message: impl Into<String>) -> Fault {
    Fault::new(FaultKind::Permanent, message)
}

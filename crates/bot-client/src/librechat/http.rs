//! Requests to LibreChat, and what its replies mean.

use monitor_core::{Fault, FaultKind};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use url::Url;

use super::refusal::Refusal;
use crate::http::{Peer, Reply};

/// LibreChat bans an account for one request that does not seem to come from a browser.
const USER_AGENT: &str = concat!(
    "Mozilla/5.0 (X11; Linux x86_64) AppleWebKit/537.36 (KHTML, like Gecko) ",
    "Chrome/140.0.0.0 Safari/537.36 Forge/",
    env!("CARGO_PKG_VERSION"),
);
pub(super) const LIBRECHAT: Peer = Peer { name: "LibreChat", variable: "LIBRECHAT_URL" };

#[derive(Clone)]
pub(super) struct Http {
    client: reqwest::Client,
    /// Ends in `/api/`.
    api: String,
}

impl Http {
    pub(super) fn new(url: &Url) -> Result<Self, Fault> {
        let (client, url) = LIBRECHAT.connect(url, USER_AGENT)?;
        Ok(Self { client, api: format!("{url}/api/") })
    }

    pub(super) fn api(&self) -> &str {
        &self.api
    }

    pub(super) fn get(&self, path: &str) -> RequestBuilder {
        self.client.get([&self.api, path].concat())
    }

    pub(super) fn patch(&self, path: &str) -> RequestBuilder {
        self.client.patch([&self.api, path].concat())
    }

    pub(super) fn post(&self, path: &str) -> RequestBuilder {
        self.client.post([&self.api, path].concat())
    }
}

/// The fields in which LibreChat says what went wrong.
#[derive(Default, Deserialize)]
pub(super) struct Complaint {
    pub(super) message: Option<String>,
    pub(super) error: Option<String>,
    pub(super) code: Option<String>,
}

impl Reply {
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

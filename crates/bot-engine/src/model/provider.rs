//! One OpenAI-compatible server: its address, its key, and what its errors mean.

use std::time::Duration;

use bot_client::classify_error;
use http_kit::{BodyError, http_url, read_body, root_cause};
use monitor_core::{Fault, FaultKind};
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, Response};
use secrecy::{ExposeSecret, SecretString};
use serde::Serialize;
use url::Url;

use super::SettingsError;

pub(super) const DEFAULT_PROVIDER: &str = "openai";

const OPENAI_HOST: &str = "api.openai.com";
const MAX_ERROR_BYTES: usize = 64 << 10;

/// Local servers take any key, and a placeholder such as `ollama` or `x` is no secret to hide.
const SHORTEST_REAL_KEY: usize = 8;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Api {
    Chat,
    Responses,
}

pub(super) struct Provider {
    pub(super) name: String,
    pub(super) api: Api,
    base: Url,
    key: Option<SecretString>,
}

impl Provider {
    pub(super) fn new(name: &str, url: &str) -> Result<Self, SettingsError> {
        let base = http_url(url).map_err(|_| SettingsError::BadUrl(name.to_owned()))?;
        // OpenAI's newer models refuse tools together with reasoning on Chat Completions.
        let api = if base.host_str() == Some(OPENAI_HOST) { Api::Responses } else { Api::Chat };
        Ok(Self { name: name.to_owned(), api, base, key: None })
    }

    pub(super) fn set_key(&mut self, key: &str) -> Result<(), SettingsError> {
        HeaderValue::from_str(key).map_err(|_| SettingsError::BadKey(self.name.clone()))?;
        self.key = Some(key.into());
        Ok(())
    }

    pub(super) async fn get(&self, client: &Client, path: &str) -> Result<Response, Fault> {
        self.send(client.get(self.url(path))).await
    }

    pub(super) async fn post(
        &self,
        client: &Client,
        path: &str,
        body: &impl Serialize,
    ) -> Result<Response, Fault> {
        self.send(client.post(self.url(path)).json(body)).await
    }

    fn url(&self, path: &str) -> Url {
        let mut url = self.base.clone();
        url.set_path(&format!("{}/{path}", self.base.path().trim_end_matches('/')));
        url
    }

    /// Adds the key, and gives the response only if it is a success.
    async fn send(&self, request: RequestBuilder) -> Result<Response, Fault> {
        let request = match &self.key {
            Some(key) => request.bearer_auth(key.expose_secret()),
            None if self.base.host_str() == Some(OPENAI_HOST) => {
                let cure = "set OPENAI_API_KEY, or point OPENAI_BASE_URL at another server";
                return Err(Fault::new(
                    FaultKind::Permanent,
                    format!("OpenAI needs a key: {cure}"),
                ));
            }
            None => request,
        };
        let response = request.send().await.map_err(|error| self.unreachable(error))?;
        if response.status().is_success() {
            return Ok(response);
        }

        let status = response.status();
        let header = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok());
        let wait = header.and_then(|seconds| seconds.parse().ok()).map(Duration::from_secs);
        let body = self.read(response, MAX_ERROR_BYTES).await.unwrap_or_default();
        let mut fault = self.fault(&format!("{status}: {body}"), Some(status.as_u16()));
        if let FaultKind::Unavailable { retry_after } = &mut fault.kind {
            *retry_after = wait.or(*retry_after);
        }
        Err(fault)
    }

    pub(super) async fn read(&self, response: Response, limit: usize) -> Result<String, Fault> {
        let body = read_body(response, limit).await.map_err(|error| match error {
            BodyError::TooLarge => self.fault("its reply is too large to read", None),
            BodyError::Broken(error) => self.unreachable(error),
        })?;
        Ok(String::from_utf8_lossy(&body).into_owned())
    }

    /// Classes an error that the server reported. Some quote the key back.
    pub(super) fn fault(&self, report: &str, status: Option<u16>) -> Fault {
        let key = self.key.as_ref().map(ExposeSecret::expose_secret);
        let mut fault = match key.filter(|key| key.len() >= SHORTEST_REAL_KEY) {
            Some(key) => classify_error(&report.replace(key, "[key]"), status),
            None => classify_error(report, status),
        };
        fault.message = format!("model provider `{}`: {}", self.name, fault.message);
        fault
    }

    fn unreachable(&self, error: reqwest::Error) -> Fault {
        let (name, origin) = (&self.name, self.base.origin().ascii_serialization());
        let message =
            format!("model provider `{name}` at {origin} did not answer: {}", root_cause(error));
        Fault::new(FaultKind::Unavailable { retry_after: None }, message)
    }
}

//! How a command reaches a running orchestrator, and shows its answer.

use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail};
use http_kit::{http_url, root_cause};
use reqwest::{Method, RequestBuilder, Response};
use secrecy::ExposeSecret;
use serde::Serialize;
use serde_json::Value;
use service_kit::ApiKeys;
use url::Url;

use super::{print, printable};

const CONNECT_DEADLINE: Duration = Duration::from_secs(10);
/// Longer than any call waits for a job, and than a stream goes without a keep-alive.
const READ_DEADLINE: Duration = Duration::from_secs(90);

#[derive(Debug, Clone, clap::Args)]
#[command(next_help_heading = "Connection and output")]
pub(crate) struct ClientSettings {
    /// The orchestrator's address
    #[arg(long, global = true, env = "FORGE_URL", hide_env_values = true)]
    #[arg(default_value = "http://127.0.0.1:8080", value_parser = http_url)]
    pub url: Url,

    /// Its key; of several, the first is sent
    #[arg(long, global = true, env = "FORGE_API_KEY", hide_env_values = true)]
    pub api_key: Option<ApiKeys>,

    /// Print the API's JSON, for scripts
    #[arg(long, global = true)]
    pub json: bool,
}

/// Paths are lists of segments, so that an id which a user typed stays one segment.
pub(crate) struct Client {
    http: reqwest::Client,
    settings: ClientSettings,
}

impl Client {
    pub(crate) fn new(settings: ClientSettings) -> Result<Self> {
        let http = reqwest::Client::builder()
            .connect_timeout(CONNECT_DEADLINE)
            .read_timeout(READ_DEADLINE)
            .redirect(reqwest::redirect::Policy::none())
            .build()?;
        Ok(Self { http, settings })
    }

    /// `query` is a flat object or a list of pairs. An object's nulls are left out.
    pub(crate) async fn get(&self, path: &[&str], query: &impl Serialize) -> Result<Value> {
        let mut query = serde_json::to_value(query)?;
        if let Value::Object(fields) = &mut query {
            fields.retain(|_, value| !value.is_null());
        }
        self.fetch(self.request(Method::GET, path).query(&query)).await
    }

    pub(crate) async fn post(&self, path: &[&str], body: &impl Serialize) -> Result<Value> {
        self.fetch(self.request(Method::POST, path).json(body)).await
    }

    pub(crate) async fn patch(&self, path: &[&str], body: &impl Serialize) -> Result<Value> {
        self.fetch(self.request(Method::PATCH, path).json(body)).await
    }

    /// Prints `answer` as JSON if that was asked for, and otherwise as `for_people` words it.
    pub(crate) fn show(&self, answer: &Value, for_people: impl FnOnce(&Value) -> String) {
        if self.settings.json { print(&answer.to_string()) } else { print(&for_people(answer)) }
    }

    pub(crate) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.settings.url.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        let request = self.http.request(method, url);
        match self.settings.api_key.iter().flat_map(ApiKeys::secrets).next() {
            Some(key) => request.bearer_auth(key.expose_secret()),
            None => request,
        }
    }

    pub(crate) async fn fetch(&self, request: RequestBuilder) -> Result<Value> {
        let answer = self.send(request).await?.json().await.map_err(reqwest::Error::without_url);
        answer.with_context(|| format!("cannot read the answer of {}", self.origin()))
    }

    /// A refusal becomes an error that holds the problem's own words.
    pub(crate) async fn send(&self, request: RequestBuilder) -> Result<Response> {
        let origin = self.origin();
        let response = request.send().await.map_err(|error| {
            let cause = root_cause(error);
            anyhow!("cannot reach {origin} ({cause}). Start the orchestrator, or set FORGE_URL to its address")
        })?;
        let status = response.status();
        if status.is_success() {
            return Ok(response);
        }
        match response.json::<Value>().await.unwrap_or_default()["detail"].as_str() {
            Some(detail) => bail!("{}", printable(detail)),
            None => bail!(
                "{origin} answered {status}. Check that FORGE_URL is the orchestrator's address"
            ),
        }
    }

    /// The address without any password that it holds.
    fn origin(&self) -> String {
        self.settings.url.origin().ascii_serialization()
    }
}

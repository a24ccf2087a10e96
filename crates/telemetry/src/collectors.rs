//! Where traces go: an OTLP collector, Langfuse, or both.

use std::time::Duration;

use async_trait::async_trait;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use bytes::Bytes;
use clap::builder::BoolishValueParser;
use clap::{ArgAction, Args};
use http::header::{AUTHORIZATION, CONTENT_TYPE};
use http::{HeaderMap, HeaderValue, Request, Response};
use opentelemetry_http::{HttpClient, HttpError};
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithHttpConfig};
use opentelemetry_sdk::Resource;
use opentelemetry_sdk::trace::{SpanData, SpanExporter as _};
use secrecy::{ExposeSecret, SecretString};
use url::Url;

const EXPORT_DEADLINE: Duration = Duration::from_secs(10);

#[derive(Debug, Clone, Args)]
#[group(id = "telemetry")]
#[command(next_help_heading = "Traces")]
pub struct Settings {
    /// An OTLP collector that takes HTTP, such as http://collector:4318. OTEL_EXPORTER_OTLP_HEADERS works too
    #[arg(long, env = "OTEL_EXPORTER_OTLP_ENDPOINT", hide_env_values = true)]
    pub otlp_endpoint: Option<Url>,

    /// The collector's whole address for traces, if that is not /v1/traces
    #[arg(long, env = "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", hide_env_values = true)]
    pub otlp_traces_endpoint: Option<Url>,

    /// The service's name in traces [default: the program's]
    #[arg(long, env = "OTEL_SERVICE_NAME")]
    pub otel_service_name: Option<String>,

    /// Put prompts, answers, tool calls' contents and error texts in traces
    #[arg(
        long, env = "OTEL_INSTRUMENTATION_GENAI_CAPTURE_MESSAGE_CONTENT",
        action = ArgAction::SetTrue, value_parser = BoolishValueParser::new(),
    )]
    pub trace_content: bool,

    /// Langfuse 3.22 or later, such as https://cloud.langfuse.com
    #[arg(long, env = "LANGFUSE_HOST", hide_env_values = true)]
    pub langfuse_host: Option<Url>,

    /// The Langfuse project's public key
    #[arg(long, env = "LANGFUSE_PUBLIC_KEY")]
    pub langfuse_public_key: Option<String>,

    /// Its secret key
    #[arg(long, env = "LANGFUSE_SECRET_KEY", hide_env_values = true)]
    pub langfuse_secret_key: Option<SecretString>,
}

#[derive(Debug, thiserror::Error)]
pub enum SettingsError {
    #[error(
        "set all of LANGFUSE_HOST, LANGFUSE_PUBLIC_KEY and LANGFUSE_SECRET_KEY, or none of them"
    )]
    PartOfLangfuse,
    #[error("{0} must begin with http:// or https://")]
    NotHttp(&'static str),
    #[error("cannot set up traces; check the OTEL_* settings: {0}")]
    Exporter(String),
}

pub struct Collectors {
    pub each: Vec<Collector>,
    pub(crate) with_content: bool,
}

pub struct Collector {
    /// The setting that names it.
    pub setting: &'static str,
    exporter: SpanExporter,
}

impl Settings {
    /// Connects to nothing yet.
    pub fn collectors(&self, service: &str) -> Result<Collectors, SettingsError> {
        let name = self.otel_service_name.as_deref().unwrap_or(service);
        let resource = Resource::builder().with_service_name(name.to_owned()).build();
        let below = |base: &Url, path| format!("{}/{path}", base.as_str().trim_end_matches('/'));

        let otlp = match (&self.otlp_traces_endpoint, &self.otlp_endpoint) {
            (Some(whole), _) => {
                Some(("OTEL_EXPORTER_OTLP_TRACES_ENDPOINT", whole.to_string(), None))
            }
            (None, Some(base)) => {
                Some(("OTEL_EXPORTER_OTLP_ENDPOINT", below(base, "v1/traces"), None))
            }
            (None, None) => None,
        };
        let langfuse =
            match (&self.langfuse_host, &self.langfuse_public_key, &self.langfuse_secret_key) {
                (Some(host), Some(public), Some(secret)) => {
                    let headers = langfuse_headers(public, secret.expose_secret());
                    Some(("LANGFUSE_HOST", below(host, "api/public/otel/v1/traces"), Some(headers)))
                }
                (None, None, None) => None,
                _ => return Err(SettingsError::PartOfLangfuse),
            };
        let each = otlp.into_iter().chain(langfuse);
        let each =
            each.map(|(setting, url, headers)| Collector::new(setting, url, headers, &resource));
        Ok(Collectors { each: each.collect::<Result<_, _>>()?, with_content: self.trace_content })
    }
}

fn langfuse_headers(public: &str, secret: &str) -> HeaderMap {
    let credentials = format!("Basic {}", BASE64_STANDARD.encode(format!("{public}:{secret}")));
    let mut credentials = HeaderValue::try_from(credentials).expect("base64 is a valid header");
    credentials.set_sensitive(true);
    let mut headers = HeaderMap::from_iter([(AUTHORIZATION, credentials)]);
    headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/x-protobuf"));
    headers.insert("x-langfuse-ingestion-version", HeaderValue::from_static("4"));
    headers
}

impl Collector {
    fn new(
        setting: &'static str,
        url: String,
        headers: Option<HeaderMap>,
        resource: &Resource,
    ) -> Result<Self, SettingsError> {
        if !url.starts_with("http://") && !url.starts_with("https://") {
            return Err(SettingsError::NotHttp(setting));
        }
        let failed = |error: &dyn std::error::Error| SettingsError::Exporter(error.to_string());
        let http = reqwest::Client::builder()
            .timeout(EXPORT_DEADLINE)
            .build()
            .map_err(|error| failed(&error))?;
        let mut exporter = SpanExporter::builder()
            .with_http()
            .with_protocol(Protocol::HttpBinary)
            .with_endpoint(url)
            .with_http_client(Client { http, headers })
            .build()
            .map_err(|error| failed(&error))?;
        exporter.set_resource(resource);
        Ok(Self { setting, exporter })
    }

    /// With no spans, it shows whether the collector would take some.
    pub async fn export(&self, spans: Vec<SpanData>) -> Result<(), String> {
        self.exporter.export(spans).await.map_err(|error| error.to_string())
    }
}

#[derive(Debug)]
struct Client {
    http: reqwest::Client,
    /// In place of the exporter's own, which include those of `OTEL_EXPORTER_OTLP_HEADERS`:
    /// one collector must not be sent another's key.
    headers: Option<HeaderMap>,
}

#[async_trait]
impl HttpClient for Client {
    async fn send_bytes(&self, mut request: Request<Bytes>) -> Result<Response<Bytes>, HttpError> {
        if let Some(headers) = &self.headers {
            request.headers_mut().clone_from(headers);
        }
        self.http.send_bytes(request).await
    }
}

//! How an outside MCP server is reached, over HTTP or stdio.

use std::collections::{BTreeMap, HashMap};
use std::error::Error;
use std::process::Stdio;

use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use rmcp::service::RunningService;
use rmcp::transport::StreamableHttpClientTransport;
use rmcp::transport::async_rw::AsyncRwTransport;
use rmcp::transport::streamable_http_client::StreamableHttpClientTransportConfig;
use rmcp::{Peer, RoleClient, ServiceExt};
use serde::Deserialize;
use serde_json::Value;
use url::Url;

use crate::tools::process::{self, ProcessGroup};

const MAX_MESSAGE_BYTES: usize = 4 << 20;

pub(in crate::tools) enum ServerSettings {
    Http { url: Url, headers: HashMap<HeaderName, HeaderValue> },
    Stdio { command: String, args: Vec<String>, env: BTreeMap<String, String> },
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Written {
    url: Option<Url>,
    headers: BTreeMap<String, String>,
    command: Option<String>,
    args: Vec<String>,
    env: BTreeMap<String, String>,
}

pub(super) struct Connection {
    service: RunningService<RoleClient, ()>,
    process: Mutex<Option<ProcessGroup>>,
}

impl ServerSettings {
    /// The error completes "FORGE_MCP_SERVERS has `name`, …", and quotes no value.
    pub(in crate::tools) fn read(server: &Value) -> Result<Self, &'static str> {
        const FORM: &str = r#"which must be {"url": "https://…", "headers": {…}} or {"command": "…", "args": […], "env": {…}}, with every value a string"#;
        match Written::deserialize(server).map_err(|_| FORM)? {
            Written { url: None, command: Some(command), args, env, .. } => {
                Ok(Self::Stdio { command, args, env })
            }
            Written { url: Some(url), command: None, headers, .. } if http_kit::is_http(&url) => {
                let headers = headers.iter().map(|(name, value)| {
                    let mut value = HeaderValue::try_from(value).ok()?;
                    value.set_sensitive(true);
                    Some((HeaderName::try_from(name).ok()?, value))
                });
                let headers = headers.collect::<Option<_>>();
                Ok(Self::Http {
                    url,
                    headers: headers.ok_or("with a header that HTTP cannot carry")?,
                })
            }
            _ => Err(FORM),
        }
    }

    pub(super) async fn connect(&self) -> Result<Connection, Box<dyn Error + Send + Sync>> {
        let (service, process) = match self {
            Self::Http { url, headers } => {
                let config = StreamableHttpClientTransportConfig::with_uri(url.as_str())
                    .custom_headers(headers.clone())
                    .max_json_response_size(MAX_MESSAGE_BYTES)
                    .max_sse_event_size(MAX_MESSAGE_BYTES);
                let transport = StreamableHttpClientTransport::from_config(config);
                (Box::pin(().serve(transport)).await?, None)
            }
            Self::Stdio { command, args, env } => {
                let mut command = process::clean_command(command, &[]);
                command.args(args).envs(env);
                command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::null());
                let (child, group) = process::spawn(command)?;
                let (output, input) = child.stdout.zip(child.stdin).ok_or("it has no pipes")?;
                let transport = AsyncRwTransport::new_client(output, input)
                    .with_max_line_length(MAX_MESSAGE_BYTES);
                (Box::pin(().serve(transport)).await?, Some(group))
            }
        };
        Ok(Connection { service, process: Mutex::new(process) })
    }

    /// An error's text without the server's URL, which may hold a key.
    pub(super) fn redact(&self, error: impl ToString) -> String {
        match self {
            Self::Http { url, .. } => {
                // An HTTP client's errors show it without its user and password.
                let rest = &url[url::Position::BeforeHost..];
                error.to_string().replace(url.as_str(), "…").replace(rest, "…")
            }
            Self::Stdio { .. } => error.to_string(),
        }
    }
}

impl Connection {
    pub(super) fn peer(&self) -> &Peer<RoleClient> {
        self.service.peer()
    }

    pub(super) fn is_open(&self) -> bool {
        !self.service.is_closed() && !self.peer().is_transport_closed()
    }

    /// Ends the server's process, if it has one.
    pub(super) fn kill(&self) {
        self.process.lock().take();
    }
}

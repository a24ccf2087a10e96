//! `/api/inngest`: Forge as an Inngest app. Its schedules are cron functions, and an event starts
//! a job. The route needs no API key, so it admits callers itself.

mod functions;
mod signature;
mod sync;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use axum::Router;
use axum::body::to_bytes;
use axum::extract::{Request, State};
use axum::http::header::{CONTENT_TYPE, ORIGIN};
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, get};
use hmac::{Hmac, Mac};
use jiff::Timestamp;
use outbox::InngestSettings;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use service_kit::ApiKeys;
use sha2::{Digest, Sha256};
use tokio::time::timeout;
use url::Url;

pub use self::signature::SigningKey;
use crate::api::Problem;
use crate::{App, Settings};

const PATH: &str = "/api/inngest";
const APP_ID: &str = "forge";
const SDK: &str = concat!("forge:v", env!("CARGO_PKG_VERSION"));
const SIGNATURE: &str = "x-inngest-signature";
/// Inngest trims a call that would be over 4 MB.
const MAX_BODY_BYTES: usize = 5 * 1024 * 1024;
const BODY_DEADLINE: Duration = Duration::from_secs(30);

#[derive(Debug, Clone, clap::Args)]
#[group(id = "inngest-app")]
#[command(next_help_heading = "Inngest", about = None, long_about = None)]
pub struct ServeSettings {
    /// Turns /api/inngest on, for calls that are signed with this key
    #[arg(long, env = "INNGEST_SIGNING_KEY", hide_env_values = true)]
    pub inngest_signing_key: Option<SigningKey>,

    /// A second key, for rotation
    #[arg(long, env = "INNGEST_SIGNING_KEY_FALLBACK", hide_env_values = true)]
    pub inngest_signing_key_fallback: Option<SigningKey>,

    /// The orchestrator's address as Inngest reaches it [default: FORGE_PUBLIC_URL]
    #[arg(long, env = "INNGEST_SERVE_ORIGIN", value_parser = http_kit::http_url)]
    pub inngest_serve_origin: Option<Url>,

    /// The path below that address, if a proxy changes it
    #[arg(long, env = "INNGEST_SERVE_PATH", default_value = PATH)]
    pub inngest_serve_path: String,
}

/// The route's settings, checked.
pub(crate) struct Endpoint {
    server: InngestSettings,
    /// The current key, and then the fallback.
    keys: Vec<SigningKey>,
    /// Where Inngest is to call. Never taken from an unsigned request.
    url: Option<Url>,
    /// Whether other machines can reach the route.
    is_exposed: bool,
    http: reqwest::Client,
}

struct Inngest {
    app: App,
    endpoint: Endpoint,
    /// Anybody may ask for a sync, so they are made one at a time.
    syncing: tokio::sync::Mutex<()>,
}

struct Call<'a> {
    parts: &'a Parts,
    body: &'a [u8],
    is_signed: bool,
}

struct Reply {
    status: StatusCode,
    header: Option<(&'static str, &'static str)>,
    /// Null for no body at all.
    body: Value,
}

impl Endpoint {
    pub(crate) fn new(all: &Settings, address: SocketAddr) -> anyhow::Result<Self> {
        let (settings, server) = (all.inngest.clone(), all.outbox.inngest.clone());
        let public_url = all.supervision.public_url.clone();
        let keys = [settings.inngest_signing_key, settings.inngest_signing_key_fallback];
        let keys: Vec<_> = keys.into_iter().flatten().collect();
        ensure!(
            server.is_dev() || keys.iter().all(SigningKey::is_well_formed),
            "INNGEST_SIGNING_KEY and its fallback must be signing keys as Inngest shows them: \
             signkey-prod-<hex>, or hex alone"
        );
        let is_exposed = !address.ip().is_loopback();
        let own =
            format!("http://{address}").parse().ok().filter(|_| server.is_dev() && !is_exposed);
        let url = settings.inngest_serve_origin.or(public_url).or(own).map(|mut url| {
            let (above, below) = (url.path(), &settings.inngest_serve_path);
            url.set_path(&format!("{}/{}", above.trim_end_matches('/'), below.trim_matches('/')));
            url
        });
        Ok(Self { server, keys, url, is_exposed, http: outbox::http_client()? })
    }

    fn is_on(&self) -> bool {
        !self.keys.is_empty() || self.server.is_dev()
    }

    /// What to set, if the route is on and Inngest cannot be told where it is.
    pub(crate) fn missing_address(&self) -> Option<&'static str> {
        (self.is_on() && self.url.is_none()).then_some(sync::NO_ADDRESS)
    }

    /// Also keeps Inngest's list of functions up to date.
    pub(crate) fn start(self, app: App) -> Router {
        if !self.is_on() {
            let cure = "Inngest is off. Set INNGEST_SIGNING_KEY, or INNGEST_DEV for a dev server.";
            return Router::new()
                .route(PATH, any(async move || Problem::new(StatusCode::NOT_FOUND, cure)));
        }
        // A dev server asks for a sync every few seconds.
        let syncs_itself = self.url.is_some() && !self.server.is_dev();
        let inngest = Arc::new(Inngest { app, endpoint: self, syncing: Default::default() });
        if syncs_itself {
            inngest.app.supervisor.spawn_loop(Arc::clone(&inngest).keep_synced());
        }
        Router::new().route(PATH, get(answer).put(answer).post(answer)).with_state(inngest)
    }
}

async fn answer(State(inngest): State<Arc<Inngest>>, request: Request) -> Response {
    let (parts, body) = request.into_parts();
    let Ok(Ok(body)) = timeout(BODY_DEADLINE, to_bytes(body, MAX_BODY_BYTES)).await else {
        let cause = format!("The body must be at most {MAX_BODY_BYTES} bytes, and arrive whole.");
        return Reply::message(StatusCode::PAYLOAD_TOO_LARGE, &cause).into_response(None);
    };
    let Endpoint { keys, server, .. } = &inngest.endpoint;
    let mut call = Call { parts: &parts, body: &body, is_signed: false };
    let now = Timestamp::now().as_second();
    let signer =
        call.header(SIGNATURE).and_then(|header| signature::signer(keys, header, &body, now));
    call.is_signed = signer.is_some();

    let reply = match parts.method {
        Method::PUT => inngest.sync(&call).await,
        Method::POST if call.is_signed || inngest.admits_dev_server(&call) => {
            Box::pin(inngest.run(&call)).await
        }
        Method::GET if call.is_signed || server.is_dev() => {
            Reply::ok(inngest.introspection(call.is_signed))
        }
        _ => Reply::unauthorized(),
    };
    reply.into_response(signer)
}

impl Inngest {
    /// A dev server signs nothing. On loopback it is enough that the caller is no web page. Anywhere
    /// else it must know the token in the address that was registered with it.
    fn admits_dev_server(&self, call: &Call<'_>) -> bool {
        let has_token = || {
            let token = call.query("token").and_then(|token| hex::decode(token).ok());
            token.is_some_and(|token| self.dev_tokens().any(|mac| mac.verify_slice(&token).is_ok()))
        };
        self.endpoint.server.is_dev()
            && !call.parts.headers.contains_key(ORIGIN)
            && (!self.endpoint.is_exposed || has_token())
    }

    /// One for each API key, which an exposed service always has.
    fn dev_tokens(&self) -> impl Iterator<Item = Hmac<Sha256>> {
        let keys = self.app.keys.iter().flat_map(ApiKeys::secrets);
        keys.map(|key| signature::mac(key).chain_update("Inngest dev server"))
    }

    fn introspection(&self, is_signed: bool) -> Value {
        let Endpoint { server, keys, url, .. } = &self.endpoint;
        let mut report = json!({
            "function_count": self.functions().len(),
            "has_event_key": server.inngest_event_key.is_some(),
            "has_signing_key": !keys.is_empty(),
            "has_signing_key_fallback": keys.len() > 1,
            "mode": if server.is_dev() { "dev" } else { "cloud" },
            "schema_version": "2024-05-24",
        });
        let short_hash =
            |index| keys.get(index).map(|key: &SigningKey| format!("{:.12}", key.hash()));
        let event_key = server.inngest_event_key.as_ref().map(ExposeSecret::expose_secret);
        let details = json!({
            "authentication_succeeded": true,
            "api_origin": server.api_origin(),
            "event_api_origin": server.event_origin(),
            "event_key_hash": event_key.map(|key| hex::encode(Sha256::digest(key))),
            "serve_origin": url.as_ref().map(|url| url.origin().ascii_serialization()),
            "serve_path": url.as_ref().map(Url::path),
            "signing_key_hash": short_hash(0),
            "signing_key_fallback_hash": short_hash(1),
        });
        if is_signed {
            report = merged([report, self.identity(), details]);
        }
        report
    }

    fn identity(&self) -> Value {
        json!({
            "app_id": APP_ID,
            "env": self.endpoint.server.inngest_env,
            "framework": "axum",
            "sdk_language": "rust",
            "sdk_version": env!("CARGO_PKG_VERSION"),
            "capabilities": { "trust_probe": "v1" },
        })
    }
}

fn merged<const N: usize>(objects: [Value; N]) -> Value {
    let fields = objects.into_iter().filter_map(|object| match object {
        Value::Object(fields) => Some(fields),
        _ => None,
    });
    fields.flatten().collect()
}

impl Call<'_> {
    fn header(&self, name: &str) -> Option<&str> {
        self.parts.headers.get(name)?.to_str().ok()
    }

    fn query(&self, name: &str) -> Option<String> {
        let mut pairs = url::form_urlencoded::parse(self.parts.uri.query()?.as_bytes());
        pairs.find(|(key, _)| key == name).map(|(_, value)| value.into())
    }
}

impl Reply {
    fn ok(body: Value) -> Self {
        Self { status: StatusCode::OK, header: None, body }
    }

    fn message(status: StatusCode, message: &str) -> Self {
        Self { status, header: None, body: json!({ "message": message }) }
    }

    fn unauthorized() -> Self {
        Self::message(StatusCode::UNAUTHORIZED, "Unauthorized")
    }

    /// A reply is signed with the key that signed the call.
    fn into_response(self, signer: Option<&SigningKey>) -> Response {
        let body = if self.body.is_null() { String::new() } else { self.body.to_string() };
        let signature = signer.map(|key| key.sign(body.as_bytes(), Timestamp::now().as_second()));
        let mut response =
            (self.status, [(CONTENT_TYPE, "application/json")], body).into_response();
        let headers = response.headers_mut();
        let identity = [("x-inngest-sdk", SDK), ("x-inngest-req-version", "2")];
        let identity = identity.into_iter().filter(|_| self.status != StatusCode::UNAUTHORIZED);
        for (name, value) in identity.chain([("x-inngest-sdk-handled", "true")]).chain(self.header)
        {
            headers.insert(name, HeaderValue::from_static(value));
        }
        if let Some(Ok(signature)) = signature.map(HeaderValue::try_from) {
            headers.insert(SIGNATURE, signature);
        }
        response
    }
}

//! Telling Inngest which functions there are.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use futures::StreamExt;
use hmac::Mac;
use http_kit::{BodyError, read_body, root_cause};
use monitor_core::back_off;
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use url::Url;

use super::functions::Function;
use super::{APP_ID, Call, Endpoint, Inngest, Reply, SDK, SigningKey, merged};

const SYNC_KIND: &str = "x-inngest-sync-kind";
pub(super) const NO_ADDRESS: &str = "Set INNGEST_SERVE_ORIGIN or FORGE_PUBLIC_URL to the address at which \
    Inngest reaches the orchestrator.";
const TURN_DEADLINE: Duration = Duration::from_secs(15);
const MAX_ANSWER_BYTES: usize = 64 * 1024;
const MAX_RETRY_DELAY: Duration = Duration::from_secs(300);

impl Inngest {
    /// Answers a PUT: with the list if Inngest asks so, and otherwise by sending the list to it.
    pub(super) async fn sync(&self, call: &Call<'_>) -> Reply {
        let is_in_band = matches!(call.header(SYNC_KIND), Some("in_band" | "in-band"));
        if is_in_band && !self.endpoint.server.is_dev() {
            return if call.is_signed { self.list_in_band(call) } else { Reply::unauthorized() };
        }
        let registered =
            self.register(call.query("deployId"), call.header("x-inngest-server-kind"));
        let (status, message, modified) = match registered.await {
            Ok(modified) => (StatusCode::OK, "Successfully registered".into(), modified),
            Err(cause) => (StatusCode::INTERNAL_SERVER_ERROR, cause, false),
        };
        let body = json!({ "message": message, "modified": modified });
        Reply { status, header: Some((SYNC_KIND, "out_of_band")), body }
    }

    /// Registers at start, and whenever the schedules' files change the list.
    pub(super) async fn keep_synced(self: Arc<Self>) {
        let mut reloads = pin!(self.app.schedules.reloads());
        let (mut registered, mut failures) = (Vec::new(), 0);
        loop {
            let functions = self.functions();
            if functions != registered
                && let Err(cause) = self.register(None, None).await
            {
                tracing::warn!("cannot sync with Inngest: {cause}");
                sleep(back_off(failures, MAX_RETRY_DELAY, 1.0)).await;
                failures += 1;
                continue;
            }
            (registered, failures) = (functions, 0);
            let Some(()) = reloads.next().await else { return };
        }
    }

    fn list_in_band(&self, call: &Call<'_>) -> Reply {
        let asked = serde_json::from_slice::<Value>(call.body).unwrap_or_default();
        let asked = asked["url"].as_str().and_then(|url| url.parse().ok());
        let Some(url) = self.endpoint.url.clone().or(asked) else {
            return Reply::message(StatusCode::BAD_REQUEST, NO_ADDRESS);
        };
        let list = json!({
            "url": url,
            "sdk": SDK,
            "sdk_author": APP_ID,
            "functions": self.configurations(&url),
            "inspection": self.introspection(true),
        });
        Reply { header: Some((SYNC_KIND, "in_band")), ..Reply::ok(merged([self.identity(), list])) }
    }

    /// Whether the list was news to Inngest. The error may be shown to anybody.
    async fn register(
        &self,
        deploy_id: Option<String>,
        server_kind: Option<&str>,
    ) -> Result<bool, String> {
        let Endpoint { server, keys, url, http, .. } = &self.endpoint;
        let url = url.as_ref().ok_or(NO_ADDRESS)?;
        let turn = timeout(TURN_DEADLINE, self.syncing.lock()).await;
        let _turn = turn.map_err(|_| "Other syncs are under way. Try again.")?;
        let app = json!({
            "url": url,
            "deployType": "ping",
            "framework": "axum",
            "appName": APP_ID,
            "sdk": SDK,
            "v": "0.1",
            "capabilities": self.identity()["capabilities"],
            "functions": self.configurations(url),
        });
        let headers = [
            ("x-inngest-sdk", Some(SDK)),
            (SYNC_KIND, Some("out_of_band")),
            ("x-inngest-env", server.inngest_env.as_deref()),
            ("x-inngest-expected-server-kind", server_kind),
        ];
        let unreachable = |error| format!("Inngest cannot be reached: {}.", root_cause(error));
        let send = async |key: Option<&SigningKey>| {
            let mut request = http.post(format!("{}/fn/register", server.api_origin()));
            for (name, value) in headers.iter().filter_map(|(name, value)| Some((*name, (*value)?)))
            {
                request = request.header(name, value);
            }
            if let Some(key) = key {
                request = request.bearer_auth(key.token());
            }
            request.query(&[("deployId", &deploy_id)]).json(&app).send().await.map_err(unreachable)
        };

        let mut response = send(keys.first()).await?;
        if matches!(response.status().as_u16(), 401 | 403) && keys.len() > 1 {
            response = send(keys.get(1)).await?;
        }
        let status = response.status();
        let answer: Value = match read_body(response, MAX_ANSWER_BYTES).await {
            Ok(body) => serde_json::from_slice(&body).unwrap_or_default(),
            Err(BodyError::TooLarge) => Value::Null,
            Err(BodyError::Broken(error)) => return Err(unreachable(error)),
        };
        if status.is_success() {
            return Ok(answer["modified"] == true);
        }
        // Its words may repeat what it was sent, so they are for the log alone.
        tracing::warn!(cause = answer["error"].as_str(), "Inngest refused the list of functions");
        Err(format!("Inngest answered {status}. The orchestrator's log has its reason."))
    }

    fn configurations(&self, url: &Url) -> Vec<Value> {
        let mut url = url.clone();
        let needs_token = self.endpoint.server.is_dev() && self.endpoint.is_exposed;
        if let Some(token) = self.dev_tokens().next().filter(|_| needs_token) {
            url.query_pairs_mut().append_pair("token", &hex::encode(token.finalize().into_bytes()));
        }
        let configuration = |Function { id, name, trigger }| {
            let mut url = url.clone();
            url.query_pairs_mut().append_pair("fnId", &id).append_pair("stepId", "step");
            let step =
                json!({ "id": "step", "name": "step", "runtime": { "type": "http", "url": url } });
            json!({ "id": id, "name": name, "triggers": [trigger], "steps": { "step": step } })
        };
        self.functions().into_iter().map(configuration).collect()
    }
}

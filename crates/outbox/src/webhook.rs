//! Todos as Standard Webhooks, with a `text` that Slack-style receivers show.

use std::fmt;
use std::str::FromStr;

use base64::Engine;
use base64::engine::general_purpose::{STANDARD, STANDARD_NO_PAD};
use hmac::{Hmac, KeyInit, Mac};
use jobs_store::{Parcel, Timestamp};
use reqwest::Client;
use reqwest::header::CONTENT_TYPE;
use serde_json::json;
use sha2::Sha256;
use url::Url;

use crate::courier::{Courier, Outcome};
use crate::{Settings, http, text};

#[derive(Clone)]
pub struct WebhookSecret(Hmac<Sha256>);

impl FromStr for WebhookSecret {
    type Err = &'static str;

    fn from_str(secret: &str) -> Result<Self, Self::Err> {
        let secret = secret.trim().trim_end_matches('=');
        let key = STANDARD_NO_PAD.decode(secret.strip_prefix("whsec_").unwrap_or(secret));
        let key = key.ok().filter(|key| !key.is_empty());
        key.and_then(|key| Hmac::new_from_slice(&key).ok()).map(Self).ok_or(
            "it must be whsec_ and a key in base64; make one with: echo whsec_$(openssl rand -base64 32)",
        )
    }
}

impl WebhookSecret {
    /// The value of the `webhook-signature` header.
    pub fn sign(&self, id: &str, timestamp: i64, body: &str) -> String {
        let mac = self.0.clone().chain_update(format!("{id}.{timestamp}.")).chain_update(body);
        format!("v1,{}", STANDARD.encode(mac.finalize().into_bytes()))
    }
}

impl fmt::Debug for WebhookSecret {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("WebhookSecret(hidden)")
    }
}

pub(crate) struct Webhook {
    client: Client,
    url: Url,
    secret: Option<WebhookSecret>,
}

impl Webhook {
    pub(crate) fn new(settings: &Settings) -> reqwest::Result<Option<Self>> {
        let Some(url) = settings.webhook_url.clone() else { return Ok(None) };
        Ok(Some(Self { client: http::client()?, url, secret: settings.webhook_secret.clone() }))
    }

    pub(crate) async fn run(self, courier: Courier) {
        courier.send_each(|parcel| self.send(&courier, parcel)).await;
    }

    /// Asks only for the server's root, since some receivers act on any request to their address.
    pub(crate) async fn probe(&self) -> Outcome {
        let root = self.client.head(self.url.origin().ascii_serialization());
        http::send_expecting(root, |_| true).await
    }

    async fn send(&self, courier: &Courier, parcel: Parcel) -> Outcome {
        let item = courier.todo(parcel.content)?;
        let body = json!({
            "type": "todo.raised",
            "timestamp": parcel.created_at,
            "text": text::for_chat(&text::summary(&item).join("\n")),
            "jobId": item.todo.job_id,
            "data": item,
        });
        let (body, now) = (body.to_string(), Timestamp::now().0.as_second());
        let mut request = self
            .client
            .post(self.url.clone())
            .header(CONTENT_TYPE, "application/json")
            .header("webhook-id", &parcel.id)
            .header("webhook-timestamp", now);
        if let Some(secret) = &self.secret {
            request = request.header("webhook-signature", secret.sign(&parcel.id, now, &body));
        }
        http::send(request.body(body)).await
    }
}

#[cfg(test)]
mod tests {
    use super::WebhookSecret;

    #[test]
    fn the_standards_own_example_is_signed_as_it_says() {
        for secret in
            ["whsec_MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw", " MfKQ9r8GKYqrTwjUPD8ILPZIo2LaLaSw\n"]
        {
            let signature = secret.parse::<WebhookSecret>().map(|secret| {
                secret.sign(
                    "msg_p5jXN8AQM9LWM0D4loKWxJek",
                    1_614_265_330,
                    r#"{"test": 2432232314}"#,
                )
            });
            assert_eq!(signature.as_deref(), Ok("v1,g0hM9SsE+OTPJTGt/tmIKtSyZlE3uFJELVlNIOLJ1OE="));
        }
    }

    #[test]
    fn a_secret_that_no_receiver_could_use_is_refused() {
        for secret in ["whsec_", "open sesame"] {
            assert!(secret.parse::<WebhookSecret>().is_err(), "{secret}");
        }
    }
}

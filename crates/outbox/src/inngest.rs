//! Completion events, in Inngest's form.

use jobs_store::Parcel;
use reqwest::Client;
use secrecy::ExposeSecret;
use serde_json::{Value, json};
use url::Url;

use crate::courier::{Courier, Outcome};
use crate::{InngestSettings, http};

/// A dev server takes any key.
const DEV_KEY: &str = "dev";

pub(crate) struct Inngest {
    client: Client,
    /// Holds the key.
    url: Url,
    environment: Option<String>,
}

impl Inngest {
    pub(crate) fn new(settings: &InngestSettings) -> reqwest::Result<Option<Self>> {
        let key = settings.inngest_event_key.as_ref().map(|key| key.expose_secret().trim());
        let Some(key) = key.or(settings.is_dev().then_some(DEV_KEY)) else { return Ok(None) };
        let mut url = Url::parse(settings.event_origin()).expect("the origin was read as a URL");
        url.path_segments_mut().expect("an HTTP URL has a path").pop_if_empty().extend(["e", key]);
        let environment = settings.inngest_env.as_deref().map(|name| name.trim().to_owned());
        Ok(Some(Self { client: http::client()?, url, environment }))
    }

    pub(crate) async fn run(self, courier: Courier) {
        courier.send_each(|parcel| self.send(&courier, parcel)).await;
    }

    /// Sends an empty batch. A server that objects only to that has taken the key.
    pub(crate) async fn probe(&self) -> Outcome {
        let request = self.client.post(self.url.clone()).json(&json!([]));
        http::send_expecting(request, |status| status.is_success() || status == 400).await
    }

    async fn send(&self, courier: &Courier, parcel: Parcel) -> Outcome {
        let end = courier.job_end(parcel.content)?;
        let outcome = json!(end);
        let mut data = end.event.data.unwrap_or_default();
        if let Value::Object(outcome) = outcome {
            data.extend(outcome);
        }
        // Inngest starts no second run for an id that it has seen within a day.
        let event = json!({
            "id": parcel.id,
            "name": end.event.name.trim(),
            "ts": parcel.created_at.0.as_millisecond(),
            "data": data,
        });
        let mut request = self.client.post(self.url.clone()).json(&[event]);
        if let Some(environment) = &self.environment {
            request = request.header("X-Inngest-Env", environment);
        }
        http::send(request).await
    }
}

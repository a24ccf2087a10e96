//! Stands in for a person's webhook and for Inngest, and turns some deliveries away at first.

use std::sync::Arc;

use axum::extract::State;
use axum::http::{HeaderMap, StatusCode};
use axum::routing::post;
use axum::{Json, Router};
use serde_json::Value;
use test_kit::LocalServer;

use super::witness::{Notification, Witness};

const REFUSES_ONE_IN: u32 = 20;

pub(super) struct Receiver(LocalServer);

impl Receiver {
    pub(super) async fn start(witness: Arc<Witness>) -> std::io::Result<Self> {
        let routes = Router::new().route("/todos", post(todo)).route("/e/{key}", post(events));
        LocalServer::start(routes.with_state(witness)).await.map(Self)
    }

    /// The variables that point Forge at it.
    pub(super) fn env(&self) -> [(&'static str, String); 3] {
        [
            ("FORGE_WEBHOOK_URL", format!("{}/todos", self.0.url())),
            ("INNGEST_BASE_URL", self.0.url().into()),
            ("INNGEST_EVENT_KEY", "chaos".into()),
        ]
    }
}

async fn todo(
    State(witness): State<Arc<Witness>>,
    headers: HeaderMap,
    Json(todo): Json<Value>,
) -> StatusCode {
    let id = headers.get("webhook-id").and_then(|id| id.to_str().ok());
    receive(&witness, &todo["jobId"], id.map(|id| Notification::Todo { id: id.into() }))
}

async fn events(
    State(witness): State<Arc<Witness>>,
    Json([event]): Json<[Value; 1]>,
) -> StatusCode {
    let status = serde_json::from_value(event["data"]["status"].clone()).ok();
    let completion = event["id"].as_str().zip(status);
    let completion =
        completion.map(|(id, status)| Notification::Completion { id: id.into(), status });
    receive(&witness, &event["data"]["jobId"], completion)
}

/// What cannot be read is not noted, so the checker reports it as missing.
fn receive(witness: &Witness, job: &Value, notification: Option<Notification>) -> StatusCode {
    if fastrand::u32(..REFUSES_ONE_IN) == 0 {
        return StatusCode::SERVICE_UNAVAILABLE;
    }
    if let Some((job, notification)) = job.as_str().zip(notification) {
        witness.notes().notifications.entry(job.into()).or_default().push(notification);
    }
    StatusCode::OK
}

//! Starting a job.

use axum::Json;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::Deserialize;
use supervisor::{Caller, Order, OrderReply};

use super::jobs::WHOLE;
use super::{Api, Body, Describe, Operation, Problem, Result};
use crate::App;

const KEY_HEADER: &str = "Idempotency-Key";

pub(super) fn routes(api: &mut Api) {
    api.post("/orchestrator/run", "run", "Give a task to an agent", run);
}

#[derive(Deserialize, JsonSchema)]
struct Run {
    #[serde(flatten)]
    order: Order,
    /// False if the caller tells a person of a failure itself, so that this job raises no todo.
    escalate: Option<bool>,
    /// Refuse an agent that this orchestrator reaches only through its own Bot API.
    direct: Option<bool>,
}

pub(super) struct IdempotencyKey(pub Option<String>);

async fn run(
    State(app): State<App>,
    caller: Caller,
    IdempotencyKey(key): IdempotencyKey,
    Body(body): Body<Run>,
) -> Result<Json<OrderReply>> {
    let mut request = body.order.into_request(&caller)?;
    request.idempotency_key = key.or(request.idempotency_key);
    request.no_escalation = body.escalate == Some(false);
    request.direct_only = body.direct == Some(true);
    Ok(Json(app.supervisor.place_order(&caller, request, WHOLE).await?))
}

impl FromRequestParts<App> for IdempotencyKey {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let key = parts.headers.get(KEY_HEADER).filter(|key| !key.is_empty());
        let key = key.map(|key| String::from_utf8(key.as_bytes().into())).transpose();
        key.map(Self).map_err(|_| Problem::invalid(KEY_HEADER, "Send a key that is text in UTF-8."))
    }
}

impl Describe for IdempotencyKey {
    fn describe(operation: &mut Operation<'_>) {
        operation.header(KEY_HEADER, "Repeating a request with the same key gives the same job.");
    }
}

//! The functions that Inngest can run: one for each schedule, and one that starts any job.

use agent_tools::{decode, parse_json};
use axum::http::StatusCode;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use supervisor::{Caller, Error, Mode, Order, Result};

use super::{APP_ID, Call, Inngest, Reply};
use crate::schedules::Schedule;

const ON_DEMAND: &str = "on-demand";
const RUN_EVENT: &str = "forge/run.requested";
const NO_RETRY: &str = "x-inngest-no-retry";

#[derive(PartialEq)]
pub(super) struct Function {
    pub id: String,
    pub name: String,
    pub trigger: Value,
}

impl Inngest {
    pub(super) fn functions(&self) -> Vec<Function> {
        let mut functions = self.app.schedules.each(|schedule| {
            let cron = schedule.timetable.in_plain_cron().filter(|_| schedule.enabled)?;
            let cron = match schedule.timetable.zone_name() {
                "UTC" => cron,
                zone => format!("TZ={zone} {cron}"),
            };
            let trigger = json!({ "cron": cron });
            Some(Function { id: id_of(schedule), name: schedule.name.clone(), trigger })
        });
        let trigger = json!({ "event": RUN_EVENT });
        functions.push(Function { id: on_demand_id(), name: ON_DEMAND.into(), trigger });
        functions
    }

    pub(super) async fn run(&self, call: &Call<'_>) -> Reply {
        if call.query("probe").is_some() {
            return Reply::ok(Value::Null);
        }
        let function = call.query("fnId").unwrap_or_default();
        let outcome = match parse_json(call.body) {
            Ok(body) if function == on_demand_id() => self.start_job(&body).await,
            Ok(body) => self.trigger_slot(&function, &body["event"]).await,
            Err(error) => Err(Error::invalid("", format!("The body is not JSON: {error}."))),
        };
        outcome.map_or_else(failure, Reply::ok)
    }

    async fn trigger_slot(&self, function: &str, event: &Value) -> Result<Value> {
        let named =
            |schedule: &Schedule| (id_of(schedule) == function).then(|| schedule.name.clone());
        // Another replica may have read the file already, so this is worth a retry.
        let name = self.app.schedules.each(named).pop().ok_or_else(|| {
            Error::Unavailable(format!("There is no function `{function:.100}`. Sync the app."))
        })?;
        let times = [&event["data"]["scheduledAt"], &event["id"]];
        let slot = times.iter().find_map(|time| time.as_str()?.parse().ok()).ok_or_else(|| {
            let cure = format!(
                "This call names no slot. To run it now, use `orchestrator schedules run {name}`."
            );
            Error::invalid("event", cure)
        })?;
        Ok(match self.app.schedules.trigger(&name, slot).await? {
            Some(slot) => json!(slot),
            None => {
                json!({ "status": "skipped", "reason": format!("{name} has no slot to run at {slot}") })
            }
        })
    }

    async fn start_job(&self, body: &Value) -> Result<Value> {
        let (caller, event) = (Caller::operator(), &body["event"]);
        let order: Order = decode(event["data"].clone())
            .map_err(|error| Error::invalid("event", format!("In the event's data: {error}")))?;
        let mut request = order.into_request(&caller)?;
        // Nobody reads the reply, so a failure has to raise its todo at once.
        request.mode = Mode::Background;
        // A sender may use an id again after a day. Its time tells that from a retry.
        let id =
            event["id"].as_str().filter(|id| !id.is_empty()).or(body["ctx"]["run_id"].as_str());
        let key =
            id.map(|id| format!("inngest {} {}", digest(id), event["ts"].as_i64().unwrap_or(0)));
        request.idempotency_key = request.idempotency_key.or(key);
        let spawned = self.app.supervisor.spawn(&caller, request).await?;
        Ok(json!({ "jobId": spawned.job_id, "conversationId": spawned.conversation_id }))
    }
}

fn on_demand_id() -> String {
    format!("{APP_ID}-{ON_DEMAND}")
}

/// A name that is no plain slug gets a digest, so that no two functions share an id.
fn id_of(Schedule { key, .. }: &Schedule) -> String {
    let slug = key.replace(|c: char| !c.is_ascii_alphanumeric() && c != '_', "-");
    if slug == *key && key != ON_DEMAND {
        format!("{APP_ID}-{key}")
    } else {
        format!("{APP_ID}-{slug}-{:.8}", digest(key))
    }
}

fn digest(text: &str) -> String {
    hex::encode(Sha256::digest(text))
}

fn failure(error: Error) -> Reply {
    let (status, name, no_retry) = match error {
        Error::Unavailable(_) | Error::LimitReached(_) => {
            (StatusCode::INTERNAL_SERVER_ERROR, "Error", "false")
        }
        _ => (StatusCode::BAD_REQUEST, "NonRetriableError", "true"),
    };
    let body = json!({ "name": name, "message": error.to_string() });
    Reply { status, header: Some((NO_RETRY, no_retry)), body }
}

//! A job's journal as server-sent events. An event's id is its number in the journal, which is in
//! Postgres, so a client can resume on any replica.

use std::borrow::Cow;
use std::convert::Infallible;
use std::time::Duration;

use agent_tools::camel_case;
use axum::extract::{FromRequestParts, State};
use axum::http::request::Parts;
use axum::response::sse::{Event, KeepAlive, Sse};
use axum::response::{IntoResponse, NoContent, Response};
use futures::{Stream, StreamExt, stream};
use jobs_store::{JobId, ResultPage, Status, Timestamp};
use monitor_core::{Activity, Entry};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde_json::{Value, json};
use supervisor::{Caller, Subscription};
use tokio::time::timeout;

use super::{Describe, Operation, Path, Problem, Result};
use crate::App;

const RESUME_HEADER: &str = "Last-Event-ID";
const ENTRIES_PER_READ: u32 = 100;
/// How soon a stream makes up for a lost hint.
const POLL_INTERVAL: Duration = Duration::from_secs(2);

pub(super) struct LastEventId(u32);

pub(super) struct Events(Response);

struct Follower {
    app: App,
    caller: Caller,
    job: JobId,
    changes: Subscription,
    /// The number of the last entry that was sent.
    sent: u32,
    activity: Option<Activity>,
    has_ended: bool,
}

pub(super) async fn follow(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<String>,
    LastEventId(sent): LastEventId,
) -> Result<Events> {
    let job = app.supervisor.find(&caller, &id, ResultPage::NONE).await?;
    if job.status != Status::Running && sent > job.ledger.journal_length() {
        // The client has had `end`. Only this status keeps a browser from connecting again.
        return Ok(Events(NoContent.into_response()));
    }
    let events = of_job(&app, &caller, job.id, sent).map(|data| Ok::<_, Infallible>(event(&data)));
    Ok(Events(Sse::new(events).keep_alive(KeepAlive::default()).into_response()))
}

/// The events that follow number `sent`. If they stop before `end`, the client is to resume.
pub(super) fn of_job(
    app: &App,
    caller: &Caller,
    job: JobId,
    sent: u32,
) -> impl Stream<Item = Value> + use<> {
    let (changes, stop) = (app.supervisor.subscribe(&job), app.stop.clone());
    let (app, caller) = (app.clone(), caller.clone());
    let follower = Follower { app, caller, job, changes, sent, activity: None, has_ended: false };
    let batches = stream::unfold(follower, |mut follower| async {
        Some((stream::iter(follower.next().await?), follower))
    });
    batches.flatten().take_until(stop.cancelled_owned())
}

impl Follower {
    async fn next(&mut self) -> Option<Vec<Value>> {
        while !self.has_ended {
            let events = self.read().await.ok()?;
            if !events.is_empty() {
                return Some(events);
            }
            let _ = timeout(POLL_INTERVAL, self.changes.changed()).await;
        }
        None
    }

    async fn read(&mut self) -> supervisor::Result<Vec<Value>> {
        let supervisor = &self.app.supervisor;
        let job = supervisor.find(&self.caller, self.job.as_str(), ResultPage::NONE).await?;
        let unsent = job.ledger.journal_length().saturating_sub(self.sent);
        if unsent > 0 {
            let count = unsent.min(ENTRIES_PER_READ);
            let entries = supervisor.store().journal(&self.job, self.sent, count).await?;
            self.sent += count;
            return Ok(entries.iter().map(step_event).collect());
        }

        self.has_ended = job.status != Status::Running;
        let event = if self.has_ended {
            Some(json!({
                "type": "end", "number": self.sent.saturating_add(1),
                "jobId": job.id, "status": job.status, "error": job.error,
            }))
        } else {
            let is_new = std::mem::replace(&mut self.activity, job.activity) != job.activity;
            is_new.then(|| json!({ "type": "activity", "activity": job.activity }))
        };
        Ok(event.into_iter().collect())
    }
}

fn step_event(entry: &Entry) -> Value {
    let mut step = with_camel_case_keys(json!(entry.step));
    step["number"] = entry.number.into();
    step["attempt"] = entry.attempt.into();
    step["at"] = json!(Timestamp::from(entry.at));
    step
}

fn event(data: &Value) -> Event {
    let name = data["type"].as_str().unwrap_or_default();
    let event = Event::default().event(name).data(data.to_string());
    match data["number"].as_u64() {
        Some(number) => event.id(number.to_string()),
        None => event,
    }
}

fn with_camel_case_keys(value: Value) -> Value {
    let Value::Object(fields) = value else { return value };
    fields
        .into_iter()
        .map(|(name, field)| (camel_case(&name), with_camel_case_keys(field)))
        .collect()
}

impl FromRequestParts<App> for LastEventId {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let Some(id) = parts.headers.get(RESUME_HEADER).filter(|id| !id.is_empty()) else {
            return Ok(Self(0));
        };
        id.to_str().ok().and_then(|id| id.parse().ok()).map(Self).ok_or_else(|| {
            Problem::invalid(RESUME_HEADER, "Send the id of the last event that you got: a number.")
        })
    }
}

impl Describe for LastEventId {
    fn describe(operation: &mut Operation<'_>) {
        operation.header(RESUME_HEADER, "Resume after the event with this id.");
    }
}

impl IntoResponse for Events {
    fn into_response(self) -> Response {
        self.0
    }
}

impl Describe for Events {
    fn describe(operation: &mut Operation<'_>) {
        let description = "An event for each step, `activity` when that changes, and `end` last";
        operation.respond::<Self>("200", "text/event-stream", description);
        NoContent::describe(operation);
    }
}

/// A stream's schema is that of each of its events.
impl JsonSchema for Events {
    fn schema_name() -> Cow<'static, str> {
        "JobEvent".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "type": "object",
            "required": ["event", "data"],
            "properties": {
                "event": { "type": "string" },
                "data": { "type": "string", "contentMediaType": "application/json" },
                "id": { "type": "string" },
            },
        })
    }
}

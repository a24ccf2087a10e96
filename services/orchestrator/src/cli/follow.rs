//! Following a job: its steps go to standard error, its answer to standard output, and its outcome
//! to the exit code.

use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
use bot_client::sse;
use futures::StreamExt;
use reqwest::Method;
use serde_json::{Value, json};
use service_kit::CancellationToken;
use tokio::time::{Instant, sleep};

use super::{Client, INTERRUPTED, cell, note, text};

const FAILED: u8 = 3;
const ABORTED: u8 = 4;
/// Long enough for a redeploy.
const OUTAGE_PATIENCE: Duration = Duration::from_secs(120);
const RECONNECT_PAUSE: Duration = Duration::from_millis(500);

/// The line to show for a step, if any.
type Describe = fn(&Value) -> Option<String>;

pub(super) async fn follow(
    client: &Client,
    id: &str,
    stop: &CancellationToken,
) -> Result<ExitCode> {
    note(&format!("job {id}"));
    let goes_on =
        format!("The job goes on: see `jobs watch {id}`, or stop it with `jobs abort {id}`");
    let job = match stop.run_until_cancelled(until_ended(client, id, describe)).await {
        Some(Ok(job)) => job,
        Some(Err(error)) => bail!("{error:#}. {goes_on}"),
        None => {
            note(&goes_on);
            return Ok(INTERRUPTED.into());
        }
    };
    client.show(&job, |job| text(&job["result"]));
    Ok(match job["status"].as_str() {
        Some("completed") => ExitCode::SUCCESS,
        Some("aborted") => ABORTED.into(),
        _ => FAILED.into(),
    })
}

/// Resumes through cut streams and restarts, and returns the job once it has ended.
pub(crate) async fn until_ended(client: &Client, id: &str, describe: Describe) -> Result<Value> {
    let (mut last_step, mut out_of_reach_since) = (0, None);
    loop {
        match read_stream(client, id, &mut last_step, describe).await {
            Ok(Some(job)) => return Ok(job),
            Ok(None) => out_of_reach_since = None,
            Err(error) => match out_of_reach_since {
                None => {
                    note("lost the connection; trying again");
                    out_of_reach_since = Some(Instant::now());
                }
                Some(since) if since.elapsed() > OUTAGE_PATIENCE => return Err(error),
                Some(_) => {}
            },
        }
        sleep(RECONNECT_PAUSE).await;
    }
}

/// `None` if the stream was cut.
async fn read_stream(
    client: &Client,
    id: &str,
    last_step: &mut u64,
    describe: Describe,
) -> Result<Option<Value>> {
    let request = client.request(Method::GET, &["jobs", id, "events"]);
    let response = client.send(request.header("Last-Event-ID", *last_step)).await?;
    let mut events = sse::events(response.bytes_stream());
    while let Some(Ok(event)) = events.next().await {
        if event.name == "end" {
            return client.get(&["jobs", id], &json!({})).await.map(Some);
        }
        let step: Value = serde_json::from_str(&event.data)?;
        *last_step = step["number"].as_u64().unwrap_or(*last_step);
        if let Some(line) = describe(&step) {
            note(&line);
        }
    }
    Ok(None)
}

pub(super) fn describe(step: &Value) -> Option<String> {
    let field = |name| format!("{:.500}", cell(&step[name]));
    Some(match step["type"].as_str()? {
        "activity" if step["activity"] == "queued" => "queued".into(),
        "attempt_started" => format!("attempt {} started", field("attempt")),
        "tool_opened" => format!("  calling {}", field("name")),
        "tool_closed" if step["succeeded"] == true => format!("  {} succeeded", field("name")),
        "tool_closed" => format!("  {} failed: {}", field("name"), field("output")),
        "note" => format!("  {}: {}", field("label"), field("text")),
        "steered" => format!("  got a message: {}", field("text")),
        "approval_needed" => format!("waiting for approval: {}", field("description")),
        "waiting_for_children" => format!("waiting for {} child job(s)", field("count")),
        "intervention" if step["action"] != "fail" => {
            format!("{}: {} ({})", field("rule"), field("seen"), field("action"))
        }
        "completed" => "completed".into(),
        "failed" => format!("failed: {}", field("blocker")),
        "aborted" => field("reason"),
        _ => return None,
    })
}

//! One row's call, and how it is made and timed.

use std::env::current_exe;
use std::fmt;
use std::io::{Seek, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use futures::{SinkExt, TryStreamExt};
use serde_json::Value;
use tokio::process::Command;
use tokio_tungstenite::connect_async;
use tokio_tungstenite::tungstenite::Message;

use super::installation::{Endpoint, Installation, JSON};
use super::values::Values;
use crate::ServiceName;
use crate::bench::figures::millis;

const FORM: &str = "application/x-www-form-urlencoded";

/// Any of its texts may hold `$names`, which [`Values`] fills.
#[derive(Debug)]
pub(super) enum Call {
    /// A tool and its arguments.
    Tool(Endpoint, &'static str, &'static str),
    /// A path, which is read to its end.
    Get(&'static str),
    /// The path of an endless stream, which is only opened.
    Open(&'static str),
    /// A method with a path, and a JSON body.
    Json(&'static str, &'static str),
    /// A form's path and fields. The page that it leads to is read too, as a browser would.
    Form(&'static str, &'static str),
    /// A request to `/ws/agent`, which is read until it closes.
    Socket(&'static str),
    /// The arguments of `orchestrator`, then perhaps ` < ` and its input.
    Cli(&'static str),
    /// A call that cannot be repeated.
    Once(&'static Call),
}

impl Call {
    /// In milliseconds.
    pub(super) async fn time(&self, forge: &Installation, values: &Values<'_>) -> Result<f64> {
        let began = Instant::now();
        let answer = Box::pin(self.answer(forge, values)).await?;
        let time = millis(began.elapsed());
        // A job that failed is an ordinary answer, but its time would mean nothing.
        let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
        ensure!(answer["status"] != "failed", "the job failed: {}", answer["error"]);
        Ok(time)
    }

    async fn answer(&self, forge: &Installation, values: &Values<'_>) -> Result<String> {
        let send = async |route: String, kind: &str, body: &str| {
            forge.send(&values.fill(&route), kind, values.fill(body)).await
        };
        Ok(match *self {
            Self::Tool(endpoint, tool, arguments) => {
                let arguments = serde_json::from_str(&values.fill(arguments))?;
                forge.client(endpoint).call(tool, arguments).await?.to_string()
            }
            Self::Get(path) => send(format!("GET {path}"), JSON, "").await?.text().await?,
            Self::Open(path) => {
                send(format!("GET {path}"), JSON, "").await.map(|_| String::new())?
            }
            Self::Json(route, body) => send(route.to_owned(), JSON, body).await?.text().await?,
            Self::Form(path, form) => {
                send(format!("POST {path}"), FORM, form).await?.text().await?
            }
            Self::Socket(request) => last_message(forge, values.fill(request)).await?,
            Self::Cli(line) => output(forge, values, line).await?,
            Self::Once(call) => Box::pin(call.answer(forge, values)).await?,
        })
    }
}

async fn last_message(forge: &Installation, request: String) -> Result<String> {
    let url = format!("ws://{}/ws/agent", forge.orchestrator.address());
    let (mut socket, _) = connect_async(url).await?;
    socket.send(Message::text(request)).await?;
    let mut last = String::new();
    while let Some(message) = socket.try_next().await? {
        match message {
            Message::Text(text) => last = text.as_str().to_owned(),
            Message::Close(_) => break,
            _ => {}
        }
    }
    ensure!(serde_json::from_str::<Value>(&last)?["type"] != "error", "{last}");
    Ok(last)
}

async fn output(forge: &Installation, values: &Values<'_>, line: &str) -> Result<String> {
    let (arguments, input) = line.split_once(" < ").unwrap_or((line, ""));
    let mut stdin = tempfile::tempfile()?;
    stdin.write_all(values.fill(input).as_bytes())?;
    stdin.rewind()?;
    let mut command =
        Command::new(current_exe()?.with_file_name(ServiceName::Orchestrator.as_str()));
    command.args(arguments.split(' ').map(|argument| values.fill(argument))).stdin(stdin);
    command.env_clear().envs(forge.variables.clone()).kill_on_drop(true);
    let output = command.output().await?;
    ensure!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    Ok(String::from_utf8(output.stdout)?)
}

impl fmt::Display for Call {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let words = match *self {
            Self::Tool(_, name, body) | Self::Json(name, body) => [name, body, ""],
            Self::Get(path) | Self::Open(path) => ["GET", path, ""],
            Self::Form(path, fields) => ["POST", path, fields],
            Self::Socket(request) => ["WS", "/ws/agent", request],
            Self::Cli(line) => ["orchestrator", line, ""],
            Self::Once(call) => return fmt::Display::fmt(call, formatter),
        };
        formatter.write_str(words.join(" ").trim_end())
    }
}

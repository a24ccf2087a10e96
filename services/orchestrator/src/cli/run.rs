//! `run`: gives a task to an agent, and follows it to its end.

use std::io::{IsTerminal, stdin};
use std::process::ExitCode;

use agent_tools::MAX_REQUEST_BYTES;
use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde_json::{Value, json};
use service_kit::CancellationToken;
use supervisor::Terms;
use tokio::io::AsyncReadExt;

use super::follow::follow;
use super::{Client, ClientSettings, INTERRUPTED, ProjectLabels, cell};

#[derive(Debug, clap::Args)]
pub struct Run {
    /// An agent's id or name, or group/handle
    bot: String,
    /// The task; without it, or with -, it is read from standard input
    task: Option<String>,
    /// Print the job's id at once, and leave it running
    #[arg(long)]
    no_wait: bool,
    #[command(flatten)]
    details: Details,
    #[command(flatten)]
    overrides: Overrides,
    #[command(flatten)]
    terms: Terms,
    #[command(flatten)]
    client: ClientSettings,
}

#[derive(Debug, clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Details {
    /// A short label for the job
    #[arg(long = "title", value_name = "TITLE")]
    convo_name: Option<String>,
    #[command(flatten)]
    #[serde(flatten)]
    labels: ProjectLabels,
    /// A link or path to what the job works on
    #[arg(long)]
    work_product: Option<String>,
    /// Go on in the conversation of a job that has ended
    #[arg(long = "conversation")]
    conversation_id: Option<String>,
    /// Repeating the command with the same key follows the same job
    #[arg(long)]
    idempotency_key: Option<String>,
}

#[derive(Debug, clap::Args, Serialize)]
#[command(next_help_heading = "Overrides, for built-in bots")]
#[serde(rename_all = "camelCase")]
struct Overrides {
    /// Another model, such as openai:gpt-5-mini
    #[arg(long = "model", value_name = "MODEL")]
    model_override: Option<String>,
    /// Text to add to the bot's system prompt
    #[arg(long, value_name = "TEXT")]
    system_prompt_append: Option<String>,
    /// From 0 to 2
    #[arg(long)]
    temperature: Option<f64>,
    /// none, minimal, low, medium, high or xhigh
    #[arg(long)]
    reasoning_effort: Option<String>,
    /// The most model calls that the job may make
    #[arg(long)]
    max_steps: Option<u32>,
}

impl Run {
    pub(super) async fn run(self, stop: &CancellationToken) -> Result<ExitCode> {
        let client = Client::new(self.client.clone())?;
        let Some(job) = stop.run_until_cancelled(self.start(&client)).await.transpose()? else {
            return Ok(INTERRUPTED.into());
        };
        let id = cell(&job["jobId"]);
        if self.no_wait {
            client.show(&job, |_| id);
            return Ok(ExitCode::SUCCESS);
        }
        follow(&client, &id, stop).await
    }

    async fn start(&self, client: &Client) -> Result<Value> {
        #[derive(Serialize)]
        struct Order<'a> {
            #[serde(flatten)]
            head: Value,
            #[serde(flatten)]
            details: &'a Details,
            #[serde(flatten)]
            terms: &'a Terms,
        }
        let message = match self.task.as_deref() {
            None if stdin().is_terminal() => anyhow::bail!("give the task after the agent's name"),
            None | Some("-") => read_task().await?,
            Some(task) => task.to_owned(),
        };
        let head = json!({ "botId": self.bot, "message": message, "overrides": self.overrides });
        let order = Order { head, details: &self.details, terms: &self.terms };
        client.post(&["orchestrator", "run"], &order).await
    }
}

async fn read_task() -> Result<String> {
    let (mut input, mut task) = (tokio::io::stdin().take(MAX_REQUEST_BYTES as u64), Vec::new());
    input.read_to_end(&mut task).await.context("cannot read the task from standard input")?;
    ensure!(
        input.limit() > 0,
        "the task is too long. Put the material in a file, and say where it is"
    );
    let (task, _, is_malformed) = encoding_rs::UTF_8.decode(&task);
    ensure!(!is_malformed, "the task is not text in UTF-8. Save it in that encoding");
    Ok(task.into_owned())
}

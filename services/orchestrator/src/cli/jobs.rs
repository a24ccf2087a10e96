//! `jobs`: lists, shows and steers the jobs of a running orchestrator.

use std::process::ExitCode;

use anyhow::Result;
use serde::Serialize;
use serde_json::{Value, json};
use service_kit::CancellationToken;

use super::follow::follow;
use super::{
    Client, ClientSettings, cell, facts, interruptible, items, note, note_next_page, table, text,
};
use crate::retention::Age;

/// As clap exits.
const WRONG_FLAG: u8 = 2;
const COLUMNS: &[(&str, &str)] = &[
    ("JOB", "/jobId"),
    ("STATUS", "/status"),
    ("ACTIVITY", "/activity"),
    ("BOT", "/botId"),
    ("CREATED", "/createdAt"),
    ("TOKENS", "/totalTokens"),
    ("TITLE", "/title"),
];
const DETAILS: &[(&str, &str)] = &[
    ("Job", "/jobId"),
    ("Title", "/convoName"),
    ("Status", "/status"),
    ("Activity", "/activity"),
    ("Approval", "/approval/description"),
    ("Error", "/error"),
    ("Todo", "/todoId"),
    ("Bot", "/botId"),
    ("Owner", "/owner"),
    ("Project", "/project"),
    ("Phase", "/phase"),
    ("Parent", "/parentJobId"),
    ("Conversation", "/conversationId"),
    ("Created", "/createdAt"),
    ("Ended", "/completedAt"),
    ("Retries", "/retryCount"),
    ("Tokens", "/usage/totalTokens"),
];

#[derive(Debug, clap::Args)]
pub struct Jobs {
    #[command(subcommand)]
    command: Option<Command>,
    #[command(flatten)]
    filter: Filter,
    #[command(flatten)]
    client: ClientSettings,
}

#[derive(Debug, clap::Subcommand)]
enum Command {
    /// List jobs, newest first (the default)
    List(Filter),
    /// Show a job, by its id or a conversation id
    #[command(alias = "get")]
    Show {
        id: String,
        /// Also show the prompts, tool calls and answers
        #[arg(long)]
        messages: bool,
    },
    /// Follow a job to its end, with the output and exit code of `run`
    Watch { id: String },
    /// Abort a job and all below it
    Abort {
        id: String,
        /// Why, for the record
        #[arg(long)]
        reason: Option<String>,
    },
    /// Run a failed or aborted job again, and print the new job's id
    Retry { id: String },
    /// Send a running job's agent a message
    Message { id: String, text: String },
    /// Allow the tool call that a job waits on
    Approve { id: String },
    /// Refuse the tool call that a job waits on
    Reject { id: String },
    /// Remove ended jobs, except those that an open todo or a live tree needs
    Prune {
        /// How long ago they must have ended, such as 30d, 12h or 6mo
        #[arg(long, value_name = "AGE")]
        older_than: Age,
    },
}

#[derive(Debug, Default, PartialEq, clap::Args, Serialize)]
#[serde(rename_all = "camelCase")]
struct Filter {
    /// running, completed, failed or aborted
    #[arg(long)]
    status: Option<String>,
    /// Only this agent's jobs, by its id
    #[arg(long = "bot")]
    bot_id: Option<String>,
    /// Only this project's jobs
    #[arg(long)]
    project: Option<String>,
    /// Only this user's jobs, or the operator's
    #[arg(long)]
    owner: Option<String>,
    /// Only this job's children
    #[arg(long = "parent")]
    parent_job_id: Option<String>,
    /// From 1 to 500 [default: 50]
    #[arg(long)]
    limit: Option<u32>,
    /// Where the previous page ended
    #[arg(long)]
    cursor: Option<String>,
}

impl Jobs {
    pub(super) async fn run(self, stop: &CancellationToken) -> Result<ExitCode> {
        // Or `jobs --project Atlas prune` would remove the jobs of every project.
        if self.command.is_some() && self.filter != Filter::default() {
            note("error: a filter applies only to a list. Leave it out, or put it after `list`");
            return Ok(WRONG_FLAG.into());
        }
        let client = Client::new(self.client)?;
        let command = self.command.unwrap_or(Command::List(self.filter));
        let ask = async {
            let post =
                async |id: &str, action, body| client.post(&["jobs", id, action], &body).await;
            match &command {
                Command::List(filter) => list(&client, filter).await?,
                Command::Show { id, messages } => {
                    let query = json!({ "includeMessages": messages, "includePartial": true });
                    client.show(&client.get(&["jobs", id], &query).await?, details);
                }
                // Looked up first, so that a wrong id is not taken for an outage.
                Command::Watch { id } => drop(client.get(&["jobs", id], &json!({})).await?),
                Command::Abort { id, reason } => {
                    client.show(&post(id, "abort", json!({ "reason": reason })).await?, standing);
                }
                Command::Retry { id } => {
                    client.show(&post(id, "retry", json!({})).await?, |job| cell(&job["jobId"]));
                }
                Command::Message { id, text } => {
                    client.show(&post(id, "message", json!({ "message": text })).await?, delivery);
                }
                Command::Approve { id } => {
                    let answered = post(id, "message", json!({ "approval": "approve" })).await?;
                    client.show(&answered, |answer| verdict("Approved", answer));
                }
                Command::Reject { id } => {
                    let answered = post(id, "message", json!({ "approval": "reject" })).await?;
                    client.show(&answered, |answer| verdict("Rejected", answer));
                }
                Command::Prune { older_than } => prune(&client, older_than).await?,
            }
            Ok(())
        };
        let code = interruptible(stop, Box::pin(ask)).await?;
        match &command {
            Command::Watch { id } => follow(&client, id, stop).await,
            _ => Ok(code),
        }
    }
}

async fn list(client: &Client, filter: &Filter) -> Result<()> {
    let page = client.get(&["jobs"], filter).await?;
    client.show(&page, |page| table(&page["jobs"], COLUMNS));
    note_next_page(&page);
    Ok(())
}

async fn prune(client: &Client, age: &Age) -> Result<()> {
    let (mut pruned, mut cursor) = (0, Value::Null);
    loop {
        let body = json!({ "olderThan": age, "cursor": cursor });
        let mut answer = client.post(&["jobs", "prune"], &body).await?;
        pruned += answer["pruned"].as_u64().unwrap_or_default();
        cursor = answer["nextCursor"].take();
        if cursor.is_null() {
            client.show(&json!({ "pruned": pruned }), |_| format!("Removed {pruned} job(s)."));
            return Ok(());
        }
        note(&format!("{pruned} so far"));
    }
}

fn standing(job: &Value) -> String {
    let state = if job["status"] == "running" { &job["activity"] } else { &job["status"] };
    format!("{} is {}.", cell(&job["jobId"]), cell(state))
}

fn delivery(answer: &Value) -> String {
    let when = if answer["delivery"] == "steered" { "in this turn" } else { "when its turn ends" };
    format!("The agent gets the message {when}.")
}

fn verdict(word: &str, answer: &Value) -> String {
    let is_pending = answer["delivery"] == "pending";
    format!(
        "{word}.{}",
        if is_pending { " The run has yet to take it; Forge keeps trying." } else { "" }
    )
}

fn details(job: &Value) -> String {
    let mut parts = vec![facts(job, DETAILS)];

    let interventions = [("RULE", "/rule"), ("SEEN", "/seen"), ("ACTION", "/action")];
    let children = [("CHILD", "/jobId"), ("STATUS", "/status"), ("BOT", "/botId")];
    for (list, columns) in [(&job["interventions"], interventions), (&job["children"], children)] {
        if list.get(0).is_some() {
            parts.push(table(list, &columns));
        }
    }
    for message in items(&job["messages"]) {
        let speaker = cell(message.get("tool").unwrap_or(&message["role"]));
        parts.push(format!("[{speaker}] {}", text(&message["text"])));
    }
    if job["messages"].is_null() {
        let answers = [&job["result"], &job["partialResult"]].map(text);
        parts.extend(answers.into_iter().find(|answer| !answer.is_empty()));
    }
    parts.join("\n\n")
}

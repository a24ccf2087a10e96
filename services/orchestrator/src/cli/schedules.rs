//! `schedules`: lists, shows, pauses and runs the schedules of a running orchestrator.

use anyhow::Result;
use serde_json::{Value, json};

use super::{Client, ClientSettings, cell, items, table};

#[derive(Debug, clap::Args)]
pub struct Schedules {
    #[command(subcommand)]
    action: Option<Action>,
    #[command(flatten)]
    client: ClientSettings,
}

#[derive(Debug, clap::Subcommand)]
enum Action {
    /// List schedules, and the files that are broken (the default)
    List,
    /// Show a schedule and its latest slots
    Show {
        name: String,
        /// How many slots to show [default: 20]
        #[arg(long)]
        limit: Option<u32>,
    },
    /// Skip a schedule's slots until it is resumed
    Pause { name: String },
    /// End a pause
    Resume { name: String },
    /// Run a schedule now, even if it is paused
    Run { name: String },
}

impl Schedules {
    pub(super) async fn run(self) -> Result<()> {
        let (client, nothing) = (Client::new(self.client)?, json!({}));
        let act = async |name: &str, verb| client.post(&["schedules", name, verb], &nothing).await;
        match self.action.unwrap_or(Action::List) {
            Action::List => client.show(&client.get(&["schedules"], &nothing).await?, list),
            Action::Show { name, limit } => {
                let query = json!({ "limit": limit });
                client.show(&client.get(&["schedules", &name], &query).await?, details);
            }
            Action::Pause { name } => client.show(&act(&name, "pause").await?, standing),
            Action::Resume { name } => client.show(&act(&name, "resume").await?, standing),
            Action::Run { name } => client.show(&act(&name, "run").await?, outcome),
        }
        Ok(())
    }
}

fn list(answer: &Value) -> String {
    let schedules = &answer["schedules"];
    let columns = [
        ("NAME", "/name"),
        ("CRON", "/cron"),
        ("ZONE", "/timezone"),
        ("BOT", "/bot"),
        ("STATUS", "/status"),
        ("NEXT RUN", "/nextRunAt"),
        ("LAST RUN", "/lastRun/dueAt"),
        ("OUTCOME", "/lastRun/status"),
    ];
    let table = match items(schedules).next() {
        Some(_) => table(schedules, &columns),
        None => format!(
            "No schedules. They are files in {} of FORGE_REPO.",
            forge_repo::SCHEDULES_FOLDER
        ),
    };
    let broken = items(&answer["broken"]).map(|file| {
        let line = file["line"].as_u64().map(|line| format!(":{line}")).unwrap_or_default();
        format!("Broken: {}{line}: {}", cell(&file["path"]), cell(&file["cause"]))
    });
    let notes = items(schedules).filter_map(trouble).chain(broken);
    std::iter::once(table).chain(notes).collect::<Vec<_>>().join("\n")
}

fn details(schedule: &Value) -> String {
    let [path, bot, cron, zone] = ["path", "bot", "cron", "timezone"].map(|it| cell(&schedule[it]));
    let mut lines = vec![standing(schedule), format!("{path} runs {bot} at {cron} ({zone}).")];
    lines.extend(trouble(schedule));
    if items(&schedule["slots"]).next().is_some() {
        let columns = [
            ("DUE", "/dueAt"),
            ("SLOTS", "/count"),
            ("ORIGIN", "/origin"),
            ("STATUS", "/status"),
            ("JOB", "/jobId"),
            ("REASON", "/reason"),
        ];
        lines.push(format!("\n{}", table(&schedule["slots"], &columns)));
    }
    lines.join("\n")
}

fn standing(schedule: &Value) -> String {
    let [name, status, next] = ["name", "status", "nextRunAt"].map(|it| cell(&schedule[it]));
    match status.as_str() {
        "active" => format!("{name} is active. Its next run is at {next}."),
        "paused" if schedule["pausedBy"] == "failures" => {
            format!("{name} is paused, since its jobs kept failing.")
        }
        "disabled" => format!("{name} is disabled in its file."),
        _ => format!("{name} is {status}."),
    }
}

fn trouble(schedule: &Value) -> Option<String> {
    let (name, trouble) = (&schedule["name"], &schedule["trouble"]);
    trouble.is_string().then(|| format!("{} cannot start: {}", cell(name), cell(trouble)))
}

fn outcome(slot: &Value) -> String {
    match (&slot["jobId"], &slot["reason"]) {
        (Value::Null, Value::Null) => "Queued behind the run that is going.".into(),
        (Value::Null, reason) => format!("It will start as soon as it can. {}", cell(reason)),
        (job, _) => format!("Started {}.", cell(job)),
    }
}

//! What every contender is measured on.

use std::env::current_exe;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tempfile::TempDir;
use test_kit::librechat::{Options, Run, ScriptedLibreChat};
use test_kit::{Postgres, Service, ServiceCommand, cpu_time};
use tokio::time::{MissedTickBehavior, interval, sleep};

use crate::ServiceName;

pub(super) const REQUIRED_TOOL: &str = "save";
const SHORT_JOB: Duration = Duration::from_millis(20);
const SHORT_JOB_DELTAS: u32 = 50;

pub(super) struct Rig {
    pub(super) postgres: Postgres,
    pub(super) chat: ScriptedLibreChat,
    /// The agent that takes 20 ms over 50 deltas and one tool.
    pub(super) short_agent: String,
    /// The agent that streams for ever, with as many milliseconds between deltas as its task says.
    pub(super) endless_agent: String,
    deltas_streamed: Arc<AtomicU64>,
    _data: TempDir,
}

impl Rig {
    pub(super) async fn start() -> Result<Self> {
        // Beside the program, since the temporary folder may be in memory, where a commit is free.
        let data = TempDir::new_in(current_exe()?.with_file_name(""))?;
        let postgres = Postgres::persistent(data.path()).await?;
        let chat =
            ScriptedLibreChat::start_with(Options { keep_history: false, ..Options::default() })
                .await?;

        let short_agent = chat.agent("Short", async |run: Run| {
            let say = |deltas: std::ops::Range<u32>| {
                deltas.for_each(|delta| run.say(format!("word{delta} ")))
            };
            sleep(SHORT_JOB / 2).await;
            say(0..SHORT_JOB_DELTAS / 2);
            run.use_tool(
                &format!("{REQUIRED_TOOL}_mcp_files"),
                json!({ "path": "report.md" }),
                "saved",
            );
            sleep(SHORT_JOB / 2).await;
            say(SHORT_JOB_DELTAS / 2..SHORT_JOB_DELTAS);
            run.usage(500, SHORT_JOB_DELTAS.into());
        });

        let deltas_streamed = Arc::new(AtomicU64::new(0));
        let streamed = Arc::clone(&deltas_streamed);
        let endless_agent = chat.agent("Endless", move |run: Run| {
            let streamed = Arc::clone(&streamed);
            async move {
                let mut beat = interval(Duration::from_millis(run.prompt().parse().unwrap_or(100)));
                beat.set_missed_tick_behavior(MissedTickBehavior::Skip);
                loop {
                    beat.tick().await;
                    run.say(format!("word{} ", streamed.fetch_add(1, Ordering::Relaxed)));
                }
            }
        });
        Ok(Self { postgres, chat, short_agent, endless_agent, deltas_streamed, _data: data })
    }

    /// One of Forge's own programs, on `database`, with LibreChat's limits lifted.
    pub(super) fn forge(&self, service: ServiceName, database: &str) -> Result<ServiceCommand> {
        let command = Service::command(current_exe()?.with_file_name(service.as_str()));
        let unlimited =
            ["LIBRECHAT_MAX_CONCURRENT", "LIBRECHAT_STARTS_PER_MINUTE"].map(|name| (name, "0"));
        // The day's budget is still checked, but no benchmark reaches it.
        let command = command.envs(unlimited).env("FORGE_MAX_DAILY_TOKENS", "1000000000000");
        Ok(self.connect(command, database))
    }

    pub(super) fn connect(&self, command: ServiceCommand, database: &str) -> ServiceCommand {
        command
            .envs(self.chat.env())
            .env("FORGE_DB_URL", self.postgres.url_via(database, self.postgres.address()))
    }

    /// The CPU time so far of these services and of Postgres.
    pub(super) fn cpu_time(&self, services: &[&Service]) -> Result<Duration> {
        let postgres = cpu_time(self.postgres.pid().context("Postgres has stopped")?);
        services.iter().map(|service| service.cpu_time()).chain([postgres]).sum()
    }

    pub(super) fn deltas_streamed(&self) -> u64 {
        self.deltas_streamed.load(Ordering::Relaxed)
    }
}

//! `doctor`: checks an installation with the service's own settings, and names each fault's cure.
//!
//! It migrates nothing, writes nothing to the repo and delivers nothing. Only `--spawn` makes a job.

mod database;
mod destinations;
mod librechat_yaml;
mod models;
mod repo;
mod report;
mod runtimes;
mod spawn;

use std::path::PathBuf;

use anyhow::{Result, ensure};
use bot_engine::{Bots, Models};
use url::Url;

use self::report::Report;
use crate::Settings;
use crate::cli::print;

#[derive(Debug, clap::Args)]
pub struct Doctor {
    /// Also check Forge's entries in this librechat.yaml
    #[arg(long, value_name = "FILE")]
    librechat_yaml: Option<PathBuf>,

    /// Also have the running orchestrator give this agent a small task, and wait for the answer
    #[arg(long, value_name = "AGENT")]
    spawn: Option<String>,

    /// That orchestrator's address [default: this machine, at PORT]
    #[arg(long, env = "FORGE_URL", hide_env_values = true, value_parser = http_kit::http_url)]
    url: Option<Url>,

    #[command(flatten)]
    settings: Settings,
}

impl Doctor {
    pub(crate) async fn run(self) -> Result<()> {
        let (settings, report) = (&self.settings, &mut Report::default());
        let Settings { supervision, listen, .. } = settings;

        let store = Box::pin(database::check(report, supervision)).await;
        let remote_agents = Box::pin(runtimes::check(report, supervision, store.as_ref())).await;
        if let Some(path) = &self.librechat_yaml {
            librechat_yaml::check(report, path, listen.api_key.as_ref()).await;
        }

        let models = Models::new(&settings.models)?;
        let repo = Box::pin(repo::open(report, &settings.repo)).await;
        let bots = Bots::read(repo.as_ref().map(|repo| repo.snapshot()).as_deref(), &models);
        let has_model = settings.models.is_configured();
        let roster = runtimes::Roster { bots: &bots, has_model, remote_agents };
        if let Some(repo) = &repo {
            repo::check(report, repo, &roster, settings.outbox.todo_file.is_some()).await;
        }
        runtimes::check_access(report, supervision, &roster);
        if has_model {
            Box::pin(models::check(report, &models, &bots)).await;
        }
        Box::pin(destinations::check(report, settings, repo.as_ref(), store.as_ref())).await;
        if let Some(repo) = repo {
            repo.close().await;
        }

        if let Some(agent) = &self.spawn {
            Box::pin(spawn::check(report, agent, self.url.clone(), listen)).await;
        }
        let faults = report.faults();
        ensure!(faults == 0, "found {faults} fault{}", if faults == 1 { "" } else { "s" });
        print("No fault found.");
        Ok(())
    }
}

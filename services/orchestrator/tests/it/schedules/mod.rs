//! Schedules, from files in a folder to jobs on a scripted LibreChat.

mod conditions;
mod control;
mod outages;

use std::fs;
use std::ops::{Deref, DerefMut};

use forge_repo::SCHEDULES_FOLDER;
use jobs_store::{Job, JobFilter, ResultPage, Store, Todo, TodoFilter, TodoKind};
use serde_json::Value;
use tempfile::TempDir;
use test_kit::{Postgres, ServiceCommand, eventually};

use crate::harness::Forge;

pub(crate) const EACH_SECOND: &str = "cron: * * * * * *";
/// A slot that no test lives to see.
pub(crate) const SELDOM: &str = "cron: 0 0 29 2 *";

/// An orchestrator with a repo, and an agent called Writer that always finishes.
pub(crate) struct Rig {
    forge: Forge,
    repo: TempDir,
    pub store: Store,
}

impl Rig {
    pub(crate) async fn start() -> Self {
        Self::start_with(|command| command).await
    }

    pub(crate) async fn start_with(
        configure: impl FnOnce(ServiceCommand) -> ServiceCommand,
    ) -> Self {
        Self::on(&Postgres::shared().await.database().await, configure).await
    }

    async fn on(database: &str, configure: impl FnOnce(ServiceCommand) -> ServiceCommand) -> Self {
        let repo = TempDir::new().unwrap();
        let forge = Forge::start_with(|command| {
            configure(command.env("FORGE_REPO", repo.path()).env("FORGE_DB_URL", database))
        })
        .await;
        forge.chat.agent("Writer", async |run| run.say("Done."));
        Self { forge, repo, store: Store::new(database).unwrap() }
    }

    /// Saves a file in one step, so that nobody reads half of it.
    fn write(&self, path: &str, text: &str) {
        let (draft, path) = (self.repo.path().join(".draft"), self.repo.path().join(path));
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&draft, text).unwrap();
        fs::rename(draft, path).unwrap();
    }

    pub(crate) fn schedule(&self, name: &str, bot: &str, fields: &str) {
        let text = format!("---\nbot: {bot}\n{fields}\n---\nDo {name}.\n");
        self.write(&format!("{SCHEDULES_FOLDER}/{name}.md"), &text);
    }

    /// Waits until the schedule, with all of its history, is as `wanted`.
    pub(crate) async fn until(
        &self,
        name: &str,
        what: &str,
        wanted: impl Fn(&Value) -> bool,
    ) -> Value {
        eventually(&format!("{name}: {what}"), async || {
            let shown = self.get(&format!("/schedules/{name}?limit=1000")).await;
            (shown.status == 200 && wanted(&shown.body)).then_some(shown.body)
        })
        .await
    }

    pub(crate) async fn jobs(&self) -> Vec<Job> {
        let mut jobs = Vec::new();
        for listed in self.store.jobs(&JobFilter::default(), 10_000).await.unwrap() {
            jobs.extend(self.store.job(&listed.id, ResultPage::NONE).await.unwrap());
        }
        jobs
    }

    /// Waits until exactly `open` of the notices are open, and gives all that were ever raised.
    async fn notices(&self, open: usize) -> Vec<Todo> {
        let filter = TodoFilter { kind: Some(TodoKind::Notice), ..TodoFilter::default() };
        eventually(&format!("{open} open notices"), async || {
            let mut todos = self.store.todos(&filter, 100).await.unwrap();
            todos.retain(|todo| todo.title.contains("Schedule"));
            (todos.iter().filter(|todo| todo.closed_at.is_none()).count() == open).then_some(todos)
        })
        .await
    }
}

impl Deref for Rig {
    type Target = Forge;

    fn deref(&self) -> &Forge {
        &self.forge
    }
}

impl DerefMut for Rig {
    fn deref_mut(&mut self) -> &mut Forge {
        &mut self.forge
    }
}

/// A schedule's entries that have this status, newest first.
pub(crate) fn slots<'a>(schedule: &'a Value, status: &str) -> Vec<&'a Value> {
    schedule["slots"].as_array().unwrap().iter().filter(|slot| slot["status"] == status).collect()
}

/// How many slots were skipped for a reason that has these words in it.
fn skipped(schedule: &Value, words: &str) -> u64 {
    let skips = slots(schedule, "skipped").into_iter();
    let matching = skips.filter(|slot| slot["reason"].as_str().unwrap().contains(words));
    matching.map(|slot| slot["count"].as_u64().unwrap()).sum()
}

fn second_of(time: &Value) -> i64 {
    time.as_str().unwrap().parse::<jiff::Timestamp>().unwrap().as_second()
}

//! Follows the files as they change, and tells a person of those that are broken.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use forge_repo::{Repo, Warning};
use jiff::Timestamp;
use jobs_store::NewTodo;
use supervisor::log_failure;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::agenda::notice_prefix;
use super::folder::name_of;
use super::{Entry, Loaded, ScheduleFiles, Schedules};

const BROKEN_FILE: &str = "schedule-file:";
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// Todos are raised and closed only on a snapshot that has just been taken, so a replica that is
/// behind never undoes what a newer one has done.
pub(super) async fn run(schedules: Schedules, repo: Repo) {
    let mut known: BTreeSet<_> = schedules.loaded().entries.keys().cloned().collect();
    let mut changes = repo.changes();
    // The database may have kept this loop waiting.
    repo.sync().await;
    loop {
        let is_fresh = changes.borrow_and_update().stale().is_none();
        schedules.load(&repo).await;
        let has_failed = is_fresh
            && log_failure("report on schedule files", schedules.report(&mut known).await)
                .is_none();
        if !has_failed {
            let Ok(()) = changes.changed().await else { return };
        } else if timeout(RETRY_DELAY, changes.changed()).await.is_err() {
            repo.sync().await;
        }
    }
}

impl Schedules {
    pub(super) async fn load(&self, repo: &Repo) {
        let mut source = self.source.lock().await;
        let snapshot = repo.snapshot();
        let newest = Arc::downgrade(&snapshot);
        if !source.ptr_eq(&newest)
            && let Ok(files) = spawn_blocking(move || ScheduleFiles::read(&snapshot)).await
        {
            self.loaded.send_replace(Arc::new(self.loaded().replaced_by(files)));
            *source = newest;
        }
    }

    /// Raises a todo for each broken file, and closes those of the `known` schedules that are gone.
    async fn report(&self, known: &mut BTreeSet<String>) -> jobs_store::Result<()> {
        let (store, loaded) = (self.supervisor.store(), self.loaded());
        let notices: Vec<_> = loaded.problems.iter().map(notice).collect();
        store.set_notices(BROKEN_FILE, &notices).await?;
        for gone in known.iter().filter(|key| !loaded.entries.contains_key(*key)) {
            store.set_notices(&notice_prefix(gone), &[]).await?;
        }
        *known = loaded.entries.keys().cloned().collect();
        Ok(())
    }
}

impl Loaded {
    fn replaced_by(&self, ScheduleFiles { schedules, problems }: ScheduleFiles) -> Self {
        for problem in problems.iter().filter(|problem| !self.problems.contains(problem)) {
            tracing::warn!(%problem, "a schedule's file is broken");
        }
        let entries = schedules.into_iter().map(|schedule| {
            let key = schedule.key.clone();
            let known_since = match self.entries.get(&key) {
                Some(old) if old.schedule == schedule => return (key, Arc::clone(old)),
                Some(old) if old.schedule.timetable == schedule.timetable => old.known_since,
                _ => Timestamp::now(),
            };
            (key, Arc::new(Entry { schedule, known_since, pace: Arc::default() }))
        });
        Self { entries: entries.collect(), problems }
    }
}

fn notice(problem: &Warning) -> NewTodo {
    let title = format!("🚫 Schedule file is broken: {}", name_of(&problem.path));
    NewTodo::notice(format!("{BROKEN_FILE}{}", problem.path), title, problem.to_string())
}

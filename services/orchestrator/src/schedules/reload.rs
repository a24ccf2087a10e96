//! Follows the files as they change, and tells a person of those that are broken.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use forge_repo::{Repo, Snapshot, Warning};
use jiff::Timestamp;
use jobs_store::NewTodo;
use tokio::sync::watch;
use tokio::task::spawn_blocking;
use tokio::time::timeout;

use super::agenda::notice_prefix;
use super::folder::name_of;
use super::{Entry, Loaded, ScheduleFiles, Schedules, log_failure};

const BROKEN_FILE: &str = "schedule-file:";
const RETRY_DELAY: Duration = Duration::from_secs(5);

/// Todos are raised and closed only on a snapshot that has just been taken, so a replica that is
/// behind never undoes what a newer one has done.
pub(super) async fn run(
    schedules: Schedules,
    repo: Repo,
    mut changes: watch::Receiver<Arc<Snapshot>>,
) {
    let mut known: BTreeSet<_> = schedules.loaded().entries.keys().cloned().collect();
    // The database may have kept this loop waiting.
    repo.sync().await;
    loop {
        let snapshot = changes.borrow_and_update().clone();
        let is_fresh = snapshot.stale().is_none();
        schedules.load(snapshot).await;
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
    pub(super) async fn load(&self, snapshot: Arc<Snapshot>) {
        let read_from = Arc::downgrade(&snapshot);
        if self.loaded().source.ptr_eq(&read_from) {
            return;
        }
        let Ok(files) = spawn_blocking(move || ScheduleFiles::read(&snapshot)).await else {
            return;
        };
        self.loaded.send_if_modified(|loaded| {
            // Of two readers that race, the one with the newer snapshot wins.
            let is_newest = |repo: &Repo| Arc::downgrade(&repo.snapshot()).ptr_eq(&read_from);
            let is_first = loaded.entries.is_empty();
            let is_wanted = is_first || self.repo.as_ref().is_some_and(is_newest);
            if is_wanted {
                *loaded = Arc::new(Loaded { source: read_from, ..loaded.replaced_by(files) });
            }
            is_wanted
        });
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
        Self { entries: entries.collect(), problems, ..Self::default() }
    }
}

fn notice(problem: &Warning) -> NewTodo {
    let title = format!("🚫 Schedule file is broken: {}", name_of(&problem.path));
    NewTodo::notice(format!("{BROKEN_FILE}{}", problem.path), title, problem.to_string())
}

//! Schedules: files in the repo that start a job at each slot of a cron expression.
//!
//! Every replica runs the same clock, and none leads. For each slot it decides (`agenda`), records
//! the decision unless another replica has got in first, and only then spawns (`tend`). The
//! spawn's idempotency key names the slot, so any replica may repeat it after a kill.

mod agenda;
mod clock;
mod file;
mod folder;
mod reload;
mod tend;
mod timetable;
mod view;

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::{Arc, Weak};
use std::time::Duration;

use forge_repo::{Repo, Snapshot, Warning, fold};
use jiff::{SignedDuration, Timestamp};
use jobs_store::{Slot, SlotState};
use parking_lot::Mutex;
use supervisor::{Caller, Error, Result, Supervisor};
use tokio::sync::watch;

use self::agenda::{age, slot_at};
pub(crate) use self::file::{CatchUp, Condition, Overlap, Schedule};
pub(crate) use self::folder::ScheduleFiles;
pub(crate) use self::timetable::Timetable;
pub(crate) use self::view::{BrokenFile, ScheduleList, ScheduleStatus, ScheduleView, SlotView};

/// How many entries of its history each schedule has in a list.
const LISTED_SLOTS: u32 = 5;
/// How far another clock may be ahead of this one.
const MAX_EARLINESS: Duration = Duration::from_secs(60);

/// Whether the agent with this id has tools that write to the repo.
pub(crate) type WritesToRepo = Arc<dyn Fn(&str) -> bool + Send + Sync>;

/// Cheap to clone. Whatever takes a [`Caller`] is for operators.
#[derive(Clone)]
pub(crate) struct Schedules {
    supervisor: Supervisor,
    repo: Option<Repo>,
    writes_to_repo: WritesToRepo,
    loaded: watch::Sender<Arc<Loaded>>,
    /// The snapshot that was loaded. It is locked during a load, so that an older one never wins.
    source: Arc<tokio::sync::Mutex<Weak<Snapshot>>>,
    /// What to add to this machine's time to get the database's, where the two differ much.
    skew: Arc<Mutex<SignedDuration>>,
}

/// The files as this replica last read them.
#[derive(Default)]
struct Loaded {
    entries: BTreeMap<String, Arc<Entry>>,
    problems: Vec<Warning>,
}

struct Entry {
    schedule: Schedule,
    /// When this replica first read the schedule's present timetable, by this machine's clock.
    known_since: Timestamp,
    /// Locked while the clock tends the schedule.
    pace: Arc<tokio::sync::Mutex<clock::Pace>>,
}

impl Schedules {
    /// Reads the files, and runs them until the supervisor stops.
    pub(crate) async fn start(
        supervisor: Supervisor,
        repo: Option<Repo>,
        writes: WritesToRepo,
    ) -> Self {
        let (loaded, source, skew) = Default::default();
        let schedules = Self { supervisor, repo, writes_to_repo: writes, loaded, source, skew };
        if let Some(repo) = schedules.repo.clone() {
            schedules.load(&repo).await;
            schedules.supervisor.spawn_loop(reload::run(schedules.clone(), repo));
            schedules.supervisor.spawn_loop(clock::run(schedules.clone()));
        }
        schedules
    }

    pub(crate) fn count(&self) -> usize {
        self.loaded().entries.len()
    }

    /// The schedules at these `places` in the order of names, and every broken file.
    pub(crate) async fn list(&self, caller: &Caller, places: Range<usize>) -> Result<ScheduleList> {
        caller.require_operator("see schedules")?;
        let loaded = self.loaded();
        let entries = loaded.entries.iter().take(places.end).skip(places.start);
        let keys: Vec<_> = entries.clone().map(|(key, _)| key.as_str()).collect();
        let records = self.supervisor.store().schedules(&keys, LISTED_SLOTS, None).await?;
        let mut records: HashMap<_, _> =
            records.into_iter().map(|record| (record.key.clone(), record)).collect();
        let now = self.now();
        let schedules = entries.map(|(key, entry)| {
            ScheduleView::new(&entry.schedule, records.remove(key), LISTED_SLOTS, now)
        });
        let broken = loaded.problems.iter().map(BrokenFile::from).collect();
        Ok(ScheduleList { schedules: schedules.collect(), broken })
    }

    /// One schedule with its task, and the latest `slots` entries of its history.
    pub(crate) async fn show(
        &self,
        caller: &Caller,
        name: &str,
        slots: u32,
    ) -> Result<ScheduleView> {
        caller.require_operator("see schedules")?;
        let schedule = &self.find(name).await?.schedule;
        let record = self.supervisor.store().schedules(&[&schedule.key], slots, None).await?.pop();
        let view = ScheduleView::new(schedule, record, slots, self.now());
        Ok(ScheduleView { task: Some(schedule.task.clone()), ..view })
    }

    /// Its slots are skipped until it is resumed. A job that is running goes on.
    pub(crate) async fn pause(&self, caller: &Caller, name: &str) -> Result<ScheduleView> {
        caller.require_operator("pause a schedule")?;
        self.update(&*self.find(name).await?, None, |agenda| agenda.pause()).await?;
        self.show(caller, name, LISTED_SLOTS).await
    }

    pub(crate) async fn resume(&self, caller: &Caller, name: &str) -> Result<ScheduleView> {
        caller.require_operator("resume a schedule")?;
        self.update(&*self.find(name).await?, None, |agenda| agenda.resume()).await?;
        self.show(caller, name, LISTED_SLOTS).await
    }

    /// Adds a slot that heeds `overlap`, but neither a pause nor `when`. The slot has its job,
    /// unless it has to wait.
    pub(crate) async fn run_now(&self, caller: &Caller, name: &str) -> Result<SlotView> {
        caller.require_operator("run a schedule")?;
        let (entry, now) = (self.find(name).await?, self.now());
        let record = self.tend(&entry, Some(now), |agenda| agenda.run_now(now)).await?;
        let name = &entry.schedule.name;
        match slot_at(&record, now, true) {
            Some(Slot {
                state: SlotState::Skipped | SlotState::Refused,
                reason: Some(why),
                ..
            }) => Err(Error::Conflict(format!("{name} did not run: {why}"))),
            Some(slot) => Ok(slot.into()),
            None => Err(Error::Unavailable(format!("The run of {name} was not kept. Try again."))),
        }
    }

    /// Another clock says that a slot has come. `None` if the schedule has no such slot, or if it
    /// is too old to run and is not on record.
    pub(crate) async fn trigger(&self, name: &str, slot: Timestamp) -> Result<Option<SlotView>> {
        let (entry, now) = (self.find(name).await?, self.now());
        if age(now, slot) > MAX_EARLINESS {
            return Err(Error::Unavailable(format!(
                "It is {now:.0} here, so {slot} is not due yet."
            )));
        }
        if !entry.schedule.timetable.has_slot(slot) {
            return Ok(None);
        }
        let is_recent = age(slot, now) <= entry.schedule.catch_up_within;
        let offer = |agenda: &mut agenda::Agenda<'_>| {
            if is_recent {
                agenda.offer(slot);
            }
        };
        let record = self.tend(&entry, Some(slot), offer).await?;
        Ok(slot_at(&record, slot, false).map(SlotView::from))
    }

    /// What `describe` makes of each schedule, in the order of their names.
    pub(crate) fn each<T>(&self, mut describe: impl FnMut(&Schedule) -> Option<T>) -> Vec<T> {
        self.loaded().entries.values().filter_map(|entry| describe(&entry.schedule)).collect()
    }

    /// Resolves each time that the files have been read anew.
    pub(crate) fn reloads(&self) -> impl futures::Stream<Item = ()> + Send + use<> {
        futures::stream::unfold(self.loaded.subscribe(), async |mut loaded| {
            loaded.changed().await.ok().map(|()| ((), loaded))
        })
    }

    async fn find(&self, name: &str) -> Result<Arc<Entry>> {
        let key = fold(name.trim());
        let Some(repo) = &self.repo else {
            return Err(Error::NotFound(
                "There are no schedules, since FORGE_REPO is not set.".into(),
            ));
        };
        // The file may have been written a moment ago.
        if !self.loaded().entries.contains_key(&key) {
            repo.sync().await;
            self.load(repo).await;
        }
        let loaded = self.loaded();
        loaded.entries.get(&key).cloned().ok_or_else(|| {
            let broken = loaded.problems.iter().find(|it| fold(folder::name_of(&it.path)) == key);
            let nearest = loaded.entries.values().map(|entry| &entry.schedule);
            let wanted = format!("{key:.100}");
            match (broken, nearest.min_by_key(|it| strsim::osa_distance(&it.key, &wanted))) {
                (Some(problem), _) => Error::Conflict(format!("The file is broken. {problem}")),
                (None, Some(nearest)) => Error::NotFound(format!(
                    "There is no schedule `{name:.100}`. The nearest is {}.",
                    nearest.name
                )),
                (None, None) => Error::NotFound(format!(
                    "There are no schedules. Add a file to {}.",
                    forge_repo::SCHEDULES_FOLDER
                )),
            }
        })
    }

    fn loaded(&self) -> Arc<Loaded> {
        Arc::clone(&self.loaded.borrow())
    }

    fn now(&self) -> Timestamp {
        self.corrected(Timestamp::now())
    }

    /// A time by this machine's clock, as the database would have it and can store it.
    fn corrected(&self, local: Timestamp) -> Timestamp {
        let micros = local.checked_add(*self.skew.lock()).unwrap_or(local).as_microsecond();
        Timestamp::from_microsecond(micros).unwrap_or(local)
    }
}

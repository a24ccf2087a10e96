//! Carries out what the agenda decides: records it, checks conditions, and spawns.

use std::collections::HashSet;

use forge_repo::{WriteError, fold};
use jiff::Timestamp;
use jobs_store::{Owner, ScheduleRecord, Slot, SlotOrigin, SlotState};
use serde_json::{Map, json};
use supervisor::{Caller, Error, Mode, Result, SpawnRequest, Spawned};

use super::agenda::{Agenda, Launch, age, notice_prefix};
use super::{Condition, Entry, Schedule, Schedules};

impl Schedules {
    /// Makes a change, and spawns the slots that are ready. One that is left `Starting` has met a
    /// passing obstacle. The answer holds the slot at `covering`.
    pub(super) async fn tend(
        &self,
        entry: &Entry,
        covering: Option<Timestamp>,
        change: impl Fn(&mut Agenda<'_>),
    ) -> Result<ScheduleRecord> {
        let mut record = self.update(entry, covering, change).await?;
        while let Some(slot) = record.slots.iter().find(|slot| slot.state == SlotState::Starting) {
            let (number, due_at) = (slot.number, slot.due_at.0);
            let launch = Box::pin(self.launch(&entry.schedule, slot)).await?;
            let launched = |agenda: &mut Agenda<'_>| agenda.launched(number, &launch);
            record = self.update(entry, covering.or(Some(due_at)), launched).await?;
            if matches!(launch, Launch::Postponed { .. }) {
                break;
            }
        }
        Ok(record)
    }

    /// Brings the stored schedule up to date, and makes `change` to it. Starts over whenever
    /// somebody else has written it meanwhile.
    pub(super) async fn update(
        &self,
        entry: &Entry,
        covering: Option<Timestamp>,
        change: impl Fn(&mut Agenda<'_>),
    ) -> Result<ScheduleRecord> {
        let (store, schedule) = (self.supervisor.store(), &entry.schedule);
        let covering = covering.map(jobs_store::Timestamp);
        loop {
            let stored = store.schedules(&[&schedule.key], 1, covering).await?.pop();
            let known_since = self.corrected(entry.known_since);
            let mut agenda = Agenda::new(schedule, stored, known_since, self.now());
            change(&mut agenda);
            while let Some((index, origin)) = agenda.next_in_line() {
                let obstacle = Box::pin(self.obstacle(schedule, origin)).await?;
                agenda.admit(index, obstacle.as_deref());
            }
            match agenda.finish() {
                (record, None) => return Ok(record),
                (record, Some((changes, notices))) => {
                    if store.save_schedule(&changes, notices.as_ref()).await? {
                        // If the file went during this pass, its notices may have been closed already.
                        if !self.loaded().entries.contains_key(&schedule.key) {
                            store.set_notices(&notice_prefix(&schedule.key), &[]).await?;
                        }
                        return Ok(record);
                    }
                }
            }
        }
    }

    /// Why a slot whose turn has come is not worth a job.
    async fn obstacle(&self, schedule: &Schedule, origin: SlotOrigin) -> Result<Option<String>> {
        let Some(repo) = &self.repo else { return Ok(None) };
        let store = self.supervisor.store();
        match schedule.when.filter(|_| origin != SlotOrigin::Manual) {
            Some(Condition::OpenTodos) if !store.has_open_agent_todo().await? => {
                return Ok(Some("no agent has a todo that is open and not blocked".into()));
            }
            Some(Condition::NewMemories) if store.owners_to_compact(1).await?.is_empty() => {
                return Ok(Some("nobody has new memories to compact".into()));
            }
            Some(Condition::ActiveProjects) => {
                let (snapshot, gates) = (repo.sync().await, store.open_gates().await?);
                let gated: HashSet<_> =
                    gates.iter().map(|it| (fold(&it.department), fold(&it.project))).collect();
                let mut unfinished = snapshot.projects().iter().filter(|project| !project.finished);
                if unfinished.all(|it| gated.contains(&(fold(&it.department), fold(&it.name)))) {
                    return Ok(Some("every project is finished, or waits at a human gate".into()));
                }
            }
            _ => {}
        }
        Ok(None)
    }

    async fn launch(&self, schedule: &Schedule, slot: &Slot) -> Result<Launch> {
        let by_hand = if slot.origin == SlotOrigin::Manual { "manual " } else { "" };
        let key = format!("schedule {by_hand}{} {}", slot.due_at, schedule.key);
        let metadata = [("schedule", json!(schedule.name)), ("scheduledAt", json!(slot.due_at))];
        let request = SpawnRequest {
            agent: schedule.bot.clone(),
            task: schedule.task.clone(),
            mode: Mode::Background,
            terms: schedule.terms.clone(),
            labels: schedule.labels.clone(),
            idempotency_key: Some(key.clone()),
            metadata: Map::from_iter(metadata.map(|(name, value)| (name.to_owned(), value))),
            ..SpawnRequest::default()
        };
        let postponed = |reason| Launch::Postponed { reason, patience: self.supervisor.patience() };
        let failure = match self.check_write_rights(schedule).await {
            Err(refusal @ WriteError::ReadOnly(_)) => {
                Launch::Skipped(format!("{} needs to write, but {refusal}", schedule.bot))
            }
            Err(WriteError::Git(error)) => {
                postponed(format!("The repo cannot be reached: {error}"))
            }
            Ok(()) | Err(_) => match self.supervisor.spawn(&Caller::operator(), request).await {
                Ok(spawned) => return Ok(self.started(schedule, slot, spawned)),
                Err(Error::Unavailable(reason) | Error::LimitReached(reason)) => postponed(reason),
                Err(refusal) => Launch::Refused(refusal.to_string()),
            },
        };
        // A replica with another version of the file may have made the job.
        let made = self.supervisor.store().job_for_key(&Owner::operator(), &key).await?;
        Ok(made.map_or(failure, |(job, _)| Launch::Started(job)))
    }

    async fn check_write_rights(&self, schedule: &Schedule) -> Result<(), WriteError> {
        let agent = self.supervisor.resolve_agent(&Caller::operator(), &schedule.bot, "bot").await;
        match (&self.repo, agent) {
            (Some(repo), Ok(listed)) if (self.writes_to_repo)(&listed.agent.id) => {
                repo.can_write().await
            }
            _ => Ok(()),
        }
    }

    fn started(&self, schedule: &Schedule, slot: &Slot, spawned: Spawned) -> Launch {
        if !spawned.is_repeat {
            let lateness_ms = age(slot.due_at.0, self.now()).as_millis();
            tracing::info!(schedule = schedule.name, job.id = %spawned.job_id, lateness_ms, "slot started");
        }
        Launch::Started(spawned.job_id)
    }
}

//! One page of a job's journal, with what lies between its steps worked out.

use std::time::Duration;

use jobs_store::{Job, Status, Store, Timestamp};
use monitor_core::{Action, Entry, Moment, Step};

/// So that a job opens equally fast however many steps it has.
pub(super) const PAGE_STEPS: u32 = 150;

pub(super) struct History {
    pub entries: Vec<Entry>,
    /// The page holds the steps that follow this number.
    pub after: u32,
    pub until: u32,
    pub length: u32,
    /// The present, if the job is still at work where the page ends.
    pub now: Option<Moment>,
}

impl History {
    pub(super) async fn load(
        store: &Store,
        job: &Job,
        until: Option<u32>,
    ) -> jobs_store::Result<Self> {
        let length = job.ledger.journal_length();
        let until = until.unwrap_or(length).max(PAGE_STEPS).min(length);
        let after = until.saturating_sub(PAGE_STEPS);
        let entries = store.journal(&job.id, after, until - after).await?;
        let is_live = job.status == Status::Running && until == length;
        Ok(Self { entries, after, until, length, now: is_live.then(|| Timestamp::now().into()) })
    }

    pub(super) fn latest_step(&self) -> Option<Moment> {
        self.now.and(self.entries.last()).map(|entry| entry.at)
    }

    pub(super) fn attempts(&self) -> impl Iterator<Item = &[Entry]> {
        self.entries.chunk_by(|one, next| one.attempt == next.attempt)
    }

    /// How long it was until the next step, or has been until now.
    pub(super) fn time_after(&self, entry: &Entry) -> Duration {
        let next = self.entries.iter().find(|next| next.number > entry.number);
        next.map(|next| next.at).or(self.now).map_or(Duration::ZERO, |end| end.since(entry.at))
    }

    /// The step that closes the tool call which `opening` opens.
    pub(super) fn closing_of(&self, opening: &Entry) -> Option<&Entry> {
        self.entries.iter().find(|closing| is_one_call(opening, closing))
    }

    pub(super) fn opening_of(&self, closing: &Entry) -> Option<&Entry> {
        self.entries.iter().rfind(|opening| is_one_call(opening, closing))
    }

    /// Whether this step's attempt is the one that is under way.
    pub(super) fn is_under_way(&self, entry: &Entry) -> bool {
        self.now.is_some() && self.entries.last().is_some_and(|last| last.attempt == entry.attempt)
    }
}

fn is_one_call(opening: &Entry, closing: &Entry) -> bool {
    let is_same_id = matches!(
        (&opening.step, &closing.step),
        (Step::ToolOpened { id: opened, .. }, Step::ToolClosed { id: closed, .. }) if opened == closed
    );
    is_same_id && opening.attempt == closing.attempt && opening.number < closing.number
}

/// What the job waits for after this step, if anything.
pub(super) fn awaited(step: &Step) -> Option<&'static str> {
    match step {
        Step::ApprovalNeeded(_) => Some("a person"),
        Step::WaitingForChildren { .. } => Some("its children"),
        Step::Intervention(it) if it.action == Action::BackOff => Some("the runtime"),
        _ => None,
    }
}

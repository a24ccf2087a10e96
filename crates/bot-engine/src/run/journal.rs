//! A run's record: each step goes to Postgres, then into the conversation, then out as events.

use std::time::Duration;

use bot_client::{Overrides, Run};
use jobs_store::{Fence, NewRun, NewStep, Store, storable};
use monitor_core::{Ending, Fault, FaultKind, RunEvent};
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;

use super::Halt;
use crate::conversation::{Conversation, Entry};
use crate::model::{Completion, Turn};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// What a start fixes for the whole run.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Terms {
    pub(crate) overrides: Overrides,
    /// By the job's earlier attempts.
    pub(crate) steps_used: u32,
}

/// A run as Postgres has it.
pub(crate) struct Stored {
    pub(crate) conversation: Conversation,
    /// Whether the job is still at the epoch that the run was loaded under.
    pub(crate) is_owned: bool,
    terms: Terms,
    steps: usize,
}

impl Stored {
    /// Stores a run and its prompt, unless it is stored already.
    pub(crate) async fn create(
        store: &Store,
        run: &Run,
        bot: &str,
        terms: &Terms,
        prompt: &str,
    ) -> Result<(), Fault> {
        let new = NewRun {
            id: run.response_id,
            conversation_id: run.conversation_id,
            parent_id: run.parent_id,
            bot_id: bot,
            terms: &encode(terms)?,
            first_step: &encode(&[Entry::Prompt(storable(prompt).into())])?,
        };
        let stored = store.create_run(&fence(run), &new).await.map_err(store_fault)?;
        stored.then_some(()).ok_or_else(taken_over)
    }

    /// Replays the run, and before it the runs that it follows.
    pub(crate) async fn load(store: &Store, run: &Run) -> Result<Option<Self>, Fault> {
        let lineage = store.run_lineage(run.response_id).await.map_err(store_fault)?;
        let mut conversation = Conversation::default();
        for stored in &lineage {
            conversation.begin_run(stored.fence.job.as_str(), &stored.bot_id);
            for step in &stored.steps {
                decode::<Vec<Entry>>(step)?.into_iter().for_each(|e| conversation.apply(e, drop));
            }
            if stored.aborted {
                conversation.apply(Entry::Ended { ending: Ending::Aborted, answer: None }, drop);
            }
        }
        let Some(last) = lineage.last() else { return Ok(None) };
        let is_owned = last.fence == fence(run);
        let (terms, steps) = (decode(&last.terms)?, last.steps.len());
        Ok(Some(Self { conversation, is_owned, terms, steps }))
    }
}

pub(crate) struct Journal {
    store: Store,
    run: Run,
    stored: Stored,
    /// Model calls that go into the next step, together with what came of them.
    charges: Vec<Entry>,
    events: mpsc::Sender<RunEvent>,
}

impl Journal {
    pub(crate) fn new(
        store: Store,
        run: Run,
        stored: Stored,
        events: mpsc::Sender<RunEvent>,
    ) -> Self {
        Self { store, run, stored, charges: Vec::new(), events }
    }

    pub(super) fn run(&self) -> &Run {
        &self.run
    }

    pub(super) fn conversation(&self) -> &Conversation {
        &self.stored.conversation
    }

    pub(super) fn overrides(&self) -> &Overrides {
        &self.stored.terms.overrides
    }

    /// The model calls of the whole job.
    pub(super) fn steps_used(&self) -> u32 {
        self.stored.terms.steps_used.saturating_add(self.conversation().model_calls())
    }

    /// Whether more than the prompt is stored.
    pub(super) fn has_begun(&self) -> bool {
        self.stored.steps > 1
    }

    pub(super) fn charge(&mut self, completion: Completion, streamed_bytes: u64) -> Turn {
        let Completion { model, usage, turn, .. } = completion;
        self.charges.push(Entry::ModelCall { model, usage, streamed_bytes });
        turn
    }

    /// Writes the entries as one step. While the database is down it waits, since what it holds
    /// may be the only knowledge of a tool's result.
    pub(super) async fn record(
        &mut self,
        entries: impl IntoIterator<Item = Entry>,
    ) -> Result<(), Halt> {
        let mut step = std::mem::take(&mut self.charges);
        step.extend(entries);
        let new = NewStep {
            run_id: self.run.response_id,
            number: self.stored.steps,
            entries: &encode(&step)?,
            handed_to: step.iter().find_map(|entry| match entry {
                Entry::HandedOver { bot, .. } => Some(bot.as_str()),
                _ => None,
            }),
            ends_run: matches!(step.last(), Some(Entry::Ended { .. })),
        };
        let fence = fence(&self.run);
        let append = || async { self.store.append_step(&fence, &new).await.map_err(store_fault) };
        if !self.outwait(append).await? {
            return Err(Halt::Displaced);
        }
        self.stored.steps += 1;
        let mut events = Vec::new();
        for entry in step {
            self.stored.conversation.apply(entry, |event| events.push(event));
        }
        for event in events {
            self.report(event).await;
        }
        Ok(())
    }

    /// Tries until something that Forge itself depends on is back. The supervisor bounds the wait,
    /// and is told of progress meanwhile, because the silence is not the agent's.
    pub(super) async fn outwait<T, Attempt>(
        &self,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Fault>
    where
        Attempt: Future<Output = Result<T, Fault>>,
    {
        let mut is_logged = false;
        loop {
            match attempt().await {
                Err(Fault { kind: FaultKind::Unavailable { .. }, message }) => {
                    if !std::mem::replace(&mut is_logged, true) {
                        tracing::warn!(job.id = self.run.job_id, "the run is waiting: {message}");
                    }
                    self.report(RunEvent::Progress).await;
                    tokio::time::sleep(RETRY_PAUSE).await;
                }
                other => return other,
            }
        }
    }

    pub(super) async fn report(&self, event: RunEvent) {
        // If nobody listens, this task is about to be dropped.
        let _ = self.events.send(event).await;
    }

    /// Ends the stream, with the run's outcome if it has one. Only Postgres knows of an abort.
    pub(super) async fn close(self) {
        let outcome = match self.conversation().outcome() {
            Some(outcome) => Some(outcome),
            None => match Stored::load(&self.store, &self.run).await {
                Ok(Some(stored)) => stored.conversation.outcome(),
                _ => None,
            },
        };
        if let Some(outcome) = outcome {
            self.report(RunEvent::Ended(outcome)).await;
        }
    }
}

pub(crate) fn fence(run: &Run) -> Fence {
    Fence { job: run.job_id.as_str().into(), epoch: run.epoch }
}

pub(crate) fn taken_over() -> Fault {
    Fault::new(
        FaultKind::Unavailable { retry_after: None },
        "another process has taken the job over",
    )
}

pub(crate) fn store_fault(error: jobs_store::Error) -> Fault {
    let kind = match error {
        jobs_store::Error::Unavailable(_) => FaultKind::Unavailable { retry_after: None },
        jobs_store::Error::Refused(_) => FaultKind::Error,
    };
    Fault::new(kind, error.to_string())
}

fn encode(value: &impl Serialize) -> Result<String, Fault> {
    serde_json::to_string(value).map_err(unreadable)
}

fn decode<'a, T: Deserialize<'a>>(json: &'a str) -> Result<T, Fault> {
    serde_json::from_str(json).map_err(unreadable)
}

fn unreadable(error: serde_json::Error) -> Fault {
    let message = format!("the conversation is in a form that this release cannot read: {error}");
    Fault::new(FaultKind::Error, message)
}

//! Everything that the scripted LibreChat knows, and how its runs begin and end.
//!
//! Locks are taken in the order world, a job's output, its audience.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::account::Account;
use super::job::{Job, Part};
use super::routes::MODEL;
use super::wire::to_json;
use super::{Options, Record, Run, RunEnd, RunRecord, Turn, Version};

/// 0.8.7 frees a slot, and stores an aborted answer, a moment after the `final` frame.
const LAG_OF_087: Duration = Duration::from_millis(10);
/// Without `keep_history`, the conversations of this many ended runs are kept.
const RECENT_RUNS: usize = 4096;

pub(super) type Shared = Arc<Mutex<World>>;

pub(super) struct World {
    pub(super) options: Options,
    pub(super) account: Account,
    pub(super) agents: Vec<Agent>,
    pub(super) record: Record,
    pub(super) next_start_loses: Option<Loss>,
    pub(super) next_abort_misses: bool,
    /// The `clientRequestId`s that 0.8.8 has seen.
    pub(super) request_keys: HashSet<String>,
    /// By serial.
    live: BTreeMap<usize, Arc<Job>>,
    paused: HashSet<usize>,
    /// The newest job of each conversation, while it is live or if it failed at the start.
    current: HashMap<String, Arc<Job>>,
    conversations: HashMap<String, Vec<Stored>>,
    recent: VecDeque<String>,
    slot_lingers_until: Instant,
}

pub(super) struct Agent {
    pub(super) id: String,
    pub(super) name: String,
    pub(super) script: Arc<dyn Fn(Run) -> BoxFuture<'static, ()> + Send + Sync>,
    pub(super) runs: usize,
    /// `None` if the account may only view the agent.
    pub(super) tools: Option<Vec<String>>,
    pub(super) provider: &'static str,
    pub(super) model: &'static str,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Loss {
    Request,
    Reply,
}

struct Stored {
    message: Value,
    visible_from: Instant,
}

impl World {
    pub(super) fn new(options: Options) -> Self {
        Self {
            options,
            account: Account::new(),
            agents: Vec::new(),
            record: Record::default(),
            next_start_loses: None,
            next_abort_misses: false,
            request_keys: HashSet::new(),
            live: BTreeMap::new(),
            paused: HashSet::new(),
            current: HashMap::new(),
            conversations: HashMap::new(),
            recent: VecDeque::new(),
            slot_lingers_until: Instant::now(),
        }
    }

    pub(super) fn is_087(&self) -> bool {
        self.options.version == Version::V087
    }

    /// Adds the field by which 0.8.8 can be told from 0.8.7.
    pub(super) fn versioned(&self, mut body: Value) -> Value {
        if !self.is_087() {
            body["generationProtocolVersion"] = 1.into();
        }
        body
    }

    /// Oldest first.
    pub(super) fn live(&self) -> impl ExactSizeIterator<Item = &Arc<Job>> {
        self.live.values()
    }

    pub(super) fn current(&self, conversation_id: &str) -> Option<Arc<Job>> {
        self.current.get(conversation_id).cloned()
    }

    fn running(&self) -> usize {
        self.live.len() - self.paused.len()
    }

    pub(super) fn slots_are_full(&self) -> bool {
        let lingering = usize::from(Instant::now() < self.slot_lingers_until);
        self.options.stock_limits && self.running() + lingering >= 2
    }

    pub(super) fn begin(&mut self, shared: Shared, mut job: Job) {
        if let Some(old) = self.current(&job.conversation_id)
            && self.live.contains_key(&old.serial)
        {
            self.record.overlaps += 1;
            if self.is_087() {
                job.audience = old.audience.clone();
            } else {
                self.end(&old, RunEnd::Replaced);
            }
        }
        let job = Arc::new(job);
        self.current.insert(job.conversation_id.clone(), job.clone());
        self.record.runs_started += 1;
        if self.options.keep_history {
            self.record.runs.push(RunRecord {
                agent_id: job.agent_id.clone(),
                conversation_id: job.conversation_id.clone(),
                response_id: job.response_id.clone(),
                prompt: job.prompt.clone(),
                started_at: Instant::now(),
                ended_at: None,
                end: None,
            });
        }

        let Some(agent) = self.agents.iter_mut().find(|agent| agent.id == job.agent_id) else {
            return self.fail_at_start(&job, "Agent not found");
        };
        if agent.model != MODEL {
            self.log_violation("illegal_model_request", 5);
            return self.fail_at_start(&job, r#"{ "type": "illegal_model_request" }"#);
        }
        let (script, version) = (agent.script.clone(), self.options.version);
        let run = Run { world: shared, job: job.clone(), version, earlier_runs: agent.runs };
        agent.runs += 1;
        self.live.insert(job.serial, job.clone());
        self.record.peak_concurrency = self.record.peak_concurrency.max(self.running());
        self.store(&job, job.request_message(), Duration::ZERO);
        job.publish(
            "message",
            &to_json(&json!({"created": true, "message": job.request_message()})),
        );

        tokio::spawn(async move {
            let script = AssertUnwindSafe(async { script(run.clone()).await }).catch_unwind();
            match job.ended.run_until_cancelled(script).await {
                Some(Ok(())) => run.world.lock().end(&job, RunEnd::Finished),
                Some(Err(_)) => run.fail("the scripted agent panicked"),
                None => {}
            }
        });
    }

    fn fail_at_start(&mut self, job: &Job, error: &'static str) {
        job.output.lock().start_error = Some(error);
        self.record_end(job, RunEnd::Failed(error.into()));
    }

    /// A paused run holds no slot, and its answer so far is stored.
    pub(super) fn pause(&mut self, job: &Job) {
        if self.live.contains_key(&job.serial) {
            self.paused.insert(job.serial);
            self.store_snapshot(job);
        }
    }

    pub(super) fn resume(&mut self, job: &Job) {
        self.paused.remove(&job.serial);
    }

    /// Stores a live run's answer so far, as `unfinished`.
    pub(super) fn store_snapshot(&mut self, job: &Job) {
        let output = job.output.lock();
        if !job.ended.is_cancelled() && !output.parts.is_empty() {
            self.store(job, job.response_message(&output, true), Duration::ZERO);
        }
    }

    /// Ends the conversation's live run, and says whether there was one.
    pub(super) fn end_current(&mut self, conversation_id: &str, end: RunEnd) -> bool {
        let job = self.current(conversation_id).filter(|job| self.live.contains_key(&job.serial));
        job.map(|job| self.end(&job, end)).is_some()
    }

    pub(super) fn end(&mut self, job: &Job, end: RunEnd) {
        if self.live.remove(&job.serial).is_none() {
            return;
        }
        self.paused.remove(&job.serial);
        let mut output = job.output.lock();
        job.ended.cancel();
        if let RunEnd::Failed(error) = &end {
            let error = format!("An error occurred while processing the request: {error}");
            output.parts.push(Part::Error { error });
        }

        let (is_087, aborted) = (self.is_087(), end == RunEnd::Aborted);
        let lag = if is_087 { LAG_OF_087 } else { Duration::ZERO };
        self.slot_lingers_until = Instant::now() + lag;
        let mut answer = job.response_message(&output, aborted);
        let (name, last_frame) = match end {
            RunEnd::TimedOut => ("error", json!({"error": "Generation timed out"})),
            RunEnd::Replaced | RunEnd::Lost => {
                let error = "Generation state changed; reconnect to load the saved response.";
                ("error", json!({"error": error}))
            }
            _ => {
                let mut last = json!({
                    "final": true,
                    "conversation": {"conversationId": job.conversation_id},
                    "requestMessage": job.request_message(),
                    "responseMessage": answer,
                });
                if aborted {
                    (last["aborted"], last["earlyAbort"]) = (true.into(), false.into());
                }
                ("message", last)
            }
        };
        match end {
            RunEnd::Finished | RunEnd::Failed(_) => self.store(job, answer, Duration::ZERO),
            RunEnd::Aborted | RunEnd::TimedOut if is_087 => {
                answer["unfinished"] = false.into();
                self.store(job, answer, lag);
            }
            RunEnd::Aborted => self.store(job, answer, lag),
            RunEnd::TimedOut | RunEnd::Replaced | RunEnd::Lost => {}
        }

        // An overlapping run on 0.8.7 has taken the stream over, and this one ends unseen.
        if self.current(&job.conversation_id).is_some_and(|newest| newest.serial == job.serial) {
            self.current.remove(&job.conversation_id);
            job.publish(name, &to_json(&self.versioned(last_frame)));
            job.audience.lock().clear();
        }
        self.record_end(job, end);
    }

    pub(super) fn crash(&mut self) {
        self.current.clear();
        self.request_keys.clear();
        for job in self.live().cloned().collect::<Vec<_>>() {
            job.cut_streams();
            self.end(&job, RunEnd::Lost);
        }
    }

    fn record_end(&mut self, job: &Job, end: RunEnd) {
        if let Some(run) = self.record.runs.get_mut(job.serial) {
            (run.ended_at, run.end) = (Some(Instant::now()), Some(end));
            return;
        }
        self.request_keys.remove(&job.request_id);
        self.recent.push_back(job.conversation_id.clone());
        if self.recent.len() > RECENT_RUNS
            && let Some(oldest) = self.recent.pop_front()
            && !self.current.contains_key(&oldest)
        {
            self.conversations.remove(&oldest);
        }
    }

    fn store(&mut self, job: &Job, message: Value, lag: Duration) {
        let stored = self.conversations.entry(job.conversation_id.clone()).or_default();
        stored.retain(|old| old.message["messageId"] != message["messageId"]);
        stored.push(Stored { message, visible_from: Instant::now() + lag });
    }

    /// `None` for an unknown conversation.
    pub(super) fn messages(&self, conversation_id: &str) -> Option<Vec<&Value>> {
        let now = Instant::now();
        let stored = self.conversations.get(conversation_id)?.iter();
        Some(stored.filter(|it| it.visible_from <= now).map(|it| &it.message).collect())
    }

    /// The chain that ends in `last_id`. An id that is not stored gives no history, and no error.
    pub(super) fn history(&self, conversation_id: &str, last_id: &str) -> Vec<Turn> {
        let messages = self.messages(conversation_id).unwrap_or_default();
        let find = |id: &str| messages.iter().copied().find(|message| message["messageId"] == id);
        let chain =
            std::iter::successors(find(last_id), |it| find(it["parentMessageId"].as_str()?));
        let turn = |message: &Value| {
            let parts = message["content"].as_array().into_iter().flatten();
            let text = parts.chain([message]).filter_map(|part| part["text"].as_str()).collect();
            Turn { from_user: message["isCreatedByUser"] == true, text }
        };
        let mut turns: Vec<_> = chain.take(messages.len()).map(turn).collect();
        turns.reverse();
        turns
    }
}

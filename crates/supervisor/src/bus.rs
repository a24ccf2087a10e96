//! Hints that something has changed: at once within the process, and by `NOTIFY` to the others.
//! Whatever a hint announces is in Postgres already, and is polled for as well.

use std::collections::{HashMap, HashSet};
use std::iter;
use std::sync::Arc;
use std::time::Duration;

use jobs_store::{Job, JobId};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, watch};
use tokio::time::{Instant, sleep, timeout};

use crate::Supervisor;
use crate::supervisor::log_failure;

const MAX_UNSENT: usize = 16 * 1024;
const HINTS_PER_PAYLOAD: usize = 200;
/// A batch waits this long, so that it does not compete with the work that its first hint wakes here.
const SEND_DELAY: Duration = Duration::from_millis(2);
/// The time between two batches while hints keep coming.
const SEND_INTERVAL: Duration = Duration::from_millis(25);
/// How many pauses a quiet spell makes up for, so that an order and its result cross at once.
const SPARED_PAUSES: u32 = 4;
/// A link that has died in silence looks like a quiet one, so a quiet one is replaced.
const MAX_QUIET: Duration = Duration::from_secs(60);
const RELISTEN_DELAY: Duration = Duration::from_millis(250);

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(crate) enum Hint {
    /// The job has a new step or activity.
    Progress(JobId),
    /// The job has ended, or a wait on it has been cut short.
    Settled(JobId),
    /// There is mail for the job's watcher.
    Mail(JobId),
    /// There may be a job to claim.
    Work,
    /// A todo has been added or changed.
    Todos,
}

/// The jobs that somebody follows.
type Followed = Arc<Mutex<HashMap<JobId, watch::Sender<News>>>>;

#[derive(Default)]
struct News {
    /// How often the job has been hinted to be settled.
    settled: u32,
    /// The job as this process ended it.
    ended: Option<Box<Job>>,
}

pub(crate) struct Bus {
    /// Tells this process's own notifications when they come back.
    origin: String,
    followed: Followed,
    any_change: watch::Sender<()>,
    pub work: Notify,
    outgoing: mpsc::Sender<Hint>,
}

pub struct Subscription {
    job: JobId,
    changes: watch::Receiver<News>,
    settled: u32,
    followed: Followed,
}

impl Bus {
    pub(crate) fn new() -> (Self, mpsc::Receiver<Hint>) {
        let (outgoing, unsent) = mpsc::channel(MAX_UNSENT);
        let bus = Self {
            origin: uuid::Uuid::new_v4().simple().to_string(),
            followed: Followed::default(),
            any_change: watch::Sender::new(()),
            work: Notify::new(),
            outgoing,
        };
        (bus, unsent)
    }

    pub(crate) fn subscribe(&self, job: &JobId) -> Subscription {
        let changes = self.followed.lock().entry(job.clone()).or_default().subscribe();
        let settled = changes.borrow().settled;
        Subscription { job: job.clone(), changes, settled, followed: Arc::clone(&self.followed) }
    }

    pub(crate) fn subscribe_to_all(&self) -> watch::Receiver<()> {
        self.any_change.subscribe()
    }

    /// For when a hint may have been missed.
    pub(crate) fn wake_loops(&self) {
        self.any_change.send_replace(());
        self.work.notify_one();
    }

    /// Leaves a job that has ended for its followers to find, once it is hinted to be settled.
    pub(crate) fn leave_ended(&self, job: Job) {
        if let Some(followers) = self.followed.lock().get(&job.id) {
            followers.send_modify(|news| news.ended = Some(job.into()));
        }
    }

    fn announce(&self, job: &JobId, is_settled: bool) {
        if let Some(followers) = self.followed.lock().get(job) {
            followers.send_modify(|news| news.settled += u32::from(is_settled));
        }
        self.any_change.send_replace(());
    }
}

impl Subscription {
    pub async fn changed(&mut self) {
        // The sender stays in the map for as long as this receiver lives.
        let _ = self.changes.changed().await;
    }

    pub(crate) async fn settled(&mut self) {
        if let Ok(news) = self.changes.wait_for(|news| news.settled != self.settled).await {
            self.settled = news.settled;
        }
    }

    pub(crate) fn ended(&self) -> Option<Job> {
        self.changes.borrow().ended.as_deref().cloned()
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        let mut followed = self.followed.lock();
        // Let go under the lock, or two last followers could each leave the entry to the other.
        self.changes = watch::channel(News::default()).1;
        if followed.get(&self.job).is_some_and(watch::Sender::is_closed) {
            followed.remove(&self.job);
        }
    }
}

impl Supervisor {
    pub(crate) fn hint(&self, hint: Hint) {
        self.deliver(&hint);
        // When the queue is full the database is down, and everybody is polling.
        let _ = self.bus.outgoing.try_send(hint);
    }

    /// For jobs that have been left something, whether or not anybody is watching them.
    pub(crate) fn hint_mail(&self, jobs: impl IntoIterator<Item = JobId>) {
        let hinted = jobs.into_iter().map(|job| self.hint(Hint::Mail(job))).count();
        if hinted > 0 {
            self.hint(Hint::Work);
        }
    }

    /// Tells the other replicas before this one leaves, with no time for a batch.
    pub(crate) async fn hint_work_now(&self) {
        let payload = format!("{} {}", self.bus.origin, Hint::Work.encode());
        log_failure("announce a handover", self.store.send_hints(&[payload]).await);
    }

    fn deliver(&self, hint: &Hint) {
        match hint {
            Hint::Progress(job) => self.bus.announce(job, false),
            Hint::Settled(job) => self.bus.announce(job, true),
            Hint::Mail(job) => self.tenure().iter().for_each(|tenure| tenure.ring(job)),
            Hint::Work => self.bus.work.notify_one(),
            Hint::Todos => self.bus.any_change.send_replace(()),
        }
    }
}

impl Hint {
    fn encode(&self) -> String {
        match self {
            Self::Progress(job) => format!("p{job}"),
            Self::Settled(job) => format!("s{job}"),
            Self::Mail(job) => format!("m{job}"),
            Self::Work => "w".into(),
            Self::Todos => "t".into(),
        }
    }

    fn decode(word: &str) -> Option<Self> {
        match word.split_at_checked(1)? {
            ("p", job) => Some(Self::Progress(job.into())),
            ("s", job) => Some(Self::Settled(job.into())),
            ("m", job) => Some(Self::Mail(job.into())),
            ("w", _) => Some(Self::Work),
            ("t", _) => Some(Self::Todos),
            _ => None,
        }
    }
}

pub(crate) async fn send(supervisor: Supervisor, mut unsent: mpsc::Receiver<Hint>) {
    let mut paid_until = Instant::now();
    while let Some(first) = unsent.recv().await {
        sleep(SEND_DELAY).await;
        let batch: HashSet<_> = iter::successors(Some(first), |_| unsent.try_recv().ok()).collect();
        let words: Vec<_> = batch.iter().map(Hint::encode).collect();
        let payload = |words: &[String]| format!("{} {}", supervisor.bus.origin, words.join(" "));
        let payloads: Vec<_> = words.chunks(HINTS_PER_PAYLOAD).map(payload).collect();
        log_failure("send hints", supervisor.store.send_hints(&payloads).await);
        paid_until = paid_until.max(Instant::now()) + SEND_INTERVAL;
        sleep((paid_until - Instant::now()).saturating_sub(SEND_INTERVAL * SPARED_PAUSES)).await;
    }
}

pub(crate) async fn listen(supervisor: Supervisor) {
    loop {
        let Some(mut listener) = log_failure("listen", supervisor.store.listen_for_hints().await)
        else {
            sleep(RELISTEN_DELAY).await;
            continue;
        };
        supervisor.bus.wake_loops();
        while let Ok(Some(payload)) = timeout(MAX_QUIET, listener.next()).await {
            let mut words = payload.split(' ');
            if words.next() != Some(&supervisor.bus.origin) {
                words.filter_map(Hint::decode).for_each(|hint| supervisor.deliver(&hint));
            }
        }
        supervisor.bus.wake_loops();
    }
}

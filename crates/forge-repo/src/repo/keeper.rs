//! The one task that touches the folder, so that scans, fetches and changes never overlap.

use std::collections::HashSet;
use std::io;
use std::ops::ControlFlow;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use nix::unistd::{AccessFlags, access};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot, watch};
use tokio::task::JoinSet;
use tokio::time::{Instant, sleep};

use super::git::{ManagedClone, Overlap};
use super::watcher::Watcher;
use super::{Change, WriteError, blocking};
use crate::scan::{Scanner, Scope};
use crate::{RepoSettings, Snapshot, Warning};

const QUEUE: usize = 256;
/// How often an edit is made afresh when it conflicts with what another writer has just pushed.
const EDIT_TRIES: usize = 10;
const MIN_SCAN_PAUSE: Duration = Duration::from_secs(1);
/// On a local disk a scan finds only rare changes, such as a folder above the repo being replaced.
const WATCHED_SCAN_PAUSE: Duration = Duration::from_secs(60);
const MAX_SCAN_PAUSE: Duration = Duration::from_secs(300);

pub(super) enum Request {
    Sync(oneshot::Sender<()>),
    Stop(oneshot::Sender<()>),
    CanWrite(oneshot::Sender<Result<(), WriteError>>),
    Apply { change: Change, message: String, reply: oneshot::Sender<Result<(), WriteError>> },
}

pub(super) struct Keeper {
    root: PathBuf,
    clone: Option<ManagedClone>,
    reader: Arc<Reader>,
    snapshots: watch::Sender<Arc<Snapshot>>,
    fetch_interval: Duration,
    fetch_failure: Option<Warning>,
    /// How long the last scan of everything took.
    scan_cost: Duration,
}

/// The part of the keeper that works on a blocking thread.
struct Reader {
    scanner: Mutex<Scanner>,
    watcher: Watcher,
    finished_phases: Vec<String>,
}

impl Keeper {
    pub(super) async fn new(
        root: PathBuf,
        clone: Option<ManagedClone>,
        settings: &RepoSettings,
    ) -> io::Result<Self> {
        let reader = Arc::new(Reader {
            scanner: Mutex::new(Scanner::new(root.clone(), settings.only_folder)),
            watcher: if clone.is_some() { Watcher::off() } else { Watcher::new() },
            finished_phases: settings.finished_phases.clone(),
        });
        let first = reader.clone();
        let snapshot = blocking(move || {
            let tree = first.scanner.lock().scan(&Scope::Everything, &|it| first.watcher.watch(it));
            tree.map(|tree| Snapshot::new(tree, &first.finished_phases, None, None))
        });
        let snapshot = snapshot.await?;
        log_news(&snapshot, None);
        Ok(Self {
            root,
            clone,
            reader,
            snapshots: watch::Sender::new(Arc::new(snapshot)),
            fetch_interval: Duration::from_secs(settings.repo_fetch_seconds.get()),
            fetch_failure: None,
            scan_cost: Duration::ZERO,
        })
    }

    /// Starts the task, which ends when it is told to, or when nobody is left to ask it anything.
    pub(super) fn spawn(self) -> (watch::Receiver<Arc<Snapshot>>, mpsc::Sender<Request>) {
        let (sender, requests) = mpsc::channel(QUEUE);
        let snapshots = self.snapshots.subscribe();
        tokio::spawn(self.run(requests));
        (snapshots, sender)
    }

    async fn run(mut self, mut requests: mpsc::Receiver<Request>) {
        let mut indexer = JoinSet::new();
        indexer.spawn(build_indexes(self.snapshots.subscribe()));
        let mut last_sync = Instant::now();
        let mut batch = Vec::new();
        loop {
            tokio::select! {
                count = requests.recv_many(&mut batch, QUEUE) => {
                    if count == 0 || self.serve(std::mem::take(&mut batch)).await.is_break() {
                        return;
                    }
                }
                () = self.reader.watcher.stirred() => {
                    // An editor's save, or a checkout, is a burst of events.
                    sleep(Duration::from_millis(50)).await;
                    self.rescan(self.reader.watcher.take_changes()).await;
                }
                () = sleep(self.interval().saturating_sub(last_sync.elapsed())) => {
                    self.sync().await;
                    last_sync = Instant::now();
                }
            }
        }
    }

    /// The time until the next fetch or scan that nobody asked for.
    fn interval(&self) -> Duration {
        if self.clone.is_some() {
            return self.fetch_interval;
        }
        // A scan backs up the notifications, as often as a third of a percent of one core allows.
        let rest = if self.reader.watcher.is_working() { 300 } else { 5 };
        let shortest = if self.hears_every_change() { WATCHED_SCAN_PAUSE } else { MIN_SCAN_PAUSE };
        (self.scan_cost * rest).clamp(shortest, MAX_SCAN_PAUSE)
    }

    /// A folder that could not be read is not watched either.
    fn hears_every_change(&self) -> bool {
        self.reader.watcher.misses_nothing() && self.snapshots.borrow().stale().is_none()
    }

    async fn serve(&mut self, batch: Vec<Request>) -> ControlFlow<()> {
        let mut synced = false;
        for request in batch {
            // A caller that has stopped waiting needs no answer.
            match request {
                Request::Sync(reply) => {
                    if !std::mem::replace(&mut synced, true) {
                        self.catch_up().await;
                    }
                    reply.send(()).ok();
                }
                Request::Stop(reply) => {
                    reply.send(()).ok();
                    return ControlFlow::Break(());
                }
                Request::CanWrite(reply) => drop(reply.send(self.can_write().await)),
                Request::Apply { change, message, reply } => {
                    if !reply.is_closed() {
                        reply.send(self.apply(change, &message).await).ok();
                    }
                }
            }
        }
        ControlFlow::Continue(())
    }

    /// As `sync`, but it looks only at what is known to have changed, where that is everything.
    async fn catch_up(&mut self) {
        if !self.hears_every_change() {
            return self.sync().await;
        }
        match self.reader.watcher.take_changes() {
            Scope::Paths(paths) if paths.is_empty() => {}
            scope => self.rescan(scope).await,
        }
    }

    async fn sync(&mut self) {
        let Some(clone) = &mut self.clone else {
            return self.rescan(Scope::Everything).await;
        };
        let pulled = clone.pull().await;
        let failure = pulled.as_ref().err().map(|error| {
            Warning::new("", format!("this may be out of date, because the fetch failed: {error}"))
        });
        let is_news = std::mem::replace(&mut self.fetch_failure, failure) != self.fetch_failure;
        if matches!(pulled, Ok(true)) {
            self.rescan(Scope::Everything).await;
        } else if is_news {
            self.rescan(Scope::Paths(HashSet::new())).await;
        }
    }

    async fn can_write(&mut self) -> Result<(), WriteError> {
        match &mut self.clone {
            Some(clone) => clone.can_push().await,
            None => access(&self.root, AccessFlags::W_OK).map_err(|error| {
                WriteError::ReadOnly(format!("its folder is not writable ({})", error.desc()))
            }),
        }
    }

    async fn apply(&mut self, change: Change, message: &str) -> Result<(), WriteError> {
        let change = Arc::new(change);
        // An edit is a function of the file, so it starts from the newest one and can be repeated.
        // Any other change was decided on what the caller saw, and is merged or else refused.
        if self.clone.is_none() || !matches!(*change, Change::Edit { .. }) {
            return self.apply_once(change, message, Overlap::Merge).await;
        }
        self.sync().await;
        let mut tries = 1;
        loop {
            match self.apply_once(change.clone(), message, Overlap::Conflict).await {
                Err(WriteError::Conflict(_)) if tries < EDIT_TRIES => tries += 1,
                outcome => return outcome,
            }
        }
    }

    async fn apply_once(
        &mut self,
        change: Arc<Change>,
        message: &str,
        overlap: Overlap,
    ) -> Result<(), WriteError> {
        let root = self.root.clone();
        let touched = blocking(move || change.make(&root)).await?;
        let Some(clone) = &mut self.clone else {
            // Folders on the way may be new, or gone.
            let on_the_way = touched.iter().flat_map(|path| path.absolute.ancestors().skip(1));
            let listed = on_the_way.map(|folder| folder.join("*"));
            let paths = touched.iter().map(|path| path.absolute.clone()).chain(listed).collect();
            self.rescan(Scope::Paths(paths)).await;
            return Ok(());
        };
        let outcome = clone.publish(&touched, message, overlap).await;
        self.rescan(Scope::Everything).await;
        outcome
    }

    async fn rescan(&mut self, scope: Scope) {
        let (reader, fetch_failure) = (self.reader.clone(), self.fetch_failure.clone());
        let previous = self.snapshots.borrow().clone();
        let (started, everything) = (Instant::now(), matches!(scope, Scope::Everything));
        match blocking(move || reader.read(&scope, fetch_failure, &previous)).await {
            Some(snapshot) => drop(self.snapshots.send_replace(Arc::new(snapshot))),
            None if everything => self.scan_cost = started.elapsed(),
            None => {}
        }
    }
}

impl Reader {
    /// The next snapshot, unless it would be the same as the previous one.
    fn read(&self, scope: &Scope, stale: Option<Warning>, previous: &Snapshot) -> Option<Snapshot> {
        let scanned = self.scanner.lock().scan(scope, &|folder| self.watcher.watch(folder));
        let (tree, stale) = match scanned {
            Ok(tree) => (tree, stale),
            Err(error) => {
                let cause =
                    format!("this may be out of date, because the folder is unreadable: {error}");
                (previous.tree.clone(), Some(Warning::new("", cause)))
            }
        };
        if Arc::ptr_eq(&tree, &previous.tree) && stale.as_ref() == previous.stale() {
            return None;
        }
        let snapshot = Snapshot::new(tree, &self.finished_phases, stale, Some(previous));
        log_news(&snapshot, Some(previous));
        Some(snapshot)
    }
}

/// Builds the newest snapshot's search index ahead of the first search that would need it.
async fn build_indexes(mut snapshots: watch::Receiver<Arc<Snapshot>>) {
    loop {
        let snapshot = snapshots.borrow_and_update().clone();
        let built_one = blocking(move || snapshot.index.build_next()).await;
        if !built_one && snapshots.changed().await.is_err() {
            return;
        }
    }
}

/// Logs each warning once, when it first appears.
fn log_news(snapshot: &Snapshot, previous: Option<&Snapshot>) {
    fn warnings(snapshot: &Snapshot) -> impl Iterator<Item = String> {
        snapshot.stale().into_iter().chain(snapshot.unread()).map(Warning::to_string)
    }
    let known: HashSet<_> = previous.into_iter().flat_map(warnings).collect();
    for warning in warnings(snapshot).filter(|warning| !known.contains(warning)) {
        tracing::warn!(warning, "a part of the repo cannot be read");
    }
}

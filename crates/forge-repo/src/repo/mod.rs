//! The handle to a repo that is kept fresh.

mod change;
mod git;
mod keeper;
mod remote;
mod watcher;

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use change::{Change, WriteError};
pub use git::GitError;
use git::ManagedClone;
use keeper::{Keeper, Request};
use remote::Remote;
use secrecy::ExposeSecret;
use tempfile::TempDir;
use tokio::sync::{mpsc, oneshot, watch};

use crate::search::Typesense;
use crate::settings::given;
use crate::{PathError, RepoPath, RepoSettings, SearchResults, Snapshot, Warning, catalog, paths};

const CLOSE_DEADLINE: Duration = Duration::from_secs(5);

/// A folder or a git clone that is kept fresh. Cheap to clone. When the last handle is dropped,
/// its background task ends and a managed clone is deleted.
#[derive(Clone)]
pub struct Repo(Arc<Shared>);

struct Shared {
    root: PathBuf,
    /// Holds the managed clone, if there is one.
    scratch: Option<TempDir>,
    finished_phases: Vec<String>,
    snapshots: watch::Receiver<Arc<Snapshot>>,
    requests: mpsc::Sender<Request>,
    typesense: Option<Typesense>,
}

#[derive(Debug, thiserror::Error)]
pub enum OpenError {
    #[error("{0}")]
    Setting(String),
    #[error("cannot read the folder in FORGE_REPO, {path}: {cause}")]
    Folder { path: String, cause: std::io::Error },
    #[error("cannot clone FORGE_REPO: {0}")]
    Clone(GitError),
    #[error("cannot make a folder to clone FORGE_REPO into; set TMPDIR: {0}")]
    Scratch(std::io::Error),
}

impl Repo {
    /// Reads the repo, cloning it first if it is a git URL. `None` if `FORGE_REPO` is not set.
    pub async fn open(settings: &RepoSettings) -> Result<Option<Self>, OpenError> {
        let Some(location) = given(settings.repo.as_ref().map(ExposeSecret::expose_secret)) else {
            return Ok(None);
        };
        let typesense = Typesense::new(&settings.typesense).map_err(OpenError::Setting)?;
        let (folder, clone, scratch) = match Remote::parse(location).map_err(OpenError::Setting)? {
            Some(remote) => {
                let scratch = TempDir::with_prefix("forge-repo-").map_err(OpenError::Scratch)?;
                let folder = scratch.path().join("repo");
                let branch = given(settings.repo_branch.as_deref());
                let clone = ManagedClone::new(remote, &folder, branch).await;
                (folder, Some(clone.map_err(OpenError::Clone)?), Some(scratch))
            }
            None => (location.into(), None, None),
        };
        // A URL that lacks its scheme is taken for a folder, and may still hold a token.
        let shown = location.rsplit('@').next().unwrap_or_default();
        let unreadable = |cause| OpenError::Folder { path: shown.to_owned(), cause };
        let root = folder.canonicalize().map_err(unreadable)?;
        let keeper = Keeper::new(root.clone(), clone, settings).await.map_err(unreadable)?;
        let (snapshots, requests) = keeper.spawn();
        let finished_phases = settings.finished_phases.clone();
        let shared = Shared { root, scratch, finished_phases, snapshots, requests, typesense };
        Ok(Some(Self(Arc::new(shared))))
    }

    /// The repo as last read.
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.0.snapshots.borrow().clone()
    }

    /// Wakes for each snapshot after the present one. There is a new one only if something changed.
    pub fn changes(&self) -> watch::Receiver<Arc<Snapshot>> {
        let mut changes = self.0.snapshots.clone();
        changes.mark_unchanged();
        changes
    }

    /// Fetches or rescans now. The snapshot shows every change made before the call, unless it is
    /// [`stale`](Snapshot::stale). Calls that wait at the same time share one fetch.
    pub async fn sync(&self) -> Arc<Snapshot> {
        self.ask(Request::Sync).await;
        self.snapshot()
    }

    /// The canonical path of the folder, or of the managed clone.
    pub fn root(&self) -> &Path {
        &self.0.root
    }

    /// Whether the repo is Forge's own clone of a git URL.
    pub fn is_managed(&self) -> bool {
        self.0.scratch.is_some()
    }

    /// Whether a project in this phase is finished.
    pub fn is_finished(&self, phase: &str) -> bool {
        catalog::is_finished(phase, &self.0.finished_phases)
    }

    /// Resolves a path from the repo's root. Neither `..` nor a symlink leads out, or into `.git`.
    pub fn resolve(&self, path: &str) -> Result<RepoPath, PathError> {
        paths::resolve(self.root(), path)
    }

    /// Makes one change, after those asked for before it. In a managed clone it is committed with
    /// `message`, rebased and pushed, or else undone. On success, the snapshot shows it. A change
    /// that has begun runs to its end even if this future is dropped.
    pub async fn apply(&self, change: Change, message: &str) -> Result<(), WriteError> {
        let request = |reply| Request::Apply { change, message: message.to_owned(), reply };
        self.ask(request).await.unwrap_or(Err(WriteError::Stopped))
    }

    /// Whether changes can be made, and if not, why. The git remote is asked at most once a minute.
    pub async fn can_write(&self) -> Result<(), WriteError> {
        self.ask(Request::CanWrite).await.unwrap_or(Err(WriteError::Stopped))
    }

    /// Ranked passages: from Typesense if it is configured and has any, else from the built-in index.
    pub async fn search(&self, query: &str, offset: usize, limit: usize) -> SearchResults {
        let mut fallback = None;
        if let Some(typesense) = &self.0.typesense {
            match typesense.search(query, offset, limit).await {
                Ok(results) => return results,
                Err(why) => {
                    let cause = format!("the built-in index answered, because Typesense {why}");
                    fallback = Some(Warning::new("", cause));
                }
            }
        }
        let (snapshot, query) = (self.snapshot(), query.to_owned());
        let results = blocking(move || snapshot.search(&query, offset, limit)).await;
        SearchResults { fallback, ..results }
    }

    /// Lets the changes already asked for finish, for a few seconds at most, and deletes a managed
    /// clone. For shutdown, when other handles may live on until the process exits.
    pub async fn close(&self) {
        tokio::time::timeout(CLOSE_DEADLINE, self.ask(Request::Stop)).await.ok();
        if let Some(scratch) = &self.0.scratch
            && let Err(error) = tokio::fs::remove_dir_all(scratch.path()).await
        {
            tracing::warn!(%error, "cannot delete the clone of the repo");
        }
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.0.requests.send(request(reply)).await.ok()?;
        answer.await.ok()
    }
}

impl std::fmt::Debug for Repo {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_tuple("Repo").field(&self.0.root).finish()
    }
}

/// Runs disk or CPU work off the runtime's threads.
async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> T {
    match tokio::task::spawn_blocking(work).await.map_err(|error| error.try_into_panic()) {
        Ok(result) => result,
        Err(Ok(panic)) => std::panic::resume_unwind(panic),
        // The runtime is shutting down, and is about to drop this task as well.
        Err(Err(_)) => std::future::pending().await,
    }
}

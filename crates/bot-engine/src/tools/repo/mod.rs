//! The tools that read and change the repo. Every change goes through [`Draft::save`].

mod files;
mod footprint;
mod gates;
mod grants;
mod phases;
mod routing;

use std::sync::Arc;

use agent_tools::{Tool, ToolError};
use forge_repo::{Change, MAX_FILE_BYTES, Repo, RepoPath, Snapshot};
use jobs_store::Store;
use tokio::sync::{Mutex, MutexGuard};

use self::footprint::Footprint;
use self::gates::Gatekeeper;
pub use self::routing::{Phase, ROUTING_TABLE, RoutingTable};
use crate::{Bot, ToolContext};

/// The tools that need a repo that can be written to.
pub const WRITING_TOOLS: [&str; 6] =
    ["write_file", "edit_file", "move_file", "delete_file", "create_project", "advance_phase"];

/// Whether a bot lists any of the [`WRITING_TOOLS`].
pub fn writes_to_repo(bot: &Bot) -> bool {
    WRITING_TOOLS.iter().any(|tool| bot.lists(tool))
}

pub(super) fn tools(repo: &Repo, store: &Store) -> impl Iterator<Item = Tool<ToolContext>> {
    let desk = Arc::new(Desk { repo: repo.clone(), store: store.clone(), turn: Mutex::default() });
    files::tools(&desk).into_iter().chain(phases::tools(&desk))
}

struct Desk {
    repo: Repo,
    store: Store,
    turn: Mutex<()>,
}

/// One bot's turn to change the repo: no other bot of this process does between check and change.
struct Draft<'a> {
    desk: &'a Desk,
    context: ToolContext,
    snapshot: Arc<Snapshot>,
    _turn: MutexGuard<'a, ()>,
}

impl Desk {
    async fn draft(&self, context: ToolContext) -> Result<Draft<'_>, ToolError> {
        let _turn = self.turn.lock().await;
        let snapshot = self.repo.sync().await;
        if let Some(why) = snapshot.stale() {
            return Err(ToolError::new(format!(
                "Nothing was changed. The repo was not read: {why}"
            )));
        }
        Ok(Draft { desk: self, context, snapshot, _turn })
    }

    async fn locate(&self, path: String) -> Result<RepoPath, ToolError> {
        let repo = self.repo.clone();
        blocking(move || footprint::locate(&repo, &path)).await
    }
}

impl Draft<'_> {
    /// A file that git ignores is off limits: that is where a checkout keeps secrets such as `.env`.
    async fn locate(&self, path: String) -> Result<RepoPath, ToolError> {
        let found = self.desk.locate(path).await?;
        let RepoPath { relative, absolute } = &found;
        if relative.is_empty() {
            return Err(ToolError::new("Give the path of a file, not the repo's root."));
        }
        if absolute.exists() && !absolute.is_dir() && self.snapshot.file(relative).is_none() {
            return Err(ToolError::new(format!(
                "`{relative}` is git-ignored, so it is off limits."
            )));
        }
        Ok(found)
    }

    async fn write(self, path: String, text: String, summary: &str) -> Result<(), ToolError> {
        if text.len() > MAX_FILE_BYTES || text.contains('\0') {
            return Err(ToolError::new("A file must be text of at most 2 MiB, with no NUL."));
        }
        let footprint = Footprint::of_write(&self.snapshot, &path, &text);
        self.save(Change::Write { path, text }, &footprint, summary).await
    }

    async fn save(
        self,
        change: Change,
        footprint: &Footprint,
        summary: &str,
    ) -> Result<(), ToolError> {
        let (Desk { repo, store, .. }, context) = (self.desk, &self.context);
        grants::check(&self.snapshot, &context.bot, footprint)?;
        let passed =
            Gatekeeper { store, context, snapshot: &self.snapshot }.check(footprint).await?;
        let message = format!("{summary}\n\nBy {} in job {}.", context.bot.id, context.job_id);
        repo.apply(change, &message).await.map_err(ToolError::new)?;
        // Spent last, so that neither a failed push nor a kill makes a person approve twice. One
        // that is left over is withdrawn if a bot ever takes the project back.
        for gate in passed {
            if let Err(error) = store.spend_approval(&gate).await {
                tracing::warn!(%error, ?gate, "a used approval could not be marked as spent");
            }
        }
        Ok(())
    }
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> Result<T, ToolError> + Send + 'static,
) -> Result<T, ToolError> {
    tokio::task::spawn_blocking(work).await.map_err(ToolError::new)?
}

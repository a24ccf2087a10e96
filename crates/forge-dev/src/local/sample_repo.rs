//! A copy of `deploy/starter-repo` that a person and their bots can change.

use std::fs;
use std::path::Path;

use anyhow::{Context, Result};
use orchestrator::cli::write_starter_repo;

/// Leaves an earlier copy as it is. Works aside, so that an interrupted run leaves no half of one.
pub(super) fn copy_once(repo: &Path) -> Result<()> {
    if repo.exists() {
        return Ok(());
    }
    let unfinished = repo.with_extension("unfinished");
    write_starter_repo(&unfinished)?;
    fs::rename(&unfinished, repo).with_context(|| format!("cannot make {}", repo.display()))
}

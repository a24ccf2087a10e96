//! A copy of `deploy/starter-repo` that a person and their bots can change.

use std::path::Path;
use std::{fs, io};

use anyhow::{Context, Result};

const STARTER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../deploy/starter-repo");

/// Leaves an earlier copy as it is. Works aside, so that an interrupted run leaves no half of one.
pub(super) fn copy_once(repo: &Path) -> Result<()> {
    if repo.exists() {
        return Ok(());
    }
    let unfinished = repo.with_extension("unfinished");
    copy(Path::new(STARTER), &unfinished)
        .and_then(|()| fs::rename(&unfinished, repo))
        .with_context(|| format!("cannot copy {STARTER} to {}", repo.display()))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    if !from.is_dir() {
        return fs::copy(from, to).map(drop);
    }
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let name = entry?.file_name();
        copy(&from.join(&name), &to.join(&name))
    })
}

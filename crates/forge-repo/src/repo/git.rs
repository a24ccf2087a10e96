//! Forge's own clone of a git repo, worked through the `git` program.
//!
//! Between operations the clone is exactly a commit of the remote branch. A change that cannot be
//! pushed is undone, since a redeploy would discard it anyway.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use tokio::process::Command;
use tokio::time::{Instant, timeout};

use super::WriteError;
use super::remote::Remote;
use crate::RepoPath;
use crate::text::shorten;

const CLONE_DEADLINE: Duration = Duration::from_secs(600);
const DEADLINE: Duration = Duration::from_secs(60);
const RIGHTS_LIFETIME: Duration = Duration::from_secs(60);
/// How often a push is tried while other writers keep getting in first.
const PUSH_TRIES: usize = 10;

const CONFIG: [&str; 10] = [
    "user.name=Forge",
    "user.email=forge@localhost",
    "commit.gpgSign=false",
    "core.hooksPath=/dev/null",
    "core.autocrlf=false",
    "core.quotePath=false",
    "gc.autoDetach=false",
    "maintenance.autoDetach=false",
    // The helper that speaks HTTP outlives a killed git, unless it gives up by itself.
    "http.lowSpeedLimit=1",
    "http.lowSpeedTime=20",
];

/// What git said when it failed, with no token in it.
#[derive(Debug, Clone, thiserror::Error)]
#[error("git {command}: {message}")]
pub struct GitError {
    command: String,
    message: String,
}

/// What becomes of a change if another writer has meanwhile pushed one to the same file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Overlap {
    Merge,
    Conflict,
}

pub(super) struct ManagedClone {
    remote: Remote,
    folder: PathBuf,
    branch: String,
    /// The commit of the remote branch that the files show.
    commit: String,
    rights: Option<(Instant, Result<(), WriteError>)>,
}

impl ManagedClone {
    pub(super) async fn new(
        remote: Remote,
        folder: &Path,
        branch: Option<&str>,
    ) -> Result<Self, GitError> {
        let failed = |message: String| GitError { command: "clone".into(), message };
        let folder = folder.to_owned();
        let path = folder.to_string_lossy();
        let mut args = vec!["clone", "--quiet", "--single-branch", "--no-tags", "--origin=origin"];
        args.extend(branch.into_iter().flat_map(|branch| ["--branch", branch]));
        args.extend(["--", &remote.url, &path]);
        run(&remote, Path::new("."), &args, CLONE_DEADLINE).await?;

        let no_branch =
            |_| failed("the branch has no commit; push one, or set FORGE_REPO_BRANCH".into());
        let commit = run(&remote, &folder, &["rev-parse", "--verify", "HEAD"], DEADLINE).await;
        let branch = run(&remote, &folder, &["symbolic-ref", "HEAD"], DEADLINE).await;
        let (commit, branch) = (commit.map_err(no_branch)?, branch.map_err(no_branch)?);
        Ok(Self { remote, folder, branch, commit, rights: None })
    }

    /// Brings the files up to date, and tells whether that changed anything.
    pub(super) async fn pull(&mut self) -> Result<bool, GitError> {
        let newest = self.fetch().await?;
        let moved = newest != self.commit;
        if moved {
            self.reset_to(newest).await?;
        }
        Ok(moved)
    }

    pub(super) async fn can_push(&mut self) -> Result<(), WriteError> {
        if let Some((asked, rights)) = &self.rights
            && asked.elapsed() < RIGHTS_LIFETIME
        {
            return rights.clone();
        }
        // A dry run to a new branch needs the right to push, and nothing else.
        let probe =
            self.git(&["push", "--dry-run", "origin", "HEAD:refs/heads/forge-write-check"]).await;
        if probe.is_err() {
            // A remote that cannot even be read is away, which says nothing of rights.
            self.git(&["ls-remote", "origin", "HEAD"]).await?;
        }
        let rights = probe.map(drop).map_err(|error| {
            WriteError::ReadOnly(format!("FORGE_REPO needs credentials that may push ({error})"))
        });
        self.rights = Some((Instant::now(), rights.clone()));
        rights
    }

    /// Commits what changed at these paths and pushes it, or else undoes it.
    pub(super) async fn publish(
        &mut self,
        paths: &[RepoPath],
        message: &str,
        overlap: Overlap,
    ) -> Result<(), WriteError> {
        let paths: Vec<_> = paths.iter().map(|path| path.relative.as_str()).collect();
        let outcome = match self.commit(&paths, message).await {
            Ok(true) => self.push(&paths, overlap).await,
            Ok(false) => Ok(()),
            Err(error) => Err(error.into()),
        };
        if outcome.is_err() {
            // Fails, harmlessly, unless a rebase stopped at a conflict.
            self.git(&["rebase", "--abort"]).await.ok();
            self.reset_to(self.commit.clone()).await?;
            self.git(&[&["clean", "--force", "-dx", "--"], &paths[..]].concat()).await?;
        }
        outcome
    }

    /// Tells whether there was anything to commit.
    async fn commit(&self, paths: &[&str], message: &str) -> Result<bool, GitError> {
        let status = ["status", "--porcelain", "--ignored", "--untracked-files=all", "--"];
        if self.git(&[&status, paths].concat()).await?.is_empty() {
            return Ok(false);
        }
        self.git(&[&["add", "--all", "--"], paths].concat()).await?;
        // Without the id, like edits by two clones in one second would be one commit.
        let message = shorten(&message.replace('\0', " "), 2000);
        let message = format!("--message={message}\n\nForge-Change: {:016x}", fastrand::u64(..));
        self.git(&["commit", "--quiet", &message]).await.map(|_| true)
    }

    async fn push(&mut self, paths: &[&str], overlap: Overlap) -> Result<(), WriteError> {
        let refspec = format!("HEAD:{}", self.branch);
        let mut tries = 1;
        while let Err(refusal) = self.git(&["push", "origin", &refspec]).await {
            let newest = self.fetch().await?;
            // The push may have arrived, and only its reply been lost.
            if self.git(&["merge-base", "--is-ancestor", "HEAD", &newest]).await.is_ok() {
                return Ok(self.reset_to(newest).await?);
            }
            let base = std::mem::replace(&mut self.commit, newest.clone());
            if newest == base || tries == PUSH_TRIES {
                self.rights = None;
                self.can_push().await?;
                return Err(refusal.into());
            }
            tries += 1;
            // A build may have left tracked files changed, which would stop the rebase.
            self.git(&["reset", "--quiet", "--hard"]).await?;
            let untouched = [&["diff", "--quiet", &base, &newest, "--"], paths].concat();
            if overlap == Overlap::Conflict && self.git(&untouched).await.is_err()
                || self.git(&["rebase", "--onto", &newest, &base]).await.is_err()
            {
                return Err(WriteError::Conflict(paths.join("` or `")));
            }
        }
        self.commit = self.git(&["rev-parse", "HEAD"]).await?;
        Ok(())
    }

    /// The newest commit of the remote branch.
    async fn fetch(&self) -> Result<String, GitError> {
        self.git(&["fetch", "--quiet", "origin", &self.branch]).await?;
        self.git(&["rev-parse", "--verify", "FETCH_HEAD"]).await
    }

    async fn reset_to(&mut self, commit: String) -> Result<(), GitError> {
        self.git(&["reset", "--quiet", "--hard", &commit]).await?;
        self.commit = commit;
        Ok(())
    }

    async fn git(&self, args: &[&str]) -> Result<String, GitError> {
        run(&self.remote, &self.folder, args, DEADLINE).await
    }
}

/// Runs git, which may ask nobody anything, and gives what it printed.
async fn run(
    remote: &Remote,
    folder: &Path,
    args: &[&str],
    deadline: Duration,
) -> Result<String, GitError> {
    let mut git = Command::new("git");
    git.current_dir(folder).stdin(Stdio::null()).kill_on_drop(true);
    git.envs([("GIT_TERMINAL_PROMPT", "0"), ("GIT_LITERAL_PATHSPECS", "1"), ("LC_ALL", "C")]);
    for inherited in ["FORGE_REPO", "GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_ASKPASS"] {
        git.env_remove(inherited);
    }
    if std::env::var_os("GIT_SSH_COMMAND").is_none() {
        git.env("GIT_SSH_COMMAND", "ssh -o BatchMode=yes");
    }
    git.args(CONFIG.iter().flat_map(|setting| ["-c", setting]));
    remote.authorize(&mut git);
    let message = match timeout(deadline, git.args(args).output()).await {
        Ok(Ok(output)) if output.status.success() => {
            return Ok(String::from_utf8_lossy(&output.stdout).trim().to_owned());
        }
        Ok(Ok(output)) => {
            let said = remote.redact(&String::from_utf8_lossy(&output.stderr));
            let lines = said.lines().filter(|line| !line.starts_with("hint:"));
            shorten(&lines.flat_map(str::split_whitespace).collect::<Vec<_>>().join(" "), 500)
        }
        Ok(Err(error)) => format!("cannot run it ({error}); is git installed?"),
        Err(_) => format!("no result within {deadline:?}"),
    };
    Err(GitError { command: args.first().copied().unwrap_or_default().to_owned(), message })
}

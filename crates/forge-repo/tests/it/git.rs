//! Managed clones of a real git remote.

use std::path::Path;
use std::process::Command;

use forge_repo::{Change, Repo, RepoSettings, WriteError};
use test_kit::eventually;

use crate::changes::{append, write};
use crate::fixture::{Folder, open, text};

struct Remote(Folder);

impl Remote {
    fn new() -> Self {
        let folder = Folder::with(&[("a.md", "1\n2\n3\n4\n5\n"), (".gitignore", "*.log")]);
        git(&folder.root(), &["init", "--initial-branch=trunk"]);
        git(&folder.root(), &["add", "."]);
        git(&folder.root(), &["commit", "--message=Begin"]);
        git(&folder.root(), &["clone", "--bare", ".", "../remote.git"]);
        Self(folder)
    }

    fn path(&self) -> std::path::PathBuf {
        self.0.root().with_file_name("remote.git")
    }

    /// A clone that fetches only when it is told to.
    async fn clone(&self) -> Repo {
        self.clone_fetching_every(3600).await
    }

    async fn clone_fetching_every(&self, seconds: u64) -> Repo {
        let settings = RepoSettings::new(format!("file://{}", self.path().display()));
        open(&RepoSettings { repo_fetch_seconds: seconds.try_into().unwrap(), ..settings }).await
    }

    fn show(&self, path: &str) -> String {
        git(&self.path(), &["show", &format!("trunk:{path}")])
    }
}

fn git(folder: &Path, args: &[&str]) -> String {
    let identity = ["-c", "user.name=Test", "-c", "user.email=test@localhost"];
    let output =
        Command::new("git").current_dir(folder).args(identity).args(args).output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

#[track_caller]
fn assert_clean(repo: &Repo, remote: &Remote) {
    assert_eq!(git(repo.root(), &["status", "--porcelain", "--ignored"]), "");
    assert_eq!(
        git(repo.root(), &["rev-parse", "HEAD"]),
        git(&remote.path(), &["rev-parse", "trunk"])
    );
}

#[tokio::test]
async fn changes_are_pushed_and_reach_another_clone_on_its_timer() {
    let remote = Remote::new();
    let (writer, reader) = (remote.clone().await, remote.clone_fetching_every(1).await);
    writer.can_write().await.unwrap();
    writer.apply(write("-n *.md", "new"), "--Add a note").await.unwrap();
    writer.apply(write("-n *.md", "new"), "Change nothing").await.unwrap();
    writer
        .apply(Change::Move { from: "-n *.md".into(), to: "x/é.md".into() }, "Move")
        .await
        .unwrap();
    writer.apply(Change::Delete { path: "a.md".into() }, "Delete").await.unwrap();
    let log = git(&remote.path(), &["log", "--all", "--format=%s"]);
    assert_eq!(log, "Delete\nMove\n--Add a note\nBegin\n");
    assert_clean(&writer, &remote);
    eventually("the fetch", async || text(&reader, "a.md").is_none().then_some(())).await;
    assert_eq!(text(&reader, "x/é.md").unwrap(), "new");

    let root = writer.root().to_owned();
    drop(writer);
    assert!(!root.exists());
}

#[tokio::test]
async fn a_stale_write_is_rebased_or_else_refused() {
    let remote = Remote::new();
    let (first, second) = (remote.clone().await, remote.clone().await);
    first.apply(write("a.md", "one\n2\n3\n4\n5\n"), "First").await.unwrap();
    second.apply(write("a.md", "1\n2\n3\n4\nfive\n"), "Second").await.unwrap();
    let merged = "one\n2\n3\n4\nfive\n";
    assert_eq!(remote.show("a.md"), merged);

    let conflict = first.apply(write("a.md", "one\n2\n3\n4\nV\n"), "Third").await;
    assert!(matches!(conflict, Err(WriteError::Conflict(_))), "{conflict:?}");
    assert_clean(&first, &remote);
    assert_eq!(text(&first, "a.md").unwrap(), merged);
    first.apply(write("a.md", "again"), "Retry").await.unwrap();
    assert_eq!(remote.show("a.md"), "again");
}

#[tokio::test]
async fn two_clones_that_append_at_once_both_succeed() {
    let remote = Remote::new();
    let (first, second) = (remote.clone().await, remote.clone().await);
    let add = async |repo: &Repo| {
        for _ in 0..3 {
            repo.apply(append("todo.md", "line".into()), "Add").await.unwrap();
        }
    };
    tokio::join!(add(&first), add(&second));
    assert_eq!(remote.show("todo.md").lines().count(), 6);
}

#[tokio::test]
async fn what_cannot_be_pushed_is_undone() {
    let remote = Remote::new();
    let repo = remote.clone().await;
    let ignored = repo.apply(write("x/build.log", ""), "Log").await.unwrap_err();
    assert!(ignored.to_string().contains("ignored"), "{ignored}");
    assert_clean(&repo, &remote);

    git(&remote.path(), &["config", "receive.hideRefs", "refs/heads/trunk"]);
    let refused = repo.apply(write("x/new.md", ""), "New").await.unwrap_err();
    assert!(refused.to_string().contains("rejected"), "{refused}");
    assert_clean(&repo, &remote);
    assert_eq!(text(&repo, "x/new.md"), None);
}

#[tokio::test]
async fn a_failed_fetch_keeps_the_snapshot_and_a_rewritten_branch_is_followed() {
    let remote = Remote::new();
    let repo = remote.clone().await;
    let away = remote.path().with_extension("away");
    std::fs::rename(remote.path(), &away).unwrap();
    assert!(repo.sync().await.stale().unwrap().cause.contains("the fetch failed"));
    assert!(matches!(repo.can_write().await, Err(WriteError::Git(_))));
    assert!(repo.apply(write("a.md", "lost"), "Lost").await.is_err());
    assert_eq!(text(&repo, "a.md").unwrap(), "1\n2\n3\n4\n5\n");

    std::fs::rename(&away, remote.path()).unwrap();
    assert_eq!(repo.sync().await.stale(), None);
    remote.0.write("a.md", "rewritten");
    git(&remote.0.root(), &["commit", "--all", "--amend", "--no-edit"]);
    git(&remote.0.root(), &["push", "--force", "../remote.git", "trunk"]);
    repo.sync().await;
    assert_eq!(text(&repo, "a.md").unwrap(), "rewritten");
}

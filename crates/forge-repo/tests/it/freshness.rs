//! A folder's changes reach the snapshot.

use std::fs;
use std::sync::Arc;

use forge_repo::Repo;
use test_kit::eventually;

use crate::fixture::{Folder, text};

async fn shows(repo: &Repo, path: &str, expected: Option<&str>) {
    let description = format!("{path} holds {expected:?}");
    eventually(&description, async || (text(repo, path).as_deref() == expected).then_some(()))
        .await;
}

#[tokio::test]
async fn every_kind_of_change_shows_unasked() {
    let folder = Folder::with(&[("a/one.md", "1"), ("target.md", "old")]);
    folder.link("a/link.md", "../target.md");
    let repo = folder.open().await;
    let changes = repo.changes();

    folder.write("a/one.md", "2");
    shows(&repo, "a/one.md", Some("2")).await;
    assert!(changes.has_changed().unwrap());
    folder.write("target.md", "new");
    shows(&repo, "a/link.md", Some("new")).await;
    folder.write("b/c/d/deep.md", "3");
    shows(&repo, "b/c/d/deep.md", Some("3")).await;
    fs::rename(folder.root().join("b"), folder.root().join("moved")).unwrap();
    shows(&repo, "b/c/d/deep.md", None).await;
    folder.write("moved/c/d/deep.md", "4");
    shows(&repo, "moved/c/d/deep.md", Some("4")).await;
    folder.write(".gitignore", "deep.md");
    shows(&repo, "moved/c/d/deep.md", None).await;
    fs::remove_dir_all(folder.root().join("a")).unwrap();
    shows(&repo, "a/one.md", None).await;
}

#[tokio::test]
async fn sync_shows_each_write_and_keeps_what_is_unchanged() {
    let folder = Folder::with(&[("kept.md", "kept"), ("x/n.md", "")]);
    let repo = folder.open().await;
    let first = repo.snapshot();
    assert!(Arc::ptr_eq(&first, &repo.sync().await));
    for word in ["aaa", "bbb", "ccc", "ddd"] {
        folder.write("x/n.md", word);
        assert_eq!(repo.sync().await.search(word, 0, 1).hits[0].text, word);
    }
    assert_eq!(repo.snapshot().search("aaa", 0, 1).total, 0);
    assert!(Arc::ptr_eq(first.file("kept.md").unwrap(), repo.snapshot().file("kept.md").unwrap()));
}

#[tokio::test]
async fn sync_shows_a_write_to_a_links_target_in_an_ignored_folder() {
    let folder = Folder::with(&[(".gitignore", "build/"), ("build/made.md", "old")]);
    folder.link("link.md", "build/made.md");
    let repo = folder.open().await;
    folder.write("build/made.md", "new");
    repo.sync().await;
    assert_eq!(text(&repo, "link.md").unwrap(), "new");
}

#[tokio::test]
async fn a_folder_that_vanishes_is_served_stale_until_it_returns() {
    let folder = Folder::with(&[("a.md", "1")]);
    let repo = folder.open().await;
    fs::rename(folder.root(), folder.root().with_file_name("away")).unwrap();
    assert!(repo.sync().await.stale().unwrap().cause.contains("unreadable"));
    assert_eq!(text(&repo, "a.md").unwrap(), "1");
    folder.write("a.md", "2");
    shows(&repo, "a.md", Some("2")).await;
    assert_eq!(repo.snapshot().stale(), None);
}

//! Changes to a plain folder, and their confinement.

use forge_repo::{Change, PathError, WriteError};

use crate::fixture::{Folder, text};

pub(crate) fn write(path: &str, text: &str) -> Change {
    Change::Write { path: path.into(), text: text.into() }
}

pub(crate) fn append(path: &str, line: String) -> Change {
    Change::edit(path, move |old| Ok(format!("{}{line}\n", old.unwrap_or_default())))
}

#[tokio::test]
async fn a_change_shows_as_soon_as_it_succeeds() {
    let folder = Folder::with(&[("taken.md", "")]);
    let repo = folder.open().await;
    let moving = |to: &str| Change::Move { from: "a/b/c.md".into(), to: to.into() };
    let deleting = || Change::Delete { path: "d/e.md".into() };
    repo.can_write().await.unwrap();

    repo.apply(write("a/b/c.md", "1"), "").await.unwrap();
    assert_eq!(text(&repo, "a/b/c.md").unwrap(), "1");
    assert!(matches!(repo.apply(moving("taken.md"), "").await, Err(WriteError::Exists(_))));
    repo.apply(moving("d/e.md"), "").await.unwrap();
    assert_eq!((text(&repo, "a/b/c.md"), text(&repo, "d/e.md")), (None, Some("1".into())));
    let refused = repo.apply(Change::edit("d/e.md", |_| Err("no".into())), "").await;
    assert_eq!(refused.unwrap_err().to_string(), "no");
    repo.apply(deleting(), "").await.unwrap();
    assert_eq!(text(&repo, "d/e.md"), None);
    assert!(matches!(repo.apply(deleting(), "").await, Err(WriteError::Missing(_))));
}

#[tokio::test]
async fn edits_at_the_same_time_lose_nothing() {
    let folder = Folder::with(&[]);
    let repo = folder.open().await;
    let mut edits = tokio::task::JoinSet::new();
    for number in 0..20 {
        let repo = repo.clone();
        edits.spawn(
            async move { repo.apply(append("log.md", number.to_string()), "").await.unwrap() },
        );
    }
    edits.join_all().await;
    assert_eq!(text(&repo, "log.md").unwrap().lines().count(), 20);
}

#[tokio::test]
async fn no_path_leads_out_of_the_repo_or_into_git() {
    let folder = Folder::with(&[("../outside/a.md", ""), (".git/config", ""), ("real/a.md", "")]);
    folder.link("out", "../outside");
    folder.link("dangling.md", "../outside/new.md");
    folder.link("meta", ".git");
    folder.link("alias", "real");
    let repo = folder.open().await;
    let absolute = folder.root().with_file_name("outside").join("new.md");
    for path in [
        "../outside/new.md",
        "real/../../outside/new.md",
        "..\\outside\\new.md",
        absolute.to_str().unwrap(),
        "out/new.md",
        "dangling.md",
        ".GIT/config",
        "real/.git/x",
        "meta/config",
        "nul\0.md",
    ] {
        assert!(
            matches!(repo.apply(write(path, "x"), "").await, Err(WriteError::Path(_))),
            "{path}"
        );
    }
    assert!(!absolute.exists());
    assert_eq!(repo.resolve("out"), Err(PathError::Outside("out".into())));
    assert_eq!(repo.resolve("./alias//new/../b.md").unwrap().relative, "real/b.md");
}

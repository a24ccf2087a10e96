//! A folder of files, opened as a repo.

use std::path::{Path, PathBuf};

use forge_repo::{Repo, RepoSettings, discovery_tools};
use serde_json::Value;
use tempfile::TempDir;

/// The repo is a subfolder, so that there is an outside to keep out of.
pub(crate) struct Folder(TempDir);

impl Folder {
    pub(crate) fn with(files: &[(&str, &str)]) -> Self {
        let folder = Self(TempDir::new().unwrap());
        std::fs::create_dir(folder.root()).unwrap();
        for (path, text) in files {
            folder.write(path, text);
        }
        folder
    }

    pub(crate) fn root(&self) -> PathBuf {
        self.0.path().join("repo")
    }

    pub(crate) fn write(&self, path: impl AsRef<Path>, bytes: impl AsRef<[u8]>) {
        std::fs::write(self.place(path.as_ref()), bytes).unwrap();
    }

    pub(crate) fn link(&self, path: &str, target: &str) {
        std::os::unix::fs::symlink(target, self.place(path.as_ref())).unwrap();
    }

    pub(crate) async fn open(&self) -> Repo {
        open(&RepoSettings::new(self.root())).await
    }

    fn place(&self, path: &Path) -> PathBuf {
        let path = self.root().join(path);
        std::fs::create_dir_all(path.parent().unwrap()).unwrap();
        path
    }
}

pub(crate) async fn open(settings: &RepoSettings) -> Repo {
    Repo::open(settings).await.unwrap().unwrap()
}

pub(crate) async fn call(repo: &Repo, tool: &str, arguments: Value) -> Value {
    discovery_tools(repo).call(tool, (), arguments).await.unwrap()
}

pub(crate) async fn refusal(repo: &Repo, tool: &str, arguments: Value) -> String {
    discovery_tools(repo).call(tool, (), arguments).await.unwrap_err().message().to_owned()
}

/// One field of each entry of a list.
pub(crate) fn column<'a>(list: &'a Value, field: &str) -> Vec<&'a str> {
    list.as_array().unwrap().iter().map(|entry| entry[field].as_str().unwrap_or("-")).collect()
}

/// The text of a file in the newest snapshot.
pub(crate) fn text(repo: &Repo, path: &str) -> Option<String> {
    Some(repo.snapshot().file(path)?.document()?.text().to_owned())
}

//! The changes that can be made to the repo's files.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use super::GitError;
use crate::{PathError, RepoPath, paths};

type Editor = dyn Fn(Option<&str>) -> Result<String, String> + Send + Sync;

/// One change, for [`Repo::apply`](crate::Repo::apply). Paths are from the repo's root, and are
/// confined as [`Repo::resolve`](crate::Repo::resolve) confines them.
pub enum Change {
    /// Creates or replaces a file, and creates the folders above it.
    Write { path: String, text: String },
    /// Moves a file or a folder to a path that is still free.
    Move { from: String, to: String },
    /// Deletes a file, or a folder that is empty.
    Delete { path: String },
    /// See [`Change::edit`].
    Edit { path: String, edit: Box<Editor> },
}

#[derive(Debug, Clone, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Path(#[from] PathError),
    #[error("`{0}` does not exist")]
    Missing(String),
    #[error("`{0}` already exists; delete it first, or choose another path")]
    Exists(String),
    /// What the function of an edit answered.
    #[error("{0}")]
    Refused(String),
    #[error("cannot change `{path}`: {cause}")]
    Io { path: String, cause: String },
    #[error("someone else changed `{0}` meanwhile, so nothing was saved; read it again and retry")]
    Conflict(String),
    #[error("the repo is read-only: {0}")]
    ReadOnly(String),
    #[error("nothing was saved: {0}")]
    Git(GitError),
    #[error("the repo is shutting down; try again")]
    Stopped,
}

impl From<GitError> for WriteError {
    fn from(error: GitError) -> Self {
        Self::Git(error)
    }
}

impl Change {
    /// Replaces a file's text (`None` if there is no such file) by what `edit` makes of it, with no
    /// other change in between. An `Err` refuses the change, in those words. In a managed clone,
    /// `edit` is given the newest text, and is called again if another writer gets in first.
    pub fn edit(
        path: impl Into<String>,
        edit: impl Fn(Option<&str>) -> Result<String, String> + Send + Sync + 'static,
    ) -> Self {
        Self::Edit { path: path.into(), edit: Box::new(edit) }
    }

    /// Makes the change on disk, and tells where.
    pub(super) fn make(&self, root: &Path) -> Result<Vec<RepoPath>, WriteError> {
        let resolve = |path: &str| match paths::resolve(root, path)? {
            path if path.relative.is_empty() => {
                Err(WriteError::Refused("give the path of a file, not the repo's root".into()))
            }
            path => Ok(path),
        };
        match self {
            Self::Write { path, text } => {
                let path = resolve(path)?;
                write(&path.absolute, text).map_err(failed(&path))?;
                Ok(vec![path])
            }
            Self::Edit { path, edit } => {
                let path = resolve(path)?;
                let old = match fs::read_to_string(&path.absolute) {
                    Err(error) if error.kind() == ErrorKind::NotFound => None,
                    text => Some(text.map_err(failed(&path))?),
                };
                let new = edit(old.as_deref()).map_err(WriteError::Refused)?;
                if old.as_ref() != Some(&new) {
                    write(&path.absolute, &new).map_err(failed(&path))?;
                }
                Ok(vec![path])
            }
            Self::Move { from, to } => {
                let (from, to) = (resolve(from)?, resolve(to)?);
                from.absolute.metadata().map_err(failed(&from))?;
                if to.absolute.exists() {
                    return Err(WriteError::Exists(to.relative));
                }
                make_folder_for(&to.absolute).map_err(failed(&to))?;
                fs::rename(&from.absolute, &to.absolute).map_err(failed(&from))?;
                Ok(vec![from, to])
            }
            Self::Delete { path } => {
                let path = resolve(path)?;
                let remove = if path.absolute.is_dir() { fs::remove_dir } else { fs::remove_file };
                remove(path.absolute.clone()).map_err(failed(&path))?;
                Ok(vec![path])
            }
        }
    }
}

/// Replaces the file in one step, so that no reader and no crash finds half of it.
fn write(path: &Path, text: &str) -> io::Result<()> {
    let permissions = path.metadata().map_or(Permissions::from_mode(0o644), |it| it.permissions());
    let mut draft = tempfile::NamedTempFile::new_in(make_folder_for(path)?)?;
    draft.write_all(text.as_bytes())?;
    draft.as_file().set_permissions(permissions)?;
    draft.as_file().sync_data()?;
    draft.persist(path)?;
    Ok(())
}

fn make_folder_for(path: &Path) -> io::Result<&Path> {
    let folder = path.parent().unwrap_or(path);
    fs::create_dir_all(folder).map(|()| folder)
}

fn failed(path: &RepoPath) -> impl Fn(io::Error) -> WriteError {
    |error| match error.kind() {
        ErrorKind::NotFound => WriteError::Missing(path.relative.clone()),
        _ => WriteError::Io { path: path.relative.clone(), cause: error.to_string() },
    }
}

//! Paths that are confined to the repo.

use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// A place in the repo, which need not exist yet. It holds no symlink, so a rule about
/// [`relative`](Self::relative) cannot be dodged by going through one.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct RepoPath {
    /// From the repo's root, with `/` between folders. Empty for the root itself.
    pub relative: String,
    pub absolute: PathBuf,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum PathError {
    #[error("`{0}` is outside the repo; give a path relative to the repo's root")]
    Outside(String),
    #[error("`{0}` is inside .git, which is off limits")]
    InGit(String),
    #[error("`{path}` cannot be followed: {cause}")]
    Unusable { path: String, cause: String },
}

/// Resolves a path as a user gave it. `root` is canonical.
pub(crate) fn resolve(root: &Path, path: &str) -> Result<RepoPath, PathError> {
    let unusable = |cause: String| PathError::Unusable { path: path.to_owned(), cause };
    let mut absolute = root.to_owned();
    for name in normalize(path)?.split('/').filter(|name| !name.is_empty()) {
        absolute.push(name);
        match absolute.symlink_metadata() {
            Ok(metadata) if metadata.is_symlink() => absolute = follow(root, &absolute, path)?,
            Err(error) if error.kind() != ErrorKind::NotFound => {
                return Err(unusable(error.to_string()));
            }
            _ => {}
        }
    }
    let relative = absolute.strip_prefix(root).ok().and_then(Path::to_str);
    let relative = relative.ok_or_else(|| unusable("its name is not UTF-8".into()))?.to_owned();
    Ok(RepoPath { relative, absolute })
}

/// The target of a symlink, if that is in the repo. Errors call the link `path`.
pub(crate) fn follow(root: &Path, link: &Path, path: &str) -> Result<PathBuf, PathError> {
    let target = link.canonicalize().map_err(|error| PathError::Unusable {
        path: path.to_owned(),
        cause: format!("it is a broken link: {error}"),
    })?;
    let inside = target.strip_prefix(root).map_err(|_| PathError::Outside(path.to_owned()))?;
    if inside.iter().any(|name| is_git(&name.to_string_lossy())) {
        return Err(PathError::InGit(path.to_owned()));
    }
    Ok(target)
}

/// The path without `.`, `..` or backslashes. The disk is not consulted.
pub(crate) fn normalize(path: &str) -> Result<String, PathError> {
    let outside = || PathError::Outside(path.to_owned());
    if path.starts_with(['/', '\\']) {
        return Err(outside());
    }
    let mut names = Vec::new();
    for name in path.split(['/', '\\']) {
        match name {
            "" | "." => {}
            ".." => drop(names.pop().ok_or_else(outside)?),
            _ if is_git(name) => return Err(PathError::InGit(path.to_owned())),
            _ => names.push(name),
        }
    }
    Ok(names.join("/"))
}

pub(crate) fn is_git(name: &str) -> bool {
    name.eq_ignore_ascii_case(".git")
}

pub(crate) fn join(folder: &str, name: &str) -> String {
    if folder.is_empty() { name.to_owned() } else { [folder, name].join("/") }
}

/// The folder of a path, and its last name.
pub(crate) fn split(path: &str) -> (&str, &str) {
    path.rsplit_once('/').unwrap_or(("", path))
}

/// The rest of `path`, if it lies below `folder`.
pub(crate) fn below<'a>(folder: &str, path: &'a str) -> Option<&'a str> {
    if folder.is_empty() { Some(path) } else { path.strip_prefix(folder)?.strip_prefix('/') }
}

/// A file's name without its extension, if it is markdown.
pub(crate) fn markdown_stem(name: &str) -> Option<&str> {
    let (stem, extension) = name.rsplit_once('.')?;
    ["md", "mdx", "markdown"].iter().any(|it| extension.eq_ignore_ascii_case(it)).then_some(stem)
}

//! What a change would do to the repo's files, worked out before it is made. Every rule is
//! checked against this, whichever tool asked for the change.

use std::{fs, io};

use agent_tools::ToolError;
use forge_repo::{Document, Repo, RepoPath, Snapshot, fold, is_phase_file, read_phase};

const MAX_MOVED_FILES: usize = 10_000;

/// A file is listed under every path by which symlinks make it appear.
#[derive(Default)]
pub(super) struct Footprint {
    pub(super) removed: Vec<String>,
    pub(super) written: Vec<Written>,
}

pub(super) struct Written {
    pub(super) path: String,
    /// The phase that it gives, if it is a project's Phase file.
    pub(super) phase: Option<String>,
    /// Where it was, if it is moved along with a folder.
    pub(super) carried_from: Option<String>,
}

/// Where a project is, or would be.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Place<'a> {
    pub(super) folder: &'a str,
    pub(super) department: &'a str,
    pub(super) project: &'a str,
}

impl<'a> Place<'a> {
    /// The project to which a file at this path could give a phase.
    pub(super) fn of_phase_file(path: &'a str) -> Option<Self> {
        let (folder, name) = path.rsplit_once('/')?;
        let [department, projects, project] = folder.split('/').collect::<Vec<_>>()[..] else {
            return None;
        };
        let gives_phase = projects.eq_ignore_ascii_case("projects") && is_phase_file(name);
        gives_phase.then_some(Self { folder, department, project })
    }
}

impl Footprint {
    pub(super) fn of_write(snapshot: &Snapshot, path: &str, text: &str) -> Self {
        let mut footprint = Self::default();
        footprint.write(snapshot, path, None, || Some(Document::parse(path, text)));
        footprint
    }

    pub(super) fn of_delete(snapshot: &Snapshot, path: &str) -> Result<Self, ToolError> {
        refuse_link_target(snapshot, path)?;
        Ok(Self { removed: routes(snapshot, path), written: Vec::new() })
    }

    /// Reads the disk, since a folder would take along what no snapshot shows.
    pub(super) fn of_move(
        snapshot: &Snapshot,
        from: &RepoPath,
        to: &str,
    ) -> Result<Self, ToolError> {
        refuse_link_target(snapshot, &from.relative)?;
        let unmovable = |error| ToolError::new(format!("Cannot move `{}`: {error}", from.relative));
        let mut footprint = Self::default();
        for (file, rest) in files_at(from).map_err(unmovable)? {
            if snapshot.file(&file.relative).is_none() {
                let why = format!("it holds `{}`, which is git-ignored", file.relative);
                return Err(unmovable(io::Error::other(why)));
            }
            let carried_from = (!rest.is_empty()).then_some(file.relative.as_str());
            let read = || Document::read(&file.relative, &file.absolute).ok();
            footprint.write(snapshot, &format!("{to}{rest}"), carried_from, read);
            footprint.removed.extend(routes(snapshot, &file.relative));
        }
        Ok(footprint)
    }

    pub(super) fn paths(&self) -> impl Iterator<Item = &str> {
        self.removed.iter().chain(self.written.iter().map(|file| &file.path)).map(String::as_str)
    }

    fn write(
        &mut self,
        snapshot: &Snapshot,
        path: &str,
        carried_from: Option<&str>,
        read: impl Fn() -> Option<Document>,
    ) {
        self.written.extend(routes(snapshot, path).into_iter().map(|path| Written {
            phase: Place::of_phase_file(&path).and_then(|_| read_phase(read()?.text())),
            carried_from: carried_from.map(str::to_owned),
            path,
        }));
    }
}

/// Resolves a path, giving each name that exists the letter case that it has on disk. Otherwise a
/// bot could make a twin of a folder, which the repo would take for the same.
pub(super) fn locate(repo: &Repo, path: &str) -> Result<RepoPath, ToolError> {
    let resolve = |path: &str| repo.resolve(path).map_err(ToolError::new);
    let mut found = resolve("")?;
    for name in resolve(path.trim())?.relative.split('/') {
        let twin = || {
            let mut names = fs::read_dir(&found.absolute).ok()?.flatten().map(|it| it.file_name());
            names.find(|other| fold(&other.to_string_lossy()) == fold(name))?.into_string().ok()
        };
        let twin = if found.absolute.join(name).exists() { None } else { twin() };
        found = resolve(&format!("./{}/{}", found.relative, twin.as_deref().unwrap_or(name)))?;
    }
    Ok(found)
}

/// What is left of `path` after `ancestor`: nothing, or `/` and more.
pub(super) fn rest_of<'a>(path: &'a str, ancestor: &str) -> Option<&'a str> {
    path.strip_prefix(ancestor).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

fn routes(snapshot: &Snapshot, real_path: &str) -> Vec<String> {
    let through_links = snapshot.links().filter_map(|(link, target)| {
        rest_of(real_path, target).map(|rest| format!("{link}{rest}"))
    });
    through_links.chain([real_path.to_owned()]).collect()
}

/// A broken link is not in any snapshot, so its target could then be made anew, unchecked.
fn refuse_link_target(snapshot: &Snapshot, path: &str) -> Result<(), ToolError> {
    match snapshot.links().find(|(_, target)| rest_of(target, path).is_some()) {
        Some((link, _)) => Err(ToolError::new(format!(
            "The link `{link}` leads to `{path}`, so only a person can move or delete it."
        ))),
        None => Ok(()),
    }
}

/// The file at a path or the files below it, each with the rest of its path.
fn files_at(top: &RepoPath) -> io::Result<Vec<(RepoPath, String)>> {
    let (mut files, mut unvisited) = (Vec::new(), vec![top.clone()]);
    while let Some(path) = unvisited.pop() {
        let kind = path.absolute.symlink_metadata()?.file_type();
        if kind.is_symlink() || path.absolute.ends_with(".git") {
            return Err(io::Error::other(format!("it holds `{}`, a link or .git", path.relative)));
        } else if files.len() > MAX_MOVED_FILES {
            return Err(io::Error::other(format!("it holds over {MAX_MOVED_FILES} files")));
        } else if kind.is_dir() {
            for entry in fs::read_dir(&path.absolute)? {
                let entry = entry?;
                let relative = format!("{}/{}", path.relative, entry.file_name().display());
                unvisited.push(RepoPath { relative, absolute: entry.path() });
            }
        } else {
            let rest = path.relative[top.relative.len()..].to_owned();
            files.push((path, rest));
        }
    }
    Ok(files)
}

//! Reads the disk into a tree of [`Folder`]s, keeping whatever is unchanged since the last scan.
//!
//! The walk is Forge's own, since a library's cannot skip the folders that no change has touched.

use std::collections::HashSet;
use std::fs::{self, DirEntry, Metadata};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use ignore::gitignore::Gitignore;

use crate::paths::{self, PathError};
use crate::tree::{self, File, Folder};
use crate::{Document, Warning, fold};

const MAX_DEPTH: usize = 64;
/// Folders that link to each other have more routes through them than could ever be walked.
const MAX_LINKS_IN_A_PATH: usize = 2;
/// The coarsest file systems keep times to two seconds.
const CLOCK_GRAIN_SECONDS: i64 = 2;

/// What tells, without reading a file, that it is still the same.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct Stamp {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Stamp {
    fn of(metadata: &Metadata) -> Self {
        let changed = (metadata.ctime(), metadata.ctime_nsec());
        Self { inode: metadata.ino(), size: metadata.len(), changed }
    }
}

/// Where a scan looks.
#[derive(Debug)]
pub(crate) enum Scope {
    Everything,
    /// These files, and these folders with all that they hold, by their real paths.
    Paths(HashSet<PathBuf>),
}

pub(crate) struct Scanner {
    tree: Arc<Folder>,
    only_folder: Option<&'static str>,
    /// A file changed since this Unix time may have changed again under the same stamp.
    settled_before: i64,
}

impl Scanner {
    /// `root` is canonical.
    pub(crate) fn new(root: PathBuf, only_folder: Option<&'static str>) -> Self {
        let tree = Arc::new(Folder { on_disk: root, ..Folder::default() });
        Self { tree, only_folder, settled_before: 0 }
    }

    /// The tree as it is now: the same `Arc` as last time, if nothing changed. Fails only if the
    /// root cannot be listed. `watch` is told of each folder before anything in it is read.
    pub(crate) fn scan(&mut self, scope: &Scope, watch: &dyn Fn(&Path)) -> io::Result<Arc<Folder>> {
        let now = SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_secs() as i64;
        let (touched, everything) = match scope {
            Scope::Everything => (HashSet::new(), true),
            Scope::Paths(paths) => (paths.iter().map(PathBuf::as_path).collect(), false),
        };
        let mut walk = Walk {
            root: &self.tree.on_disk,
            only_folder: self.only_folder,
            to_list: touched.iter().filter_map(|path: &&Path| path.parent()).collect(),
            touched,
            settled_before: self.settled_before,
            watch,
            trail: Vec::new(),
        };
        self.tree = walk.visit(&self.tree, everything)?;
        if everything {
            self.settled_before = now - CLOCK_GRAIN_SECONDS;
        }
        Ok(self.tree.clone())
    }
}

struct Walk<'a> {
    root: &'a Path,
    only_folder: Option<&'a str>,
    touched: HashSet<&'a Path>,
    to_list: HashSet<&'a Path>,
    settled_before: i64,
    watch: &'a dyn Fn(&Path),
    /// From the root down to the folder that is being read.
    trail: Vec<Step>,
}

struct Step {
    on_disk: PathBuf,
    gitignore: Option<Arc<Gitignore>>,
    is_link: bool,
}

impl Walk<'_> {
    /// Brings a folder up to date. With `deep`, nothing below it is taken on trust.
    fn visit(&mut self, old: &Arc<Folder>, deep: bool) -> io::Result<Arc<Folder>> {
        let on_disk = old.on_disk.as_path();
        let is_link = self.trail.last().is_some_and(|parent| {
            on_disk.parent() != Some(&parent.on_disk) || !on_disk.ends_with(old.name())
        });
        let gitignore = old.gitignore.as_ref().map(|(_, rules)| rules.clone());
        self.trail.push(Step { on_disk: on_disk.to_owned(), gitignore, is_link });
        let new = self.refresh(old, deep || self.touched.contains(on_disk));
        self.trail.pop();
        new
    }

    fn refresh(&mut self, old: &Arc<Folder>, mut deep: bool) -> io::Result<Arc<Folder>> {
        // A link's target can change with no sign of it in the link's own folder.
        let must_list = deep || old.has_links || self.to_list.contains(old.on_disk.as_path());
        let mut new = if must_list { self.list(old)? } else { Folder::clone(old) };
        let stamp = |folder: &Folder| folder.gitignore.as_ref().map(|(stamp, _)| *stamp);
        deep |= stamp(old) != stamp(&new);
        for child in std::mem::take(&mut new.folders) {
            let is_new = tree::exactly(&old.folders, child.name(), Folder::name)
                .is_none_or(|known| !Arc::ptr_eq(known, &child));
            match self.visit(&child, deep || is_new) {
                Ok(child) => new.folders.push(child),
                Err(error) => new.skipped.extend(unreadable(&child.path, &error)),
            }
        }
        let unchanged = stamp(old) == stamp(&new)
            && (old.has_links, &old.skipped) == (new.has_links, &new.skipped)
            && same(&old.files, &new.files)
            && same(&old.folders, &new.folders);
        Ok(if unchanged { old.clone() } else { Arc::new(new) })
    }

    /// Reads one folder's files. Its subfolders are as they were, or empty if they are new.
    fn list(&mut self, old: &Folder) -> io::Result<Folder> {
        (self.watch)(&old.on_disk);
        let mut entries = fs::read_dir(&old.on_disk)?.collect::<io::Result<Vec<_>>>()?;
        entries.sort_by_cached_key(DirEntry::file_name);
        let mut new =
            Folder { path: old.path.clone(), on_disk: old.on_disk.clone(), ..Folder::default() };
        new.gitignore = gitignore(&entries, old);
        if let Some(step) = self.trail.last_mut() {
            step.gitignore = new.gitignore.as_ref().map(|(_, rules)| rules.clone());
        }
        for entry in entries {
            let name = entry.file_name();
            let name = name.to_string_lossy();
            let path = paths::join(&new.path, &name);
            if !paths::is_git(&name)
                && let Err(error) = self.add(&entry, &path, old, &mut new)
            {
                new.skipped.extend(unreadable(&path, &error));
            }
        }
        Ok(new)
    }

    fn add(&self, entry: &DirEntry, path: &str, old: &Folder, new: &mut Folder) -> io::Result<()> {
        let (kind, mut on_disk) = (entry.file_type()?, entry.path());
        if self.is_ignored(&on_disk, kind.is_dir()) {
            return Ok(());
        }
        if entry.file_name().to_str().is_none() {
            return Err(io::Error::other("its name is not UTF-8; rename it"));
        }
        let metadata = if kind.is_symlink() {
            new.has_links = true;
            on_disk = self.follow(&on_disk, path)?;
            // The target's folder may be an ignored one, which is never listed.
            (self.watch)(on_disk.parent().unwrap_or(self.root));
            on_disk.metadata()?
        } else {
            entry.metadata()?
        };
        let name = paths::split(path).1;
        if metadata.is_file() {
            let known = tree::exactly(&old.files, name, File::name);
            new.files.push(self.file(path, &on_disk, Stamp::of(&metadata), known));
        } else if !metadata.is_dir() {
            return Err(io::Error::other("it is not a regular file"));
        } else if self.trail.len() >= MAX_DEPTH {
            return Err(io::Error::other(format!("it is over {MAX_DEPTH} folders deep")));
        } else {
            new.folders.push(match tree::exactly(&old.folders, name, Folder::name) {
                Some(known) if known.on_disk == on_disk => known.clone(),
                _ => Arc::new(Folder { path: path.to_owned(), on_disk, ..Folder::default() }),
            });
        }
        Ok(())
    }

    fn follow(&self, link: &Path, path: &str) -> io::Result<PathBuf> {
        let target = paths::follow(self.root, link, path).map_err(|error| match error {
            PathError::Unusable { cause, .. } => io::Error::other(cause),
            PathError::Outside(_) => io::Error::other("it is a link that leads outside the repo"),
            PathError::InGit(_) => io::Error::other("it is a link that leads into .git"),
        })?;
        if self.trail.iter().any(|step| step.on_disk.starts_with(&target)) {
            return Err(io::Error::other("it is a link that leads round in a cycle"));
        }
        let links = self.trail.iter().filter(|step| step.is_link).count();
        if links >= MAX_LINKS_IN_A_PATH && target.is_dir() {
            return Err(io::Error::other("it is a link behind too many other links"));
        }
        Ok(target)
    }

    fn is_ignored(&self, on_disk: &Path, is_dir: bool) -> bool {
        let nearest_first = self.trail.iter().rev().filter_map(|step| step.gitignore.as_ref());
        nearest_first
            .filter(|rules| on_disk.starts_with(rules.path()))
            .map(|rules| rules.matched(on_disk, is_dir))
            .find(|verdict| !verdict.is_none())
            .is_some_and(|verdict| verdict.is_ignore())
    }

    fn file(
        &self,
        path: &str,
        on_disk: &Path,
        stamp: Stamp,
        known: Option<&Arc<File>>,
    ) -> Arc<File> {
        let real_path = on_disk.strip_prefix(self.root).ok().and_then(Path::to_str).unwrap_or(path);
        let known = known.filter(|known| known.stamp == stamp && known.real_path() == real_path);
        if let Some(known) = known
            && stamp.changed.0 < self.settled_before
        {
            return known.clone();
        }
        let is_wanted =
            self.only_folder.is_none_or(|it| paths::below(&fold(it), &fold(path)).is_some());
        let content =
            paths::markdown_stem(path).filter(|_| is_wanted).map(|_| {
                match Document::read(path, on_disk) {
                    Ok(document) => Ok(Arc::new(document)),
                    Err(error) => Err(Box::new(not_read(path, &error))),
                }
            });
        let target = (real_path != path).then(|| real_path.into());
        let file = File { path: path.into(), target, stamp, content };
        known.filter(|known| ***known == file).cloned().unwrap_or_else(|| Arc::new(file))
    }
}

fn gitignore(entries: &[DirEntry], old: &Folder) -> Option<(Stamp, Arc<Gitignore>)> {
    let entry = entries.iter().find(|entry| entry.file_name() == ".gitignore")?;
    let stamp = Stamp::of(&entry.metadata().ok().filter(Metadata::is_file)?);
    let known = old.gitignore.clone().filter(|(known, _)| *known == stamp);
    // Like git, pass over a pattern that does not parse.
    known.or_else(|| Some((stamp, Arc::new(Gitignore::new(entry.path()).0))))
}

/// An entry that was deleted during the scan is simply gone.
fn unreadable(path: &str, error: &io::Error) -> Option<Warning> {
    (error.kind() != io::ErrorKind::NotFound).then(|| not_read(path, error))
}

fn not_read(path: &str, error: &io::Error) -> Warning {
    Warning::new(path, format!("not read: {error}"))
}

fn same<T>(old: &[Arc<T>], new: &[Arc<T>]) -> bool {
    old.iter().map(Arc::as_ptr).eq(new.iter().map(Arc::as_ptr))
}

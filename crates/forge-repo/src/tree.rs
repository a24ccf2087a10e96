//! The repo's folders and files. A rescan shares every part that did not change.

use std::path::PathBuf;
use std::sync::Arc;

use ignore::gitignore::Gitignore;

use crate::scan::Stamp;
use crate::{Document, Warning, fold, paths};

#[derive(Debug, Default, Clone)]
pub(crate) struct Folder {
    pub(crate) path: String,
    /// Where it really is, with symlinks resolved.
    pub(crate) on_disk: PathBuf,
    /// Ordered by path.
    pub(crate) files: Vec<Arc<File>>,
    /// Ordered by path.
    pub(crate) folders: Vec<Arc<Folder>>,
    /// Entries that are in neither list, and why.
    pub(crate) skipped: Vec<Warning>,
    pub(crate) gitignore: Option<(Stamp, Arc<Gitignore>)>,
    pub(crate) has_links: bool,
}

/// Any file that is not ignored.
#[derive(Debug, PartialEq)]
pub struct File {
    pub(crate) path: Box<str>,
    /// The file's own path, if `path` leads to it through a symlink.
    pub(crate) target: Option<Box<str>>,
    pub(crate) stamp: Stamp,
    /// Only markdown is read.
    pub(crate) content: Option<Result<Arc<Document>, Box<Warning>>>,
}

impl File {
    /// Relative to the repo's root, with `/` between folders.
    pub fn path(&self) -> &str {
        &self.path
    }

    pub fn name(&self) -> &str {
        paths::split(&self.path).1
    }

    /// `None` unless the file is markdown. The error says why it could not be read.
    pub fn content(&self) -> Option<Result<&Arc<Document>, &Warning>> {
        Some(self.content.as_ref()?.as_ref().map_err(|warning| &**warning))
    }

    /// `None` unless the file is markdown that could be read.
    pub fn document(&self) -> Option<&Arc<Document>> {
        self.content()?.ok()
    }

    /// Why the file could not be read, or what of it could not.
    pub fn warnings(&self) -> Vec<Warning> {
        match self.content() {
            Some(Ok(document)) => document.warnings(),
            Some(Err(warning)) => vec![warning.clone()],
            None => Vec::new(),
        }
    }

    pub(crate) fn real_path(&self) -> &str {
        self.target.as_deref().unwrap_or(&self.path)
    }

    /// Whether this is `<stem>.md`, in any letter case.
    pub(crate) fn is_named(&self, stem: &str) -> bool {
        paths::markdown_stem(self.name()).is_some_and(|own| own.eq_ignore_ascii_case(stem))
    }
}

impl Folder {
    pub(crate) fn name(&self) -> &str {
        paths::split(&self.path).1
    }

    /// The folder at a normalized path below this one.
    pub(crate) fn subfolder(self: &Arc<Self>, path: &str) -> Option<&Arc<Self>> {
        let mut names = path.split('/').filter(|name| !name.is_empty());
        names.try_fold(self, |folder, name| named(&folder.folders, name, Self::name))
    }

    /// The file at a normalized path below this folder.
    pub(crate) fn file(self: &Arc<Self>, path: &str) -> Option<&Arc<File>> {
        let (folder, name) = paths::split(path);
        named(&self.subfolder(folder)?.files, name, File::name)
    }

    /// This folder and all below it, each before its children.
    pub(crate) fn walk(self: &Arc<Self>) -> impl Iterator<Item = &Arc<Self>> {
        let mut pending = vec![self];
        std::iter::from_fn(move || {
            let folder = pending.pop()?;
            pending.extend(folder.folders.iter().rev());
            Some(folder)
        })
    }

    pub(crate) fn all_files(self: &Arc<Self>) -> impl Iterator<Item = &Arc<File>> {
        self.walk().flat_map(|folder| &folder.files)
    }
}

/// The entry with exactly this name, among entries that are ordered by name.
pub(crate) fn exactly<'a, T>(
    entries: &'a [Arc<T>],
    name: &str,
    name_of: fn(&T) -> &str,
) -> Option<&'a Arc<T>> {
    entries.get(entries.binary_search_by(|entry| name_of(entry).cmp(name)).ok()?)
}

/// The entry with exactly this name, or else with this name in another letter case or normal form.
fn named<'a, T>(entries: &'a [Arc<T>], name: &str, name_of: fn(&T) -> &str) -> Option<&'a Arc<T>> {
    exactly(entries, name, name_of).or_else(|| {
        let folded = fold(name);
        entries.iter().find(|entry| fold(name_of(entry)) == folded)
    })
}

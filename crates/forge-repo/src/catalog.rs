//! The repo's layout: which folders and files are departments, projects and skills.

use std::collections::HashSet;
use std::sync::Arc;

use serde::Serialize;

use crate::text::{markdown, phase};
use crate::tree::{File, Folder};
use crate::{Document, Warning, fold, names, paths, same_name};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Department,
    Project,
    Skill,
}

impl std::fmt::Display for Kind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A top-level folder that has a README or a `Projects` folder.
#[derive(Debug)]
pub struct Department {
    /// Also its path.
    pub name: String,
    /// The README's `description`, or else its first paragraph.
    pub summary: String,
    pub warnings: Vec<Warning>,
}

/// A folder in a department's `Projects` folder.
#[derive(Debug)]
pub struct Project {
    pub name: String,
    pub department: String,
    pub path: String,
    pub phase: Option<String>,
    /// The path of the file that the phase is read from.
    pub phase_file: Option<String>,
    /// Whether the phase is one of `FORGE_FINISHED_PHASES`.
    pub finished: bool,
    /// Why the phase is missing or in doubt.
    pub warnings: Vec<Warning>,
    pub(crate) folder: Arc<Folder>,
}

/// A `SKILL.md`, anywhere in the repo.
#[derive(Debug)]
pub struct Skill {
    /// Its `name`, or else the name of its folder.
    pub name: String,
    /// Its `description`, or else its first paragraph.
    pub description: String,
    pub document: Arc<Document>,
    pub(crate) folder: Arc<Folder>,
}

impl Project {
    /// Every file in the project's folder and below it.
    pub fn files(&self) -> impl Iterator<Item = &Arc<File>> {
        self.folder.all_files()
    }
}

impl Skill {
    /// The path of the `SKILL.md`.
    pub fn path(&self) -> &str {
        self.document.path()
    }

    /// What of the `SKILL.md` could not be read, or is missing.
    pub fn warnings(&self) -> Vec<Warning> {
        let mut warnings = self.document.warnings();
        if self.description.is_empty() {
            warnings.push(Warning::new(self.path(), "it has no `description` and no paragraph"));
        }
        warnings
    }

    /// The files beside and below the `SKILL.md`, relative to its folder.
    pub fn files(&self) -> impl Iterator<Item = &str> {
        let others = self.folder.all_files().filter(|file| file.path() != self.path());
        others.filter_map(|file| paths::below(&self.folder.path, file.path()))
    }
}

/// Whether a file of this name, directly in a project's folder, can give the project its phase.
pub fn is_phase_file(name: &str) -> bool {
    let last_word = paths::markdown_stem(name).and_then(|stem| stem.rsplit(['_', '-', ' ']).next());
    last_word.is_some_and(|word| word.eq_ignore_ascii_case("phase"))
}

pub(crate) fn is_finished(phase: &str, finished_phases: &[String]) -> bool {
    finished_phases.iter().any(|finished| same_name(finished, phase))
}

/// Ordered by name.
pub(crate) fn departments(root: &Folder) -> Vec<Department> {
    let department = |folder: &Arc<Folder>| {
        let readme = folder.files.iter().find(|file| file.is_named("readme"));
        (readme.is_some() || project_lists(folder).next().is_some()).then(|| Department {
            name: folder.path.clone(),
            summary: readme
                .and_then(|file| file.document())
                .map(|it| describe(it))
                .unwrap_or_default(),
            warnings: readme.map(|file| file.warnings()).unwrap_or_default(),
        })
    };
    let mut departments: Vec<_> = visible_folders(root).filter_map(department).collect();
    departments.sort_by_cached_key(|department| fold(&department.name));
    departments
}

/// Ordered by department, and then by name.
pub(crate) fn projects(root: &Folder, finished_phases: &[String]) -> Vec<Project> {
    let mut projects = Vec::new();
    for department in visible_folders(root) {
        for folder in project_lists(department).flat_map(|list| visible_folders(list)) {
            projects.push(project(department, folder, finished_phases));
        }
    }
    projects.sort_by_cached_key(|project| (fold(&project.department), fold(&project.name)));
    projects
}

/// Ordered by name. A file that symlinks also lead to is one skill, not several.
pub(crate) fn skills(root: &Arc<Folder>, root_name: &str) -> Vec<Skill> {
    let mut files: Vec<_> = (root.walk())
        .flat_map(|folder| folder.files.iter().map(move |file| (folder, file)))
        .filter(|(_, file)| is_skill_file(file.name()))
        .collect();
    files.sort_by_key(|(_, file)| file.target.is_some());
    let mut seen = HashSet::new();
    files.retain(|(_, file)| seen.insert(file.real_path()));
    let skill = |(folder, file): (&Arc<Folder>, &Arc<File>)| {
        let document = file.document()?.clone();
        let folder_name = if folder.path.is_empty() { root_name } else { folder.name() };
        let name = document.frontmatter().text("name").unwrap_or_else(|| folder_name.to_owned());
        let name = names::bounded(&name).to_owned();
        Some(Skill { name, description: describe(&document), document, folder: folder.clone() })
    };
    let mut skills: Vec<_> = files.into_iter().filter_map(skill).collect();
    skills.sort_by_cached_key(|skill| fold(&skill.name));
    skills
}

pub(crate) fn is_skill_file(name: &str) -> bool {
    name.eq_ignore_ascii_case("skill.md")
}

fn project(department: &Folder, folder: &Arc<Folder>, finished_phases: &[String]) -> Project {
    let (file, phase, warnings) = match phase_files(folder)[..] {
        [] => {
            let cause = "it has no Phase.md, so its phase is unknown";
            (None, None, vec![Warning::new(&folder.path, cause)])
        }
        [file, ref others @ ..] => {
            let phase = phase_in(file);
            let mut warnings = file.warnings();
            if phase.is_none() && file.document().is_some() {
                warnings
                    .push(Warning::new(file.path(), "it gives no phase; add a `Phase: …` line"));
            }
            for other in others.iter().filter(|other| phase_in(other) != phase) {
                let cause = format!("it disagrees with {}, which is used; keep one", file.name());
                warnings.push(Warning::new(other.path(), cause));
            }
            (Some(file), phase, warnings)
        }
    };
    Project {
        name: folder.name().to_owned(),
        department: department.path.clone(),
        path: folder.path.clone(),
        finished: phase.as_ref().is_some_and(|phase| is_finished(phase, finished_phases)),
        phase,
        phase_file: file.map(|file| file.path().to_owned()),
        warnings,
        folder: folder.clone(),
    }
}

/// `Phase.md` and `<Project>_Phase.md`, in that order. Without either, any other `…_Phase.md`:
/// a renamed project keeps its files' names.
fn phase_files(project: &Folder) -> Vec<&File> {
    let is_own = |file: &&File| {
        let stem = paths::markdown_stem(file.name()).unwrap_or_default();
        file.is_named("phase") || same_name(stem, &format!("{} phase", project.name()))
    };
    let files = project.files.iter().map(|file| &**file).filter(|file| is_phase_file(file.name()));
    let (mut own, others): (Vec<_>, Vec<_>) = files.partition(is_own);
    own.sort_by_key(|file| !file.is_named("phase"));
    if own.is_empty() { others } else { own }
}

fn phase_in(file: &File) -> Option<String> {
    file.document().and_then(|document| phase::phase_of(document.frontmatter(), document.body()))
}

fn describe(document: &Document) -> String {
    let description = document.frontmatter().text("description");
    description.or_else(|| markdown::first_paragraph(document.body())).unwrap_or_default()
}

fn project_lists(department: &Folder) -> impl Iterator<Item = &Arc<Folder>> {
    department.folders.iter().filter(|folder| folder.name().eq_ignore_ascii_case("projects"))
}

/// `.github` has a README, but is no department.
fn visible_folders(parent: &Folder) -> impl Iterator<Item = &Arc<Folder>> {
    parent.folders.iter().filter(|folder| !folder.name().starts_with('.'))
}

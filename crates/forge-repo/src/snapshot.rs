//! The repo at one moment, and the look-ups on it.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use crate::catalog::{self, Department, Kind, Project, Skill};
use crate::names::{self, FuzzyNames, bounded, fold};
use crate::search::Index;
use crate::text::shorten;
use crate::tree::{File, Folder};
use crate::{Document, Warning, paths};

const MAX_SUGGESTIONS: usize = 5;
const MAX_CANDIDATES: usize = 20;

/// Everything that was in the repo at one moment. It never changes, and never reads the disk,
/// except to include a file that is not markdown.
pub struct Snapshot {
    pub(crate) tree: Arc<Folder>,
    pub(crate) index: Index,
    departments: Vec<Department>,
    projects: Vec<Project>,
    skills: Vec<Skill>,
    /// Items are numbered through the departments, then the projects, then the skills.
    by_name: HashMap<String, Vec<usize>>,
    fuzzy: FuzzyNames,
    unread: Vec<Warning>,
    stale: Option<Warning>,
}

/// Anything that has a name.
#[derive(Debug, Clone, Copy)]
pub enum Found<'a> {
    Department(&'a Department),
    Project(&'a Project),
    Skill(&'a Skill),
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum LookupError {
    #[error("no {kind} is named `{name}`. {}", suggest(*.kind, .nearest))]
    Unknown { kind: Kind, name: String, nearest: Vec<String> },
    #[error("{} {kind}s are named `{name}`. {}", .paths.len(), offer(*.kind, .paths))]
    Ambiguous { kind: Kind, name: String, paths: Vec<String> },
    #[error("{0}")]
    Unreadable(Warning),
}

fn suggest(kind: Kind, nearest: &[String]) -> String {
    match nearest {
        [] => format!("The repo has no {kind}s"),
        _ => format!("Nearest matches: {}", nearest.join(", ")),
    }
}

fn offer(kind: Kind, paths: &[String]) -> String {
    let other_way = if kind == Kind::Project { "its department, or " } else { "" };
    let shown = paths[..paths.len().min(MAX_CANDIDATES)].join(", ");
    let more = if paths.len() > MAX_CANDIDATES { ", … (`find` lists them all)" } else { "" };
    format!("To choose one, give {other_way}its path as the name: {shown}{more}")
}

impl Snapshot {
    /// `previous` lends the parts of its search index that still hold.
    pub(crate) fn new(
        tree: Arc<Folder>,
        finished_phases: &[String],
        stale: Option<Warning>,
        previous: Option<&Self>,
    ) -> Self {
        let root_name = tree.on_disk.file_name().unwrap_or_default().to_string_lossy();
        let unread = tree.walk().flat_map(|folder| {
            let files = folder.files.iter().filter_map(|file| file.content()?.err());
            folder.skipped.iter().chain(files).cloned()
        });
        let mut snapshot = Self {
            index: Index::new(&tree, previous.map(|previous| &previous.index)),
            departments: catalog::departments(&tree),
            projects: catalog::projects(&tree, finished_phases),
            skills: catalog::skills(&tree, &root_name),
            by_name: HashMap::new(),
            fuzzy: FuzzyNames::default(),
            unread: unread.collect(),
            stale,
            tree: tree.clone(),
        };
        snapshot.fuzzy = FuzzyNames::new(snapshot.names());
        let mut by_name = HashMap::<_, Vec<_>>::new();
        for (item, name) in snapshot.names() {
            by_name.entry(names::key(name)).or_default().push(item);
        }
        Self { by_name, ..snapshot }
    }

    /// Ordered by name.
    pub fn departments(&self) -> &[Department] {
        &self.departments
    }

    /// Ordered by department, and then by name.
    pub fn projects(&self) -> &[Project] {
        &self.projects
    }

    /// Ordered by name.
    pub fn skills(&self) -> &[Skill] {
        &self.skills
    }

    pub(crate) fn projects_of(&self, department: &Department) -> impl Iterator<Item = &Project> {
        let name = fold(&department.name);
        let start = self.projects.partition_point(|project| fold(&project.department) < name);
        let end = self.projects.partition_point(|project| fold(&project.department) <= name);
        self.projects[start..end].iter().filter(|project| project.department == department.name)
    }

    pub fn department(&self, name: &str) -> Result<&Department, LookupError> {
        self.look_up(Kind::Department, name, |found| match found {
            Found::Department(department) => Some(department),
            _ => None,
        })
    }

    /// A project by its name or its path.
    pub fn project(&self, name: &str, department: Option<&str>) -> Result<&Project, LookupError> {
        let within = |department: Option<&Department>| {
            self.look_up(Kind::Project, name, |found| match found {
                Found::Project(project) => {
                    department.is_none_or(|it| it.name == project.department).then_some(project)
                }
                _ => None,
            })
        };
        match department {
            Some(department) => within(Some(self.department(department)?)),
            None => within(None),
        }
    }

    /// A skill by its name, its folder's name or its path.
    pub fn skill(&self, name: &str) -> Result<&Skill, LookupError> {
        let skill = self.look_up(Kind::Skill, name, |found| match found {
            Found::Skill(skill) => Some(skill),
            _ => None,
        });
        let Err(LookupError::Unknown { .. }) = skill else { return skill };
        let unread = self.unread.iter().find(|warning| {
            let (folder, file) = paths::split(&warning.path);
            catalog::is_skill_file(file) && names::same_name(paths::split(folder).1, name)
        });
        unread.map_or(skill, |warning| Err(LookupError::Unreadable(warning.clone())))
    }

    /// The departments, projects and skills whose name resembles the query, best first.
    pub fn find(&self, query: &str) -> Vec<Found<'_>> {
        self.distinct(self.fuzzy.find(bounded(query))).collect()
    }

    /// The file at a path from the repo's root, in any letter case.
    pub fn file(&self, path: &str) -> Option<&Arc<File>> {
        self.tree.file(&paths::normalize(path).ok()?)
    }

    /// Every file in a folder and below it. The folder's path may be in any letter case.
    pub fn files_in(&self, folder: &str) -> impl Iterator<Item = &Arc<File>> + use<'_> {
        self.folder(folder).into_iter().flat_map(Folder::all_files)
    }

    /// The markdown in a folder and below it, and then whatever there could not be read.
    pub fn documents_in(
        &self,
        folder: &str,
    ) -> impl Iterator<Item = Result<&Arc<Document>, &Warning>> + use<'_> {
        let folder = self.folder(folder).into_iter();
        let read = folder.clone().flat_map(Folder::all_files).filter_map(|file| file.document());
        read.map(Ok).chain(folder.flat_map(|folder| self.unread_in(&folder.path)).map(Err))
    }

    /// Each symlink that is followed, as its path and the real path of its target.
    pub fn links(&self) -> impl Iterator<Item = (&str, &str)> {
        fn real_path<'a>(root: &Folder, folder: &'a Folder) -> &'a str {
            let inside = folder.on_disk.strip_prefix(&root.on_disk).ok();
            inside.and_then(|path| path.to_str()).unwrap_or(&folder.path)
        }
        let root = &*self.tree;
        self.tree.walk().filter(|folder| folder.has_links).flat_map(move |parent| {
            let files = parent.files.iter().map(|file| (file.path(), file.real_path()));
            let folders = parent.folders.iter().map(move |it| (&*it.path, real_path(root, it)));
            files.chain(folders).filter(move |(path, target)| {
                paths::split(target) != (real_path(root, parent), paths::split(path).1)
            })
        })
    }

    /// The files and folders that could not be read at all.
    pub fn unread(&self) -> &[Warning] {
        &self.unread
    }

    /// Why this snapshot may be out of date: the last fetch or scan failed.
    pub fn stale(&self) -> Option<&Warning> {
        self.stale.as_ref()
    }

    pub(crate) fn unread_in(&self, folder: &str) -> impl Iterator<Item = &Warning> {
        self.unread.iter().filter(move |warning| paths::below(folder, &warning.path).is_some())
    }

    fn folder(&self, path: &str) -> Option<&Arc<Folder>> {
        self.tree.subfolder(&paths::normalize(path).ok()?)
    }

    fn item(&self, number: usize) -> Found<'_> {
        let (departments, projects) = (self.departments.len(), self.projects.len());
        if number < departments {
            Found::Department(&self.departments[number])
        } else if number < departments + projects {
            Found::Project(&self.projects[number - departments])
        } else {
            Found::Skill(&self.skills[number - departments - projects])
        }
    }

    fn items(&self) -> impl Iterator<Item = Found<'_>> {
        let count = self.departments.len() + self.projects.len() + self.skills.len();
        (0..count).map(|number| self.item(number))
    }

    /// Each item's number with each of its names. A skill also answers to its folder's.
    fn names(&self) -> impl Iterator<Item = (usize, &str)> {
        self.items().enumerate().flat_map(|(number, found)| {
            let alias = match found {
                Found::Skill(skill) => Some(skill.folder.name()).filter(|it| *it != skill.name),
                _ => None,
            };
            std::iter::once(found.name()).chain(alias).map(move |name| (number, name))
        })
    }

    fn distinct(&self, numbers: Vec<usize>) -> impl Iterator<Item = Found<'_>> {
        let mut seen = HashSet::new();
        numbers.into_iter().filter(move |&number| seen.insert(number)).map(|it| self.item(it))
    }

    fn look_up<'a, T>(
        &'a self,
        kind: Kind,
        name: &str,
        wanted: impl Fn(Found<'a>) -> Option<&'a T>,
    ) -> Result<&'a T, LookupError> {
        let name = name.trim();
        let named = self.by_name.get(&names::key(name)).cloned().unwrap_or_default();
        let mut candidates: Vec<_> =
            self.distinct(named).filter(|it| wanted(*it).is_some()).collect();
        if candidates.is_empty() {
            candidates.extend(self.at_path(name).filter(|found| wanted(*found).is_some()));
        }
        // An item's own name beats an alias, and a name as typed beats one with other separators.
        let folded = fold(name);
        prefer(&mut candidates, |found| names::same_name(found.name(), name));
        prefer(&mut candidates, |found| fold(found.name()) == folded);
        prefer(&mut candidates, |found| found.path() == name);
        if let [only] = candidates[..]
            && let Some(item) = wanted(only)
        {
            return Ok(item);
        }
        let shown = shorten(name, 100);
        if candidates.is_empty() {
            let mut nearest =
                self.fuzzy.nearest(bounded(name), |it| wanted(self.item(it)).is_some());
            if nearest.is_empty() {
                nearest = self.fuzzy.nearest(bounded(name), |it| self.item(it).kind() == kind);
            }
            let nearest = self.distinct(nearest).take(MAX_SUGGESTIONS).map(Found::label).collect();
            return Err(LookupError::Unknown { kind, name: shown, nearest });
        }
        let paths = candidates.iter().map(|found| found.path().to_owned()).collect();
        Err(LookupError::Ambiguous { kind, name: shown, paths })
    }

    /// The items whose file or folder is at a path.
    fn at_path(&self, path: &str) -> impl Iterator<Item = Found<'_>> {
        let (folder, file) = (self.folder(path), self.file(path));
        let candidates = (folder.is_some() || file.is_some()).then(|| self.items());
        candidates.into_iter().flatten().filter(move |found| match (found, folder, file) {
            (Found::Skill(skill), _, Some(file)) => {
                [file.path(), file.real_path()].contains(&skill.path())
            }
            (Found::Skill(skill), Some(folder), _) => {
                skill.folder.on_disk.as_os_str() == folder.on_disk.as_os_str()
            }
            (_, Some(folder), _) => found.path() == folder.path,
            _ => false,
        })
    }
}

impl<'a> Found<'a> {
    pub fn kind(self) -> Kind {
        match self {
            Self::Department(_) => Kind::Department,
            Self::Project(_) => Kind::Project,
            Self::Skill(_) => Kind::Skill,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Department(department) => &department.name,
            Self::Project(project) => &project.name,
            Self::Skill(skill) => &skill.name,
        }
    }

    pub fn path(self) -> &'a str {
        match self {
            Self::Department(department) => &department.name,
            Self::Project(project) => &project.path,
            Self::Skill(skill) => skill.path(),
        }
    }

    fn label(self) -> String {
        match self {
            Self::Project(project) => format!("{} (in {})", project.name, project.department),
            _ => self.name().to_owned(),
        }
    }
}

/// Keeps only the better candidates, if there are any.
fn prefer(candidates: &mut Vec<Found<'_>>, is_better: impl Fn(&Found<'_>) -> bool) {
    if candidates.len() > 1 && candidates.iter().any(&is_better) {
        candidates.retain(is_better);
    }
}

//! What each discovery tool answers, and which warnings bear on that answer.

use agent_tools::ToolError;
use serde_json::{Value, json};

use super::page::{Answer, Page, Paging, few};
use crate::catalog::is_skill_file;
use crate::text::shorten;
use crate::{Department, File, Found, Project, Repo, Skill, Snapshot, Warning, paths};

const LIST_LIMIT: usize = 50;
const MATCH_LIMIT: usize = 10;
/// The limit of the Agent Skills format. `get_skill` gives a longer description whole.
const MAX_DESCRIPTION_CHARS: usize = 1024;

type Outcome = Result<Value, ToolError>;

pub(super) fn list_departments(snapshot: &Snapshot, paging: Paging) -> Outcome {
    let page = paging.cut(LIST_LIMIT, snapshot.departments());
    let unread = few(snapshot.unread().iter().filter(|it| !it.path.contains('/')));
    let own = page.entries.iter().flat_map(|department| &department.warnings).cloned();
    Answer::default()
        .list("departments", &page, |it| department(it))
        .warn(snapshot, own.chain(unread))
}

pub(super) fn list_dept_projects(snapshot: &Snapshot, name: &str, paging: Paging) -> Outcome {
    let department = snapshot.department(name)?;
    let page = paging.cut(LIST_LIMIT, snapshot.projects_of(department));
    let unread = snapshot.unread_in(&department.name).filter(|it| it.path.split('/').count() <= 3);
    let own = page.entries.iter().flat_map(|project| &project.warnings).cloned();
    Answer::about(json!({ "department": department.name }))
        .list("projects", &page, |it| project(it))
        .warn(snapshot, own.chain(few(unread)))
}

pub(super) fn get_project(
    snapshot: &Snapshot,
    name: &str,
    department: Option<&str>,
    paging: Paging,
) -> Outcome {
    let found = snapshot.project(name, department)?;
    let page = paging.cut(LIST_LIMIT, found.files());
    let skipped = few(found.folder.walk().flat_map(|folder| &folder.skipped));
    let of_files = page.entries.iter().flat_map(|file| file.warnings());
    let of_files = of_files.filter(|warning| !found.warnings.contains(warning));
    Answer::about(project(found))
        .list("files", &page, |file| project_file(found, file))
        .warn(snapshot, found.warnings.iter().cloned().chain(of_files).chain(skipped))
}

pub(super) fn list_skills(snapshot: &Snapshot, paging: Paging) -> Outcome {
    let page = paging.cut(LIST_LIMIT, snapshot.skills());
    // Paged alongside the skills, so that the pages together account for every SKILL.md.
    let unread = paging.cut(LIST_LIMIT, hiding_names(snapshot));
    let partly_read = page.entries.iter().flat_map(|skill| skill.warnings());
    Answer::default()
        .list("skills", &page, |it| skill(it))
        .continued_by(&unread)
        .warn(snapshot, unread.entries.into_iter().cloned().chain(partly_read))
}

pub(super) fn get_skill(snapshot: &Snapshot, name: &str, paging: Paging) -> Outcome {
    let found = snapshot.skill(name)?;
    let unread = few(snapshot.unread_in(&found.folder.path));
    let subject = json!({
        "name": found.name,
        "description": found.description,
        "path": found.path(),
        "content": found.document.text(),
    });
    Answer::about(subject)
        .list("files", &paging.cut(LIST_LIMIT, found.files()), |&name| name.into())
        .warn(snapshot, found.warnings().into_iter().chain(unread))
}

pub(super) fn find(snapshot: &Snapshot, query: &str, paging: Paging) -> Outcome {
    let show = |found: &Found<'_>| {
        let mut entry = match found {
            Found::Department(found) => department(found),
            Found::Project(found) => project(found),
            Found::Skill(found) => skill(found),
        };
        entry["kind"] = json!(found.kind());
        entry
    };
    let page = paging.cut(MATCH_LIMIT, snapshot.find(query));
    Answer::default().list("matches", &page, show).warn(snapshot, few(hiding_names(snapshot)))
}

pub(super) async fn search(repo: &Repo, query: &str, paging: Paging) -> Outcome {
    let (offset, limit) = paging.or(MATCH_LIMIT);
    let results = repo.search(query, offset, limit).await;
    let snapshot = repo.snapshot();
    let page = Page { entries: results.hits, offset, total: results.total };
    Answer::about(json!({ "engine": results.engine }))
        .list("results", &page, |hit| json!(hit))
        .warn(&snapshot, results.fallback.into_iter().chain(few(snapshot.unread())))
}

/// What could not be read and may be, or may hold, a skill or a project.
fn hiding_names(snapshot: &Snapshot) -> impl Iterator<Item = &Warning> {
    let may_hide = |name| is_skill_file(name) || paths::markdown_stem(name).is_none();
    snapshot.unread().iter().filter(move |warning| may_hide(paths::split(&warning.path).1))
}

fn department(department: &Department) -> Value {
    json!({ "name": department.name, "summary": shorten(&department.summary, MAX_DESCRIPTION_CHARS) })
}

fn project(project: &Project) -> Value {
    json!({
        "name": project.name,
        "department": project.department,
        "phase": project.phase,
        "finished": project.finished,
        "path": project.path,
    })
}

fn project_file(project: &Project, file: &File) -> Value {
    let mut entry =
        json!({ "name": paths::below(&project.path, file.path()), "path": file.path() });
    if let Some(document) = file.document() {
        entry["frontmatter"] = json!(document.frontmatter());
    }
    entry
}

fn skill(skill: &Skill) -> Value {
    let description = shorten(&skill.description, MAX_DESCRIPTION_CHARS);
    json!({ "name": skill.name, "description": description, "path": skill.path() })
}

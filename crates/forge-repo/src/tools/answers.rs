//! What each discovery tool answers, and which warnings bear on that answer.

use agent_tools::ToolError;
use serde_json::{Value, json};

use super::page::{Answer, Page, Paging};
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
    let unread = snapshot.unread().iter().filter(|it| !it.path.contains('/'));
    let warnings = unread.chain(page.entries.iter().flat_map(|department| &department.warnings));
    Answer::default()
        .list("departments", &page, |it| department(it))
        .warn(snapshot, warnings.cloned())
}

pub(super) fn list_dept_projects(snapshot: &Snapshot, name: &str, paging: Paging) -> Outcome {
    let department = snapshot.department(name)?;
    let page = paging.cut(LIST_LIMIT, snapshot.projects_of(department));
    let unread = snapshot.unread_in(&department.name).filter(|it| it.path.split('/').count() <= 3);
    let warnings = unread.chain(page.entries.iter().flat_map(|project| &project.warnings));
    Answer::about(json!({ "department": department.name }))
        .list("projects", &page, |it| project(it))
        .warn(snapshot, warnings.cloned())
}

pub(super) fn get_project(
    snapshot: &Snapshot,
    name: &str,
    department: Option<&str>,
    paging: Paging,
) -> Outcome {
    let found = snapshot.project(name, department)?;
    let page = paging.cut(LIST_LIMIT, found.files());
    let partly_read =
        page.entries.iter().filter_map(|file| file.document()).flat_map(|it| it.warnings());
    let others = snapshot.unread_in(&found.path).cloned().chain(partly_read);
    let others = others.filter(|warning| !found.warnings.contains(warning));
    Answer::about(project(found))
        .list("files", &page, |file| project_file(found, file))
        .warn(snapshot, found.warnings.iter().cloned().chain(others))
}

pub(super) fn list_skills(snapshot: &Snapshot, paging: Paging) -> Outcome {
    let page = paging.cut(LIST_LIMIT, snapshot.skills());
    let partly_read = page.entries.iter().flat_map(|skill| skill.document.warnings());
    Answer::default()
        .list("skills", &page, |it| skill(it))
        .warn(snapshot, hiding_names(snapshot).chain(partly_read))
}

pub(super) fn get_skill(snapshot: &Snapshot, name: &str, paging: Paging) -> Outcome {
    let found = snapshot.skill(name)?;
    let unread = snapshot.unread_in(paths::split(found.path()).0).cloned();
    let subject = json!({
        "name": found.name,
        "description": found.description,
        "path": found.path(),
        "content": found.document.text(),
    });
    Answer::about(subject)
        .list("files", &paging.cut(LIST_LIMIT, found.files()), |&name| name.into())
        .warn(snapshot, found.document.warnings().into_iter().chain(unread))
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
    Answer::default().list("matches", &page, show).warn(snapshot, hiding_names(snapshot))
}

pub(super) async fn search(repo: &Repo, query: &str, paging: Paging) -> Outcome {
    let (offset, limit) = paging.or(MATCH_LIMIT);
    let results = repo.search(query, offset, limit).await;
    let snapshot = repo.snapshot();
    let page = Page { entries: results.hits, offset, total: results.total };
    Answer::about(json!({ "engine": results.engine }))
        .list("results", &page, |hit| json!(hit))
        .warn(&snapshot, results.fallback.into_iter().chain(snapshot.unread().iter().cloned()))
}

/// What could not be read and may be, or may hold, a skill or a project. Skills come first.
fn hiding_names(snapshot: &Snapshot) -> impl Iterator<Item = Warning> {
    let unread = || snapshot.unread().iter();
    let skills = unread().filter(|it| is_skill_file(paths::split(&it.path).1));
    skills.chain(unread().filter(|it| paths::markdown_stem(&it.path).is_none())).cloned()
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

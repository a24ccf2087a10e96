//! The discovery tools: read-only questions about the repo, for agents.

mod answers;
mod page;

use agent_tools::{Tool, ToolError, Toolbox};
use schemars::JsonSchema;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use self::page::Paging;
use crate::{LookupError, Repo, Snapshot};

const MAX_QUERY_CHARS: usize = 1000;

#[derive(Deserialize, JsonSchema)]
struct OfDepartment {
    /// The department's name.
    department: String,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize, JsonSchema)]
struct OfProject {
    /// The project's name, or its path.
    name: String,
    /// Needed only when several departments have a project of this name.
    department: Option<String>,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize, JsonSchema)]
struct OfSkill {
    /// The skill's name, or its path when several skills share the name.
    name: String,
    #[serde(flatten)]
    paging: Paging,
}

#[derive(Deserialize, JsonSchema)]
struct Query {
    /// What to look for.
    query: String,
    #[serde(flatten)]
    paging: Paging,
}

/// The seven discovery tools. They answer every caller alike, so they take any context.
pub fn discovery_tools<C: 'static>(repo: &Repo) -> Toolbox<C> {
    let searched = repo.clone();
    let search = move |_, input: Query| {
        let repo = searched.clone();
        async move { answers::search(&repo, input.text()?, input.paging).await }
    };
    let tools = [
        reading(
            repo,
            "list_departments",
            "List the departments of the Forge repo, each with the summary of its README.",
            answers::list_departments,
        ),
        reading(
            repo,
            "list_dept_projects",
            "List one department's projects, each with its current phase.",
            |snapshot, input: OfDepartment| {
                answers::list_dept_projects(snapshot, &input.department, input.paging)
            },
        ),
        reading(
            repo,
            "get_project",
            "Get a project's department, phase and files, each file with its frontmatter. \
             `offset` and `limit` page through the files.",
            |snapshot, input: OfProject| {
                let department = input.department.as_deref().filter(|it| !it.trim().is_empty());
                answers::get_project(snapshot, &input.name, department, input.paging)
            },
        ),
        reading(
            repo,
            "list_skills",
            "List the skills, each with its description. Use `find` or `search` to look for one.",
            answers::list_skills,
        ),
        reading(
            repo,
            "get_skill",
            "Get a skill's whole SKILL.md, and the names of the files beside it. \
             `offset` and `limit` page through those names.",
            |snapshot, input: OfSkill| answers::get_skill(snapshot, &input.name, input.paging),
        ),
        reading(
            repo,
            "find",
            "Find departments, projects and skills by a part of their name. Typos are tolerated.",
            |snapshot, input: Query| answers::find(snapshot, input.text()?, input.paging),
        ),
        Tool::new(
            "search",
            "Search the text of the repo's markdown. Gives the best passages first, each with its \
             path and heading.",
            search,
        ),
    ];
    tools.into_iter().map(Tool::read_only).collect()
}

/// A tool that answers from the newest snapshot alone.
fn reading<C: 'static, Input: DeserializeOwned + JsonSchema + 'static>(
    repo: &Repo,
    name: &str,
    description: &str,
    answer: fn(&Snapshot, Input) -> Result<Value, ToolError>,
) -> Tool<C> {
    let repo = repo.clone();
    Tool::new(name, description, move |_, input| {
        std::future::ready(answer(&repo.snapshot(), input))
    })
}

impl Query {
    fn text(&self) -> Result<&str, ToolError> {
        match self.query.trim() {
            "" => Err(ToolError::new("`query` is empty; give a few words to look for")),
            query if query.chars().nth(MAX_QUERY_CHARS).is_some() => {
                Err(ToolError::new(format_args!(
                    "`query` is over {MAX_QUERY_CHARS} characters; give only its key words"
                )))
            }
            query => Ok(query),
        }
    }
}

impl From<LookupError> for ToolError {
    fn from(error: LookupError) -> Self {
        Self::new(error)
    }
}

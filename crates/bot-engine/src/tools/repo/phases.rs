//! The plain ways to begin a project and to move it to another phase.

use std::sync::Arc;

use agent_tools::{Tool, ToolError};
use forge_repo::{Document, read_phase};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::files::exact_text;
use super::gates::routing_table;
use super::{Desk, Phase};
use crate::ToolContext;
use crate::tools::tool;

/// How many mentions of the old phase are tried in search of the one that counts.
const MAX_MENTIONS: usize = 50;

#[derive(Deserialize, JsonSchema)]
struct Create {
    /// A department that exists.
    department: String,
    /// The name of the project's folder, such as Customer_Survey.
    #[schemars(length(min = 1, max = 100))]
    name: String,
    /// What the user wants, in full. The first phase works from it.
    brief: String,
}

#[derive(Deserialize, JsonSchema)]
struct Advance {
    /// The project's name.
    project: String,
    /// Its department, if several have a project of that name.
    department: Option<String>,
    /// The phase to move it to: the next one, or an earlier one for rework.
    to: String,
}

pub(super) fn tools(desk: &Arc<Desk>) -> [Tool<ToolContext>; 2] {
    let advancing = "Moves a project to another phase of the routing table. At a human gate it asks \
        a person for approval, and succeeds only once that is given.";
    [
        tool(desk, "create_project", "Creates a project in its first phase.", create),
        tool(desk, "advance_phase", advancing, advance).idempotent(),
    ]
}

async fn create(desk: Arc<Desk>, context: ToolContext, input: Create) -> Result<Value, ToolError> {
    let draft = desk.draft(context).await?;
    let (snapshot, name) = (draft.snapshot.clone(), input.name.trim());
    let department = &snapshot.department(&input.department).map_err(ToolError::new)?.name;
    if !name.starts_with(char::is_alphanumeric)
        || name.contains(|c: char| c.is_control() || "/\\".contains(c))
    {
        return Err(ToolError::new(
            "`name` must begin with a letter or a digit, and hold no slash.",
        ));
    }
    let folder = draft.locate(format!("{department}/Projects/{name}")).await?;
    if folder.absolute.exists() {
        return Err(ToolError::new(format!("`{}` exists already.", folder.relative)));
    }
    let table = routing_table(&snapshot)?;
    let (first, folder) = (&table.phases()[0], folder.relative);
    let text = format!("{}\n# {name}\n\n{}\n", frontmatter(&first.name), input.brief.trim());
    draft.write(format!("{folder}/Phase.md"), text, &format!("Create {folder}")).await?;
    Ok(standing(&folder, first))
}

async fn advance(
    desk: Arc<Desk>,
    context: ToolContext,
    input: Advance,
) -> Result<Value, ToolError> {
    let draft = desk.draft(context).await?;
    let snapshot = draft.snapshot.clone();
    let department = input.department.as_deref().filter(|name| !name.trim().is_empty());
    let project = snapshot.project(&input.project, department).map_err(ToolError::new)?;
    let table = routing_table(&snapshot)?;
    let Some(row) = table.position(input.to.trim()).map(|position| &table.phases()[position])
    else {
        return Err(ToolError::new(format!("`to` must be one of: {}.", table.names())));
    };
    let is_round = !forge_repo::same_name(&input.to, &row.name);
    let to = if is_round { input.to.trim() } else { &row.name };

    let path = project.phase_file.clone().unwrap_or_else(|| format!("{}/Phase.md", project.path));
    let file = draft.locate(path).await?;
    let text = match (&project.phase_file, &project.phase) {
        (None, _) => Some(frontmatter(to)),
        (Some(_), None) => None,
        (Some(_), Some(from)) => with_phase(&exact_text(file.clone()).await?, from, to),
    };
    let text = text.ok_or_else(|| {
        let path = &file.relative;
        ToolError::new(format!(
            "`{path}` has no plain `phase: …` line to change. Ask a person to add one."
        ))
    })?;
    draft.write(file.relative, text, &format!("Move {} to {to}", project.path)).await?;
    Ok(standing(&project.path, row))
}

fn standing(folder: &str, phase: &Phase) -> Value {
    json!({ "project": folder, "now": phase })
}

fn frontmatter(phase: &str) -> String {
    format!("---\nphase: {phase}\n---\n")
}

/// Changes the one mention of the phase that is read, in whatever dress it is written.
fn with_phase(text: &str, from: &str, to: &str) -> Option<String> {
    let mentions = text.match_indices(from).take(MAX_MENTIONS);
    let mut tries = mentions.map(|(at, _)| [&text[..at], to, &text[at + from.len()..]].concat());
    tries.find(|text| read_phase(Document::parse("", text).text()).as_deref() == Some(to))
}

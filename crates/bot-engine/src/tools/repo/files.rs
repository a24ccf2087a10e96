//! Listing, reading, writing, editing, moving and deleting files.

use std::sync::Arc;
use std::{fs, io};

use agent_tools::{Tool, ToolError};
use forge_repo::{Change, Document, MAX_FILE_BYTES, RepoPath, Snapshot, fold};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};

use super::footprint::Footprint;
use super::{Desk, blocking};
use crate::ToolContext;
use crate::tools::{Page, tool};

const LISTED: usize = 200;

#[derive(Deserialize, JsonSchema)]
struct List {
    /// A folder, from the repo's root. The default is the root.
    path: Option<String>,
    /// The `next_offset` of an earlier call.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Read {
    /// From the repo's root.
    path: String,
    /// The `next_offset` of an earlier call, to read on.
    offset: Option<usize>,
}

#[derive(Deserialize, JsonSchema)]
struct Write {
    /// From the repo's root.
    path: String,
    /// The whole text of the file.
    content: String,
}

#[derive(Deserialize, JsonSchema)]
struct Edit {
    /// From the repo's root.
    path: String,
    /// Text that is in the file exactly once.
    #[schemars(length(min = 1))]
    old_text: String,
    /// What takes its place.
    new_text: String,
}

#[derive(Deserialize, JsonSchema)]
struct Move {
    /// A file or a folder, from the repo's root.
    from: String,
    /// Its whole new path, which must be free.
    to: String,
}

#[derive(Deserialize, JsonSchema)]
struct Delete {
    /// A file or an empty folder, from the repo's root.
    path: String,
}

pub(super) fn tools(desk: &Arc<Desk>) -> [Tool<ToolContext>; 6] {
    [
        tool(desk, "list_files", "Lists the files in and below a folder of the repo.", list)
            .read_only(),
        tool(desk, "read_file", "Reads a text file of the repo.", read).read_only(),
        tool(desk, "write_file", "Creates or replaces a file of the repo.", write).destructive(),
        tool(desk, "edit_file", "Replaces one piece of text in a file.", edit).destructive(),
        tool(desk, "move_file", "Moves or renames a file or a folder.", rename).destructive(),
        tool(desk, "delete_file", "Deletes a file or an empty folder.", delete).destructive(),
    ]
}

async fn list(desk: Arc<Desk>, _: ToolContext, input: List) -> Result<Value, ToolError> {
    let RepoPath { relative, absolute } = desk.locate(input.path.unwrap_or_default()).await?;
    if !absolute.is_dir() {
        return Err(ToolError::new(format!(
            "`{relative}` is not a folder. List the one above it."
        )));
    }
    let (snapshot, offset) = (desk.repo.snapshot(), input.offset.unwrap_or(0));
    let mut paths = snapshot.files_in(&relative).skip(offset).map(|file| file.path());
    let files: Vec<_> = paths.by_ref().take(LISTED).collect();
    Ok(json!({ "files": files, "next_offset": paths.next().map(|_| offset + LISTED) }))
}

async fn read(desk: Arc<Desk>, _: ToolContext, input: Read) -> Result<Page, ToolError> {
    let file = desk.locate(input.path).await?;
    let is_shown = |snapshot: Arc<Snapshot>| snapshot.file(&file.relative).is_some();
    if !is_shown(desk.repo.snapshot()) && !is_shown(desk.repo.sync().await) {
        return Err(no_such_file(&file));
    }
    let document =
        blocking(move || Document::read(&file.relative, &file.absolute).map_err(unreadable(&file)));
    Ok(Page::of(document.await?.text(), input.offset))
}

async fn write(desk: Arc<Desk>, context: ToolContext, input: Write) -> Result<Value, ToolError> {
    let draft = desk.draft(context).await?;
    let path = draft.locate(input.path).await?.relative;
    draft.write(path.clone(), input.content, &format!("Write {path}")).await?;
    Ok(json!({ "written": path }))
}

async fn edit(desk: Arc<Desk>, context: ToolContext, input: Edit) -> Result<Value, ToolError> {
    let draft = desk.draft(context).await?;
    let file = draft.locate(input.path).await?;
    let path = file.relative.clone();
    let text = replace_once(&exact_text(file).await?, &input.old_text, &input.new_text)?;
    draft.write(path.clone(), text, &format!("Edit {path}")).await?;
    Ok(json!({ "edited": path }))
}

async fn rename(desk: Arc<Desk>, context: ToolContext, input: Move) -> Result<Value, ToolError> {
    let draft = desk.draft(context).await?;
    let source = draft.locate(input.from).await?;
    let mut to = desk.locate(input.to.clone()).await?.relative;
    let as_typed = desk.repo.resolve(input.to.trim()).map_err(ToolError::new)?.relative;
    if let (Some(name), true) = (as_typed.rsplit('/').next(), fold(&to) == fold(&source.relative)) {
        // Only the letter case of its name is to change.
        to.replace_range(to.rfind('/').map_or(0, |slash| slash + 1).., name);
    }
    let (from, snapshot, target) = (source.relative.clone(), draft.snapshot.clone(), to.clone());
    let footprint = blocking(move || Footprint::of_move(&snapshot, &source, &target)).await?;
    let change = Change::Move { from: from.clone(), to: to.clone() };
    draft.save(change, &footprint, &format!("Move {from} to {to}")).await?;
    Ok(json!({ "moved": from, "to": to }))
}

async fn delete(desk: Arc<Desk>, context: ToolContext, input: Delete) -> Result<Value, ToolError> {
    let draft = desk.draft(context).await?;
    let path = draft.locate(input.path).await?.relative;
    let footprint = Footprint::of_delete(&draft.snapshot, &path)?;
    draft
        .save(Change::Delete { path: path.clone() }, &footprint, &format!("Delete {path}"))
        .await?;
    Ok(json!({ "deleted": path }))
}

/// A file's text with its byte-order mark and line endings, so that an edit changes nothing else.
pub(super) async fn exact_text(file: RepoPath) -> Result<String, ToolError> {
    blocking(move || {
        if file.absolute.metadata().map_err(unreadable(&file))?.len() > MAX_FILE_BYTES as u64 {
            return Err(ToolError::new(format!("`{}` is over 2 MiB.", file.relative)));
        }
        fs::read_to_string(&file.absolute).map_err(unreadable(&file))
    })
    .await
}

/// `read_file` shows every line ending as `\n`, so that is how a model quotes a file with `\r\n`.
fn replace_once(text: &str, old: &str, new: &str) -> Result<String, ToolError> {
    let as_in_file =
        |piece: &str| match text.contains("\r\n") && !(old.contains('\n') && text.contains(old)) {
            true => piece.replace("\r\n", "\n").replace('\n', "\r\n"),
            false => piece.to_owned(),
        };
    let (old, new) = (as_in_file(old), as_in_file(new));
    match text.matches(&old).count() {
        1 => Ok(text.replacen(&old, &new, 1)),
        0 => Err(ToolError::new(
            "`old_text` is not in the file. Read it again, and copy the text exactly.",
        )),
        count => Err(ToolError::new(format!(
            "`old_text` is in the file {count} times. Give more of it."
        ))),
    }
}

fn no_such_file(file: &RepoPath) -> ToolError {
    ToolError::new(format!("`{}` is not a file, or is git-ignored. Try list_files.", file.relative))
}

fn unreadable(file: &RepoPath) -> impl Fn(io::Error) -> ToolError {
    |error| ToolError::new(format!("Cannot read `{}`: {error}", file.relative))
}

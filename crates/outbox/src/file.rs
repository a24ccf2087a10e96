//! Todos as lines of a markdown checklist. Forge only ever adds to the file.

use std::collections::HashSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;

use forge_repo::{Change, PathError, Repo};
use futures::StreamExt;
use jobs_store::TodoId;
use supervisor::todos::TodoItem;

use crate::courier::{Courier, Outcome};
use crate::text;

/// A batch is one write, and in a git repo one push.
const BATCH: usize = 500;
/// Comes before a line's id. No text in a line can hold it.
const ID_OPENING: &str = "<!-- ";

pub(crate) enum TodoFile {
    Local(PathBuf),
    Pushed { repo: Repo, path: String },
}

struct Line {
    todo: TodoId,
    text: String,
}

impl TodoFile {
    pub(crate) fn new(path: &str, repo: Option<&Repo>) -> Result<Self, PathError> {
        let path = path.trim();
        Ok(match repo {
            Some(repo) if repo.is_managed() => {
                Self::Pushed { path: repo.resolve(path)?.relative, repo: repo.clone() }
            }
            Some(repo) => Self::Local(repo.root().join(path)),
            None => Self::Local(path.into()),
        })
    }

    pub(crate) async fn run(self, courier: Courier) {
        let mut batches = pin!(courier.batches(BATCH));
        while let Some(parcels) = batches.next().await {
            let (mut lines, mut carried) = (Vec::new(), Vec::new());
            for parcel in parcels {
                match courier.todo(parcel.content) {
                    Ok(item) => {
                        lines.push(Line::of(&item));
                        carried.push((parcel.id, parcel.attempts));
                    }
                    Err(error) => courier.record(&parcel.id, parcel.attempts, &Err(error)).await,
                }
            }
            let outcome = self.add(lines).await;
            for (id, attempts) in carried {
                courier.record(&id, attempts, &outcome).await;
            }
        }
    }

    async fn add(&self, lines: Vec<Line>) -> Outcome {
        match self {
            Self::Local(path) => {
                let target = path.clone();
                let appended = tokio::task::spawn_blocking(move || append(&target, &lines)).await;
                let appended = appended.unwrap_or_else(|error| Err(error.into()));
                appended.map_err(|error| format!("cannot add to {}: {error}", path.display()))
            }
            Self::Pushed { repo, path } => {
                let change = Change::edit(path, move |old| {
                    let old = old.unwrap_or_default();
                    Ok(old.to_owned() + &addition(old, &lines))
                });
                repo.apply(change, "Add todos").await.map_err(|error| error.to_string())
            }
        }
    }
}

impl Line {
    fn of(item: &TodoItem) -> Self {
        let (todo, summary) = (item.todo.id.clone(), text::summary(item).join(" · "));
        Self {
            text: format!("- [ ] {} {ID_OPENING}{todo} -->", text::for_markdown(&summary)),
            todo,
        }
    }
}

/// The lock keeps two processes from adding the same line.
fn append(path: &Path, lines: &[Line]) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)?;
    let mut file = File::options().read(true).append(true).create(true).open(path)?;
    file.try_lock()?;
    let mut old = String::new();
    file.read_to_string(&mut old)?;
    file.write_all(addition(&old, lines).as_bytes())?;
    file.sync_data()
}

/// The lines that `old` lacks, with the line ending that it has.
fn addition(old: &str, lines: &[Line]) -> String {
    let ids = old.split(ID_OPENING).skip(1).filter_map(|rest| rest.split_whitespace().next());
    let mut listed: HashSet<_> = ids.collect();
    let ending = if old.contains("\r\n") { "\r\n" } else { "\n" };
    let new = lines.iter().filter(|line| listed.insert(line.todo.as_str()));
    let added: String = new.flat_map(|line| [line.text.as_str(), ending]).collect();
    let is_mid_line = !old.trim_start_matches('\u{FEFF}').is_empty() && !old.ends_with('\n');
    if is_mid_line && !added.is_empty() { ending.to_owned() + &added } else { added }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_line_is_added_once_however_the_file_was_saved() {
        let line = || Line { todo: "tdi_a".into(), text: "- [ ] A <!-- tdi_a -->".into() };
        for (old, added) in [
            ("", "- [ ] A <!-- tdi_a -->\n"),
            ("\u{FEFF}", "- [ ] A <!-- tdi_a -->\n"),
            ("# Mine", "\n- [ ] A <!-- tdi_a -->\n"),
            ("\u{FEFF}# Mine\r\nSee tdi_a\r\n", "- [ ] A <!-- tdi_a -->\r\n"),
            ("- [ ] B <!-- tdi_ab -->\n", "- [ ] A <!-- tdi_a -->\n"),
            ("* [x] Ticked and reworded <!-- tdi_a --> (done)", ""),
        ] {
            assert_eq!(addition(old, &[line(), line()]), added, "{old:?}");
        }
    }
}

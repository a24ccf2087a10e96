//! All the schedules of a repo. Reading them needs no database.

use std::collections::{BTreeMap, HashSet};

use forge_repo::{Document, SCHEDULES_FOLDER, Snapshot, Warning};

use super::Schedule;

#[derive(Debug, Default)]
pub(crate) struct ScheduleFiles {
    /// Ordered by name.
    pub schedules: Vec<Schedule>,
    /// One for each file that should be a schedule and is not.
    pub problems: Vec<Warning>,
}

impl ScheduleFiles {
    pub(crate) fn read(snapshot: &Snapshot) -> Self {
        let mut schedules = BTreeMap::<String, Schedule>::new();
        let (mut problems, mut included, mut fieldless) = (Vec::new(), HashSet::new(), Vec::new());
        for document in snapshot.documents_in(SCHEDULES_FOLDER) {
            let path = document.map_or_else(|warning| &*warning.path, |document| document.path());
            let name = name_of(path);
            if is_aside(name) {
                continue;
            }
            let schedule = document.map_err(Warning::clone).and_then(|document| {
                if !has_fields(document) {
                    fieldless.push(path);
                }
                let body = snapshot.expand(document).map_err(|error| Warning {
                    line: Some(error.line),
                    ..Warning::new(path, error.to_string())
                })?;
                included.extend(body.included);
                Schedule::read(name, document, &body.text)
            });
            match schedule.map(|schedule| (schedules.get(&schedule.key), schedule)) {
                Ok((None, schedule)) => drop(schedules.insert(schedule.key.clone(), schedule)),
                Ok((Some(first), _)) => {
                    let cause = format!("it has the same name as {}. Rename one", first.path);
                    problems.push(Warning::new(path, cause));
                }
                Err(problem) => problems.push(problem),
            }
        }
        let is_snippet = |path: &str| included.contains(path) && fieldless.contains(&path);
        problems.retain(|problem| !is_snippet(&problem.path));
        Self { schedules: schedules.into_values().collect(), problems }
    }
}

pub(super) fn name_of(path: &str) -> &str {
    let below = path.splitn(SCHEDULES_FOLDER.split('/').count() + 1, '/').last().unwrap_or(path);
    below.rsplit_once('.').map_or(below, |(stem, _)| stem)
}

/// A README, a draft, or what an editor leaves beside a file.
fn is_aside(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with(['.', '_']) || part.eq_ignore_ascii_case("readme"))
}

fn has_fields(document: &Document) -> bool {
    ["cron", "bot"].iter().any(|key| document.frontmatter().get(key).is_some())
}

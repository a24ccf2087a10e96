//! The repo: its bots, their includes, its schedules, and the right to change it.

use bot_engine::tools::writes_to_repo;
use forge_repo::{CONFIGS_FOLDER, Repo, RepoSettings};

use super::report::Report;
use super::runtimes::Roster;
use crate::schedules::ScheduleFiles;

pub(super) async fn open(report: &mut Report, settings: &RepoSettings) -> Option<Repo> {
    report.topic("Repo");
    let cure = "Set FORGE_REPO to a folder, or to a git URL with a token that may read it. \
        `orchestrator init DIR` writes a repo to start from.";
    // To read the rest of a large repo would take seconds.
    let settings = RepoSettings { only_folder: Some(CONFIGS_FOLDER), ..settings.clone() };
    let repo = report.unless_failed(Repo::open(&settings).await, cure)?;
    if repo.is_none() {
        report.note("FORGE_REPO is not set, so there are no schedules, and no bots of your own");
    }
    repo
}

pub(super) async fn check(
    report: &mut Report,
    repo: &Repo,
    roster: &Roster<'_>,
    has_todo_file: bool,
) {
    let snapshot = repo.snapshot();
    let ScheduleFiles { schedules, problems } = ScheduleFiles::read(&snapshot);
    let bots: Vec<_> = roster.bots.iter().filter(|bot| bot.path.is_some()).collect();
    report.ok(format!("{} bot(s) and {} schedule(s)", bots.len(), schedules.len()));
    if !bots.is_empty() && !roster.has_model {
        report.note("no bot can run until FORGE_MODEL is set");
    }

    for warning in snapshot.unread() {
        report.note(warning);
    }
    for warning in roster.bots.warnings() {
        report.fault(warning, "Mend that file; docs/bots.md describes its fields and includes.");
    }
    for problem in problems {
        report.fault(problem, "Mend that file; docs/schedules.md describes its fields.");
    }
    for schedule in schedules.iter().filter(|schedule| schedule.enabled) {
        if let Some(why) = roster.lacks(&schedule.bot) {
            report.fault(
                format!("{}: {why}", schedule.path),
                "Mend that, give the schedule a `bot` that can run, or set `enabled: false`.",
            );
        }
    }

    let has_writer =
        has_todo_file || roster.has_model && bots.iter().any(|bot| writes_to_repo(bot));
    match repo.can_write().await {
        Ok(()) => report.ok("Forge may change it"),
        Err(error) if has_writer => report.fault(
            format!("a bot or FORGE_TODO_FILE writes to it, but {error}"),
            "Put a token that may push in FORGE_REPO, or let Forge's user write to the folder.",
        ),
        Err(error) => report.note(format!("nothing writes to it yet, and {error}")),
    }
}

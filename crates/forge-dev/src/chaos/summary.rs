//! What a round came to: its figures and, for each finding, the story of the job.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

use test_kit::librechat::RunEnd;

use super::check::{Case, Evidence, Finding, SeenRun};
use super::faults::{Blow, Fault};
use super::round::Options;
use super::witness::{Notification, Status};

/// A broken build breaks many jobs in the same way.
const MAX_STORIES: usize = 5;

#[derive(Debug, Default)]
pub struct Summary {
    /// In the order in which they are shown.
    figures: Vec<(&'static str, usize)>,
    faults: BTreeMap<Fault, usize>,
    findings: BTreeMap<Finding, usize>,
    stories: Vec<String>,
}

impl Summary {
    pub(super) fn new(
        options: &Options,
        evidence: &Evidence<'_>,
        began: Instant,
        blows: &[Blow],
        logs: &[String],
    ) -> Self {
        let cases = evidence.cases();
        let mut summary =
            Self { figures: figures(evidence, &cases, began, logs), ..Self::default() };
        for blow in blows {
            *summary.faults.entry(blow.fault).or_default() += 1;
        }
        let mut count = |finding, times| *summary.findings.entry(finding).or_default() += times;
        for case in &cases {
            let findings = case.findings();
            findings.iter().for_each(|finding| count(*finding, 1));
            if findings.iter().any(|it| it.breaks_promise()) && summary.stories.len() < MAX_STORIES
            {
                summary.stories.push(story(case, &findings, began, blows, logs));
            }
        }

        let Evidence { plan, record, testimony, .. } = evidence;
        let unaccepted = plan.roots().filter(|task| !testimony.tasks.contains_key(&task.id));
        count(Finding::Stuck, unaccepted.count());
        count(Finding::NeedlessRun, record.runs.len().saturating_sub(testimony.runs.len()));
        let is_over = options.slots.is_some_and(|slots| record.peak_concurrency > slots.get());
        count(Finding::LimitPassed, is_over.into());
        summary
    }

    /// The kinds of finding that break a promise.
    pub fn breaches(&self) -> Vec<Finding> {
        let found = self.findings.iter().filter(|(it, times)| **times > 0 && it.breaks_promise());
        found.map(|(finding, _)| *finding).collect()
    }

    /// Adds another round's counts to these.
    pub(super) fn add(&mut self, other: Self) {
        self.figures.resize(other.figures.len(), ("", 0));
        for (sum, (name, figure)) in self.figures.iter_mut().zip(other.figures) {
            *sum = (name, sum.1 + figure);
        }
        for (fault, times) in other.faults {
            *self.faults.entry(fault).or_default() += times;
        }
        for (finding, times) in other.findings {
            *self.findings.entry(finding).or_default() += times;
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (name, figure) in &self.figures {
            writeln!(formatter, "{figure:>7}  {name}")?;
        }
        writeln!(formatter, "{:>7}  faults", self.faults.values().sum::<usize>())?;
        for (fault, times) in &self.faults {
            writeln!(formatter, "{times:>12}  {fault:?}")?;
        }
        for (finding, name) in Finding::ALL {
            writeln!(formatter, "{:>7}  {name}", self.findings.get(&finding).unwrap_or(&0))?;
        }
        self.stories.iter().try_for_each(|story| write!(formatter, "\n{story}\n"))
    }
}

fn figures(
    evidence: &Evidence<'_>,
    cases: &[Case<'_>],
    began: Instant,
    logs: &[String],
) -> Vec<(&'static str, usize)> {
    let jobs = |holds: &dyn Fn(&Case<'_>) -> bool| cases.iter().filter(|case| holds(case)).count();
    let runs = |holds: fn(&&SeenRun<'_>) -> bool| {
        cases.iter().flat_map(|case| &case.runs).filter(holds).count()
    };
    let notified = |holds: fn(&Notification) -> bool| {
        evidence.testimony.notifications.values().filter(|all| all.iter().any(holds)).count()
    };
    let logged = |message| logs.iter().map(|log| log.matches(message).count()).sum();
    vec![
        ("seconds", began.elapsed().as_secs() as usize),
        ("jobs", cases.len()),
        ("jobs spawned by an agent", jobs(&|case| case.task.parent.is_some())),
        ("jobs completed", jobs(&|case| case.status() == Status::Completed)),
        ("jobs failed", jobs(&|case| case.status() == Status::Failed)),
        ("jobs aborted", jobs(&|case| case.status() == Status::Aborted)),
        ("runs", evidence.record.runs.len()),
        ("runs lost in a crash of LibreChat", runs(|run| run.record.end == Some(RunEnd::Lost))),
        ("runs hit by a misdirected abort", runs(|run| run.is_victim)),
        ("messages accepted", jobs(&|case| case.notes.message_accepted)),
        ("todos received", notified(|it| matches!(it, Notification::Todo { .. }))),
        (
            "completion events received",
            notified(|it| matches!(it, Notification::Completion { .. })),
        ),
        ("adoptions, by Forge's logs", logged(r#""message":"adopted""#)),
        (
            "replicas that came back to find their jobs adopted, likewise",
            logged("given up for dead"),
        ),
    ]
}

/// A job's runs among the faults of their time, with what Forge said and logged of it.
fn story(
    case: &Case<'_>,
    findings: &[Finding],
    began: Instant,
    blows: &[Blow],
    logs: &[String],
) -> String {
    let mut events = Vec::new();
    for SeenRun { record, .. } in &case.runs {
        let (conversation, prompt) =
            (&record.conversation_id, record.prompt.escape_debug().to_string());
        events.push((record.started_at, format!("a run starts in {conversation}: {prompt:.160}")));
        events.extend(record.ended_at.map(|at| (at, format!("a run ends: {:?}", record.end))));
    }
    events.extend(case.notes.abort_asked_at.map(|at| (at, "its caller aborts it".into())));
    events.extend(case.notes.endings.iter().map(|(at, report)| (*at, format!("{report:?}"))));
    let times = || events.iter().map(|(at, _)| *at);
    let (first, last) = (times().min().unwrap_or(began), times().max().unwrap_or(began));
    let last = if case.status() == Status::Running { Instant::now() } else { last };
    for blow in blows.iter().filter(|blow| blow.at <= last && blow.at + Blow::LONGEST >= first) {
        events.push((blow.at, format!("fault: {:?} ({})", blow.fault, blow.replica)));
    }
    events.sort();

    let mut lines = vec![format!("{findings:?} in {:?}", case.task)];
    lines.extend(events.iter().map(|(at, event)| format!("  {:>9.3?} {event}", *at - began)));
    for (replica, log) in logs.iter().enumerate() {
        let is_of_job = |line: &&str| case.notes.job_ids.iter().any(|job| line.contains(job));
        lines.extend(
            log.lines().filter(is_of_job).map(|line| format!("  replica {replica}: {line}")),
        );
    }
    lines.join("\n")
}

//! The slow round: making up for lost hints and lost replies, and telling a person what would
//! otherwise go unheard.

use std::collections::HashSet;
use std::time::Duration;

use jobs_store::{Destination, Fence, Hindrance, HindranceKind, NewTodo, Result, ResultPage};

use crate::Supervisor;
use crate::bus::Hint;
use crate::supervisor::log_failure;
use crate::tenure::Tenure;

const INTERVAL: Duration = Duration::from_secs(2);
const RESTING_INTERVAL: Duration = Duration::from_secs(30);
/// Stock LibreChat bans at 20.
const ALARMING_VIOLATIONS: i32 = 10;

pub(crate) async fn run(supervisor: Supervisor) {
    let (mut unwatched, mut pace) = (HashSet::new(), supervisor.pace());
    while let Some(tenure) = supervisor.tenure() {
        log_failure("reconcile jobs", reconcile(&supervisor, &tenure, &mut unwatched).await);
        log_failure("raise todos", tell_people(&supervisor).await);
        pace.pause(INTERVAL, RESTING_INTERVAL.min(supervisor.patience())).await;
    }
}

/// A claim that was committed but whose reply was lost leaves a job that is this replica's with
/// nothing watching it. A claim on its way looks the same, but not two rounds running.
async fn reconcile(
    supervisor: &Supervisor,
    tenure: &Tenure,
    suspects: &mut HashSet<Fence>,
) -> Result<()> {
    let unwatched = tenure.reconcile(supervisor.store.holdings(tenure.id).await?);
    let mut freed = supervisor.store.retire(&[]).await?;
    for fence in unwatched.iter().filter(|fence| suspects.contains(fence)) {
        supervisor.store.release(fence).await?;
        freed += 1;
    }
    *suspects = unwatched.into_iter().collect();
    if freed > 0 {
        supervisor.hint(Hint::Work);
    }
    Ok(())
}

async fn tell_people(supervisor: &Supervisor) -> Result<()> {
    let store = &supervisor.store;
    while store.escalate_unheard().await? > 0 {}

    let mut notices = Vec::new();
    for hindrance in store.hindrances(supervisor.patience()).await? {
        notices.push(hindrance_notice(supervisor, hindrance).await?);
    }
    for (runtime, violations) in store.violations(ALARMING_VIOLATIONS).await? {
        notices.push(NewTodo::notice(
            format!("runtime:{runtime}:violations"),
            format!("🚫 {runtime} keeps refusing starts, and may ban Forge's account"),
            format!(
                "It has refused {violations}, and stock LibreChat bans at 20. See that nothing else \
                 uses the account, and that LIBRECHAT_MAX_CONCURRENT and LIBRECHAT_STARTS_PER_MINUTE \
                 lie within its limits."
            ),
        ));
    }
    store.set_notices("runtime:", &notices).await?;

    let backlogs = store.overdue_destinations(supervisor.patience()).await?;
    store
        .set_notices("outbox:", &backlogs.into_iter().map(backlog_notice).collect::<Vec<_>>())
        .await
}

fn backlog_notice((destination, error): (Destination, Option<String>)) -> NewTodo {
    let setting = destination.setting();
    let seen = error.unwrap_or_else(|| format!("no running service has {setting}"));
    NewTodo::notice(
        format!("outbox:{setting}"),
        format!("🚫 Deliveries to {setting} are not getting through"),
        format!(
            "Last seen: {seen}. Forge keeps trying, and `orchestrator todos deliveries` lists what \
             waits. This todo closes itself on recovery."
        ),
    )
}

async fn hindrance_notice(supervisor: &Supervisor, hindrance: Hindrance) -> Result<NewTodo> {
    let Hindrance { runtime, kind, jobs, example } = hindrance;
    let waiting = format!("{jobs} job(s), such as {example}, wait and use no retry");
    Ok(match kind {
        HindranceKind::Outage => {
            let job = supervisor.store.job(&example, ResultPage::NONE).await?;
            let last = job.and_then(|job| job.ledger.interventions().last().cloned());
            let seen = last.filter(|last| last.rule == monitor_core::Rule::Unavailable);
            let seen = seen.map_or("it does not answer".into(), |last| last.seen);
            NewTodo::notice(
                format!("runtime:{runtime}:outage"),
                format!("🚫 {runtime} is down or rate-limited"),
                format!("{waiting}. Last seen: {seen}. This todo closes itself on recovery."),
            )
        }
        HindranceKind::Unserved => NewTodo::notice(
            format!("runtime:{runtime}:unserved"),
            format!("🚫 No running service can start some {runtime} jobs"),
            format!(
                "{waiting}. Start a service that has this runtime and their agents, or abort them."
            ),
        ),
    })
}

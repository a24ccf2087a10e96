//! Staying known to be alive, and noticing the replicas that are not.
//!
//! Safety does not rest on this. A replica that is wrongly given up for dead has its writes refused
//! by the epoch, and every act follows a write. Judging well only spares needless takeovers.

use std::collections::HashMap;
use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use jobs_store::{Advertisement, Presence, ReplicaId, Result, RollCall};
use tokio::time::{Instant, sleep, timeout};

use crate::Supervisor;
use crate::bus::Hint;
use crate::link::LinkSigner;
use crate::supervisor::log_failure;
use crate::tenure::Tenure;

const ROLL_CALL_INTERVAL: Duration = Duration::from_millis(250);
/// Within [`OUTAGE_GRACE`], so that a replica at rest is back in time too.
const RESTING_INTERVAL: Duration = Duration::from_secs(3);
/// Long enough for a replica that is not at rest to notice that its connection is gone, and make another.
const MISSING_FOR: Duration = Duration::from_millis(700);
/// After an outage every replica looks dead until it has reconnected.
const OUTAGE_GRACE: Duration = Duration::from_secs(5);
const HANDOVER_DEADLINE: Duration = Duration::from_secs(3);

pub(crate) struct Standing {
    pub tenure: Option<Arc<Tenure>>,
    /// Why the process is not ready.
    pub trouble: Option<String>,
}

impl Default for Standing {
    fn default() -> Self {
        Self { tenure: None, trouble: Some("connecting to the database".into()) }
    }
}

pub(crate) async fn run(supervisor: Supervisor) {
    supervisor.stop.run_until_cancelled(stay_present(&supervisor)).await;

    let stopped = Standing { tenure: None, trouble: Some("shutting down".into()) };
    let Some(tenure) = supervisor.standing.send_replace(stopped).tenure else { return };
    tenure.end();
    let handover = async {
        log_failure("hand jobs over", supervisor.store.retire(&[tenure.id]).await);
        supervisor.hint_work_now().await;
    };
    // If the database does not answer, the closed connection tells the others soon enough.
    let _ = timeout(HANDOVER_DEADLINE, handover).await;
}

async fn stay_present(supervisor: &Supervisor) {
    let mut has_warned = false;
    loop {
        let Err(error) = attend(supervisor).await;
        let trouble = Some(error.to_string());
        let was_ready = supervisor.readiness().is_ok();
        if was_ready || !has_warned {
            tracing::warn!(%error, "waiting for the database; running agents are not affected");
            has_warned = true;
        }
        supervisor.standing.send_modify(|standing| standing.trouble = trouble);
        if !was_ready {
            sleep(ROLL_CALL_INTERVAL).await;
        }
    }
}

/// Holds one connection for as long as it works.
async fn attend(supervisor: &Supervisor) -> Result<Infallible> {
    let lease = Duration::from_secs(supervisor.settings.lease_seconds.into());
    let mut presence = supervisor.store.open_presence().await?;
    let (mut tenure, judges_from) = match supervisor.tenure() {
        Some(tenure) => {
            presence.resume(tenure.id).await?;
            (tenure, Instant::now() + OUTAGE_GRACE)
        }
        None => {
            prepare(supervisor).await?;
            (register(supervisor, &mut presence, lease).await?, Instant::now())
        }
    };

    let (mut roll, mut pace) = (Roll::default(), supervisor.pace());
    let mut renewed = None::<(Instant, Arc<[String]>)>;
    loop {
        let serves = supervisor.catalog.served();
        if renewed
            .as_ref()
            .is_none_or(|(at, served)| at.elapsed() >= lease / 5 || *served != serves)
        {
            if !presence.renew(tenure.id, lease, &serves).await? {
                tracing::warn!("this process was given up for dead, and its jobs were adopted");
                tenure.end();
                tenure = register(supervisor, &mut presence, lease).await?;
                renewed = None;
                continue;
            }
            renewed = Some((Instant::now(), serves));
            if supervisor.readiness().is_err() {
                tracing::info!(replica.id = %tenure.id, "ready");
                supervisor.standing.send_modify(|standing| standing.trouble = None);
            }
        }

        let RollCall { absentees, any_job_runs } = presence.call_roll(OUTAGE_GRACE).await?;
        supervisor.set_at_rest(absentees.is_empty() && !any_job_runs);
        let allowed = if any_job_runs { MISSING_FOR } else { RESTING_INTERVAL + MISSING_FOR };
        let gone = roll.gone(absentees, tenure.id, allowed);
        if !gone.is_empty() && Instant::now() >= judges_from {
            // Not awaited here: a slow pool must not cost this replica its own lease.
            supervisor.spawn_loop(retire(supervisor.clone(), gone));
        }
        pace.pause(ROLL_CALL_INTERVAL, RESTING_INTERVAL.min(lease / 5)).await;
    }
}

async fn prepare(supervisor: &Supervisor) -> Result<()> {
    supervisor.store.migrate().await?;
    let link_signer = LinkSigner::load(&supervisor.store).await?;
    supervisor.link_signer.get_or_init(|| link_signer);
    for served in &supervisor.runtimes {
        let advertisement = Advertisement {
            name: served.runtime.name(),
            honours_overrides: served.runtime.capabilities().honours_overrides,
            max_concurrent: served.max_concurrent,
            starts_per_minute: served.starts_per_minute,
        };
        supervisor.store.advertise(advertisement).await?;
    }
    supervisor.load_catalog().await?;
    // Once this replica is ready, the others must know its bots.
    supervisor.list_own_agents().await;
    Ok(())
}

async fn register(
    supervisor: &Supervisor,
    presence: &mut Presence,
    lease: Duration,
) -> Result<Arc<Tenure>> {
    let tenure = Tenure::new(presence.register(supervisor.service, lease).await?);
    supervisor.standing.send_modify(|standing| standing.tenure = Some(Arc::clone(&tenure)));
    Ok(tenure)
}

async fn retire(supervisor: Supervisor, gone: Vec<ReplicaId>) {
    if let Some(freed @ 1..) = log_failure("retire replicas", supervisor.store.retire(&gone).await)
    {
        tracing::info!(jobs = freed, "a replica is gone; its jobs are free to adopt");
        supervisor.hint(Hint::Work);
    }
}

/// Since when each absent replica has been missed.
#[derive(Default)]
struct Roll(HashMap<ReplicaId, Instant>);

impl Roll {
    /// The replicas that are gone. Even an ended lease must stay so for a moment: if it was
    /// Postgres that stood still, every lease has ended, and the living are about to renew theirs.
    fn gone(
        &mut self,
        absentees: Vec<ReplicaId>,
        own: ReplicaId,
        allowed: Duration,
    ) -> Vec<ReplicaId> {
        self.0.retain(|id, _| absentees.contains(id));
        let others = absentees.into_iter().filter(|id| *id != own);
        let gone =
            others.filter(|id| self.0.entry(*id).or_insert_with(Instant::now).elapsed() >= allowed);
        gone.collect()
    }
}

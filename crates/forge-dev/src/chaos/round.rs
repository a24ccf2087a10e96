//! One round: start the stack, work through a plan under faults, let it settle, and judge it.

use std::num::NonZeroUsize;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::Result;
use fastrand::Rng;
use futures::{StreamExt, stream};
use test_kit::free_port;
use test_kit::librechat::{self, ScriptedLibreChat, Version};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;

use super::agent;
use super::callers::Callers;
use super::check::Evidence;
use super::faults::{self, Fault};
use super::plan::Plan;
use super::receiver::Receiver;
use super::stack::Stack;
use super::summary::Summary;
use super::witness::{Status, Witness};
use crate::ServiceName;

const REPLICAS_OF_EACH: usize = 3;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Debug, Clone)]
pub struct Options {
    /// Fixes the work and the order of the faults. How they interleave is up to the machine.
    pub seed: u64,
    pub jobs: usize,
    /// How many callers each see one job or tree through at a time.
    pub callers: usize,
    pub version: Version,
    /// `LIBRECHAT_MAX_CONCURRENT`.
    pub slots: Option<NonZeroUsize>,
    pub faults: &'static [Fault],
    /// How many jobs arrive between one fault and the next, at the least.
    pub jobs_per_fault: usize,
    /// When nothing has ended for this long, what is left is stuck.
    pub patience: Duration,
}

pub struct Round {
    options: Options,
    rng: Rng,
    stack: Stack,
    callers: Arc<Callers>,
    _receiver: Receiver,
}

impl Round {
    /// `forge_dev` is this crate's program, as for [`ServiceName::command`].
    pub async fn start(forge_dev: &Path, options: Options) -> Result<Self> {
        let mut rng = Rng::with_seed(options.seed);
        let witness = Arc::new(Witness::default());
        let receiver = Receiver::start(Arc::clone(&witness)).await?;

        // Agents call the services, which list the agents as they start, so ports come first.
        let ports = || [(); REPLICAS_OF_EACH].map(|()| free_port());
        let (spawn_servers, orchestrators) = (ports(), ports());
        let url = |port| format!("http://127.0.0.1:{port}");
        let plan = Plan::draw(&mut rng, options.jobs);
        let callers = Arc::new(Callers::new(
            plan,
            witness,
            &spawn_servers.map(url),
            orchestrators.map(url).into(),
        ));

        let version = librechat::Options { version: options.version, ..Default::default() };
        let librechat = ScriptedLibreChat::start_with(version).await?;
        let for_agents = Arc::clone(&callers);
        librechat.agent(agent::NAME, move |run| agent::run(run, Arc::clone(&for_agents)));

        let services = spawn_servers.map(|port| (ServiceName::Spawn, port)).into_iter();
        let services = services.chain(orchestrators.map(|port| (ServiceName::Orchestrator, port)));
        let mut settings = Vec::from(receiver.env());
        let slots = options.slots.map_or(0, NonZeroUsize::get);
        settings.push(("LIBRECHAT_MAX_CONCURRENT", slots.to_string()));
        let stack = Stack::start(forge_dev, librechat, services, &settings).await?;
        Ok(Self { options, rng, stack, callers, _receiver: receiver })
    }

    /// The round's own database, with Forge's tables in it.
    pub fn database_url(&self) -> &str {
        &self.stack.database_url
    }

    pub async fn run(mut self) -> Result<Summary> {
        let began = Instant::now();
        // The faults end with the arrivals. A later kill could shake a stuck job loose.
        let all_arrived = CancellationToken::new();
        let work = async {
            let _at_the_latest = all_arrived.drop_guard_ref();
            tokio::select! {
                () = self.callers.work_through_plan(self.options.callers, &all_arrived) => {}
                () = self.standstill() => {}
            }
            Ok(())
        };
        let Options { faults, jobs_per_fault, .. } = self.options;
        let (witness, rng) = (&self.callers.witness, self.rng.clone());
        let storm = faults::rage(&self.stack, witness, faults, jobs_per_fault, rng, &all_arrived);
        let ((), blows) = tokio::try_join!(Box::pin(work), Box::pin(storm))?;
        // What has not come about in time is for the checker to report.
        let _ = timeout(self.options.patience, Box::pin(self.settle())).await;

        let logs = self.stack.logs();
        Ok(self
            .with_evidence(|evidence| Summary::new(&self.options, evidence, began, &blows, &logs)))
    }

    async fn standstill(&self) {
        let ended = || {
            let testimony = self.callers.witness.notes();
            testimony.tasks.values().filter(|task| !task.endings.is_empty()).count()
        };
        loop {
            let before = ended();
            sleep(self.options.patience).await;
            if ended() == before {
                return;
            }
        }
    }

    /// Asks after every job once more, those that no caller saw end included, and waits for the
    /// notifications that are due.
    async fn settle(&self) {
        let references = self.with_evidence(|evidence| {
            let cases = evidence.cases().into_iter();
            let references = cases.filter_map(|case| {
                let conversation = case.runs.first().map(|run| &run.record.conversation_id);
                Some((case.task.id, case.notes.job_ids.first().or(conversation)?.clone()))
            });
            references.collect::<Vec<_>>()
        });
        let asking = stream::iter(references).for_each_concurrent(
            self.options.callers,
            async |(task, job)| {
                while self.callers.check(&self.callers.plan[task], &job).await.status
                    == Status::Running
                {}
            },
        );
        asking.await;
        while self.with_evidence(|evidence| {
            evidence.cases().iter().any(|case| case.awaits_notification())
        }) {
            sleep(POLL_INTERVAL).await;
        }
    }

    fn with_evidence<T>(&self, read: impl FnOnce(&Evidence<'_>) -> T) -> T {
        let record = self.stack.librechat.record();
        let testimony = self.callers.witness.notes();
        let (version, plan) = (self.options.version, &self.callers.plan);
        read(&Evidence { version, plan, record: &record, testimony: &testimony })
    }
}

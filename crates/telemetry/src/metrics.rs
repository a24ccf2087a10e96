//! Counters of this process's own work, and gauges of the whole installation, read when scraped.
//! Every label is a runtime, a rule, an outcome or a destination, so their number is bounded.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::Duration;

use jobs_store::{Backlog, Gauges, Store, Timestamp, name_of};
use monitor_core::{Decision, Moment, Step};
use prometheus_client::encoding::text::encode_registry;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::{ConstGauge, Gauge};
use prometheus_client::registry::Registry;
use supervisor::{AttemptEnd, Observer, Supervisor};

/// Below Prometheus's own ten seconds, so that the counters arrive though the database is down.
const DATABASE_DEADLINE: Duration = Duration::from_secs(3);

type Labels<const N: usize> = [(&'static str, String); N];

pub(crate) struct Metrics {
    store: Store,
    counters: Registry,
    lost_traces: Counter,
}

#[derive(Default)]
struct Counters {
    jobs: Family<Labels<2>, Counter>,
    interventions: Family<Labels<2>, Counter>,
    tokens: Family<Labels<2>, Counter>,
    takeovers: Family<Labels<1>, Counter>,
}

impl Metrics {
    pub(crate) fn observing(supervisor: &Supervisor) -> Self {
        let (own, lost_traces) = (Counters::default(), Counter::default());
        let mut counters = Registry::with_prefix("forge");
        counters.register("jobs", "Jobs ended", own.jobs.clone());
        counters.register(
            "interventions",
            "Times that Forge stepped in",
            own.interventions.clone(),
        );
        counters.register("tokens", "Tokens of the attempts that ended", own.tokens.clone());
        counters.register("takeovers", "Runs adopted from another process", own.takeovers.clone());
        counters.register(
            "trace_losses",
            "Attempts and batches of spans that were not exported",
            lost_traces.clone(),
        );
        supervisor.add_observer(own);
        Self { store: supervisor.store().clone(), counters, lost_traces }
    }

    pub(crate) fn lost_traces(&self) -> Counter {
        self.lost_traces.clone()
    }

    pub(crate) async fn scrape(self: Arc<Self>) -> String {
        let reading = async { tokio::try_join!(self.store.gauges(), self.store.backlogs()) };
        let reading =
            tokio::time::timeout(DATABASE_DEADLINE, reading).await.ok().and_then(Result::ok);

        let mut gauges = Registry::with_prefix("forge");
        gauges.register(
            "database_up",
            "Whether Postgres answers",
            ConstGauge::new(i64::from(reading.is_some())),
        );
        if let Some((installation, backlogs)) = reading {
            register_gauges(&mut gauges, &installation, &backlogs);
        }
        let mut text = String::new();
        for registry in [&self.counters, &gauges] {
            encode_registry(&mut text, registry).expect("a String takes any text");
        }
        text
    }
}

fn register_gauges(registry: &mut Registry, gauges: &Gauges, backlogs: &[Backlog]) {
    let by_runtime = |value: fn(&jobs_store::RuntimeGauges) -> f64| {
        family(
            "runtime",
            gauges.runtimes.iter().map(|runtime| (runtime.name.clone(), value(runtime))),
        )
    };
    let by_destination = |value: fn(&Backlog) -> f64| {
        family(
            "destination",
            backlogs.iter().map(|backlog| (backlog.destination.to_string(), value(backlog))),
        )
    };
    registry.register("live_runs", "Runs under way", by_runtime(|it| it.live as f64));
    registry.register(
        "queue_depth",
        "Jobs queued or backing off",
        by_runtime(|it| it.queued as f64),
    );
    registry.register(
        "queue_wait_seconds",
        "The longest wait of a job that is due",
        by_runtime(|it| it.queue_wait),
    );
    registry.register(
        "violations",
        "Starts that the runtime has refused",
        by_runtime(|it| it.violations.into()),
    );
    registry.register(
        "outbox_depth",
        "Deliveries not yet made",
        by_destination(|it| it.deliveries as f64),
    );
    registry.register(
        "outbox_age_seconds",
        "The age of the oldest of them",
        by_destination(|it| Moment::from(Timestamp::now()).since(it.oldest.into()).as_secs_f64()),
    );
    registry.register(
        "open_todos",
        "Open todos that Forge raised for a person",
        ConstGauge::new(gauges.open_todos),
    );
    registry.register(
        "schedule_lateness_seconds",
        "The latest that a schedule's newest slot got its job, in the last hour",
        ConstGauge::new(gauges.schedule_lateness),
    );
}

fn family(
    label: &'static str,
    values: impl Iterator<Item = (String, f64)>,
) -> Family<Labels<1>, Gauge<f64, AtomicU64>> {
    let family = Family::<_, Gauge<f64, AtomicU64>>::default();
    for (name, value) in values {
        family.get_or_create(&[(label, name)]).set(value);
    }
    family
}

impl Observer for Counters {
    fn attempt_ended(&self, end: &AttemptEnd<'_>) {
        let labels =
            |name, value: &str| [("runtime", end.runtime.to_owned()), (name, value.to_owned())];
        self.tokens.get_or_create(&labels("direction", "input")).inc_by(end.input_tokens);
        self.tokens.get_or_create(&labels("direction", "output")).inc_by(end.output_tokens);
        for entry in end.journal {
            if let Step::Intervention(intervention) = &entry.step {
                self.interventions
                    .get_or_create(&labels("rule", &name_of(intervention.rule)))
                    .inc();
            }
        }
        let outcome = match end.decision {
            Decision::Again(_) => return,
            Decision::Complete { .. } => "completed",
            Decision::Fail { .. } => "failed",
            Decision::Abort { .. } => "aborted",
        };
        self.jobs.get_or_create(&labels("outcome", outcome)).inc();
    }

    fn adopted(&self, runtime: &str) {
        self.takeovers.get_or_create(&[("runtime", runtime.to_owned())]).inc();
    }
}

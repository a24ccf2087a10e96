//! Where Forge sends things: Inngest, the webhook, the todo file and the collectors of traces.

use std::net::SocketAddr;
use std::time::Duration;

use forge_repo::Repo;
use jobs_store::{Destination, Store};
use outbox::Outbox;

use super::report::{MEND_SETTING, Report};
use crate::{NAME, Settings, inngest};

pub(super) async fn check(
    report: &mut Report,
    settings: &Settings,
    repo: Option<&Repo>,
    store: Option<&Store>,
) {
    report.topic("Deliveries");
    if let Some(outbox) = report.unless_failed(Outbox::new(&settings.outbox, repo), MEND_SETTING) {
        for (destination, answer) in outbox.probe().await {
            match answer {
                Ok(()) => report.ok(format!("{destination}: the server answers")),
                Err(why) => report.fault(format!("{destination}: {why}"), cure(destination)),
            }
        }
    }
    // Only a real delivery shows whether a receiver takes it.
    if let Some(store) = store {
        let waiting = store.overdue_destinations(Duration::ZERO).await;
        for (destination, error) in
            report.unless_failed(waiting, "Run this again.").unwrap_or_default()
        {
            if let Some(error) = error {
                report.fault(
                    format!("{destination}: deliveries are failing: {error}"),
                    cure(destination),
                );
            }
        }
    }
    inngest_route(report, settings);
    collectors(report, &settings.telemetry).await;
}

fn cure(destination: Destination) -> &'static str {
    match destination {
        Destination::Inngest => {
            "Check INNGEST_EVENT_KEY, and the address in INNGEST_DEV or INNGEST_BASE_URL."
        }
        Destination::Webhook => {
            "Check FORGE_WEBHOOK_URL, and that its receiver is up and has FORGE_WEBHOOK_SECRET."
        }
        Destination::File => "Check that Forge may write to FORGE_TODO_FILE.",
    }
}

fn inngest_route(report: &mut Report, settings: &Settings) {
    let address = SocketAddr::new(settings.listen.host, settings.listen.port);
    let endpoint = inngest::Endpoint::new(settings, address);
    if let Some(cure) =
        report.unless_failed(endpoint, MEND_SETTING).and_then(|it| it.missing_address())
    {
        report.fault("inngest: it cannot be told where to call", cure);
    }
}

async fn collectors(report: &mut Report, settings: &telemetry::Settings) {
    report.topic("Traces");
    let Some(collectors) = report.unless_failed(settings.collectors(NAME), MEND_SETTING) else {
        return;
    };
    for collector in &collectors.each {
        let setting = collector.setting;
        match collector.export(Vec::new()).await {
            Ok(()) => report.ok(format!("{setting} takes traces")),
            Err(why) => report.fault(
                format!("{setting} takes no traces: {why}"),
                "Check that address and its keys. Forge speaks OTLP over HTTP, usually on port 4318.",
            ),
        }
    }
}

//! Postgres: the connection, the schema, and whether notifications get through.

use jobs_store::{Inspection, Store};

use super::report::{MEND_SETTING, Report};

const OLDEST_VERSION: i32 = 15;
const CONNECT: &str = "Start Postgres, or correct the host, password and database in FORGE_DB_URL. \
    It must name Postgres itself, not a pooler.";
const BYPASS_POOLER: &str = "Set FORGE_DB_URL to the primary's direct address. A pooler in \
    transaction mode, such as PgBouncer, breaks LISTEN and the locks by which replicas hold jobs.";

/// Gives the store if its tables can be used.
pub(super) async fn check(report: &mut Report, settings: &supervisor::Settings) -> Option<Store> {
    report.topic("Postgres");
    let store = report.unless_failed(settings.store(), MEND_SETTING)?;
    let inspection = report.unless_failed(store.inspect().await, CONNECT)?;
    let Inspection { major_version, may_create, pending, unknown, altered } = inspection;

    if major_version < OLDEST_VERSION {
        let cure = format!("Upgrade it to {OLDEST_VERSION} or later.");
        report.fault(format!("version {major_version} is too old"), cure);
    } else {
        report.ok(format!("connected to version {major_version}"));
    }
    if let Some(version) = altered.first() {
        report.fault(
            format!("migration {version} in this database is not Forge's, so Forge cannot start"),
            "Give Forge a database of its own, or run the release that made this one.",
        );
    } else if pending > 0 && !may_create {
        report.fault(
            format!("{pending} migration(s) are pending, and the role may not create tables"),
            "Make the role in FORGE_DB_URL the database's owner, or GRANT CREATE ON SCHEMA public to it.",
        );
    } else if pending > 0 {
        report.note(format!("{pending} migration(s) will run when a service next starts"));
    } else if unknown > 0 {
        report.note("the schema is from a newer release, on which this one also runs");
    } else {
        report.ok("the schema is up to date");
    }

    if !report.unless_failed(store.hints_arrive().await, BYPASS_POOLER)? {
        report.fault("a NOTIFY from one connection does not reach another", BYPASS_POOLER);
        return None;
    }
    report.ok("notifications arrive");
    (pending == 0 && altered.is_empty()).then_some(store)
}

//! The engine under the real supervisor.

use std::sync::Arc;

use clap::Parser;
use jobs_store::{ResultPage, Status, Store};
use supervisor::{Caller, ServedRuntime, Settings, SpawnRequest, Supervisor};
use test_kit::model::{Reply, ScriptedModel};
use test_kit::{PATIENCE, Postgres, eventually};
use tokio_util::sync::CancellationToken;

use crate::rig::{Rig, note};

#[derive(Parser)]
struct Arguments {
    #[command(flatten)]
    settings: Settings,
}

async fn supervise(rig: &Rig, url: &str) -> Supervisor {
    supervisor_of(vec![ServedRuntime::unlimited(Arc::new(rig.engine.clone()))], url).await
}

pub(crate) async fn supervisor_of(runtimes: Vec<ServedRuntime>, url: &str) -> Supervisor {
    let Arguments { settings } = Arguments::parse_from(["test", "--db-url", url]);
    let (store, stop) = (Store::new(url).unwrap(), CancellationToken::new());
    let supervisor = Supervisor::start("test", settings, store, runtimes, stop).await.unwrap();
    eventually("the supervisor to be ready", async || supervisor.readiness().ok()).await;
    supervisor
}

#[tokio::test]
async fn a_redeploy_and_a_rate_limit_use_no_retry_and_the_files_contract_is_enforced() {
    let url = Postgres::shared().await.database().await;
    let replies = [
        Reply::call("maps__route", "{}"),
        Reply::hang(),
        Reply::rate_limited(0),
        Reply::text("Done, I think."),
        note("a"),
        Reply::text("Done."),
    ];
    let bot = ("a", "tools: note, maps__route\nrequired_tools: note");
    let rig = Rig::on(&url, &[bot], ScriptedModel::replying(replies).await).await;
    let operator = Caller::operator();

    let first = supervise(&rig, &url).await;
    let request =
        SpawnRequest { agent: "forge/a".into(), task: "Go.".into(), ..Default::default() };
    let job_id = first.spawn(&operator, request).await.unwrap().job_id;
    rig.model.wait_for_requests(2).await;
    first.shut_down().await;
    rig.model.wait_until_idle().await;

    let second = supervise(&rig, &url).await;
    let checked = second.check(&operator, job_id.as_str(), PATIENCE, ResultPage::WHOLE).await;
    let job = checked.unwrap().job;
    assert_eq!((job.status, job.result.as_deref()), (Status::Completed, Some("Done.")));
    assert_eq!((job.ledger.retries(), job.ledger.usage().model_calls), (1, 4));
    assert!(rig.model.requests()[4].last_text().starts_with("You must call note"));
    second.shut_down().await;
}

//! No slot is lost or doubled when processes die, or when what they need is away.

use std::collections::BTreeSet;
use std::time::Duration;

use jobs_store::{KEPT_SLOTS, SlotState};
use serde_json::{Value, json};
use test_kit::{Postgres, Proxy, eventually};

use super::{EACH_SECOND, Rig, SELDOM, second_of, skipped, slots};

const EVERY_SLOT: &str = "cron: * * * * * *\noverlap: allow\ncatch_up: all";

/// Pauses a schedule, checks that each slot until then has completed, and gives their jobs' ids.
async fn jobs_of_unbroken_history(rig: &Rig, name: &str) -> Vec<String> {
    rig.post(&format!("/schedules/{name}/pause"), json!({})).await.ok();
    let is_over = |it: &Value| slots(it, "running").is_empty() && slots(it, "starting").is_empty();
    let schedule = rig.until(name, "its last jobs", is_over).await;
    assert_eq!(skipped(&schedule, ""), skipped(&schedule, "paused"), "{schedule}");
    let completed = slots(&schedule, "completed");
    let seconds: Vec<_> = completed.iter().map(|slot| second_of(&slot["dueAt"])).collect();
    assert!(seconds.windows(2).all(|pair| pair[0] == pair[1] + 1), "{schedule}");
    completed.iter().map(|slot| slot["jobId"].as_str().unwrap().into()).collect()
}

#[tokio::test]
async fn under_random_kills_a_hundred_slots_make_a_hundred_jobs() {
    let mut rig = Rig::start().await;
    let mut second = rig.command.start().await.unwrap();
    let names: Vec<_> = (0..10).map(|number| format!("s{number}")).collect();
    names.iter().for_each(|name| rig.schedule(name, "Writer", EVERY_SLOT));
    for name in &names {
        rig.until(name, "its first slot", |it| it["slots"][0].is_object()).await;
    }

    let mut random = fastrand::Rng::with_seed(4);
    for _ in 0..10 {
        // Slots are recorded and spawned just after the second, so that is where a kill can hurt.
        let left = 1000 - u64::from(jiff::Timestamp::now().subsec_millisecond().unsigned_abs());
        tokio::time::sleep(Duration::from_millis(left + random.u64(..80))).await;
        match random.u8(..3) {
            0 => rig.service.restart().await.unwrap(),
            1 => second.restart().await.unwrap(),
            _ => drop(tokio::try_join!(rig.service.restart(), second.restart()).unwrap()),
        }
    }

    for name in &names {
        rig.until(name, "ten runs", |it| slots(it, "completed").len() >= 10).await;
    }
    let each = names.iter().map(|name| jobs_of_unbroken_history(&rig, name));
    let mut of_slots = futures::future::join_all(each).await.concat();
    let jobs = rig.jobs().await;
    let mut stored: Vec<_> = jobs.iter().map(|job| job.id.to_string()).collect();
    of_slots.sort();
    stored.sort();
    assert!(stored.len() >= 100);
    assert_eq!(of_slots, stored);
    let distinct: BTreeSet<_> = jobs.iter().map(|job| job.metadata.to_string()).collect();
    assert_eq!(distinct.len(), jobs.len());
}

#[tokio::test]
async fn slots_outlast_an_outage_of_the_database() {
    let postgres = Postgres::shared().await;
    let (database, link) =
        (postgres.database().await, Proxy::start(postgres.address()).await.unwrap());
    let via_link = postgres.url_via(&database, link.address());
    let rig = Rig::on(&database, |command| command.env("FORGE_DB_URL", via_link)).await;
    rig.schedule("tick", "Writer", EVERY_SLOT);
    rig.until("tick", "a run", |it| !slots(it, "completed").is_empty()).await;

    link.refuse().await;
    rig.get("/schedules").await.problem(503);
    link.restore().await;
    let back = jiff::Timestamp::now().as_second();
    let is_later = |slot: &&Value| second_of(&slot["dueAt"]) > back;
    rig.until("tick", "a later run", |it| slots(it, "completed").iter().any(is_later)).await;
    assert_eq!(jobs_of_unbroken_history(&rig, "tick").await.len(), rig.jobs().await.len());
}

#[tokio::test]
async fn a_slot_waits_for_a_runtime_that_is_down_and_a_person_is_told() {
    let rig = Rig::start_with(|command| command.env("FORGE_PATIENCE_SECONDS", "1")).await;
    rig.chat.go_down().await.unwrap();
    rig.chat.agent("Newcomer", async |run| run.say("Done."));
    rig.schedule("tick", "Newcomer", EACH_SECOND);
    let waiting = rig.until("tick", "trouble", |it| it["trouble"].is_string()).await;
    assert_eq!(rig.notices(1).await[0].title, "🚫 Schedule cannot start: tick");

    rig.chat.come_up().await.unwrap();
    let shown = rig.until("tick", "a run", |it| !slots(it, "completed").is_empty()).await;
    assert_eq!(
        slots(&shown, "completed").last().unwrap()["dueAt"],
        slots(&waiting, "starting")[0]["dueAt"]
    );
    rig.notices(0).await;
}

#[tokio::test]
async fn history_is_bounded_and_outlives_jobs() {
    let rig = Rig::start().await;
    rig.schedule("rare", "Writer", SELDOM);
    rig.post("/schedules/rare/run", json!({})).await.ok();
    rig.until("rare", "a run", |it| !slots(it, "completed").is_empty()).await;

    let stored = async || rig.store.schedules(&["rare"], u32::MAX, None).await.unwrap().remove(0);
    eventually("a long past, whose jobs are gone", async || {
        let mut record = stored().await;
        let run = jobs_store::Slot { job_id: Some("agt_pruned".into()), ..record.slots.remove(0) };
        record.slots = (2..1500).map(|number| jobs_store::Slot { number, ..run.clone() }).collect();
        rig.store.save_schedule(&record, None).await.unwrap().then_some(())
    })
    .await;
    let last_run = &rig.get("/schedules/rare").await.ok()["lastRun"];
    assert_eq!(
        (&last_run["status"], &last_run["jobId"]),
        (&json!(SlotState::Completed), &json!(null))
    );

    rig.post("/schedules/rare/run", json!({})).await.ok();
    assert_eq!(stored().await.slots.len(), KEPT_SLOTS as usize);
}

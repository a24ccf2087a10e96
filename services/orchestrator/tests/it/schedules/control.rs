//! What an operator sees and does: files, pauses, runs by hand, and the todos that they are sent.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::json;
use tokio::sync::Semaphore;

use super::{EACH_SECOND, Rig, SCHEDULES_FOLDER, SELDOM, skipped, slots};

#[tokio::test]
async fn a_file_runs_with_its_includes_and_terms_and_is_reloaded() {
    let rig = Rig::start().await;
    let file = |task| {
        format!(
            "---\n{EACH_SECOND}\nbot: writer\nproject: Site\nrequired_tools: save\nmax_retries: 0\n---\n{task}\n"
        )
    };
    let path = format!("{SCHEDULES_FOLDER}/Team/Digest.md");
    rig.write(&format!("{SCHEDULES_FOLDER}/Tone.md"), "Be brief.");
    rig.write(&format!("{SCHEDULES_FOLDER}/README.md"), "# Schedules");
    rig.write(&path, &file(format!("Sum up. <!-- include: {SCHEDULES_FOLDER}/Tone.md -->")));

    let shown = rig.until("team%2Fdigest", "a run", |it| !slots(it, "failed").is_empty()).await;
    assert_eq!(rig.chat.record().runs[0].prompt, "Sum up. Be brief.");
    let job = rig.jobs().await.pop().unwrap();
    assert_eq!(job.metadata["schedule"], "Team/Digest");
    assert_eq!(job.metadata["scheduledAt"], slots(&shown, "failed").last().unwrap()["dueAt"]);
    assert_eq!((job.owner.as_str(), job.labels.project.as_deref()), ("operator", Some("Site")));
    assert!(job.error.unwrap().contains("save"));
    assert_eq!(rig.get("/schedules").await.ok()["broken"], json!([]));

    rig.write(&path, &file("Start over.".into()));
    rig.until("team%2Fdigest", "the new task", |it| it["task"] == "Start over.").await;
}

#[tokio::test]
async fn a_broken_file_raises_one_todo_and_stops_no_other() {
    let rig = Rig::start().await;
    let _second = rig.command.start().await.unwrap();
    rig.schedule("bad", "Writer", "cron: 99 * * * *");
    rig.schedule("good", "Writer", EACH_SECOND);

    let todos = rig.notices(1).await;
    assert!(todos[0].blocker.as_ref().unwrap().contains("bad.md:3: `cron` cannot be"), "{todos:?}");
    let _without_repo = rig.command.clone().env("FORGE_REPO", "").start().await.unwrap();
    rig.until("good", "two runs", |it| slots(it, "completed").len() >= 2).await;
    assert_eq!(rig.get("/schedules").await.ok()["broken"][0]["line"], 3);
    assert!(rig.cli(&["schedules"]).await.stdout.contains("bad.md:3: `cron`"));
    rig.post("/schedules/bad/run", json!({})).await.problem(409);
    assert_eq!(rig.notices(1).await.len(), 1);

    rig.schedule("bad", "Writer", SELDOM);
    assert_eq!(rig.notices(0).await.len(), 1);
}

#[tokio::test]
async fn an_operator_pauses_resumes_and_runs_it() {
    let rig = Rig::start().await;
    rig.schedule("tick", "Writer", EACH_SECOND);
    assert_eq!(rig.cli(&["schedules", "pause", "tick"]).await.stdout, "tick is paused.\n");
    let is_idle = |it: &_| slots(it, "running").is_empty() && slots(it, "starting").is_empty();
    let paused = rig.until("tick", "skips", |it| skipped(it, "paused") >= 2 && is_idle(it)).await;
    assert_eq!((&paused["pausedBy"], &paused["nextRunAt"]), (&json!("operator"), &json!(null)));

    let before = rig.jobs().await.len();
    let started = rig.cli(&["schedules", "run", "TICK"]).await;
    let jobs = rig.jobs().await;
    assert_eq!((started.stdout, jobs.len()), (format!("Started {}.\n", jobs[0].id), before + 1));
    let shown = rig.cli(&["schedules", "show", "tick"]).await.stdout;
    assert!(shown.contains("manual") && shown.contains("the schedule was paused"), "{shown}");

    assert_eq!(rig.post("/schedules/tick/resume", json!({})).await.ok()["status"], "active");
    rig.until("tick", "runs again", |it| slots(it, "completed").len() > before + 1).await;

    let unknown = rig.cli(&["schedules", "run", "tock"]).await;
    assert!(unknown.code != 0 && unknown.stderr.contains("The nearest is tick"), "{unknown:?}");
    rig.get("/schedules/%00").await.problem(404);
    rig.as_user("ada").get("/schedules").await.problem(403);
    rig.as_user("ada").post("/schedules/tick/run", json!({})).await.problem(403);
}

#[tokio::test]
async fn replicas_agree_on_overlap() {
    let rig = Rig::start().await;
    let _second = rig.command.start().await.unwrap();
    let leave = Arc::new(Semaphore::new(0));
    let gate = Arc::clone(&leave);
    rig.chat.agent("Slow", move |run| {
        let gate = Arc::clone(&gate);
        async move {
            drop(gate.acquire().await);
            run.say("Done.");
        }
    });
    rig.schedule("skips", "Slow", EACH_SECOND);
    rig.schedule("queues", "Slow", &format!("{EACH_SECOND}\noverlap: queue"));

    let skips = rig.until("skips", "skips", |it| skipped(it, "still going") >= 3).await;
    assert_eq!(
        skips["slots"].as_array().unwrap().iter().filter(|it| it["status"] != "skipped").count(),
        1
    );
    rig.until("queues", "a queue", |it| slots(it, "queued").len() >= 2).await;
    assert_eq!(rig.jobs().await.len(), 2);
    rig.post("/schedules/skips/run", json!({})).await.problem(409);

    leave.add_permits(1);
    let queues = rig.until("queues", "its turns", |it| slots(it, "completed").len() >= 3).await;
    assert_eq!(skipped(&queues, "still going"), 0);
    let mut jobs = rig.jobs().await;
    jobs.retain(|job| job.metadata["schedule"] == "queues");
    assert!(jobs.windows(2).all(|pair| pair[1].completed_at.unwrap() <= pair[0].created_at));
}

#[tokio::test]
async fn five_failures_pause_it_and_raise_one_todo() {
    let rig = Rig::start().await;
    let _second = rig.command.start().await.unwrap();
    let mended = Arc::new(AtomicBool::new(false));
    let is_mended = Arc::clone(&mended);
    rig.chat.agent("Flaky", move |run| {
        let is_mended = is_mended.load(Ordering::SeqCst);
        async move { if is_mended { run.say("Done.") } else { run.fail("terminated") } }
    });
    rig.schedule("flaky", "Flaky", &format!("{EACH_SECOND}\nmax_retries: 0"));

    let paused = rig.until("flaky", "a pause", |it| skipped(it, "paused") >= 2).await;
    assert_eq!((&paused["pausedBy"], rig.jobs().await.len()), (&json!("failures"), 5));
    assert_eq!(rig.notices(1).await[0].title, "🚫 Schedule paused: flaky");

    mended.store(true, Ordering::SeqCst);
    assert_eq!(rig.post("/schedules/flaky/resume", json!({})).await.ok()["failures"], 0);
    rig.until("flaky", "a success", |it| !slots(it, "completed").is_empty()).await;
    assert_eq!(rig.notices(0).await.len(), 1);
}

#[tokio::test]
async fn an_unknown_bot_is_recorded_and_told_of_until_it_is_mended_or_removed() {
    let rig = Rig::start().await;
    rig.schedule("typo", "Wrtier", EACH_SECOND);
    rig.schedule("doomed", "Nobody", EACH_SECOND);
    let shown = rig.until("typo", "refusals", |it| slots(it, "refused").len() >= 2).await;
    assert!(shown["trouble"].as_str().unwrap().contains("There is no agent `Wrtier`"), "{shown}");
    rig.notices(2).await;

    rig.schedule("typo", "Writer", EACH_SECOND);
    assert_eq!(rig.notices(1).await.len(), 2);
    std::fs::remove_file(rig.repo.path().join(SCHEDULES_FOLDER).join("doomed.md")).unwrap();
    rig.notices(0).await;
}

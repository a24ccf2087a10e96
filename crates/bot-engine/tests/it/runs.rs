//! The `Runtime` contract: starting, resuming, fencing, aborting and steering.

use std::time::{Duration, Instant};

use bot_client::{AbortVerdict, Attachment, Overrides, Run, Runtime, Start, StartError};
use jobs_store::{Fence, NewStep};
use monitor_core::{Ending, FaultKind, RunEvent};
use serde_json::json;
use test_kit::model::{Reply, ScriptedModel};
use test_kit::{Postgres, Proxy};
use tokio_util::sync::CancellationToken;

use crate::rig::{Rig, fault, note, soon, texts};

const BOT: &str = "tools: [note, wait]";

#[tokio::test]
async fn a_run_streams_its_steps_and_is_found_again_once_it_has_ended() {
    let first =
        Reply::reasoning("Hm.").and_text("Noting.").and_call("note", json!({ "text": "a" }));
    let replies = [first.with_usage(10, 5), Reply::text("Done.").without_usage()];
    let rig = Rig::new(&[("a", BOT)], replies).await;
    let run = rig.new_run().await;
    assert!(matches!(rig.engine.attach(&run).await, Ok(Attachment::Absent)));
    rig.start(&run, "a", "Take a note.").await;
    rig.start(&run, "a", "Take a note.").await;

    let mut watch = rig.attach(&run).await;
    let outcome = watch.outcome().await;
    let kinds = watch.seen.iter().filter(|event| **event != RunEvent::Progress);
    let kinds =
        kinds.map(|event| format!("{event:?}").split(['(', ' ']).next().unwrap().to_owned());
    assert_eq!(
        kinds.collect::<Vec<_>>().join(" "),
        "Snapshot Reasoning Text ModelCall ToolOpened ToolClosed Text ModelCall Ended"
    );
    let work = &outcome.work;
    assert_eq!(
        (&outcome.ending, &*work.answer, outcome.stored),
        (&Ending::Finished, "Done.", true)
    );
    assert_eq!((work.streamed_bytes, work.usage.model_calls, work.usage.estimated), (15, 2, true));
    assert_eq!(rig.notes(), [format!("{} forge/a a", run.job_id)]);
    assert_eq!(texts(&rig.model.requests()[0]), ["You are a.", "Take a note."]);

    assert!(
        matches!(rig.engine.attach(&run).await, Ok(Attachment::Ended(same)) if *same == outcome)
    );
    assert_eq!(rig.engine.abort(&run, soon()).await, Ok(AbortVerdict::NotRunning));
}

#[tokio::test]
async fn a_start_that_cannot_work_stores_nothing() {
    let rig = Rig::new(&[("a", BOT)], []).await;
    let (run, overrides) = (rig.new_run().await, Overrides::default());
    let start = Rig::start_of(&run, "forge/a", "Go.", &overrides);
    let late = Start { send_by: Instant::now() - Duration::from_millis(1), ..start.clone() };
    assert_eq!(rig.engine.start(&late).await, Err(StartError::TooLate));
    let orphan = Run { parent_id: Some(run.request_id), ..run.clone() };
    for start in [Start { agent_id: "forge/b", ..start.clone() }, Start { run: &orphan, ..start }] {
        let refusal = rig.engine.start(&start).await;
        assert!(
            matches!(refusal, Err(StartError::NotStarted(f)) if f.kind == FaultKind::Permanent)
        );
    }
    assert!(matches!(rig.engine.attach(&run).await, Ok(Attachment::Absent)));
}

#[tokio::test]
async fn a_continuation_sees_the_runs_that_it_follows_and_no_others() {
    let replies = [Reply::text("One."), Reply::rate_limited(3), Reply::text("Two.")];
    let rig = Rig::new(&[("a", BOT)], replies).await;
    let (first, _) = rig.run("a", "First\0.").await;

    let limited = rig.run_as(&Rig::following(&first), "a", "Lost.").await;
    let retry_after = Some(Duration::from_secs(3));
    assert_eq!(fault(&limited).kind, FaultKind::Unavailable { retry_after });
    let repeated = rig.run_as(&Rig::following(&first), "a", "Second.").await;
    assert_eq!((&*repeated.work.answer, repeated.work.usage.model_calls), ("Two.", 1));
    assert_eq!(texts(&rig.model.requests()[2])[1..], ["First\u{fffd}.", "One.", "Second."]);
}

#[tokio::test]
async fn dropping_the_stream_hangs_up_and_only_that_model_call_is_repeated() {
    let replies = [note("a"), Reply::text("Half ").and_hang(), Reply::text("Whole.")];
    let mut rig = Rig::new(&[("a", BOT)], replies).await;
    let (run, mut watch) = rig.begin("a", "Go.").await;
    watch.until(|event| matches!(event, RunEvent::Text(_))).await;
    drop(watch);
    rig.model.wait_until_idle().await;

    let run = rig.take_over(&run).await;
    let mut watch = rig.attach(&run).await;
    assert_eq!(watch.outcome().await.work.answer, "Whole.");
    assert!(matches!(&watch.seen[0], RunEvent::Snapshot(work) if work.tool_calls.len() == 1));
    let requests = rig.model.requests();
    assert_eq!((requests.len(), &requests[1].body, rig.notes().len()), (3, &requests[2].body, 1));
}

#[tokio::test]
async fn an_interrupted_call_is_not_repeated_and_the_model_is_told() {
    let calls = note("a").and_call("wait", "{}").and_call("note", json!({ "text": "b" }));
    let mut rig = Rig::new(&[("a", BOT)], [calls, Reply::text("Done.")]).await;
    let (run, watch) = rig.begin("a", "Go.").await;
    rig.until_waiting(1).await;
    drop(watch);
    rig.until_waiting(0).await;

    let run = rig.take_over(&run).await;
    let work = rig.attach(&run).await.outcome().await.work;
    let succeeded = work.tool_calls.iter().map(|call| call.result.as_ref().unwrap().succeeded);
    assert_eq!(succeeded.collect::<Vec<_>>(), [true, false, true]);
    assert!(rig.model.requests()[1].tool_results()[1].contains("outcome is unknown"));
    assert_eq!(rig.notes().len(), 2);
}

#[tokio::test]
async fn a_process_that_lost_the_job_can_write_nothing_and_calls_no_tool() {
    let gate = CancellationToken::new();
    let replies = [note("stale").and_wait_for(&gate), Reply::text("Mine.")];
    let mut rig = Rig::new(&[("a", BOT)], replies).await;
    let (old_run, mut old_watch) = rig.begin("a", "Go.").await;
    rig.model.wait_for_requests(1).await;
    let old_engine = rig.engine.clone();
    let run = rig.take_over(&old_run).await;
    gate.cancel();

    assert_eq!(old_watch.ending().await, None);
    assert!(old_engine.attach(&old_run).await.is_err());
    assert!(old_engine.abort(&old_run, soon()).await.is_err());
    let (next, overrides) = (Rig::following(&old_run), Overrides::default());
    assert!(old_engine.start(&Rig::start_of(&next, "a", "Go.", &overrides)).await.is_err());
    assert_eq!(rig.attach(&run).await.outcome().await.work.answer, "Mine.");
    assert_eq!(rig.notes().len(), 0);
}

#[tokio::test]
async fn a_second_attachment_replaces_the_first() {
    let rig = Rig::new(&[("a", BOT)], [Reply::hang(), Reply::text("Once.")]).await;
    let (run, mut first) = rig.begin("a", "Go.").await;
    rig.model.wait_for_requests(1).await;
    assert_eq!(rig.attach(&run).await.outcome().await.work.answer, "Once.");
    first.ending().await;
    rig.model.wait_until_idle().await;
}

#[tokio::test]
async fn an_abort_stops_a_tool_and_the_conversation_can_go_on() {
    let calls = Reply::call("wait", "{}").and_call("note", json!({ "text": "never" }));
    let rig = Rig::new(&[("a", BOT)], [calls, Reply::text("Fine.")]).await;
    let (run, mut watch) = rig.begin("a", "Go.").await;
    rig.until_waiting(1).await;

    assert_eq!(rig.engine.abort(&run, soon()).await, Ok(AbortVerdict::Stopped));
    let outcome = watch.outcome().await;
    assert_eq!((&outcome.ending, &outcome.work.tool_calls[0].result), (&Ending::Aborted, &None));
    assert!(
        matches!(rig.engine.attach(&run).await, Ok(Attachment::Ended(same)) if *same == outcome)
    );
    rig.until_waiting(0).await;

    rig.run_as(&Rig::following(&run), "a", "Go on.").await;
    let heard = texts(&rig.model.requests()[1]);
    assert!(heard[3].contains("outcome is unknown") && heard[4].contains("not run"), "{heard:?}");
    assert_eq!(rig.notes().len(), 0);
}

#[tokio::test]
async fn a_message_that_comes_during_the_last_answer_is_still_heard_and_only_once() {
    let gates = [CancellationToken::new(), CancellationToken::new()];
    let replies = [("Red.", &gates[0]), ("Blue.", &gates[1])];
    let rig =
        Rig::new(&[("a", BOT)], replies.map(|(t, gate)| Reply::text(t).and_wait_for(gate))).await;
    let (run, mut watch) = rig.begin("a", "Pick a colour.").await;
    for (requests, gate) in (1..).zip(&gates) {
        rig.model.wait_for_requests(requests).await;
        for _ in 0..2 {
            assert_eq!(rig.engine.steer(&run, "m1", "Not red.").await, Ok(true));
        }
        gate.cancel();
    }
    let work = watch.outcome().await.work;
    assert_eq!((&*work.answer, work.steered), ("Blue.", vec!["m1".to_owned()]));
    assert!(watch.seen.contains(&RunEvent::Steered("m1".into())));
    assert_eq!(texts(&rig.model.requests()[1])[2..], ["Red.", "Not red."]);
    assert_eq!(rig.engine.steer(&run, "m2", "Too late.").await, Ok(false));
}

#[tokio::test]
async fn a_tools_result_outlives_a_database_outage() {
    let postgres = Postgres::shared().await;
    let proxy = Proxy::start(postgres.address()).await.unwrap();
    let url = postgres.url_via(&postgres.database().await, proxy.address());
    let model = ScriptedModel::replying([Reply::call("wait", "{}"), Reply::text("Done.")]).await;
    let rig = Rig::on(&url, &[("a", BOT)], model).await;
    let (_, mut watch) = rig.begin("a", "Go.").await;
    watch.until(|event| matches!(event, RunEvent::ToolOpened { .. })).await;

    proxy.refuse().await;
    proxy.cut().await;
    rig.release.cancel();
    watch.until(|event| *event == RunEvent::Progress).await;
    proxy.restore().await;
    assert_eq!(watch.outcome().await.ending, Ending::Finished);
    assert_eq!(rig.model.requests()[1].tool_results(), ["\u{fffd}waited"]);
}

#[tokio::test]
async fn a_write_whose_answer_was_lost_can_be_repeated_but_not_replaced() {
    let rig = Rig::new(&[("a", BOT)], []).await;
    let run = rig.new_run().await;
    rig.start(&run, "a", "Go.").await;
    let fence = Fence { job: run.job_id.as_str().into(), epoch: run.epoch };
    for (entries, is_stored) in [("[1]", true), ("[1]", true), ("[2]", false)] {
        let step = NewStep {
            run_id: run.response_id,
            number: 1,
            entries,
            handed_to: None,
            ends_run: false,
        };
        assert_eq!(rig.store.append_step(&fence, &step).await.unwrap(), is_stored);
    }
    assert_eq!(rig.store.run_lineage(run.response_id).await.unwrap()[0].steps[1..], ["[1]"]);
}

#[tokio::test]
async fn no_run_starts_on_a_repo_that_cannot_be_synced() {
    let rig = Rig::new(&[("a", BOT)], []).await;
    std::fs::remove_dir_all(rig.repo.root()).unwrap();
    let (run, overrides) = (rig.new_run().await, Overrides::default());
    let refusal = rig.engine.start(&Rig::start_of(&run, "forge/a", "Go.", &overrides)).await;
    let outage = FaultKind::Unavailable { retry_after: None };
    assert!(matches!(&refusal, Err(StartError::NotStarted(f)) if f.kind == outage), "{refusal:?}");
}

#[tokio::test]
async fn all_six_overrides_are_honoured_and_steps_count_across_attempts() {
    let bot = "tools: note\nmodel: own\ntemperature: 1\nreasoning_effort: low\nmax_steps: 99";
    let rig = Rig::new(&[("a", bot)], [Reply::text("Plain."), note("1"), note("2")]).await;
    rig.run("a", "Go.").await;
    let overrides = Overrides {
        model: Some("openai:other".into()),
        system_prompt: Some("Be new.".into()),
        system_prompt_append: Some("And brief.".into()),
        temperature: Some(0.25),
        reasoning_effort: Some("high".into()),
        max_steps: Some(5),
    };
    let run = rig.new_run().await;
    let start = Start { steps_used: 3, ..Rig::start_of(&run, "forge/a", "Go.", &overrides) };
    rig.engine.start(&start).await.unwrap();
    let outcome = rig.attach(&run).await.outcome().await;

    assert_eq!((fault(&outcome).kind, outcome.work.usage.model_calls), (FaultKind::StepsSpent, 2));
    let sent = rig.model.requests();
    let terms = sent[..2].iter().map(|request| {
        let body = &request.body;
        json!([request.model, request.system(), body["temperature"], body["reasoning_effort"]])
    });
    assert_eq!(
        terms.collect::<Vec<_>>(),
        [
            json!(["own", "You are a.", 1.0, "low"]),
            json!(["other", "Be new.\n\nAnd brief.", 0.25, "high"])
        ]
    );
}

#[tokio::test]
async fn a_job_has_500_steps_by_default() {
    let rig = Rig::new(&[("a", BOT)], [note("1")]).await;
    let (run, overrides) = (rig.new_run().await, Overrides::default());
    let start = Start { steps_used: 499, ..Rig::start_of(&run, "forge/a", "Go.", &overrides) };
    rig.engine.start(&start).await.unwrap();
    let outcome = rig.attach(&run).await.outcome().await;
    assert_eq!((fault(&outcome).kind, rig.notes().len()), (FaultKind::StepsSpent, 1));
}

#[tokio::test]
async fn a_cut_or_swallowed_reply_is_not_an_answer() {
    let swallowed = Reply::raw_sse(include_str!("../recordings/ollama-empty-reply.sse"));
    let replies = [Reply::text("It is").out_of_tokens(), note("a").and_text("Wait."), swallowed];
    let rig = Rig::new(&[("a", BOT)], replies).await;
    for words in ["output limit", "malformed tool call"] {
        let (_, outcome) = rig.run("a", "Go.").await;
        let fault = fault(&outcome);
        assert!(fault.kind == FaultKind::Error && fault.message.contains(words), "{fault}");
    }
}

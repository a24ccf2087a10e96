//! One or more tests for each trap in `docs/librechat-protocol.md`, in its order.

use std::collections::HashSet;

use bot_client::{AbortVerdict, Limit, Run, Runtime, StartError};
use futures::future::join_all;
use futures::{FutureExt, StreamExt};
use monitor_core::{Ending, FaultKind, Outcome, RunEvent};
use test_kit::eventually;
use test_kit::librechat::{RunEnd, ScriptedLibreChat, Version};

use crate::harness::*;

#[tokio::test]
async fn an_abort_that_hits_another_run_names_its_victim() {
    let h = Harness::new(Version::V087).await;
    let agent = h.hanging_agent();
    let (bystander, target) = (h.start(&agent).await, h.start(&agent).await);
    let (_, events) = h.watch(&bystander).await;
    h.chat.miss_next_abort();
    assert_eq!(h.abort(&target).await, AbortVerdict::Misdirected(bystander.conversation_id));
    let outcome = read_all(events).await.1.unwrap();
    assert_eq!((outcome.ending, outcome.stored), (Ending::Aborted, true));
}

#[tokio::test]
async fn an_abort_that_comes_too_late_on_088_stops_nothing() {
    let h = Harness::new(Version::V088).await;
    let agent = h.hanging_agent();
    let (_, target) = (h.start(&agent).await, h.start(&agent).await);
    h.chat.miss_next_abort();
    assert_eq!(h.abort(&target).await, AbortVerdict::NotRunning);
    assert_eq!(h.chat.live_runs(), 1);
}

#[tokio::test]
async fn no_abort_is_sent_for_an_ended_run_or_after_its_time() {
    let h = Harness::new(Version::V087).await;
    let ended = h.start(&h.chat.agent("Quick", async |run| run.say("Done."))).await;
    h.outcome(&ended).await;
    let live = h.start(&h.hanging_agent()).await;
    assert_eq!(h.abort(&ended).await, AbortVerdict::NotRunning);
    assert!(h.runtime.abort(&live, std::time::Instant::now()).await.is_err());
    assert_eq!((h.chat.record().aborts.len(), h.chat.live_runs()), (0, 1));
}

#[tokio::test]
async fn aborts_can_miss_until_the_server_shows_a_later_version() {
    for version in BOTH {
        let h = Harness::new(version).await;
        assert!(h.runtime.capabilities().aborts_can_miss);
        h.runtime.directory().await.unwrap();
        assert_eq!(h.runtime.capabilities().aborts_can_miss, version == Version::V087);
    }
}

#[tokio::test]
async fn a_failed_run_is_a_failure_both_live_and_stored() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let (run, events) = h
            .watch_script(async |run| {
                run.say("Partial");
                run.fail("429 Rate limit reached");
            })
            .await;
        for outcome in [read_all(events).await.1.unwrap(), h.outcome(&run).await] {
            assert_eq!(fault_kind(&outcome), DOWN);
            assert_eq!((outcome.work.answer.as_str(), outcome.stored), ("Partial", true));
        }
    }
}

#[tokio::test]
async fn a_burst_of_starts_past_the_limit_does_not_get_the_account_banned() {
    for version in BOTH {
        let h = Harness::stock(version).await;
        let agent = h.hanging_agent();
        let runs: Vec<_> = (0..200).map(|_| new_run()).collect();
        let results = join_all(runs.iter().map(|run| start(&h.runtime, run, &agent))).await;

        let is_violation = |result: &&Result<(), StartError>| {
            matches!(result, Err(StartError::Violation { limit: Limit::Concurrent(2), .. }))
        };
        let record = h.chat.record();
        assert_eq!(results.iter().filter(|result| result.is_ok()).count(), 2);
        assert_eq!(results.iter().filter(is_violation).count(), record.violations);
        assert!((1..=8).contains(&record.violations), "{}", record.violations);
        assert_eq!(record.bans, 0);
    }
}

#[tokio::test]
async fn only_a_client_that_passes_for_a_browser_is_not_banned() {
    let h = Harness::stock(Version::V087).await;
    let run = h.start(&h.hanging_agent()).await;
    h.runtime.directory().await.unwrap();
    assert_eq!(h.chat.record().violations, 0);

    let (http, url) = (reqwest::Client::new(), h.chat.url());
    let login = serde_json::json!({
        "email": ScriptedLibreChat::EMAIL,
        "password": ScriptedLibreChat::PASSWORD,
    });
    let login = http.post(format!("{url}/api/auth/login")).json(&login).send().await.unwrap();
    let login: serde_json::Value = login.json().await.unwrap();
    let token = login["token"].as_str().unwrap();
    http.get(format!("{url}/api/agents")).bearer_auth(token).send().await.unwrap();
    assert_eq!(h.chat.record().bans, 1);

    let Err(StartError::NotStarted(start)) = start(&h.runtime, &new_run(), "any").await else {
        panic!("a start was not refused");
    };
    let newcomer = connect(&url, ScriptedLibreChat::PASSWORD, Default::default());
    for fault in [
        start,
        h.runtime.directory().await.unwrap_err(),
        h.runtime.attach(&run).await.err().unwrap(),
        h.runtime.abort(&run, far_off()).await.unwrap_err(),
        newcomer.directory().await.unwrap_err(),
    ] {
        assert!(matches!(fault.kind, FaultKind::Unavailable { .. }), "{fault:?}");
        assert!(fault.message.contains("banned"), "{fault:?}");
    }
}

#[tokio::test]
async fn a_refusal_sent_as_200_is_not_a_start() {
    let h = Harness::stock(Version::V088).await;
    let mut accepted = 0;
    let refusal = loop {
        match start(&h.runtime, &new_run(), "agent_unknown").await {
            Ok(()) => accepted += 1,
            Err(refusal) => break refusal,
        }
    };
    let StartError::Violation { limit, retry_after, .. } = refusal else { panic!("{refusal:?}") };
    assert_eq!((accepted, limit), (40, Limit::StartsPerMinute(40)));
    assert!(retry_after.is_some());
}

#[tokio::test]
async fn an_unknown_agent_starts_and_then_fails_for_good() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let outcome = h.outcome(&h.start("agent_unknown").await).await;
        assert_eq!((fault_kind(&outcome), outcome.stored), (FaultKind::Permanent, false));
    }
}

#[tokio::test]
async fn stored_messages_tell_a_finished_run_from_a_lost_one_and_one_that_never_began() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let finished = h.start(&h.chat.agent("Quick", async |run| run.say("Done."))).await;
        h.outcome(&finished).await;
        let lost = h.start(&h.hanging_agent()).await;
        h.chat.crash_and_restart().await.unwrap();
        eventually("the server is back", async || h.runtime.directory().await.ok()).await;

        let outcome = h.outcome(&finished).await;
        assert_eq!((outcome.ending, outcome.work.answer.as_str()), (Ending::Finished, "Done."));
        assert_eq!(h.outcome(&lost).await, Outcome::bare(Ending::Vanished));
        assert!(h.is_absent(&new_run()).await);
        assert!(h.is_absent(&run_after(&finished)).await);
    }
}

#[tokio::test]
async fn a_silent_run_stays_open_and_bookkeeping_is_not_progress() {
    let h = Harness::new(Version::V088).await;
    let (_, mut events) = h
        .watch_script(async |run| {
            run.raw_frame("message", r#"{"event":"on_context_usage","data":{}}"#);
            run.raw_frame("message", r#"{"event":"from_the_future","data":[1],"more":true}"#);
            run.raw_frame("message", "not JSON");
            run.call_tool("slow", "{}", std::future::pending()).await;
        })
        .await;
    assert!(matches!(events.next().await, Some(RunEvent::ToolOpened { .. })));
    assert_eq!(events.next().await, Some(RunEvent::Progress));
    assert_eq!(events.next().now_or_never(), None);
}

#[tokio::test]
async fn a_run_that_librechat_gives_up_on_is_an_error() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let (_, events) = h.watch_script(async |run| run.time_out()).await;
        let outcome = read_all(events).await.1.unwrap();
        assert_eq!((fault_kind(&outcome), outcome.stored), (FaultKind::Error, false));
    }
}

#[tokio::test]
async fn another_run_in_the_conversation_is_never_taken_for_this_one() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let (ours, events) = h.watch_script(async |run| run.hang().await).await;
        let theirs = Run { conversation_id: ours.conversation_id, ..new_run() };
        start(&h.runtime, &theirs, &h.hanging_agent()).await.unwrap();

        let (events, outcome) = read_all(events).await;
        assert_eq!(events, []);
        assert!(outcome.is_none_or(|outcome| outcome.ending == Ending::Vanished));
        assert_eq!(h.outcome(&ours).await, Outcome::bare(Ending::Vanished));
        assert!(h.is_absent(&run_after(&ours)).await);
        assert_eq!(h.abort(&ours).await, AbortVerdict::NotRunning);
        assert_eq!(h.chat.record().aborts, []);
    }
}

#[tokio::test]
async fn an_earlier_failure_in_the_conversation_is_not_this_runs() {
    let h = Harness::new(Version::V087).await;
    let failed = h.start("agent_unknown").await;
    assert!(h.is_absent(&run_after(&failed)).await);
}

#[tokio::test]
async fn a_start_whose_reply_was_lost_is_found_by_its_ids() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let agent = h.chat.agent("Quick", async |run| run.say("Done."));
        let (began, never_began) = (new_run(), new_run());
        h.chat.lose_next_start_reply();
        assert!(matches!(start(&h.runtime, &began, &agent).await, Err(StartError::Uncertain(_))));
        h.chat.lose_next_start();
        let result = start(&h.runtime, &never_began, &agent).await;
        assert!(matches!(result, Err(StartError::Uncertain(_))));

        assert_eq!(h.outcome(&began).await.work.answer, "Done.");
        assert!(h.is_absent(&never_began).await);
        assert_eq!(h.chat.record().runs_started, 1);
    }
}

#[tokio::test]
async fn a_repeated_start_runs_once_on_088() {
    let h = Harness::new(Version::V088).await;
    let agent = h.hanging_agent();
    let run = h.start(&agent).await;
    start(&h.runtime, &run, &agent).await.unwrap();
    assert_eq!(h.chat.record().runs_started, 1);
}

#[tokio::test]
async fn overrides_are_not_claimed() {
    assert!(!Harness::new(Version::V088).await.runtime.capabilities().honours_overrides);
}

#[tokio::test]
async fn a_tool_call_succeeded_unless_its_output_has_an_error_prefix() {
    let h = Harness::new(Version::V088).await;
    let agent = h.chat.agent("Tools", async |run| {
        run.use_tool("timed_out", "{}", "Error: [MCP][forge][sleep] tool call failed: timed out");
        run.use_tool("not_set_up", "{}", "Error processing tool: Tool \"echo\" not found.");
        run.use_tool("rejected", "{}", "Blocked: not now");
        run.use_tool("silent", "{}", "");
        run.use_tool("counted", "{}", "Errors: 0");
    });
    let calls = h.outcome(&h.start(&agent).await).await.work.tool_calls;
    let succeeded = calls.iter().filter(|call| call.result.as_ref().unwrap().succeeded);
    let names: HashSet<_> = succeeded.map(|call| call.name.as_str()).collect();
    assert_eq!(names, HashSet::from(["silent", "counted"]));
}

#[tokio::test]
async fn a_call_that_an_abort_interrupted_has_no_result_whatever_the_stored_flags_say() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let (run, mut events) = h
            .watch_script(async |run| {
                drop(run.call_tool("slow", "{}", std::future::pending()).await)
            })
            .await;
        events.next().await;
        assert_eq!(h.abort(&run).await, AbortVerdict::Stopped);
        for outcome in [h.outcome(&run).await, read_all(events).await.1.unwrap()] {
            assert_eq!(outcome.ending, Ending::Aborted);
            assert_eq!(outcome.work.tool_calls[0].result, None);
        }
        assert_eq!(h.chat.record().runs[0].end, Some(RunEnd::Aborted));
    }
}

#[tokio::test]
async fn a_run_that_follows_a_stored_answer_sees_the_history() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let (first, mut events) = h
            .watch_script(async |run| {
                run.say("So far.");
                run.hang().await;
            })
            .await;
        events.next().await;
        h.abort(&first).await;
        assert!(read_all(events).await.1.unwrap().stored);

        let recaller = h.chat.agent("Recaller", async |run| {
            run.history().iter().for_each(|turn| run.say(&turn.text));
        });
        let second = run_after(&first);
        start(&h.runtime, &second, &recaller).await.unwrap();
        assert_eq!(h.outcome(&second).await.work.answer, "Do it.So far.");
    }
}

#[tokio::test]
async fn an_answer_with_no_usage_after_a_hand_off_is_whole() {
    let h = Harness::new(Version::V087).await;
    let agent = h.chat.agent("Router", async |run| {
        run.use_tool("lc_transfer_to_agent_b", "{}", "Successfully transferred");
        run.say("Done.");
    });
    h.chat.set_model(&agent, "openAI", "scripted");
    let run = h.start(&agent).await;
    eventually("the run ends", async || (h.chat.live_runs() == 0).then_some(())).await;
    assert_eq!(h.outcome(&run).await.ending, Ending::Finished);
}

#[tokio::test]
async fn an_answer_that_an_unseen_abort_cut_is_known_by_its_missing_usage() {
    let h = Harness::new(Version::V087).await;
    for (provider, reports_usage, is_aborted, expected) in [
        ("openAI", false, true, Ending::Aborted),
        ("openAI", true, false, Ending::Finished),
        ("Scripted", true, true, Ending::Aborted),
        ("Scripted", false, false, Ending::Finished),
    ] {
        let agent = h.chat.agent("Writer", move |run| async move {
            if reports_usage {
                run.usage(100, 10);
            }
            run.say("Half of");
            if is_aborted {
                run.abort_as_person();
            }
        });
        h.chat.set_model(&agent, provider, "scripted");
        let run = h.start(&agent).await;
        eventually("the run ends", async || (h.chat.live_runs() == 0).then_some(())).await;
        let outcome = h.outcome(&run).await;
        assert_eq!((outcome.ending, &*outcome.work.answer), (expected, "Half of"), "{provider}");
    }
}

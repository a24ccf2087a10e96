//! Starting runs and following their streams.

use std::sync::Arc;
use std::time::Instant;

use bot_client::{Runtime, Start, StartError};
use futures::StreamExt;
use monitor_core::{Ending, FaultKind, RunEvent, ToolCall, ToolResult, Usage};
use test_kit::librechat::{HALF_SURROGATE, Options, ScriptedLibreChat, Version};
use tokio::sync::Semaphore;

use crate::harness::*;

#[tokio::test]
async fn a_run_streams_its_steps_and_ends_with_their_sum() {
    for version in BOTH {
        let h = Harness::new(version).await;
        let (run, events) = h
            .watch_script(async |run| {
                run.think("Hm.");
                run.say("Saving. ");
                run.usage(100, 10);
                run.use_tool("save_mcp_docs", r#"{"a":1}"#, "saved");
                run.say("Done.");
                run.usage(120, 5);
            })
            .await;
        let call = ToolCall {
            id: "call_2".into(),
            name: "save_mcp_docs".into(),
            arguments: r#"{"a":1}"#.into(),
            result: Some(ToolResult { output: "saved".into(), succeeded: true }),
        };
        let usage = |input_tokens, output_tokens, model_calls| Usage {
            input_tokens,
            output_tokens,
            model_calls,
            estimated: false,
        };
        let model_call = |usage| RunEvent::ModelCall { model: "scripted".into(), usage };
        let (events, outcome) = read_all(events).await;
        let expected = [
            RunEvent::Reasoning("Hm.".into()),
            RunEvent::Text("Saving. ".into()),
            model_call(usage(100, 10, 1)),
            RunEvent::ToolOpened { id: call.id.clone(), name: call.name.clone() },
            RunEvent::Progress,
            RunEvent::ToolClosed(call.clone()),
            RunEvent::Text("Done.".into()),
            model_call(usage(120, 5, 1)),
        ];
        assert_eq!(events, expected);

        let outcome = outcome.unwrap();
        assert_eq!(outcome, h.outcome(&run).await, "live and stored differ");
        let work = outcome.work;
        assert_eq!((work.answer.as_str(), work.streamed_bytes), ("Done.", 16));
        assert_eq!((work.tool_calls, work.usage), (vec![call], usage(220, 15, 2)));
    }
}

#[tokio::test]
async fn with_no_text_after_the_last_tool_the_answer_is_all_the_text_and_usage_is_estimated() {
    let h = Harness::new(Version::V088).await;
    let agent = h.chat.agent("Terse", async |run| {
        run.say("Here it is.");
        run.use_tool("save", "{}", "saved");
    });
    let work = h.outcome(&h.start(&agent).await).await.work;
    assert_eq!(work.answer, "Here it is.");
    assert_eq!((work.usage.estimated, work.usage.output_tokens), (true, 4));
}

#[tokio::test]
async fn a_cut_stream_resumes_from_a_snapshot_and_opens_no_call_twice() {
    for version in BOTH {
        let (h, gate) = (Harness::new(version).await, Gate::new());
        let held = gate.clone();
        let (run, mut events) = h
            .watch_script(move |run| {
                let held = held.clone();
                async move {
                    run.say("Before. ");
                    let call = async {
                        held.pass().await;
                        let step =
                            r#"{"id":"step_1","stepDetails":{"tool_calls":[{"id":"call_1"}]}}"#;
                        let frame = format!(r#"{{"event":"on_run_step","data":{step}}}"#);
                        run.raw_frame("message", &frame);
                        "ok".to_owned()
                    };
                    run.call_tool("slow", "{}", call).await;
                }
            })
            .await;
        events.next().await;
        h.chat.cut_streams();
        assert_eq!(read_all(events).await.1, None);

        let (work, events) = h.watch(&run).await;
        assert_eq!((work.streamed_bytes, &work.tool_calls[0].result), (8, &None));
        gate.open();
        let (events, outcome) = read_all(events).await;
        assert!(matches!(events[..], [RunEvent::ToolClosed(_)]), "{events:?}");
        assert_eq!(outcome.unwrap().ending, Ending::Finished);
    }
}

#[tokio::test]
async fn a_last_frame_that_says_nothing_certain_does_not_end_a_live_run() {
    let h = Harness::new(Version::V088).await;
    for (name, frame) in [
        ("error", r#"{"error":"Server is shutting down"}"#),
        ("error", r#"{"error":"Generation state changed; reconnect."}"#),
        ("message", r#"{"final":true,"reconcile":true}"#),
    ] {
        let (run, events) = h
            .watch_script(async move |run| {
                run.raw_frame(name, frame);
                run.hang().await;
            })
            .await;
        assert_eq!(read_all(events).await, (vec![], None));
        drop(h.watch(&run).await);
    }
}

#[tokio::test]
async fn a_model_that_librechat_does_not_offer_is_explained() {
    let h = Harness::new(Version::V088).await;
    let (_, events) = h
        .watch_script(async |run| {
            run.raw_frame("error", r#"{"error":"{ \"type\": \"illegal_model_request\" }"}"#);
            run.hang().await;
        })
        .await;
    let Ending::Failed(fault) = read_all(events).await.1.unwrap().ending else { panic!() };
    assert_eq!(fault.kind, FaultKind::Permanent);
    assert!(fault.message.contains("choose another in the agent builder"));
}

#[tokio::test]
async fn nuls_and_half_surrogates_are_replaced_and_whole_emoji_survive() {
    let h = Harness::new(Version::V088).await;
    let (run, events) = h
        .watch_script(async |run| {
            let text = format!("🦀\0{HALF_SURROGATE}");
            run.use_tool("read", "{}", &text);
            run.say(text);
        })
        .await;
    let repaired = "🦀\u{fffd}\u{fffd}";
    let (events, outcome) = read_all(events).await;
    assert_eq!(events.last(), Some(&RunEvent::Text(repaired.into())));
    for work in [outcome.unwrap().work, h.outcome(&run).await.work] {
        assert_eq!(work.answer, repaired);
        assert_eq!(work.tool_calls[0].result.as_ref().unwrap().output, repaired);
    }
}

#[tokio::test]
async fn an_answer_of_five_megabytes_arrives_whole() {
    let h = Harness::new(Version::V088).await;
    let (_, events) = h.watch_script(async |run| run.say("word\n".repeat(1 << 20))).await;
    assert!(read_all(events).await.1.unwrap().work.answer == "word\n".repeat(1 << 20));
}

#[tokio::test]
async fn a_watched_run_costs_two_requests_and_no_new_connection() {
    let h = Harness::with(Options { keep_history: false, ..Options::default() }).await;
    let began = Instant::now();
    let turns = Arc::new(Semaphore::new(0));
    let held = turns.clone();
    let agent = h.chat.agent("Watched", move |_| {
        let held = held.clone();
        async move { held.acquire().await.unwrap().forget() }
    });
    let watch_a_run = async || {
        let (_, events) = h.watch(&h.start(&agent).await).await;
        turns.add_permits(1);
        read_all(events).await;
    };
    watch_a_run().await;
    let before = h.chat.record();
    for _ in 0..20 {
        watch_a_run().await;
    }
    let after = h.chat.record();
    // The account and the agent are looked at again every ten seconds.
    let looks = 3 * (began.elapsed().as_secs() as usize / 10);
    assert!((40..=40 + looks).contains(&(after.requests - before.requests)));
    // The pool may open a spare while a connection is on its way back.
    assert!(after.connections - before.connections < 10, "{}", after.connections);
}

#[tokio::test]
async fn only_the_run_that_opens_a_conversation_sets_its_title() {
    let h = Harness::new(Version::V087).await;
    let agent = h.chat.agent("Quick", async |run| run.say("Done."));
    let first = new_run();
    for (run, title) in [(&first, "First"), (&run_after(&first), "Second")] {
        h.runtime.start(&Start { title: Some(title), ..plain(run, &agent) }).await.unwrap();
        h.outcome(run).await;
    }
    assert_eq!(h.chat.record().titles[&first.conversation_id.to_string()], "First");
}

#[tokio::test]
async fn a_start_that_is_late_or_too_large_or_unreachable_certainly_did_not_run() {
    let h = Harness::new(Version::V088).await;
    let (agent, run) = (h.hanging_agent(), new_run());
    let late = Start { send_by: Instant::now(), ..plain(&run, &agent) };
    assert_eq!(h.runtime.start(&late).await, Err(StartError::TooLate));

    let kind = |result| match result {
        Err(StartError::NotStarted(fault)) => fault.kind,
        other => panic!("{other:?}"),
    };
    let prompt = "x".repeat(3 << 20);
    let large = Start { prompt: &prompt, ..plain(&run, &agent) };
    assert_eq!(kind(h.runtime.start(&large).await), FaultKind::Permanent);

    h.chat.go_down().await.unwrap();
    assert_eq!(kind(start(&h.runtime, &run, &agent).await), DOWN);
    h.chat.come_up().await.unwrap();
    assert!(h.is_absent(&run).await);
}

#[tokio::test]
async fn the_directory_has_every_page_and_the_accounts_id() {
    let h = Harness::new(Version::V087).await;
    let ids: Vec<_> = (0..250).map(|n| h.chat.agent(&format!("Agent {n}"), async |_| {})).collect();
    let directory = h.runtime.directory().await.unwrap();
    assert_eq!(directory.account_id.as_deref(), Some(ScriptedLibreChat::USER_ID));
    assert_eq!(directory.agents[249].name, "Agent 249");
    assert!(directory.agents.iter().map(|agent| &agent.id).eq(&ids));
}

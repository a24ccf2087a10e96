//! Steering a run, and answering its requests for approval.

use bot_client::{LibreChat, LibreChatConfig, Runtime};
use futures::StreamExt;
use monitor_core::RunEvent;
use test_kit::eventually;
use test_kit::librechat::{ScriptedLibreChat, Version};

use crate::harness::*;

#[tokio::test]
async fn a_message_enters_once_however_often_it_is_offered() {
    let (h, gate) = (Harness::new(Version::V088).await, Gate::new());
    let held = gate.clone();
    let (run, events) = h
        .watch_script(move |run| {
            let held = held.clone();
            async move {
                held.pass().await;
                run.use_tool("look", "{}", "seen");
                run.say(run.steers().concat());
            }
        })
        .await;
    for runtime in [&h.runtime, &h.replica(ScriptedLibreChat::PASSWORD)] {
        assert!(runtime.steer(&run, "m1", "Turn left.").await.unwrap());
    }
    gate.open();

    let (events, outcome) = read_all(events).await;
    assert!(events.contains(&RunEvent::Steered("m1".into())));
    for work in [outcome.unwrap().work, h.outcome(&run).await.work] {
        assert_eq!(work.steered, ["m1"]);
        assert!(work.answer.starts_with("Turn left."));
    }
    assert!(!h.runtime.steer(&run, "m2", "Too late.").await.unwrap());
}

#[tokio::test]
async fn a_message_that_no_tool_step_lets_in_is_not_reported_as_steered() {
    let h = Harness::new(Version::V088).await;
    let run = h.start(&h.hanging_agent()).await;
    assert!(h.runtime.steer(&run, "m1", "Turn left.").await.unwrap());
    h.abort(&run).await;
    assert!(h.outcome(&run).await.work.steered.is_empty());
}

#[tokio::test]
async fn there_is_no_steering_or_approving_on_087() {
    let h = Harness::new(Version::V087).await;
    let run = h.start(&h.hanging_agent()).await;
    assert!(!h.runtime.steer(&run, "m1", "Turn left.").await.unwrap());
    assert!(!h.runtime.answer_approval(&run, "a1", true).await.unwrap());
}

#[tokio::test]
async fn steering_from_many_replicas_stays_within_the_spare_messages() {
    let h = Harness::stock(Version::V088).await;
    let run = h.start(&h.hanging_agent()).await;
    for n in 0..50 {
        let replica = h.replica(ScriptedLibreChat::PASSWORD);
        replica.steer(&run, &format!("m{n}"), "Hurry.").await.unwrap();
    }
    let record = h.chat.record();
    assert_eq!((record.steers.len(), record.violations), (7, 0));
}

#[tokio::test]
async fn with_limits_off_nothing_is_rationed_until_librechat_refuses() {
    let h = Harness::stock(Version::V088).await;
    let config = config(&h.chat.url(), ScriptedLibreChat::PASSWORD);
    let config = LibreChatConfig { limits_messages: false, ..config };
    let runtime = LibreChat::new(config, h.store.clone()).unwrap();
    let agent = h.chat.agent("Asker", async |run| {
        loop {
            run.ask_approval("deploy", "{}", "deployed").await;
        }
    });
    let run = h.start(&agent).await;
    let mut answered = 0;
    for _ in 0..60 {
        let approval = eventually("it asks", async || h.watch(&run).await.0.approval).await;
        answered += usize::from(runtime.answer_approval(&run, &approval.id, true).await.is_ok());
    }
    assert_eq!((answered, h.chat.record().violations), (39, 1));
}

#[tokio::test]
async fn an_approval_is_seen_live_and_in_a_snapshot_and_is_answered_once() {
    let h = Harness::new(Version::V088).await;
    for approve in [true, false] {
        let (run, mut events) = h
            .watch_script(async |run| {
                run.ask_approval("deploy", r#"{"to":"production"}"#, "deployed").await;
            })
            .await;
        let approval = loop {
            if let RunEvent::ApprovalNeeded(approval) = events.next().await.unwrap() {
                break approval;
            }
        };
        assert_eq!(approval.description, r#"The agent wants to call deploy {"to":"production"}"#);
        assert_eq!(h.watch(&run).await.0.approval.as_ref(), Some(&approval));

        assert!(!h.runtime.answer_approval(&run, "another", approve).await.unwrap());
        assert!(h.runtime.answer_approval(&run, &approval.id, approve).await.unwrap());
        assert!(!h.runtime.answer_approval(&run, &approval.id, approve).await.unwrap());
        let work = read_all(events).await.1.unwrap().work;
        assert_eq!(work.tool_calls[0].result.as_ref().unwrap().succeeded, approve);
    }
}

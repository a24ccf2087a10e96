//! What must hold before a run starts.

use bot_client::StartError;
use monitor_core::{Fault, FaultKind};
use test_kit::librechat::{Memory, Version};

use crate::harness::*;

async fn refusal(h: &Harness, agent: &str) -> String {
    match start(&h.runtime, &new_run(), agent).await {
        Err(StartError::NotStarted(Fault { kind: FaultKind::Permanent, message })) => message,
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn a_run_starts_only_once_memory_is_off_or_unavailable() {
    for (before, after) in
        [(Memory::Optional, Memory::Off), (Memory::Unavailable, Memory::Unavailable)]
    {
        let h = Harness::new(Version::V088).await;
        let agent = h.hanging_agent();
        h.chat.set_memory(Memory::Compulsory);
        assert!(refusal(&h, &agent).await.contains("opt out"));
        assert!(h.runtime.checkup().await.unwrap().must_use_memories);
        assert_eq!(h.chat.record().runs_started, 0);

        h.chat.set_memory(before);
        assert!(!h.runtime.checkup().await.unwrap().must_use_memories);
        h.start(&agent).await;
        assert_eq!(h.chat.memory(), after);
    }
}

#[tokio::test]
async fn an_agent_whose_model_is_not_offered_costs_no_violation_and_runs_once_mended() {
    let h = Harness::stock(Version::V087).await;
    let agent = h.hanging_agent();
    h.chat.set_model(&agent, "openAI", "retired");
    for _ in 0..5 {
        assert!(refusal(&h, &agent).await.contains("`retired` of openAI"));
    }
    h.chat.set_model(&agent, "openAI", "scripted");
    h.start(&agent).await;
    let record = h.chat.record();
    assert_eq!((record.runs_started, record.violations), (1, 0));
}

//! Conversations that outgrow the model's context.

use std::sync::atomic::{AtomicUsize, Ordering};

use monitor_core::{Ending, FaultKind};
use serde_json::json;
use test_kit::Postgres;
use test_kit::model::{ModelRequest, OLLAMA_CONTEXT, Reply, ScriptedModel};

use crate::rig::{Rig, fault, note, texts};

const TASK: &str = "Take the notes.";

fn size(request: &ModelRequest) -> usize {
    let calls = request.messages.iter().flat_map(|message| &message.calls);
    texts(request).concat().len() + calls.map(|call| call.arguments.len()).sum::<usize>()
}

fn is_summary(request: &ModelRequest) -> bool {
    request.system().starts_with("You summarise")
}

/// A model that refuses requests over `limit` bytes, and takes notes of these sizes.
async fn rig(bot: &str, limit: usize, notes: Vec<usize>) -> Rig {
    let turns = AtomicUsize::new(0);
    let model = ScriptedModel::start(move |request| {
        let reply = if size(&request) > limit {
            Reply::http_error(400, "This model's maximum context length is exceeded")
        } else if is_summary(&request) {
            Reply::text("Notes were taken.")
        } else {
            let bytes = notes.get(turns.fetch_add(1, Ordering::Relaxed));
            bytes.map_or(Reply::text("Done."), |bytes| note(&"x".repeat(*bytes)))
        };
        async { reply }
    });
    Rig::on(&Postgres::shared().await.database().await, &[("a", bot)], model.await).await
}

/// Checks that the task is never lost, and that no result is parted from its call.
fn assert_coherent(requests: &[ModelRequest]) {
    for request in requests.iter().filter(|request| !is_summary(request)) {
        assert_eq!(request.task(), TASK);
        for pair in request.messages.windows(2) {
            assert_eq!(pair[0].calls.first().map(|call| &call.id), pair[1].call_id.as_ref());
        }
    }
}

#[tokio::test]
async fn a_known_context_size_is_never_exceeded() {
    let rig = rig("tools: note\ncontext_tokens: 2000", usize::MAX, vec![900; 20]).await;
    let (run, mut watch) = rig.begin("a", TASK).await;
    assert_eq!((watch.outcome().await.ending, rig.notes().len()), (Ending::Finished, 20));
    assert_eq!(watch.notes()[0], "compaction: Notes were taken.");
    let live = rig.model.requests();
    assert!(live.iter().all(|request| size(request) <= 6000));
    assert_coherent(&live);

    // Replayed from Postgres, the conversation is the same compacted one.
    rig.run_as(&Rig::following(&run), "a", "More?").await;
    let replayed = texts(rig.model.requests().last().unwrap());
    assert_eq!(replayed[..replayed.len() - 2], texts(live.last().unwrap()));
    assert!(replayed[2].ends_with("Notes were taken."));
}

#[tokio::test]
async fn a_refusal_is_cured_by_compaction_even_when_one_turn_is_too_large() {
    let rig = rig("tools: note", 5000, vec![900, 900, 900, 900, 900, 900, 40_000, 900]).await;
    let (_, outcome) = rig.run("a", TASK).await;
    assert_eq!((outcome.ending, rig.notes().len()), (Ending::Finished, 8));
    assert_coherent(&rig.model.requests());
}

#[tokio::test]
async fn overflow_is_reported_only_when_nothing_is_left_to_summarise() {
    let rig = rig("tools: note", 5000, vec![]).await;
    let long = "x".repeat(6000);
    assert_eq!(fault(&rig.run("a", &long).await.1).kind, FaultKind::ContextOverflow);
    assert_eq!(rig.model.requests().len(), 1);

    let (first, _) = rig.run("a", TASK).await;
    let outcome = rig.run_as(&Rig::following(&first), "a", &long).await;
    assert_eq!(
        (fault(&outcome).kind, outcome.work.usage.model_calls),
        (FaultKind::ContextOverflow, 1)
    );
}

#[tokio::test]
async fn what_ollama_answers_to_a_prompt_that_it_cut_is_not_believed() {
    let ollama = ScriptedModel::start(async |request| {
        let text = if size(&request) > 4 * OLLAMA_CONTEXT { "A guess." } else { "Read." };
        let choice = json!({ "delta": { "content": text }, "finish_reason": "stop" });
        let chunk = json!({ "system_fingerprint": "fp_ollama", "choices": [choice] });
        Reply::raw_sse(format!("data: {chunk}\n\n"))
    });
    let rig = Rig::on(&Postgres::shared().await.database().await, &[("a", "")], ollama.await).await;
    let (_, outcome) = rig.run("a", &"x".repeat(5 * OLLAMA_CONTEXT)).await;
    assert_eq!((fault(&outcome).kind, &*outcome.work.answer), (FaultKind::ContextOverflow, ""));
    assert!(fault(&outcome).message.contains("raise OLLAMA_CONTEXT_LENGTH"));

    // From then on, a conversation is compacted before it is too long.
    let (mut run, _) = rig.run("a", TASK).await;
    for _ in 0..5 {
        run = Rig::following(&run);
        assert_eq!(rig.run_as(&run, "a", &"x".repeat(2500)).await.work.answer, "Read.");
    }
    let later = &rig.model.requests()[1..];
    assert!(later.iter().any(is_summary));
    assert!(later.iter().all(|request| size(request) <= 4 * OLLAMA_CONTEXT));
}

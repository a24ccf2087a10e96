//! What users of the scripted server rely on, beyond what the back end's own tests show.

use std::sync::Arc;

use futures::StreamExt;
use monitor_core::{Ending, FaultKind};
use serde_json::{Value, json};
use test_kit::eventually;
use test_kit::librechat::{Options, RunEnd, ScriptedLibreChat, Version};

use crate::harness::*;

#[tokio::test]
async fn an_abort_drops_the_script() {
    let (h, held) = (Harness::new(Version::V088).await, Arc::new(()));
    let shared = Arc::downgrade(&held);
    let agent = h.chat.agent("Holder", move |run| {
        let held = shared.upgrade();
        async move {
            run.hang().await;
            drop(held);
        }
    });
    let run = h.start(&agent).await;
    eventually("the script runs", async || (Arc::strong_count(&held) == 2).then_some(())).await;
    h.abort(&run).await;
    eventually("the script is gone", async || (Arc::strong_count(&held) == 1).then_some(())).await;
}

#[tokio::test]
async fn a_script_that_panics_fails_its_run() {
    let h = Harness::new(Version::V088).await;
    let agent = h.chat.agent("Picky", async |run| assert_eq!(run.earlier_runs(), 1));
    assert_eq!(fault_kind(&h.outcome(&h.start(&agent).await).await), FaultKind::Error);
    assert_eq!(h.outcome(&h.start(&agent).await).await.ending, Ending::Finished);
}

#[tokio::test]
async fn going_down_cuts_streams_but_the_run_goes_on() {
    let h = Harness::new(Version::V087).await;
    let run = h.start(&h.hanging_agent()).await;
    let (_, events) = h.watch(&run).await;
    assert_eq!(h.chat.watched_runs(), 1);
    h.chat.go_down().await.unwrap();
    assert_eq!(read_all(events).await.1, None);
    h.chat.come_up().await.unwrap();
    assert_eq!(h.watch(&run).await.0.answer, "Working. ");
    h.chat.crash().await.unwrap();
    assert_eq!(h.chat.record().runs[0].end, Some(RunEnd::Lost));
}

#[tokio::test]
async fn many_runs_at_once_each_get_their_own_answer() {
    let h = Harness::with(Options { keep_history: false, ..Options::default() }).await;
    let agent = h.chat.agent("Echo", async |run| run.say(run.conversation_id()));
    let job = async |_| {
        let run = h.start(&agent).await;
        assert_eq!(h.outcome(&run).await.work.answer, run.conversation_id.to_string());
    };
    futures::stream::iter(0..200).for_each_concurrent(64, job).await;
    assert_eq!((h.chat.record().runs_started, h.chat.live_runs()), (200, 0));
}

#[tokio::test]
async fn a_client_may_leave_the_ids_to_the_server() {
    let chat = ScriptedLibreChat::start().await.unwrap();
    let agent = chat.agent("Quick", async |run| run.say("Done."));
    let (http, url) = (reqwest::Client::new(), chat.url());
    let send = async |request: reqwest::RequestBuilder| {
        let response = request.header("user-agent", "Mozilla/5.0 Chrome/140").send().await.unwrap();
        response.json::<Value>().await.unwrap()
    };
    let login = json!({"email": ScriptedLibreChat::EMAIL, "password": ScriptedLibreChat::PASSWORD});
    let login = send(http.post(format!("{url}/api/auth/login")).json(&login)).await;
    let token = login["token"].as_str().unwrap();

    let body = json!({"agent_id": agent, "text": "Hi.", "conversationId": "new"});
    let start = http.post(format!("{url}/api/agents/chat/agents")).bearer_auth(token).json(&body);
    let started = send(start).await;
    let messages = format!("{url}/api/messages/{}", started["conversationId"].as_str().unwrap());
    let answer = eventually("the answer is stored", async || {
        send(http.get(&messages).bearer_auth(token)).await.get(1).cloned()
    });
    assert_eq!(answer.await["content"], json!([{"type": "text", "text": "Done."}]));
}

//! `switchAgent` and the router.

use bot_client::{Overrides, Run, Runtime, StartError};
use bot_engine::ROUTER;
use monitor_core::FaultKind;
use serde_json::json;
use test_kit::model::Reply;

use crate::rig::{Rig, fault, note, texts};

const BOTS: &[(&str, &str)] = &[
    ("chat", "tools: switchAgent"),
    ("runner", "tools: note\ndescription: Runs projects.\ntags: projects"),
    ("runner-2", "tools: note"),
];

fn switch(handle: &str) -> Reply {
    Reply::call(
        "switchAgent",
        json!({ "botGroup": "forge", "botHandle": handle, "reason": "a project" }),
    )
}

#[tokio::test]
async fn a_conversation_stays_with_the_bot_that_it_was_handed_to() {
    let hand_off = switch("runner").and_call("note", json!({ "text": "smuggled" }));
    let replies =
        [hand_off, note("mine"), Reply::text("Made."), Reply::text("Still."), Reply::text("Here.")];
    let rig = Rig::new(BOTS, replies).await;
    let (first, mut watch) = rig.begin("chat", "Make a project.").await;
    assert_eq!(watch.outcome().await.work.answer, "Made.");
    assert_eq!(watch.notes(), ["hand-off: forge/chat to forge/runner: a project"]);
    assert_eq!(rig.notes(), [format!("{} forge/runner mine", first.job_id)]);

    let second = Rig::following(&first);
    rig.run_as(&second, "chat", "And?").await;
    let later_job = rig.new_run().await;
    let third = Run { job_id: later_job.job_id, epoch: later_job.epoch, ..Rig::following(&second) };
    rig.run_as(&third, "chat", "Hello?").await;
    for request in &rig.model.requests()[1..] {
        assert_eq!((request.system(), request.task()), ("You are runner.", "Make a project."));
        assert_eq!(request.tools, ["note"]);
    }
    assert_eq!(
        rig.store.conversation_bot(first.conversation_id).await.unwrap(),
        Some("forge/runner".into())
    );

    rig.forbid("forge/runner");
    let (fourth, overrides) = (Rig::following(&third), Overrides::default());
    let refusal = rig.engine.start(&Rig::start_of(&fourth, "forge/chat", "Hm?", &overrides)).await;
    assert!(
        matches!(refusal, Err(StartError::NotStarted(f)) if f.message == "forge/runner is forbidden")
    );
}

#[tokio::test]
async fn a_hand_off_outlives_a_kill_and_sheds_a_replaced_prompt() {
    let mut rig = Rig::new(BOTS, [switch("runner"), Reply::hang(), Reply::text("Made.")]).await;
    let overrides = Overrides { system_prompt: Some("Be new.".into()), ..Overrides::default() };
    let run = rig.new_run().await;
    rig.engine.start(&Rig::start_of(&run, "forge/chat", "Go.", &overrides)).await.unwrap();
    let watch = rig.attach(&run).await;
    rig.model.wait_for_requests(2).await;
    drop(watch);

    let run = rig.take_over(&run).await;
    rig.attach(&run).await.outcome().await;
    let sent = rig.model.requests();
    assert_eq!((sent[0].system(), sent[2].system()), ("Be new.", "You are runner."));
}

#[tokio::test]
async fn a_hand_off_that_is_refused_leaves_the_conversation_where_it_was() {
    let rig =
        Rig::new(BOTS, [switch("runner"), switch("nobody"), switch("chat"), Reply::text("No.")])
            .await;
    rig.forbid("forge/runner");
    let (run, _) = rig.run("chat", "Go.").await;

    let last = rig.model.requests().pop().unwrap();
    let results = last.tool_results();
    assert_eq!(results[0], "Error: forge/runner is forbidden");
    assert!(results[1].contains("You can reach: forge/runner-2, general/critic"), "{results:?}");
    assert!(results[2].contains("already"));
    assert_eq!(
        rig.store.conversation_bot(run.conversation_id).await.unwrap(),
        Some("forge/chat".into())
    );
}

#[tokio::test]
async fn no_tools_result_is_handed_to_a_bot_that_reads_the_web() {
    let to_web = Reply::call("switchAgent", json!({ "botId": "general/web" }));
    let rig =
        Rig::new(&[("a", "tools: note, switchAgent")], [note("x"), to_web, Reply::text("No.")])
            .await;
    rig.run("a", "Go.").await;
    let last = rig.model.requests().pop().unwrap();
    assert!(last.tool_results()[1].contains("holds what note returned"));
    assert_eq!(last.system(), "You are a.");
}

#[tokio::test]
async fn the_router_hands_the_task_to_the_agent_that_the_model_names_or_else_to_react() {
    let cases = [
        ("forge/runner", "forge/runner"),
        ("I would pick `Forge/Runner-2`.", "forge/runner-2"),
        ("{\n  \"agent\": \"forge/runner\"\n}", "forge/runner"),
        ("**runner**", "forge/runner"),
        ("forge/runner\nIt is better than forge/runner-2.", "forge/runner"),
        ("forge/runner or forge/runner-2", "general/react"),
        ("forge/chat", "general/react"),
        ("general/router", "general/react"),
        ("", "general/react"),
    ];
    let replies = cases.iter().flat_map(|(answer, _)| [Reply::text(*answer), Reply::text("Done.")]);
    let rig = Rig::new(BOTS, replies).await;
    rig.forbid("forge/chat");
    for (answer, bot) in cases {
        let (run, outcome) = rig.run(ROUTER, "Advance Apollo.").await;
        assert_eq!((&*outcome.work.answer, outcome.work.usage.model_calls), ("Done.", 2));
        assert_eq!(
            rig.store.conversation_bot(run.conversation_id).await.unwrap(),
            Some(bot.into()),
            "{answer}"
        );
    }

    let sent = rig.model.requests();
    let manifest =
        r#""description":"Runs projects.","tags":["projects"],"strategy":"react","tools":["note"]"#;
    assert!(sent[0].system().contains(manifest) && !sent[0].system().contains("forge/chat"));
    assert_eq!(texts(&sent[1]), ["You are runner.", "Advance Apollo."]);
}

#[tokio::test]
async fn the_routers_fallback_is_bound_by_the_owners_rights_too() {
    let rig = Rig::new(BOTS, [Reply::text("No idea.")]).await;
    rig.forbid("general/react");
    assert_eq!(fault(&rig.run(ROUTER, "Go.").await.1).kind, FaultKind::Error);

    rig.engine.bots().iter().for_each(|bot| rig.forbid(&bot.id));
    assert_eq!(fault(&rig.run(ROUTER, "Go.").await.1).kind, FaultKind::Permanent);
    assert_eq!(rig.model.requests().len(), 1);
}

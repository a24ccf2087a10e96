//! Each strategy's control flow, and that a kill at any model call changes none of it.

use bot_client::Runtime;
use monitor_core::{Ending, RunEvent};
use test_kit::model::{ModelRequest, Reply};
use tokio_util::sync::CancellationToken;

use crate::rig::{Rig, Watch, note, texts};

/// What the model is asked (the start of its last message), whether it has tools, and its reply.
type Script = Vec<(&'static str, bool, Reply)>;

fn bot(strategy: &str) -> String {
    format!("strategy: {strategy}\ntools: [note]")
}

fn say(text: &str) -> Reply {
    Reply::text(text)
}

/// Runs the script once undisturbed, and once with a kill and a takeover during every model call.
async fn check(strategy: &str, script: Script, answer: &str, notes: &[&str]) {
    let replies = || script.iter().map(|(.., reply)| reply.clone());
    let bots = [("a", &*bot(strategy))];
    let rig = Rig::new(&bots, replies()).await;
    let (_, mut watch) = rig.begin("a", "Go.").await;
    let calm = watch.outcome().await;
    assert_eq!((&calm.ending, &*calm.work.answer), (&Ending::Finished, answer));
    assert_eq!(watch.notes(), notes);
    assert_eq!(calm.work.usage.model_calls as usize, script.len());
    let asked = rig.model.requests();
    for (request, (start, has_tools, _)) in asked.iter().zip(&script) {
        assert!(request.last_text().starts_with(start), "{start}: {}", request.last_text());
        assert_eq!(!request.tools.is_empty(), *has_tools, "{start}");
    }

    let mut killed = Rig::new(&bots, replies().flat_map(|reply| [Reply::hang(), reply])).await;
    let mut run = killed.new_run().await;
    killed.start(&run, "a", "Go.").await;
    for call in 0..script.len() {
        let mut watch = killed.attach(&run).await;
        tokio::select! {
            _ = killed.model.wait_for_requests(2 * call + 1) => {}
            ending = watch.ending() => panic!("the run ended early: {ending:?}"),
        }
        drop(watch);
        run = killed.take_over(&run).await;
    }
    let resumed = killed.attach(&run).await.outcome().await;
    assert_eq!((&*resumed.work.answer, resumed.work.usage), (answer, calm.work.usage));
    assert_eq!(killed.notes().len(), rig.notes().len());
    let conversations = |requests: Vec<ModelRequest>, stride| {
        requests.iter().rev().step_by(stride).map(texts).collect::<Vec<_>>()
    };
    assert_eq!(conversations(killed.model.requests(), 2), conversations(asked, 1));
}

#[tokio::test]
async fn react_calls_tools_until_it_answers() {
    let script =
        vec![("Go.", true, note("a")), ("noted", true, note("b")), ("noted", true, say("Done."))];
    check("ReAct", script, "Done.", &[]).await;
}

#[tokio::test]
async fn plan_and_execute_runs_its_plan_step_by_step() {
    let script = vec![
        ("Plan the work", false, say("1. Look\n2. Write")),
        ("Carry out step 1 of 2", true, note("a")),
        ("noted", true, say("Looked.")),
        ("Carry out step 2 of 2", true, say("Wrote.")),
        ("The plan has been carried out", false, say("All done.")),
    ];
    let notes = ["plan: 1. Look\n2. Write", "step: 1 of 2: Looked.", "step: 2 of 2: Wrote."];
    check("Plan-and-Execute", script, "All done.", &notes).await;
}

#[tokio::test]
async fn reflexion_retries_on_its_critique_and_answers_with_the_draft_that_passed() {
    let script = vec![
        ("Go.", true, say("41")),
        ("Criticise", false, say("Off by one.\nVerdict: REVISE")),
        ("Try the task again", true, note("a")),
        ("noted", true, say("42")),
        ("Criticise", false, say("Verdict: PASS")),
    ];
    let notes = ["critique: Off by one.\nVerdict: REVISE", "critique: Verdict: PASS"];
    check("reflexion", script, "42", &notes).await;
}

#[tokio::test]
async fn critic_insists_on_a_tool_and_revises_on_what_it_shows() {
    let script = vec![
        ("Go.", true, say("Lyon")),
        ("Check your last answer", true, say("Verdict: PASS")),
        ("A check needs evidence", true, note("atlas")),
        ("noted", true, say("Verdict: REVISE")),
        ("Revise your answer", true, say("Paris")),
        ("Check your last answer", true, note("atlas")),
        ("noted", true, say("Verdict: PASS")),
    ];
    check("CRITIC", script, "Paris", &["critique: Verdict: REVISE", "critique: Verdict: PASS"])
        .await;
}

#[tokio::test]
async fn a_model_that_is_never_satisfied_still_comes_to_an_end() {
    for (strategy, calls) in [("reflexion", 5), ("critic", 10), ("plan-and-execute", 3)] {
        let rig =
            Rig::new(&[("a", &bot(strategy))], (1..=20).map(|n| say(&format!("No{n}")))).await;
        let (_, outcome) = rig.run("a", "Go.").await;
        assert_eq!((outcome.ending, outcome.work.answer), (Ending::Finished, format!("No{calls}")));
    }
}

fn spoken(watch: &Watch) -> String {
    let texts = watch.seen.iter().filter_map(|event| match event {
        RunEvent::Text(text) => Some(text.as_str()),
        _ => None,
    });
    texts.collect()
}

#[tokio::test]
async fn a_plan_survives_an_outage_of_the_model_and_only_its_answer_is_spoken() {
    let replies = [
        say("1. Look\n2. Write"),
        say("Looked."),
        Reply::rate_limited(1),
        say("Wrote."),
        say("Done."),
    ];
    let rig = Rig::new(&[("a", &bot("plan-and-execute"))], replies).await;
    let (first, _) = rig.run("a", "Go.").await;
    let second = Rig::following(&first);
    rig.start(&second, "a", "Carry on.").await;
    let mut watch = rig.attach(&second).await;
    assert_eq!(
        (watch.outcome().await.work.answer, spoken(&watch)),
        ("Done.".into(), "Done.".into())
    );
    assert!(rig.model.requests()[3].last_text().starts_with("Carry out step 2 of 2"));
}

#[tokio::test]
async fn a_message_during_planning_gets_a_new_plan_and_no_tool_runs_before_one() {
    let gate = CancellationToken::new();
    let replies = [
        say("1. Fly").and_wait_for(&gate),
        note("early"),
        say("1. Walk"),
        say("Walked."),
        say("Done."),
    ];
    let rig = Rig::new(&[("a", &bot("plan-and-execute"))], replies).await;
    let (run, mut watch) = rig.begin("a", "Go.").await;
    rig.model.wait_for_requests(1).await;
    rig.engine.steer(&run, "m1", "On foot.").await.unwrap();
    gate.cancel();
    watch.outcome().await;
    assert_eq!((&*watch.notes()[0], rig.notes().len()), ("plan: 1. Walk", 0));
    assert!(rig.model.requests()[1].last_text().starts_with("Plan the work"));
}

//! Children, messages and orders to stop.

use crate::job::*;

const WAITING: Decision =
    Decision::Again(NextAttempt { thread: Thread::Continue, wait: Wait::ForChildren });

fn child(id: &str, answer: Option<&str>) -> Child {
    let outcome = answer.map(|text| ChildOutcome { status: "completed".into(), text: text.into() });
    Child { job_id: id.into(), agent: "Helper".into(), detached: false, outcome }
}

fn message(id: &str) -> Message {
    Message { id: id.into(), text: format!("Message {id}.") }
}

#[test]
fn a_parent_waits_and_is_woken_with_each_result_once_before_its_contract_is_checked() {
    let mut job = Job::new(Policy { max_retries: 0, ..Policy::default() });
    job.mail.children = vec![child("agt_2", None), child("agt_3", None)];
    assert_eq!(job.finish(""), WAITING);
    assert_eq!(job.monitor.journal()[1].step, Step::WaitingForChildren { count: 2 });

    job.mail.children[0] = child("agt_2", Some(" "));
    let woken = "Jobs that you spawned (check a job to read its whole answer):\n\
        - agt_2 (Helper) completed: (no output)\n\n\
        Still running, so do not spawn them again: agt_3 (Helper). \
        End your turn, and you will be woken with their results.";
    assert_eq!(job.begin(), woken);

    job.mail.children[1] = child("agt_3", Some("42"));
    job.adopt();
    assert_eq!(job.finish("Noted."), again(Thread::Continue));
    assert!(job.begin().ends_with("answer):\n- agt_3 (Helper) completed: 42"));
    assert_eq!(job.ledger().heard_children().collect::<Vec<_>>(), ["agt_2", "agt_3"]);
    assert_eq!(job.finish("Done."), COMPLETE);
}

#[test]
fn a_result_that_came_as_a_tools_output_needs_no_wake_up() {
    for (status, decision) in [("failed", COMPLETE), ("started", again(Thread::Continue))] {
        let mut job = Job::plain();
        job.call(
            "spawn_agent_mcp_forge",
            &format!(r#"{{"job_id": "agt_2", "status": "{status}"}}"#),
        );
        job.mail.children = vec![child("agt_2", Some("42"))];
        assert_eq!(job.finish("Done."), decision);
    }
}

#[test]
fn a_stopped_parent_has_heard_a_child_only_if_its_run_did_something() {
    for (words, heard) in [("Noted.", &["agt_2"][..]), ("", &[])] {
        let mut job = Job::plain();
        job.mail.children = vec![child("agt_2", Some("42"))];
        job.finish("");
        job.begin();
        job.mail.stop = Some(Stop::Abort { reason: "Enough".into() });
        assert!(matches!(job.end(Ending::Aborted, words), Decision::Abort { .. }));
        assert_eq!(job.ledger().heard_children().collect::<Vec<_>>(), heard);
    }
}

#[test]
fn a_wake_up_that_led_nowhere_is_sent_again_and_a_fresh_attempt_hears_everything() {
    let mut job = Job::plain();
    job.mail.children =
        vec![child("agt_2", Some("42")), Child { detached: true, ..child("agt_3", None) }];
    job.mail.messages = vec![message("a")];
    job.finish("");
    let woken = job.begin().to_owned();
    assert!(!woken.contains("agt_3"));
    job.fail(OUTAGE);
    assert_eq!(job.begin(), woken);

    job.finish("");
    assert!(!job.begin().contains("agt_2"));
    job.abort();
    for told in ["agt_2 (Helper) completed: 42", "agt_3 (Helper) running: detached", "Message a."] {
        assert!(job.begin().contains(told), "{told}");
    }
    assert_eq!(job.finish("Done."), COMPLETE);
}

#[test]
fn a_detached_childs_result_in_a_brief_does_not_count_as_heard() {
    let mut job = Job::plain();
    job.mail.children = vec![Child { detached: true, ..child("agt_2", Some("42")) }];
    job.abort();
    assert!(job.begin().contains("agt_2 (Helper) completed: 42"));
    assert_eq!(job.ledger().heard_children().count(), 0);
}

#[test]
fn wake_ups_are_bounded_and_leave_the_rest_for_the_next() {
    let mut job = Job::plain();
    job.mail.children =
        (0..130).map(|id| child(&format!("agt_{id}"), Some(&"x".repeat(9000)))).collect();
    for expected in [100, 30] {
        assert_eq!(job.finish("Noted."), again(Thread::Continue));
        let woken = job.begin();
        assert!((24_000..28_000).contains(&woken.len()), "{}", woken.len());
        assert_eq!(woken.matches("completed").count(), expected);
    }
    assert_eq!(job.finish("Done."), COMPLETE);
}

#[test]
fn a_message_is_delivered_once_by_steering_or_else_by_the_next_turn() {
    let mut job = Job::plain();
    job.mail.messages = ["a", "b", "c"].map(message).into();
    job.see(RunEvent::Steered("a".into()));
    job.see(RunEvent::Snapshot(Work { steered: vec!["a".into(), "b".into()], ..Work::default() }));
    assert_eq!(job.monitor.journal()[1].step, Step::Steered { text: "Message a.".into() });
    assert_eq!(job.steps(), ["attempt_started", "steered", "steered"]);
    assert_eq!(["b", "c"].map(|id| job.ledger().has_heard_message(id)), [true, false]);

    assert_eq!(job.finish("Done."), again(Thread::Continue));
    assert_eq!(job.begin(), "A message for you:\nMessage c.");
    assert_eq!(job.finish("Done."), COMPLETE);
}

#[test]
fn an_order_to_abort_outranks_every_ending() {
    let mut job = Job::plain();
    job.mail.stop = Some(Stop::Abort { reason: "not needed".into() });
    assert_eq!(job.finish("Done."), Decision::Abort { reason: "not needed".into() });
    assert_eq!(job.steps(), ["attempt_started", "answer", "aborted"]);
}

#[test]
fn a_spent_tree_budget_fails_a_job_unless_it_had_truly_finished() {
    let failure = Decision::Fail {
        blocker: "budget spent (the tree's): 7 tokens used".into(),
        gave_up: true,
    };
    for (may_have_hit, answer, decision) in
        [(false, "Done.", COMPLETE), (false, "", failure.clone()), (true, "Do", failure)]
    {
        let mut job = Job::plain();
        job.mail.stop = Some(Stop::BudgetSpent { budget: "the tree's".into(), tokens: 7 });
        job.monitor.handle_abort(may_have_hit);
        assert_eq!(job.finish(answer), decision);
    }
}

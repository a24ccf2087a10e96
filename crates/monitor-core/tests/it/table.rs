//! What follows from each way that an attempt can end.

use std::time::Duration;

use crate::job::*;

#[test]
fn each_ending_has_its_repair() {
    let failed = |kind| Ending::Failed(Fault::new(kind, "It broke."));
    let cases = [
        (Ending::Finished, true, Rule::EmptyAnswer, Thread::Continue, "an empty answer"),
        (failed(FaultKind::Error), true, Rule::Error, Thread::Continue, "cut short: It broke."),
        (failed(FaultKind::Error), false, Rule::Error, Thread::Fresh, "did not finish (It broke.)"),
        (failed(FaultKind::ContextOverflow), true, Rule::ContextOverflow, Thread::Fresh, TASK),
        (Ending::Aborted, true, Rule::ForeignAbort, Thread::Fresh, "other than Forge"),
        (Ending::Vanished, true, Rule::Vanished, Thread::Fresh, "no longer knows"),
    ];
    for (ending, has_work, rule, thread, told) in cases {
        let mut job = Job::plain();
        if has_work {
            job.call("search", "found");
        }
        assert_eq!(job.end(ending, ""), again(thread), "{rule:?}");
        let action = if thread == Thread::Fresh { Action::StartFresh } else { Action::Continue };
        assert_eq!((job.why().0, job.why().3, job.ledger().retries()), (rule, action, 1));
        assert!(job.begin().contains(told), "{}", job.prompt);
    }
}

#[test]
fn a_conversation_with_no_stored_answer_is_not_continued() {
    let mut job = Job::plain();
    job.say("Half way.");
    let lost = Outcome::bare(Ending::Failed(Fault::new(FaultKind::Error, "It broke.")));
    assert_eq!(job.conclude(&lost), again(Thread::Fresh));
}

#[test]
fn the_brief_holds_the_state_and_the_task() {
    let mut job = Job::new(requiring(&["save", "publish"]));
    job.call("save", "ok");
    job.call("lint", "Error: no");
    job.say("I have saved ");
    job.say("the draft.");
    job.wait(300);
    job.abort();

    let brief = "Previous attempt stalled. Resume from: the state below. \
        This is attempt 2 of job agt_1. Do not redo what is done.\n\
        The project's files are in Ops/Projects/Atlas. Read them to see where it stands.\n\
        Tool calls that succeeded (the last 1 of 1):\n- save({})\n\
        Still to be called: publish.\n\
        The last words of the previous attempt: I have saved the draft.\n\n\
        The task:\nWrite the report.";
    assert_eq!(job.begin(), brief);
    assert_eq!(job.monitor.journal()[0].step, Step::AttemptStarted { prompt: Some(brief.into()) });
    assert_eq!(job.ledger().last_words(), "I have saved the draft.");
    assert_eq!(job.ledger().tools_called(), ["save", "lint"]);
}

#[test]
fn the_brief_and_the_ledger_are_bounded() {
    let mut job = Job::plain();
    for step in 0..2000 {
        let call = ToolCall { arguments: "é".repeat(1000), ..call(&format!("tool_{step}"), "ok") };
        job.see(RunEvent::ToolClosed(call));
        job.say(&format!("Step {step} 🙂. "));
    }
    assert_eq!(job.ledger().tools_called().len(), 100);
    assert!((490..=500).contains(&job.ledger().last_words().len()));
    assert!(serde_json::to_string(job.ledger()).unwrap().len() < 8000);

    job.abort();
    let brief = job.begin();
    assert!(
        brief.len() < 6000
            && brief.contains("the last 20 of 2000")
            && brief.contains("Step 1999 🙂.")
    );
}

#[test]
fn a_run_that_finished_before_its_abort_is_believed_only_if_no_abort_can_have_hit() {
    for (may_have_hit, decision) in [(false, COMPLETE), (true, again(Thread::Fresh))] {
        let mut job = Job::plain();
        job.wait(300);
        job.monitor.handle_abort(may_have_hit);
        job.monitor.handle_abort(false);
        assert_eq!(job.finish("Done."), decision);
    }

    let mut job = Job::plain();
    job.wait(300);
    job.adopt();
    assert_eq!(job.finish("Done."), again(Thread::Fresh));
}

#[test]
fn the_victim_of_a_misdirected_abort_goes_on_at_no_cost() {
    for (words, thread) in [("Half way.", Thread::Continue), ("", Thread::Repeat)] {
        let mut job = Job::new(Policy { max_retries: 0, fallbacks: 1, ..Policy::default() });
        job.mail.misdirected_abort = true;
        assert_eq!(job.finish(words), again(thread));
        assert_eq!(
            (job.why().0, job.ledger().retries(), job.ledger().agent()),
            (Rule::MisdirectedAbort, 0, 0)
        );
    }
}

#[test]
fn an_outage_backs_off_ever_longer_and_uses_no_retry() {
    let mut job = Job::new(Policy { max_retries: 0, ..Policy::default() });
    let mut wait_after = |kind| {
        let Decision::Again(NextAttempt { thread: Thread::Repeat, wait: Wait::BackOff(wait) }) =
            job.fail(kind)
        else {
            panic!("no back-off");
        };
        job.wait(1);
        assert_eq!(job.begin(), TASK);
        wait.as_secs()
    };
    assert_eq!([(); 8].map(|()| wait_after(OUTAGE)), [1, 2, 4, 8, 16, 32, 60, 60]);
    let asking =
        |seconds| FaultKind::Unavailable { retry_after: Some(Duration::from_secs(seconds)) };
    assert_eq!([1, 90, 1_000_000].map(asking).map(wait_after), [60, 90, 7200]);

    assert_eq!((job.ledger().interventions().len(), job.why().3), (1, Action::BackOff));
    assert_eq!(job.ledger().troubled_since(), Some(START));
    job.monitor.saved();
    job.see(RunEvent::Progress);
    assert!(job.monitor.has_unsaved() && job.ledger().troubled_since().is_none());
    assert_eq!(
        [0.0, 0.5].map(|jitter| back_off(2, Duration::MAX, jitter).as_millis()),
        [2000, 3000]
    );
    assert_eq!(back_off(u32::MAX, Duration::from_secs(600), 1.0).as_secs(), 600);
}

#[test]
fn the_back_off_starts_over_once_the_outage_is_past() {
    let mut job = Job::plain();
    for kind in [OUTAGE, OUTAGE, FaultKind::Error] {
        job.fail(kind);
        job.begin();
    }
    assert_eq!(job.ledger().troubled_since(), None);
    job.say("Half way.");
    let wait = Wait::BackOff(Duration::from_secs(1));
    assert_eq!(job.fail(OUTAGE), Decision::Again(NextAttempt { thread: Thread::Continue, wait }));
    assert_eq!(job.ledger().interventions().len(), 3);
}

#[test]
fn the_last_retry_ends_in_giving_up() {
    let mut job = Job::new(Policy { max_retries: 1, ..Policy::default() });
    job.fail(FaultKind::Error);
    job.begin();
    let blocker = "gave up after 1 retry: It broke.".to_owned();
    assert_eq!(
        job.end(Ending::Failed(Fault::new(FaultKind::Error, "It broke.")), "So far"),
        Decision::Fail { blocker, gave_up: true }
    );
    assert_eq!((job.why().0, job.why().1), (Rule::RetriesSpent, "max_retries: 1"));
    assert_eq!(job.why().3.to_string(), "failed the job");
    assert_eq!(
        job.steps(),
        ["attempt_started", "answer", "intervention", "intervention", "failed"]
    );
}

#[test]
fn a_job_that_may_not_retry_fails_with_what_was_seen() {
    let mut job = Job::new(Policy { max_retries: 0, ..Policy::default() });
    let blocker = "It broke. (no retry was allowed)".to_owned();
    assert_eq!(job.fail(FaultKind::Error), Decision::Fail { blocker, gave_up: true });
}

#[test]
fn only_a_fresh_start_that_is_the_agents_fault_moves_down_the_fallbacks() {
    let mut job = Job::new(Policy { fallbacks: 2, max_retries: 9, ..Policy::default() });
    let mut agent_after = |words, kind| {
        job.say(words);
        job.conclude(&Outcome {
            stored: kind != OUTAGE,
            ..Outcome::bare(Ending::Failed(Fault::new(kind, "It broke.")))
        });
        job.begin();
        (job.ledger().agent(), job.ledger().retries())
    };
    assert_eq!(agent_after("Half way.", FaultKind::Error), (0, 1));
    assert_eq!(agent_after("Half way.", OUTAGE), (0, 1));
    assert_eq!(agent_after("", FaultKind::Error), (1, 2));
    assert_eq!(agent_after("", FaultKind::Permanent), (2, 2));
    assert_eq!(agent_after("", FaultKind::Error), (2, 3));
    assert_eq!(
        job.fail(FaultKind::Permanent),
        Decision::Fail { blocker: "It broke.".into(), gave_up: false }
    );
}

#[test]
fn a_budget_stops_further_work_but_does_not_undo_finished_work() {
    let spent = || {
        let mut job = Job::new(Policy { max_tokens: Some(100), ..Policy::default() });
        job.spend(50, 49);
        assert!(!job.monitor.wants_abort());
        job.spend(0, 1);
        assert!(job.monitor.wants_abort());
        job
    };
    let failure = Decision::Fail {
        blocker: "budget spent (max_tokens: 100): 100 tokens used".into(),
        gave_up: true,
    };
    assert_eq!(spent().abort(), failure);
    assert_eq!(spent().finish(""), failure);
    assert_eq!(spent().finish("Done."), COMPLETE);

    let steps =
        Decision::Fail { blocker: "budget spent (maxSteps): It broke.".into(), gave_up: true };
    assert_eq!(Job::plain().fail(FaultKind::StepsSpent), steps);
}

#[test]
fn usage_adds_up_across_attempts_and_is_estimated_where_none_is_reported() {
    let mut job = Job::plain();
    assert_eq!(job.ledger().usage(), Usage::default());
    job.spend(10, 5);
    job.spend(10, 5);
    let usage = Usage { input_tokens: 30, output_tokens: 15, ..Usage::default() };
    job.conclude(&Outcome {
        ending: Ending::Failed(Fault::new(OUTAGE, "")),
        work: Work { usage, ..Work::default() },
        stored: true,
    });
    assert_eq!(job.ledger().usage(), Usage { model_calls: 2, ..usage });
    let unseen = Usage { input_tokens: 10, output_tokens: 5, ..Usage::default() };
    assert_eq!(
        job.monitor.journal()[3].step,
        Step::ModelCall { model: "unknown".into(), usage: unseen }
    );

    job.begin();
    job.see(RunEvent::Reasoning("x".repeat(400)));
    assert_eq!(job.ledger().usage().total_tokens(), 45 + 5 + 100);
    assert_eq!(job.ledger().earlier_usage().total_tokens(), 45);
    job.call("read", &"x".repeat(401));
    assert_eq!(
        job.ledger().usage(),
        Usage { input_tokens: 135, output_tokens: 115, model_calls: 2, estimated: true }
    );
}

#[test]
fn reported_usage_replaces_the_estimate_and_says_itself_whether_it_is_a_step() {
    let mut job = Job::plain();
    job.say(&"x".repeat(400));
    job.spend(10, 5);
    let usage = Usage { input_tokens: 7, ..Usage::default() };
    job.see(RunEvent::ModelCall { model: "embedder".into(), usage });
    assert_eq!(
        job.ledger().usage(),
        Usage { input_tokens: 17, output_tokens: 5, model_calls: 1, estimated: false }
    );
}

#[test]
fn the_journal_keeps_16_kib_of_a_text() {
    let whole = "x".repeat(16_384);
    for (sent, kept) in [(whole.clone(), whole.clone()), (format!("{whole}y"), format!("{whole}…"))]
    {
        let mut job = Job::plain();
        job.see(RunEvent::Note { label: "plan".into(), text: sent });
        assert_eq!(job.monitor.journal()[1].step, Step::Note { label: "plan".into(), text: kept });
    }
}

#[test]
fn the_journal_is_numbered_without_gaps_across_attempts() {
    let mut job = Job::plain();
    job.finish("");
    let mut journal = job.monitor.journal().to_vec();
    job.begin();
    job.finish("Done.");
    journal.extend_from_slice(job.monitor.journal());

    let places: Vec<_> = journal.iter().map(|entry| (entry.number, entry.attempt)).collect();
    assert_eq!((places, job.ledger().journal_length()), (vec![(1, 1), (2, 1), (3, 2), (4, 2)], 4));
    assert_eq!(journal[0].step, Step::AttemptStarted { prompt: None });
    for entry in journal {
        assert_eq!(serde_json::to_value(&entry.step).unwrap()["type"], entry.step.kind());
    }
}

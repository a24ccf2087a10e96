//! Stalls, slow tools, deadlines, and what stops their clocks.

use std::time::Duration;

use crate::job::*;

#[test]
fn a_moment_goes_back_no_further_than_the_epoch() {
    let back = |seconds| Moment::from_unix_millis(5000).before(Duration::from_secs(seconds));
    assert_eq!([2, 6].map(back).map(Moment::unix_millis), [3000, 0]);
}

#[test]
fn no_clock_runs_before_an_attempt_has_begun() {
    let queued = Monitor::idle(Policy::default(), Ledger::default());
    assert_eq!((queued.activity(), queued.poll_timeout()), (Activity::Queued, None));
    assert_eq!([&queued, &Job::plain().monitor].map(Monitor::has_begun), [false, true]);
}

#[test]
fn silence_is_a_stall_at_its_limit_and_not_before() {
    let mut job = Job::plain();
    job.wait(100);
    job.say("Working.");
    assert_eq!(job.monitor.poll_timeout(), Some(START + Duration::from_secs(400)));
    assert!(!job.wait(299));
    assert!(job.wait(1));
    assert_eq!((job.monitor.poll_timeout(), job.monitor.activity()), (None, Activity::Stopping));

    assert_eq!(job.abort(), again(Thread::Fresh));
    assert_eq!(
        job.why(),
        (Rule::Stall, "max_duration_seconds: 300", "no progress for 300 s", Action::StartFresh)
    );
}

#[test]
fn each_open_tool_has_its_own_clock() {
    let mut job = Job::plain();
    job.wait(10);
    job.open("build");
    job.wait(500);
    job.open("build");
    job.open("test");
    assert_eq!(job.monitor.activity(), Activity::InTool);
    assert!(!job.wait(399));
    assert!(job.wait(1));

    job.abort();
    let seen = "build gave no result for 900 s";
    assert_eq!(
        job.why(),
        (Rule::ToolTimeout, "tool_timeout_seconds: 900", seen, Action::StartFresh)
    );
    assert!(job.begin().contains("check before you repeat them:\n- build\n- test\n"));
}

#[test]
fn an_unsupervised_job_has_only_its_deadline() {
    let mut job = Job::new(Policy { supervised: false, ..Policy::default() });
    assert!(!job.wait(3599));
    assert!(job.wait(1));
    job.abort();
    assert_eq!(
        job.why(),
        (Rule::Deadline, "timeout_seconds: 3600", "the attempt ran for 3600 s", Action::StartFresh)
    );
}

#[test]
fn the_deadline_is_named_when_two_limits_fall_together() {
    let mut job = Job::new(Policy { deadline: Duration::from_secs(300), ..Policy::default() });
    assert!(job.wait(300));
    job.abort();
    assert_eq!(job.why().0, Rule::Deadline);
}

#[test]
fn every_clock_stands_still_while_the_attempt_is_excused() {
    type Excuse = fn(&mut Job, bool);
    let excuses: [(Excuse, Activity); 3] = [
        (|job, on| job.monitor.handle_child_wait(job.now, on), Activity::WaitingForChildren),
        (|job, on| job.monitor.handle_sight(job.now, !on), Activity::BackingOff),
        (
            |job, on| {
                let approval =
                    on.then(|| Approval { id: "a".into(), description: "deploy".into() });
                job.monitor.handle_approval(job.now, approval);
            },
            Activity::WaitingForPerson,
        ),
    ];
    for (excuse, activity) in excuses {
        let mut job = Job::plain();
        job.wait(200);
        job.monitor.saved();
        excuse(&mut job, true);
        assert!(job.monitor.has_unsaved());
        assert!(!job.wait(86_400));
        excuse(&mut job, true);
        assert_eq!(job.monitor.activity(), activity);
        assert_eq!(job.ledger().troubled_since().is_some(), activity == Activity::BackingOff);

        excuse(&mut job, false);
        assert_eq!(
            (job.monitor.activity(), job.ledger().troubled_since()),
            (Activity::Thinking, None)
        );
        assert!(!job.wait(99));
        assert!(job.wait(1));
    }
}

#[test]
fn any_progress_ends_a_wait_for_approval() {
    let mut job = Job::plain();
    let approval = Approval { id: "a".into(), description: "deploy".into() };
    job.see(RunEvent::ApprovalNeeded(approval.clone()));
    job.see(RunEvent::Snapshot(Work { approval: Some(approval.clone()), ..Work::default() }));
    assert_eq!(job.ledger().pending_approval(), Some(&approval));
    assert_eq!(job.steps(), ["attempt_started", "approval_needed"]);

    job.see(RunEvent::Progress);
    assert_eq!(job.ledger().pending_approval(), None);
}

#[test]
fn a_snapshot_is_progress_only_if_it_holds_something_new() {
    let known = Work { streamed_bytes: 8, tool_calls: vec![call("save", "ok")], ..Work::default() };
    let more_text = Work { streamed_bytes: 9, ..known.clone() };
    let more_calls = Work { tool_calls: vec![call("save", "ok"); 2], ..known.clone() };
    for (snapshot, is_progress) in [(known, false), (more_text, true), (more_calls, true)] {
        let mut job = Job::plain();
        job.say("Work");
        job.see(RunEvent::Reasoning("hmm.".into()));
        job.call("save", "ok");
        job.wait(299);
        job.see(RunEvent::Snapshot(snapshot));
        assert_eq!(job.wait(1), !is_progress);
    }
}

#[test]
fn a_snapshot_closes_and_opens_calls_by_their_place() {
    let mut job = Job::new(requiring(&["save"]));
    job.open("save");
    let open = ToolCall { result: None, ..call("save", "") };
    job.see(RunEvent::Snapshot(Work {
        tool_calls: vec![call("save", "ok"), open],
        ..Work::default()
    }));

    assert_eq!(job.steps(), ["attempt_started", "tool_opened", "tool_closed", "tool_opened"]);
    assert_eq!(job.monitor.activity(), Activity::InTool);
    assert!(job.ledger().missing_tools(&job.policy).is_empty());
}

#[test]
fn a_takeover_restarts_the_stall_clock_and_keeps_the_deadline() {
    let mut job = Job::new(Policy { deadline: Duration::from_secs(700), ..Policy::default() });
    for _ in 0..2 {
        assert!(!job.wait(299));
        job.adopt();
    }
    assert_eq!(job.steps(), ["takeover"]);
    assert!(!job.wait(101));
    assert!(job.wait(1));
}

#[test]
fn steps_are_saved_at_once_and_text_only_now_and_then() {
    let mut job = Job::plain();
    let mut is_unsaved_after = |seconds, event| {
        job.monitor.saved();
        job.wait(seconds);
        job.see(event);
        job.monitor.has_unsaved()
    };
    let text = || RunEvent::Text("a".into());
    assert!(is_unsaved_after(0, text()));
    assert!(!is_unsaved_after(9, text()));
    assert!(!is_unsaved_after(0, RunEvent::Progress));
    assert!(is_unsaved_after(1, text()));
    assert!(is_unsaved_after(0, RunEvent::Note { label: "plan".into(), text: "1.".into() }));
    let usage = Usage { input_tokens: 5, ..Usage::default() };
    assert!(is_unsaved_after(0, RunEvent::Snapshot(Work { usage, ..Work::default() })));
    assert!(!is_unsaved_after(0, RunEvent::Snapshot(Work { usage, ..Work::default() })));
}

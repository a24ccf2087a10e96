//! Loops, and the things that only look like one.

use crate::job::*;

/// How many calls it takes to be stopped, if a hundred do.
fn calls_until_stopped(mut job: Job, mut step: impl FnMut(&mut Job, usize)) -> Option<usize> {
    (1..=100).find(|&number| {
        step(&mut job, number);
        job.monitor.wants_abort()
    })
}

#[test]
fn cycles_of_one_to_five_are_loops_the_fifth_time_round() {
    for cycle in 1..=6 {
        let stopped = calls_until_stopped(Job::plain(), |job, number| {
            job.call(&format!("tool_{}", number % cycle), "same")
        });
        assert_eq!(stopped, (cycle <= 5).then_some(cycle * 5), "a cycle of {cycle}");
    }
}

#[test]
fn polls_that_change_or_wait_are_left_alone() {
    let stopped = |step: fn(&mut Job, usize)| calls_until_stopped(Job::plain(), step);
    assert_eq!(stopped(|job, number| job.call("poll", &number.to_string())), None);

    let taking = |seconds| {
        calls_until_stopped(Job::plain(), |job, _| {
            job.open("poll");
            job.wait(seconds);
            job.see(RunEvent::ToolClosed(call("poll", "same")));
        })
    };
    assert_eq!((taking(1), taking(2)), (Some(5), None));

    let every = |seconds| {
        calls_until_stopped(Job::plain(), |job, _| {
            job.wait(seconds);
            job.call("poll", "same");
        })
    };
    assert_eq!((every(29), every(30)), (Some(5), None));

    let unsupervised = Job::new(Policy { supervised: false, ..Policy::default() });
    assert_eq!(calls_until_stopped(unsupervised, |job, _| job.call("poll", "same")), None);
}

#[test]
fn a_wait_among_the_calls_starts_the_count_again() {
    let waits: [fn(&mut Job); 2] = [
        |job| job.call("check_job", r#"{"job_id": "agt_2", "status": "running"}"#),
        |job| _ = job.wait(30),
    ];
    for wait in waits {
        let stopped = calls_until_stopped(Job::plain(), |job, number| {
            job.call("poll", "same");
            if number % 4 == 0 {
                wait(job);
            }
        });
        assert_eq!(stopped, None);
    }
}

#[test]
fn forges_own_waits_are_left_alone_unless_the_agent_ignores_their_answer() {
    let stopped = |tool: &str, output: &str| {
        calls_until_stopped(Job::plain(), |job, _| job.call(tool, output))
    };
    let running = r#"{"job_id": "agt_2", "status": "running"}"#;
    assert_eq!(stopped("check_job_mcp_forge", running), None);
    assert_eq!(stopped("checkAgentJob", r#"{"jobId": "agt_2", "status": "running"}"#), None);
    assert_eq!(stopped("check_build", running), Some(5));
    assert_eq!(stopped("check_job", r#"{"job_id": "agt_2", "status": "completed"}"#), Some(5));
    assert_eq!(
        stopped("check_job", r#"{"job_id": "agt_2", "status": "running", "end_turn": true}"#),
        Some(5)
    );
}

#[test]
fn a_loop_is_nudged_the_first_time_and_started_fresh_the_second() {
    let mut job = Job::plain();
    for (thread, told) in [
        (Thread::Continue, "repeating yourself: a cycle of 1 ending in poll"),
        (Thread::Fresh, TASK),
    ] {
        (0..5).for_each(|_| job.call("poll", "same"));
        assert_eq!(job.abort(), again(thread));
        assert!(job.begin().contains(told));
    }
}

/// Streams `text` at 100 bytes a second, and says after how many bytes it is stopped.
fn bytes_until_stopped(text: &str) -> Option<usize> {
    let mut job = Job::plain();
    let chunks = text.as_bytes().chunks(100).map(|chunk| std::str::from_utf8(chunk).unwrap());
    let stopped = chunks.into_iter().position(|chunk| {
        job.say(chunk);
        job.wait(1)
    });
    stopped.map(|chunks| (chunks + 1) * 100)
}

fn prose(words: usize) -> String {
    (0..words).map(|word| format!("w{} ", word * word % 9973)).collect()
}

#[test]
fn text_that_repeats_is_a_loop_whatever_its_period_and_whatever_came_before() {
    for phrase in [
        "a".into(),
        "\0".into(),
        "I am sorry. ".into(),
        prose(40),
        prose(600),
        format!("{}{}", "=".repeat(80), prose(30)),
    ] {
        let text = prose(777) + &phrase.repeat(60_000 / phrase.len());
        let stopped = bytes_until_stopped(&text).unwrap();
        assert!(
            (20_000..34_000).contains(&stopped),
            "{stopped} bytes for a period of {}",
            phrase.len()
        );
    }
}

#[test]
fn text_that_only_looks_alike_is_no_loop() {
    let rule = "-".repeat(90);
    let table: String = (1000..2000).map(|row| format!("| {row} | {rule} |\n")).collect();
    assert_eq!(bytes_until_stopped(&table), None);
    assert_eq!(bytes_until_stopped(&prose(4900)), None);

    // Whatever they repeat lies right before and after the one part that differs.
    for rule in ["-".repeat(300), prose(200)] {
        let pages: String = (100..300).map(|page| format!("{rule}{page}")).collect();
        assert_eq!(bytes_until_stopped(&pages), None);
    }
}

#[test]
fn repetition_must_last_and_not_be_broken_by_work() {
    let mut job = Job::plain();
    job.say(&"0,".repeat(1_000_000));
    job.wait(9);
    job.say("0,");
    assert!(!job.monitor.wants_abort());
    job.wait(1);
    job.say("0,");
    assert!(job.monitor.wants_abort());

    let remark = "Now for the next file. ".repeat(20);
    let stopped = calls_until_stopped(Job::plain(), |job, number| {
        job.wait(1);
        job.say(&remark);
        job.call("edit", &number.to_string());
    });
    assert_eq!(stopped, None);
}

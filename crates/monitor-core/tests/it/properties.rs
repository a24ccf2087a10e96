//! What holds for every run.

use std::time::Duration;

use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use crate::job::*;

fn policies() -> impl Strategy<Value = Policy> {
    (any::<bool>(), 2..600u64, 2..900u64, 1..5000u64, 0..5u32, 0..3usize, any::<bool>()).prop_map(
        |(supervised, stall, tool, deadline, max_retries, fallbacks, has_contract)| Policy {
            supervised,
            stall_limit: Duration::from_secs(stall),
            tool_limit: Duration::from_secs(tool),
            deadline: Duration::from_secs(deadline),
            max_retries,
            fallbacks,
            ..requiring(if has_contract { &["save"] } else { &[] })
        },
    )
}

/// Anything that an attempt can come to.
#[derive(Debug, Clone)]
enum Fate {
    Hangs,
    Loops,
    Ends(Ending),
}

fn attempts() -> impl Strategy<Value = (Fate, bool, bool, bool)> {
    let kinds = vec![
        FaultKind::Error,
        FaultKind::ContextOverflow,
        OUTAGE,
        FaultKind::Permanent,
        FaultKind::StepsSpent,
    ];
    let failures = proptest::sample::select(kinds)
        .prop_map(|kind| Ending::Failed(Fault::new(kind, "It broke.")));
    let fates = prop_oneof![
        Just(Fate::Hangs),
        Just(Fate::Loops),
        failures.prop_map(Fate::Ends),
        proptest::sample::select(vec![Ending::Finished, Ending::Aborted, Ending::Vanished])
            .prop_map(Fate::Ends),
    ];
    (fates, any::<bool>(), any::<bool>(), any::<bool>())
}

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn steady_progress_is_never_interrupted_before_the_deadline(
        policy in policies(),
        steps in vec((0..5u8, 0.0..1.0f64), 1..200),
    ) {
        let mut job = Job::new(policy.clone());
        for (number, (kind, share)) in steps.into_iter().enumerate() {
            let limit = if kind == 0 { policy.tool_limit } else { policy.stall_limit };
            if kind == 0 {
                job.open("work");
            }
            let is_interrupted = job.wait(limit.mul_f64(share).as_secs());
            prop_assert_eq!(is_interrupted, job.now.since(START) >= policy.deadline);
            match kind {
                0 => job.see(RunEvent::ToolClosed(call("work", &number.to_string()))),
                1 => job.say(&format!("{number} ")),
                2 => job.see(RunEvent::Reasoning(format!("{number} "))),
                3 => job.spend(10, 10),
                _ => job.adopt(),
            }
        }
    }

    /// An outage is the only thing that a job outlasts, and `troubled_since` is what raises its todo.
    #[test]
    fn every_job_ends_within_its_retries_or_is_known_to_wait_for_an_outage(
        policy in policies(),
        attempts in vec(attempts(), 40),
    ) {
        let mut job = Job::new(policy.clone());
        let (mut repairs, mut has_saved) = (0, false);
        for (fate, saves, answers, stored) in attempts {
            if saves {
                job.call("save", "ok");
                has_saved = true;
            }
            let ending = match fate {
                Fate::Ends(ending) => ending,
                Fate::Hangs | Fate::Loops => {
                    if matches!(fate, Fate::Loops) {
                        (0..5).for_each(|_| job.call("poll", "same"));
                    }
                    if let Some(limit) = job.monitor.poll_timeout() {
                        job.wait(limit.since(job.now).as_secs());
                    }
                    prop_assert!(job.monitor.wants_abort());
                    Ending::Aborted
                }
            };
            let is_finished = ending == Ending::Finished;
            let work = Work { answer: if answers { "Done." } else { "" }.into(), ..Work::default() };
            let decision = job.conclude(&Outcome { ending, work, stored });
            prop_assert!(job.ledger().retries() <= policy.max_retries && job.ledger().agent() <= policy.fallbacks);

            let is_met = is_finished && answers && (has_saved || policy.required_tools.is_empty());
            prop_assert_eq!(decision == COMPLETE, is_met);
            if !is_met {
                prop_assert!(!job.why().1.is_empty() && !job.why().2.is_empty());
            }
            let Decision::Again(next) = decision else { break };
            prop_assert!(stored || next.thread != Thread::Continue);
            match next.wait {
                Wait::BackOff(_) => prop_assert!(job.ledger().troubled_since().is_some()),
                Wait::None => repairs += 1,
                Wait::ForChildren => prop_assert!(false, "it has no children"),
            }
            prop_assert!(repairs <= policy.max_retries as usize + policy.fallbacks);
            prop_assert!(!job.begin().is_empty());
        }
    }
}

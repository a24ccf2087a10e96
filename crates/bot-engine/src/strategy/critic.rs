//! CRITIC: write an answer, check it with tools, and revise it on that evidence.

use serde::{Deserialize, Serialize};

use super::Phase::Critic;
use super::{Report, Transition, VERDICT_FORMAT, passes};

const MAX_CHECKS: u32 = 3;

pub(super) const OPENING: super::Phase = Critic(Phase::Write { checks: 0 });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Write { checks: u32 },
    Check { checks: u32, answer: String, reminded: bool },
}

impl Phase {
    pub(super) fn after(&self, report: &Report<'_>) -> Transition {
        match self {
            Self::Write { checks: MAX_CHECKS.. } => Transition::finish(report.answer),
            Self::Write { checks } => Transition::to(
                check(*checks, report.answer, false),
                format!(
                    "Check your last answer. Use tools to verify its claims, change nothing, \
                     and report the evidence. {VERDICT_FORMAT}"
                ),
            ),
            Self::Check { checks, answer, reminded: false }
                if report.has_tools && !report.used_a_tool =>
            {
                Transition::to(
                    check(*checks, answer, true),
                    format!(
                        "A check needs evidence. Call a tool to verify your answer, and only \
                         then judge it. {VERDICT_FORMAT}"
                    ),
                )
            }
            Self::Check { checks, answer, .. } => {
                let transition = if passes(report.answer) {
                    Transition::finish(answer)
                } else {
                    Transition::to(
                        Critic(Self::Write { checks: checks + 1 }),
                        "Revise your answer to agree with the evidence. Give the whole answer.",
                    )
                };
                let label = if report.used_a_tool { "critique" } else { "unverified critique" };
                transition.noting(label, report.answer)
            }
        }
    }
}

fn check(checks: u32, answer: &str, reminded: bool) -> super::Phase {
    Critic(Phase::Check { checks, answer: answer.to_owned(), reminded })
}

//! Reflexion: attempt the task, criticise the attempt, and try again with that critique.

use serde::{Deserialize, Serialize};

use super::Phase::Reflexion;
use super::{Report, Transition, VERDICT_FORMAT, passes};

const MAX_ATTEMPTS: u32 = 3;

pub(super) const OPENING: super::Phase = Reflexion(Phase::Attempt { number: 1 });

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Attempt { number: u32 },
    Reflect { number: u32, answer: String },
}

impl Phase {
    pub(super) fn after(&self, report: &Report<'_>) -> Transition {
        match self {
            Self::Attempt { number: MAX_ATTEMPTS.. } => Transition::finish(report.answer),
            Self::Attempt { number } => Transition::to(
                Reflexion(Self::Reflect { number: *number, answer: report.answer.to_owned() }),
                format!(
                    "Criticise your last answer. Is it correct and complete, and does it do \
                     everything that was asked? {VERDICT_FORMAT}"
                ),
            ),
            Self::Reflect { answer, .. } if passes(report.answer) => {
                Transition::finish(answer).noting("critique", report.answer)
            }
            Self::Reflect { number, .. } => Transition::to(
                Reflexion(Self::Attempt { number: number + 1 }),
                "Try the task again, and mend what your critique found. Give the whole answer.",
            )
            .noting("critique", report.answer),
        }
    }
}

//! The strategies, as state machines with no I/O.
//!
//! The loop runs a [`Phase`] until the model answers without calling a tool, and then asks the
//! phase what follows. Phases are stored, so a run resumes in the one that it was in.

mod critic;
mod plan;
mod reflexion;

use agent_tools::Manifest;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::text::labelled;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Strategy {
    #[default]
    React,
    PlanAndExecute,
    Reflexion,
    Critic,
    /// Does no work itself: it picks another bot, and hands over.
    Router,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    React,
    Plan(plan::Phase),
    Reflexion(reflexion::Phase),
    Critic(critic::Phase),
}

/// A phase, and how it is announced.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stage {
    pub(crate) phase: Phase,
    /// What the model is told to do. Without one it works on the user's message.
    pub(crate) instruction: Option<String>,
}

/// How a phase went.
pub(crate) struct Report<'a> {
    pub(crate) answer: &'a str,
    pub(crate) used_a_tool: bool,
    pub(crate) has_tools: bool,
}

pub(crate) struct Transition {
    /// Labels and texts for the trace.
    pub(crate) notes: Vec<(&'static str, String)>,
    pub(crate) next: Next,
}

pub(crate) enum Next {
    Stage(Stage),
    Finish(String),
}

impl Strategy {
    /// Where a turn begins. The router has no phases.
    pub(crate) fn opening<'a>(self, tools: impl Iterator<Item = &'a Manifest>) -> Option<Stage> {
        let at_once = |phase| Stage { phase, instruction: None };
        Some(match self {
            Self::React => at_once(Phase::React),
            Self::PlanAndExecute => plan::opening(tools),
            Self::Reflexion => at_once(reflexion::OPENING),
            Self::Critic => at_once(critic::OPENING),
            Self::Router => return None,
        })
    }
}

impl Phase {
    pub(crate) fn allows_tools(&self) -> bool {
        !matches!(
            self,
            Self::Plan(plan::Phase::Plan | plan::Phase::Conclude)
                | Self::Reflexion(reflexion::Phase::Reflect { .. })
        )
    }

    /// Whether the model's text is meant for the user. The rest is shown as reasoning.
    pub(crate) fn addresses_user(&self) -> bool {
        matches!(
            self,
            Self::React
                | Self::Plan(plan::Phase::Conclude)
                | Self::Reflexion(reflexion::Phase::Attempt { .. })
                | Self::Critic(critic::Phase::Write { .. })
        )
    }

    pub(crate) fn after(&self, report: &Report<'_>) -> Transition {
        match self {
            Self::React => Transition::finish(report.answer),
            Self::Plan(phase) => phase.after(report),
            Self::Reflexion(phase) => phase.after(report),
            Self::Critic(phase) => phase.after(report),
        }
    }
}

impl Transition {
    fn to(phase: Phase, instruction: impl Into<String>) -> Self {
        let stage = Stage { phase, instruction: Some(instruction.into()) };
        Self { notes: Vec::new(), next: Next::Stage(stage) }
    }

    fn finish(answer: &str) -> Self {
        Self { notes: Vec::new(), next: Next::Finish(answer.to_owned()) }
    }

    /// Puts a note before the others.
    fn noting(mut self, label: &'static str, text: impl Into<String>) -> Self {
        self.notes.insert(0, (label, text.into()));
        self
    }
}

const VERDICT_FORMAT: &str = "End with the line `Verdict: PASS` if it needs no change, \
    or say what must change and end with `Verdict: REVISE`.";

/// Whether a critique accepts the answer. One that is unclear does not.
fn passes<'a>(critique: &'a str) -> bool {
    let last_line = critique.trim_end().lines().next_back().unwrap_or_default();
    // A critique may judge each claim in turn, so only its last verdict counts.
    let after_label = |text: &&'a str| labelled(text, "verdict").map(|(_, rest)| rest);
    let verdict = std::iter::successors(after_label(&critique), after_label).last();
    let verdict = verdict.and_then(|rest| rest.trim().lines().next());
    let verdict = verdict.unwrap_or(last_line).to_lowercase();
    let words: Vec<_> =
        verdict.split(|c: char| !c.is_alphabetic()).filter(|w| !w.is_empty()).collect();
    !words.contains(&"revise")
        && matches!(words[..], ["pass" | "passed", ..] | [.., "verdict", "pass"])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_clear_verdict_passes() {
        for critique in [
            "PASS",
            "Fine.\n**Verdict:** pass.",
            "Fine. Verdict: PASS",
            "`Verdict: PASS`",
            "Verdict: REVISE, I thought.\nVerdict: PASS",
        ] {
            assert!(passes(critique), "{critique}");
        }
        for critique in [
            "",
            "It does not pass",
            "Verdict: PASS or REVISE",
            "Pass?\nVerdict: REVISE",
            "Dates\nVerdict: PASS\nSums\nVerdict: REVISE",
        ] {
            assert!(!passes(critique), "{critique}");
        }
    }
}

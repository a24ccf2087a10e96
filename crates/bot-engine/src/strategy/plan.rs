//! Plan-and-Execute: make a plan, carry out its steps one at a time, then answer.

use agent_tools::Manifest;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Report, Stage, Transition};
use crate::text::first_json;

const MAX_PLAN_STEPS: usize = 20;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Phase {
    Plan,
    Execute { steps: Vec<String>, done: usize },
    Conclude,
}

pub(super) fn opening<'a>(tools: impl Iterator<Item = &'a Manifest>) -> Stage {
    let mut instruction = "Plan the work that was asked for, but do none of it yet. \
        Reply with only a numbered list of steps, as few as it takes."
        .to_owned();
    let tools: String = tools.map(|t| format!("\n- {}: {}", t.name, t.description)).collect();
    if !tools.is_empty() {
        instruction += &format!(" The steps can use these tools:{tools}");
    }
    Stage { phase: super::Phase::Plan(Phase::Plan), instruction: Some(instruction) }
}

impl Phase {
    pub(super) fn after(&self, report: &Report<'_>) -> Transition {
        match self {
            Self::Plan => {
                let steps = read_plan(report.answer);
                let lines = steps.iter().zip(1..).map(|(step, number)| format!("{number}. {step}"));
                let plan = lines.collect::<Vec<_>>().join("\n");
                execute(steps, 0).noting("plan", plan)
            }
            Self::Execute { steps, done } => {
                let result = format!("{} of {}: {}", done + 1, steps.len(), report.answer);
                execute(steps.clone(), done + 1).noting("step", result)
            }
            Self::Conclude => Transition::finish(report.answer),
        }
    }
}

fn execute(steps: Vec<String>, done: usize) -> Transition {
    let Some(step) = steps.get(done) else {
        return Transition::to(
            super::Phase::Plan(Phase::Conclude),
            "The plan has been carried out. From its results, give the answer that was asked for.",
        );
    };
    let instruction = format!(
        "Carry out step {} of {} and nothing more, then say what came of it: {step}",
        done + 1,
        steps.len()
    );
    Transition::to(super::Phase::Plan(Phase::Execute { steps, done }), instruction)
}

/// Reads a numbered list, a bulleted one or a JSON array. Anything else is a plan of one step.
fn read_plan(text: &str) -> Vec<String> {
    let readings = [list(text, numbered), list(text, bulleted), json_list(text)];
    let Some(mut steps) = readings.into_iter().find(|steps| !steps.is_empty()) else {
        return vec!["Do what was asked.".to_owned()];
    };
    if steps.len() > MAX_PLAN_STEPS {
        let rest = steps.split_off(MAX_PLAN_STEPS - 1);
        steps.push(rest.join("\n"));
    }
    steps
}

/// The items that `marked` finds. Lines that are indented below an item belong to it.
fn list(text: &str, marked: fn(&str) -> Option<&str>) -> Vec<String> {
    let mut steps: Vec<String> = Vec::new();
    let mut margin = usize::MAX;
    for line in text.lines().filter(|line| !line.trim().is_empty()) {
        let indent = line.len() - line.trim_start().len();
        match (steps.last_mut(), marked(line.trim())) {
            (Some(step), _) if indent > margin => *step += &format!("\n{}", line.trim()),
            (_, Some(step)) => {
                steps.push(step.trim().to_owned());
                margin = indent;
            }
            _ => {}
        }
    }
    steps
}

fn numbered(line: &str) -> Option<&str> {
    let line = line.trim_start_matches(['#', '*', ' ']);
    let line = line.strip_prefix("Step ").unwrap_or(line);
    let rest = line.strip_prefix(|c: char| c.is_ascii_digit())?;
    let rest = rest.trim_start_matches(|c: char| c.is_ascii_digit());
    rest.strip_prefix(['.', ')', ':'])?.trim_start_matches('*').strip_prefix(' ')
}

fn bulleted(line: &str) -> Option<&str> {
    line.strip_prefix(['-', '*', '•'])?.strip_prefix(' ')
}

fn json_list(text: &str) -> Vec<String> {
    let Some((_, Value::Array(steps))) = first_json(text, '[') else { return Vec::new() };
    steps.iter().map(agent_tools::output_text).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn plans_are_read_in_the_usual_forms() {
        for plan in [
            "Here is my plan:\n\n1. Look\n2) Write\nShall I start?",
            "**Step 1:** Look\r\n**Step 2:** Write",
            "  - Look\n  - Write",
            "```json\n{\"steps\": [\"Look\", \"Write\"]}\n```",
        ] {
            assert_eq!(read_plan(plan), ["Look", "Write"], "{plan}");
        }
        assert_eq!(read_plan("1. Look\n   1. left\n2. Write"), ["Look\n1. left", "Write"]);
        assert_eq!(read_plan("3.5 is the answer"), ["Do what was asked."]);
    }

    #[test]
    fn a_long_plan_is_shortened_but_loses_nothing() {
        let steps = read_plan(&(1..=22).map(|n| format!("{n}. s{n}\n")).collect::<String>());
        assert_eq!((steps.len(), &*steps[19]), (20, "s20\ns21\ns22"));
    }
}

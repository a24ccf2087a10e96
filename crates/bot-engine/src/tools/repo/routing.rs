//! The phase routing table: a markdown table in a skill, which gives the phases in their order.

use forge_repo::{Document, Snapshot, Warning, fold, same_name};
use serde::Serialize;

/// A fixed path, so that no second skill of the same name can stand in for it.
pub const ROUTING_TABLE: &str = "Forge/Skills/project-phases/SKILL.md";

const GATED: [&str; 10] =
    ["human", "human gate", "person", "yes", "y", "true", "x", "✓", "✅", "🚫"];
const UNGATED: [&str; 9] = ["", "no", "n", "none", "false", "auto", "-", "–", "—"];

/// It has at least one phase.
#[derive(Debug, PartialEq)]
pub struct RoutingTable {
    phases: Vec<Phase>,
}

#[derive(Debug, PartialEq, Serialize)]
pub struct Phase {
    #[serde(rename = "phase")]
    pub name: String,
    /// Who does its work.
    pub bot: Option<String>,
    /// A file in the project's folder.
    pub work_product: Option<String>,
    /// A project leaves it for a later phase only with a person's approval.
    pub gate: bool,
}

struct Columns {
    count: usize,
    phase: usize,
    gate: usize,
    bot: Option<usize>,
    work_product: Option<usize>,
}

impl RoutingTable {
    pub fn read(snapshot: &Snapshot) -> Result<Self, Warning> {
        let missing =
            || Warning::new(ROUTING_TABLE, "it is missing; `orchestrator init` writes one");
        let content = snapshot.file(ROUTING_TABLE).and_then(|file| file.content());
        Self::parse(content.ok_or_else(missing)?.map_err(Warning::clone)?)
    }

    /// Any doubt is an error, since a guess might drop a gate.
    fn parse(document: &Document) -> Result<Self, Warning> {
        let fault = |line, cause: String| Warning { line, ..Warning::new(document.path(), cause) };
        let mut lines = (1..).zip(document.text().lines().map(str::trim));
        let Some(columns) = lines.find_map(|(_, line)| Columns::read(line)) else {
            return Err(fault(None, "it has no table with the columns Phase and Gate".into()));
        };
        if let Some((number, _)) = lines.clone().find(|(_, line)| Columns::read(line).is_some()) {
            return Err(fault(Some(number), "this is a second table of phases; keep one".into()));
        }

        let is_filler = |line: &str| {
            line.starts_with("<!--") && line.ends_with("-->")
                || line.chars().all(|c| "|-: ".contains(c))
        };
        let rows =
            lines.filter(|(_, line)| !is_filler(line)).take_while(|(_, line)| line.contains('|'));
        let mut phases = Vec::<Phase>::new();
        for (number, line) in rows {
            let phase = columns.row(line).map_err(|cause| fault(Some(number), cause))?;
            if phases.iter().any(|earlier| same_name(&earlier.name, &phase.name)) {
                return Err(fault(Some(number), format!("`{}` is in the table twice", phase.name)));
            }
            phases.push(phase);
        }
        if phases.is_empty() {
            return Err(fault(None, "its table has no phases".into()));
        }
        Ok(Self { phases })
    }

    pub fn phases(&self) -> &[Phase] {
        &self.phases
    }

    /// A phase's place in the table. A numbered round, such as `Execute_2_Started`, counts as the
    /// phase before its number, unless it has a row of its own.
    pub fn position(&self, phase: &str) -> Option<usize> {
        let find = |name: &str| self.phases.iter().position(|row| same_name(&row.name, name));
        find(phase).or_else(|| find(&phase[..phase.find(|c: char| c.is_ascii_digit())?]))
    }

    pub(super) fn names(&self) -> String {
        self.phases.iter().map(|phase| phase.name.as_str()).collect::<Vec<_>>().join(", ")
    }
}

impl Columns {
    fn read(header: &str) -> Option<Self> {
        let cells = cells(header);
        let find = |names: &[&str]| {
            cells.iter().position(|cell| names.iter().any(|name| same_name(cell, name)))
        };
        Some(Self {
            count: cells.len(),
            phase: find(&["phase"])?,
            gate: find(&["gate", "human gate"])?,
            bot: find(&["bot", "agent"]),
            work_product: find(&["work product"]),
        })
    }

    fn row(&self, line: &str) -> Result<Phase, String> {
        let cells = cells(line);
        if cells.len() != self.count {
            return Err(format!(
                "this row has {} cells, but the header has {}",
                cells.len(),
                self.count
            ));
        }
        let filled = |column: usize| {
            Some(cells[column].clone()).filter(|cell| cell.contains(char::is_alphanumeric))
        };
        let gate = match fold(&cells[self.gate]).as_str() {
            word if GATED.contains(&word) => true,
            word if UNGATED.contains(&word) => false,
            word => {
                return Err(format!("the gate `{word:.40}` is unclear; write `human`, or nothing"));
            }
        };
        Ok(Phase {
            name: filled(self.phase).ok_or("this row names no phase")?,
            bot: self.bot.and_then(filled),
            work_product: self.work_product.and_then(filled),
            gate,
        })
    }
}

fn cells(line: &str) -> Vec<String> {
    let line = line.replace("\\|", "¦");
    let line = line.strip_prefix('|').unwrap_or(&line);
    let cells = line.strip_suffix('|').unwrap_or(line).split('|');
    cells
        .map(|cell| cell.trim_matches(|c: char| c.is_whitespace() || "*_`".contains(c)).into())
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<RoutingTable, String> {
        RoutingTable::parse(&Document::parse("t", text)).map_err(|warning| warning.to_string())
    }

    #[test]
    fn a_table_is_read_as_people_type_it() {
        let clean = parse("| Phase | Gate |\n| --- | --- |\n| A | human |\n| B | |\n").unwrap();
        for text in [
            "|PHASE|Human Gate|\r\n|:-|-:|\r\n|**A**|Yes|\r\n|`B`|—|\r\n\r\nProse.",
            "gate | notes | phase\n✅ | a \\| b | A\n\n<!-- x | y | C -->\nno | | B",
            "  |\tPhase\u{a0}| Gate |  \n  | A | X |\n  | B | None |",
        ] {
            assert_eq!(parse(text).as_ref(), Ok(&clean), "{text}");
        }
        assert_eq!(
            ["b", "A_2_Started", "A_Eval"].map(|it| clean.position(it)),
            [Some(1), Some(0), None]
        );
    }

    #[test]
    fn a_doubtful_table_is_refused_with_its_line() {
        for (rows, expected) in [
            ("", "t: its table has no phases"),
            ("| A | humna |", "t:2: the gate `humna`"),
            ("| A |", "t:2: this row has 1 cells"),
            ("| | human |", "t:2: this row names no phase"),
            ("| A | human |\n| a | |", "t:3: `a` is in the table twice"),
            ("| A | |\nOr:\n| Phase | Gate |", "t:4: this is a second table"),
        ] {
            let error = parse(&format!("| Phase | Gate |\n{rows}")).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
    }
}

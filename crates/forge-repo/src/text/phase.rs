//! Reads a project's phase from its Phase file.

use super::frontmatter::Frontmatter;
use super::markdown;

const LABELS: [&str; 3] = ["phase", "current phase", "current_phase"];

/// The phase that the text of a Phase file gives: `phase:` in its frontmatter, else the first
/// "Phase: …" line in any markdown dress, else the one word that the file holds.
pub fn read_phase(text: &str) -> Option<String> {
    let (frontmatter, body) = Frontmatter::parse(text);
    phase_of(&frontmatter, body)
}

pub(crate) fn phase_of(frontmatter: &Frontmatter, body: &str) -> Option<String> {
    if let Some(phase) = LABELS.iter().find_map(|label| frontmatter.text(label)) {
        return Some(phase);
    }
    let (headings, lines): (Vec<_>, Vec<_>) = markdown::prose_lines(body)
        .map(|(_, line)| markdown::without_markers(line).trim_end())
        .filter(|line| !line.is_empty())
        .partition(|line| line.starts_with('#'));
    // Headings come last, since "# Phase: Billing" may be only the file's title.
    let phase = lines.iter().chain(&headings).find_map(|line| labelled(line));
    let only_word = || match lines[..] {
        [line] => undressed(line).filter(|word| !word.contains([' ', ':'])),
        _ => None,
    };
    phase.or_else(only_word).map(str::to_owned)
}

fn labelled(line: &str) -> Option<&str> {
    let (label, value) = line.trim_start_matches('#').split_once(':')?;
    let label = undressed(label)?;
    let value = value.split_once("<!--").map_or(value, |(value, _)| value);
    undressed(value).filter(|_| LABELS.iter().any(|known| label.eq_ignore_ascii_case(known)))
}

fn undressed(text: &str) -> Option<&str> {
    let text = text.trim_matches(|c: char| c.is_whitespace() || "*_`\"'“”.".contains(c));
    (!text.is_empty()).then_some(text)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_phase_is_read_in_any_dress() {
        for text in [
            "---\nPhase: Plan_1\n---\nPhase: Old",
            "\u{feff}Phase: Plan_1\r\n",
            "**Phase:** Plan_1",
            "**Phase**: `Plan_1`",
            "- Phase: Plan_1",
            "* **phase:** **Plan_1**  ",
            "1. Current phase: Plan_1 <!-- set by the runner -->",
            "## Phase: Plan_1",
            "# Phase: Billing\n\nPrevious phase: Spec\nPhase: Plan_1\nPhase: Old",
            "```\nPhase: Example\n```\nPhase: Plan_1",
            "# Phase\n\n- Plan_1\n",
        ] {
            assert_eq!(read_phase(text).as_deref(), Some("Plan_1"), "{text}");
        }
    }

    #[test]
    fn a_phase_is_never_guessed() {
        for text in ["", "Phase:\n", "We are nearly done.", "- Spec\n- Plan", "Next phase: Done"] {
            assert_eq!(read_phase(text), None, "{text}");
        }
    }
}

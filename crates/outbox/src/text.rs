//! A todo in words, made safe for where it is shown. Users and agents wrote most of those words.

use monitor_core::clip;
use supervisor::todos::TodoItem;

const MARK: &str = "🚫";
const MAX_PART_BYTES: usize = 2000;
/// After an `@`, these call a whole channel in Slack, Mattermost, Discord or Rocket.Chat.
const CROWDS: [&str; 5] = ["all", "channel", "everyone", "group", "here"];
const ZERO_WIDTH_SPACE: char = '\u{200B}';

/// The title, then what else is known, each part on one line.
pub(crate) fn summary(TodoItem { todo, link, .. }: &TodoItem) -> Vec<String> {
    let title = format!("{MARK} {}", todo.title.trim_start_matches(MARK));
    let project = match (&todo.department, &todo.project) {
        (Some(department), Some(project)) => Some(format!("{department}/{project}")),
        (_, project) => project.clone(),
    };
    let facts = [
        ("Project", project.as_deref()),
        ("Phase", todo.phase.as_deref()),
        ("Blocker", todo.blocker.as_deref()),
        ("Job", todo.job_id.as_ref().map(|job| job.as_str())),
        ("Link", link.as_deref()),
    ];
    let facts = facts.into_iter().filter_map(|(name, fact)| {
        fact.map(|fact| format!("{name}: {}", clip(fact, MAX_PART_BYTES)))
    });
    [title].into_iter().chain(facts).map(|part| one_line(&part)).collect()
}

fn one_line(text: &str) -> String {
    let reorders = |c| matches!(c, '\u{202A}'..='\u{202E}' | '\u{2066}'..='\u{2069}');
    let words = text.split(|c: char| c.is_whitespace() || c.is_control() || reorders(c));
    words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Slack's mentions and links are in angle brackets. Other receivers read a bare `@channel`.
pub(crate) fn for_chat(text: &str) -> String {
    let mut text = text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;");
    let folded = text.to_ascii_lowercase();
    for (at, _) in folded.rmatch_indices('@') {
        if CROWDS.iter().any(|crowd| folded[at + 1..].starts_with(crowd)) {
            text.insert(at + 1, ZERO_WIDTH_SPACE);
        }
    }
    text
}

/// With no HTML, comment, image or disguised link.
pub(crate) fn for_markdown(text: &str) -> String {
    text.replace('\\', "\\\\").replace('[', "\\[").replace('<', "&lt;")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn chat_text_mentions_no_channel() {
        assert_eq!(
            for_chat("<!channel> <@U1> @here, @EveryOne & ada@example.org İ@all"),
            "&lt;!channel&gt; &lt;@U1&gt; @\u{200B}here, @\u{200B}EveryOne &amp; ada@example.org İ@\u{200B}all"
        );
    }

    #[test]
    fn no_kind_of_line_break_survives() {
        assert_eq!(
            one_line(" a\r\n- [x] b\u{2028}c\u{85}d\x0Be\x1B[2J\u{202E}f "),
            "a - [x] b c d e [2J f"
        );
    }

    #[test]
    fn markdown_text_stays_text() {
        assert_eq!(for_markdown(r"![x](y) \[z] <!-- a -->"), r"!\[x](y) \\\[z] &lt;!-- a -->");
    }
}

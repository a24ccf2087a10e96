//! Tool calls as plain text, for models that have no native ones. Such models are small and follow
//! a format loosely, so the reader is tolerant.

use serde_json::{Map, Value};

use super::draft::{Draft, DraftCall};
use super::{Message, Request, ToolSpec, Turn};
use crate::text::{first_json, labelled};

const FORMAT: &str = "\
To use a tool, write these lines and stop. The result comes back as an Observation.
Thought: why you need it
Action: the tool's name
Action Input: its arguments, as one JSON object

When you are done, write:
Final Answer: your answer";

/// The system prompt and messages that stand for `request` without the API's tool fields.
pub(super) fn render(request: Request<'_>) -> (String, Vec<Message>) {
    let mut system = request.system.to_owned();
    if !request.tools.is_empty() {
        system += "\n\nYou have these tools.\n";
        for ToolSpec { name, description, parameters } in request.tools {
            let schema = serde_json::to_string(parameters).unwrap_or_default();
            system += &format!("- {name}: {description} Arguments: {schema}\n");
        }
        system += &format!("\n{FORMAT}");
    }

    let mut messages = Vec::with_capacity(request.messages.len());
    for message in request.messages {
        let heard = match message {
            Message::User(text) => text.clone(),
            Message::Tool { output, .. } => format!("Observation: {output}"),
            Message::Assistant(turn) if turn.is_empty() => continue,
            Message::Assistant(turn) => {
                let mut text = turn.text.clone();
                for call in &turn.calls {
                    text += &format!("\nAction: {}\nAction Input: {}", call.name, call.arguments);
                }
                let text = text.trim_start().to_owned();
                messages.push(Message::Assistant(Turn { text, ..Turn::default() }));
                continue;
            }
        };
        // The templates of these models often insist that the roles alternate.
        match messages.last_mut() {
            Some(Message::User(earlier)) => *earlier += &format!("\n\n{heard}"),
            _ => messages.push(Message::User(heard)),
        }
    }
    (system, messages)
}

/// Moves the call out of the draft's text, or leaves only the answer there. Whatever follows the
/// first call is dropped: models go on to invent its result.
pub(super) fn read(draft: &mut Draft, tools: &[ToolSpec<'_>]) {
    let text = draft.text.as_str();
    let answer = labelled(text, "final answer");
    let before_answer = answer.map_or(text, |(before, _)| before);
    if let Some((thought, call)) = action(before_answer).or_else(|| json_call(before_answer, tools))
    {
        draft.text = thought.trim().to_owned();
        draft.calls.push(call);
    } else if let Some((_, answer)) = answer {
        draft.text = answer.trim().to_owned();
    }
}

/// `Action: name`, with the arguments after it or under `Action Input:`.
fn action(text: &str) -> Option<(&str, DraftCall)> {
    let (thought, rest) = labelled(text, "action")?;
    let rest = labelled(rest, "observation").map_or(rest, |(before, _)| before);
    let rest = rest.trim_start_matches([' ', '\r', '\n', '`', '"', '\'', '[', '*']);
    let is_name = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '-');
    let (name, rest) = rest.split_at(rest.find(|c| !is_name(c)).unwrap_or(rest.len()));
    if ["", "none", "json"].contains(&name.to_ascii_lowercase().as_str()) {
        return None;
    }
    let arguments = match (first_json(rest, '{'), labelled(rest, "action input")) {
        (Some((before, arguments)), _) if !before.contains('{') => arguments.to_string(),
        (_, Some((_, input))) if !input.trim().eq_ignore_ascii_case("none") => input.trim().into(),
        // "Action: call the supplier tomorrow" is prose.
        (_, None) if rest.lines().next().is_some_and(|l| l.contains(char::is_alphabetic)) => {
            return None;
        }
        _ => String::new(),
    };
    Some((thought, DraftCall { name: name.to_owned(), arguments, ..DraftCall::default() }))
}

/// `{"name": …, "arguments": …}` and its like. It must name a tool, or it may be an answer in JSON.
fn json_call<'a>(text: &'a str, tools: &[ToolSpec<'_>]) -> Option<(&'a str, DraftCall)> {
    let (before, value) = first_json(text, '{')?;
    let field = |names: &[&str]| names.iter().find_map(|name| value.get(name)).cloned();
    let name = field(&["name", "tool", "action"])?;
    let tool = tools.iter().find(|tool| name == tool.name)?;
    let arguments = match field(&["arguments", "parameters", "args", "input", "action_input"]) {
        Some(Value::String(text)) => text,
        other => other.unwrap_or_else(|| Map::new().into()).to_string(),
    };
    let openers = ["<tool_call>", "```json", "```", "Action:"];
    let thought = openers.iter().fold(before, |text, open| text.trim_end().trim_end_matches(open));
    Some((thought, DraftCall { name: tool.name.to_owned(), arguments, ..DraftCall::default() }))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check(written: &str, text: &str, call: Option<(&str, &str)>) {
        let tools = [ToolSpec { name: "find", description: "", parameters: &Map::new() }];
        let mut draft = Draft { text: written.to_owned(), ..Draft::default() };
        read(&mut draft, &tools);
        let found = draft.calls.first().map(|call| (&*call.name, &*call.arguments));
        assert_eq!((&*draft.text, found), (text, call), "{written}");
    }

    #[test]
    fn calls_are_read_however_they_are_dressed() {
        for written in [
            "Action: find\nAction Input: {\"q\": 1}",
            "**Action:** `find`\r\n**Action Input**: ```json\n{\"q\": 1}\n```",
            "action: find({\"q\": 1})",
            "Action: find\nAction Input: {\"q\": 1}\nObservation: {\"a\": 2}\nFinal Answer: 2",
            "<tool_call>\n{\"name\": \"find\", \"arguments\": {\"q\": 1}}\n</tool_call>",
            "Action:\n```json\n{\"action\": \"find\", \"action_input\": {\"q\": 1}}\n```",
        ] {
            check(written, "", Some(("find", r#"{"q":1}"#)));
        }
        check("Thought: hm\nAction: find\nObservation: {}", "Thought: hm", Some(("find", "")));
    }

    #[test]
    fn broken_arguments_are_kept_for_the_error_and_never_replaced_by_a_part() {
        check("Action: find\nAction Input: cats", "", Some(("find", "cats")));
        let broken = r#"{"a": {"b": 1}, "c": }"#;
        check(&format!("Action: find\nAction Input: {broken}"), "", Some(("find", broken)));
    }

    #[test]
    fn answers_are_not_taken_for_calls() {
        check("Thought: easy\nAction: None\nFinal Answer: 4", "4", None);
        check("Final Answer: Do this.\nAction: find", "Do this.\nAction: find", None);
        for prose in ["It is 4.", r#"{"name": "Ada"}"#, "Action: call the supplier tomorrow"] {
            check(prose, prose, None);
        }
    }
}

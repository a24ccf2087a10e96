//! Damaged replies. Whatever is made of one must be fit to store, and to send back to a provider.

use std::collections::HashSet;

use serde_json::{Map, Value};
use test_kit::fuzz;

use super::draft::{Draft, Failure};
use super::{ToolSpec, chat, responses, text_tools};

type Reader = fn(&mut String, &mut Draft) -> Result<(), Failure>;

fn check(mut draft: Draft) {
    draft.strip_thinking();
    let turn = draft.into_turn("model");
    let mut ids = HashSet::new();
    for call in &turn.calls {
        assert!(!call.id.is_empty() && ids.insert(&call.id), "{call:?}");
        assert!((1..=64).contains(&call.name.len()) && call.name.is_ascii(), "{call:?}");
        serde_json::from_str::<Map<String, Value>>(&call.arguments).unwrap();
    }
    assert!(!format!("{turn:?}").replace(r"\\", "").contains(r"\0"), "{turn:?}");
}

fn check_streams(read: Reader, samples: &[impl AsRef<str>]) {
    for case in fuzz::cases(samples, 500) {
        let mut draft = Draft::default();
        for line in case.lines() {
            // A real stream ends at its first failure. Going on reaches more states.
            let _ = read(&mut line.trim_start_matches("data:").to_owned(), &mut draft);
        }
        check(draft);
    }
}

#[test]
fn chat_chunks_make_a_sound_turn() {
    let mut samples =
        fuzz::samples_in(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/recordings"), "sse");
    samples.push(
        r#"{"choices":[{"delta":{"content":"<think>Hm</think> So","reasoning_details":[{"type":"text","index":0,"text":"a"}]}}]}
        {"choices":[{"delta":{"tool_calls":[{"index":0,"id":"a","function":{"name":"find","arguments":"{\"q\":"}}]}}]}
        {"choices":[{"delta":{"tool_calls":[{"index":0,"function":{"arguments":"\"é\"}"}},{"id":"a","function":{"name":"read","arguments":{}}}]}}]}
        {"choices":[{"delta":{},"finish_reason":"length"}],"usage":{"prompt_tokens":7,"completion_tokens":3}}"#
            .into(),
    );
    check_streams(chat::read, &samples);
}

#[test]
fn response_events_make_a_sound_turn() {
    let sample = r#"{"type":"response.reasoning_summary_text.delta","delta":"Hm"}
        {"type":"response.output_item.done","item":{"type":"reasoning","encrypted_content":"x"}}
        {"type":"response.output_text.delta","delta":"So"}
        {"type":"response.output_item.done","item":{"type":"function_call","call_id":"a","name":"find","arguments":"{\"q\":1}"}}
        {"type":"response.incomplete","response":{"incomplete_details":{"reason":"max_output_tokens"},"usage":{"input_tokens":7,"output_tokens":3}}}"#;
    check_streams(responses::read, &[sample]);
}

#[test]
fn calls_written_as_text_make_a_sound_turn() {
    let samples = [
        "Thought: hm\n**Action:** `find`\nAction Input: {\"q\": \"é\"}\nObservation: {}\nFinal Answer: 2",
        "<tool_call>\n{\"name\": \"find\", \"arguments\": {\"q\": 1}}\n</tool_call>",
        "Action:\n```json\n{\"action\": \"find\", \"action_input\": \"{}\"}\n```",
    ];
    let tools = [ToolSpec { name: "find", description: "", parameters: &Map::new() }];
    for case in fuzz::cases(&samples, 2000) {
        // The text has come through a reader of JSON, which leaves no NUL.
        let mut draft = Draft { text: case.replace('\0', ""), ..Draft::default() };
        text_tools::read(&mut draft, &tools);
        check(draft);
    }
}

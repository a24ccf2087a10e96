//! The Responses API, used without its server-side storage: Forge keeps the conversation.

use bot_client::read_json;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::draft::{Draft, DraftCall, Failure, Finish};
use super::{Message, Request, Target, ToolSpec};

#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    #[serde(skip_serializing_if = "str::is_empty")]
    instructions: &'a str,
    input: Vec<Item<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offer<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(flatten)]
    reasoning: Option<Value>,
    stream: bool,
    store: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Offer<'a> {
    #[serde(flatten)]
    tool: &'a ToolSpec<'a>,
    /// Strict mode, the default here, would make every optional argument required.
    strict: bool,
}

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Item<'a> {
    Message {
        role: &'static str,
        content: &'a str,
    },
    FunctionCall {
        call_id: &'a str,
        name: &'a str,
        arguments: &'a str,
    },
    FunctionCallOutput {
        call_id: &'a str,
        output: &'a str,
    },
    #[serde(untagged)]
    Sealed(&'a Value),
}

pub(super) fn body<'a>(model: &Target<'a>, request: Request<'a>) -> Body<'a> {
    let mut input = Vec::with_capacity(request.messages.len());
    for message in request.messages {
        match message {
            Message::User(content) => input.push(Item::Message { role: "user", content }),
            Message::Tool { call_id, output } => {
                input.push(Item::FunctionCallOutput { call_id, output });
            }
            Message::Assistant(turn) if turn.is_empty() => {}
            Message::Assistant(turn) => {
                input.extend(turn.sealed_for(&model.id).iter().map(Item::Sealed));
                if !turn.text.is_empty() {
                    input.push(Item::Message { role: "assistant", content: &turn.text });
                }
                input.extend(turn.calls.iter().map(|call| Item::FunctionCall {
                    call_id: &call.id,
                    name: &call.name,
                    arguments: &call.arguments,
                }));
            }
        }
    }
    let reasoning = request.reasoning_effort.map(|effort| {
        json!({ "reasoning": { "effort": effort }, "include": ["reasoning.encrypted_content"] })
    });
    Body {
        model: model.name,
        instructions: request.system,
        input,
        tools: request.tools.iter().map(|tool| Offer { tool, strict: false }).collect(),
        temperature: request.temperature,
        reasoning,
        stream: true,
        store: false,
    }
}

#[derive(Deserialize)]
struct Event {
    #[serde(rename = "type", default)]
    kind: String,
    delta: Option<String>,
    #[serde(default)]
    item: Value,
    #[serde(default)]
    response: Value,
    error: Option<Value>,
}

pub(super) fn read(data: &mut String, draft: &mut Draft) -> Result<(), Failure> {
    let Event { kind, delta, item, response, error } = read_json(data)?;
    if let Some(error) = error {
        return Err(Failure::Reported(error));
    }
    let delta = delta.unwrap_or_default();
    match kind.strip_prefix("response.").unwrap_or(&kind) {
        "output_text.delta" | "refusal.delta" => draft.add_text(delta),
        "reasoning_text.delta" | "reasoning_summary_text.delta" => draft.add_reasoning(delta),
        "function_call_arguments.delta" | "output_item.added" => draft.add_progress(delta.len()),
        "output_item.done" => add_item(draft, item),
        "completed" => finish(draft, &response, Finish::Whole),
        "incomplete" if response["incomplete_details"]["reason"] == "content_filter" => {
            return Err(Failure::Reported(response["incomplete_details"].clone()));
        }
        "incomplete" => finish(draft, &response, Finish::Truncated),
        "failed" => return Err(Failure::Reported(response["error"].clone())),
        "error" => return Err(Failure::Reported(read_json(data)?)),
        _ => {}
    }
    Ok(())
}

fn add_item(draft: &mut Draft, item: Value) {
    let text = |field: &str| item[field].as_str().unwrap_or_default().to_owned();
    if item["type"] == "function_call" {
        let (id, name, arguments) = (text("call_id"), text("name"), text("arguments"));
        draft.calls.push(DraftCall { index: None, id, name, arguments });
    } else if item["type"] == "reasoning" && item["encrypted_content"].is_string() {
        // Without its content an item is only a reference, to something that was never stored.
        draft.add_progress(text("encrypted_content").len());
        draft.sealed.push(item);
    }
}

fn finish(draft: &mut Draft, response: &Value, finish: Finish) {
    let usage = &response["usage"];
    draft.tokens = usage["input_tokens"].as_u64().zip(usage["output_tokens"].as_u64());
    draft.finish = Some(finish);
}

//! A reply in the words of the Responses API.

use serde_json::{Value, json};

use super::reply::{Frame, Part, call_id, words};
use super::{ModelRequest, Reply};

pub(super) fn frames(request: &ModelRequest, reply: &Reply) -> Vec<Frame> {
    let created = json!({ "id": response_id(request), "status": "in_progress", "output": [] });
    let mut frames = vec![event("response.created", json!({ "response": created }))];
    let mut index = 0;
    for (position, part) in reply.parts.iter().enumerate() {
        let (delta, field, text) = match part {
            Part::Text(text) => ("response.output_text.delta", "content", text),
            Part::Reasoning(text) => ("response.reasoning_summary_text.delta", "summary", text),
            Part::Call { arguments, .. } => {
                ("response.function_call_arguments.delta", "arguments", arguments)
            }
            Part::Wait(wait) => {
                frames.push(Frame::Wait(wait.clone()));
                continue;
            }
            Part::Raw(bytes) => {
                frames.push(Frame::Bytes(bytes.clone()));
                continue;
            }
            Part::Error(message) => {
                let error = json!({ "code": "scripted_error", "message": message });
                let failed = json!({ "status": "failed", "error": error });
                frames.push(event("response.failed", json!({ "response": failed })));
                return frames;
            }
            Part::Cut => return frames,
        };
        let Some(item) = item(request, position, part) else { continue };
        let mut empty = item.clone();
        empty[field] = if field == "arguments" { json!("") } else { json!([]) };
        let placed = |item| json!({ "output_index": index, "item": item });
        frames.push(event("response.output_item.added", placed(&empty)));
        frames.extend(words(text).map(|word| {
            event(delta, json!({ "item_id": item["id"], "output_index": index, "delta": word }))
        }));
        frames.push(event("response.output_item.done", placed(&item)));
        index += 1;
    }
    let last = if reply.out_of_tokens { "response.incomplete" } else { "response.completed" };
    frames.push(event(last, json!({ "response": whole(request, reply) })));
    frames
}

pub(super) fn whole(request: &ModelRequest, reply: &Reply) -> Value {
    let output = reply.parts.iter().enumerate().filter_map(|(at, part)| item(request, at, part));
    let usage = reply.usage(request).map(|(input, output)| {
        json!({ "input_tokens": input, "output_tokens": output, "total_tokens": input + output })
    });
    json!({
        "id": response_id(request),
        "object": "response",
        "model": request.model,
        "status": if reply.out_of_tokens { "incomplete" } else { "completed" },
        "incomplete_details": reply.out_of_tokens.then(|| json!({ "reason": "max_output_tokens" })),
        "output": output.collect::<Vec<_>>(),
        "usage": usage,
    })
}

fn item(request: &ModelRequest, position: usize, part: &Part) -> Option<Value> {
    let id = |prefix| format!("{prefix}_{}_{position}", request.index);
    Some(match part {
        Part::Text(text) => json!({
            "type": "message",
            "id": id("msg"),
            "role": "assistant",
            "content": [{ "type": "output_text", "text": text, "annotations": [] }],
        }),
        Part::Reasoning(text) => json!({
            "type": "reasoning",
            "id": id("rs"),
            "summary": [{ "type": "summary_text", "text": text }],
            "encrypted_content": id("sealed"),
        }),
        Part::Call { name, arguments } => json!({
            "type": "function_call",
            "id": id("fc"),
            "call_id": call_id(request, position),
            "name": name,
            "arguments": arguments,
        }),
        _ => return None,
    })
}

fn event(kind: &str, mut data: Value) -> Frame {
    data["type"] = kind.into();
    Frame::Bytes(format!("event: {kind}\ndata: {data}\n\n"))
}

fn response_id(request: &ModelRequest) -> String {
    format!("resp_{}", request.index)
}

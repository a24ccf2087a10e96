//! A reply in the words of Chat Completions.

use serde_json::{Value, json};

use super::reply::{Frame, Part, call_id, error_body, words};
use super::{ModelRequest, Reply};

pub(super) fn frames(request: &ModelRequest, reply: &Reply) -> Vec<Frame> {
    let data = |value: Value| Frame::Bytes(format!("data: {value}\n\n"));
    let chunk = |choices| envelope(request, "chat.completion.chunk", choices);
    let delta = |delta| data(chunk(json!([{ "index": 0, "delta": delta, "finish_reason": null }])));

    let mut frames = Vec::new();
    let mut opening = Some(delta(json!({ "role": "assistant", "content": "" })));
    let mut calls = 0;
    for (position, part) in reply.parts.iter().enumerate() {
        if matches!(part, Part::Text(_) | Part::Reasoning(_) | Part::Call { .. }) {
            frames.extend(opening.take());
        }
        match part {
            Part::Text(text) => frames.extend(words(text).map(|w| delta(json!({ "content": w })))),
            Part::Reasoning(text) => {
                frames.extend(words(text).map(|w| delta(json!({ "reasoning_content": w }))));
            }
            Part::Call { name, arguments } => {
                let (head, tail) =
                    arguments.split_at(arguments.floor_char_boundary(arguments.len() / 2));
                let mut first = call(&call_id(request, position), name, head);
                first["index"] = calls.into();
                let second = json!({ "index": calls, "function": { "arguments": tail } });
                frames.extend([first, second].map(|call| delta(json!({ "tool_calls": [call] }))));
                calls += 1;
            }
            Part::Wait(wait) => frames.push(Frame::Wait(wait.clone())),
            Part::Raw(bytes) => frames.push(Frame::Bytes(bytes.clone())),
            Part::Error(message) => {
                frames.push(data(error_body(message)));
                return frames;
            }
            Part::Cut => return frames,
        }
    }
    frames.extend(opening);
    let finish = json!([{ "index": 0, "delta": {}, "finish_reason": finish_reason(reply) }]);
    frames.push(data(chunk(finish)));
    if let Some(usage) = usage(request, reply)
        && request.body["stream_options"]["include_usage"] == true
    {
        let mut last = chunk(json!([]));
        last["usage"] = usage;
        frames.push(data(last));
    }
    frames.push(Frame::Bytes("data: [DONE]\n\n".to_owned()));
    frames
}

pub(super) fn whole(request: &ModelRequest, reply: &Reply) -> Value {
    let (mut content, mut reasoning, mut calls) = (String::new(), String::new(), Vec::new());
    for (position, part) in reply.parts.iter().enumerate() {
        match part {
            Part::Text(text) => content += text,
            Part::Reasoning(text) => reasoning += text,
            Part::Call { name, arguments } => {
                calls.push(call(&call_id(request, position), name, arguments));
            }
            _ => {}
        }
    }
    let mut message = json!({ "role": "assistant", "content": content });
    if !reasoning.is_empty() {
        message["reasoning_content"] = reasoning.into();
    }
    if !calls.is_empty() {
        message["tool_calls"] = calls.into();
    }
    let choice = json!({ "index": 0, "message": message, "finish_reason": finish_reason(reply) });
    let mut completion = envelope(request, "chat.completion", json!([choice]));
    if let Some(usage) = usage(request, reply) {
        completion["usage"] = usage;
    }
    completion
}

fn envelope(request: &ModelRequest, object: &str, choices: Value) -> Value {
    json!({
        "id": format!("chatcmpl-{}", request.index),
        "object": object,
        "created": 0,
        "model": request.model,
        "choices": choices,
    })
}

fn call(id: &str, name: &str, arguments: &str) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn finish_reason(reply: &Reply) -> &'static str {
    if reply.out_of_tokens {
        "length"
    } else if reply.parts.iter().any(|part| matches!(part, Part::Call { .. })) {
        "tool_calls"
    } else {
        "stop"
    }
}

fn usage(request: &ModelRequest, reply: &Reply) -> Option<Value> {
    let (input, output) = reply.usage(request)?;
    let total = input + output;
    Some(json!({ "prompt_tokens": input, "completion_tokens": output, "total_tokens": total }))
}

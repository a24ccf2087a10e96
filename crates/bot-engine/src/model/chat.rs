//! The Chat Completions API, as its many implementations really speak it.

use bot_client::read_json;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::draft::{Draft, DraftCall, Failure, Finish};
use super::{Message, Request, Target, ToolSpec, ollama};

/// Only what was configured is sent, since reasoning models refuse many of the usual fields.
#[derive(Serialize)]
pub(super) struct Body<'a> {
    model: &'a str,
    messages: Vec<Said<'a>>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    tools: Vec<Offer<'a>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    temperature: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reasoning_effort: Option<&'a str>,
    stream: bool,
    stream_options: Value,
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct Offer<'a> {
    function: &'a ToolSpec<'a>,
}

#[derive(Serialize)]
#[serde(tag = "role", rename_all = "snake_case")]
enum Said<'a> {
    System {
        content: &'a str,
    },
    User {
        content: &'a str,
    },
    Assistant {
        content: &'a str,
        #[serde(skip_serializing_if = "Vec::is_empty")]
        tool_calls: Vec<PastCall<'a>>,
        #[serde(skip_serializing_if = "<[_]>::is_empty")]
        reasoning_details: &'a [Value],
    },
    Tool {
        tool_call_id: &'a str,
        content: &'a str,
    },
}

#[derive(Serialize)]
#[serde(tag = "type", rename = "function")]
struct PastCall<'a> {
    id: &'a str,
    function: PastFunction<'a>,
}

#[derive(Serialize)]
struct PastFunction<'a> {
    name: &'a str,
    arguments: &'a str,
}

pub(super) fn body<'a>(model: &Target<'a>, request: Request<'a>) -> Body<'a> {
    let system = (!request.system.is_empty()).then_some(Said::System { content: request.system });
    let said = request.messages.iter().filter_map(|message| match message {
        Message::User(content) => Some(Said::User { content }),
        Message::Tool { call_id, output } => {
            Some(Said::Tool { tool_call_id: call_id, content: output })
        }
        Message::Assistant(turn) if turn.is_empty() => None,
        Message::Assistant(turn) => {
            let calls = turn.calls.iter().map(|call| PastCall {
                id: &call.id,
                function: PastFunction { name: &call.name, arguments: &call.arguments },
            });
            Some(Said::Assistant {
                content: &turn.text,
                tool_calls: calls.collect(),
                reasoning_details: turn.sealed_for(&model.id),
            })
        }
    });
    Body {
        model: model.name,
        messages: system.into_iter().chain(said).collect(),
        tools: request.tools.iter().map(|function| Offer { function }).collect(),
        temperature: request.temperature,
        reasoning_effort: request.reasoning_effort,
        stream: true,
        stream_options: json!({ "include_usage": true }),
    }
}

#[derive(Deserialize)]
struct Chunk {
    choices: Option<Vec<Choice>>,
    usage: Option<Tokens>,
    #[serde(default)]
    system_fingerprint: Value,
    error: Option<Value>,
    /// vLLM and llama.cpp put an error's fields at the top.
    message: Option<IgnoredAny>,
}

#[derive(Deserialize)]
struct Tokens {
    prompt_tokens: Option<u64>,
    completion_tokens: Option<u64>,
}

#[derive(Deserialize)]
struct Choice {
    delta: Option<Change>,
    message: Option<Change>,
    finish_reason: Option<String>,
    error: Option<Value>,
}

#[derive(Default, Deserialize)]
struct Change {
    content: Option<String>,
    refusal: Option<String>,
    reasoning_content: Option<String>,
    reasoning: Option<String>,
    reasoning_details: Option<Vec<serde_json::Map<String, Value>>>,
    tool_calls: Option<Vec<Fragment>>,
}

#[derive(Deserialize)]
struct Fragment {
    index: Option<u64>,
    id: Option<String>,
    function: Option<Function>,
}

#[derive(Default, Deserialize)]
struct Function {
    name: Option<String>,
    arguments: Option<Value>,
}

pub(super) fn read(data: &mut String, draft: &mut Draft) -> Result<(), Failure> {
    let chunk: Chunk = read_json(data)?;
    if let Some(error) = chunk.error {
        return Err(Failure::Reported(error));
    }
    if chunk.choices.is_none() && chunk.message.is_some() {
        return Err(Failure::Reported(read_json(data)?));
    }
    draft.is_from_ollama |= chunk.system_fingerprint == ollama::FINGERPRINT;
    if let Some(Tokens { prompt_tokens: Some(input), completion_tokens: output }) = chunk.usage {
        draft.tokens = Some((input, output.unwrap_or_default()));
    }
    let Some(choice) = chunk.choices.into_iter().flatten().next() else { return Ok(()) };

    let change = choice.delta.or(choice.message).unwrap_or_default();
    draft.add_reasoning(change.reasoning_content.or(change.reasoning).unwrap_or_default());
    draft.add_text(change.content.unwrap_or_default());
    draft.add_text(change.refusal.unwrap_or_default());
    change.reasoning_details.into_iter().flatten().for_each(|detail| add_detail(draft, detail));
    change.tool_calls.into_iter().flatten().for_each(|fragment| add_fragment(draft, fragment));

    match choice.finish_reason.as_deref() {
        None | Some("") => {}
        Some("length") => draft.finish = Some(Finish::Truncated),
        Some(reason @ ("error" | "content_filter")) => {
            let error = choice.error.unwrap_or_else(|| json!({ "finish_reason": reason }));
            return Err(Failure::Reported(error));
        }
        // Whether tools were called is told by the calls: some servers say `stop` regardless.
        Some(_) => draft.finish = Some(Finish::Whole),
    }
    Ok(())
}

/// Neither `index` nor `id` can be relied on: each may be missing, or the same for every call.
fn add_fragment(draft: &mut Draft, fragment: Fragment) {
    let Function { name, arguments } = fragment.function.unwrap_or_default();
    let new = DraftCall {
        index: fragment.index,
        id: fragment.id.unwrap_or_default(),
        name: name.unwrap_or_default(),
        arguments: match arguments {
            Some(Value::String(text)) => text,
            other => other.map(|parsed| parsed.to_string()).unwrap_or_default(),
        },
    };
    draft.add_progress(new.name.len() + new.arguments.len());

    let in_place = |call: &DraftCall| new.index.is_none() || call.index == new.index;
    let by_id = draft.calls.iter().rposition(|call| in_place(call) && call.id == new.id);
    let open = by_id.filter(|_| !new.id.is_empty()).or(draft.calls.iter().rposition(in_place));
    match open.map(|at| &mut draft.calls[at]).filter(|open| !starts_another(open, &new)) {
        Some(open) => {
            open.arguments += &new.arguments;
            for (known, given) in [(&mut open.id, new.id), (&mut open.name, new.name)] {
                if known.is_empty() {
                    *known = given;
                }
            }
        }
        None => draft.calls.push(new),
    }
}

fn starts_another(open: &DraftCall, new: &DraftCall) -> bool {
    if new.name.is_empty() || open.name.is_empty() {
        return false;
    }
    let is_whole = || serde_json::from_str::<IgnoredAny>(&open.arguments).is_ok();
    (!new.id.is_empty() && new.id != open.id)
        || new.name != open.name
        || (new.arguments.starts_with('{') && is_whole())
}

/// OpenRouter streams a block of reasoning in pieces, and wants it back whole.
fn add_detail(draft: &mut Draft, detail: serde_json::Map<String, Value>) {
    const STREAMED: [&str; 2] = ["text", "summary"];
    draft.add_progress(detail.values().filter_map(Value::as_str).map(str::len).sum());
    let continued = draft.sealed.last_mut().and_then(Value::as_object_mut).filter(|last| {
        STREAMED.iter().any(|field| last.contains_key(*field))
            && ["type", "index"].iter().all(|field| last.get(*field) == detail.get(*field))
    });
    let Some(last) = continued else { return draft.sealed.push(detail.into()) };
    for (field, value) in detail {
        match (last.get_mut(&field), value) {
            (Some(Value::String(text)), Value::String(more)) if STREAMED.contains(&&*field) => {
                *text += &more;
            }
            (_, Value::Null) => {}
            (_, value) => drop(last.insert(field, value)),
        }
    }
}

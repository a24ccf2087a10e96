//! A completion request as a script sees it, the same for both APIs.

use std::sync::Arc;

use axum::http::{HeaderMap, header};
use serde_json::Value;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Chat,
    Responses,
}

#[derive(Debug, Clone)]
pub struct ModelRequest {
    /// How many completion requests came before this one.
    pub index: usize,
    pub api: Api,
    pub model: String,
    pub api_key: Option<String>,
    pub messages: Arc<[ModelMessage]>,
    /// The names of the tools on offer.
    pub tools: Vec<String>,
    /// The request as it was sent.
    pub body: Arc<Value>,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct ModelMessage {
    /// `system`, `user`, `assistant` or `tool`.
    pub role: String,
    pub text: String,
    pub calls: Vec<ModelCall>,
    /// For a tool's result, the id of the call that it answers.
    pub call_id: Option<String>,
}

#[derive(Debug, Clone, PartialEq)]
pub struct ModelCall {
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl ModelRequest {
    /// The system prompt.
    pub fn system(&self) -> &str {
        self.texts_of("system").next().unwrap_or_default()
    }

    /// The first thing that the user said.
    pub fn task(&self) -> &str {
        self.texts_of("user").next().unwrap_or_default()
    }

    /// The last thing that the user said.
    pub fn last_user_text(&self) -> &str {
        self.texts_of("user").next_back().unwrap_or_default()
    }

    /// The text of the last message, whoever wrote it.
    pub fn last_text(&self) -> &str {
        self.messages.last().map_or("", |message| &message.text)
    }

    /// The results of tool calls since the user last spoke, oldest first.
    pub fn tool_results(&self) -> Vec<&str> {
        let turn = self.messages.rsplit(|message| message.role == "user").next();
        let results = turn.unwrap_or_default().iter().filter(|message| message.role == "tool");
        results.map(|message| message.text.as_str()).collect()
    }

    /// Whether any message contains `text`.
    pub fn mentions(&self, text: &str) -> bool {
        self.messages.iter().any(|message| message.text.contains(text))
    }

    /// The name under which a tool is on offer: LibreChat appends `_mcp_<server>` to it.
    pub fn offered(&self, tool: &str) -> Option<&str> {
        self.tools.iter().map(String::as_str).find(|name| name.split("_mcp_").next() == Some(tool))
    }

    fn texts_of(&self, role: &'static str) -> impl DoubleEndedIterator<Item = &str> {
        let written = self.messages.iter().filter(move |message| message.role == role);
        written.map(|message| message.text.as_str())
    }

    pub(super) fn read(api: Api, headers: &HeaderMap, body: Value) -> Self {
        let messages = match api {
            Api::Chat => items(&body["messages"]).map(message).collect(),
            Api::Responses => responses_input(&body).into(),
        };
        let tools = items(&body["tools"]).map(|tool| tool.get("function").unwrap_or(tool));
        let authorization = headers.get(header::AUTHORIZATION).and_then(|v| v.to_str().ok());
        Self {
            index: 0,
            api,
            model: text(&body["model"]),
            api_key: authorization.and_then(|v| v.strip_prefix("Bearer ")).map(str::to_owned),
            messages,
            tools: tools.map(|tool| text(&tool["name"])).collect(),
            body: Arc::new(body),
        }
    }
}

fn responses_input(body: &Value) -> Vec<ModelMessage> {
    let said = |role: &str, content| ModelMessage {
        role: role.to_owned(),
        text: text(content),
        ..ModelMessage::default()
    };
    let mut messages = Vec::new();
    messages.extend(body.get("instructions").map(|prompt| said("system", prompt)));
    messages.extend(body.get("input").filter(|input| input.is_string()).map(|t| said("user", t)));
    for item in items(&body["input"]) {
        match item["type"].as_str() {
            Some("reasoning") => {}
            Some("function_call") => match messages.last_mut() {
                Some(last) if last.role == "assistant" => {
                    last.calls.push(call(&item["call_id"], item));
                }
                _ => messages.push(ModelMessage {
                    calls: vec![call(&item["call_id"], item)],
                    ..said("assistant", &item["content"])
                }),
            },
            Some("function_call_output") => messages.push(ModelMessage {
                call_id: Some(text(&item["call_id"])),
                ..said("tool", &item["output"])
            }),
            _ => messages.push(message(item)),
        }
    }
    messages
}

fn message(message: &Value) -> ModelMessage {
    ModelMessage {
        role: text(&message["role"]).replace("developer", "system"),
        text: text(&message["content"]),
        calls: items(&message["tool_calls"]).map(|c| call(&c["id"], &c["function"])).collect(),
        call_id: message.get("tool_call_id").map(text),
    }
}

fn call(id: &Value, function: &Value) -> ModelCall {
    ModelCall {
        id: text(id),
        name: text(&function["name"]),
        arguments: text(&function["arguments"]),
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

/// Content is a string, or a list of parts.
fn text(content: &Value) -> String {
    match content {
        Value::String(text) => text.clone(),
        parts => items(parts).filter_map(|part| part["text"].as_str()).collect(),
    }
}

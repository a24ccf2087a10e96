//! A raw MCP client for stateless servers: one POST a call, and no handshake.

use std::sync::atomic::{AtomicU64, Ordering};

use reqwest::header::{ACCEPT, CONTENT_TYPE, HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use crate::http_client;

/// A client of one endpoint. A clone shares its connections, and can have other headers.
#[derive(Debug, Clone)]
pub struct McpClient {
    http: reqwest::Client,
    url: String,
    headers: HeaderMap,
}

/// A call that gave no result.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{text}")]
pub struct ToolRefusal {
    pub kind: RefusalKind,
    /// What a model would be shown.
    pub text: String,
}

/// Who refused a call.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum RefusalKind {
    /// The tool, with `isError`.
    Tool,
    /// The server, with a JSON-RPC error or an answer that is not MCP.
    Protocol,
    /// The server, with this HTTP status.
    Http(u16),
    /// Nobody: the connection failed or was cut.
    Connection,
}

impl McpClient {
    pub fn new(url: impl Into<String>) -> Self {
        Self { http: http_client(), url: url.into(), headers: HeaderMap::new() }
            .header(ACCEPT.as_str(), "application/json, text/event-stream")
            .header("MCP-Protocol-Version", "2025-11-25")
    }

    /// A client that also sends this header, in place of any with the same name.
    pub fn header(&self, name: &str, value: impl AsRef<str>) -> Self {
        let mut client = self.clone();
        let name = HeaderName::try_from(name).expect("a valid header name");
        let value = HeaderValue::try_from(value.as_ref()).expect("a valid header value");
        client.headers.insert(name, value);
        client
    }

    pub fn bearer(&self, key: &str) -> Self {
        self.header("Authorization", format!("Bearer {key}"))
    }

    /// The tools' manifests.
    pub async fn list_tools(&self) -> Result<Vec<Value>, ToolRefusal> {
        let mut result = self.request("tools/list", json!({})).await?;
        serde_json::from_value(result["tools"].take()).map_err(ToolRefusal::protocol)
    }

    /// The tool's structured result.
    pub async fn call(&self, tool: &str, arguments: Value) -> Result<Value, ToolRefusal> {
        let mut result = self.call_tool(tool, arguments).await?;
        let structured = result.get_mut("structuredContent").map(Value::take);
        structured.ok_or_else(|| ToolRefusal::protocol(format!("no structured content: {result}")))
    }

    /// What a model would be shown, whether the call succeeded or not.
    pub async fn call_text(&self, tool: &str, arguments: Value) -> String {
        match self.call_tool(tool, arguments).await {
            Ok(result) => text_of(&result),
            Err(refusal) => refusal.text,
        }
    }

    async fn call_tool(&self, tool: &str, arguments: Value) -> Result<Value, ToolRefusal> {
        let result =
            self.request("tools/call", json!({ "name": tool, "arguments": arguments })).await?;
        if result["isError"] == true {
            return Err(ToolRefusal { kind: RefusalKind::Tool, text: text_of(&result) });
        }
        Ok(result)
    }

    /// The `result` of any JSON-RPC request. It waits for as long as the server takes.
    pub async fn request(&self, method: &str, params: Value) -> Result<Value, ToolRefusal> {
        static NEXT_ID: AtomicU64 = AtomicU64::new(1);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        let request = json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params });
        let response = self.post(request.to_string()).await.map_err(ToolRefusal::connection)?;
        let status = response.status();
        let kind = response.headers().get(CONTENT_TYPE);
        let is_stream = kind.is_some_and(|kind| kind.as_bytes().starts_with(b"text/event-stream"));
        let body = response.text().await.map_err(ToolRefusal::connection)?;
        if !status.is_success() {
            return Err(ToolRefusal::new(RefusalKind::Http(status.as_u16()), body));
        }
        let mut reply = if is_stream {
            let events = body.lines().filter_map(|line| line.strip_prefix("data:"));
            let mut messages = events.filter_map(|data| serde_json::from_str::<Value>(data).ok());
            let reply = messages.find(|message| message["id"] == id);
            reply.ok_or_else(|| ToolRefusal::connection("the stream ended with no reply"))?
        } else {
            serde_json::from_str(&body).map_err(ToolRefusal::protocol)?
        };
        let result = reply.get_mut("result").map(Value::take);
        result.ok_or_else(|| {
            ToolRefusal::protocol(reply["error"]["message"].as_str().unwrap_or(&body))
        })
    }

    /// Sends any body, such as one that no JSON library would write.
    pub async fn post(&self, body: String) -> reqwest::Result<reqwest::Response> {
        let request = self.http.post(&self.url).headers(self.headers.clone());
        request.header(CONTENT_TYPE, "application/json").body(body).send().await
    }
}

impl ToolRefusal {
    fn new(kind: RefusalKind, cause: impl ToString) -> Self {
        let cause = cause.to_string();
        Self {
            kind,
            text: if cause.starts_with("Error:") { cause } else { format!("Error: {cause}") },
        }
    }

    fn protocol(cause: impl ToString) -> Self {
        Self::new(RefusalKind::Protocol, cause)
    }

    fn connection(cause: impl ToString) -> Self {
        Self::new(RefusalKind::Connection, cause)
    }
}

fn text_of(result: &Value) -> String {
    let blocks = result["content"].as_array().into_iter().flatten();
    blocks.filter_map(|block| block["text"].as_str()).collect::<Vec<_>>().join("\n")
}

//! Tools served over MCP, on real sockets and pipes.

use std::process::Stdio;
use std::sync::Arc;

use agent_tools::{CallInfo, MAX_REQUEST_BYTES, McpServer, NoArguments, Tool, ToolError, Toolbox};
use anyhow::Result;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::{Value, json};
use test_kit::{McpClient, RefusalKind, eventually};
use tokio::io::AsyncWriteExt;
use tokio::sync::watch;

#[derive(Clone)]
struct Caller {
    user: String,
    traceparent: Option<String>,
    /// Each waiting call is one receiver.
    gate: Arc<watch::Sender<bool>>,
}

#[derive(Deserialize, JsonSchema)]
struct Echo {
    text: String,
}

fn server() -> McpServer<Caller> {
    let echo = Tool::new("echo", "Repeats text.", async |caller: Caller, input: Echo| {
        Ok(json!({ "text": input.text, "user": caller.user, "trace": caller.traceparent }))
    });
    let wait = Tool::new("wait", "Waits for the gate.", async |caller: Caller, _: NoArguments| {
        caller.gate.subscribe().wait_for(|open| *open).await.map_err(ToolError::new)?;
        Ok(json!({ "waited": true }))
    });
    McpServer::new("sample", "1.2.3", Toolbox::new([echo.read_only(), wait]))
        .instructions("Be brief.")
}

/// A client that is known as `ann`, and the gate for which `wait` waits.
async fn serve() -> Result<(McpClient, Arc<watch::Sender<bool>>)> {
    let gate = Arc::new(watch::Sender::new(false));
    let shared = Arc::clone(&gate);
    let route = server().into_route(move |CallInfo { headers, traceparent }| {
        let gate = Arc::clone(&shared);
        async move {
            let user = headers.get("x-user").and_then(|user| user.to_str().ok());
            let user =
                user.filter(|user| !user.is_empty()).ok_or(ToolError::new("Say who you are."))?;
            Ok(Caller { user: user.to_owned(), traceparent, gate })
        }
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let client = McpClient::new(format!("http://{}/mcp", listener.local_addr()?));
    tokio::spawn(axum::serve(listener, axum::Router::new().route("/mcp", route)).into_future());
    Ok((client.header("X-User", "ann"), gate))
}

fn request(method: &str, params: Value) -> String {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params }).to_string()
}

fn hello(version: &str) -> Value {
    json!({ "protocolVersion": version, "capabilities": {}, "clientInfo": { "name": "t", "version": "0" } })
}

fn call_with_half_a_surrogate() -> String {
    request("tools/call", json!({ "name": "echo", "arguments": { "text": "😀 HALF" } }))
        .replace("HALF", r"\ud83d")
}

#[tokio::test]
async fn the_handshake_needs_no_session_and_no_particular_host() -> Result<()> {
    let client = serve().await?.0.header("Host", "forge.railway.internal");
    for version in ["2025-03-26", "2025-06-18", "2025-11-25"] {
        let client = client.header("MCP-Protocol-Version", version);
        let response = client.post(request("initialize", hello(version))).await?;
        assert!(!response.headers().contains_key("mcp-session-id"));
        let result = &response.json::<Value>().await?["result"];
        assert_eq!(result["protocolVersion"], version);
        assert_eq!(result["serverInfo"], json!({ "name": "sample", "version": "1.2.3" }));
        assert_eq!(result["instructions"], "Be brief.");
    }
    Ok(())
}

#[tokio::test]
async fn nobody_may_list_tools_but_call_none() -> Result<()> {
    let nobody = serve().await?.0.header("X-User", "");
    let tools = nobody.list_tools().await?;
    assert_eq!(tools[0]["inputSchema"]["required"], json!(["text"]));
    assert_eq!(tools[0]["annotations"]["readOnlyHint"], true);
    assert_eq!(tools[1]["annotations"]["readOnlyHint"], false);

    let refusal = nobody.call("echo", json!({ "text": "hi" })).await.unwrap_err();
    assert_eq!((refusal.kind, &*refusal.text), (RefusalKind::Tool, "Error: Say who you are."));
    Ok(())
}

#[tokio::test]
async fn a_result_is_both_text_and_structure() -> Result<()> {
    let (client, _) = serve().await?;
    let call =
        json!({ "name": "echo", "arguments": { "text": 7 }, "_meta": { "traceparent": "00-a" } });
    let result = client.header("traceparent", "00-b").request("tools/call", call).await?;
    let expected = json!({ "text": "7", "user": "ann", "trace": "00-a" });
    assert_eq!(result["structuredContent"], expected);
    assert_eq!(result["content"], json!([{ "type": "text", "text": expected.to_string() }]));
    Ok(())
}

#[tokio::test]
async fn bad_calls_are_told_what_to_send() -> Result<()> {
    let (client, _) = serve().await?;
    let missing = "Error: `text` is missing. Send text.";
    assert_eq!(client.call_text("echo", json!({})).await, missing);
    let unknown = "Error: There is no tool named `ecko`. Call one of: echo, wait.";
    assert_eq!(client.call_text("ecko", json!({})).await, unknown);
    Ok(())
}

#[tokio::test]
async fn half_a_surrogate_is_read_as_a_replacement_character() -> Result<()> {
    let reply: Value = serve().await?.0.post(call_with_half_a_surrogate()).await?.json().await?;
    assert_eq!(reply["result"]["structuredContent"]["text"], "😀 \u{FFFD}");
    Ok(())
}

#[tokio::test]
async fn only_a_request_past_the_limit_is_refused() -> Result<()> {
    let (client, _) = serve().await?;
    let text = "x".repeat(MAX_REQUEST_BYTES - 200);
    assert!(client.call("echo", json!({ "text": text })).await?["text"] == text);

    let response = client.post(" ".repeat(3 * MAX_REQUEST_BYTES)).await?;
    assert_eq!(response.status(), 413);
    assert!(response.text().await?.contains("larger than the limit of 4 MiB"));
    Ok(())
}

/// A call of `wait` from each kind of client, with what must arrive while it waits.
fn waiting_calls(client: &McpClient) -> [(McpClient, String, &'static str); 3] {
    let wait = |meta| request("tools/call", json!({ "name": "wait", "_meta": meta }));
    let newest = client.header("MCP-Protocol-Version", "2026-07-28");
    let newest_meta = json!({
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": { "name": "t", "version": "0" },
        "io.modelcontextprotocol/clientCapabilities": {},
    });
    [
        (client.clone(), wait(json!({})), ":\n\n"),
        (client.clone(), wait(json!({ "progressToken": 9 })), "notifications/progress"),
        (
            newest.header("Mcp-Method", "tools/call").header("Mcp-Name", "wait"),
            wait(newest_meta),
            ":\n\n",
        ),
    ]
}

#[tokio::test]
async fn a_waiting_call_shows_life_and_then_answers() -> Result<()> {
    let (client, gate) = serve().await?;
    let mut responses = Vec::new();
    for (client, call, sign_of_life) in waiting_calls(&client) {
        let mut response = client.post(call).await?;
        assert_eq!(response.headers()["content-type"], "text/event-stream");
        let mut seen = String::new();
        while !seen.contains(sign_of_life) {
            seen += str::from_utf8(&response.chunk().await?.unwrap())?;
        }
        responses.push(response);
    }
    gate.send_replace(true);
    for response in responses {
        let events = response.text().await?;
        let data = events.lines().rev().find_map(|line| line.strip_prefix("data: ")).unwrap();
        assert_eq!(
            serde_json::from_str::<Value>(data)?["result"]["structuredContent"]["waited"],
            true
        );
        assert!(events.ends_with("\n\n"));
    }
    Ok(())
}

#[tokio::test]
async fn a_call_is_dropped_when_its_client_leaves() -> Result<()> {
    let (client, gate) = serve().await?;
    let waiting = async |count| (gate.receiver_count() == count).then_some(());
    for (client, call, _) in waiting_calls(&client) {
        let (early, body) = (client.clone(), call.clone());
        let before_any_reply = tokio::spawn(async move { early.post(body).await?.text().await });
        eventually("the call waits", async || waiting(1).await).await;
        before_any_reply.abort();
        eventually("the call is dropped", async || waiting(0).await).await;

        let stream = client.post(call).await?;
        eventually("the streaming call waits", async || waiting(1).await).await;
        drop(stream);
        eventually("the streaming call is dropped", async || waiting(0).await).await;
    }
    Ok(())
}

/// Runs itself in a second process, which serves on its stdin and stdout.
#[tokio::test]
async fn stdio_answers_until_its_input_ends() -> Result<()> {
    const IS_SERVER: &str = "AGENT_TOOLS_IS_SERVER";
    if std::env::var_os(IS_SERVER).is_some() {
        let caller = Caller { user: "desktop".into(), traceparent: None, gate: Arc::default() };
        return Ok(server().serve_stdio(caller).await?);
    }
    let mut child = tokio::process::Command::new(std::env::current_exe()?)
        .args(["stdio_answers_until_its_input_ends", "--quiet"])
        .env(IS_SERVER, "1")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()?;
    let initialized = json!({ "jsonrpc": "2.0", "method": "notifications/initialized" });
    let (hello, call) = (request("initialize", hello("2025-11-25")), call_with_half_a_surrogate());
    let input = format!("{hello}\n{initialized}\n{call}\n");
    child.stdin.take().unwrap().write_all(input.as_bytes()).await?;

    let output = child.wait_with_output().await?;
    let text = String::from_utf8(output.stdout)?;
    let reply: Value = text.lines().rev().find_map(|line| serde_json::from_str(line).ok()).unwrap();
    let expected = json!({ "text": "😀 \u{FFFD}", "user": "desktop", "trace": null });
    assert_eq!(reply["result"]["structuredContent"], expected, "{text}");
    assert!(output.status.success());
    Ok(())
}

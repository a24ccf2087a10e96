use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use agent_tools::{CallInfo, McpServer, NoArguments, Tool, ToolError, Toolbox};
use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::middleware::{Next, from_fn};
use bot_engine::ModelSettings;
use bot_engine::tools::ToolSettings;
use serde_json::{Value, json};
use tempfile::TempDir;
use test_kit::eventually;

use super::commands::until_dead;
use super::{Workshop, serve};

/// A stdio server with the tools `env`, `hang` and `crash`.
const SCRIPT: &str = r#"
tool() { printf '{"name":"%s","inputSchema":{"type":"object"}}' "$1"; }
while read -r line; do
  id=${line#*\"id\":}; id=${id%%[,\}]*}
  case $line in
    *'"initialize"'*) result='{"protocolVersion":"2025-06-18","capabilities":{"tools":{}},"serverInfo":{"name":"s","version":"1"}}';;
    *tools/list*) result="{\"tools\":[$(tool env),$(tool hang),$(tool crash)]}";;
    *'"env"'*) result="{\"content\":[{\"type\":\"text\",\"text\":\"$GIVEN/$CARGO_MANIFEST_DIR\"}]}";;
    *'"hang"'*) sleep 900 & echo $! > "$PID_FILE"; wait;;
    *'"crash"'*) exit 1;;
    *) continue;;
  esac
  printf '{"jsonrpc":"2.0","id":%s,"result":%s}\n' "$id" "$result"
done"#;

async fn connected_to(servers: Value, seconds: u32) -> Workshop {
    let (mcp_servers, mcp_seconds) =
        (Some(servers.to_string().into()), seconds.try_into().unwrap());
    let settings = ToolSettings { mcp_servers, mcp_seconds, ..ToolSettings::default() };
    Workshop::with(settings, ModelSettings::default()).await
}

#[tokio::test]
async fn an_http_server_that_comes_up_late_lends_its_tools() {
    let tools = Toolbox::new([
        Tool::new("who.am.i", "", async |key: String, _: NoArguments| Ok(json!({ "key": key }))),
        Tool::new("fail", "", async |_, _: NoArguments| {
            Err::<Value, _>(ToolError::new("No luck."))
        }),
    ]);
    let identify = async |call: CallInfo| Ok(call.headers["x-key"].to_str().unwrap().to_owned());
    let is_up = Arc::new(AtomicBool::new(false));
    let switch = is_up.clone();
    let outage = from_fn(move |request: Request, next: Next| {
        let is_up = switch.load(Ordering::SeqCst);
        async move { if is_up { Ok(next.run(request).await) } else { Err(StatusCode::BAD_GATEWAY) } }
    });
    let route = McpServer::new("maps", "1", tools).into_route(identify);
    let (port, _server) = serve(Router::new().route("/mcp", route).layer(outage)).await;
    let maps = json!({ "url": format!("http://127.0.0.1:{port}/mcp?sesame"), "headers": { "X-Key": "k" } });

    let mut shop = connected_to(json!({ "mcpServers": { "maps": maps } }), 600).await;
    assert!(shop.tools.toolbox().get("maps__fail").is_none());
    is_up.store(true, Ordering::SeqCst);
    shop.tools.grown().await;
    assert_eq!(shop.call("maps__who_am_i", json!({})).await, r#"{"key":"k"}"#);
    shop.refuses("maps__fail", json!({}), "Error: No luck.").await;

    is_up.store(false, Ordering::SeqCst);
    assert!(!shop.refuses("maps__fail", json!({}), "`maps` failed").await.contains("sesame"));
    is_up.store(true, Ordering::SeqCst);
    shop.call("maps__who_am_i", json!({})).await;
}

#[tokio::test]
async fn a_stdio_server_gets_a_clean_environment_and_is_replaced_when_it_hangs_or_dies() {
    let folder = TempDir::new().unwrap();
    let pid_file = folder.path().join("pid");
    let env = json!({ "GIVEN": "yes", "PID_FILE": pid_file });
    let servers = json!({ "s": { "command": "sh", "args": ["-c", SCRIPT], "env": env } });
    let shop = connected_to(servers.clone(), 600).await;
    shop.refuses("s__crash", json!({}), "unknown").await;
    assert_eq!(shop.call("s__env", json!({})).await, "yes/");

    let hasty = connected_to(servers, 1).await;
    eventually("a call that got as far as its child", async || {
        hasty.refuses("s__hang", json!({}), "no answer within 1 s").await;
        pid_file.metadata().ok().filter(|file| file.len() > 0)
    })
    .await;
    until_dead(&pid_file).await;
}

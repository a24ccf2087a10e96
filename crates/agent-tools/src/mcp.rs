//! Serves a [`Toolbox`] over MCP, through rmcp.

mod http_transport;
mod stdio_transport;

use std::sync::Arc;

use axum::routing::MethodRouter;
use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use http::HeaderMap;
use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ProgressNotificationParam, ServerCapabilities,
    ServerConfig, ToolAnnotations,
};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::Value;

use crate::{Manifest, ToolError, Toolbox, output_text};

/// The largest request that is read.
pub const MAX_REQUEST_BYTES: usize = 4 * 1024 * 1024;

/// What a request says about its caller.
#[derive(Debug, Clone, Default)]
pub struct CallInfo {
    pub headers: HeaderMap,
    /// The W3C trace context from the call's `_meta`, or else from its header.
    pub traceparent: Option<String>,
}

/// A [`Toolbox`] under the name by which MCP clients know it.
#[derive(Debug)]
pub struct McpServer<C> {
    config: ServerConfig,
    tools: Toolbox<C>,
}

impl<C: Send + 'static> McpServer<C> {
    pub fn new(name: &str, version: &str, tools: Toolbox<C>) -> Self {
        let capabilities = ServerCapabilities::builder().enable_tools().build();
        let identity = Implementation::new(name, version);
        Self { config: ServerConfig::new(capabilities).with_server_info(identity), tools }
    }

    /// Text that clients add to the model's system prompt.
    pub fn instructions(mut self, instructions: impl Into<String>) -> Self {
        self.config.instructions = Some(instructions.into());
        self
    }

    /// A stateless Streamable HTTP endpoint, for `Router::route("/mcp", …)`.
    ///
    /// `identify` makes the context of each tool call, or refuses it; listing tools never runs it.
    /// The endpoint checks no key, `Host` or `Origin`: put it behind a guard.
    pub fn into_route<S, Identified>(
        self,
        identify: impl Fn(CallInfo) -> Identified + Send + Sync + 'static,
    ) -> MethodRouter<S>
    where
        S: Clone + Send + Sync + 'static,
        Identified: Future<Output = Result<C, ToolError>> + Send + 'static,
    {
        let identify = Box::new(move |call| identify(call).boxed());
        http_transport::route(Arc::new(Handler { server: self, identify }))
    }

    /// Serves one client on stdin and stdout until it leaves. Every call gets `context`.
    pub async fn serve_stdio(self, context: C) -> std::io::Result<()>
    where
        C: Clone + Sync,
    {
        let identify = Box::new(move |_| ready(Ok(context.clone())).boxed());
        stdio_transport::serve(Handler { server: self, identify }).await
    }
}

type Identify<C> = dyn Fn(CallInfo) -> BoxFuture<'static, Result<C, ToolError>> + Send + Sync;

struct Handler<C> {
    server: McpServer<C>,
    identify: Box<Identify<C>>,
}

impl<C: Send + 'static> ServerHandler for Handler<C> {
    fn get_info(&self) -> ServerConfig {
        self.server.config.clone()
    }

    async fn list_tools(
        &self,
        _page: Option<PaginatedRequestParams>,
        _request: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(self.server.tools.manifests().map(listing).collect()))
    }

    async fn call_tool(
        &self,
        call: CallToolRequestParams,
        mut request: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let tool = self.server.tools.find(&call.name);
        let tool = tool.map_err(|error| ErrorData::invalid_params(error.to_string(), None))?;
        let caller = call_info(&mut request);
        let answer = async {
            if let Some(token) = request.meta.get_progress_token() {
                // A client that has gone is noticed through the cancellation below.
                let _ =
                    request.peer.notify_progress(ProgressNotificationParam::new(token, 0.0)).await;
            }
            let context = (self.identify)(caller).await?;
            tool.call(context, call.arguments.unwrap_or_default().into()).await
        };
        let outcome = request.ct.run_until_cancelled(answer).await;
        Ok(result(outcome.unwrap_or_else(|| Err(ToolError::new("The call was cancelled.")))).into())
    }
}

fn call_info(request: &mut RequestContext<RoleServer>) -> CallInfo {
    let parts = request.extensions.remove::<http::request::Parts>();
    let headers = parts.map(|parts| parts.headers).unwrap_or_default();
    let from_header = || headers.get("traceparent")?.to_str().ok();
    let traceparent = request.meta.get_traceparent().or_else(from_header).map(str::to_owned);
    CallInfo { headers, traceparent }
}

fn listing(manifest: &Manifest) -> rmcp::model::Tool {
    let Manifest { name, description, input_schema, annotations } = manifest.clone();
    rmcp::model::Tool::new(name, description, input_schema).annotate(
        ToolAnnotations::new()
            .read_only(annotations.read_only)
            .destructive(annotations.destructive)
            .idempotent(annotations.idempotent)
            .open_world(annotations.open_world),
    )
}

/// LibreChat reads only the text, and programs prefer the structure, so a result has both.
fn result(outcome: Result<Value, ToolError>) -> CallToolResult {
    match outcome {
        Ok(output) => {
            let mut result =
                CallToolResult::success(vec![ContentBlock::text(output_text(&output))]);
            result.structured_content = Some(output).filter(Value::is_object);
            result
        }
        Err(error) => CallToolResult::error(vec![ContentBlock::text(error.to_string())]),
    }
}

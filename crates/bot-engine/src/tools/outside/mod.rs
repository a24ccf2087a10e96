//! The tools of outside MCP servers, named `server__tool`.

mod connection;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use agent_tools::{JsonObject, Tool, ToolError, Toolbox};
use futures::future::join_all;
use rmcp::ServiceError;
use rmcp::model::{CallToolRequestParams, CallToolResult, ContentBlock, ResourceContents};
use serde_json::Value;
use tokio::sync::Mutex;
use tokio::time::timeout;

use self::connection::Connection;
pub(super) use self::connection::ServerSettings;
use super::settings::is_name_character;
use crate::ToolContext;

const CONNECT_DEADLINE: Duration = Duration::from_secs(30);
/// A longer name makes a model provider refuse the whole request.
const MAX_NAME_CHARS: usize = 64;

/// Each server, with its tools once it has listed them.
pub(super) struct OutsideServers(Vec<(Arc<Server>, Option<Toolbox<ToolContext>>)>);

/// All jobs share one connection, which is made again when it breaks.
struct Server {
    name: String,
    settings: ServerSettings,
    deadline: Duration,
    connection: Mutex<Option<Arc<Connection>>>,
}

impl OutsideServers {
    pub(super) fn new(servers: BTreeMap<String, ServerSettings>, deadline: Duration) -> Self {
        let server =
            |(name, settings)| Server { name, settings, deadline, connection: Mutex::default() };
        Self(servers.into_iter().map(|entry| (Arc::new(server(entry)), None)).collect())
    }

    pub(super) fn toolbox(&self) -> Toolbox<ToolContext> {
        self.0.iter().flat_map(|(_, tools)| tools).flat_map(Toolbox::iter).cloned().collect()
    }

    pub(super) fn have_all_listed(&self) -> bool {
        self.0.iter().all(|(_, tools)| tools.is_some())
    }

    /// Asks the servers that have not listed their tools yet, and tells whether any now has.
    pub(super) async fn list_missing(&mut self) -> bool {
        let missing = self.0.iter_mut().filter(|(_, tools)| tools.is_none());
        let asking = missing.map(|(server, tools)| async move {
            *tools = server
                .tools()
                .await
                .inspect_err(|error| tracing::warn!("{}", error.message()))
                .ok();
            tools.is_some()
        });
        join_all(asking).await.contains(&true)
    }
}

impl Server {
    async fn tools(self: &Arc<Self>) -> Result<Toolbox<ToolContext>, ToolError> {
        let connection = self.connection().await?;
        let listed = self.ask(&connection, CONNECT_DEADLINE, connection.peer().list_all_tools());
        Ok(listed.await?.into_iter().map(|tool| self.adopt(tool)).collect())
    }

    fn adopt(self: &Arc<Self>, tool: rmcp::model::Tool) -> Tool<ToolContext> {
        let name = format!("{}__{}", self.name, tool.name).replace(|c| !is_name_character(c), "_");
        let schema = Value::Object(Arc::unwrap_or_clone(tool.input_schema));
        let server = self.clone();
        let call = move |_, arguments| server.clone().call(tool.name.to_string(), arguments);
        let description = tool.description.unwrap_or_default();
        Tool::from_schema(format!("{name:.MAX_NAME_CHARS$}"), description, &schema, call)
            .open_world()
    }

    async fn call(
        self: Arc<Self>,
        tool: String,
        arguments: JsonObject,
    ) -> Result<Value, ToolError> {
        let connection = self.connection().await?;
        let call =
            connection.peer().call_tool(CallToolRequestParams::new(tool).with_arguments(arguments));
        let result = self.ask(&connection, self.deadline, call).await?;
        if result.is_error == Some(true) {
            return Err(ToolError::new(text_of(&result)));
        }
        let text = text_of(&result);
        Ok(result.structured_content.filter(|_| text.is_empty()).unwrap_or_else(|| text.into()))
    }

    async fn connection(&self) -> Result<Arc<Connection>, ToolError> {
        let connecting = async {
            let mut current = self.connection.lock().await;
            if let Some(open) = current.as_ref().filter(|connection| connection.is_open()) {
                return Ok(open.clone());
            }
            let connection =
                self.settings.connect().await.map_err(|it| self.settings.redact(it))?;
            Ok(current.insert(Arc::new(connection)).clone())
        };
        let connected = timeout(CONNECT_DEADLINE, connecting).await;
        connected.unwrap_or_else(|_| Err("it did not answer".to_owned())).map_err(|why| {
            ToolError::new(format!("MCP server `{}` cannot be reached: {why:.500}", self.name))
        })
    }

    /// A request is never sent twice: it may have taken effect.
    async fn ask<T>(
        &self,
        connection: &Arc<Connection>,
        deadline: Duration,
        request: impl Future<Output = Result<T, ServiceError>>,
    ) -> Result<T, ToolError> {
        let name = &self.name;
        let why = match timeout(deadline, request).await {
            Ok(Ok(answer)) => return Ok(answer),
            Ok(Err(ServiceError::McpError(error))) => {
                return Err(ToolError::new(format!(
                    "MCP server `{name}` refused: {}",
                    error.message
                )));
            }
            Ok(Err(error)) => self.settings.redact(error),
            Err(_) => format!("no answer within {} s", deadline.as_secs()),
        };
        connection.kill();
        self.connection.lock().await.take_if(|current| Arc::ptr_eq(current, connection));
        Err(ToolError::new(format!(
            "MCP server `{name}` failed ({why:.500}). Whether the call took effect is unknown."
        )))
    }
}

fn text_of(result: &CallToolResult) -> String {
    const NOT_TEXT: &str = "[content that is not text was left out]";
    let texts = result.content.iter().map(|block| match block {
        ContentBlock::Text(block) => &block.text,
        ContentBlock::ResourceLink(link) => &link.uri,
        ContentBlock::Resource(block) => match &block.resource {
            ResourceContents::TextResourceContents { text, .. } => text,
            _ => NOT_TEXT,
        },
        _ => NOT_TEXT,
    });
    texts.collect::<Vec<_>>().join("\n")
}

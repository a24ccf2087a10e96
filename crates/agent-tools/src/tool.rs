//! One tool: what a model is told about it, and the code that runs it.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::{BoxFuture, ready};
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::arguments::conform;
use crate::{ArgumentError, JsonObject, decode, flatten_schema, schema_of};

type Run<C> = dyn Fn(C, Value) -> BoxFuture<'static, Result<Value, ToolError>> + Send + Sync;

/// A function that a model can call, given a context `C`.
///
/// A call is dropped when its client goes away, so it must be cancel-safe: work that has to
/// outlive it belongs in a task of its own.
pub struct Tool<C> {
    manifest: Arc<Manifest>,
    run: Arc<Run<C>>,
}

/// What a model is told about a tool, in MCP's shape.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub name: String,
    pub description: String,
    pub input_schema: Arc<JsonObject>,
    pub annotations: Annotations,
}

/// What a call may do. Each is false until the tool says otherwise.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, JsonSchema)]
pub struct Annotations {
    #[serde(rename = "readOnlyHint")]
    pub read_only: bool,
    #[serde(rename = "destructiveHint")]
    pub destructive: bool,
    #[serde(rename = "idempotentHint")]
    pub idempotent: bool,
    #[serde(rename = "openWorldHint")]
    pub open_world: bool,
}

/// The input of a tool that takes none.
#[derive(Debug, Clone, Copy, Default, Deserialize, JsonSchema)]
pub struct NoArguments {}

/// A refused or failed call, in words for the model: what was wrong, and what to try.
///
/// It displays with the prefix `Error:`, because LibreChat drops MCP's `isError` and that prefix
/// is then the only sign of a failure.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("Error: {message}")]
pub struct ToolError {
    message: String,
}

impl ToolError {
    pub fn new(message: impl fmt::Display) -> Self {
        let message = message.to_string();
        match message.strip_prefix("Error:") {
            Some(rest) => Self { message: rest.trim_start().to_owned() },
            None => Self { message },
        }
    }

    /// The text without its prefix.
    pub fn message(&self) -> &str {
        &self.message
    }
}

impl From<ArgumentError> for ToolError {
    fn from(error: ArgumentError) -> Self {
        Self::new(error)
    }
}

/// A tool's output as the model reads it: a string as it is, anything else as compact JSON.
pub fn output_text(output: &Value) -> String {
    output.as_str().map_or_else(|| output.to_string(), str::to_owned)
}

impl<C: 'static> Tool<C> {
    /// A tool whose `Input` type is both its schema and its validation (see [`decode`]).
    /// Doc comments on the fields describe them to the model. `Output` is one JSON object.
    pub fn new<Input, Output, Call>(
        name: impl Into<String>,
        description: impl Into<String>,
        run: impl Fn(C, Input) -> Call + Send + Sync + 'static,
    ) -> Self
    where
        Input: DeserializeOwned + JsonSchema + 'static,
        Output: Serialize + 'static,
        Call: Future<Output = Result<Output, ToolError>> + Send + 'static,
    {
        let run = move |context, arguments| match decode(arguments) {
            Ok(input) => run(context, input)
                .map(|output| serde_json::to_value(output?).map_err(ToolError::new))
                .boxed(),
            Err(error) => ready(Err(error.into())).boxed(),
        };
        Self::assemble(name.into(), description.into(), schema_of::<Input>(), Arc::new(run))
    }

    /// A tool with a ready schema, such as one of an outside MCP server. The schema is flattened,
    /// and the arguments are made to conform to it before `run` gets them.
    pub fn from_schema<Call>(
        name: impl Into<String>,
        description: impl Into<String>,
        input_schema: &Value,
        run: impl Fn(C, JsonObject) -> Call + Send + Sync + 'static,
    ) -> Self
    where
        Call: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let mut schema = flatten_schema(input_schema);
        schema.insert("type".into(), "object".into());
        schema.entry("properties").or_insert_with(|| JsonObject::new().into());
        let schema = Arc::new(schema);
        let advertised = Arc::clone(&schema);
        let run = move |context, mut arguments| match conform(&schema, &mut arguments) {
            Ok(()) => {
                let fields = arguments.as_object_mut().map(std::mem::take);
                run(context, fields.unwrap_or_default()).boxed()
            }
            Err(error) => ready(Err(error.into())).boxed(),
        };
        Self::assemble(name.into(), description.into(), advertised, Arc::new(run))
    }

    fn assemble(
        name: String,
        description: String,
        input_schema: Arc<JsonObject>,
        run: Arc<Run<C>>,
    ) -> Self {
        let annotations = Annotations::default();
        Self { manifest: Arc::new(Manifest { name, description, input_schema, annotations }), run }
    }

    /// Marks a tool that changes nothing, and so is idempotent too.
    pub fn read_only(self) -> Self {
        self.idempotent().edit(|manifest| manifest.annotations.read_only = true)
    }

    /// Marks a tool that can stop, overwrite or delete something.
    pub fn destructive(self) -> Self {
        self.edit(|manifest| manifest.annotations.destructive = true)
    }

    /// Marks a tool whose call has no further effect when it is repeated.
    pub fn idempotent(self) -> Self {
        self.edit(|manifest| manifest.annotations.idempotent = true)
    }

    /// Marks a tool that reaches outside Forge.
    pub fn open_world(self) -> Self {
        self.edit(|manifest| manifest.annotations.open_world = true)
    }

    pub(crate) fn edit(mut self, edit: impl FnOnce(&mut Manifest)) -> Self {
        edit(Arc::make_mut(&mut self.manifest));
        self
    }

    /// The same tool behind `around`, which is given it, a context `B` and the arguments.
    pub fn wrap<B, Call>(
        self,
        around: impl Fn(Self, B, Value) -> Call + Send + Sync + 'static,
    ) -> Tool<B>
    where
        Call: Future<Output = Result<Value, ToolError>> + Send + 'static,
    {
        let manifest = Arc::clone(&self.manifest);
        let run = move |context, arguments| around(self.clone(), context, arguments).boxed();
        Tool { manifest, run: Arc::new(run) }
    }

    pub fn name(&self) -> &str {
        &self.manifest.name
    }

    pub fn manifest(&self) -> &Manifest {
        &self.manifest
    }

    /// Runs the tool. A panic in it costs this call only.
    pub async fn call(&self, context: C, arguments: Value) -> Result<Value, ToolError> {
        let call = async { (self.run)(context, arguments).await };
        AssertUnwindSafe(call).catch_unwind().await.unwrap_or_else(|_| {
            Err(ToolError::new(format_args!(
                "`{}` failed on a fault of its own, and may have done part of its work. \
                 The service's log has the cause.",
                self.name()
            )))
        })
    }
}

impl<C> Clone for Tool<C> {
    fn clone(&self) -> Self {
        Self { manifest: Arc::clone(&self.manifest), run: Arc::clone(&self.run) }
    }
}

impl<C> fmt::Debug for Tool<C> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_tuple("Tool").field(&self.manifest.name).finish()
    }
}

//! Registers routes, and writes the OpenAPI document from their handlers' signatures, so that the
//! two cannot differ.
//!
//! ```ignore
//! api.post("/jobs/{id}/abort", "abortJob", "Abort a job and all below it", abort);
//!
//! async fn abort(caller: Caller, id: Path<String>, body: Body<Abort>) -> Result<Json<JobView>>
//! ```

use agent_tools::{JsonObject, MAX_REQUEST_BYTES, schema_of};
use axum::body::Bytes;
use axum::extract::{DefaultBodyLimit, State};
use axum::handler::Handler;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Method, StatusCode};
use axum::response::NoContent;
use axum::{Json, Router, routing};
use schemars::generate::SchemaSettings;
use schemars::{JsonSchema, SchemaGenerator};
use serde_json::{Value, json};
use supervisor::Caller;

use super::{Body, Path, Problem, Query, problem};
use crate::App;

/// The routes that need the key, with their document.
pub(crate) struct Api {
    router: Router<App>,
    paths: Value,
    schemas: SchemaGenerator,
}

/// One route's entry in the document.
pub(crate) struct Operation<'a> {
    entry: Value,
    parameters: Vec<Value>,
    schemas: &'a mut SchemaGenerator,
}

/// An argument or the result of a handler, which adds what it knows to the route's entry.
pub(crate) trait Describe {
    fn describe(_operation: &mut Operation<'_>) {}
}

/// A handler whose arguments and result can all [`Describe`] themselves.
pub(crate) trait DescribedHandler<Arguments> {
    fn describe(operation: &mut Operation<'_>);
}

macro_rules! methods {
    ($($method:ident)*) => {$(
        /// `id` names the operation in generated clients.
        pub(crate) fn $method<H, T: 'static, A>(&mut self, path: &str, id: &str, summary: &str, handler: H)
        where
            H: Handler<T, App> + DescribedHandler<A>,
        {
            self.document(stringify!($method), path, id, summary, H::describe);
            self.router = std::mem::take(&mut self.router).route(path, routing::$method(handler));
        }
    )*};
}

impl Api {
    methods!(get post patch delete);

    fn document(
        &mut self,
        method: &str,
        path: &str,
        id: &str,
        summary: &str,
        describe: fn(&mut Operation<'_>),
    ) {
        let entry = json!({ "operationId": id, "summary": summary });
        let mut operation = Operation { entry, parameters: Vec::new(), schemas: &mut self.schemas };
        for name in path.split('/').filter_map(|part| part.strip_prefix('{')?.strip_suffix('}')) {
            operation.parameter("path", name, true, json!({ "type": "string", "minLength": 1 }));
        }
        describe(&mut operation);
        operation.respond::<Problem>("4XX", problem::MEDIA_TYPE, "Refused");
        operation.respond::<Problem>("5XX", problem::MEDIA_TYPE, "It may work later");
        operation.entry["parameters"] = operation.parameters.into();
        self.paths[path][method] = operation.entry;
    }

    /// The routes, and `/openapi.json`, which holds no secret and needs no key.
    pub(crate) fn finish(mut self) -> (Router<App>, Router) {
        let document = json!({
            "openapi": "3.1.0",
            "info": { "title": "Forge orchestrator", "version": env!("CARGO_PKG_VERSION") },
            "security": [{ "apiKey": [] }],
            "paths": self.paths,
            "components": {
                "securitySchemes": { "apiKey": { "type": "http", "scheme": "bearer" } },
                "schemas": self.schemas.take_definitions(true),
            },
        });
        let document = ([(CONTENT_TYPE, "application/json")], Bytes::from(document.to_string()));
        let routes = self
            .router
            .fallback(async || {
                Problem::new(StatusCode::NOT_FOUND, "There is no such route. See /openapi.json.")
            })
            .method_not_allowed_fallback(async |method: Method| {
                let detail = format!("This route does not take {method}. See /openapi.json.");
                Problem::new(StatusCode::METHOD_NOT_ALLOWED, detail)
            })
            .layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES));
        (routes, Router::new().route("/openapi.json", routing::get(document)))
    }
}

impl Default for Api {
    fn default() -> Self {
        let mut settings = SchemaSettings::draft2020_12().for_serialize();
        settings.definitions_path = "/components/schemas".into();
        Self { router: Router::new(), paths: json!({}), schemas: settings.into_generator() }
    }
}

impl Operation<'_> {
    /// An optional header that holds text.
    pub(crate) fn header(&mut self, name: &str, description: &str) {
        let schema = json!({ "type": "string", "description": description });
        self.parameter("header", name, false, schema);
    }

    pub(crate) fn respond<T: JsonSchema>(
        &mut self,
        status: &str,
        media_type: &str,
        description: &str,
    ) {
        let content = json!({ media_type: { "schema": self.schemas.subschema_for::<T>() } });
        self.entry["responses"][status] = json!({ "description": description, "content": content });
    }

    fn parameter(&mut self, place: &str, name: &str, required: bool, mut schema: Value) {
        let description = schema.as_object_mut().and_then(|own| own.shift_remove("description"));
        let mut parameter =
            json!({ "name": name, "in": place, "required": required, "schema": schema });
        if let Some(description) = description {
            parameter["description"] = description;
        }
        self.parameters.push(parameter);
    }
}

impl Describe for State<App> {}
impl Describe for Caller {}
impl<T> Describe for Path<T> {}

impl<T: JsonSchema + 'static> Describe for Query<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = schema_of::<T>();
        let fields = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
        for (name, field) in fields {
            let is_required = required(&schema).iter().any(|required| required == name);
            operation.parameter("query", name, is_required, field.clone());
        }
    }
}

impl<T: JsonSchema + 'static> Describe for Body<T> {
    fn describe(operation: &mut Operation<'_>) {
        let schema = schema_of::<T>();
        operation.entry["requestBody"] = json!({
            "required": !required(&schema).is_empty(),
            "content": { "application/json": { "schema": schema } },
        });
    }
}

fn required(schema: &JsonObject) -> &[Value] {
    schema.get("required").and_then(Value::as_array).map_or(&[], Vec::as_slice)
}

impl<T: Describe> Describe for Result<T, Problem> {
    fn describe(operation: &mut Operation<'_>) {
        T::describe(operation);
    }
}

impl<T: JsonSchema> Describe for Json<T> {
    fn describe(operation: &mut Operation<'_>) {
        operation.respond::<T>("200", "application/json", "OK");
    }
}

impl Describe for NoContent {
    fn describe(operation: &mut Operation<'_>) {
        operation.entry["responses"]["204"] = json!({ "description": "Done" });
    }
}

macro_rules! described_handler {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<H, Call, $first: Describe, $($rest: Describe),*> DescribedHandler<($first, $($rest),*)> for H
        where
            H: FnOnce($first, $($rest),*) -> Call,
            Call: Future<Output: Describe>,
        {
            fn describe(operation: &mut Operation<'_>) {
                $first::describe(operation);
                $($rest::describe(operation);)*
                Call::Output::describe(operation);
            }
        }

        described_handler!($($rest)*);
    };
}

described_handler!(A B C D E F);

//! Reads requests as leniently as tool calls are read, and refuses them with a [`Problem`].

use std::time::Duration;

use agent_tools::{JsonObject, MAX_REQUEST_BYTES, decode, parse_json, schema_of};
use axum::body::Bytes;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::StatusCode;
use axum::http::request::Parts;
use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};
use supervisor::{Caller, Unnamed};
use tokio::time::timeout;

use super::{Problem, Result};
use crate::App;

/// Railway's edge cuts a request that has been silent for five minutes.
const MAX_WAIT: Duration = Duration::from_secs(240);
const BODY_DEADLINE: Duration = Duration::from_secs(60);
const BYTE_ORDER_MARK: &[u8] = "\u{FEFF}".as_bytes();

/// A JSON body, whatever its `Content-Type`. No body at all reads as `{}`.
pub(crate) struct Body<T>(pub T);

/// The query string. An empty parameter is absent, except that a bare flag is true.
pub(crate) struct Query<T>(pub T);

/// The parameters in the path.
pub(crate) struct Path<T>(pub T);

impl FromRequestParts<App> for Caller {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        let caller = app.supervisor.identify(&parts.headers, Unnamed::Operator).await?;
        let max_wait = Self::stated_wait(&parts.headers).unwrap_or(MAX_WAIT).min(MAX_WAIT);
        Ok(Self { max_wait, ..caller })
    }
}

impl<T: DeserializeOwned + JsonSchema + 'static> FromRequest<App> for Body<T> {
    type Rejection = Problem;

    async fn from_request(request: Request, app: &App) -> Result<Self> {
        let bytes =
            timeout(BODY_DEADLINE, Bytes::from_request(request, app)).await.map_err(|_| {
                Problem::new(
                    StatusCode::REQUEST_TIMEOUT,
                    "The body did not arrive within a minute.",
                )
            })?;
        let bytes = bytes.map_err(|rejection| match rejection.status() {
            status @ StatusCode::PAYLOAD_TOO_LARGE => Problem::new(
                status,
                format!("The body is over {MAX_REQUEST_BYTES} bytes. Send a smaller one."),
            ),
            status => Problem::new(status, rejection.body_text()),
        })?;
        let value = match bytes.strip_prefix(BYTE_ORDER_MARK).unwrap_or(&bytes).trim_ascii_end() {
            [] => json!({}),
            text => parse_json(text).map_err(|error| {
                Problem::invalid("", format!("The body is not JSON in UTF-8: {error}."))
            })?,
        };
        Ok(Self(decode(value)?))
    }
}

impl<T: DeserializeOwned + JsonSchema + 'static> FromRequestParts<App> for Query<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &App) -> Result<Self> {
        let schema = schema_of::<T>();
        let is_flag = |name: &str| {
            schema.get("properties").is_some_and(|fields| fields[name]["type"] == "boolean")
        };
        let mut fields = JsonObject::new();
        let query = parts.uri.query().unwrap_or_default();
        for (name, text) in url::form_urlencoded::parse(query.as_bytes()) {
            let value = match text.trim() {
                "" if is_flag(&name) => true.into(),
                "" => continue,
                text => Value::from(text),
            };
            match fields.get_mut(&*name) {
                None => drop(fields.insert(name.into(), value)),
                Some(Value::Array(earlier)) => earlier.push(value),
                Some(first) => *first = json!([first, value]),
            }
        }
        Ok(Self(decode(fields.into())?))
    }
}

impl<T: DeserializeOwned + Send> FromRequestParts<App> for Path<T> {
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, app: &App) -> Result<Self> {
        match axum::extract::Path::from_request_parts(parts, app).await {
            Ok(axum::extract::Path(parameters)) => Ok(Self(parameters)),
            Err(rejection) => Err(Problem::new(rejection.status(), rejection.body_text())),
        }
    }
}

//! A registry of typed tools, called in process or served over MCP.
//!
//! A [`Tool`]'s input type is both its schema and its validation. Tools are grouped in a
//! [`Toolbox`], which an [`McpServer`] serves over HTTP or stdio. `C` is whatever a call needs to
//! know beyond its arguments, such as who is calling.
//!
//! [`decode`] and [`parse_json`] read input as models and people really write it, and serve HTTP
//! bodies and frontmatter as well as tool calls.

mod arguments;
mod json;
mod mcp;
mod schema;
mod tool;
mod toolbox;

pub use arguments::{ArgumentError, camel_case, decode};
pub use json::{JsonObject, parse_json};
pub use mcp::{CallInfo, MAX_REQUEST_BYTES, McpServer};
pub use schema::{flatten_schema, schema_of};
pub use tool::{Annotations, Manifest, NoArguments, Tool, ToolError, output_text};
pub use toolbox::Toolbox;

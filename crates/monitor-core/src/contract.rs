//! The checks behind `completed`: required tools and the result schema.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::clip;

const MAX_REPORTED_MISSES: usize = 5;
const MAX_MISS_BYTES: usize = 400;

/// Whether a call of `called` is a call of `required`. Either may lack LibreChat's server suffix.
pub(crate) fn is_same_tool(required: &str, called: &str) -> bool {
    required == called || required == without_server(called) || without_server(required) == called
}

pub(crate) fn without_server(tool: &str) -> &str {
    tool.rsplit_once("_mcp_").map_or(tool, |(name, _server)| name)
}

/// A JSON Schema that an answer must satisfy. A `$ref` can reach only into the schema itself:
/// the validator is built without the means to fetch anything.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct ResultSchema(Value);

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidSchema(String);

impl ResultSchema {
    pub fn new(schema: Value) -> Result<Self, InvalidSchema> {
        match jsonschema::validator_for(&schema) {
            Ok(_) => Ok(Self(schema)),
            Err(error) => Err(InvalidSchema(clip(&error.to_string(), MAX_MISS_BYTES).into())),
        }
    }

    pub fn as_json(&self) -> &Value {
        &self.0
    }

    /// The value in `answer`, or what is wrong with it.
    pub(crate) fn check(&self, answer: &str) -> Result<Value, String> {
        let value = serde_json::from_str(answer)
            .or_else(|error| fenced(answer).map_or(Err(error), serde_json::from_str))
            .map_err(|error| format!("it is not JSON: {error}"))?;
        let validator = jsonschema::validator_for(&self.0).map_err(|error| error.to_string())?;
        let misses: Vec<_> = validator
            .iter_errors(&value)
            .take(MAX_REPORTED_MISSES)
            .map(|miss| format!("at ${}: {miss}", miss.instance_path()))
            .map(|miss| clip(&miss, MAX_MISS_BYTES).into_owned())
            .collect();
        if misses.is_empty() { Ok(value) } else { Err(misses.join("; ")) }
    }
}

/// What lies between the first code fence and the last, without the language tag.
fn fenced(answer: &str) -> Option<&str> {
    let (_, rest) = answer.split_once("```")?;
    let (block, _) = rest.rsplit_once("```")?;
    let block = block.trim_matches('`');
    Some(block.strip_prefix("json").or_else(|| block.strip_prefix("JSON")).unwrap_or(block))
}

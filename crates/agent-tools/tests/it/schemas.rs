//! Schemas in the dialect that every provider accepts.

use agent_tools::{NoArguments, flatten_schema, schema_of};
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};

/// How to wait.
#[derive(Serialize, JsonSchema)]
#[expect(dead_code, reason = "only its schema is read")]
enum Mode {
    /// Waits.
    Monitor,
    /// Leaves.
    Disconnect,
}

/// A doc comment for programmers.
#[derive(Serialize, JsonSchema)]
struct Input {
    /// The field's own words.
    mode: Option<Mode>,
    title: Option<String>,
    count: u32,
    anything: Value,
    children: Vec<Input>,
}

#[test]
fn a_derived_schema_is_flat() {
    let expected = json!({
        "type": "object",
        "properties": {
            "mode": {
                "description": "The field's own words.",
                "type": "string",
                "enum": ["Monitor", "Disconnect"],
            },
            "title": { "type": "string" },
            "count": { "type": "integer", "minimum": 0 },
            "anything": {},
            "children": { "type": "array", "items": {} },
        },
        "required": ["count", "anything", "children"],
    });
    assert_eq!(json!(schema_of::<Input>()), expected);
    assert_eq!(json!(schema_of::<NoArguments>()), json!({ "type": "object", "properties": {} }));
}

#[test]
fn an_outside_schema_is_flat() {
    let schema = json!({
        "allOf": [{ "$ref": "#/definitions/Base" }],
        "properties": { "id": { "type": ["string", "integer", "null"] }, "never": false },
        "additionalProperties": false,
        "definitions": {
            "Base": { "type": "object", "properties": { "kind": { "const": "page" } } },
        },
    });
    let expected = json!({
        "type": "object",
        "properties": {
            "id": { "anyOf": [{ "type": "string" }, { "type": "integer" }] },
            "kind": { "enum": ["page"] },
        },
    });
    assert_eq!(json!(flatten_schema(&schema)), expected);
}

#[test]
fn references_that_multiply_stay_small() {
    let mut schema = json!({ "$ref": "#/$defs/0" });
    for level in 0..60 {
        let next = json!({ "$ref": format!("#/$defs/{}", level + 1) });
        schema["$defs"][level.to_string()] =
            json!({ "properties": { "a": next, "b": next, "c": next } });
    }
    assert!(json!(flatten_schema(&schema)).to_string().len() < 100_000);
}

//! Input schemas in the flat dialect that every model provider accepts.
//!
//! One schema that a provider dislikes fails the whole request, so references, null branches,
//! type arrays, odd formats and boolean schemas are all rewritten.

use std::any::TypeId;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock};

use parking_lot::RwLock;
use schemars::JsonSchema;
use serde_json::{Value, json};

use crate::JsonObject;

/// References that nest can expand exponentially; those past this count accept any value.
const MAX_REFERENCES: usize = 1_000;
const MAX_REFERENCE_DEPTH: usize = 16;

/// The keyword that gives a field a second name.
pub(crate) const ALIAS: &str = "x-alias";

/// What a schema is for.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Purpose {
    Showing,
    /// It keeps each [`ALIAS`], which no provider knows.
    Decoding,
}

/// The flat schema of `T`, computed once for each type.
pub fn schema_of<T: JsonSchema + 'static>() -> Arc<JsonObject> {
    schema_for::<T>(Purpose::Showing)
}

pub(crate) fn schema_for<T: JsonSchema + 'static>(purpose: Purpose) -> Arc<JsonObject> {
    type Schemas = HashMap<(TypeId, Purpose), Arc<JsonObject>>;
    static SCHEMAS: LazyLock<RwLock<Schemas>> = LazyLock::new(RwLock::default);

    let key = (TypeId::of::<T>(), purpose);
    if let Some(schema) = SCHEMAS.read().get(&key) {
        return Arc::clone(schema);
    }
    let schema = Arc::new(flatten_for(purpose, schemars::schema_for!(T).as_value()));
    SCHEMAS.write().insert(key, Arc::clone(&schema));
    schema
}

/// Rewrites any JSON schema in the flat dialect. A recursive reference accepts any value.
pub fn flatten_schema(root: &Value) -> JsonObject {
    flatten_for(Purpose::Showing, root)
}

fn flatten_for(purpose: Purpose, root: &Value) -> JsonObject {
    let mut schema = Flattener { root, purpose, open: vec!["#"], references: 0 }.flatten(root);
    // The tool has a description of its own; this one is the input type's doc comment.
    schema.shift_remove("description");
    if schema.get("type").is_some_and(|kind| kind == "object") {
        schema.entry("properties").or_insert_with(|| json!({}));
    }
    schema
}

struct Flattener<'a> {
    root: &'a Value,
    purpose: Purpose,
    /// The references being inlined, outermost first.
    open: Vec<&'a str>,
    references: usize,
}

impl<'a> Flattener<'a> {
    fn flatten(&mut self, schema: &'a Value) -> JsonObject {
        let mut flat = JsonObject::new();
        let mut inherited = Vec::new();
        for (keyword, value) in schema.as_object().into_iter().flatten() {
            let value = match (keyword.as_str(), value) {
                ("$ref", Value::String(reference)) => {
                    inherited.push(self.inline(reference));
                    continue;
                }
                ("allOf", Value::Array(parts)) => {
                    inherited.extend(self.flatten_each(parts));
                    continue;
                }
                ("anyOf" | "oneOf", Value::Array(branches)) => {
                    inherited.push(choice(self.flatten_each(branches)));
                    continue;
                }
                ("type", Value::Array(kinds)) => {
                    let branches = kinds.iter().map(|kind| single("type", kind.clone()));
                    absorb(&mut flat, choice(branches.collect()));
                    continue;
                }
                ("const", _) => {
                    flat.insert("enum".into(), json!([value]));
                    continue;
                }
                ("$schema" | "$id" | "$comment" | "$defs" | "definitions" | "title", _)
                | ("default", Value::Null)
                | ("additionalProperties" | "unevaluatedProperties", Value::Bool(_)) => continue,
                (ALIAS, _) if self.purpose == Purpose::Showing => continue,
                ("format", format) if format != "date-time" => continue,
                ("enum", Value::Array(values)) => {
                    values.iter().filter(|value| !value.is_null()).cloned().collect()
                }
                ("properties" | "patternProperties", Value::Object(properties)) => properties
                    .iter()
                    .filter(|(_, property)| **property != false)
                    .map(|(name, property)| (name.clone(), self.flatten(property)))
                    .collect(),
                ("items" | "prefixItems", Value::Array(items)) => self.flatten_each(items).into(),
                ("items" | "additionalProperties" | "propertyNames" | "contains" | "not", _) => {
                    self.flatten(value).into()
                }
                _ => value.clone(),
            };
            flat.insert(keyword.clone(), value);
        }
        for part in inherited {
            absorb(&mut flat, part);
        }
        flat
    }

    fn flatten_each(&mut self, schemas: &'a [Value]) -> Vec<JsonObject> {
        schemas.iter().map(|schema| self.flatten(schema)).collect()
    }

    fn inline(&mut self, reference: &'a str) -> JsonObject {
        self.references += 1;
        let affordable =
            self.references <= MAX_REFERENCES && self.open.len() <= MAX_REFERENCE_DEPTH;
        let target = reference.strip_prefix('#').and_then(|pointer| self.root.pointer(pointer));
        let Some(target) = target.filter(|_| affordable && !self.open.contains(&reference)) else {
            return JsonObject::new();
        };
        self.open.push(reference);
        let flat = self.flatten(target);
        self.open.pop();
        flat
    }
}

/// The simplest schema that admits each of `branches`, null aside.
fn choice(mut branches: Vec<JsonObject>) -> JsonObject {
    branches.retain(|branch| {
        branch.get("type").is_none_or(|kind| kind != "null")
            && branch.get("enum").is_none_or(|values| *values != json!([]))
    });
    if branches.len() <= 1 {
        return branches.pop().unwrap_or_default();
    }
    string_enum(&branches).unwrap_or_else(|| single("anyOf", branches.into()))
}

/// Joins the branches that schemars makes of an enum whose variants have doc comments.
fn string_enum(branches: &[JsonObject]) -> Option<JsonObject> {
    let mut names = Vec::new();
    let mut meanings = Vec::new();
    for branch in branches {
        for name in branch.get("enum")?.as_array()? {
            let name = name.as_str()?;
            names.push(name);
            if let Some(Value::String(meaning)) = branch.get("description") {
                meanings.push(format!("`{name}`: {meaning}"));
            }
        }
    }
    let mut schema = single("type", "string".into());
    schema.insert("enum".into(), names.into());
    if !meanings.is_empty() {
        schema.insert("description".into(), meanings.join("\n").into());
    }
    Some(schema)
}

/// Adds `part` to `schema`. The schema's own keywords win, so a field's doc comment replaces
/// its type's.
fn absorb(schema: &mut JsonObject, part: JsonObject) {
    for (keyword, value) in part {
        match (keyword.as_str(), schema.get_mut(&keyword), value) {
            ("properties", Some(Value::Object(own)), Value::Object(more)) => own.extend(more),
            ("required", Some(Value::Array(own)), Value::Array(more)) => own.extend(more),
            (_, Some(_), _) => {}
            (_, None, value) => drop(schema.insert(keyword, value)),
        }
    }
}

fn single(keyword: &str, value: Value) -> JsonObject {
    JsonObject::from_iter([(keyword.to_owned(), value)])
}

//! Reads values as models and people write them, guided by a flat schema.
//!
//! | Sent | Read as |
//! | --- | --- |
//! | `"300"`, `300.0`, `"true"` | the number or the flag |
//! | `12`, `true` where text is wanted | that text |
//! | `"Monitor"`, `requiredTools` | the enum value `monitor`, the field `required_tools` |
//! | `null`, or `""` where free text is not wanted | an absent field |
//! | one value where a list is wanted | a list of one |
//! | JSON inside a string | the list or the object |
//!
//! Unknown fields pass through untouched.

use schemars::JsonSchema;
use serde::de::DeserializeOwned;
use serde_json::{Number, Value};

use crate::schema::{ALIAS, Purpose, schema_for};
use crate::{JsonObject, parse_json};

/// How much of a refused value its error repeats.
const QUOTED_CHARACTERS: usize = 60;

/// A value that does not fit, with the field's name and what to send instead.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{} {problem}", if field.is_empty() { "The input".into() } else { format!("`{field}`") })]
pub struct ArgumentError {
    /// The path to the field, such as `overrides.tools[2]`; empty for the whole input.
    pub field: String,
    problem: String,
}

impl ArgumentError {
    fn new(problem: String) -> Self {
        Self { field: String::new(), problem }
    }

    fn within(mut self, parent: &str) -> Self {
        let dot = if self.field.is_empty() || self.field.starts_with('[') { "" } else { "." };
        self.field = format!("{parent}{dot}{}", self.field);
        self
    }
}

/// Reads a `T` leniently, and enforces the ranges and lengths that its schema states.
///
/// Give a field a second name with `#[schemars(extend("x-alias" = "name"))]`. Serde's own `alias`
/// is not in the schema, so a value sent under it would escape the limits.
pub fn decode<T>(mut value: Value) -> Result<T, ArgumentError>
where
    T: DeserializeOwned + JsonSchema + 'static,
{
    let schema = schema_for::<T>(Purpose::Decoding);
    conform(&schema, &mut value)?;
    // Only a failure pays for finding the field at fault.
    T::deserialize(&value).or_else(|_| {
        check_required(&schema, &value)?;
        serde_path_to_error::deserialize(&value).map_err(|error| {
            let field = error.path().iter().next().map(|_| error.path().to_string());
            ArgumentError { field: field.unwrap_or_default(), problem: in_words(error.inner()) }
        })
    })
}

/// Serde names the Rust type of a number that does not fit, which means nothing to a model.
fn in_words(error: &serde_json::Error) -> String {
    let text = error.to_string();
    match text.rsplit_once(", expected ") {
        Some((_, "u8" | "u16" | "u32" | "i8" | "i16" | "i32" | "i64"))
            if text.contains("integer") =>
        {
            "is out of range. Send a smaller number.".to_owned()
        }
        _ => format!("is not valid: {text:.400}."),
    }
}

/// Rewrites `value` in the types that the flat `schema` asks for, and checks its limits.
/// Whether required fields are present is left to whoever reads the value.
pub(crate) fn conform(schema: &JsonObject, value: &mut Value) -> Result<(), ArgumentError> {
    if let Some(Value::Array(branches)) = schema.get("anyOf") {
        conform_to_any(branches, value);
    }
    if let Some(converted) = convert(kind(schema), value) {
        *value = converted;
    }
    if let (Value::String(text), Some(Value::Array(names))) = (&*value, schema.get("enum"))
        && !names.contains(value)
        && let Some(name) = names.iter().filter_map(Value::as_str).find(|name| alike(name, text))
    {
        *value = name.into();
    }
    if !has_kind(schema, value) || !within_limits(schema, value) {
        let problem = format!("cannot be {}. Send {}.", quote(value), expectation(schema));
        return Err(ArgumentError::new(problem));
    }
    match (value, schema.get("items")) {
        (Value::Object(fields), _) => conform_fields(schema, fields),
        (Value::Array(items), Some(Value::Object(item_schema))) => {
            let mut present = items.iter_mut().enumerate().filter(|(_, item)| !item.is_null());
            present.try_for_each(|(index, item)| {
                conform(item_schema, item).map_err(|error| error.within(&format!("[{index}]")))
            })
        }
        _ => Ok(()),
    }
}

/// A value that already has the type of some branch is left alone: nothing says which is meant.
fn conform_to_any(branches: &[Value], value: &mut Value) {
    let mut branches = branches.iter().filter_map(Value::as_object);
    if branches.clone().any(|branch| has_kind(branch, value)) {
        return;
    }
    let conformed = branches.find_map(|branch| {
        let mut candidate = value.clone();
        conform(branch, &mut candidate).ok().map(|()| candidate)
    });
    if let Some(conformed) = conformed {
        *value = conformed;
    }
}

fn conform_fields(schema: &JsonObject, fields: &mut JsonObject) -> Result<(), ArgumentError> {
    let properties = schema.get("properties").and_then(Value::as_object);
    if let Some(properties) = properties {
        respell_fields(properties, fields);
    }
    let schema_of_field = |name: &str| {
        let property = properties.and_then(|properties| properties.get(name));
        property.or_else(|| schema.get("additionalProperties"))?.as_object()
    };
    fields.retain(|name, value| {
        !schema_of_field(name).is_some_and(|field| stands_for_absent(field, value))
            || required(schema).any(|required| required == name)
    });
    for (name, value) in fields.iter_mut().filter(|(_, value)| !value.is_null()) {
        if let Some(field) = schema_of_field(name) {
            conform(field, value).map_err(|error| error.within(name))?;
        }
    }
    Ok(())
}

/// Moves each value that was sent under an alias or another spelling to its field, if that is free.
fn respell_fields(properties: &JsonObject, fields: &mut JsonObject) {
    let field_meant_by = |sent: &str| {
        let meant = properties.iter().find(|(name, field)| {
            alike(name, sent) || field[ALIAS].as_str().is_some_and(|alias| alike(alias, sent))
        });
        meant.map(|(name, _)| name)
    };
    let respellings: Vec<_> = fields
        .keys()
        .filter(|sent| !properties.contains_key(*sent))
        .filter_map(|sent| field_meant_by(sent).map(|name| (sent.clone(), name)))
        .collect();
    for (sent, name) in respellings {
        if fields.get(name).is_none_or(|own| own.is_null() || own == "")
            && let Some(value) = fields.swap_remove(&sent)
        {
            fields.insert(name.clone(), value);
        }
    }
}

fn stands_for_absent(schema: &JsonObject, value: &Value) -> bool {
    let takes_free_text = matches!(kind(schema), "string" | "") && !schema.contains_key("enum");
    value.is_null() || (!takes_free_text && value.as_str().is_some_and(|s| s.trim().is_empty()))
}

/// The same value as a `kind`, where it is not one already and its meaning is plain.
fn convert(kind: &str, value: &Value) -> Option<Value> {
    let decoded = |text: &str| parse_json(text.as_bytes()).ok();
    match (kind, value) {
        ("string", Value::Number(_) | Value::Bool(_)) => Some(value.to_string().into()),
        ("integer", Value::Number(number)) => whole(number),
        ("integer", Value::String(text)) => whole(&text.trim().parse().ok()?),
        ("number", Value::String(text)) => text.trim().parse().ok().map(Value::Number),
        ("boolean", Value::String(text)) => match text.trim().to_ascii_lowercase().as_str() {
            "true" | "yes" | "on" | "1" => Some(true.into()),
            "false" | "no" | "off" | "0" => Some(false.into()),
            _ => None,
        },
        ("boolean", Value::Number(number)) => {
            number.as_u64().filter(|bit| *bit <= 1).map(|bit| (bit == 1).into())
        }
        ("object", Value::Null) => Some(JsonObject::new().into()),
        ("object", Value::String(text)) if text.trim().is_empty() => Some(JsonObject::new().into()),
        ("object", Value::String(text)) => decoded(text).filter(Value::is_object),
        ("array", Value::Array(_) | Value::Null) => None,
        ("array", _) => {
            let list = value.as_str().and_then(decoded).filter(Value::is_array);
            Some(list.unwrap_or_else(|| vec![value.clone()].into()))
        }
        _ => None,
    }
}

fn whole(number: &Number) -> Option<Value> {
    /// Past this, a float no longer names one integer.
    const EXACT: f64 = (1u64 << f64::MANTISSA_DIGITS) as f64;
    if !number.is_f64() {
        return Some(number.clone().into());
    }
    let float = number.as_f64()?;
    (float.fract() == 0.0 && float.abs() <= EXACT).then(|| (float as i64).into())
}

fn has_kind(schema: &JsonObject, value: &Value) -> bool {
    match kind(schema) {
        "string" => value.is_string(),
        "integer" => value.is_i64() || value.is_u64(),
        "number" => value.is_number(),
        "boolean" => value.is_boolean(),
        "array" => value.is_array(),
        "object" => value.is_object(),
        _ => true,
    }
}

fn within_limits(schema: &JsonObject, value: &Value) -> bool {
    if let Some(Value::Array(allowed)) = schema.get("enum") {
        return allowed.contains(value);
    }
    let (least, most) = limits(schema);
    let size = || match value {
        Value::String(text) => Some(text.chars().count() as f64),
        Value::Array(items) => Some(items.len() as f64),
        _ => value.as_f64(),
    };
    least.is_none_or(|least| size() >= least.as_f64())
        && most.is_none_or(|most| size() <= most.as_f64())
}

fn limits(schema: &JsonObject) -> (Option<&Number>, Option<&Number>) {
    let keywords = match kind(schema) {
        "string" => ["minLength", "maxLength"],
        "array" => ["minItems", "maxItems"],
        "integer" | "number" => ["minimum", "maximum"],
        _ => return (None, None),
    };
    keywords.map(|keyword| schema.get(keyword).and_then(Value::as_number)).into()
}

/// Names the first required field that is absent, at any depth.
fn check_required(schema: &JsonObject, value: &Value) -> Result<(), ArgumentError> {
    let properties = schema.get("properties").and_then(Value::as_object).into_iter().flatten();
    for (name, field) in properties.filter_map(|(name, field)| Some((name, field.as_object()?))) {
        let outcome = match &value[name] {
            Value::Null if required(schema).any(|required| required == name) => {
                let meaning = field.get("description").and_then(Value::as_str);
                let meaning = meaning.map_or_else(|| ".".into(), |text| format!(": {text}"));
                Err(ArgumentError::new(format!("is missing. Send {}{meaning}", expectation(field))))
            }
            Value::Null => Ok(()),
            present => check_required(field, present),
        };
        outcome.map_err(|error| error.within(name))?;
    }
    Ok(())
}

/// What the schema asks for, in words that complete "Send …".
fn expectation(schema: &JsonObject) -> String {
    if let Some(Value::Array(allowed)) = schema.get("enum") {
        let names: Vec<_> = allowed.iter().map(Value::to_string).collect();
        return format!("one of {}", names.join(", "));
    }
    let (noun, unit) = match kind(schema) {
        "string" => ("text", " characters"),
        "integer" => ("a whole number", ""),
        "number" => ("a number", ""),
        "boolean" => ("true or false", ""),
        "array" => ("a list", " items"),
        "object" => ("a JSON object", ""),
        _ => ("a value", ""),
    };
    match limits(schema) {
        (Some(least), Some(most)) => format!("{noun} of {least} to {most}{unit}"),
        (Some(least), None) => format!("{noun} of {least} or more{unit}"),
        (None, Some(most)) => format!("{noun} of at most {most}{unit}"),
        (None, None) => noun.to_owned(),
    }
}

fn quote(value: &Value) -> String {
    match value {
        Value::Array(items) => format!("a list of {}", items.len()),
        Value::Object(_) => "an object".to_owned(),
        Value::String(text) if text.chars().nth(QUOTED_CHARACTERS).is_some() => {
            format!("text of {} characters", text.chars().count())
        }
        _ => value.to_string(),
    }
}

fn kind(schema: &JsonObject) -> &str {
    schema.get("type").and_then(Value::as_str).unwrap_or_default()
}

fn required(schema: &JsonObject) -> impl Iterator<Item = &str> {
    schema.get("required").and_then(Value::as_array).into_iter().flatten().filter_map(Value::as_str)
}

/// `required_tools` as `requiredTools`.
pub fn camel_case(name: &str) -> String {
    let mut words = name.split('_').map(str::chars);
    let mut joined: String = words.next().into_iter().flatten().collect();
    for mut word in words {
        joined.extend(word.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(word));
    }
    joined
}

/// Whether two names differ only in letter case and in how their words are joined.
fn alike(one: &str, other: &str) -> bool {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        name.chars().filter(|c| !matches!(c, '_' | '-' | ' ')).flat_map(char::to_lowercase)
    }
    letters(one).eq(letters(other))
}

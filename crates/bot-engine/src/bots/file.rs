//! One bot, read from its markdown file.

use agent_tools::{JsonObject, Toolbox, decode, schema_of};
use forge_repo::{Document, Warning};
use monitor_core::ResultSchema;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::model::ToolFormat;
use crate::toolbelt::{Toolbelt, matches};
use crate::{Strategy, ToolContext};

const DEFAULT_GROUP: &str = "forge";

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Bot {
    /// `group/handle`.
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    /// Its file in the repo. A general agent has none.
    pub path: Option<String>,
    /// The body, with its includes resolved.
    pub prompt: String,
    pub strategy: Strategy,
    pub model: Option<String>,
    pub temperature: Option<f64>,
    pub reasoning_effort: Option<String>,
    pub max_steps: Option<u32>,
    pub context_tokens: Option<usize>,
    pub tool_format: ToolFormat,
    pub tools: Vec<String>,
    pub deferred_tools: Vec<String>,
    /// What the bot may do beyond what its tools allow every bot. Each tool says what it looks for.
    pub grants: Vec<String>,
    /// The ids of the agents that stand behind it.
    pub fallbacks: Vec<String>,
    pub required_tools: Vec<String>,
    pub result_schema: Option<ResultSchema>,
    /// Its other policy fields, under the names that `spawn_agent` gives them.
    pub policy: JsonObject,
}

/// What a bot is good for, as the router and `GET /agents` see it.
#[derive(Debug, Clone, PartialEq, Serialize, JsonSchema)]
pub struct CapabilityManifest {
    pub id: String,
    pub name: String,
    pub description: String,
    pub tags: Vec<String>,
    pub strategy: Strategy,
    /// The tools that it lists and that exist.
    pub tools: Vec<String>,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct Fields {
    tags: Vec<String>,
    strategy: Strategy,
    model: Option<String>,
    #[schemars(range(min = 0, max = 2))]
    temperature: Option<f64>,
    reasoning_effort: Option<String>,
    #[schemars(range(min = 1))]
    max_steps: Option<u32>,
    #[schemars(range(min = 512))]
    context_tokens: Option<usize>,
    tool_format: ToolFormat,
    tools: Vec<String>,
    deferred_tools: Vec<String>,
    grants: Vec<String>,
    fallbacks: Vec<String>,
    fallback_agents: Vec<String>,
    required_tools: Vec<String>,
}

/// The policy fields that need no more than checking.
#[derive(Serialize, Deserialize, JsonSchema)]
struct Policy {
    #[schemars(range(min = 1))]
    max_duration_seconds: Option<u32>,
    #[schemars(range(min = 1))]
    tool_timeout_seconds: Option<u32>,
    #[schemars(range(min = 1))]
    timeout_seconds: Option<u32>,
    max_retries: Option<u32>,
    #[schemars(range(min = 1))]
    max_tokens: Option<u64>,
    result_schema: Option<JsonObject>,
}

impl Bot {
    /// The id that a file claims, if it is a bot and not a snippet.
    pub(super) fn id_in(document: &Document) -> Option<String> {
        let frontmatter = document.frontmatter();
        frontmatter.get("handle")?;
        let group = frontmatter.text("group").unwrap_or_else(|| DEFAULT_GROUP.to_owned());
        Some(format!("{group}/{}", frontmatter.text("handle").unwrap_or_default()))
    }

    /// A file that was only partly understood gives no bot: it would run under the wrong rules.
    pub(super) fn read(id: &str, document: &Document, prompt: &str) -> Result<Self, Warning> {
        if let Some(warning) = document.warnings().into_iter().next() {
            return Err(warning);
        }
        let frontmatter = document.frontmatter();
        let fault = |key: &str, cause: String| Warning {
            line: frontmatter.line(key),
            ..Warning::new(document.path(), cause)
        };
        let is_legal = |c: char| c.is_alphanumeric() || matches!(c, '-' | '_');
        let (group, handle) = id.split_once('/').unwrap_or_default();
        if handle.is_empty() || !group.chars().chain(handle.chars()).all(is_legal) {
            let cause = "`group` and `handle` take only letters, digits, `-` and `_`";
            return Err(fault("handle", cause.to_owned()));
        }

        let written = Value::Object(frontmatter.to_map());
        let invalid = |error: agent_tools::ArgumentError| fault(&error.field, error.to_string());
        let fields: Fields = decode(written.clone()).map_err(invalid)?;
        let mut policy: Policy = decode(written).map_err(invalid)?;
        let result_schema = policy.result_schema.take().map(|it| ResultSchema::new(it.into()));
        let result_schema =
            result_schema.transpose().map_err(|error| fault("result_schema", error.to_string()))?;
        let Ok(Value::Object(mut policy)) = serde_json::to_value(policy) else {
            unreachable!("a struct of numbers and JSON serialises to an object");
        };
        policy.retain(|_, value| !value.is_null());

        let given = |text: Option<String>| text.filter(|text| !text.trim().is_empty());
        Ok(Self {
            id: id.to_owned(),
            name: frontmatter.text("name").unwrap_or_else(|| handle.to_owned()),
            description: frontmatter.text("description").unwrap_or_default(),
            tags: items(fields.tags),
            path: Some(document.path().to_owned()),
            prompt: prompt.trim().to_owned(),
            strategy: fields.strategy,
            model: given(fields.model),
            temperature: fields.temperature,
            reasoning_effort: given(fields.reasoning_effort),
            max_steps: fields.max_steps,
            context_tokens: fields.context_tokens,
            tool_format: fields.tool_format,
            tools: items(fields.tools),
            deferred_tools: items(fields.deferred_tools),
            grants: items(fields.grants),
            fallbacks: items([fields.fallbacks, fields.fallback_agents].concat()),
            required_tools: items(fields.required_tools),
            result_schema,
            policy,
        })
    }

    pub fn group(&self) -> &str {
        self.id.split_once('/').map_or("", |(group, _)| group)
    }

    pub fn handle(&self) -> &str {
        self.id.split_once('/').map_or(&self.id, |(_, handle)| handle)
    }

    pub fn has_grant(&self, grant: &str) -> bool {
        self.grants.iter().any(|given| forge_repo::same_name(given, grant))
    }

    pub fn capabilities(&self, registry: &Toolbox<ToolContext>) -> CapabilityManifest {
        CapabilityManifest {
            id: self.id.clone(),
            name: self.name.clone(),
            description: self.description.clone(),
            tags: self.tags.clone(),
            strategy: self.strategy,
            tools: Toolbelt::new(self, registry).all().map(|tool| tool.name.clone()).collect(),
        }
    }

    /// The entries of its lists that match no tool: misspelt, or not configured.
    pub fn missing_tools(&self, registry: &Toolbox<ToolContext>) -> Vec<&str> {
        let toolbelt = Toolbelt::new(self, registry);
        let listed = self.tools.iter().chain(&self.deferred_tools).map(String::as_str);
        listed.filter(|entry| !toolbelt.all().any(|tool| matches(entry, &tool.name))).collect()
    }

    pub(crate) fn lists(&self, tool: &str) -> bool {
        self.tools.iter().chain(&self.deferred_tools).any(|entry| matches(entry, tool))
    }

    pub(crate) fn answers_to(&self, name: &str) -> bool {
        [self.handle(), &self.name].iter().any(|own| forge_repo::same_name(own, name))
    }
}

/// Keys that are one slip away from a field. Any other key is ignored.
pub(super) fn misspelt_keys(document: &Document) -> Vec<Warning> {
    let letters = |key: &str| key.replace(['_', '-', ' '], "");
    let schemas = [schema_of::<Fields>(), schema_of::<Policy>()];
    let properties = schemas.iter().filter_map(|schema| schema.get("properties")?.as_object());
    let known = properties.flat_map(JsonObject::keys).map(String::as_str);
    let known: Vec<_> = known.chain(["group", "handle", "description"]).collect();

    let frontmatter = document.frontmatter();
    let slips = frontmatter.iter().filter_map(|(key, _)| {
        let distance = |field: &&str| strsim::osa_distance(&letters(key), &letters(field));
        let meant =
            known.iter().copied().min_by_key(distance).filter(|field| distance(field) == 1)?;
        let cause = format!("`{key}` is ignored; did you mean `{meant}`?");
        Some(Warning { line: frontmatter.line(key), ..Warning::new(document.path(), cause) })
    });
    slips.collect()
}

/// A list may also be written as `a, b, c`.
fn items(list: Vec<String>) -> Vec<String> {
    let items = list.iter().flat_map(|item| item.split(',')).map(str::trim);
    items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
}

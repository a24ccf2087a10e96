//! The policy fields of a spawn, as callers, bots and schedules state them.

use std::time::Duration;

use jobs_store::storable;
use monitor_core::{Policy, ResultSchema};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use crate::{Error, Result};

const WEEK_SECONDS: u32 = 7 * 24 * 3600;
const MAX_TOOL_NAME_BYTES: usize = 200;
const MAX_SCHEMA_BYTES: usize = 64 * 1024;

/// The ranges are enforced by [`agent_tools::decode`].
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize, JsonSchema, clap::Args)]
#[command(about = None, long_about = None, next_help_heading = "Policy")]
pub struct Terms {
    /// Tools that the agent must call successfully before the job counts as completed.
    #[schemars(length(max = 50))]
    #[arg(long, value_delimiter = ',')]
    pub required_tools: Option<Vec<String>>,
    /// Restart the agent after this many seconds with no progress. Not a limit on the whole job. Default 300.
    #[schemars(range(min = 1, max = WEEK_SECONDS))]
    #[arg(long)]
    pub max_duration_seconds: Option<u32>,
    /// Restart the agent if one tool call takes longer than this. Default 900.
    #[schemars(range(min = 1, max = WEEK_SECONDS))]
    #[arg(long)]
    pub tool_timeout_seconds: Option<u32>,
    /// The longest that one attempt may take. Default 3600.
    #[schemars(range(min = 1, max = WEEK_SECONDS))]
    #[arg(long)]
    pub timeout_seconds: Option<u32>,
    /// How many repairs to try before giving up and telling a person. Default 3.
    #[schemars(range(min = 0, max = 20))]
    #[arg(long)]
    pub max_retries: Option<u32>,
    /// The token budget of this job together with all that it spawns.
    #[schemars(range(min = 1, max = 1_000_000_000_000_u64))]
    #[arg(long)]
    pub max_tokens: Option<u64>,
    /// A JSON Schema that the answer must fit. The reply then holds its parsed value too.
    #[arg(long)]
    pub result_schema: Option<Map<String, Value>>,
    /// Agents to move on to, in order, when an attempt has to start afresh.
    #[schemars(length(max = 10))]
    #[arg(long, value_delimiter = ',')]
    pub fallback_agents: Option<Vec<String>>,
}

impl Terms {
    /// These terms, and `defaults` where these are silent.
    pub fn or(self, defaults: Self) -> Self {
        Self {
            required_tools: self.required_tools.or(defaults.required_tools),
            max_duration_seconds: self.max_duration_seconds.or(defaults.max_duration_seconds),
            tool_timeout_seconds: self.tool_timeout_seconds.or(defaults.tool_timeout_seconds),
            timeout_seconds: self.timeout_seconds.or(defaults.timeout_seconds),
            max_retries: self.max_retries.or(defaults.max_retries),
            max_tokens: self.max_tokens.or(defaults.max_tokens),
            result_schema: self.result_schema.or(defaults.result_schema),
            fallback_agents: self.fallback_agents.or(defaults.fallback_agents),
        }
    }

    pub(crate) fn fallbacks(&self) -> impl Iterator<Item = &str> {
        names(self.fallback_agents.as_deref())
    }

    /// Unless `always_supervised`, a job is repaired only if its terms show that this is wanted.
    pub fn policy(&self, always_supervised: bool) -> Result<Policy> {
        let mut required_tools = Vec::<String>::new();
        for tool in names(self.required_tools.as_deref()) {
            if tool.len() > MAX_TOOL_NAME_BYTES || tool.contains(char::is_whitespace) {
                let message = format!(
                    "`{tool:.60}` is not a tool's name. Send each required tool as an item of its own."
                );
                return Err(Error::invalid("required_tools", message));
            }
            if required_tools.iter().all(|known| known != tool) {
                required_tools.push(storable(tool).into());
            }
        }
        let result_schema = self.result_schema.clone().map(compile).transpose()?;
        let fallbacks = self.fallbacks().count();

        let has_contract = !required_tools.is_empty() || result_schema.is_some();
        let sets_limits =
            self.max_duration_seconds.or(self.tool_timeout_seconds).or(self.max_retries).is_some();
        let supervised = always_supervised || has_contract || sets_limits || fallbacks > 0;

        let default = Policy::default();
        let seconds = |given: Option<u32>, default| {
            given.map_or(default, |given| Duration::from_secs(given.into()))
        };
        Ok(Policy {
            supervised,
            stall_limit: seconds(self.max_duration_seconds, default.stall_limit),
            tool_limit: seconds(self.tool_timeout_seconds, default.tool_limit),
            deadline: seconds(self.timeout_seconds, default.deadline),
            max_retries: self.max_retries.unwrap_or(if supervised {
                default.max_retries
            } else {
                0
            }),
            max_tokens: self.max_tokens,
            required_tools,
            result_schema,
            fallbacks,
        })
    }
}

fn names(list: Option<&[String]>) -> impl Iterator<Item = &str> {
    list.into_iter().flatten().map(|name| name.trim()).filter(|name| !name.is_empty())
}

fn compile(schema: Map<String, Value>) -> Result<ResultSchema> {
    let refuse = |problem| Error::invalid("result_schema", format!("The result schema {problem}."));
    let schema = Value::Object(schema);
    if schema.to_string().len() > MAX_SCHEMA_BYTES {
        return Err(refuse(format!("is over {MAX_SCHEMA_BYTES} bytes. Send a smaller one")));
    }
    ResultSchema::new(schema).map_err(|error| {
        refuse(format!(
            "is not valid: {error}. Send a JSON Schema whose every $ref points into itself"
        ))
    })
}
